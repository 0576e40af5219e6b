"""Hidden folders for unfinished work, which the next run clears if this one is killed.

Beside each lies a lock file. The system frees a lock however its holder ends, so a folder whose
lock can be taken belongs to no living run.
"""

import os
import platform
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zlib import crc32

from filelock import FileLock

OLD = "old"  # in a scratch folder: what was moved away, and goes back if its place is free
ARRIVING = "arriving"  # in one: the names of the new files that are being put beside it
UNFINISHED = "UNFINISHED"  # beside one: tells the user that those files are not all there
_ANY = "[0-9a-f]" * 8
# On Windows, what is made in a private folder would stay private after it has been moved out.
_PRIVATE = 0o700 if os.name == "posix" else 0o777


@contextmanager
def scratch_dir(folder: Path, purpose: str) -> Iterator[Path]:
    """Yield a private, empty folder in `folder`. It goes at the end, as do those of dead runs."""
    remove_stale(folder, purpose)
    path = folder / _lock_name(_tag(platform.node()), _tag(purpose), secrets.token_hex(4))
    lock = FileLock(path, thread_local=False)
    try:
        with suppress(OSError):  # where there are no locks, no sweep can take this one either
            lock.acquire()
        path.with_suffix(".part").mkdir(_PRIVATE)
        yield path.with_suffix(".part")
    finally:
        _clear(lock)


def remove_stale(folder: Path, purpose: str) -> None:
    """Clear what dead runs left in `folder`.

    A shared disk may not show another machine's locks, so that machine's folders are cleared
    only by a run with the same `purpose`.
    """
    ours = _lock_name(_tag(platform.node()), _ANY, _ANY)
    for path in {*folder.glob(ours), *folder.glob(_lock_name(_ANY, _tag(purpose), _ANY))}:
        with suppress(OSError):  # filelock's Timeout is one
            if _is_trusted(path) and _is_trusted(path.with_suffix(".part")):
                lock = FileLock(path, blocking=False)
                lock.acquire()
                _clear(lock)


def _is_trusted(path: Path) -> bool:
    """Clearing moves and removes what a leftover names, so it must not be a stranger's.

    The folder's owner counts too, since some disks show that owner for every file.
    """
    try:
        owner = path.lstat().st_uid
    except FileNotFoundError:
        return True
    return owner == path.parent.stat().st_uid or owner == os.getuid()


def _clear(lock: FileLock) -> None:
    """The lock file goes last, so that whatever cannot be cleared now is found again."""
    path = Path(lock.lock_file)
    work = path.with_suffix(".part")
    try:
        with suppress(OSError):
            if work.is_dir() and not work.is_symlink():
                _put_back(work)
                shutil.rmtree(work)
            lock.release()
            path.unlink(missing_ok=True)
    finally:
        lock.release()


def _put_back(work: Path) -> None:
    """Undo a replacement that did not finish. This too can be cut short, and done again."""
    folder, old, arriving = work.parent, work / OLD, work / ARRIVING
    if old.is_dir():
        if arriving.exists():
            names = {*arriving.read_text("utf-8").splitlines()}
            for entry in [entry for entry in folder.iterdir() if entry.name in names]:
                entry.unlink()
            arriving.unlink()
        for entry in list(old.iterdir()):
            if not (folder / entry.name).exists():
                entry.rename(folder / entry.name)
    if (work / UNFINISHED).exists():
        (folder / UNFINISHED).unlink(missing_ok=True)


def _lock_name(machine: str, purpose: str, run: str) -> str:
    return f".anytween-{machine}-{purpose}-{run}.lock"


def _tag(name: str) -> str:
    return f"{crc32(os.fsencode(name)):08x}"
