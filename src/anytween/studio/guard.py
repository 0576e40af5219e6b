"""What stands between the network and the studio's routes."""

import re
import secrets
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")  # a tunnel may change the port
_REFUSAL = "Open the whole address that anytween studio printed. It changes at every start."
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",  # so that no clip outlasts the studio in the browser's cache
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class RequestGuard:
    """ASGI middleware that serves `app` under /`token`/ to its own page, and forbids all else."""

    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given, slash, _ = scope["path"].removeprefix("/").partition("/")
        has_token = secrets.compare_digest(given.encode(), self.token.encode())
        app = self.app
        if not (has_token and _is_same_origin(Headers(scope=scope))):
            app = PlainTextResponse(_REFUSAL, 403)
        elif not slash:  # the page's own addresses are relative to it
            app = RedirectResponse(f"/{self.token}/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        await app({**scope, "root_path": f"/{self.token}"}, receive, send_with_headers)


def _is_same_origin(headers: Headers) -> bool:
    """Return whether Host and Origin are this server's. That stops DNS rebinding and CSRF."""
    host = headers.get("host", "")
    origin = f"http://{host}"
    return bool(_LOOPBACK_HOST.fullmatch(host)) and headers.get("origin", origin) == origin
