"""Admits only requests that have the token, and that come from the builder's own page on this machine."""

import secrets
from dataclasses import dataclass
from http import HTTPStatus

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

LOOPBACK_ADDRESS = "127.0.0.1"

_SECURITY_HEADERS = {
    # The page loads nothing from other origins. Vue compiles its templates with `eval`.
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data:; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",  # The URL contains the token.
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class AccessPolicy:
    """The port and the token of one builder.

    The token is the first segment of every path. A cookie would also be sent to other servers on this machine.
    """

    port: int
    token: str

    @property
    def url(self) -> str:
        """The URL of the page."""
        return f"http://{LOOPBACK_ADDRESS}:{self.port}/{self.token}/"

    def find_violation(self, path: str, headers: Headers, *, is_websocket: bool) -> str | None:
        """Return the reason to reject a request, or None."""
        host = headers.get("host")
        if host not in (f"{LOOPBACK_ADDRESS}:{self.port}", f"localhost:{self.port}"):
            return "Invalid Host header."
        origin = headers.get("origin")
        if origin != f"http://{host}" and (origin is not None or is_websocket):
            return "Invalid Origin header."
        first_segment = path.removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(first_segment.encode(errors="replace"), self.token.encode()):
            return "Open the URL that rest-builder printed, which contains the access token."
        return None


@dataclass(frozen=True)
class AccessMiddleware:
    """ASGI middleware that applies a policy to HTTP and WebSocket requests."""

    app: ASGIApp
    policy: AccessPolicy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        is_websocket = scope["type"] == "websocket"
        violation = self.policy.find_violation(scope["path"], Headers(scope=scope), is_websocket=is_websocket)
        app = self.app
        if violation:
            app = WebSocketClose() if is_websocket else PlainTextResponse(violation, HTTPStatus.FORBIDDEN)
        await app(scope, receive, send_with_headers)
