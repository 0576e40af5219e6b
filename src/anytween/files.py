"""Atomic writing of outputs, overwrite checks, and giving outputs their inputs' permissions.

`atomic_write` has an output built in a scratch folder, and renames it into place when it is
complete. It replaces a folder only if that holds nothing but an earlier output, and it makes no
output readable by more people than its inputs are. A pattern's output is all the files that have
its names, and the rest of their folder is left alone.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from anytween.errors import OutputError, format_option
from anytween.patterns import IMAGE_SUFFIXES, Pattern, find_pattern
from anytween.scratch import (
    BACKUP_FOLDER,
    NEW_NAMES_FILE,
    UNFINISHED_MARKER,
    remove_stale,
    scratch_dir,
)

FRAME_PREFIX = "tween_"  # marks the images in a folder as an earlier output's
FRAME_PATTERNS = (f"{FRAME_PREFIX}[0-9]*.png", f"{FRAME_PREFIX}[0-9]*.tif")
# Other programs write files of these names too. Ours are known by text near their start.
_SIGNATURES = {
    "index.html": re.compile(rb"<title>anytween (demo<|eval: )"),
    "config.json": re.compile(rb'"format_version":.*"engine":', re.DOTALL),
}
_SIGNATURE_BYTES = 4096
BROWSER_FILES = (".DS_Store", "Thumbs.db")  # left by file browsers
NETCDF_SUFFIXES = frozenset({".nc", ".nc4", ".cdf"})
_ZARR_CONTENTS = ".anytween"  # lists an output's arrays, from inside one, where Zarr ignores it
_ZARR_MARKERS = "zarr.json", ".zgroup", ".zarray"


@contextmanager
def atomic_write(
    path: Path, overwrite: bool, ours: Sequence[str] = FRAME_PATTERNS, inputs: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield a temporary path. The file or folder made there is renamed to `path` on success.

    An existing folder is replaced only if it is an earlier output, whose names match the glob
    patterns in `ours`. The output keeps the permissions of what it replaces, except that nobody
    may read it who may not read the `inputs`. Any OSError is raised as OutputError.

    If `path` is a pattern, the temporary path is the same pattern in an empty folder.
    """
    with _scratch_beside(path) as scratch:
        _check_replaceable(path, overwrite, ours)
        if pattern := find_pattern(path):
            pattern = replace(pattern, folder=Path(os.path.realpath(pattern.folder)))
            (frames := scratch / "new").mkdir()
            yield frames / path.name
            old_files = _list_replaceable(path, pattern, overwrite)
            _set_file_permissions(frames, pattern.folder, old_files, find_read_access(inputs))
            _refill_folder(frames, pattern.folder, old_files, _name_marker(path))
            return
        destination = Path(os.path.realpath(path))
        new = scratch / f"new{path.suffix}"
        yield new
        # Something may have appeared meanwhile, and the working directory may have changed.
        moved = Path(os.path.realpath(path)) != destination
        _check_replaceable(destination if moved else path, overwrite, ours)
        _set_permissions(new, destination, find_read_access(inputs))
        _move(new, destination)


def check_writable(path: Path, overwrite: bool, ours: Sequence[str] = FRAME_PATTERNS) -> None:
    """Raise OutputError now, before any long work, if `atomic_write` could not write `path`."""
    with _scratch_beside(path):
        _check_replaceable(path, overwrite, ours)


def check_not_input(target: Path, inputs: Iterable[Path]) -> None:
    """Raise OutputError if writing `target` would harm an input.

    It would if it replaces the input, a folder above it or a file that it links to, or if it would
    be read as one of the input's frames.
    """
    destination = Path(os.path.realpath(target))
    is_taken, pattern = os.path.lexists(destination), find_pattern(target)
    taken = _identify(_list_parts(target)) if pattern else set()
    names = [target.name, *([pattern.get_path(10**9).name] if pattern else [])]
    for source in inputs:
        real = Path(os.path.realpath(source))
        if taken and taken & _identify(_list_parts(source)):
            raise OutputError(f"{target} would replace the input {source}; choose another output")
        theirs = find_pattern(source)
        if (
            theirs
            and _is_same_file(theirs.folder, destination.parent, target.parent)
            and any(theirs.find_number(name) is not None for name in (*names, destination.name))
        ):
            raise OutputError(f"{target} would become a frame of the input; put it elsewhere")
        if _is_same_file(destination, real):
            raise OutputError(f"{target} is an input; choose another output")
        if _is_same_file(destination, *real.parents):
            raise OutputError(f"{target} holds the input {source}; choose another output")
        if is_image_name(target) and _is_same_file(real, destination.parent, target.parent):
            raise OutputError(f"{target} would become a frame of the input; put it elsewhere")
        if is_zarr(real) and _is_same_file(real, *destination.parents):
            raise OutputError(f"{target} lies inside the input {source}; put it elsewhere")
        if target.suffix.lower() in NETCDF_SUFFIXES and _is_same_file(real, destination.parent):
            raise OutputError(f"{target} would become a scan of the input; put it elsewhere")
        if is_taken and any(
            _is_same_file(destination, linked, linked.parent) for linked in list_real_paths(source)
        ):
            raise OutputError(f"the input {source} links to {target}; choose another output")


@contextmanager
def as_output_error(what: object) -> Iterator[None]:
    """Turn an OSError into an OutputError which says that `what` cannot be written."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or f"{error}; is the disk full?"  # NumPy gives only a count of bytes
        raise OutputError(f"cannot write {what}: {cause}") from error


def is_image_name(path: Path) -> bool:
    """Return whether a file of this name counts as a frame of the folder that it is in."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def list_images(folder: Path) -> Iterator[Path]:
    """Yield the image files that are a folder's frames, in no particular order."""
    return (entry for entry in folder.iterdir() if is_image_name(entry) and entry.is_file())


def list_scans(folder: Path) -> list[Path]:
    """List a folder's NetCDF files, if they outnumber its images, which are then previews."""
    visible = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    scans = [e for e in visible if e.suffix.lower() in NETCDF_SUFFIXES and e.is_file()]
    return scans if len(scans) >= sum(map(is_image_name, visible)) else []


def is_zarr(path: Path) -> bool:
    """Return whether a path is the folder of a Zarr store."""
    return any(os.path.isfile(path / name) for name in _ZARR_MARKERS)  # noqa: PTH113 (never raises)


def list_frame_files(folder: Path) -> list[Path]:
    """List the files that hold the frames of a folder or a pattern: images, scans or chunks."""
    if pattern := find_pattern(folder):
        return pattern.list_files()
    if is_zarr(folder):
        return sorted(file for file in folder.rglob("*") if file.is_file())
    return list_scans(folder) or sorted(list_images(folder))


def get_suffix(path: Path) -> str:
    """Return a path's suffix, of which .ome.tif and a pattern's .%04d.exr are each one."""
    if pattern := find_pattern(path):
        return pattern.ending
    double = re.search(r"(?i)(?<=.)\.ome\.tiff?$", path.name)
    return double[0] if double else path.suffix


def list_real_paths(source: Path) -> Iterator[Path]:
    """Yield an input's path with links resolved, and the targets of its images that are links."""
    linked = (part for part in _list_parts(source) if part == source or part.is_symlink())
    return (Path(os.path.realpath(part)) for part in linked)


def _list_parts(source: Path) -> Iterator[Path]:
    """Yield an input's path and, if it is a folder or a pattern, those of its frames."""
    yield source
    with suppress(OSError):
        yield from list_frame_files(source)


@dataclass(frozen=True)
class ReadAccess:
    """Who, besides the owner, has permission to read a set of files."""

    everyone: bool
    group: int | None  # if not everyone: the ID of the group that may, or None for no group


def find_read_access(inputs: Iterable[Path]) -> ReadAccess:
    """Return who may read all of these files and folders of images. Missing ones are ignored."""
    groups: set[int | None] = set()
    for path in (part for source in inputs for part in _list_parts(source)):
        with suppress(OSError):
            status = path.stat()
            if not status.st_mode & stat.S_IROTH:
                groups.add(status.st_gid if status.st_mode & stat.S_IRGRP else None)
    return ReadAccess(everyone=not groups, group=groups.pop() if len(groups) == 1 else None)


def restrict_access(path: Path, readers: ReadAccess) -> None:
    """Remove the permissions on one file or folder of everyone who is not in `readers`."""
    if readers.everyone:
        return
    mode = stat.S_IMODE(path.stat().st_mode) & ~stat.S_IRWXO
    if readers.group is None or not _set_group(path, readers.group):
        mode &= ~stat.S_IRWXG
    _set_mode(path, mode)


def _set_permissions(new: Path, replaced: Path, readers: ReadAccess) -> None:
    """Give a new file or folder the mode and group of the one it replaces, if there is one.

    Whoever is not in `readers` then loses access.
    """
    if new.is_dir():
        old_files = replaced.iterdir() if replaced.is_dir() else ()
        _set_file_permissions(new, replaced, old_files, readers)
    if replaced.exists():
        _copy_permissions(replaced, new)
    restrict_access(new, readers)


def _set_file_permissions(
    new: Path, replaced: Path, old_files: Iterable[Path], readers: ReadAccess
) -> None:
    """Let each file of a new folder follow its old namesake, or else the most private old file."""
    visible = (file for file in old_files if not file.name.startswith("."))
    most_private = min(visible, key=lambda file: file.stat().st_mode, default=None)
    for file in new.iterdir():
        namesake = replaced / file.name
        old = namesake if namesake.exists() else most_private
        if old:
            _copy_permissions(old, file)
        restrict_access(file, readers)


def _copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the mode and, where that is allowed, the group of `old`."""
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    if not _set_group(new, status.st_gid) and not mode & stat.S_IROTH:
        mode &= ~stat.S_IRWXG  # these bits were meant for another group
    _set_mode(new, mode)


def _set_group(path: Path, group: int) -> bool:
    """Change a file's group, and return whether that worked. Only its members may do so."""
    if path.stat().st_gid != group:
        with suppress(OSError):
            os.chown(path, -1, group)
    return path.stat().st_gid == group


def _set_mode(path: Path, mode: int) -> None:
    with suppress(OSError):  # not every disk has permissions
        path.chmod(mode)


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    """Yield a scratch folder next to `path`, and so on the same disk."""
    destination = Path(os.path.realpath(path))
    with as_output_error(path):
        if not destination.parent.is_dir():
            raise OutputError(f"cannot write {path}: the folder {path.parent} does not exist")
        with scratch_dir(destination.parent, destination.name) as scratch:
            yield scratch


def _is_same_file(path: Path, *candidates: Path) -> bool:
    """Return whether `path` exists and is one of the candidates, under whatever name."""
    for candidate in candidates:
        with suppress(OSError):
            if path.samefile(candidate):
                return True
    return False


def _identify(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """Return the device and inode of each path that exists, with links followed."""
    statuses = (path.stat() for path in paths if os.path.exists(path))  # noqa: PTH110 (never raises)
    return {(status.st_dev, status.st_ino) for status in statuses}


def _name_marker(path: Path) -> str:
    """Return the name of the file that marks a pattern's frames while they are exchanged."""
    return f"{path.name}.{UNFINISHED_MARKER}"


def _list_replaceable(path: Path, pattern: Pattern, overwrite: bool) -> list[Path]:
    """List the files that a pattern's output replaces. Raise OutputError if it may not."""
    remove_stale(pattern.folder, _name_marker(path))
    files = pattern.list_files()
    for file in files:
        if file.is_symlink() or not file.is_file():
            raise OutputError(f"{file} is not an ordinary file; choose another output than {path}")
    if files and not overwrite:
        span = " to ".join(dict.fromkeys((files[0].name, files[-1].name)))
        option = format_option("overwrite", True)
        raise OutputError(f"{path} already exists, as {span}; use {option} to replace all of it")
    return files


def _check_replaceable(path: Path, overwrite: bool, ours: Sequence[str]) -> None:
    """Raise OutputError unless `path` is free, an empty folder, or may be overwritten."""
    if pattern := find_pattern(path):
        _list_replaceable(path, pattern, overwrite)
    if path.is_dir():
        remove_stale(path, UNFINISHED_MARKER)
        entries = sorted(entry for entry in path.iterdir() if entry.name not in BROWSER_FILES)
        if not _is_own_zarr(path, entries) and (foreign := _find_foreign(path, entries, ours)):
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
        option = format_option("overwrite", True)
        raise OutputError(f"{path} already exists; use {option} to replace it")


def _is_own_zarr(folder: Path, entries: Sequence[Path]) -> bool:
    """Return whether a folder is a Zarr store that anytween wrote, and holds only its arrays."""
    names = {os.fsencode(entry.name) for entry in entries}
    lists = (entry / _ZARR_CONTENTS for entry in entries if is_zarr(entry))
    return is_zarr(folder) and any(
        names <= {*file.read_bytes().split(b"/")} for file in lists if file.is_file()
    )


def mark_own_zarr(store: Path) -> None:
    """Record what a new Zarr store holds, so that it may be replaced until something is added."""
    entries = sorted(store.iterdir())
    contents = b"/".join(os.fsencode(entry.name) for entry in entries)
    (next(filter(is_zarr, entries)) / _ZARR_CONTENTS).write_bytes(contents)


def _find_foreign(folder: Path, entries: Sequence[Path], ours: Sequence[str]) -> Path | None:
    """Return an entry of the folder that no earlier output wrote, or None if there is none."""
    for entry in entries:
        if entry.is_symlink() or not entry.is_file() or not any(map(entry.match, ours)):
            return entry
        if ours == FRAME_PATTERNS and not _is_output_frame(entry, entries):
            return entry
    for name in _SIGNATURES.keys() & ours:
        if entries and not _has_signature(folder / name):
            return folder / name if folder / name in entries else entries[0]
    return None


def _is_output_frame(entry: Path, entries: Sequence[Path]) -> bool:
    """Return whether a file is named exactly as one of an output's frames would be.

    Those share one suffix, and have six digits unless there are over a million.
    """
    number = entry.stem.removeprefix(FRAME_PREFIX)
    if not number.isdecimal() or number != f"{int(number):06}":
        return False
    return int(number) < max(10**6, len(entries)) and entry.suffix == entries[0].suffix


def _has_signature(path: Path) -> bool:
    """Return whether a file with a common name, such as index.html, was written by anytween."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_SIGNATURES[path.name].search(file.read(_SIGNATURE_BYTES)))


def _move(new: Path, destination: Path) -> None:
    """Move a finished file or folder to its destination, replacing what is there."""
    if destination.exists() and destination.is_dir() != new.is_dir():
        kind = "folder" if destination.is_dir() else "file"
        raise OutputError(f"{destination} is a {kind}, and the output is not; choose another name")
    if not destination.is_dir():
        new.replace(destination)
    elif not _swap_folder(new, destination):
        _refill_folder(new, destination, list(destination.iterdir()), UNFINISHED_MARKER)


def _swap_folder(new: Path, destination: Path) -> bool:
    """Replace a folder in two renames. Return False if it is mounted, in use or the current one."""
    if _is_same_file(destination, Path()):
        return False
    backup = new.with_name(BACKUP_FOLDER)
    backup.mkdir()
    try:
        destination.rename(backup / destination.name)
    except OSError:
        return False
    new.rename(destination)
    backup.rename(backup.with_name("replaced"))  # commits: there is no backup to restore any more
    return True


def _refill_folder(new: Path, destination: Path, old_entries: Sequence[Path], marker: str) -> None:
    """Exchange a folder's old entries for those of `new`, under a marker and undoably."""
    names = [entry.name for entry in new.iterdir()]
    with scratch_dir(destination, marker) as scratch:
        staging, backup = scratch / "new", scratch / BACKUP_FOLDER
        staging.mkdir()
        for name in names:
            shutil.move(new / name, staging / name)  # perhaps to another disk
        backup.mkdir()
        (scratch / UNFINISHED_MARKER).write_bytes(os.fsencode(marker))
        (destination / marker).touch()
        for entry in old_entries:
            entry.rename(backup / entry.name)
        for name in names:
            if os.path.lexists(destination / name):  # in another case, on a disk that ignores case
                raise OutputError(f"{destination / name} is in the way; choose another output")
        (scratch / NEW_NAMES_FILE).write_bytes(os.fsencode("\n".join(names)))
        for name in names:
            (staging / name).rename(destination / name)
        backup.rename(scratch / "replaced")  # commits: there is no backup to restore any more
