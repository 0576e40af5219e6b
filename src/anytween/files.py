"""Putting outputs in place whole, without harming what is already there."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from anytween.errors import OutputError
from anytween.scratch import ARRIVING, OLD, UNFINISHED, scratch, sweep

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
    """Yield a free name in a hidden folder beside `path`. What is made there becomes `path`.

    An existing folder is replaced only if every name in it matches a glob pattern in `ours`.
    """
    with _beside(path) as work:
        _refuse_taken(path, overwrite, ours)
        yield (made := work / f"new{path.suffix}")
        _refuse_taken(path, overwrite, ours)  # something may have appeared meanwhile
        _move(made, Path(os.path.realpath(path)))


def check_free(path: Path, overwrite: bool, ours: Sequence[str] = FRAMES) -> None:
    """Raise, before any long work, if `replacing` would refuse `path` or fail to write there."""
    with _beside(path):
        _refuse_taken(path, overwrite, ours)


@contextmanager
def writing(what: object) -> Iterator[None]:
    """Report the system's errors as a failure to write `what`."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or f"{error}; is the disk full?"  # NumPy gives only a count of bytes
        raise OutputError(f"cannot write {what}: {cause}") from error


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    place = Path(os.path.realpath(path))
    with writing(path):
        if not place.parent.is_dir():
            raise OutputError(f"cannot write {path}: the folder {path.parent} does not exist")
        with scratch(place.parent, place.name) as work:
            yield work


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False


def _refuse_taken(path: Path, overwrite: bool, ours: Sequence[str]) -> None:
    if path.is_dir():
        sweep(path, UNFINISHED)
        entries = sorted(entry for entry in path.iterdir() if entry.name not in THUMBNAILS)
        for entry in entries:
            if not entry.is_file() or not any(entry.match(pattern) for pattern in ours):
                raise OutputError(
                    f"{path} holds {entry.name}, which is not part of an earlier output;"
                    " choose a new or empty folder"
                )
        if not os.access(path, os.W_OK):
            raise OutputError(f"cannot write {path}: the folder is read-only")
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
    elif not _swapped(made, place):
        _refill(made, place)


def _swapped(made: Path, place: Path) -> bool:
    """Replace a folder in two renames, unless it is mounted, in use or our working directory."""
    if _same(place, Path()):
        return False
    with suppress(OSError):  # not every disk has permissions
        shutil.copymode(place, made)
    (old := made.with_name(OLD)).mkdir()
    try:
        place.rename(old / place.name)
    except OSError:
        return False
    made.rename(place)
    old.rename(old.with_name("replaced"))
    return True


def _refill(made: Path, place: Path) -> None:
    """Exchange a folder's files one by one. Until that is done, it is marked and can be undone."""
    leaving, names = list(place.iterdir()), [entry.name for entry in made.iterdir()]
    with scratch(place, UNFINISHED) as work:
        (new := work / "new").mkdir()
        for name in names:
            shutil.move(made / name, new / name)  # perhaps to another disk
        (old := work / OLD).mkdir()
        for folder in work, place:
            (folder / UNFINISHED).touch()
        for entry in leaving:
            entry.rename(old / entry.name)
        (work / ARRIVING).write_text("\n".join(names), "utf-8")
        for name in names:
            (new / name).rename(place / name)
        old.rename(work / "replaced")
