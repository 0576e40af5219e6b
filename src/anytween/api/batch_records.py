"""What a batch has made, so that a rerun can tell finished outputs from all other files."""

import json
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from fractions import Fraction
from hashlib import sha256
from itertools import takewhile
from pathlib import Path

from anytween import media
from anytween.api.save import Result, stem_of
from anytween.errors import InputError, format_option
from anytween.files import THUMBNAILS, atomic_write
from anytween.jobs.stream import VideoStream
from anytween.progress import Progress

# What a batch has made, so that a rerun can tell finished outputs from all other files.

RECORDS = ".anytween"  # a folder beside the outputs, with a file for each input and job


@dataclass(frozen=True)
class OutputRecord:
    name: str  # of an output
    stem: str  # the part of that name which stands for the input
    stamp: str  # of the output, as it was written
    origin: str  # a digest of the inputs and settings
    size: tuple[int, int]
    rate: str
    frames: int
    made: int
    duration: float
    clocked: bool = True
    input_stamp: str = ""  # of the input alone; release 0.2.0 did not record it

    def result(self, folder: Path) -> Result:
        size, rate = (self.size[0], self.size[1]), Fraction(self.rate)
        figures = self.frames, self.made, self.duration
        return Result(folder / self.name, size, rate, *figures, clocked=self.clocked)


@dataclass(frozen=True)
class RecordFile:
    """Of one input and job. No other shares its file, so processes never write the same one."""

    folder: Path
    source: Path
    job: str

    def standing(self) -> dict[str, OutputRecord]:
        """By name, the outputs that are still as they were written."""
        with suppress(OSError, ValueError, TypeError, RecursionError):  # then it proves nothing
            entries = [OutputRecord(**fields) for fields in json.loads(self._path().read_bytes())]
            return {
                entry.name: entry
                for entry in entries
                if entry.name == Path(entry.name).name and entry.name.startswith(entry.stem)
                if entry.stamp == stamp(self.folder / entry.name)
            }
        return {}

    def add(self, stem: str, origin: str, input_stamp: str, complete: Path, result: Result) -> None:
        """Before `complete` takes its name, so that a kill leaves no output without its entry."""
        figures = result.size, str(result.rate), result.frames, result.made, result.duration
        name = result.path.name
        new = OutputRecord(
            name, stem, stamp(complete), origin, *figures, result.clocked, input_stamp
        )
        entries = [asdict(entry) for entry in (*self.standing().values(), new)]
        self._path().parent.mkdir(exist_ok=True)
        with atomic_write(self._path(), overwrite=True, inputs=[self.source]) as temporary:
            temporary.write_text(json.dumps(entries, indent=1), "utf-8")

    def _path(self) -> Path:
        return self.folder / RECORDS / f"{digest([os.path.realpath(self.source), self.job])}.json"


def stamp(path: Path, strict: bool = False, deep: bool = False) -> str:
    """Changes when a file or a folder's files do; empty if there is none.

    `strict` also sees a change that keeps the size and date, but does not survive renaming.
    """
    try:
        files = {"": path}
        if path.is_dir():
            found = sorted(path.rglob("*") if deep else path.iterdir())
            seen = (f for f in found if not f.name.startswith(".") and f.name not in THUMBNAILS)
            files = {str(file.relative_to(path)): file for file in seen if file.is_file()}
        states = ((name, file.stat()) for name, file in files.items())
        return digest((n, s.st_size, s.st_mtime_ns, strict and s.st_ctime_ns) for n, s in states)
    except OSError:
        return ""


def digest(values: Iterable[object]) -> str:
    return sha256(ascii(list(values)).encode()).hexdigest()[:32]


# Whether a finished output may be made again, without --overwrite, from an input that changed.
#
# A copy that was cut short also counts as a change, and must not cost the user a good output.


def refuse_damaged(source: media.Source, output: Path, progress: Progress | None) -> None:
    """Decode the whole input, and raise InputError if it is truncated or has a broken frame."""
    reel = VideoStream(source.info, lambda: source.frames(lambda note: None), [])
    frames = reel.iter_with_progress(
        "Checking for damage", progress or (lambda stage, done, total: None)
    )
    if source.facts.get("truncated") or sum(not f.broken for f in frames) < source.info.count:
        raise InputError(
            f"{source.path} is truncated or damaged, so {output} is kept; use {format_option('overwrite', True)} to replace it"
        )


def refuse_shorter(source: media.Source, earlier: OutputRecord, result: Result) -> None:
    """Raise InputError if the result has lost frames, and its input could be truncated unnoticed.

    A folder, an MPEG-TS or a fragmented MP4 that was cut short looks like a whole, shorter clip.
    """
    if result.frames < earlier.frames and not _states_length(source):
        raise InputError(
            f"{source.path} may be truncated: it gives {result.frames:,} frames, so {result.path}"
            f" is kept with its {earlier.frames:,}; use {format_option('overwrite', True)} to replace it"
        )


def _states_length(source: media.Source) -> bool:
    """Whether the file's header says how long it is, so that a truncated copy is known for one."""
    container = source.facts.get("container")
    if container == "mov":
        return not _is_fragmented(source.path)
    return container in ("npy", "webp")


def _is_fragmented(path: Path) -> bool:
    """Whether an MP4 has a movie fragment among its top-level boxes."""
    with path.open("rb") as file:
        while len(header := file.read(8)) == 8:
            size, kind = int.from_bytes(header[:4]), header[4:]
            if kind == b"moof":
                return True
            remaining = int.from_bytes(file.read(8)) - 16 if size == 1 else size - 8
            if remaining < 0:  # the box runs to the end of the file
                break
            file.seek(remaining, 1)
    return False


# Names for a batch's outputs that no two inputs share, even on a disk that ignores case.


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
