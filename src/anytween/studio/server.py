"""The studio's web server: Gradio under Uvicorn, on the loopback address, behind an allowlist.

Gradio alone would fetch any URL that is given in place of a file, and has many routes that the
studio has no use for. `RequestGuard` lets through only the page's own requests, about files in the
server's private scratch folder, which goes when the server does.
"""

import json
import multiprocessing
import os
import re
import signal
import socket
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from anytween import hub
from anytween.errors import OptionError, format_option
from anytween.scratch import scratch_dir

HOST = "127.0.0.1"
FILE_ROUTE = "/gradio_api/file="
_EVENT_ROUTE = "/gradio_api/queue/join"
_PAGE_ROUTES = re.compile(
    r"/(config|theme\.css|favicon\.ico|(assets|static|svelte)/.+)?"
    r"|/gradio_api/(info|upload|upload_progress|queue/data|heartbeat/\w+)"
)
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")  # a tunnel may change the port
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:;"
    " frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def serve(port: int, announce: Callable[[str], None]) -> None:
    """Serve the studio until interrupted. `announce` is given its URL once that can be used."""
    hub.require_extra("the studio", "studio", "gradio")
    temporary = Path(tempfile.gettempdir()).resolve()
    with _listen(port) as listener, scratch_dir(temporary, "studio") as folder:
        try:
            _run_server(listener, folder, announce)
        finally:
            for process in multiprocessing.active_children():
                process.kill()
                process.join()


def _listen(port: int) -> socket.socket:
    """Bind the port, before the slow import of Gradio. Raise OptionError if it is not free."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise OptionError(
            f"cannot use port {port}: {reason}; choose another {format_option('port')}"
        ) from error


def _run_server(listener: socket.socket, folder: Path, announce: Callable[[str], None]) -> None:
    """Build the page and serve it on `listener`, with all of its files in `folder`."""
    # Settings in the environment could open the server up, or turn on telemetry.
    for name in [name for name in os.environ if name.startswith(("GRADIO_", "FASTAPI_"))]:
        del os.environ[name]
    os.environ.update(GRADIO_TEMP_DIR=str(folder), GRADIO_ANALYTICS_ENABLED="False")

    import gradio as gr
    import uvicorn
    from fastapi import FastAPI

    from anytween.studio.page import StudioPage

    font = gr.themes.LocalFont("IBM Plex Sans")
    app = gr.mount_gradio_app(
        FastAPI(),
        StudioPage(folder).blocks,
        "/",
        footer_links=[],
        run_history=False,
        ssr_mode=False,
        theme=gr.themes.Default(
            primary_hue="indigo", neutral_hue="slate", font=[font, "sans-serif"]
        ),
        css_paths=Path(__file__).with_name("style.css"),
    )
    # An open page never closes its connections, so there is no use in waiting for that.
    config = uvicorn.Config(
        RequestGuard(app, folder), ws="none", log_level="critical", timeout_graceful_shutdown=0
    )
    # Uvicorn does not listen for a closed terminal, and a request would swallow the interrupt.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    announce(f"http://{HOST}:{listener.getsockname()[1]}")
    uvicorn.Server(config).run([listener])


@dataclass(frozen=True)
class RequestGuard:
    """ASGI middleware that forbids all but the page's requests, and adds security headers."""

    app: ASGIApp
    scratch: Path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, send)
            return
        request, route = Request(scope, receive), scope["path"]
        unread: list[Message] = []  # a body that was read here, for the app to read again
        if not _is_same_origin(request):
            allowed = False
        elif route == _EVENT_ROUTE:
            body = await request.body()
            unread.append({"type": "http.request", "body": body})
            allowed = self._has_only_scratch_paths(body)
        elif route.startswith(FILE_ROUTE):
            allowed = self._is_in_scratch(route.removeprefix(FILE_ROUTE))
        else:
            allowed = bool(_PAGE_ROUTES.fullmatch(route))

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        app = self.app if allowed else PlainTextResponse("Forbidden", 403)
        await app(scope, receive_again, send_with_headers)

    def _has_only_scratch_paths(self, body: bytes) -> bool:
        """Return whether an event is JSON in which every "path" lies in the scratch folder."""
        paths = []
        try:
            json.loads(body, object_hook=lambda obj: paths.append(obj.get("path", self.scratch)))
        except ValueError:
            return False
        return all(self._is_in_scratch(str(path)) for path in paths)

    def _is_in_scratch(self, path: str) -> bool:
        """Return whether a path is spelled as one inside the scratch folder.

        It is not resolved, since even looking at a network path would contact its host.
        """
        return Path(os.path.normpath(path)).is_relative_to(self.scratch)


def _is_same_origin(request: Request) -> bool:
    """Return whether Host and Origin are this server's. That stops DNS rebinding and CSRF."""
    host = request.headers.get("host", "")
    origin = f"http://{host}"
    return bool(_LOOPBACK_HOST.fullmatch(host)) and request.headers.get("origin", origin) == origin
