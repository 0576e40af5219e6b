"""What the server answers: only its own page, asked by that page, about its own files.

Gradio alone would also fetch any URL that is given in place of a file, and has many routes that
the studio has no use for.
"""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

FILES = "/gradio_api/file="
_EVENTS = "/gradio_api/queue/join"
_PAGE = re.compile(
    r"/(config|theme\.css|favicon\.ico|(assets|static|svelte)/.+)?"
    r"|/gradio_api/(info|upload|upload_progress|queue/data|heartbeat/\w+)"
)
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")  # any port, which a tunnel may change
_HEADERS = {
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:;"
    " frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    scratch: Path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return
        request, route = Request(scope, receive), scope["path"]
        unread: list[Message] = []
        if not _is_from_the_page(request):
            allowed = False
        elif route == _EVENTS:
            body = await request.body()
            unread.append({"type": "http.request", "body": body})
            allowed = self._names_only_our_files(body)
        elif route.startswith(FILES):
            allowed = self._is_ours(route.removeprefix(FILES))
        else:
            allowed = bool(_PAGE.fullmatch(route))

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_confined(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self.app if allowed else PlainTextResponse("Forbidden", 403)
        await answer(scope, receive_again, send_confined)

    def _names_only_our_files(self, body: bytes) -> bool:
        paths = []
        try:
            json.loads(body, object_hook=lambda one: paths.append(one.get("path", self.scratch)))
        except ValueError:
            return False
        return all(self._is_ours(str(path)) for path in paths)

    def _is_ours(self, path: str) -> bool:
        """By its spelling alone, since even looking at a network path would contact its host."""
        return Path(os.path.normpath(path)).is_relative_to(self.scratch)


def _is_from_the_page(request: Request) -> bool:
    host = request.headers.get("host", "")
    own = f"http://{host}"
    return bool(_LOOPBACK.fullmatch(host)) and request.headers.get("origin", own) == own
