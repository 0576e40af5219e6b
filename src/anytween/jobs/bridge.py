"""Two clips or stills, joined by new frames."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from anytween.jobs.reel import Reel, silence, trimmed
from anytween.jobs.requests import Maker, delayed
from anytween.jobs.seam import Seam, evenly
from anytween.timeline import Shown


def bridge(first: Reel, second: Reel, maker: Maker, count: int) -> Reel:
    """`first`, `count` new frames, and `second`, which has the same size, format and rate."""
    rate = first.video.rate
    video = replace(
        first.video,
        count=first.video.count + count + second.video.count,
        steady=first.video.steady and second.video.steady,
        loops=False,
        # A still has no repeats to protect, so it leaves the choice to the other clip.
        measured=any(side.video.measured and side.video.count > 1 for side in (first, second)),
    )
    seam = Seam.between(first.play("Reading", maker.progress), second.frames(), video, maker)

    def frames() -> Iterator[Shown]:
        yield from first.frames()
        yield from maker.ask(seam.request(maker, evenly(count)), rate)
        yield from delayed(second.frames(), seam.start + count / rate)

    edits = [*trimmed(first.edits, Fraction(0), seam.start), silence(count / rate), *second.edits]
    return Reel(video, frames, edits)
