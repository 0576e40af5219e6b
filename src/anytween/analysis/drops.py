"""Dropped frames, which show as gaps in timestamps or in file numbers."""

import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, pairwise

from anytween.analysis.survey import Finding

JITTER = Fraction(3, 5)  # of a step: a clock may be this late without having lost a frame


def with_drops(findings: Iterable[Finding], rate: Fraction) -> Iterator[tuple[Finding, int]]:
    """Each finding, and how many frames are missing after it. The last may stay any time."""
    for finding, following in pairwise(chain(findings, [None])):
        if finding:
            missing = math.ceil(finding.shown.duration * rate - 1 - JITTER)
            yield finding, max(0, missing) if following else 0
