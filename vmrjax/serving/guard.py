"""Decides who may ask the server anything, and how much."""

import hmac
import ipaddress
import re
from collections.abc import Collection

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_REQUEST_BYTES, MOST_PICTURE_BYTES = 2**20, 32 * 2**20
# The page itself, which holds no data. It must load before it can show its key.
_PAGE_FILE = re.compile(r"/([\w-]+\.(js|css|svg))?")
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

    A cookie would go to every port of this host. Instead the page keeps two keys in its own storage: one for its
    calls, and one for pictures and videos, which can carry it only in their address. Neither gives the token away.
    """

    def __init__(self, app: ASGIApp, token: str, names: Collection[str]) -> None:
        self._app, self._token, self._names = app, token, {name.lower() for name in names}
        self._page_key, self._media_key = (
            hmac.digest(token.encode(), use, "sha256").hex() for use in (b"page", b"media")
        )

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
        host = host if host and port.isdecimal() else authority
        if not (is_loopback(host) or host.lower() in self._names or (self._token and address_of(host))):
            return _refusal(403, "This server does not go by that name. If it should, start it with --name=NAME.")
        path = request.scope["path"]
        is_link = request.method == "GET" and path == "/" and headers.get("sec-fetch-mode") == "navigate"
        is_foreign = headers.get("origin", f"://{authority}").partition("://")[2] != authority
        if is_foreign or (headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link):
            return _refusal(403, "Only this server's own page may ask it.")
        if self._token and path == "/" and "token" in request.query_params:
            if not _is_same(request.query_params["token"], self._token):
                return _refusal(401, "That is not this server's token.")
            rest = f"/?{request.url.remove_query_params('token').query}".rstrip("?")
            return RedirectResponse(
                f"{rest}#keys={self._page_key}.{self._media_key}", 303, {"Cache-Control": "no-store"}
            )
        if self._token and not self._is_allowed(request):
            return _refusal(401, "This needs the token. Open /?token=TOKEN, or send Authorization: Bearer TOKEN.")
        if "transfer-encoding" in headers:
            return _refusal(411, "A request must state its length.")
        most = MOST_PICTURE_BYTES if path == "/api/pictures" else MOST_REQUEST_BYTES
        if int(headers.get("content-length", 0)) > most:
            return _refusal(413, f"The request is over the limit of {most >> 20} MB.")
        return None

    def _is_allowed(self, request: Request) -> bool:
        path, bearer = request.scope["path"], request.headers.get("authorization", "").removeprefix("Bearer ")
        shows_media_key = path.startswith("/media/") and _is_same(request.query_params.get("key", ""), self._media_key)
        if request.method in ("GET", "HEAD") and (shows_media_key or _PAGE_FILE.fullmatch(path)):
            return True
        return _is_same(bearer, self._token) or _is_same(bearer, self._page_key)


def _is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": message}, status)
