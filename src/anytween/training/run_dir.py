"""The folder beside a model in training: its checkpoint, its options and its curves."""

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
from anytween.errors import ModelError, OptionError, OutputError
from anytween.files import as_output_error, atomic_write
from anytween.scratch import remove_stale

CHECKPOINT, OPTIONS, CURVES = "checkpoint.ckpt", "options.json", "curves"
LOCK = ".anytween-training.lock"


@contextmanager
def lock_run_dir(workshop: Path) -> Iterator[None]:
    """Keep a second run out, whose checkpoints would replace this one's.

    The system frees the lock however its holder ends, so a killed run does not block the next.
    """
    try:
        str(workshop).encode()
    except UnicodeEncodeError as error:  # on which TensorBoard would fail once training has begun
        raise OutputError(f"the path {workshop} is not UTF-8; choose another output") from error
    lock = FileLock(workshop / LOCK, blocking=False)
    with as_output_error(workshop):
        workshop.mkdir(exist_ok=True)
    try:
        lock.acquire()
    except Timeout:
        raise OutputError(f"another run is training in {workshop}; choose another output") from None
    except OSError:  # the disk has no locks, or is read-only, which the first write will report
        pass
    try:
        remove_stale(workshop, CHECKPOINT)
        yield
    finally:
        with suppress(OSError):  # while it is held, or the file could be the next run's
            (workshop / LOCK).unlink()
        lock.release()
        with suppress(OSError):
            workshop.rmdir()  # only if the run was refused before it wrote anything


def begin(workshop: Path, options: Mapping[str, str]) -> None:
    """Start a new run, whose curves would be drawn across an earlier one's."""
    for events in (workshop / CURVES).glob("events.out.tfevents.*"):
        events.unlink()
    with atomic_write(workshop / OPTIONS, overwrite=True) as file:
        file.write_text(json.dumps(options), encoding="utf-8")


def finish(workshop: Path) -> None:
    for name in (CHECKPOINT, OPTIONS):
        (workshop / name).unlink(missing_ok=True)


def check_options(workshop: Path, options: Mapping[str, str]) -> None:
    begun = dict(options)
    with suppress(OSError, ValueError, TypeError):  # a checkpoint is of use without them
        begun |= json.loads((workshop / OPTIONS).read_bytes())
    if changed := [name for name in options if begun[name] != options[name]]:
        raise OptionError(
            f"the stopped run differs in its {' and '.join(changed)};"
            f" give the same, or delete {workshop / CHECKPOINT} to start again"
        )


def write_checkpoint(path: Path, state: Mapping[str, Any]) -> None:
    torch.save(state, stored := io.BytesIO())  # given a file, torch hides why it could not write
    with atomic_write(path, overwrite=True) as file:
        file.write_bytes(stored.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch does not look at its own checksums
                raise zipfile.BadZipFile
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except Exception as error:  # torch has no common base for the ways in which a file can be bad
        raise damaged(path) from error
    check_version(state, path)
    return state


def damaged(checkpoint: Path) -> ModelError:
    return ModelError(f"{checkpoint} is damaged; delete it to start again")
