"""An exception from the caller's progress function reaches the caller unchanged."""

import pytest

from anytween.api.callbacks import pass_progress_errors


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
