"""A clip whose end leads back to its start."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice, pairwise

import numpy as np

from anytween.analysis.loops import loop_points
from anytween.errors import InputError
from anytween.frame import Frame
from anytween.jobs.reel import Reel, trimmed
from anytween.jobs.requests import Maker, delayed
from anytween.jobs.seam import Seam, evenly
from anytween.timeline import Shown

USUAL = 6  # new frames to start from, and real ones that give way to them
INVENTED = 34  # new frames from an engine that invents, as in the CPAG paper
MOST = 48  # new frames, unless more are asked for
TRIES = 4
SMALLEST, LARGEST = 0.7, 1.1  # a step in the seam, against the least and greatest beside it
MEASURED_AREA = 640 * 480  # larger frames are shrunk to this to measure a step


def loop(reel: Reel, maker: Maker, keep_all: bool, count: int | None) -> Reel:
    """At least half of the clip, or all of it, then `count` new frames, or as many as it takes."""
    needs = maker.engine.needs
    if needs.invents:
        count = count or math.ceil(INVENTED / needs.block) * needs.block
        keep_all = keep_all or reel.video.count < 2
    elif reel.video.count < 2:
        raise InputError("the input has only one frame, and a loop needs at least two frames")
    rate = reel.video.rate
    first, stop = (0, None) if keep_all else _points(reel, maker, count or USUAL)
    begins = next(islice(reel.frames(), first, None)).time

    def kept(frames: Iterable[Shown]) -> Iterator[Shown]:
        return delayed(islice(frames, first, stop), -begins)

    seam = Seam.between(
        kept(reel.play("Reading", maker.progress)), kept(reel.frames()), reel.video, maker
    )
    parts = _paced(seam, maker, count)

    def frames() -> Iterator[Shown]:
        return chain(kept(reel.frames()), maker.ask(seam.request(maker, parts), rate))

    video = replace(reel.video, count=(stop or reel.video.count) - first + len(parts), loops=True)
    # The sound of the frames that gave way plays on under the new ones.
    edits = trimmed(reel.edits, begins, begins + seam.start) if keep_all else reel.edits
    return Reel(video, frames, trimmed(edits, begins, begins + seam.start + len(parts) / rate))


def _points(reel: Reel, maker: Maker, replaced: int) -> tuple[int, int]:
    """The first frame to keep, and the first after those. Up to `replaced` more would close it."""
    count, read = -1, reel.video.count
    while read != count:  # again only if the clip was not as long as it claimed
        count = read
        replaced = min(replaced, count // 4)
        frames = (shown.frame for shown in reel.play("Finding loop points", maker.progress))
        start, end, read = loop_points(frames, count, max(2, math.ceil(count / 2)) + replaced)
    first = start + (replaced + 1) // 2
    stop = max(end - replaced // 2, first + min(2, count))
    maker.note(f"The loop keeps frames {first}-{stop - 1} of the input's {count}.")
    return first, stop


def _paced(seam: Seam, maker: Maker, count: int | None) -> list[Fraction]:
    """Parts of the way across the seam at which the picture changes about as fast as beside it."""
    parts = evenly(count or USUAL)
    beside = [_steps(shown.frame for shown in side) for side in (seam.leaving, seam.arriving)]
    usual = [step for steps in beside for step in steps if step > 0]
    if not usual or maker.engine.needs.grid:
        return parts
    low, high, aim = SMALLEST * min(usual), LARGEST * max(usual), float(np.mean(usual))
    tried = []
    for attempt in range(TRIES):
        maker.progress("Pacing the seam", attempt, TRIES)
        made = maker.ask(seam.request(maker, parts), seam.rate)
        steps = _steps(s.frame for s in chain(seam.leaving[-1:], made, seam.arriving[:1]))
        fault = max(max(steps) / high, low / max(min(steps), 1e-3 * low))
        tried.append((fault, parts))
        if fault <= 1:
            break
        way = np.cumsum([0, *np.maximum(steps, 0.05 * aim)])
        mean = way[-1] / len(steps)
        frames = count or (
            len(parts) if 1.2 * low < mean < aim else _next_count(len(parts), mean / aim)
        )
        spots = np.interp(
            np.array(evenly(frames), float) * way[-1], way, np.array([0, *parts, 1], float)
        )
        parts = [Fraction(round(spot * 10**6), 10**6) for spot in spots]
    return min(tried)[1]


def _next_count(count: int, excess: float) -> int:
    """For steps `excess` times too large. Part of each is motion, which does not shrink."""
    return min(MOST, max(0, round((count + 1) * excess ** (1.5 if excess > 1 else 1)) - 1))


def _steps(frames: Iterable[Frame]) -> list[float]:
    """The mean absolute change from each frame to the next."""
    pictures = (frame.brightness(frame.size_within(MEASURED_AREA)) for frame in frames)
    return [float(np.abs(later - earlier).mean()) for earlier, later in pairwise(pictures)]
