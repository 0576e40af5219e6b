"""Parse what an evaluation is asked to do, and choose the windows of footage that it runs on.

A task on footage is written as in the NPVP paper, with the frames shown before the colon and the
frames hidden after it. A window is the run of frames that one attempt at a task takes. The tasks
with no footage, "loop" and "two-bound", and the files of prompts for them are read here too.
"""

import codecs
import csv
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from pathlib import Path

import numpy as np

from anytween.errors import InputError, OptionError, format_option

Names = str | Sequence[str]  # a list, or one string with commas or spaces

LOOP, TWO_BOUND = "loop", "two-bound"  # the protocols of the CPAG paper's Appendix B.2
BOUNDED_KINDS = LOOP, TWO_BOUND
_COUNT_PATTERN = r"([0-9]{1,3})(?:-([0-9]{1,3}))?"  # a number or a range
_TASK_PATTERN = (
    rf"{_COUNT_PATTERN}(?:\+{_COUNT_PATTERN}|(r))?:([1-9][0-9]{{0,3}})(?:@([1-9][0-9]?)x)?"
)
_BOUNDED_PATTERN = rf"({LOOP}|{TWO_BOUND})(?::([1-9][0-9]{{0,3}})f?)?"
_MAX_PROMPT_FILE_BYTES = 10_000_000
_MAX_TITLE_LINES = 3  # before the headings of a table of prompts
_PROMPT_HEADINGS = ("prompt", "prompts", "caption", "text")


@dataclass(frozen=True)
class EvalTask:
    """Which frames of a window are shown to the model as context, and which are hidden."""

    before: int  # frames shown before the hidden ones, or among them if `scattered`
    after: int
    hidden: int
    scattered: bool = False
    stride: int = 1  # shown frames are this far apart, which is one step of the engine's time
    # Room for more context before and after, so that all tasks of a sweep hide the same frames.
    padding: tuple[int, int] = (0, 0)

    def __str__(self) -> str:
        rest = "r" if self.scattered else f"+{self.after}" if self.after else ""
        rate = f"@{self.stride}x" if self.stride > 1 else ""
        return f"{self.before}{rest}:{self.hidden}{rate}"

    @property
    def kind(self) -> str:
        """The task's family, in words."""
        if self.scattered:
            return "random completion"
        return "past" if not self.before else "interpolation" if self.after else "future"

    @property
    def length(self) -> int:
        """The number of frames in a window."""
        lead = self._count_frames(self.before + self.padding[0])
        return lead + self.hidden + self._count_frames(self.after + self.padding[1])

    def split_window(self, rng: np.random.Generator) -> tuple[list[int], list[int]]:
        """Return the indices of a window's context frames and of its hidden ones, each rising."""
        if self.scattered:
            order = rng.permutation(self.length).tolist()
            return sorted(order[: self.before]), sorted(order[self.before :])
        first = self._count_frames(self.before + self.padding[0])
        end = first + self.hidden
        earlier = [first - 1 - self.stride * n for n in reversed(range(self.before))]
        return earlier + [end + self.stride * n for n in range(self.after)], [*range(first, end)]

    def list_horizons(self, context: Sequence[int], hidden: Sequence[int]) -> list[int]:
        """Return each hidden frame's place in its gap, or else its distance from the context."""
        if self.before and self.after:
            return [*range(1, self.hidden + 1)]
        return [min(abs(index - known) for known in context) for index in hidden]

    def _count_frames(self, context: int) -> int:
        """Return how many frames it takes to hold that many context frames at the stride."""
        return max(0, (context - 1) * self.stride + 1)


@dataclass(frozen=True)
class EvalWindow:
    """Where a task is tried: the index of a shot, and of the window's first frame in that shot."""

    task: EvalTask
    shot: int
    start: int


def parse_tasks(tasks: Names) -> list[EvalTask]:
    """Parse a list of tasks on footage, dropping repeats. Raise OptionError for a bad one.

    5+5:5 is interpolation, 5:10 the future, 0+5:10 the past, 5r:10 random completion, 2:8@2x the
    future at half steps, and 1-5:10 a sweep of five tasks.
    """
    text = re.sub(r"->|\N{RIGHTWARDS ARROW}", ":", _join_names(tasks))
    by_name: dict[str, EvalTask] = {}
    for word in _split_names(re.sub(r"\s*([+:@])\s*", r"\1", text)):
        for task in _parse_sweep(word):
            by_name.setdefault(str(task), task)
    return list(by_name.values())


def _parse_sweep(word: str) -> list[EvalTask]:
    """Parse one word, which gives several tasks if it has ranges of counts."""
    match = re.fullmatch(_TASK_PATTERN, word)
    if not match:
        examples = "5+5:5, 5:10, 0+5:10 or 5r:10"
        raise OptionError(f"{format_option('tasks')} takes tasks such as {examples}, not {word!r}")
    before, after = (
        range(int(low or 0), int(high or low or 0) + 1)
        for low, high in (match.group(1, 2), match.group(3, 4))
    )
    scattered, hidden, stride = bool(match[5]), int(match[6]), int(match[7] or 1)
    if not before or not after or (len(before) != len(after) and min(len(before), len(after)) > 1):
        raise OptionError(f"in the task {word}, ranges must rise, and be of one length")
    if before[0] == after[0] == 0:
        raise OptionError(f"the task {word} shows no frame")
    if scattered and stride > 1:
        raise OptionError(f"in the task {word}, frames drawn at random cannot have a stride")
    if before[-1] and after[-1] and (hidden + 1) % stride:
        sizes = f"{stride - 1}, {2 * stride - 1} or so on"
        raise OptionError(f"in the task {word}, a gap at {stride}x holds {sizes} frames")
    tasks = []
    for lead, trail in np.stack(np.broadcast_arrays(before, after), axis=1).tolist():
        padding = (0, 0) if scattered else (before[-1] - lead, after[-1] - trail)
        tasks.append(EvalTask(lead, trail, hidden, scattered, stride, padding))
    return tasks


def plan_windows(
    lengths: Sequence[int], tasks: Sequence[EvalTask], max_windows: int
) -> list[EvalWindow]:
    """Spread each task's windows evenly over shots of these lengths, and sort all by position.

    As in the NPVP paper, a task's windows do not overlap, and a shot's two ends share what is left.
    """
    windows = []
    for task in tasks:
        counts, remainders = np.divmod(np.array(lengths, np.int64), task.length)
        edges = np.cumsum([0, *counts])
        wanted = min(max_windows, int(edges[-1]))
        for index in (2 * np.arange(wanted) + 1) * edges[-1] // max(1, 2 * wanted):
            shot = int(np.searchsorted(edges, index, "right")) - 1
            start = remainders[shot] // 2 + (index - edges[shot]) * task.length
            windows.append(EvalWindow(task, shot, int(start)))
    return sorted(windows, key=lambda window: (window.shot, window.start))


def parse_bounded_tasks(tasks: Names) -> list[tuple[str, int | None]]:
    """Parse tasks such as loop and two-bound:84 into each one's kind and number of new frames."""
    parsed = []
    for word in _split_names(tasks):
        match = re.fullmatch(_BOUNDED_PATTERN, word)
        if not match:
            raise OptionError(
                f"with no footage, {format_option('tasks')} takes loop, two-bound or such as"
                f" loop:84, not {word!r}"
            )
        if match[2] == "1":
            raise OptionError(f"the task {word} needs at least 2 new frames")
        parsed.append((match[1], int(match[2]) if match[2] else None))
    return parsed


def parse_names(names: Names | None, known: Collection[str], kind: str) -> list[str]:
    """Parse metrics or samplers, if any, dropping repeats. Raise OptionError for an unknown one."""
    words = [] if names is None else _split_names(names)
    for word in words:
        if word not in known:
            raise OptionError(f"unknown {kind} {word!r}; use any of: {', '.join(known)}")
    return list(dict.fromkeys(words))


def _join_names(names: Names) -> str:
    return (names if isinstance(names, str) else ",".join(names)).lower()


def _split_names(names: Names) -> list[str]:
    """Split at commas and spaces. An empty list gives one empty word, which no parser takes."""
    return re.findall(r"[^\s,]+", _join_names(names)) or [""]


def read_default_prompts() -> list[str]:
    """Return the prompts that come with the package."""
    return (files(__package__) / "prompts.txt").read_text("utf-8").splitlines()


def read_prompts(path: Path) -> list[str]:
    """Read prompts from a text file with one a line, or from a table. Raise InputError if none."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_PROMPT_FILE_BYTES + 1)
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data[:_MAX_PROMPT_FILE_BYTES].decode("utf-16" if is_utf16 else "utf-8-sig")
        if len(data) > _MAX_PROMPT_FILE_BYTES or "\0" in text:
            raise InputError(f"{path} is not a list of prompts; give a text file, one a line")
        lines = [line for line in text.splitlines(keepends=True) if line.strip(",;\t \r\n")]
        cells = _read_column(lines) if lines and path.suffix.lower() in (".csv", ".tsv") else lines
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if not (prompts := [" ".join(cell.split()) for cell in cells if cell.strip()]):
        raise InputError(f"{path} holds no prompts; write one a line")
    return prompts


def _read_column(lines: list[str]) -> list[str]:
    """Return the column under a heading such as "prompt". With none, each row is one prompt."""
    for skipped, delimiter in product(range(min(len(lines), _MAX_TITLE_LINES + 1)), ",;\t"):
        headings, *rows = csv.reader(lines[skipped:], delimiter=delimiter)
        for column, heading in enumerate(headings):
            if heading.strip().lower() in _PROMPT_HEADINGS and len(headings) > 1:
                return [row[column] for row in rows if column < len(row)]
    cells = [",".join(row).strip(",") for row in csv.reader(lines)]
    return cells[1:] if cells[0].strip().lower() in _PROMPT_HEADINGS else cells
