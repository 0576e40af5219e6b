"""Holding on to the files that the caller named, whatever happens between the call and the work.

The working directory may change, so the work is done on absolute paths, and messages are turned
back into the names that were given. An input may change, so it is compared with what was opened.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Self

from anytween.errors import AnytweenError, InputError
from anytween.files import list_images
from anytween.media import PIPE

_COMPARED_BYTES = 2**16  # at each end of a file


@dataclass(frozen=True)
class ResolvedPath:
    """A path as it was given, and the absolute path that it meant then."""

    given: Path
    path: Path

    @classmethod
    def of(cls, given: str | Path) -> Self:
        return cls(Path(given), _absolute(Path(given)))

    @property
    def name(self) -> Path:
        """The path as it was given, unless that would now lead somewhere else."""
        return self.given if _absolute(self.given) == self.path else self.path


@dataclass(frozen=True)
class OpenedInput:
    """A file or a folder of images, and the state that it was in when it was opened."""

    anchor: ResolvedPath
    fingerprint: str

    @classmethod
    def of(cls, given: str | Path) -> Self:
        anchor = ResolvedPath.of(given)
        return cls(anchor, _fingerprint(anchor.path))


def check_unchanged(inputs: Iterable[OpenedInput]) -> None:
    """Raise InputError if an input has been changed, replaced or removed since it was opened."""
    for each in inputs:
        if _fingerprint(each.anchor.path) != each.fingerprint:
            raise InputError(
                f"{each.anchor.name} changed after it was opened;"
                " try again once nothing is writing to it"
            )


@contextmanager
def reading(inputs: Sequence[OpenedInput], *others: ResolvedPath) -> Iterator[None]:
    """Around work on `inputs`. Errors name them, and any `others`, as they were given.

    If the work fails and an input has changed, the change is reported as the cause.
    """
    check_unchanged(inputs)
    try:
        yield
    except Exception as error:  # a decoder may fail in any way on a file that changes under it
        check_unchanged(inputs)
        if isinstance(error, AnytweenError):
            anchors = [*(each.anchor for each in inputs), *others]
            error.args = (restore_names(str(error), anchors),)
        raise


def restore_names(message: str, anchors: Iterable[ResolvedPath]) -> str:
    """The message with each anchor's absolute path, and any path below it, spelled as given."""
    names: dict[str, str] = {}
    for anchor in (anchor for anchor in anchors if str(anchor.path) in message):
        names[str(anchor.path)] = str(anchor.name)
        if anchor.name == Path():  # a file in it is a.mp4, and not ./a.mp4
            names[str(anchor.path).removesuffix(os.sep) + os.sep] = ""
    if not names:
        return message
    # A path matches only whole: /data/clips is not the start of /data/clips2.
    patterns = (
        re.escape(path) + ("" if path.endswith(os.sep) else r"(?=$|[\s/\\:;,]|\.$)")
        for path in sorted(names, key=len, reverse=True)
    )
    return re.sub(rf"(?<!\S)(?:{'|'.join(patterns)})", lambda found: names[found[0]], message)


def _absolute(path: Path) -> Path:
    with suppress(FileNotFoundError):  # the working directory has been removed
        return path if path == PIPE else path.absolute()
    return path


def _fingerprint(path: Path) -> str:
    """A digest of the size and date of a file and of its two ends, or of a folder's images.

    It leaves out the inode and its change time, which chmod, backups and some disks alter without
    touching the content. It is empty for a pipe, and for what cannot be read.
    """
    digest = sha256()
    with suppress(OSError):
        if path == PIPE or not (path.is_dir() or path.is_file()):
            return ""
        for file in sorted(list_images(path)) if path.is_dir() else [path]:
            status = file.stat()
            digest.update(ascii((file.name, status.st_size, status.st_mtime_ns)).encode())
        if path.is_file():
            with path.open("rb") as stored:
                digest.update(stored.read(_COMPARED_BYTES))
                stored.seek(max(0, status.st_size - _COMPARED_BYTES))
                digest.update(stored.read(_COMPARED_BYTES))
        return digest.hexdigest()
    return ""
