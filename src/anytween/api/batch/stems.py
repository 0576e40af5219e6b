"""Names for a batch's outputs that no two inputs share, even on a disk that ignores case."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from hashlib import sha256
from itertools import takewhile
from pathlib import Path

from anytween import media
from anytween.api.saving import stem_of


def stems(
    inputs: Iterable[Path], earlier: Mapping[Path, str], one_format: bool = False
) -> dict[Path, str]:
    """For inputs whose outputs share a folder: the stem of an earlier run, or the plainest free.

    Inputs that keep different suffixes may share one, unless all are written in `one_format`.
    """
    places = {path: Path(os.path.normpath(path.absolute())) for path in inputs}
    plain = {path: stem_of(path) for path in places}
    by_folder = {}
    for namesakes in _alike(plain):
        parents = [places[path].parent.parts for path in namesakes]
        common = len([*takewhile(lambda level: len({*level}) == 1, zip(*parents, strict=False))])
        for path, parts in zip(namesakes, parents, strict=True):
            folders = (part.replace(".", "_").strip(":\\/") for part in parts[common:])
            by_folder[path] = "-".join([*folders, plain[path]])
    by_suffix = {path: by_folder[path] + path.suffix.replace(".", "-") for path in places}
    chosen: dict[Path, str] = {}
    for offered in earlier, plain, by_folder, by_suffix:
        wanted = {path: offered[path] for path in places if path in offered} | chosen
        for rivals in _alike(wanted):
            kept = {media.suffix_of(path) for path in rivals if media.keeps_suffix(path)}
            if len(rivals) == 1 or (len(rivals) == len(kept) and not one_format):
                chosen |= {path: wanted[path] for path in rivals}
    by_mark = {p: f"{plain[p]}-{sha256(bytes(places[p])).hexdigest()[:8]}" for p in places}
    return by_mark | chosen


def folded(name: str) -> str:
    """The same for names that some disk takes for one."""
    return unicodedata.normalize("NFD", name).casefold()


def _alike(names: Mapping[Path, str]) -> Iterable[list[Path]]:
    groups = defaultdict(list)
    for path, name in names.items():
        groups[folded(name)].append(path)
    return groups.values()
