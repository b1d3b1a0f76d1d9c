"""Decides who may ask the server anything, and how much."""

import hmac
import ipaddress
from collections.abc import Collection

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_REQUEST_BYTES = 2**20
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
        "media-src 'self' blob:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := address_of(host)) else host.lower() == "localhost"


class Guard:
    """Any web page can make a browser call this machine, and can give its own name this machine's address.

    So a request must name a host that we know, and come from our own page or from no page at all.
    """

    def __init__(self, app: ASGIApp, token: str, names: Collection[str]) -> None:
        self._app, self._token, self._names = app, token, {name.lower() for name in names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._answer_instead(Request(scope)) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, send_with_headers)

    def _answer_instead(self, request: Request) -> Response | None:
        headers = request.headers
        authority = headers.get("host", "")
        host, _, port = authority.rpartition(":")
        host, port = (host, port) if host and port.isdecimal() else (authority, "")
        if not (is_loopback(host) or host.lower() in self._names or (self._token and address_of(host))):
            return _refusal(403, "This server does not go by that name. If it should, start it with --name=NAME.")
        path = request.scope["path"]
        is_link = request.method == "GET" and path == "/" and headers.get("sec-fetch-mode") == "navigate"
        is_foreign = headers.get("origin", f"://{authority}").partition("://")[2] != authority
        if is_foreign or (headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link):
            return _refusal(403, "Only this server's own page may ask it.")
        # Cookies do not tell ports apart.
        cookie = f"vmrjax{port}"
        if self._token and path == "/" and self._is_token(request.query_params.get("token", "")):
            rest = request.url.remove_query_params("token").query
            moved = RedirectResponse(f"/?{rest}".rstrip("?"), 303)
            moved.set_cookie(cookie, self._token, httponly=True, samesite="lax")
            return moved
        given = (request.cookies.get(cookie, ""), headers.get("authorization", "").removeprefix("Bearer "))
        if self._token and not any(map(self._is_token, given)):
            return _refusal(401, "This needs the token. Open /?token=TOKEN, or send Authorization: Bearer TOKEN.")
        if "transfer-encoding" in headers:
            return _refusal(411, "A request must state its length.")
        if int(headers.get("content-length", 0)) > MOST_REQUEST_BYTES:
            return _refusal(413, f"The request is over the limit of {MOST_REQUEST_BYTES >> 20} MB.")
        return None

    def _is_token(self, given: str) -> bool:
        return hmac.compare_digest(given.encode(errors="replace"), self._token.encode())


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)
