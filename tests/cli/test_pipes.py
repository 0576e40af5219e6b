import os
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from anytween.cli import main
from anytween.engines import loading
from anytween.media import open_source
from tests.cli import faked
from tests.media.footage import YUV, as_frames, ffmpeg, pan, read, save


@contextmanager
def fed(path):
    kept = os.dup(0)
    with Path(path).open("rb") as file:
        os.dup2(file.fileno(), 0)
    try:
        yield
    finally:
        os.dup2(kept, 0)
        os.close(kept)


@pytest.fixture
def run(tmp_path, monkeypatch, capfdbinary):
    """Runs a command with in.y4m on its standard input."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "load_engine", lambda *_: faked.Stalling())
    save(Path("in.y4m"), as_frames(pan(12), YUV))
    Path("times.txt").write_text("\n".join(map(str, range(12))))

    def command(line):
        with fed("in.y4m"), pytest.raises(SystemExit) as stop:
            main(line.split())
        data, errors = capfdbinary.readouterr()
        return stop.value.code, data, errors.decode()

    return command


def start(line):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([*faked.COMMAND, *line.split()], env=faked.ENVIRONMENT, **pipes)


@pytest.mark.parametrize(
    ("line", "spools"),
    [
        ("retime IN --fps 60", False),
        ("retime IN --fps 5", False),
        ("repair IN --frames 9", False),
        ("extend IN --after 2f --before 1f", False),
        ("retime IN --fps 2x --times times.txt", True),
        ("loop IN", True),
        ("bridge in.y4m IN", True),
    ],
)
def test_a_pipe_gives_what_a_file_does(run, monkeypatch, line, spools):
    assert run(line.replace("IN", "in.y4m") + " -o out.y4m")[0] == 0
    made, usual = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: made.append(usual()) or made[-1])
    status, data, errors = run(line.replace("IN", "-") + " -o -" * ("bridge" in line))
    assert status == 0 and data == Path("out.y4m").read_bytes()
    assert "Wrote standard output" in errors and len(made) == spools


@pytest.mark.parametrize("name", ["out.mp4", "out.tif", "out.gif"])
def test_a_pipe_into_a_file(run, name):
    assert run(f"retime - --fps 2x -o {name}")[0] == 0
    assert open_source(Path(name)).info.count == 24


def test_inspect_counts_a_pipe_and_a_y4m_file_still_becomes_video(run):
    assert b"12 frames, 0.48 s, 25 fps" in run("inspect -")[1]
    assert run("retime in.y4m --fps 2x")[1].startswith(b"Wrote in-2x.mkv")


@pytest.mark.parametrize(
    ("line", "terminal", "words"),
    [
        ("retime - --fps 2x", 0, "standard input is a terminal"),
        ("retime - --fps 2x", 1, "standard output is a terminal"),
        ("retime - --fps 2x --crf 20", None, "--crf is for"),
        ("retime - --fps 2x --report -", None, "must be a file"),
        ("retime - in.y4m --fps 2x", None, "single clip"),
        ("extend - --after 1f --samples 2", None, "one sample"),
    ],
)
def test_a_refusal(run, monkeypatch, line, terminal, words):
    monkeypatch.setattr(os, "isatty", lambda descriptor: descriptor == terminal)
    status, data, errors = run(line)
    assert (status, data) == (1, b"") and errors.count("\n") == 1 and words in errors


def test_a_fault_at_the_end_leaves_no_file(run):
    assert "no frame 12" in run("repair - --frames 12 -o out.mp4")[2]
    os.truncate("in.y4m", Path("in.y4m").stat().st_size - 1)
    status, _, errors = run("retime - --fps 2x -o out.mp4")
    assert (status, errors) == (1, "anytween: standard input is cut short in frame 11\n")
    assert not Path("out.mp4").exists()


def test_an_endless_input_streams_until_the_reader_leaves(run):
    head, frames = Path("in.y4m").read_bytes().split(b"\n", 1)

    def feed():
        with suppress(OSError), process.stdin:
            process.stdin.write(head + b"\n")
            while True:
                process.stdin.write(frames)

    process = start("retime - --fps 2x")
    (feeder := threading.Thread(target=feed)).start()
    with process:
        assert process.stdout.read(len(frames) * 10).startswith(b"YUV4MPEG2 W64 H48 F50:1")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
        feeder.join()


def test_between_two_ffmpegs(tmp_path):
    options = "-pix_fmt yuv422p10le -color_range pc -vf setsar=4/3 -strict -1"
    source = ffmpeg(tmp_path / "in.y4m", options, pan(), "30000/1001")
    with start("retime - --fps 59.94 -o -") as process:
        data, _ = process.communicate(source.read_bytes())
    command = ["ffmpeg", "-v", "error", "-i", "-", "-c:v", "ffv1", tmp_path / "out.mkv"]
    subprocess.run(command, input=data, check=True)
    (before, _, _), (after, frames, _) = read(source), read(tmp_path / "out.mkv")
    assert (len(frames), after.info.rate) == (12, 2 * before.info.rate)
    assert after.info.format == before.info.format and after.info.pixel_aspect * 3 == 4
