"""Turns a request into a function's arguments, and its result or its error into JSON."""

import asyncio
import contextlib
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from vmrjax._support import limits
from vmrjax._support.errors import MachineError, UserError
from vmrjax.serving.labels import ConflictError

# A request's query, path and JSON body, by name.
Asked = Mapping[str, Any]


def route(address: str, handle: Callable[[Asked], Any], turns: asyncio.Semaphore | None = None) -> Route:
    """Runs `handle` in a thread, and sends what it returns or what is wrong as JSON."""

    async def endpoint(request: Request) -> Response:
        try:
            asked = {**request.query_params, **await _body(request), **request.path_params}
            async with turns or contextlib.nullcontext():
                # Thumbnails of an earlier search must not hold up those of this one.
                if await request.is_disconnected():
                    raise ClientDisconnect
                answer = await run_in_threadpool(handle, asked)
        except ClientDisconnect:
            return Response(status_code=400)
        except HTTPException as error:
            return _json({"error": error.detail}, error.status_code)
        except ConflictError as error:
            return _json({"error": str(error), "label": error.id}, 409)
        except UserError as error:
            return _json({"error": str(error)}, 503 if isinstance(error, MachineError) else 400)
        return answer if isinstance(answer, Response) else _json(answer or {})

    method, path = address.split()
    return Route(path, endpoint, methods=[method])


async def _body(request: Request) -> dict[str, Any]:
    if request.method != "POST":
        return {}
    # No other site's form can send this type.
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise HTTPException(415, "Send JSON, with Content-Type: application/json.")
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(body := json.loads(await request.body() or b"{}"), dict):
            return body
    raise UserError("The request is not a JSON object.")


def _json(content: Any, status: int = 200) -> Response:
    # In ASCII, since a file's name need not be Unicode.
    return Response(json.dumps(content), status, {"Cache-Control": "no-store"}, "application/json")


def number(asked: Asked, name: str, least: float, most: float, default: float | None = None) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if least <= (found := float(asked.get(name, default))) <= min(most, limits.SECONDS):
            return found
    raise UserError(f"{name}: expected a number from {least:g}" + (f" to {most:g}." if most < math.inf else " up."))
