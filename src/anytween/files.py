"""Putting outputs in place whole, without harming what is already there."""

import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from anytween.errors import OutputError, format_option
from anytween.scratch import ARRIVING, OLD, UNFINISHED, remove_stale, scratch_dir

# Putting outputs in place whole, without harming what is already there.

FRAME_PREFIX = "tween_"  # marks the images in a folder as an earlier output's
FRAMES = (f"{FRAME_PREFIX}[0-9]*.png", f"{FRAME_PREFIX}[0-9]*.tif")
# Other programs write files of these names too. Ours are known by text near their start.
_SIGNATURES = {
    "index.html": re.compile(rb"<title>anytween (demo<|eval: )"),
    "config.json": re.compile(rb'"format_version":.*"engine":', re.DOTALL),
}
_SIGNATURE_BYTES = 4096
THUMBNAILS = (".DS_Store", "Thumbs.db")  # left by file browsers
IMAGE_SUFFIXES = frozenset(
    {".bmp", ".dpx", ".exr", ".jp2", ".jpeg", ".jpg", ".pam", ".pfm", ".pgm", ".png", ".ppm"}
    | {".tga", ".tif", ".tiff", ".webp"}
)


# The permissions of an output: those of what it replaces, and no more open than its inputs.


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


def is_image_name(path: Path) -> bool:
    """Whether a file of this name counts as a frame of the folder it is in."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def list_images(folder: Path) -> Iterator[Path]:
    """The files that are a folder's frames, in no order."""
    return (entry for entry in folder.iterdir() if is_image_name(entry) and entry.is_file())


def list_parts(source: Path) -> Iterator[Path]:
    """An input's own path and, if it is a folder that can be listed, those of its images."""
    yield source
    with suppress(OSError):
        yield from list_images(source)


def list_real_paths(source: Path) -> Iterator[Path]:
    """Where an input is stored: its own real path, and that of each image that is a link."""
    linked = (part for part in list_parts(source) if part == source or part.is_symlink())
    return (Path(os.path.realpath(part)) for part in linked)


def find_audience(inputs: Iterable[Path]) -> Audience:
    """Who may read all of these files and folders of images."""
    return Audience.of(part for source in inputs for part in list_parts(source))


def refuse_input(target: Path, inputs: Iterable[Path]) -> None:
    """Raise if writing `target` would replace an input or what it links to, or join its frames."""
    place = Path(os.path.realpath(target))
    for source in inputs:
        real = Path(os.path.realpath(source))
        if _same(place, real):
            raise OutputError(f"{target} is an input; choose another output")
        if any(_same(place, parent) for parent in real.parents):
            raise OutputError(f"{target} holds the input {source}; choose another output")
        if is_image_name(target) and (_same(place.parent, real) or _same(target.parent, real)):
            raise OutputError(f"{target} would become a frame of the input; put it elsewhere")
        for linked in list_real_paths(source) if os.path.lexists(place) else ():
            if _same(place, linked) or _same(place, linked.parent):
                raise OutputError(f"the input {source} links to {target}; choose another output")


@contextmanager
def atomic_write(
    path: Path, overwrite: bool, ours: Sequence[str] = FRAMES, inputs: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield a free name in a hidden folder beside `path`. What is made there becomes `path`.

    An existing folder is replaced only if it is an earlier output, whose names match the glob
    patterns in `ours`. The output keeps the permissions of what it replaces, except that nobody
    may read it who may not read the `inputs`.
    """
    with _beside(path) as work:
        _refuse_taken(path, overwrite, ours)
        place = Path(os.path.realpath(path))
        yield (made := work / f"new{path.suffix}")
        # Something may have appeared meanwhile, and the working directory may have changed.
        moved = Path(os.path.realpath(path)) != place
        _refuse_taken(place if moved else path, overwrite, ours)
        set_permissions(made, place, find_audience(inputs))
        _move(made, place)


def check_free(path: Path, overwrite: bool, ours: Sequence[str] = FRAMES) -> None:
    """Raise, before any long work, if `replacing` would refuse `path` or fail to write there."""
    with _beside(path):
        _refuse_taken(path, overwrite, ours)


@contextmanager
def as_output_error(what: object) -> Iterator[None]:
    """Report the system's errors as a failure to write `what`."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or f"{error}; is the disk full?"  # NumPy gives only a count of bytes
        raise OutputError(f"cannot write {what}: {cause}") from error


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    place = Path(os.path.realpath(path))
    with as_output_error(path):
        if not place.parent.is_dir():
            raise OutputError(f"cannot write {path}: the folder {path.parent} does not exist")
        with scratch_dir(place.parent, place.name) as work:
            yield work


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False


def _refuse_taken(path: Path, overwrite: bool, ours: Sequence[str]) -> None:
    if path.is_dir():
        remove_stale(path, UNFINISHED)
        entries = sorted(entry for entry in path.iterdir() if entry.name not in THUMBNAILS)
        if foreign := _find_foreign(path, entries, ours):
            raise OutputError(
                f"{path} holds {foreign.name}, which is not part of an earlier output;"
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
        raise OutputError(
            f"{path} already exists; use {format_option('overwrite', True)} to replace it"
        )


def _find_foreign(folder: Path, entries: Sequence[Path], ours: Sequence[str]) -> Path | None:
    """An entry of the folder that no earlier output wrote, or None if there is none."""
    for entry in entries:
        if entry.is_symlink() or not entry.is_file() or not any(map(entry.match, ours)):
            return entry
        if ours == FRAMES and not _is_frame_of(entry, entries):
            return entry
    for name in _SIGNATURES.keys() & ours:
        if entries and not _is_signed(folder / name):
            return folder / name if folder / name in entries else entries[0]
    return None


def _is_frame_of(entry: Path, entries: Sequence[Path]) -> bool:
    """An output's frames share one suffix, and have six digits unless there are over a million."""
    number = entry.stem.removeprefix(FRAME_PREFIX)
    if not number.isdecimal() or number != f"{int(number):06}":
        return False
    return int(number) < max(10**6, len(entries)) and entry.suffix == entries[0].suffix


def _is_signed(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_SIGNATURES[path.name].search(file.read(_SIGNATURE_BYTES)))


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
    with scratch_dir(place, UNFINISHED) as work:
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
