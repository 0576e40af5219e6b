"""Dropped frames, which show as gaps in timestamps or in file numbers."""

import math
from fractions import Fraction

from anytween.timeline import Shown

JITTER = Fraction(3, 5)  # of a step: a clock may be this late without having lost a frame


def dropped_after(shown: Shown, rate: Fraction) -> int:
    """How many frames are missing between this one and the next."""
    return max(0, math.ceil(shown.duration * rate - 1 - JITTER))
