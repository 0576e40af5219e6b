import os
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import psutil
import pytest

from tests.browser import browser, tab  # noqa: F401


@dataclass
class Studio:
    process: subprocess.Popen
    address: str  # with the token
    home: Path  # the working directory, which holds the temporary folder

    @property
    def scratch(self):
        (folder,) = (self.home / "tmp").glob(".anytween-*.part")
        return folder

    def workers(self):
        found = []
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                found += [child] if "spawn_main" in " ".join(child.cmdline()) else []
        return found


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
    """Starts the command with no ffmpeg, and with a proxy that records what it is asked."""

    @contextmanager
    def launched(home=None):
        home = home or tmp_path_factory.mktemp("studio")
        (home / "tmp").mkdir(exist_ok=True)
        settings = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        settings |= {"PATH": "", "TMPDIR": str(home / "tmp"), "ALL_PROXY": outside.address}
        command = [sys.executable, "-m", "anytween", "studio", "--port", "0"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            command, cwd=home, env=settings, start_new_session=True, **pipes
        ) as process:
            try:
                line = process.stdout.readline() or process.stderr.read()
                assert line.startswith("The studio is at http://127.0.0.1:"), line
                yield Studio(process, line.split()[4], home)
            finally:
                process.terminate()

    return launched


@pytest.fixture(scope="package")
def shared_studio(launch):
    with launch() as running:
        yield running


@pytest.fixture
def client(shared_studio):
    with httpx.Client(base_url=shared_studio.address, trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def studio(shared_studio, client):
    """A running studio with nothing in its list."""
    yield shared_studio
    for task in reversed(client.get("tasks").json()):
        client.delete(f"tasks/{task['number']}").raise_for_status()
