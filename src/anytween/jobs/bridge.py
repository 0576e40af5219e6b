"""The bridge job, which joins two clips or stills with new frames between them.

The two may differ in size, pixel format, colour profile and frame rate, so `conform_streams` first
converts the second to match the first, and tells the user what that changes.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import islice

from anytween.conversion import HDR_TRANSFERS, add_bars, convert, is_array_only, is_measured
from anytween.errors import InputError, format_option
from anytween.frame import Frame
from anytween.jobs.clip_ends import Seam, make_even_positions
from anytween.jobs.retime import retime
from anytween.jobs.runner import EngineRunner, hold_frame, make_even_targets
from anytween.jobs.stream import VideoStream, make_silent_edit, shift_frames, trim_edits
from anytween.media.icc import are_equivalent, convert_profile, get_effective_profile
from anytween.options import SeamMode
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo


def bridge(
    first: VideoStream, second: VideoStream, runner: EngineRunner, count: int, hold: int = 1
) -> VideoStream:
    """Return `first`, `count` new frames, and `second`. The two must have been conformed.

    Either of them that is a still lasts `hold` frames.
    """
    rate = first.info.rate
    stills = [_is_still(side) for side in (first, second)]
    if hold > 1 and not any(stills):
        runner.note(f"{format_option('hold')} changed nothing, since neither input is a still.")
    before, after = (
        _hold_still(side, hold) if is_still and hold > 1 else side
        for side, is_still in zip((first, second), stills, strict=True)
    )
    info = replace(
        first.info,
        count=before.info.count + count + after.info.count,
        constant_rate=first.info.constant_rate and second.info.constant_rate,
        loops=False,
        # A still has no repeats to protect, so it leaves the choice to the other clip.
        measured=any(side.info.measured and side.info.count > 1 for side in (first, second)),
    )
    # The engine is shown a still once, however long it is held, so that it may set it moving.
    leaving = before.iter_with_progress("Reading", runner.progress)
    tail, lag = deque(leaving, 1) if stills[0] else leaving, 1 if any(stills) else count + 1
    seam = Seam.from_frames(tail, second.frames(), info, runner, lag)
    mode: SeamMode = "dissolve" if seam.unrelated else "auto"
    runner = runner.for_seams(mode, prefers_morph=True)
    seam.note_if_unrelated(runner, mode)
    request = seam.build_request(runner.engine.spec, make_even_positions(count))

    def frames() -> Iterator[TimedFrame]:
        yield from before.frames()
        yield from runner.submit(request, rate)
        yield from shift_frames(after.frames(), seam.start + count / rate)

    first_edits = trim_edits(first.edits, Fraction(0), seam.start)
    return VideoStream(info, frames, [*first_edits, make_silent_edit(count / rate), *second.edits])


def _is_still(stream: VideoStream) -> bool:
    """Return whether a stream has just one frame. Its count is only an estimate."""
    return stream.info.count <= 1 and len(list(islice(stream.frames(), 2))) == 1


def _hold_still(still: VideoStream, count: int) -> VideoStream:
    """Return a stream of one frame, shown for `count` steps."""
    rate = still.info.rate

    def frames() -> Iterator[TimedFrame]:
        timed = replace(next(still.frames()), duration=1 / rate)
        yield timed
        yield from hold_frame(timed.frame, make_even_targets(1 / rate, count - 1, rate))

    return VideoStream(replace(still.info, count=count), frames, still.edits)


def conform_streams(
    first: VideoStream,
    second: VideoStream,
    runner: EngineRunner,
    load_default: Callable[[], EngineRunner] | None = None,
) -> tuple[VideoStream, VideoStream]:
    """Return both streams, with the second converted to the first's size, format, colours and rate.

    If only the second has a real frame rate, as when a still leads into a video, both take that.
    `load_default` gives the model that retimes, if the runner's makes frames only on a grid.
    """
    _check_compatible(first, second)
    if second.info.has_timestamps and not first.info.has_timestamps:
        first = first.with_rate(second.info.rate)
    source, target = second.info, first.info
    second = _match_frames(second, target, runner.note)
    first, second = _match_display(first, second, get_effective_profile(source), runner.note)
    if not source.has_timestamps or source.count == 1:
        second = second.with_rate(target.rate)
    elif source.rate != target.rate:
        runner.note(
            f"The second clip was retimed from {float(source.rate):.5g} fps to the first's"
            f" {float(target.rate):.5g}; the frames made for that count as new, along with the"
            " bridge's own."
        )
        if load_default and runner.engine.spec.grid_steps:
            runner.note(
                f"The model default retimed it, since {runner.model} makes no frames between steps."
            )
            runner = load_default()
        second = retime(second, runner, target.rate, Fraction(1))
    return first, second


def _check_compatible(first: VideoStream, second: VideoStream) -> None:
    """Raise InputError if converting the second clip would change what its values mean."""
    formats = first.info.format, second.info.format
    both_float = all(fmt.dtype.kind == "f" for fmt in formats)
    if any(map(is_array_only, formats)) and not both_float and formats[0].dtype != formats[1].dtype:
        raise InputError(
            f"the clips hold {formats[0].dtype} and {formats[1].dtype} values, which may not share"
            " a scale; save both as one type first"
        )
    if any(fmt.colour == "bands" for fmt in formats):
        one, other = (len(next(stream.frames()).frame.planes) for stream in (first, second))
        if one != other:
            raise InputError(f"the clips have {one} and {other} channels; they need the same")
    transfers = [HDR_TRANSFERS.get(fmt.transfer, "SDR") for fmt in formats]
    if transfers[0] != transfers[1]:
        kinds = " and ".join(transfers)
        raise InputError(f"the clips are {kinds} video; tone map one to the other first")


def _match_frames(second: VideoStream, target: VideoInfo, note: Note) -> VideoStream:
    """Convert the second clip to the size and pixel format of `target`, and note what it loses."""
    source = second.info
    same_shape = (source.size, source.pixel_aspect) == (target.size, target.pixel_aspect)
    if not same_shape:
        old_size, new_size = ("{}x{}".format(*info.size) for info in (source, target))
        note(f"The second clip was fitted from {old_size} to the first's {new_size}.")
    losses = {
        "colour": target.format.colour == "grey" and source.format.colour != "grey",
        "transparency": source.format.alpha and not target.format.alpha,
        "bit depth": source.format.depth > target.format.depth,
    }
    if lost := " and ".join(name for name, is_lost in losses.items() if is_lost):
        note(f"The second clip loses its {lost} to match the first.")
    if same_shape and source.format == target.format:
        return second
    info = replace(source, size=target.size, pixel_aspect=target.pixel_aspect, format=target.format)
    return second.map_frames(info, lambda frame: _letterbox(frame, source, target))


def _letterbox(frame: Frame, source: VideoInfo, target: VideoInfo) -> Frame:
    """Scale a frame to fit `target` without distortion, and pad it with black bars."""
    width, height = source.size[0] * source.pixel_aspect / target.pixel_aspect, source.size[1]
    target_width, target_height = target.size
    scale = min(target_width / width, Fraction(target_height, height))
    # Bars are a multiple of 4 pixels, to hold whole chroma samples. The picture takes up the rest.
    left = (target_width - width * scale) // 8 * 4
    top = (target_height - height * scale) // 8 * 4
    picture = convert(frame, target.format, (target_width - 2 * left, target_height - 2 * top))
    return add_bars(picture, left, top) if left or top else picture


def _match_display(
    first: VideoStream, second: VideoStream, profile: bytes | None, note: Note
) -> tuple[VideoStream, VideoStream]:
    """Convert the second clip from its ICC `profile` to the first's, and merge display metadata."""
    display, other = first.info.display, second.info.display
    if (other.projection, other.stereo) != (display.projection, display.stereo):
        note("The clips differ in 360-degree projection or stereo layout; the first's is used.")
    target = get_effective_profile(first.info)
    if not is_measured(first.info.format) and not are_equivalent(profile, target):
        note("The second clip's colours were converted to the first's colour profile.")
        second = second.map_frames(second.info, lambda f: convert_profile(f, profile, target))
    display = replace(display, dropped=display.dropped | other.dropped)
    return replace(first, info=replace(first.info, display=display)), second
