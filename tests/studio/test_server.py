import os
import signal
import socket
import subprocess
import sys
import time

import httpx
import psutil
import pytest

from anytween.cli import main


@pytest.fixture
def client(studio):
    with httpx.Client(base_url=studio.address, trust_env=False, timeout=30) as client:
        yield client


def test_it_listens_on_loopback_only_and_calls_nobody(studio, client, outside):
    config = client.get("/config").json()
    assert (config["analytics_enabled"], config["root"]) == (False, studio.address)
    sockets = psutil.Process(studio.process.pid).net_connections()
    assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == ["127.0.0.1"]
    assert not outside.asked


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1234", "Origin": "http://localhost:1234"}, 200),
        ({"Host": "example.test"}, 403),
        ({"Host": "localhost.example.test"}, 403),
        ({"Origin": "http://example.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_it_answers_only_its_own_page(client, headers, status):
    assert client.get("/", headers=headers).status_code == status
    upload = client.post("/gradio_api/upload", files={"files": b"a"}, headers=headers)
    assert upload.status_code == status


def test_an_upload_is_private_and_never_a_page(studio, client):
    (path,) = client.post("/gradio_api/upload", files={"files": ("a.html", b"<p>")}).json()
    answer = client.get(f"/gradio_api/file={path}")
    assert (answer.content, answer.headers["content-type"]) == (b"<p>", "application/octet-stream")
    assert studio.scratch.stat().st_mode & 0o777 == 0o700


def test_other_files_and_urls_are_neither_served_nor_taken_as_input(studio, client, outside):
    cached = studio.home / ".gradio/cached_examples/a.txt"
    cached.parent.mkdir(parents=True)
    files = [studio.home / "a.txt", studio.home / "tmp/a.txt", cached]
    for file in files:
        file.write_text("private")
    for path in *files, "a.txt", f"{studio.scratch}/../a.txt", f"{outside.address}/a.mp4":
        for route in "file=", "file/", "proxy=":
            url = f"/gradio_api/{route}{path}".replace("..", "%2E%2E")
            assert client.get(url).status_code == 403
        file = {"path": str(path), "meta": {"_type": "gradio.FileData"}}
        event = {"data": [None, file], "fn_index": 1, "session_hash": "a"}
        for route in "queue/join", "run/predict", "call/predict":
            assert client.post(f"/gradio_api/{route}", json=event).status_code == 403
    assert client.post("/gradio_api/queue/join", content=b"{").status_code == 403
    assert not outside.asked


def leave_a_folder(launch):
    """Kill a studio once it has made its folder, which is before it imports Gradio."""
    with launch(wait=False) as killed:
        while not list((killed.home / "tmp").glob(".anytween-*.part")):
            assert killed.process.poll() is None
            time.sleep(0.01)
        killed.process.kill()
    return killed.home, killed.scratch


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_it_clears_what_a_kill_left_and_its_own_folder_goes_when_it_is_ended(launch, name):
    home, left = leave_a_folder(launch)
    with launch(home) as studio, httpx.Client(trust_env=False, timeout=30) as client:
        assert studio.scratch != left
        client.post(f"{studio.address}/gradio_api/upload", files={"files": b"a"})
        assert list(studio.scratch.glob("*/*"))
        os.kill(studio.process.pid, getattr(signal, name))
        assert studio.process.communicate(timeout=30) == ("", "anytween: terminated\n")
        assert list(studio.home.rglob("*")) == [studio.home / "tmp"]


def test_a_busy_port_is_one_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match=r"^1$"):
        main(["studio", "--port", port := str(taken.getsockname()[1])])
    (line,) = capsys.readouterr().err.splitlines()
    assert f"port {port}: address already in use; choose another --port" in line


def test_a_missing_extra_gives_its_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gradio", None)
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["studio"])
    assert 'pip install ".[studio]"' in capsys.readouterr().err


def test_help_imports_neither_gradio_nor_torch():
    command = [sys.executable, "-X", "importtime", "-m", "anytween", "studio", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--port" in done.stdout
    assert "typer" in imported
    assert not imported & {"gradio", "torch"}
