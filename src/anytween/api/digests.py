"""Digests of files and settings, by which a rerun knows the work that it can keep."""

from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from anytween.engines import loading
from anytween.files import BROWSER_FILES, is_zarr
from anytween.options import EngineOptions
from anytween.patterns import find_pattern


def make_stamp(path: Path, strict: bool = False, deep: bool = False) -> str:
    """Hash the size and date of a file, or of a folder's or pattern's files; "" if it is missing.

    `strict` adds the inode's change time, which shows an edit that keeps the size and date but does
    not survive a rename. `deep` includes subfolders.
    """
    try:
        files = {"": path}
        if path.is_dir():
            found = sorted(path.rglob("*") if deep or is_zarr(path) else path.iterdir())
            kept = (f for f in found if not f.name.startswith(".") and f.name not in BROWSER_FILES)
            files = {str(file.relative_to(path)): file for file in kept if file.is_file()}
        elif (pattern := find_pattern(path)) and (frames := pattern.list_files()):
            files = {file.name: file for file in frames}
        stats = {name: file.stat() for name, file in files.items()}
        return make_digest(
            (name, status.st_size, status.st_mtime_ns, strict and status.st_ctime_ns)
            for name, status in stats.items()
        )
    except OSError:
        return ""


def make_digest(values: Iterable[object]) -> str:
    """Hash the `repr` of the values. Digests are stored, so this must not change."""
    return sha256(ascii(list(values)).encode()).hexdigest()[:32]


def describe_engine(engine: EngineOptions) -> dict[str, object]:
    """Return the engine options that go into a digest. The device is left out.

    A model's folder counts by its files, so that a retrained model is told from the old one. Stored
    digests depend on the order of these keys, and any other option is added only when it is set.
    """
    engine = loading.name_model(engine)
    files = engine.model not in loading.BUNDLED and make_stamp(Path(engine.model), deep=True)
    settings: dict[str, object] = {"model": files or str(engine.model), "device": None}
    for name in "seed", "prompt", "sampler", "size", "quality":
        settings[name] = getattr(engine, name)
    for name, (_, default) in engine.list_options().items():
        if getattr(engine, name) != default:
            settings.setdefault(name, getattr(engine, name))
    return settings
