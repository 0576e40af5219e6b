"""What the server answers: only its own page, asked by that page, about its own files.

Gradio alone would also fetch any URL that is given in place of a file, and has many routes that
the studio has no use for.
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

# What the server answers: only its own page, asked by that page, about its own files.
#
# Gradio alone would also fetch any URL that is given in place of a file, and has many routes that
# the studio has no use for.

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


# Serving the page to this machine alone, from a private folder that goes when the server does.

HOST = "127.0.0.1"


def serve(port: int, announce: Callable[[str], None]) -> None:
    """Run until interrupted. `announce` is given the address once it can be used."""
    hub.require_extra("the studio", "studio", "gradio")
    temporary = Path(tempfile.gettempdir()).resolve()
    with _listen(port) as listener, scratch_dir(temporary, "studio") as folder:
        try:
            _run(listener, folder, announce)
        finally:
            for process in multiprocessing.active_children():
                process.kill()
                process.join()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise OptionError(
            f"cannot use port {port}: {reason}; choose another {format_option('port')}"
        ) from error


def _run(listener: socket.socket, folder: Path, announce: Callable[[str], None]) -> None:
    # Settings in the environment could open the server up, or turn on telemetry.
    for name in [name for name in os.environ if name.startswith(("GRADIO_", "FASTAPI_"))]:
        del os.environ[name]
    os.environ.update(GRADIO_TEMP_DIR=str(folder), GRADIO_ANALYTICS_ENABLED="False")

    import gradio as gr
    import uvicorn
    from fastapi import FastAPI

    from anytween.studio.page import Page

    font = gr.themes.LocalFont("IBM Plex Sans")
    app = gr.mount_gradio_app(
        FastAPI(),
        Page(folder).blocks,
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
        Guard(app, folder), ws="none", log_level="critical", timeout_graceful_shutdown=0
    )
    # Uvicorn does not listen for a closed terminal, and a request would swallow the interrupt.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    announce(f"http://{HOST}:{listener.getsockname()[1]}")
    uvicorn.Server(config).run([listener])
