"""Ordering a folder's images, and finding missing frames, by the numbers in their names.

A plain natural sort is not enough, since a hyphen may be a minus or a separator (t_-1, frame-1),
and a point may be decimal or divide counters (0.25, v1.10). Each is judged from all the names that
have the same text before it. A token is a run of digits with any sign, points and exponent.
"""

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

_MAX_GAP_FRAMES = 1000  # a longer jump is a new numbering, not a loss
# By the number of digits.
_DATE_FORMATS = {6: "%y%m%d", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_TOKEN = re.compile(r"((?:(?<![0-9])[-+])?[0-9]+(?:[.,][0-9]+)*(?:e[-+]?[0-9]{1,2}(?![0-9]))?)")

# A name as pairs: some text, and the numbers that follow it. "v1.10" has the numbers 1 and 10.
ParsedName = list[tuple[str, list[str]]]


def sort_frames(files: Sequence[Path]) -> list[Path]:
    """Return the files in playing order: 9 comes before 10, 0.25 before 0.5, and -2 before -1."""
    keys = {
        file: [(text, [Decimal(number) for number in numbers]) for text, numbers in name]
        for file, name in zip(files, _parse_names(files), strict=True)
    }
    return sorted(files, key=lambda file: (keys[file], file.name))


def find_frame_steps(files: Sequence[Path]) -> list[int]:
    """Return the frames from each sorted image to the next: 1, unless a number is skipped.

    Only a plain counter can skip. That is a single number in which the names differ, which is no
    date and goes up by multiples of one increment, and by the increment itself a third of the time.
    """
    no_gaps = [1] * (len(files) - 1)
    names = _parse_names(files)
    if len({tuple((text, len(numbers)) for text, numbers in name) for name in names}) > 1:
        return no_gaps
    fields = [[number for _, numbers in name for number in numbers] for name in names]
    varying = [column for column in zip(*fields, strict=True) if len(set(column)) > 1]
    if len(varying) != 1:
        return no_gaps
    values = [Fraction(Decimal(number)) for number in varying[0]]
    steps = [later - earlier for earlier, later in pairwise(values)]
    increment = min(steps)
    if increment <= 0 or any(step % increment for step in steps):
        return no_gaps
    if max(steps) > increment * _MAX_GAP_FRAMES:
        return no_gaps
    is_whole = all(number.isdigit() for number in varying[0])
    if 3 * steps.count(increment) < len(steps) or (is_whole and _are_dates(varying[0])):
        return no_gaps
    return [step // increment for step in steps]


def _parse_names(files: Sequence[Path]) -> list[ParsedName]:
    """Split each file's stem into its text and its numbers."""
    # In a split name, text and tokens alternate. Tokens are grouped by all the text before them.
    splits = [_TOKEN.split(file.stem.lower().replace("\N{MINUS SIGN}", "-")) for file in files]
    columns: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for parts in splits:
        for place in range(1, len(parts), 2):
            columns[tuple(parts[:place:2])].append(parts[place])
    numbers = {texts: _parse_numbers(tokens, texts[-1]) for texts, tokens in columns.items()}
    names = []
    for parts in splits:
        name = [
            (parts[place - 1], numbers[tuple(parts[:place:2])][parts[place]])
            for place in range(1, len(parts), 2)
        ]
        names.append([*name, (parts[-1], [])])
    return names


def _parse_numbers(tokens: Sequence[str], prefix: str) -> dict[str, list[str]]:
    """Map the tokens that follow `prefix` to their numbers: one real number each, or counters."""
    is_signed = _are_signed(tokens, prefix)
    unsigned = [token.lstrip("+-").replace(",", ".") for token in tokens]
    if not _are_real(unsigned, prefix, is_signed):
        return {token: re.findall("[0-9]+", token) for token in tokens}
    return {
        token: [f"-{magnitude}" if is_signed and token.startswith("-") else magnitude]
        for token, magnitude in zip(tokens, unsigned, strict=True)
    }


def _are_signed(tokens: Sequence[str], prefix: str) -> bool:
    """Tell whether a leading hyphen is a minus, as in t_-1, and no separator, as in frame-1."""
    hyphens = [token.startswith("-") for token in tokens]
    if not all(hyphens):
        return any(hyphens)
    is_padded = any(re.fullmatch("-0[0-9]*", token) for token in tokens)
    return prefix[-1:] in ("", "_", "=") and not is_padded


def _are_real(tokens: Sequence[str], prefix: str, is_signed: bool) -> bool:
    """Tell whether tokens such as 1.25 and 1e-3 are reals, and not versions, dates or counters."""
    if any(token.count(".") > 1 for token in tokens):
        return False
    if any("e" in token for token in tokens):  # s01e02 is an episode
        is_label = prefix[-1:].isalpha() and all(re.match("[0-9]+e", token) for token in tokens)
        return not is_label
    if is_signed:
        return True
    decimals = [token.partition(".")[2] for token in tokens]
    if len({len(digits) for digits in decimals}) == 1:  # both readings give one order
        return False
    if any(len(digits) > 1 and digits.endswith("0") for digits in decimals):  # 1.9, 1.10
        return False
    if any(re.match(r"0\.|[0-9]+$|.*\.0[0-9]", token) for token in tokens):  # 0.5, 2, 1.05
        return True
    return not re.search(r"(?<![a-z])(v|ver|version)[ _]?$", prefix) and not _are_counters(tokens)


def _are_counters(tokens: Sequence[str]) -> bool:
    """Tell whether the digits after the point count by ones, more evenly than as decimals."""
    halves = (token.partition(".") for token in tokens)
    pairs = sorted({(int(before), int(after)) for before, _, after in halves})
    counts = [b[1] - a[1] for a, b in pairwise(pairs) if a[0] == b[0]]
    rises = [b - a for a, b in pairwise(sorted({Decimal(token) for token in tokens}))]
    if not counts or not rises:
        return False
    return median_low(counts) == 1 and max(counts) < max(rises) / min(rises)


def _are_dates(tokens: Sequence[str]) -> bool:
    """Tell whether all are dates or times of day, which skip at the end of a month or an hour."""
    width = len(tokens[0])
    if width in (4, 6) and _are_times_of_day(tokens):
        return True
    if width not in _DATE_FORMATS or (width == 6 and tokens[0].startswith("00")):
        return False
    try:
        return all(datetime.strptime(token, _DATE_FORMATS[width]).year > 1900 for token in tokens)
    except ValueError:
        return False


def _are_times_of_day(tokens: Sequence[str]) -> bool:
    """Tell whether the tokens are evenly spaced when read as HHMM or HHMMSS."""
    digit_pairs = np.array([[int(token) // 100**n % 100 for n in range(3)] for token in tokens])
    return bool(digit_pairs.max() < 60 and np.ptp(np.diff(digit_pairs @ [1, 60, 3600])) == 0)
