"""The order of a folder's images, and the gaps between them, from the numbers in their names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from statistics import median_low

import numpy as np

_LONGEST_GAP = 1000  # frames; a longer leap is a new numbering, not a loss
_DATES = {6: "%y%m%d", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_NUMBER = re.compile(r"((?:(?<![0-9])[-+])?[0-9]+(?:[.,][0-9]+)*(?:e[-+]?[0-9]{1,2}(?![0-9]))?)")

# A name as pairs: some text, and the numbers that follow it. "v1.10" has the numbers 1 and 10.
Name = list[tuple[str, list[str]]]


def sort_frames(files: Sequence[Path]) -> list[Path]:
    """The files in playing order: 9 comes before 10, 0.25 before 0.5, and -2 before -1."""
    keys = {
        file: [(text, [Decimal(number) for number in numbers]) for text, numbers in name]
        for file, name in zip(files, _parse_names(files), strict=True)
    }
    return sorted(files, key=lambda file: (keys[file], file.name))


def frame_steps(files: Sequence[Path]) -> list[int]:
    """Frames from each image to the next: all 1, unless a number in the names skips."""
    even = [1] * (len(files) - 1)
    names = _parse_names(files)
    if len({tuple((text, len(numbers)) for text, numbers in name) for name in names}) > 1:
        return even
    fields = [[number for _, numbers in name for number in numbers] for name in names]
    varying = [column for column in zip(*fields, strict=True) if len(set(column)) > 1]
    if len(varying) != 1:
        return even
    values = [Fraction(Decimal(number)) for number in varying[0]]
    steps = [later - earlier for earlier, later in pairwise(values)]
    unit = min(steps)
    if unit <= 0 or any(step % unit or step > unit * _LONGEST_GAP for step in steps):
        return even
    is_whole = all(number.isdigit() for number in varying[0])
    if 3 * steps.count(unit) < len(steps) or (is_whole and _are_dates(varying[0])):
        return even
    return [step // unit for step in steps]


def _parse_names(files: Sequence[Path]) -> list[Name]:
    """Split each name. What a hyphen or a point means is judged from all names that start alike."""
    splits = [_NUMBER.split(file.stem.lower().replace("\N{MINUS SIGN}", "-")) for file in files]
    columns: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for parts in splits:
        for place in range(1, len(parts), 2):
            columns[tuple(parts[:place:2])].append(parts[place])
    readings = {texts: _parse_numbers(words, texts[-1]) for texts, words in columns.items()}
    return [
        [
            (parts[place - 1], readings[tuple(parts[:place:2])][parts[place]])
            for place in range(1, len(parts), 2)
        ]
        + [(parts[-1], [])]
        for parts in splits
    ]


def _parse_numbers(words: Sequence[str], prefix: str) -> dict[str, list[str]]:
    """Read the words that follow `prefix` in the names: each as one real number, or as counters."""
    is_signed = _are_signed(words, prefix)
    unsigned = [word.lstrip("+-").replace(",", ".") for word in words]
    if not _are_real(unsigned, prefix, is_signed):
        return {word: re.findall("[0-9]+", word) for word in words}
    return {
        word: [f"-{size}" if is_signed and word.startswith("-") else size]
        for word, size in zip(words, unsigned, strict=True)
    }


def _are_signed(words: Sequence[str], prefix: str) -> bool:
    """Whether a leading hyphen is a minus, as in t_-1, and not a separator, as in frame-1."""
    hyphens = [word.startswith("-") for word in words]
    if not all(hyphens):
        return any(hyphens)
    is_padded = any(re.fullmatch("-0[0-9]*", word) for word in words)
    return prefix[-1:] in ("", "_", "=") and not is_padded


def _are_real(words: Sequence[str], prefix: str, is_signed: bool) -> bool:
    """Whether words such as 1.25 and 1e-3 are real numbers, and not versions, dates or counters."""
    if any(word.count(".") > 1 for word in words):
        return False
    if any("e" in word for word in words):  # s01e02 is an episode
        is_label = prefix[-1:].isalpha() and all(re.match("[0-9]+e", word) for word in words)
        return not is_label
    if is_signed:
        return True
    decimals = [word.partition(".")[2] for word in words]
    if len({len(digits) for digits in decimals}) == 1:  # both readings give one order
        return False
    if any(len(digits) > 1 and digits.endswith("0") for digits in decimals):  # 1.9, 1.10
        return False
    if any(re.match(r"0\.|[0-9]+$|.*\.0[0-9]", word) for word in words):
        return True
    return not re.search(r"(?<![a-z])(v|ver|version)[ _]?$", prefix) and not _count_up(words)


def _count_up(words: Sequence[str]) -> bool:
    """Whether the digits after the point count by ones, more evenly than the decimals rise."""
    pairs = sorted({(int(word.partition(".")[0]), int(word.partition(".")[2])) for word in words})
    counts = [b[1] - a[1] for a, b in pairwise(pairs) if a[0] == b[0]]
    rises = [b - a for a, b in pairwise(sorted({Decimal(word) for word in words}))]
    return (
        bool(counts and rises) and median_low(counts) == 1 and max(counts) < max(rises) / min(rises)
    )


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
