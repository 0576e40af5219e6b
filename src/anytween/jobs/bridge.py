"""Two clips or stills, joined by new frames."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from anytween.conversion import HDR_TRANSFERS, Side, add_bars, convert, is_measured, is_numbers
from anytween.errors import InputError, format_option
from anytween.frame import Frame
from anytween.jobs.retime import retime
from anytween.jobs.runner import EngineRunner, shift_frames
from anytween.jobs.shots import Seam, evenly
from anytween.jobs.stream import VideoStream, silence, trim_edits
from anytween.media.icc import are_equivalent, convert_profile, effective_profile
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo

# Two clips or stills, joined by new frames.


def bridge(first: VideoStream, second: VideoStream, maker: EngineRunner, count: int) -> VideoStream:
    """`first`, `count` new frames, and `second`, which has the same size, format and rate."""
    rate = first.info.rate
    video = replace(
        first.info,
        count=first.info.count + count + second.info.count,
        constant_rate=first.info.constant_rate and second.info.constant_rate,
        loops=False,
        # A still has no repeats to protect, so it leaves the choice to the other clip.
        measured=any(side.info.measured and side.info.count > 1 for side in (first, second)),
    )
    seam = Seam.between(
        first.iter_with_progress("Reading", maker.progress), second.frames(), video, maker
    )

    def frames() -> Iterator[TimedFrame]:
        yield from first.frames()
        yield from maker.submit(seam.request(maker, evenly(count)), rate)
        yield from shift_frames(second.frames(), seam.start + count / rate)

    edits = [
        *trim_edits(first.edits, Fraction(0), seam.start),
        silence(count / rate),
        *second.edits,
    ]
    return VideoStream(video, frames, edits)


# Making one clip's frames fit another's.


def resize_stream(reel: VideoStream, size: tuple[int, int] | Side, note: Note) -> VideoStream:
    own = reel.info
    if isinstance(size, Side):
        size = size(own.size, own.pixel_aspect, even=own.format.subsampling != (1, 1))
    else:
        width, height = size
        unstretched = width * own.size[1] / (own.size[0] * own.pixel_aspect)
        if abs(height - unstretched) > max(2, height / 50):  # more than rounding
            note(
                f"The picture was stretched to {width}x{height}; {format_option('size', width)} keeps its shape."
            )
    video = replace(own, size=size, pixel_aspect=Fraction(1))
    return reel.map_frames(video, lambda frame: convert(frame, video.format, size))


def conform_streams(
    first: VideoStream, second: VideoStream, maker: EngineRunner
) -> tuple[VideoStream, VideoStream]:
    """The second clip conformed to the first, except that images take the rate of a video."""
    _refuse_unlike(first, second)
    if second.info.has_timestamps and not first.info.has_timestamps:
        first = first.with_rate(second.info.rate)
    like, own = first.info, second.info
    if (own.size, own.pixel_aspect) != (like.size, like.pixel_aspect):
        sizes = ("{}x{}".format(*video.size) for video in (own, like))
        maker.note("The second clip was fitted from {} to the first's {}.".format(*sizes))
    losses = {
        "colour": like.format.colour == "grey" != own.format.colour,
        "transparency": own.format.alpha > like.format.alpha,
        "bit depth": own.format.depth > like.format.depth,
    }
    if lost := " and ".join(name for name, loses in losses.items() if loses):
        maker.note(f"The second clip loses its {lost} to match the first.")
    if (own.size, own.pixel_aspect, own.format) != (like.size, like.pixel_aspect, like.format):
        video = replace(own, size=like.size, pixel_aspect=like.pixel_aspect, format=like.format)
        second = second.map_frames(video, lambda frame: _fitted(frame, own, like))
    first, second = _match_display(first, second, effective_profile(own), maker.note)
    if not own.has_timestamps or own.count == 1:
        second = second.with_rate(like.rate)
    elif own.rate != like.rate:
        rates = (f"{float(video.rate):.5g}" for video in (own, like))
        maker.note(
            "The second clip was retimed from {} fps to the first's {}; the frames made for that"
            " count as new, along with the bridge's own.".format(*rates)
        )
        second = retime(second, maker, like.rate, Fraction(1))
    return first, second


def _match_display(
    first: VideoStream, second: VideoStream, profile: bytes | None, note: Note
) -> tuple[VideoStream, VideoStream]:
    """Convert the second clip from `profile` to the first's, whose display the result has."""
    like, own = first.info.display, second.info.display
    if (own.projection, own.stereo) != (like.projection, like.stereo):
        note("The clips differ in 360-degree projection or stereo layout; the first's is used.")
    target = effective_profile(first.info)
    if not is_measured(first.info.format) and not are_equivalent(profile, target):
        note("The second clip's colours were converted to the first's colour profile.")
        second = second.map_frames(
            second.info, lambda frame: convert_profile(frame, profile, target)
        )
    display = replace(like, dropped=like.dropped | own.dropped)
    return replace(first, info=replace(first.info, display=display)), second


def _refuse_unlike(first: VideoStream, second: VideoStream) -> None:
    """Raise if conforming would change what the second clip's values mean."""
    forms = first.info.format, second.info.format
    floats = all(form.dtype.kind == "f" for form in forms)
    if any(map(is_numbers, forms)) and not floats and forms[0].dtype != forms[1].dtype:
        raise InputError(
            f"the clips hold {forms[0].dtype} and {forms[1].dtype} values, which may not share a"
            " scale; save both as one type first"
        )
    if any(form.colour == "bands" for form in forms):
        ours, theirs = (len(next(reel.frames()).frame.planes) for reel in (first, second))
        if ours != theirs:
            raise InputError(f"the clips have {ours} and {theirs} channels; they need the same")
    one, other = (HDR_TRANSFERS.get(form.transfer, "SDR") for form in forms)
    if one != other:
        raise InputError(f"the clips are {one} and {other} video; tone map one to the other first")


def _fitted(frame: Frame, own: VideoInfo, like: VideoInfo) -> Frame:
    """As large as it can be without distortion, between black bars."""
    shape = own.size[0] * own.pixel_aspect / like.pixel_aspect, Fraction(own.size[1])
    scale = min(room / side for room, side in zip(like.size, shape, strict=True))
    # Bars are whole chroma samples wide, and the slivers that are left over are not worth one.
    left, top = (
        (room - side * scale) // 8 * 4 for room, side in zip(like.size, shape, strict=True)
    )
    picture = convert(frame, like.format, (like.size[0] - 2 * left, like.size[1] - 2 * top))
    return add_bars(picture, left, top) if left or top else picture
