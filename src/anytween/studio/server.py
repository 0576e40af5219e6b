"""Serving the page to this machine alone, from a private folder that goes when the server does."""

import multiprocessing
import os
import signal
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path

from anytween import extras
from anytween.errors import OptionError
from anytween.scratch import scratch

HOST = "127.0.0.1"


def serve(port: int, announce: Callable[[str], None]) -> None:
    """Run until interrupted. `announce` is given the address once it can be used."""
    extras.require("the studio", "studio", "gradio")
    temporary = Path(tempfile.gettempdir()).resolve()
    with _listen(port) as listener, scratch(temporary, "studio") as folder:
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
        raise OptionError(f"cannot use port {port}: {reason}; choose another --port") from error


def _run(listener: socket.socket, folder: Path, announce: Callable[[str], None]) -> None:
    # Settings in the environment could open the server up, or turn on telemetry.
    for name in [name for name in os.environ if name.startswith(("GRADIO_", "FASTAPI_"))]:
        del os.environ[name]
    os.environ.update(GRADIO_TEMP_DIR=str(folder), GRADIO_ANALYTICS_ENABLED="False")

    import gradio as gr
    import uvicorn
    from fastapi import FastAPI

    from anytween.studio.guard import Guard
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
