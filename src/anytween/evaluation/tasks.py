"""Lists of names, as options and arguments give them."""

import codecs
import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from pathlib import Path

import numpy as np

from anytween.errors import InputError, OptionError, format_option

# Lists of names, as options and arguments give them.


def joined(names: str | Sequence[str]) -> str:
    return (names if isinstance(names, str) else ",".join(names)).lower()


def words_in(names: str | Sequence[str]) -> list[str]:
    """Parted by commas or spaces. An empty list is one empty word, which no parser takes."""
    return re.findall(r"[^\s,]+", joined(names)) or [""]


# Which frames of a window are shown and which are hidden, in the NPVP paper's notation.

_COUNTS = r"([0-9]{1,3})(?:-([0-9]{1,3}))?"
_TASK = rf"{_COUNTS}(?:\+{_COUNTS}|(r))?:([1-9][0-9]{{0,3}})(?:@([1-9][0-9]?)x)?"


@dataclass(frozen=True)
class EvalTask:
    before: int  # frames shown before the hidden ones, or among them if `scattered`
    after: int
    hidden: int
    scattered: bool = False
    stride: int = 1  # shown frames are this far apart, which is one step of the engine's time
    spare: tuple[int, int] = (0, 0)  # room for more context, so that a sweep hides the same frames

    def __str__(self) -> str:
        rest = "r" if self.scattered else f"+{self.after}" if self.after else ""
        rate = f"@{self.stride}x" if self.stride > 1 else ""
        return f"{self.before}{rest}:{self.hidden}{rate}"

    @property
    def kind(self) -> str:
        if self.scattered:
            return "random completion"
        return "past" if not self.before else "interpolation" if self.after else "future"

    @property
    def span(self) -> int:
        """Frames in a window."""
        lead, trail = self._reach(self.before, 0), self._reach(self.after, 1)
        return lead + self.hidden + trail

    def places(self, rng: np.random.Generator) -> tuple[list[int], list[int]]:
        """The shown and the hidden frames of a window, each in order."""
        if self.scattered:
            order = rng.permutation(self.span).tolist()
            return sorted(order[: self.before]), sorted(order[self.before :])
        first = self._reach(self.before, 0)
        end = first + self.hidden
        earlier = [first - 1 - self.stride * n for n in reversed(range(self.before))]
        return earlier + [end + self.stride * n for n in range(self.after)], [*range(first, end)]

    def horizons(self, shown: Sequence[int], hidden: Sequence[int]) -> list[int]:
        """Each hidden frame's place in its gap, or else its distance from the nearest shown."""
        if self.before and self.after:
            return [*range(1, self.hidden + 1)]
        return [min(abs(place - known) for known in shown) for place in hidden]

    def _reach(self, count: int, side: int) -> int:
        return max(0, (count + self.spare[side] - 1) * self.stride + 1)


def parse_tasks(tasks: str | Sequence[str]) -> list[EvalTask]:
    """5+5:5 between, 5:10 future, 0+5:10 past, 5r:10 random, 2:8@2x half steps, 1-5:10 a sweep."""
    text = re.sub(r"->|\N{RIGHTWARDS ARROW}", ":", joined(tasks))
    named: dict[str, EvalTask] = {}
    for word in words_in(re.sub(r"\s*([+:@])\s*", r"\1", text)):
        for task in _sweep(word):
            named.setdefault(str(task), task)
    return list(named.values())


def _sweep(word: str) -> list[EvalTask]:
    found = re.fullmatch(_TASK, word)
    if not found:
        raise OptionError(
            f"{format_option('tasks')} takes tasks such as 5+5:5, 5:10, 0+5:10 or 5r:10, not {word!r}"
        )
    before, after = (
        range(int(low or 0), int(high or low or 0) + 1)
        for low, high in (found.group(1, 2), found.group(3, 4))
    )
    scattered, hidden, stride = bool(found[5]), int(found[6]), int(found[7] or 1)
    if not before or not after or 1 < len(before) != len(after) > 1:
        raise OptionError(f"in the task {word}, ranges must rise, and be of one length")
    if not before[0] + after[0]:
        raise OptionError(f"the task {word} shows no frame")
    if scattered and stride > 1:
        raise OptionError(f"in the task {word}, frames drawn at random cannot have a stride")
    if before[-1] and after[-1] and (hidden + 1) % stride:
        sizes = f"{stride - 1}, {2 * stride - 1} or so on"
        raise OptionError(f"in the task {word}, a gap at {stride}x holds {sizes} frames")
    return [
        EvalTask(
            b, a, hidden, scattered, stride, (0 if scattered else before[-1] - b, after[-1] - a)
        )
        for b, a in np.stack(np.broadcast_arrays(before, after), axis=1).tolist()
    ]


# Choosing the stretches of each shot that a task is tried on.


@dataclass(frozen=True)
class EvalWindow:
    task: EvalTask
    shot: int
    start: int


def plan(lengths: Sequence[int], tasks: Sequence[EvalTask], most: int) -> list[EvalWindow]:
    """Up to `most` windows for each task, spread evenly, in the order of their first frames.

    As in the paper, a task's windows do not overlap, and a shot's two ends share its remainder.
    """
    windows = []
    for task in tasks:
        counts, remainders = np.divmod(np.array(lengths, np.int64), task.span)
        edges = np.cumsum([0, *counts])
        wanted = min(most, int(edges[-1]))
        for pick in (2 * np.arange(wanted) + 1) * edges[-1] // max(1, 2 * wanted):
            shot = int(np.searchsorted(edges, pick, "right")) - 1
            start = remainders[shot] // 2 + (pick - edges[shot]) * task.span
            windows.append(EvalWindow(task, shot, int(start)))
    return sorted(windows, key=lambda window: (window.shot, window.start))


# The two protocols of the paper's Appendix B.2, by name.

KINDS = LOOP, TWO_BOUND = "loop", "two-bound"
GAP = 34  # latents: the paper's 50 frames, less the 16 of the first bound


def parse_bounded(tasks: str | Sequence[str]) -> list[tuple[str, int | None]]:
    """Each task's kind, and its number of new frames if it gives one: loop, two-bound:84."""
    asked = []
    for word in words_in(tasks):
        if not (found := re.fullmatch(rf"({'|'.join(KINDS)})(?::([1-9][0-9]{{0,3}})f?)?", word)):
            raise OptionError(
                f"with no footage, {format_option('tasks')} takes loop, two-bound or such as loop:84, not {word!r}"
            )
        if found[2] == "1":
            raise OptionError(f"the task {word} needs at least 2 new frames")
        asked.append((found[1], int(found[2]) if found[2] else None))
    return asked


# What a text-to-video model is asked to show: our list, or the user's file.

LARGEST = 10_000_000  # bytes
TITLES = 3  # lines that may come before the headings
HEADINGS = ("prompt", "prompts", "caption", "text")


def built_in() -> list[str]:
    return (files(__package__) / "prompts.txt").read_text("utf-8").splitlines()


def read_prompts(path: Path) -> list[str]:
    """One a line. Of a table, the column under a heading such as "prompt"."""
    try:
        with path.open("rb") as file:
            stored = file.read(LARGEST + 1)
        wide = stored.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = stored[:LARGEST].decode("utf-16" if wide else "utf-8-sig")
        if len(stored) > LARGEST or "\0" in text:
            raise InputError(f"{path} is not a list of prompts; give a text file, one a line")
        lines = [line for line in text.splitlines(keepends=True) if line.strip(",;\t \r\n")]
        cells = _column(lines) if lines and path.suffix.lower() in (".csv", ".tsv") else lines
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if not (prompts := [" ".join(cell.split()) for cell in cells if cell.strip()]):
        raise InputError(f"{path} holds no prompts; write one a line")
    return prompts


def _column(lines: list[str]) -> list[str]:
    """With no such heading, a row is one prompt, whatever commas it holds."""
    for title, mark in product(range(min(len(lines), TITLES + 1)), ",;\t"):
        headings, *rows = csv.reader(lines[title:], delimiter=mark)
        for place, heading in enumerate(headings):
            if heading.strip().lower() in HEADINGS and len(headings) > 1:
                return [row[place] for row in rows if place < len(row)]
    cells = [",".join(row).strip(",") for row in csv.reader(lines)]
    return cells[cells[0].strip().lower() in HEADINGS :]
