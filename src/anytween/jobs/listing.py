"""Frame numbers in words for the user."""

from collections.abc import Iterable, Sequence
from itertools import groupby

MOST_RANGES = 20  # in one sentence


def ranges(frames: Iterable[int]) -> list[str]:
    """Rising numbers as --frames takes them: 60-65 and 90."""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(frames), lambda p: p[1] - p[0]))
    return [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]


def listed(frames: Sequence[int]) -> str:
    """Such as "frame 4" or "frames 60-65,90", cut short if there are many."""
    parts = ranges(frames)
    rest = f",... ({len(frames):,} in all)" if parts[MOST_RANGES:] else ""
    return f"frame{'s' if frames[1:] else ''} {','.join(parts[:MOST_RANGES])}{rest}"
