"""A batch's manifest files: output names, digests for resuming, and checks before replacing.

Each output is recorded in a hidden folder beside it. A rerun skips it if its input and settings are
the same, makes it again if they have changed, and never touches a file that it has no record of.
"""

import json
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from fractions import Fraction
from hashlib import sha256
from pathlib import Path

from anytween import media
from anytween.api.digests import make_digest, make_stamp
from anytween.api.save import Result, get_stem
from anytween.errors import InputError, format_option
from anytween.files import atomic_write
from anytween.jobs.stream import VideoStream
from anytween.media.mp4_boxes import is_fragmented
from anytween.progress import Progress, Reporter

RECORDS_FOLDER = ".anytween"  # a folder beside the outputs, with a file for each input and job
_COPIED_FIELDS = ("frames", "made", "duration", "clocked")  # the same in a record and a `Result`


@dataclass(frozen=True)
class OutputRecord:
    """What is stored about one finished output. The field names are the keys of the JSON."""

    name: str  # of the output's file or folder
    stem: str  # the part of that name which stands for the input
    stamp: str  # of the output, as it was written
    origin: str  # a digest of the input's stamp and the batch's settings
    size: tuple[int, int]  # this and the next five are the fields of its `Result`
    rate: str
    frames: int
    made: int
    duration: float
    clocked: bool = True
    input_stamp: str = ""  # of the input alone; release 0.2.0 did not record it

    def to_result(self, folder: Path) -> Result:
        """Return the `Result` that saving gave, without its notes."""
        width, height = self.size  # JSON makes it a list
        copied = {name: getattr(self, name) for name in _COPIED_FIELDS}
        return Result(folder / self.name, (width, height), Fraction(self.rate), **copied)


@dataclass(frozen=True)
class RecordFile:
    """The JSON file that lists the outputs of one job on one input.

    No other input or job shares the file, so two processes never write the same one.
    """

    folder: Path
    source: Path
    job: str  # as it appears in the output's name, such as "60fps"

    def read_intact(self) -> dict[str, OutputRecord]:
        """Return the records of the outputs that are still as they were written, by name."""
        with suppress(OSError, ValueError, TypeError, RecursionError):  # then it proves nothing
            records = [OutputRecord(**fields) for fields in json.loads(self._path.read_bytes())]
            return {
                record.name: record
                for record in records
                if record.name == Path(record.name).name and record.name.startswith(record.stem)
                if record.stamp == make_stamp(self.folder / record.name)
            }
        return {}

    def add(self, stem: str, origin: str, input_stamp: str, written: Path, result: Result) -> None:
        """Record an output that is complete, but still at the temporary path `written`.

        This comes before the rename, so that a kill leaves no output without its record.
        """
        new = OutputRecord(
            name=result.path.name,
            stem=stem,
            stamp=make_stamp(written),
            origin=origin,
            size=result.size,
            rate=str(result.rate),
            input_stamp=input_stamp,
            **{name: getattr(result, name) for name in _COPIED_FIELDS},
        )
        records = [asdict(record) for record in (*self.read_intact().values(), new)]
        self._path.parent.mkdir(exist_ok=True)
        with atomic_write(self._path, overwrite=True, inputs=[self.source]) as temporary:
            temporary.write_text(json.dumps(records, indent=1), "utf-8")

    @property
    def _path(self) -> Path:
        name = make_digest([os.path.realpath(self.source), self.job])
        return self.folder / RECORDS_FOLDER / f"{name}.json"


def check_undamaged(source: media.Source, output: Path, progress: Progress | None) -> None:
    """Decode a changed input, and raise InputError if it is truncated or has a broken frame.

    A copy that was cut short counts as a change too, and must not cost the user a good `output`.
    """
    stream = VideoStream(source.info, lambda: source.frames(lambda note: None), [])
    frames = stream.iter_with_progress("Checking for damage", Reporter(progress).progress)
    if source.facts.get("truncated") or sum(not f.broken for f in frames) < source.info.count:
        raise InputError(
            f"{source.path} is truncated or damaged, so {output} is kept;"
            f" use {format_option('overwrite', True)} to replace it"
        )


def check_not_shorter(source: media.Source, earlier: OutputRecord, result: Result) -> None:
    """Raise InputError if the result has lost frames, and its input could be truncated unnoticed.

    A folder, an MPEG-TS or a fragmented MP4 that was cut short looks like a whole, shorter clip.
    """
    if result.frames < earlier.frames and not _has_stated_length(source):
        raise InputError(
            f"{source.path} may be truncated: it gives {result.frames:,} frames, so {result.path}"
            f" is kept with its {earlier.frames:,};"
            f" use {format_option('overwrite', True)} to replace it"
        )


def _has_stated_length(source: media.Source) -> bool:
    """Return whether the file's header gives its length, which exposes a truncated copy."""
    container = source.facts.get("container")
    return container in ("npy", "webp", "zarr") or (
        container == "mov" and not is_fragmented(source.path)
    )


def choose_stems(
    inputs: Iterable[Path], earlier: Mapping[Path, str], one_format: bool = False
) -> dict[Path, str]:
    """Choose a stem for the output of each input, so that no two names in one folder collide.

    Each gets the first of these that is free: its stem in an `earlier` run, its own stem, that with
    its folders before it, that with its suffix after it, or its stem with a hash of its path.
    Inputs that keep different suffixes may share a stem, unless all are written in `one_format`.
    """
    absolute = {path: Path(os.path.normpath(path.absolute())) for path in inputs}
    plain = {path: get_stem(path) for path in absolute}
    by_folder = {}
    for same_stem in _group_by_name(plain):
        parents = [absolute[path].parent.parts for path in same_stem]
        common = len(os.path.commonprefix(parents))  # noqa: RUF071 (it compares whole parts here)
        for path, parts in zip(same_stem, parents, strict=True):
            folders = (part.replace(".", "_").strip(":\\/") for part in parts[common:])
            by_folder[path] = "-".join([*folders, plain[path]])
    by_suffix = {path: by_folder[path] + path.suffix.replace(".", "-") for path in absolute}
    chosen: dict[Path, str] = {}
    for candidates in earlier, plain, by_folder, by_suffix:
        wanted = {path: candidates[path] for path in absolute if path in candidates} | chosen
        for same_name in _group_by_name(wanted):
            kept = {
                media.get_output_suffix(path)
                for path in same_name
                if media.is_suffix_inherited(path)
            }
            if len(same_name) == 1 or (len(same_name) == len(kept) and not one_format):
                chosen |= {path: wanted[path] for path in same_name}
    by_hash = {p: f"{plain[p]}-{sha256(bytes(absolute[p])).hexdigest()[:8]}" for p in absolute}
    return by_hash | chosen


def casefold_name(name: str) -> str:
    """Normalise a name's case and Unicode form, which some file systems ignore."""
    return unicodedata.normalize("NFD", name).casefold()


def _group_by_name(names: Mapping[Path, str]) -> Iterable[list[Path]]:
    """Group the paths whose names some file system would take for the same."""
    groups = defaultdict(list)
    for path, name in names.items():
        groups[casefold_name(name)].append(path)
    return groups.values()
