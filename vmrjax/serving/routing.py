"""Turns a request into a function's arguments, and its result or its error into JSON."""

import asyncio
import collections
import contextlib
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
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
FILE = "FILE"


def route(
    address: str, handle: Callable[[Asked], Any], takes: str = "", turns: asyncio.Semaphore | None = None
) -> Route:
    """Runs `handle` in a thread, and sends what it returns or what is wrong as JSON.

    `takes` has the names of its parameters, and any other is refused. One that is called `FILE` is the body's bytes.
    """
    names = takes.split()

    async def endpoint(request: Request) -> Response:
        try:
            check_names(request.query_params.multi_items(), [name for name in names if name != FILE])
            async with turns or contextlib.nullcontext():
                asked = {**request.query_params, **await _body(request, names), **request.path_params}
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


def check_names(given: Iterable[tuple[str, object]], known: Sequence[str]) -> None:
    """A misspelt or repeated filter would otherwise give a wider answer that looks right."""
    for name, count in collections.Counter(name for name, _ in given).items():
        if name not in known:
            raise UserError(f"There is no parameter {name!r:.60}. This address takes {', '.join(known) or 'none'}.")
        if count > 1:
            raise UserError(f"The parameter {name!r} is given {count} times. Give it once.")


async def _body(request: Request, names: Sequence[str]) -> dict[str, Any]:
    if request.method != "POST":
        return {}
    # No other site's form can send these types.
    kind = "application/octet-stream" if FILE in names else "application/json"
    if not request.headers.get("content-type", "").startswith(kind):
        raise HTTPException(415, f"Send {'the file' if FILE in names else 'JSON'}, with Content-Type: {kind}.")
    if FILE in names:
        return {FILE: await request.body()}
    try:
        body = json.loads(await request.body() or b"{}")
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise UserError("The request is not a JSON object.")
    check_names([*request.query_params.items(), *body.items()], names)
    return body


def _json(content: Any, status: int = 200) -> Response:
    # In ASCII, since a file's name need not be Unicode.
    return Response(json.dumps(content), status, {"Cache-Control": "no-store"}, "application/json")


def number(asked: Asked, name: str, least: float, most: float, default: float | None = None) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if least <= (found := float(asked.get(name, default))) <= min(most, limits.SECONDS):
            return found
    raise UserError(f"{name}: expected a number from {least:g}" + (f" to {most:g}." if most < math.inf else " up."))
