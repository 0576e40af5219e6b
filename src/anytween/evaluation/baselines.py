"""What can be had with no model. Each gives one of the known pictures itself where it can."""

from collections.abc import Callable, Sequence

import numpy as np

from anytween.evaluation.pictures import Picture

Baseline = Callable[[Sequence[Picture], Sequence[int], int], Picture]


def hold(known: Sequence[Picture], times: Sequence[int], at: int) -> Picture:
    """The nearest frame, or the earlier of two."""
    return known[int(np.abs(np.subtract(times, at)).argmin())]


def blend(known: Sequence[Picture], times: Sequence[int], at: int) -> Picture:
    """A cross-fade of the frames on each side. With only one side, it holds."""
    whole, part = divmod(float(np.interp(at, times, range(len(times)))), 1)
    earlier = known[int(whole)]
    if not part:
        return earlier
    mixed = (1 - part) * earlier + part * known[int(whole) + 1]
    return (mixed if earlier.dtype.kind == "f" else np.rint(mixed)).astype(earlier.dtype)


def black(known: Sequence[Picture], times: Sequence[int], at: int) -> Picture:
    return np.zeros_like(known[0])
