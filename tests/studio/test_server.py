import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import psutil
import pytest

from anytween.cli import main
from tests.studio.footage import clip
from tests.studio.waiting import wait_until


def upload(client, name, content):
    answer = client.post("uploads", params={"name": name}, content=content)
    return answer.raise_for_status().json()["number"]


def test_it_listens_on_loopback_only_and_calls_nobody(studio, client, outside):
    assert "<title>anytween studio" in client.get("").text
    sockets = psutil.Process(studio.process.pid).net_connections()
    assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == ["127.0.0.1"]
    assert not outside.asked


def test_nothing_is_served_without_the_token(studio, client):
    number = upload(client, "a.txt", b"private")
    origin, token, _ = studio.address.rsplit("/", 2)
    for route in "", "main.js", "viewer/viewer.js", "tasks", f"clips/{number}-0/download":
        assert client.get(route).status_code == 200
        for prefix in "", f"{token[:-1]}/", f"{token}0/", "\u00e9/":
            assert client.get(f"{origin}/{prefix}{route}").status_code == 403
    assert client.post(f"{origin}/uploads", content=b"a").status_code == 403
    assert client.get(f"{origin}/{token}").headers["location"] == f"/{token}/"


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
    assert client.get("", headers=headers).status_code == status
    assert client.post("tasks/0/cancel", headers=headers).status_code == status


def test_an_upload_stays_in_the_private_folder_and_is_never_a_page(studio, client):
    number = upload(client, "../../../\x15\ra.html", b"<p>")
    answer = client.get(f"clips/{number}-0/download")
    assert (answer.content, answer.headers["content-type"]) == (b"<p>", "application/octet-stream")
    (file,) = studio.home.rglob("*a.html")
    assert file.parent == studio.scratch / str(number) / "upload"
    assert file.name.isprintable()  # a terminal would obey it in the pasted command, even in quotes
    assert studio.scratch.stat().st_mode & 0o777 == 0o700


def test_other_files_are_neither_served_nor_taken_as_input(studio, client):
    (file := studio.home / "a.txt").write_text("private")
    for route in "%2E%2E/app.py", "viewer/%2E%2E/clip.py", f"/{file}", "clips/0-0/download":
        assert client.get(studio.address + route).status_code in (400, 404)
    for body in {"job": "loop", "inputs": [str(file)], "values": {}}, {"job": "train"}, [], None:
        assert client.post("jobs", json=body).status_code == 400
    assert client.get("tasks").json() == []


def test_jobs_wait_their_turn_and_keep_their_input_from_being_removed(studio, client, tmp_path):
    number = upload(client, "a.mp4", clip(tmp_path / "a.mp4").read_bytes())
    job = {"job": "retime", "inputs": [f"{number}-0"], "values": {"slow": "500"}}
    first, again = (client.post("jobs", json=job).json()["number"] for _ in range(2))
    assert again == first  # a double click on Run
    second = client.post("jobs", json=job | {"values": {"slow": "400"}}).json()["number"]
    assert client.get("tasks").json()[-1]["status"] == "waiting"
    assert "made from this clip" in client.delete(f"tasks/{number}").json()["error"]
    for each in second, first:
        client.post(f"tasks/{each}/cancel")
    assert [task["status"] for task in client.get("tasks").json()[1:]] == ["cancelled"] * 2
    client.delete(f"tasks/{number}").raise_for_status()
    assert not [path for path in studio.scratch.rglob("*") if path.is_file()]


@contextmanager
def start_retime(launch, tmp_path, **values):
    """Give a studio of its own a job. Yield it, a client, and the number of the job's upload."""
    with (
        launch() as studio,
        httpx.Client(base_url=studio.address, trust_env=False, timeout=60) as client,
    ):
        number = upload(client, "a.mp4", clip(tmp_path / "a.mp4").read_bytes())
        job = {"job": "retime", "inputs": [f"{number}-0"], "values": values}
        client.post("jobs", json=job)
        yield studio, client, number


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_in_the_middle_of_work_leaves_nothing(launch, tmp_path, name):
    with start_retime(launch, tmp_path, slow="500") as (studio, client, _):
        wait_until(lambda: all(task["total"] for task in client.get("tasks").json()))
        workers = studio.workers()
        (os.killpg if name == "SIGINT" else os.kill)(studio.process.pid, getattr(signal, name))
        word = "interrupted" if name == "SIGINT" else "terminated"
        assert studio.process.communicate(timeout=60) == ("", f"anytween: {word}\n")
        assert workers and not any(worker.is_running() for worker in workers)
        assert list(studio.home.rglob("*")) == [studio.home / "tmp"]


def test_a_result_outlasts_a_kill_and_the_next_studio_clears_the_rest(launch, tmp_path):
    with start_retime(launch, tmp_path, fps="1x") as (killed, client, number):
        wait_until(lambda: all(task["status"] == "done" for task in client.get("tasks").json()))
        result = client.get(f"clips/{number + 1}-0/download").content
        killed.process.kill()
    left = killed.scratch
    with launch(killed.home) as studio:
        assert studio.scratch != left
        assert (studio.home / "anytween-results/a-1x.mp4").read_bytes() == result
        assert studio.address.split("/")[3] != killed.address.split("/")[3]


def test_a_busy_port_is_one_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match=r"^1$"):
        main(["studio", "--port", port := str(taken.getsockname()[1])])
    (line,) = capsys.readouterr().err.splitlines()
    assert f"port {port}: address already in use; choose another --port" in line


def test_a_missing_extra_gives_its_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["studio"])
    assert 'pip install ".[studio]"' in capsys.readouterr().err


def test_help_imports_neither_the_server_nor_torch():
    command = [sys.executable, "-X", "importtime", "-m", "anytween", "studio", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--port" in done.stdout
    assert "typer" in imported
    assert not imported & {"starlette", "uvicorn", "torch"}
