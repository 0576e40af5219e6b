"""The permissions of an output: those of what it replaces, and no more open than its inputs."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Audience:
    """Who, besides the owner, may read every one of some files."""

    everyone: bool
    group: int | None  # if not everyone: the ID of the group that may, or None for no group

    @classmethod
    def of(cls, paths: Iterable[Path]) -> Self:
        """The audience of these files and folders. Those that do not exist are passed over."""
        groups: set[int | None] = set()
        for path in paths:
            with suppress(OSError):
                status = path.stat()
                if not status.st_mode & stat.S_IROTH:
                    groups.add(status.st_gid if status.st_mode & stat.S_IRGRP else None)
        return cls(everyone=not groups, group=groups.pop() if len(groups) == 1 else None)


def set_permissions(made: Path, replaced: Path, audience: Audience) -> None:
    """Give a new file or folder the mode and group of the one it replaces, if there is one.

    Whoever is not in `audience` then loses access. Each file of a folder follows the old file of
    the same name, or else the most private of the old files.
    """
    if made.is_dir():
        old_files = replaced.iterdir() if replaced.is_dir() else ()
        visible = (file for file in old_files if not file.name.startswith("."))
        most_private = min(visible, key=lambda file: file.stat().st_mode, default=None)
        for file in made.iterdir():
            namesake = replaced / file.name
            if old := namesake if namesake.exists() else most_private:
                _copy_permissions(old, file)
            restrict(file, audience)
    if replaced.exists():
        _copy_permissions(replaced, made)
    restrict(made, audience)


def restrict(path: Path, audience: Audience) -> None:
    """Take all access to one file or folder from those who are not in `audience`."""
    if audience.everyone:
        return
    mode = stat.S_IMODE(path.stat().st_mode) & ~stat.S_IRWXO
    if audience.group is None or not _set_group(path, audience.group):
        mode &= ~stat.S_IRWXG
    _set_mode(path, mode)


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    if not _set_group(new, status.st_gid) and not mode & stat.S_IROTH:
        mode &= ~stat.S_IRWXG  # these bits were meant for another group
    _set_mode(new, mode)


def _set_group(path: Path, group: int) -> bool:
    """Give the file to a group, and say whether that worked. It takes a member of the group."""
    if path.stat().st_gid != group:
        with suppress(OSError):
            os.chown(path, -1, group)
    return path.stat().st_gid == group


def _set_mode(path: Path, mode: int) -> None:
    with suppress(OSError):  # not every disk has permissions
        path.chmod(mode)
