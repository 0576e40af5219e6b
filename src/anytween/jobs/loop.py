"""A clip whose end leads back to its start."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice, pairwise

import numpy as np
from numpy.typing import NDArray

from anytween.errors import InputError
from anytween.frame import Frame
from anytween.jobs.runner import EngineRunner, shift_frames
from anytween.jobs.shots import Seam, evenly
from anytween.jobs.stream import VideoStream, trim_edits
from anytween.timeline import TimedFrame

# A clip whose end leads back to its start.

USUAL = 6  # new frames to start from, and real ones that give way to them
INVENTED = 34  # new frames from an engine that invents, as in the CPAG paper
MOST = 48  # new frames, unless more are asked for
TRIES = 4
SMALLEST, LARGEST = 0.7, 1.1  # a step in the seam, against the least and greatest beside it
MEASURED_AREA = 640 * 480  # larger frames are shrunk to this to measure a step


def loop(reel: VideoStream, maker: EngineRunner, keep_all: bool, count: int | None) -> VideoStream:
    """At least half of the clip, or all of it, then `count` new frames, or as many as it takes."""
    needs = maker.engine.spec
    if needs.generative:
        count = count or math.ceil(INVENTED / needs.block) * needs.block
        keep_all = keep_all or reel.info.count < 2
    elif reel.info.count < 2:
        raise InputError("the input has only one frame, and a loop needs at least two frames")
    rate = reel.info.rate
    first, stop = (0, None) if keep_all else _points(reel, maker, count or USUAL)
    begins = next(islice(reel.frames(), first, None)).time

    def kept(frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
        return shift_frames(islice(frames, first, stop), -begins)

    seam = Seam.between(
        kept(reel.iter_with_progress("Reading", maker.progress)),
        kept(reel.frames()),
        reel.info,
        maker,
    )
    parts = _paced(seam, maker, count)

    def frames() -> Iterator[TimedFrame]:
        return chain(kept(reel.frames()), maker.submit(seam.request(maker, parts), rate))

    video = replace(reel.info, count=(stop or reel.info.count) - first + len(parts), loops=True)
    # The sound of the frames that gave way plays on under the new ones.
    edits = trim_edits(reel.edits, begins, begins + seam.start) if keep_all else reel.edits
    return VideoStream(
        video, frames, trim_edits(edits, begins, begins + seam.start + len(parts) / rate)
    )


def _points(reel: VideoStream, maker: EngineRunner, replaced: int) -> tuple[int, int]:
    """The first frame to keep, and the first after those. Up to `replaced` more would close it."""
    count, read = -1, reel.info.count
    while read != count:  # again only if the clip was not as long as it claimed
        count = read
        replaced = min(replaced, count // 4)
        frames = (
            shown.frame for shown in reel.iter_with_progress("Finding loop points", maker.progress)
        )
        start, end, read = loop_points(frames, count, max(2, math.ceil(count / 2)) + replaced)
    first = start + (replaced + 1) // 2
    stop = max(end - replaced // 2, first + min(2, count))
    maker.note(f"The loop keeps frames {first}-{stop - 1} of the input's {count}.")
    return first, stop


def _paced(seam: Seam, maker: EngineRunner, count: int | None) -> list[Fraction]:
    """Parts of the way across the seam at which the picture changes about as fast as beside it."""
    parts = evenly(count or USUAL)
    beside = [_steps(shown.frame for shown in side) for side in (seam.leaving, seam.arriving)]
    usual = [step for steps in beside for step in steps if step > 0]
    if not usual or maker.engine.spec.grid:
        return parts
    low, high, aim = SMALLEST * min(usual), LARGEST * max(usual), float(np.mean(usual))
    tried = []
    for attempt in range(TRIES):
        maker.progress("Pacing the seam", attempt, TRIES)
        made = maker.submit(seam.request(maker, parts), seam.rate)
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


# Loop points: two moments, at least half a clip apart, that look and move alike.

Sketch = NDArray[np.float32]

GRID = (32, 18)
SAMPLES = 6  # pixels averaged along each side of a cell of the grid
STARTS = 2048  # the most that are tried, evenly spread, so that memory does not grow with length
BLOCK = 128  # ends compared at once
MOTION = 3.0  # a change between frames weighs this many times as much as the picture
LONGER = 0.15  # a loop of the whole clip wins unless one of half is better by this share


def loop_points(frames: Iterable[Frame], count: int, shortest: int) -> tuple[int, int, int]:
    """A frame, one at least `shortest` later that could stand in for it, and the frames read.

    `count` is how many frames to expect. With no such pair, the points are the clip's ends.
    """
    stride = math.ceil(max(1, count - shortest) / STARTS)
    numbers = np.arange(0, max(1, count - shortest), stride)
    starts = np.zeros((len(numbers), 2 * GRID[0] * GRID[1]), np.float32)
    sketches, read = _sketches(frames), 0
    best = (math.inf, 0, 0)
    while block := list(islice(sketches, BLOCK)):
        ends, places = np.stack(block), np.arange(read, read + len(block))
        read += len(block)
        chosen = (places % stride == 0) & (places <= numbers[-1])
        starts[places[chosen] // stride] = ends[chosen]
        if places[-1] < shortest:
            continue
        squares = np.einsum("ij,ij->i", starts, starts)[:, None], np.einsum("ij,ij->i", ends, ends)
        # The floor is above the rounding error, so that among equals the longest wins.
        costs = np.maximum(sum(squares) - 2 * starts @ ends.T, 1e-5 * squares[0][0] + 1e-30)
        lengths = places - numbers[:, None]
        costs = np.where(lengths < shortest, np.inf, costs * (1 - LONGER) ** (2 * lengths / count))
        row, column = np.unravel_index(costs.argmin(), costs.shape)
        best = min(best, (costs[row, column], int(numbers[row]), int(places[column])))
    return (best[1], best[2], read) if best[0] < math.inf else (0, read - 1, read)


def _sketches(frames: Iterable[Frame]) -> Iterator[Sketch]:
    """Each frame's picture and its change, which for the first frame is that of the second."""
    pictures = map(_picture, frames)
    opening = list(islice(pictures, 2))
    if len(opening) < 2:
        yield from (np.concatenate([picture, 0 * picture]) for picture in opening)
        return
    level = opening[0].mean()  # taken out, to keep the squares small
    for earlier, picture in pairwise(chain([2 * opening[0] - opening[1]], opening, pictures)):
        yield np.concatenate([picture - level, MOTION * (picture - earlier)])


def _picture(frame: Frame) -> Sketch:
    """From a sample of the pixels: reading all of them would cost as much as decoding."""
    stride = max(
        1, min(side // (SAMPLES * cells) for side, cells in zip(frame.size, GRID, strict=True))
    )
    sample = Frame(tuple(plane[::stride, ::stride] for plane in frame.planes), frame.format)
    return sample.brightness(GRID).ravel()
