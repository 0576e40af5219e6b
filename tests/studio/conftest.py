import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import psutil
import pytest


@dataclass
class Studio:
    process: subprocess.Popen
    address: str
    home: Path  # the working directory, which holds the temporary folder

    @property
    def scratch(self):
        (folder,) = (self.home / "tmp").glob(".anytween-*.part")
        return folder

    def workers(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "spawn_main" in " ".join(child.cmdline())]


@pytest.fixture(scope="package")
def outside():
    """Stands in for every other host, and lists what it is asked for."""

    class Recorder(BaseHTTPRequestHandler):
        def log_message(self, *words):
            server.asked.append(self.requestline)

    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.asked, server.address = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="package")
def launch(tmp_path_factory, outside):
    """Starts the command with no ffmpeg, and with settings that would open Gradio up."""

    @contextmanager
    def launched(home=None, wait=True):
        home = home or tmp_path_factory.mktemp("studio")
        (home / "tmp").mkdir(exist_ok=True)
        settings = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        settings |= {"PATH": "", "TMPDIR": str(home / "tmp"), "ALL_PROXY": outside.address}
        settings |= {"GRADIO_SERVER_NAME": "0.0.0.0", "GRADIO_ROOT_PATH": outside.address}
        settings |= dict.fromkeys(("GRADIO_ALLOWED_PATHS", "GRADIO_TEMP_DIR"), str(home))
        for switch in "SHARE", "ANALYTICS_ENABLED", "SSR_MODE", "MCP_SERVER", "VIBE_MODE":
            settings[f"GRADIO_{switch}"] = "True"
        command = [sys.executable, "-m", "anytween", "studio", "--port", "0"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            command, cwd=home, env=settings, start_new_session=True, **pipes
        ) as process:
            try:
                if not wait:
                    yield Studio(process, "", home)
                    return
                line = process.stdout.readline() or process.stderr.read()
                assert line.startswith("The studio is at http://127.0.0.1:"), line
                yield Studio(process, line.split()[4], home)
            finally:
                process.terminate()

    return launched


@pytest.fixture(scope="package")
def studio(launch):
    with launch() as running:
        yield running
