"""Pinning inputs to absolute paths, and detecting that one changed before the clip is saved.

Work is done on absolute paths, and messages are turned back into the names that the caller gave.
Each input is fingerprinted when it is opened, and compared with that before an output is kept.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from anytween.errors import AnytweenError, InputError
from anytween.files import list_frame_files
from anytween.media import PIPE
from anytween.patterns import find_pattern

_FINGERPRINT_BYTES = 2**16  # at each end of a file


class ResolvedPath:
    """A path as the caller gave it, and the absolute `path` that it means: by default, now."""

    def __init__(self, given: str | Path, path: Path | None = None):
        self.given = Path(given)
        self.path = path or _make_absolute(self.given)

    @property
    def display_path(self) -> Path:
        """The path to show: as it was given, unless that would now lead somewhere else."""
        return self.given if _make_absolute(self.given) == self.path else self.path


class OpenedInput(ResolvedPath):
    """A file, a folder or a pattern, and the state that it was in when it was opened."""

    def __init__(self, given: str | Path):
        super().__init__(given)
        self.fingerprint = _take_fingerprint(self.path)


def check_unchanged(inputs: Iterable[OpenedInput]) -> None:
    """Raise InputError if an input has been changed, replaced or removed since it was opened."""
    for opened in inputs:
        if _take_fingerprint(opened.path) != opened.fingerprint:
            advice = "try again once nothing is writing to it"
            raise InputError(f"{opened.display_path} changed after it was opened; {advice}")


@contextmanager
def guard_inputs(inputs: Sequence[OpenedInput], *others: ResolvedPath) -> Iterator[None]:
    """Wrap work that reads `inputs`, so that errors name them and `others` as they were given.

    Raise InputError if an input has changed beforehand, or if the work fails and one has changed.
    """
    check_unchanged(inputs)
    try:
        yield
    except Exception as error:  # a decoder may fail in any way on a file that changes under it
        check_unchanged(inputs)
        if isinstance(error, AnytweenError):
            error.args = (restore_names(str(error), [*inputs, *others]),)
        raise


def restore_names(message: str, locations: Iterable[ResolvedPath]) -> str:
    """Replace the absolute paths in a message, and any below them, by the caller's spelling."""
    names: dict[str, str] = {}
    for location in _add_pattern_folders(locations):
        if str(location.path) not in message:
            continue
        names[str(location.path)] = str(location.display_path)
        if location.display_path == Path():  # a file in it is a.mp4, and not ./a.mp4
            names[str(location.path).removesuffix(os.sep) + os.sep] = ""
    if not names:
        return message
    # A path matches only whole: /data/clips is not the start of /data/clips2.
    patterns = (
        re.escape(path) + ("" if path.endswith(os.sep) else r"(?=$|[\s/\\:;,]|\.$)")
        for path in sorted(names, key=len, reverse=True)
    )
    return re.sub(rf"(?<!\S)(?:{'|'.join(patterns)})", lambda found: names[found[0]], message)


def _add_pattern_folders(locations: Iterable[ResolvedPath]) -> Iterator[ResolvedPath]:
    """Yield the locations, and the folder of each pattern, since messages name its files."""
    for location in locations:
        yield location
        if find_pattern(location.path):
            yield ResolvedPath(location.given.parent, location.path.parent)


def _make_absolute(path: Path) -> Path:
    """Return the absolute path, leaving "-" as it is."""
    with suppress(FileNotFoundError):  # the working directory has been removed
        return path if path == PIPE else path.absolute()
    return path


def _take_fingerprint(path: Path) -> str:
    """Hash a file's size, date and first and last bytes, or the sizes and dates of a folder's.

    The inode and its change time are left out, since chmod, backups and some disks alter them
    without touching the content. The result is empty for a pipe, and for what cannot be read.
    """
    digest = sha256()
    with suppress(OSError):
        has_many = path.is_dir() or find_pattern(path)
        if path == PIPE or not (has_many or path.is_file()):
            return ""
        for file in list_frame_files(path) if has_many else [path]:
            status = file.stat()
            digest.update(ascii((file.name, status.st_size, status.st_mtime_ns)).encode())
        if path.is_file():
            with path.open("rb") as content:
                digest.update(content.read(_FINGERPRINT_BYTES))
                content.seek(max(0, status.st_size - _FINGERPRINT_BYTES))
                digest.update(content.read(_FINGERPRINT_BYTES))
        return digest.hexdigest()
    return ""
