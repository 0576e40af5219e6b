"""The studio's web server: Uvicorn on the loopback address, behind a secret token.

The token is the first part of every path. A cookie would not do, since browsers send cookies to
every port of a host, and so to other users' servers. Files lie in a private scratch folder, which
goes when the server does, so each result is also saved in the working directory.
"""

import os
import secrets
import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from anytween import hub
from anytween.errors import OptionError, format_option
from anytween.scratch import scratch_dir

HOST = "127.0.0.1"
TOKEN_BYTES = 16


def serve(port: int, announce: Callable[[str], None]) -> None:
    """Serve the studio until interrupted. `announce` is given its URL once that can be used."""
    hub.require_extra("the studio", "studio", "starlette", "uvicorn")
    import uvicorn

    from anytween.studio.app import build_app
    from anytween.studio.guard import RequestGuard
    from anytween.studio.workspace import Workspace

    temporary, token = Path(tempfile.gettempdir()).resolve(), secrets.token_hex(TOKEN_BYTES)
    with (
        _listen(port) as listener,
        scratch_dir(temporary, "studio") as folder,
        closing(Workspace(folder)) as workspace,
    ):
        config = uvicorn.Config(
            RequestGuard(build_app(workspace), token),
            ws="none",
            lifespan="off",
            proxy_headers=False,
            log_level="critical",
            timeout_graceful_shutdown=0,  # a page may hold a video's connection open for good
        )
        # Uvicorn does not listen for a closed terminal, and a request would swallow the interrupt.
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
        announce(f"http://{HOST}:{listener.getsockname()[1]}/{token}/")
        uvicorn.Server(config).run([listener])


def _listen(port: int) -> socket.socket:
    """Bind the port. Raise OptionError if it is not free."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0).lower()
        raise OptionError(
            f"cannot use port {port}: {reason}; choose another {format_option('port')}"
        ) from error
