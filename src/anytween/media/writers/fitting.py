"""Fitting frames to what an output can hold, and saying what that costs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from anytween.conversion import convert, is_measured, is_numbers
from anytween.errors import OutputError
from anytween.frame import UNSPECIFIED, Format
from anytween.media.pixels import CHROMA, dtype_for
from anytween.timeline import Note, Shown, Video


def as_image(form: Format, depth: int = 16) -> Format:
    """The nearest grey or RGB format of 8 or 16 bits, and of no more than `depth`."""
    depth = 8 if form.depth <= 8 else depth
    return replace(
        form,
        colour="grey" if form.colour == "grey" else "rgb",
        dtype=dtype_for(depth),
        depth=depth,
        subsampling=(1, 1),
        full_range=True,
        matrix=UNSPECIFIED,
    )


def is_exact(old: Format, new: Format) -> bool:
    """Whether the old samples can be had back from the new ones."""
    if is_numbers(old):
        return old == new
    return (
        (new.colour == old.colour or (old.colour, new.colour) == ("grey", "rgb"))
        and (new.subsampling, new.full_range) == (old.subsampling, old.full_range)
        and new.depth >= old.depth
        and new.alpha >= old.alpha
    )


def refuse_measured(form: Format, holder: str) -> None:
    """Raise if showing the values as a picture would need a scale that nobody chose."""
    if is_measured(form):
        kind = "bands of measurements" if form.colour == "bands" else f"{form.dtype} values"
        raise OutputError(f"{holder} cannot hold {kind}; .tif and .npy can")


def inexact(form: Format, holder: str) -> OutputError:
    """The refusal of `--lossless`."""
    colour = "grey" if form.colour == "grey" else form.colour.upper()
    kind = f"{form.depth}-bit {colour}{' with alpha' if form.alpha else ''}"
    keeper = ".tif" if is_numbers(form) or (form.colour == "grey" and form.alpha) else ".mkv"
    if form.subsampling not in CHROMA:  # 4:1:1 on its side
        keeper = "no format"
    return OutputError(f"{holder} cannot hold these frames ({kind}) exactly; {keeper} can")


def fitted(
    frames: Iterable[Shown], video: Video, target: Video, holder: str, lossless: bool, note: Note
) -> Iterator[Shown]:
    """Frames in the target's format and size. Losses are reported before any frame is read."""
    old, new = video.format, target.format
    if lossless and not is_exact(old, new):
        raise inexact(old, holder)
    if old.alpha and not new.alpha:
        note(f"Transparency (alpha) becomes black in {holder}; .mov and .webm keep it.")
    quantised = old.dtype.kind == "f" and new.dtype.kind != "f"
    if quantised:
        note(f"Floats from 0 to 1 become {new.depth}-bit levels in {holder}; .tif keeps them.")
    elif new.depth < old.depth:
        keeper = ".mkv with --lossless" if old.colour == "yuv" else ".tif"
        note(
            f"The depth falls from {old.depth} to {new.depth} bits in {holder}; {keeper} keeps it."
        )
    if target.size != video.size:
        width, height = target.size
        note(f"Pixels are made square, at {width}x{height}, in {holder}; .mp4 keeps their aspect.")
    elif target.pixel_aspect != video.pixel_aspect:
        note(
            f"The pixel aspect of {video.pixel_aspect} is not recorded in {holder}; it is in .mp4."
        )
    if quantised:
        frames = _watched(frames, holder, note)
    return (replace(one, frame=convert(one.frame, new, target.size)) for one in frames)


def with_square_pixels(video: Video, resize: bool) -> Video:
    """For outputs with no pixel aspect: stretched to look the same, or else just relabelled."""
    width, height = video.size
    if resize and video.pixel_aspect != 1:
        width = max(2, 2 * round(width * video.pixel_aspect / 2))
    return replace(video, size=(width, height), pixel_aspect=Fraction(1))


def _watched(frames: Iterable[Shown], holder: str, note: Note) -> Iterator[Shown]:
    """Float frames, with a note at the first value that will be clipped."""
    clipped = False
    for index, shown in enumerate(frames):
        if not clipped:
            values = shown.frame.to_array()
            outside = np.mean((values < -0.002) | (values > 1.002))
            if outside > 0.5 and index == 0:
                raise OutputError(
                    f"{holder} would clip most values, which are outside 0 to 1; use .tif or .npy"
                )
            if outside or np.isnan(values).any():
                clipped = True
                note("Values outside 0 to 1 are clipped, and NaN is black; .tif keeps them.")
        yield shown
