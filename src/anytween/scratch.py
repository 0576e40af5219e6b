"""Hidden temporary folders for unfinished work, which the next run removes if this one is killed.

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

# What `files.py` keeps in a scratch folder while it replaces an output, so that it can be undone.
BACKUP_FOLDER = "old"  # holds what has been moved out of the way
NEW_NAMES_FILE = "arriving"  # lists the new files that are being moved into the parent folder
UNFINISHED_MARKER = "UNFINISHED"  # names a file in the parent, which says that it is incomplete
_ANY_TAG = "[0-9a-f]" * 8
# On Windows, what is made in a private folder would stay private after it has been moved out.
PRIVATE_MODE = 0o700 if os.name == "posix" else 0o777


@contextmanager
def scratch_dir(folder: Path, purpose: str) -> Iterator[Path]:
    """Yield a private, empty folder inside `folder`, and remove it afterwards.

    `purpose` says what it is for, such as an output's name. Dead runs' folders are removed first.
    """
    remove_stale(folder, purpose)
    path = folder / _lock_name(make_tag(platform.node()), make_tag(purpose), secrets.token_hex(4))
    lock = FileLock(path, thread_local=False)
    try:
        with suppress(OSError):  # where there are no locks, `remove_stale` cannot lock it either
            lock.acquire()
        path.with_suffix(".part").mkdir(PRIVATE_MODE)
        yield path.with_suffix(".part")
    finally:
        _remove(lock)


def remove_stale(folder: Path, purpose: str) -> None:
    """Remove the scratch folders that dead runs left in `folder`, and undo their half-done work.

    A shared disk may not show another machine's locks, so that machine's folders are removed
    only by a run with the same `purpose`.
    """
    this_machine = _lock_name(make_tag(platform.node()), _ANY_TAG, _ANY_TAG)
    same_purpose = _lock_name(_ANY_TAG, make_tag(purpose), _ANY_TAG)
    for path in {*folder.glob(this_machine), *folder.glob(same_purpose)}:
        with suppress(OSError):  # filelock's Timeout is one
            if is_trusted(path) and is_trusted(path.with_suffix(".part")):
                lock = FileLock(path, blocking=False)
                lock.acquire()
                _remove(lock)


def is_trusted(path: Path) -> bool:
    """Return whether a leftover is this user's. A rollback moves and deletes the files it names.

    The owner of the parent folder counts too, since some disks show that owner for every file.
    """
    try:
        owner = path.lstat().st_uid
    except FileNotFoundError:
        return True
    return owner == path.parent.stat().st_uid or owner == os.getuid()


def _remove(lock: FileLock) -> None:
    """Roll back and delete the scratch folder of a held lock, and release the lock.

    The lock file goes last, so that whatever cannot be removed now is found again.
    """
    path = Path(lock.lock_file)
    scratch = path.with_suffix(".part")
    try:
        with suppress(OSError):
            if scratch.is_dir() and not scratch.is_symlink():
                _roll_back(scratch)
                shutil.rmtree(scratch)
            lock.release()
            path.unlink(missing_ok=True)
    finally:
        lock.release()


def _roll_back(scratch: Path) -> None:
    """Undo a replacement that did not finish. This too can be interrupted, and run again."""
    folder, backup, new_names = scratch.parent, scratch / BACKUP_FOLDER, scratch / NEW_NAMES_FILE
    if backup.is_dir():
        if new_names.exists():
            names = {*os.fsdecode(new_names.read_bytes()).splitlines()}
            for entry in [entry for entry in folder.iterdir() if entry.name in names]:
                entry.unlink()
            new_names.unlink()
        for entry in list(backup.iterdir()):
            if not (folder / entry.name).exists():
                entry.rename(folder / entry.name)
    if (scratch / UNFINISHED_MARKER).exists():
        marker = Path(os.fsdecode((scratch / UNFINISHED_MARKER).read_bytes())).name
        (folder / (marker or UNFINISHED_MARKER)).unlink(missing_ok=True)


def _lock_name(machine: str, purpose: str, run: str) -> str:
    return f".anytween-{machine}-{purpose}-{run}.lock"


def make_tag(name: str) -> str:
    """Hash a name to eight hex digits, for use in a lock file's name."""
    return f"{crc32(os.fsencode(name)):08x}"
