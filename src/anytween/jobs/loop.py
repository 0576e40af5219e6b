"""The loop job, which makes a clip's end lead smoothly back to its start.

1. `find_loop_points` finds two moments, at least half the clip apart, that look and move alike. The
   clip is trimmed to them, less a few frames to make room for the seam.
2. `_pace_seam` chooses how many new frames close the seam, and where they lie, so that
   the picture changes there at the same speed as beside it.
3. If that seam is long and no model was named, `trial` may give it to `footage` instead.

A frame's *change* here is its mean absolute difference in brightness from the frame before.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, islice, pairwise

import numpy as np
from numpy.typing import NDArray

from anytween.analysis.faults import find_faults
from anytween.errors import InputError
from anytween.frame import Frame
from anytween.jobs.clip_ends import MIN_SEAM_SIDE_FRAMES, Seam, make_even_positions
from anytween.jobs.runner import EngineRunner
from anytween.jobs.stream import (
    MIN_SUSTAINED_SECONDS,
    VideoStream,
    shift_frames,
    sustain_edits,
    trim_edits,
)
from anytween.jobs.trial import choose_model, measure_changes, offer_footage
from anytween.options import SeamMode
from anytween.timeline import TimedFrame

DEFAULT_SEAM_FRAMES = 6  # the new frames tried first, and the real ones trimmed to make room
GENERATED_SEAM_FRAMES = 34  # the default for a generative engine, as in the CPAG paper
MAX_SEAM_FRAMES = 48  # unless more are asked for
PACING_ATTEMPTS = 4
PACING_AREA_PIXELS = 640 * 480  # larger frames are shrunk to this to measure their change
MAX_KEPT_BYTES = 160_000_000  # of a seam that is kept from pacing; a larger one is made again
MIN_CHANGE_RATIO = 0.7  # of a change in the seam to the smallest beside it
MAX_CHANGE_RATIO = 1.1  # of a change in the seam to the largest beside it

DESCRIPTOR_SIZE = (32, 18)  # the width and height at which frames are compared for loop points
DESCRIPTOR_SAMPLES = 6  # pixels averaged along each side of one of those cells
MOTION_WEIGHT = 3.0  # of the difference from the frame before, against the picture itself
MAX_START_FRAMES = 2048  # candidates, evenly spread, so that memory does not grow with length
END_BATCH_FRAMES = 128  # candidate ends that are compared with all the starts at once
LENGTH_BONUS_FRACTION = 0.15  # the whole clip wins unless a loop of half is better by this share


@dataclass(frozen=True)
class _Pacing:
    """Where the new frames lie across the seam, and those frames if they have been made already."""

    positions: list[Fraction]
    frames: list[TimedFrame] | None = None


def loop(
    stream: VideoStream, runner: EngineRunner, keep_all: bool, count: int | None
) -> VideoStream:
    """Return at least half of the clip, followed by new frames that lead back to its start.

    With `keep_all` nothing is trimmed. `count` is the number of new frames, or None to choose it.
    """
    info, spec, runner = stream.info, runner.engine.spec, runner.for_seams()
    if spec.generative or runner.varied:
        count = count or math.ceil(GENERATED_SEAM_FRAMES / spec.block_frames) * spec.block_frames
        keep_all = keep_all or info.count < 2
    elif info.count < 2:
        raise InputError("the input has only one frame, and a loop needs at least two frames")
    seam_frames = count or DEFAULT_SEAM_FRAMES
    needed = (offer_footage(runner, count or 0) or runner).engine.spec.footage_frames
    first, stop = (0, None) if keep_all else _choose_trim(stream, runner, seam_frames, needed)
    start = next(islice(stream.frames(), first, None)).time

    def trim(frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
        return shift_frames(islice(frames, first, stop), -start)

    def read_seam(reader: EngineRunner) -> Seam:
        with_progress = stream.iter_with_progress("Reading", runner.progress)
        return Seam.from_frames(trim(with_progress), trim(stream.frames()), info, reader)

    seam = read_seam(offer_footage(runner, count or 0) or runner)
    mode: SeamMode = "auto"
    if seam.unrelated and spec.takes_seam and runner.seam == "auto":
        # Within one shot the camera has only moved on, and a dissolve would bring it to a halt.
        kept = trim(stream.iter_with_progress("Finding cuts", runner.progress))
        mode = "dissolve" if any(flags.cut for flags in find_faults(kept, info)) else "wipe"
    runner, seam, pacing = _plan_seam(seam, read_seam, runner.for_seams(mode), count)
    positions = pacing.positions
    seam.note_if_unrelated(runner, mode)

    def frames() -> Iterator[TimedFrame]:
        request = seam.build_request(runner.engine.spec, positions)
        return chain(trim(stream.frames()), pacing.frames or runner.submit(request, info.rate))

    looped = replace(info, count=(stop or info.count) - first + len(positions), loops=True)
    # The audio of the trimmed frames plays on under the new ones. After that only ambience does.
    added = len(positions) / info.rate
    edits = sustain_edits(stream.edits, added)
    if keep_all and added < MIN_SUSTAINED_SECONDS:
        edits = trim_edits(edits, start, start + seam.start)
    end = start + seam.start + added
    return VideoStream(looped, frames, trim_edits(edits, start, end))


def _plan_seam(
    seam: Seam, read_seam: Callable[[EngineRunner], Seam], runner: EngineRunner, count: int | None
) -> tuple[EngineRunner, Seam, _Pacing]:
    """Return the model for the seam, the frames beside it, and the new frames' positions.

    With no `count`, `footage` is tried only if the default model needs a long seam, and chosen only
    if it suits the clip. `seam` is then read again, since `footage` needs more frames.
    """
    footage = offer_footage(runner, count or 0)
    pacing = None if footage else _pace_seam(seam, runner, count)
    if pacing and (footage := offer_footage(runner, len(pacing.positions))):
        seam = read_seam(footage)
    if footage:
        length = count or GENERATED_SEAM_FRAMES
        choice = choose_model(
            runner, footage, seam.before, length, seam.after, seam.rate, "the seam", keeps=not count
        )
        if choice and choice.runner is footage:
            return footage, seam, _Pacing(make_even_positions(length))
    if pacing is None:
        seam = replace(
            seam,
            before=seam.before[-MIN_SEAM_SIDE_FRAMES:],
            after=seam.after[:MIN_SEAM_SIDE_FRAMES],
        )
        pacing = _pace_seam(seam, runner, count)
    return runner, seam, pacing


def _choose_trim(
    stream: VideoStream, runner: EngineRunner, seam_frames: int, needed: int
) -> tuple[int, int]:
    """Return the first frame to keep and the first after those, leaving room for the seam.

    At least `needed` frames are kept for the model, if the clip has so many.
    """
    count, frames_read = -1, stream.info.count
    while frames_read != count:  # a second time only if the estimated count was wrong
        count = frames_read
        seam_frames = min(seam_frames, count // 4)
        least = 2
        if 0 < needed <= count:
            least, seam_frames = needed, min(seam_frames, max(0, count - 1 - needed))
        min_length = max(least, math.ceil(count / 2)) + seam_frames
        source = stream.iter_with_progress("Finding loop points", runner.progress)
        start, end, frames_read = find_loop_points(
            (timed.frame for timed in source), count, min_length
        )
    first = start + (seam_frames + 1) // 2
    stop = max(end - seam_frames // 2, first + min(least, count))
    offset = stream.info.first_number
    whole = "part" if offset or stream.end else "input"
    kept = f"{offset + first}-{offset + stop - 1}"
    runner.note(f"The loop keeps frames {kept} of the {whole}'s {count}.")
    return first, stop


def _pace_seam(seam: Seam, runner: EngineRunner, count: int | None) -> _Pacing:
    """Return positions across the seam at which the picture changes about as fast as beside it.

    Each attempt makes the frames and measures their changes. If any is out of range, the positions
    are respaced to even the changes out, and their number is adjusted unless `count` fixes it.
    """
    spec, positions = runner.engine.spec, make_even_positions(count or DEFAULT_SEAM_FRAMES)
    usual = [c for side in (seam.before, seam.after) for c in _measure_changes(side) if c > 0]
    # Nothing moves, or the engine cannot make frames at other times.
    if not usual or spec.grid_steps:
        return _Pacing(positions)
    low, high = MIN_CHANGE_RATIO * min(usual), MAX_CHANGE_RATIO * max(usual)
    ideal = float(np.mean(usual))
    frame_bytes = sum(plane.nbytes for plane in seam.before[-1].frame.planes)
    attempts = []
    for attempt in range(PACING_ATTEMPTS):
        runner.progress("Pacing the seam", attempt, PACING_ATTEMPTS)
        made = runner.submit(seam.build_request(spec, positions), seam.rate)
        kept = list(made) if len(positions) * frame_bytes <= MAX_KEPT_BYTES else None
        changes = _measure_changes(chain(seam.before[-1:], kept or made, seam.after[:1]))
        worst_ratio = max(max(changes) / high, low / max(min(changes), 1e-3 * low))
        attempts.append((worst_ratio, positions))
        if worst_ratio <= 1:  # every change is in range
            return _Pacing(positions, kept)
        del kept  # before the next attempt's frames are made
        cumulative = np.cumsum([0, *np.maximum(changes, 0.05 * ideal)])  # strictly rising
        mean, length = cumulative[-1] / len(changes), len(positions)
        if not count and not 1.2 * low < mean < ideal:
            length = _adjust_length(length, mean / ideal)
        even = np.array(make_even_positions(length), float) * cumulative[-1]
        respaced = np.interp(even, cumulative, np.array([0, *positions, 1], float))
        positions = [Fraction(round(position * 10**6), 10**6) for position in respaced]
    return _Pacing(min(attempts)[1])


def _adjust_length(length: int, ratio: float) -> int:
    """Return a new length for a seam whose changes are `ratio` times what they should be.

    It grows more than in proportion, since part of each change is motion, which does not shrink.
    """
    exponent = 1.5 if ratio > 1 else 1
    return min(MAX_SEAM_FRAMES, max(0, round((length + 1) * ratio**exponent) - 1))


def _measure_changes(frames: Iterable[TimedFrame]) -> list[float]:
    """Return the change of each frame after the first."""
    return measure_changes((timed.frame for timed in frames), PACING_AREA_PIXELS)


def find_loop_points(frames: Iterable[Frame], count: int, min_length: int) -> tuple[int, int, int]:
    """Find the two most alike frames that are at least `min_length` apart, in one pass.

    `count` is how many frames to expect. Returns the two frames' numbers, which are the first and
    the last if the clip is too short, and how many frames there really were.
    """
    stride = math.ceil(max(1, count - min_length) / MAX_START_FRAMES)
    start_numbers = np.arange(0, max(1, count - min_length), stride)
    starts = np.zeros((len(start_numbers), 2 * math.prod(DESCRIPTOR_SIZE)), np.float32)
    descriptors, frames_read = _iter_descriptors(frames), 0
    best_cost, best = math.inf, (0, 0)
    while batch := list(islice(descriptors, END_BATCH_FRAMES)):
        ends, end_numbers = np.stack(batch), np.arange(frames_read, frames_read + len(batch))
        frames_read += len(batch)
        is_start = (end_numbers % stride == 0) & (end_numbers <= start_numbers[-1])
        starts[end_numbers[is_start] // stride] = ends[is_start]
        if end_numbers[-1] < min_length:
            continue
        start_norms, end_norms = (np.einsum("ij,ij->i", rows, rows) for rows in (starts, ends))
        costs = start_norms[:, None] + end_norms - 2 * starts @ ends.T  # squared distances
        # The floor is above the rounding error, so that among equals the longest wins.
        costs = np.maximum(costs, 1e-5 * start_norms[:1] + 1e-30)
        lengths = end_numbers - start_numbers[:, None]
        costs = costs * (1 - LENGTH_BONUS_FRACTION) ** (2 * lengths / count)
        costs[lengths < min_length] = np.inf
        row, column = np.unravel_index(costs.argmin(), costs.shape)
        points = int(start_numbers[row]), int(end_numbers[column])
        best_cost, best = min((best_cost, best), (costs[row, column], points))
    start, end = best if best_cost < math.inf else (0, frames_read - 1)
    return start, end, frames_read


def _iter_descriptors(frames: Iterable[Frame]) -> Iterator[NDArray[np.float32]]:
    """Yield a vector for each frame: its shrunken picture, then its difference from the last.

    The first frame, which has none before it, takes the second one's difference.
    """
    pictures = map(_shrink, frames)
    opening = list(islice(pictures, 2))
    if len(opening) < 2:
        yield from (np.concatenate([picture, 0 * picture]) for picture in opening)
        return
    offset = opening[0].mean()  # taken out, to keep the squares small
    for previous, picture in pairwise(chain([2 * opening[0] - opening[1]], opening, pictures)):
        yield np.concatenate([picture - offset, MOTION_WEIGHT * (picture - previous)])


def _shrink(frame: Frame) -> NDArray[np.float32]:
    """Return a frame's brightness at `DESCRIPTOR_SIZE`, flattened.

    Only a sample of the pixels is read, since reading all would cost as much as decoding.
    """
    cell_side = min(frame.size[0] // DESCRIPTOR_SIZE[0], frame.size[1] // DESCRIPTOR_SIZE[1])
    stride = max(1, cell_side // DESCRIPTOR_SAMPLES)
    sample = Frame(tuple(plane[::stride, ::stride] for plane in frame.planes), frame.format)
    return sample.to_grey(DESCRIPTOR_SIZE).ravel()
