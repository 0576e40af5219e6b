"""Putting outputs in place whole, without harming what is already there."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from anytween.errors import OutputError

FRAME_PREFIX = "tween_"  # marks the images in a folder as an earlier output's
FRAMES = (f"{FRAME_PREFIX}[0-9]*.png", f"{FRAME_PREFIX}[0-9]*.tif")
THUMBNAILS = (".DS_Store", "Thumbs.db")  # left by file browsers
IMAGE_SUFFIXES = frozenset(
    {".bmp", ".dpx", ".exr", ".jp2", ".jpeg", ".jpg", ".pam", ".pfm", ".pgm", ".png", ".ppm"}
    | {".tga", ".tif", ".tiff", ".webp"}
)


def is_image_name(path: Path) -> bool:
    """Whether a file of this name counts as a frame of the folder it is in."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def refuse_input(target: Path, inputs: Iterable[Path]) -> None:
    """Raise if writing `target` would replace an input, or change which frames it has."""
    place = Path(os.path.realpath(target))
    for source in inputs:
        real = Path(os.path.realpath(source))
        if _same(place, real):
            raise OutputError(f"{target} is an input; choose another output")
        if any(_same(place, parent) for parent in real.parents):
            raise OutputError(f"{target} holds the input {source}; choose another output")
        if is_image_name(target) and (_same(place.parent, real) or _same(target.parent, real)):
            raise OutputError(f"{target} would become a frame of the input; put it elsewhere")


@contextmanager
def replacing(path: Path, overwrite: bool, ours: Sequence[str] = FRAMES) -> Iterator[Path]:
    """Yield a free, hidden name beside `path`. The file or folder made there becomes `path`.

    An existing folder is replaced only if every name in it matches a glob pattern in `ours`.
    """
    check_free(path, overwrite, ours)
    temporary = _hidden_sibling(path)
    try:
        with _reported(path):
            yield temporary
            check_free(path, overwrite, ours)  # something may have appeared meanwhile
            _move(temporary, Path(os.path.realpath(path)))
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
        with suppress(OSError):
            temporary.unlink()


def check_free(path: Path, overwrite: bool, ours: Sequence[str] = FRAMES) -> None:
    """Raise, before any long work, if `replacing` would refuse `path` or fail to write there."""
    with _reported(path):
        trial = _hidden_sibling(path)
        if not trial.parent.is_dir():
            raise OutputError(f"cannot write {path}: the folder {path.parent} does not exist")
        _refuse_taken(path, overwrite, ours)
        trial.touch(exist_ok=False)
        trial.unlink()


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


def _hidden_sibling(path: Path) -> Path:
    place = Path(os.path.realpath(path))
    return place.parent / f".{place.stem[:40]}.{secrets.token_hex(4)}.part{path.suffix}"


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False


def _refuse_taken(path: Path, overwrite: bool, ours: Sequence[str]) -> None:
    if path.is_dir():
        entries = sorted(entry for entry in path.iterdir() if entry.name not in THUMBNAILS)
        for entry in entries:
            if not entry.is_file() or not any(entry.match(pattern) for pattern in ours):
                raise OutputError(
                    f"{path} holds {entry.name}, which is not part of an earlier output;"
                    " choose a new or empty folder"
                )
        if not entries:
            return
    elif not path.exists():
        return
    elif not path.is_file():
        raise OutputError(f"{path} is not an ordinary file; choose another output")
    if not overwrite:
        raise OutputError(f"{path} already exists; use --overwrite to replace it")


def _move(made: Path, place: Path) -> None:
    if place.exists() and place.is_dir() != made.is_dir():
        kind = "folder" if place.is_dir() else "file"
        raise OutputError(f"{place} is a {kind}, and the output is not; choose another name")
    if not place.is_dir():
        made.replace(place)
        return
    # The folder itself stays, since it may be a mount point or somebody's working directory.
    for stale in list(place.iterdir()):
        stale.unlink()
    for entry in list(made.iterdir()):
        shutil.move(entry, place / entry.name)
