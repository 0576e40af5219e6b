"""What a batch has made, so that a rerun can tell finished outputs from all other files."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from fractions import Fraction
from hashlib import sha256
from pathlib import Path

from anytween.api.saving import Result
from anytween.files import THUMBNAILS, replacing

RECORDS = ".anytween"  # a folder beside the outputs, with a file for each input and job


@dataclass(frozen=True)
class Entry:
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
class Record:
    """Of one input and job. No other shares its file, so processes never write the same one."""

    folder: Path
    source: Path
    job: str

    def standing(self) -> dict[str, Entry]:
        """By name, the outputs that are still as they were written."""
        with suppress(OSError, ValueError, TypeError, RecursionError):  # then it proves nothing
            entries = [Entry(**fields) for fields in json.loads(self._path().read_bytes())]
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
        new = Entry(name, stem, stamp(complete), origin, *figures, result.clocked, input_stamp)
        entries = [asdict(entry) for entry in (*self.standing().values(), new)]
        self._path().parent.mkdir(exist_ok=True)
        with replacing(self._path(), overwrite=True, inputs=[self.source]) as temporary:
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
