"""The order of a folder's images, and the gaps between them, from the numbers in their names."""

import re
from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import numpy as np

_LONGEST_GAP = 1000  # frames; a longer leap is a new numbering, not a loss
_DATES = {6: "%y%m%d", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def sort_frames(files: Sequence[Path]) -> list[Path]:
    """The files in playing order: 9 comes before 10."""
    return sorted(files, key=_natural)


def _natural(file: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", file.stem.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)] + [0, file.name]


def frame_steps(files: Sequence[Path]) -> list[int]:
    """Frames from each image to the next: all 1, unless a counter in the names skips."""
    even = [1] * (len(files) - 1)
    names = [re.split(r"([0-9]+)", file.stem.lower()) for file in files]
    varying = [column for column in zip(*names, strict=False) if len(set(column)) > 1]
    if len(varying) != 1 or not all(re.fullmatch("[0-9]+", word) for word in varying[0]):
        return even
    steps = [int(later) - int(earlier) for earlier, later in pairwise(varying[0])]
    unit = min(steps)
    if unit <= 0 or any(step % unit or step > unit * _LONGEST_GAP for step in steps):
        return even
    if 3 * steps.count(unit) < len(steps) or _are_dates(varying[0]):
        return even
    return [step // unit for step in steps]


def _are_dates(words: Sequence[str]) -> bool:
    """Whether all are dates or times of day, which skip at the end of a month or an hour."""
    width = len(words[0])
    if width in (4, 6) and _are_times(words):
        return True
    if width not in _DATES or (width == 6 and words[0].startswith("00")):
        return False
    try:
        return all(datetime.strptime(word, _DATES[width]).year > 1900 for word in words)
    except ValueError:
        return False


def _are_times(words: Sequence[str]) -> bool:
    """Whether, read as HHMM or HHMMSS, they are evenly spaced."""
    fields = np.array([[int(word) // 100**place % 100 for place in range(3)] for word in words])
    return bool(fields.max() < 60 and np.ptp(np.diff(fields @ [1, 60, 3600])) == 0)
