"""Making one clip's frames fit another's."""

from dataclasses import replace
from fractions import Fraction

from anytween.api.values import Side
from anytween.conversion import HDR_TRANSFERS, convert, is_measured, is_numbers, with_bars
from anytween.errors import InputError
from anytween.frame import Frame
from anytween.jobs.reel import Reel
from anytween.jobs.requests import Maker
from anytween.jobs.retime import retime
from anytween.media.profiles import are_equivalent, convert_profile, effective_profile
from anytween.timeline import Note, Video


def resized(reel: Reel, size: tuple[int, int] | Side, note: Note) -> Reel:
    own = reel.video
    if isinstance(size, Side):
        size = size(own.size, own.pixel_aspect, even=own.format.subsampling != (1, 1))
    else:
        width, height = size
        unstretched = width * own.size[1] / (own.size[0] * own.pixel_aspect)
        if abs(height - unstretched) > max(2, height / 50):  # more than rounding
            note(f"The picture was stretched to {width}x{height}; --size {width} keeps its shape.")
    video = replace(own, size=size, pixel_aspect=Fraction(1))
    return reel.mapped(video, lambda frame: convert(frame, video.format, size))


def matched(first: Reel, second: Reel, maker: Maker) -> tuple[Reel, Reel]:
    """The second clip conformed to the first, except that images take the rate of a video."""
    _refuse_unlike(first, second)
    if second.video.clocked and not first.video.clocked:
        first = first.clocked(second.video.rate)
    like, own = first.video, second.video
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
        second = second.mapped(video, lambda frame: _fitted(frame, own, like))
    first, second = _match_display(first, second, effective_profile(own), maker.note)
    if not own.clocked or own.count == 1:
        second = second.clocked(like.rate)
    elif own.rate != like.rate:
        rates = (f"{float(video.rate):.5g}" for video in (own, like))
        maker.note(
            "The second clip was retimed from {} fps to the first's {}; the frames made for that"
            " count as new, along with the bridge's own.".format(*rates)
        )
        second = retime(second, maker, like.rate, Fraction(1))
    return first, second


def _match_display(
    first: Reel, second: Reel, profile: bytes | None, note: Note
) -> tuple[Reel, Reel]:
    """Convert the second clip from `profile` to the first's, whose display the result has."""
    like, own = first.video.display, second.video.display
    if (own.projection, own.stereo) != (like.projection, like.stereo):
        note("The clips differ in 360-degree projection or stereo layout; the first's is used.")
    target = effective_profile(first.video)
    if not is_measured(first.video.format) and not are_equivalent(profile, target):
        note("The second clip's colours were converted to the first's colour profile.")
        second = second.mapped(second.video, lambda frame: convert_profile(frame, profile, target))
    display = replace(like, dropped=like.dropped | own.dropped)
    return replace(first, video=replace(first.video, display=display)), second


def _refuse_unlike(first: Reel, second: Reel) -> None:
    """Raise if conforming would change what the second clip's values mean."""
    forms = first.video.format, second.video.format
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


def _fitted(frame: Frame, own: Video, like: Video) -> Frame:
    """As large as it can be without distortion, between black bars."""
    shape = own.size[0] * own.pixel_aspect / like.pixel_aspect, Fraction(own.size[1])
    scale = min(room / side for room, side in zip(like.size, shape, strict=True))
    # Bars are whole chroma samples wide, and the slivers that are left over are not worth one.
    left, top = (
        (room - side * scale) // 8 * 4 for room, side in zip(like.size, shape, strict=True)
    )
    picture = convert(frame, like.format, (like.size[0] - 2 * left, like.size[1] - 2 * top))
    return with_bars(picture, left, top) if left or top else picture
