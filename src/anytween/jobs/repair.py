"""The repair job, which rebuilds faulty frames, and the inspect job, which only lists them.

`repair` lays the output out as one `OutputFrame` for each frame, the dropped ones included, and
`repair_plan` decides how each run of faulty ones is filled. Before that, `_fill_holes` rebuilds the
pixels that a frame of measurements lacks. Every other frame passes through untouched.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import accumulate

import numpy as np

from anytween.analysis.faults import (
    FrameFlags,
    RepeatsMode,
    count_drops,
    find_faults,
)
from anytween.analysis.holes import find_holes
from anytween.errors import OptionError, format_option
from anytween.jobs.part import find_first_number, read_with_context
from anytween.jobs.repair_plan import (
    GAP_TOO_LONG,
    MAX_EDGE_GAP_FRAMES,
    MAX_GAP_FRAMES,
    SPANS_CUT,
    OutputFrame,
    RepairLog,
    plan,
)
from anytween.jobs.runner import EngineRunner, Request, Target
from anytween.jobs.stream import VideoStream
from anytween.jobs.trial import REPLAY_CAVEAT
from anytween.limits import MAX_INPUT_FRAMES
from anytween.nodata import patch_frame
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo, is_inside

_HOLE_LIMITS = MAX_GAP_FRAMES, MAX_EDGE_GAP_FRAMES


@dataclass
class Faults:
    """What `inspect` found. The fields are the keys of its JSON, and frames are numbered from 0.

    Attributes:
        frames: The number of frames read.
        duration: The clip's length in seconds.
        cuts: The first frame of each shot but the first.
        stalls: The frames that only repeat the one before.
        dropped: For each gap in the timestamps, the frame that it comes "after" and its "count".
        damaged: For each damaged frame, its number as "frame", and its "kind".
    """

    frames: int = 0
    duration: float = 0.0
    cuts: list[int] = field(default_factory=list)
    stalls: list[int] = field(default_factory=list)
    dropped: list[dict[str, int]] = field(default_factory=list)
    damaged: list[dict[str, int | str]] = field(default_factory=list)


def inspect(
    frames: Iterable[TimedFrame],
    info: VideoInfo,
    note: Note | None = None,
    animated: bool = False,
    end: Fraction | None = None,
) -> Faults:
    """Return a clip's cuts, and the faults that `repair` would rebuild or report.

    The frames may include a part's context, which lies before 0 and from `end` on.
    """
    faults = Faults()
    first, frames = find_first_number(frames, info)

    def list_holes() -> Iterator[TimedFrame]:
        for number, (timed, holes) in enumerate(find_holes(frames, *_HOLE_LIMITS), first):
            if holes and is_inside(timed, end):
                faults.damaged.append({"frame": number, "kind": "partial"})
            yield timed

    def list_run(length: int, stop: int) -> range:
        """Return those of the `length` frames before `stop` that belong to the part."""
        first_inside = info.first_number
        return range(max(stop - length, first_inside), min(stop, first_inside + faults.frames))

    source = list_holes() if _may_have_holes(info) else frames
    flagged = find_faults(source, info, note=note, end=end)
    for number, (flags, dropped) in enumerate(count_drops(flagged, info.rate, animated), first):
        blanks = list_run(flags.blank_frames, number)
        faults.damaged += [{"frame": blank, "kind": "solid"} for blank in blanks]
        faults.stalls += list_run(flags.frozen_frames, number)
        if not is_inside(flags.timed, end):
            continue
        if dropped:
            faults.dropped.append({"after": number, "count": dropped})
        if flags.repeat:
            faults.stalls.append(number)
        if flags.cut:
            faults.cuts.append(number)
        if flags.damage:
            faults.damaged.append({"frame": number, "kind": flags.damage})
        faults.frames += 1
        faults.duration = float(flags.timed.time + flags.timed.duration)
    faults.damaged.sort(key=lambda entry: entry["frame"])
    return faults


def repair(
    stream: VideoStream,
    runner: EngineRunner,
    named: Sequence[range] | None,
    repeats: RepeatsMode = "auto",
    animated: bool = False,
) -> VideoStream:
    """Rebuild the frames whose numbers are `named`, or else all that are found to be faulty.

    `animated` marks an image such as a GIF, whose long delays are not dropped frames.
    """
    info = stream.info
    stop = info.first_number + info.count
    if named and info.count_known and any(numbers.stop > stop for numbers in named):
        # The count is only an estimate, so the frames are counted before a number is refused.
        count = sum(1 for _ in stream.iter_with_progress("Counting frames", runner.progress))
        _check_frames_exist(named, range(info.first_number, info.first_number + count))
    # Unless the user points at a gap, nothing is invented: the clip may be a record.
    planner = runner if named else replace(runner, load_footage=None)
    if named or runner.seam != "auto":
        planner = planner.for_seams(prefers_morph=True)

    def frames() -> Iterator[TimedFrame]:
        log = RepairLog(range(info.first_number, stop if stream.end else MAX_INPUT_FRAMES))
        first, source = find_first_number(read_with_context(stream), info)
        if named:
            layout = _lay_out_named(source, first, stream, named, repeats)
        else:
            if _may_have_holes(info):
                source = _fill_holes(source, first, info.rate, runner, log)
            flagged = find_faults(source, info, repeats, runner.note, stream.end)
            layout = _lay_out_detected(count_drops(flagged, info.rate, animated), first, log)
        longest = sum(map(len, named or ()))  # ranges may adjoin
        made = planner.run_plan(plan(layout, planner, log, longest), info.rate)
        yield from (timed for timed in made if is_inside(timed, stream.end))
        log.report(runner.note)
        if not named and runner.load_footage and (GAP_TOO_LONG, False) in log.frames:
            footage = format_option("model", "footage")
            runner.note(f"{footage} can fill a long gap, but it {REPLAY_CAVEAT}.")
        is_left = any((reason, False) in log.frames for reason in (SPANS_CUT, GAP_TOO_LONG))
        if named and is_left and runner.engine.spec.takes_seam and runner.seam == "auto":
            morph = format_option("seam", "morph")
            runner.note(f"{morph}, wipe or dissolve joins the two sides of a gap regardless.")

    return VideoStream(info, frames, stream.edits)


def _may_have_holes(info: VideoInfo) -> bool:
    return info.measurement is not None and info.format.dtype.kind == "f"


def _fill_holes(
    frames: Iterable[TimedFrame], first: int, rate: Fraction, runner: EngineRunner, log: RepairLog
) -> Iterator[TimedFrame]:
    """Yield the frames with their holes rebuilt, and every pixel that they have left as it is."""
    for number, (timed, holes) in enumerate(find_holes(frames, *_HOLE_LIMITS), first):
        if holes and runner.engine.spec.generative:
            default = format_option("model", "default")
            log.add([number], f"only part of a frame is missing, which {default} can fill")
        elif holes and number in log.numbers:
            request = Request(holes.context, [Target(timed.time, timed.time, timed.duration)])
            (made,) = runner.submit(request, rate, number)
            if (found := holes.pixels & np.isfinite(made.frame.planes)).any():
                timed = replace(made, frame=patch_frame(timed.frame, made.frame, found))
                log.holed.append(number)
        yield timed


def _check_frames_exist(named: Sequence[range], present: range) -> None:
    """Raise OptionError if a named frame is not among those `present`."""
    for number in max(each[-1] for each in named), min(each[0] for each in named):
        if number not in present:
            raise OptionError(
                f"there is no frame {number}: the clip has frames {present[0]} to {present[-1]}"
            )


def _lay_out_detected(
    flagged: Iterable[tuple[FrameFlags, int]], first: int, log: RepairLog
) -> Iterator[OutputFrame]:
    """Yield an output frame for each input frame, and for each that was dropped after it."""
    for number, (flags, dropped) in enumerate(flagged, first):
        log.add(range(number - flags.frozen_frames, number), "the freeze is too long")
        log.add(range(number - flags.blank_frames, number), "the solid stretch is too long")
        if dropped > MAX_GAP_FRAMES:
            log.add([number], GAP_TOO_LONG, dropped=True)
            dropped = 0
        timed = replace(flags.timed, duration=flags.timed.duration / (dropped + 1))
        faulty = bool(flags.repeat or flags.damage)
        yield OutputFrame(
            timed, number, faulty, repeat=flags.repeat, usable=flags.is_usable, cut=flags.cut
        )
        for index in range(1, dropped + 1):
            stand_in = replace(timed, time=timed.time + index * timed.duration)
            yield OutputFrame(stand_in, number, faulty=True, dropped=True, usable=False)


def _lay_out_named(
    frames: Iterable[TimedFrame],
    first: int,
    stream: VideoStream,
    named: Sequence[range],
    repeats: RepeatsMode,
) -> Iterator[OutputFrame]:
    """Yield an output frame for each input frame, with only the named ones faulty.

    Detection still runs, to find the cuts and to keep other faulty frames out of the context.
    """
    ranges = sorted(named, key=lambda numbers: numbers.start)
    starts = [numbers.start for numbers in ranges]
    # The ranges may overlap, so this holds the furthest stop among the first 0, 1, 2... of them.
    stops = [0, *accumulate((numbers.stop for numbers in ranges), max)]
    pending: deque[tuple[TimedFrame, bool]] = deque()

    def hide_named() -> Iterator[TimedFrame]:
        """Mark the named frames as broken, so that they neither pass for a cut nor hide one."""
        for number, timed in enumerate(frames, first):
            is_named = number < stops[bisect_right(starts, number)]
            pending.append((timed, is_named))
            yield replace(timed, broken=timed.broken or is_named)

    info, stop = stream.info, 0
    for number, flags in enumerate(find_faults(hide_named(), info, repeats), first):
        timed, is_named = pending.popleft()
        yield OutputFrame(timed, number, faulty=is_named, usable=flags.is_usable, cut=flags.cut)
        if is_inside(timed, stream.end):
            stop = number + 1
    _check_frames_exist(named, range(info.first_number, stop))
