"""The run directory, MODEL-training/: its lock, checkpoint, recorded options and TensorBoard logs.

The options and the checkpoint are there only while a run is unfinished, so that it can resume.
"""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from anytween.engines.model_files import check_version
from anytween.errors import ModelError, OptionError, OutputError, flag_style, format_option
from anytween.files import as_output_error, atomic_write
from anytween.scratch import remove_stale

CHECKPOINT_FILE, OPTIONS_FILE, LOG_DIR = "checkpoint.ckpt", "options.json", "curves"
LOCK_FILE = ".anytween-training.lock"


@contextmanager
def lock_run_dir(run_dir: Path) -> Iterator[None]:
    """Create the directory and keep out a second run, whose checkpoints would replace this one's.

    The system frees the lock however its holder ends, so a killed run does not block the next.
    """
    try:
        str(run_dir).encode()
    except UnicodeEncodeError as error:  # on which TensorBoard would fail once training has begun
        raise OutputError(f"the path {run_dir} is not UTF-8; choose another output") from error
    lock = FileLock(run_dir / LOCK_FILE, blocking=False)
    with as_output_error(run_dir):
        run_dir.mkdir(exist_ok=True)
    try:
        lock.acquire()
    except Timeout:
        raise OutputError(f"another run is training in {run_dir}; choose another output") from None
    except OSError:  # the disk has no locks, or is read-only, which the first write will report
        pass
    try:
        remove_stale(run_dir, CHECKPOINT_FILE)
        yield
    finally:
        with suppress(OSError):  # while it is held, or the file could be the next run's
            (run_dir / LOCK_FILE).unlink()
        lock.release()
        with suppress(OSError):
            run_dir.rmdir()  # only if the run was refused before it wrote anything


def start_run(run_dir: Path, options: Mapping[str, str]) -> None:
    """Record a new run's options, and delete the logs that its curves would be drawn across."""
    for events in (run_dir / LOG_DIR).glob("events.out.tfevents.*"):
        events.unlink()
    stored = {_to_stored_key(keyword): value for keyword, value in options.items()}
    with atomic_write(run_dir / OPTIONS_FILE, overwrite=True) as file:
        file.write_text(json.dumps(stored), encoding="utf-8")


def check_same_options(run_dir: Path, options: Mapping[str, str]) -> None:
    """Raise OptionError if `options`, by keyword, differ from those of the run to be resumed."""
    stored = {}
    with suppress(OSError, ValueError, TypeError):  # a checkpoint is of use without them
        stored = dict(json.loads((run_dir / OPTIONS_FILE).read_bytes()))
    changed = [
        keyword if keyword == "footage" else format_option(keyword)
        for keyword, value in options.items()
        if stored.get(_to_stored_key(keyword), value) != value
    ]
    if changed:
        raise OptionError(
            f"the stopped run differs in its {' and '.join(changed)};"
            f" give the same, or delete {run_dir / CHECKPOINT_FILE} to start again"
        )


def _to_stored_key(keyword: str) -> str:
    """Return an option's key in options.json, which is its flag whichever front end is in use."""
    return keyword if keyword == "footage" else flag_style(keyword, None)


def finish_run(run_dir: Path) -> None:
    """Delete what only resuming needs, and keep the logs."""
    for name in (CHECKPOINT_FILE, OPTIONS_FILE):
        (run_dir / name).unlink(missing_ok=True)


def write_checkpoint(path: Path, state: Mapping[str, Any]) -> None:
    """Replace the checkpoint atomically, so that a stop or a full disk leaves the last one."""
    buffer = io.BytesIO()  # given a file, torch hides why it could not write
    torch.save(state, buffer)
    with atomic_write(path, overwrite=True) as file:
        file.write_bytes(buffer.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint on the CPU. Raise ModelError if it is unreadable, damaged or too new."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch does not look at its own checksums
                raise zipfile.BadZipFile
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # torch has no common base for the ways in which a file can be bad
        raise make_damage_error(path) from error
    check_version(state, path)
    return state


def read_stopped_config(run_dir: Path) -> dict[str, Any] | None:
    """Return the model configuration of the stopped run that is there to resume, if any."""
    path = run_dir / CHECKPOINT_FILE
    return read_checkpoint(path).get("config") if path.exists() else None


def make_damage_error(path: Path) -> ModelError:
    return ModelError(f"{path} is damaged; delete it to start again")
