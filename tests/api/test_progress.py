"""An exception from the caller's progress function reaches the caller unchanged."""

import numpy as np
import pytest

import anytween
from anytween.progress import pass_progress_errors
from tests.media import footage


@pass_progress_errors
def swallow_errors(progress=None):
    try:
        progress("stage", 0, 1)
    except Exception:
        return "swallowed"
    return "finished"


@pass_progress_errors
def nest(*, progress):
    try:
        return swallow_errors(progress)
    except Exception:
        return "swallowed outside"


@pytest.mark.parametrize("function", [swallow_errors, nest])
def test_an_error_passes_every_handler_and_keeps_its_cause(function):
    cause, error = KeyError("cause"), OSError("the log is full")

    def fail(stage, done, total):
        raise error from cause

    with pytest.raises(OSError, match="log is full") as caught:
        function(progress=fail)
    assert caught.value is error and error.__cause__ is cause and error.__context__ is None
    assert function(progress=lambda *_: None) == "finished"


CALLS = {
    "save": lambda progress: anytween.open("in.npy").save("out.mp4", progress=progress),
    "save a folder": lambda progress: anytween.open("in.npy").save("out", progress=progress),
    "inspect": lambda progress: anytween.open("in.npy").inspect(progress),
    "batch": lambda progress: anytween.batch(["in.npy"], lambda clip: clip, progress=progress),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "error", [OSError(28, "No space left"), MemoryError(), anytween.InputError("the caller's")]
)
def test_the_library_does_not_blame_a_file(tmp_path, monkeypatch, call, error):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", footage.pan(4))

    def fail_midway(stage, done, total):
        if done == 2:
            raise error

    with pytest.raises(type(error)) as caught:
        CALLS[call](fail_midway)
    assert caught.value is error
    assert [path.name for path in tmp_path.iterdir()] == ["in.npy"]


def test_training_passes_the_error_on(tmp_path):
    np.save(tmp_path / "in.npy", footage.pan(25, 96, 96))
    error = OSError("the log is full")

    def fail(stage, done, total):
        raise error

    with pytest.raises(OSError, match="log is full") as caught:
        anytween.train(tmp_path / "in.npy", tmp_path / "model", budget="1ms", progress=fail)
    assert caught.value is error and not (tmp_path / "model").exists()
