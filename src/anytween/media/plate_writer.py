"""Writing sequences of EXR and DPX files: choosing their depth, and converting frames to it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np

from anytween.conversion import HDR_TRANSFERS, convert
from anytween.errors import OptionError, format_option
from anytween.frame import Frame
from anytween.media import linear_light, plates
from anytween.media.codec_names import simplify_name
from anytween.media.conform import (
    WriteRequest,
    conform_display,
    conform_frames,
    make_lossless_error,
)
from anytween.media.icc import WIDE_GAMUTS
from anytween.media.image_writer import write_images
from anytween.progress import Note


def write_exr(request: WriteRequest) -> None:
    """Write EXRs. Floats keep their values, and display-referred levels become linear light."""
    old, lossless, note = request.info.format, request.options.lossless, request.note
    plate = plates.get_plate_codec(request.info)
    fits_half = (old.depth <= 10 or bool(plate and plate.profile == "half")) and not lossless
    is_half = (
        _choose_variant(request, ("half", "float"), "half" if fits_half else "float") == "half"
    )
    if lossless and (is_half or old.dtype != np.float32):
        raise make_lossless_error(old, "exr-half" if is_half else request.fmt.name)
    request = conform_display(request, lossless)
    info = request.info
    frames: Iterator[Frame] = (timed.frame for timed in request.frames)
    is_log = bool(plate and plate.is_log)
    if old.dtype.kind == "f" or is_log:
        frames = (convert(frame, linear_light.to_float_format(info.format)) for frame in frames)
    else:
        frames = map(linear_light.linearize, frames)
        if (curve := linear_light.name_curve(info.format)) != "linear":
            note(f"Levels become linear light in .exr, from the {curve} curve, with white at 1.")
    if is_log:
        note("The log values stay log in .exr, from 0 to 1, since a DPX does not name its curve.")
    if old.depth > 32:
        note(f"The depth falls from {old.depth} to 32 bits in .exr; .tif keeps it.")
    if is_half:
        frames = _note_overflow(frames, note)
    write_images(request, frames, lambda frame: plates.encode_exr(frame, info, is_half))


def write_dpx(request: WriteRequest) -> None:
    """Write full-range RGB DPXs of the fewest bits that hold the frames: 10, 12 or 16."""
    request = conform_display(request, request.options.lossless)
    old = request.info.format
    enough = 16 if old.alpha or old.depth > 12 else 12 if old.depth > 10 else 10
    depth = int(_choose_variant(request, ("10", "12", "16"), str(enough)))
    new = replace(
        linear_light.to_float_format(old),
        colour="rgb",
        dtype=np.dtype(np.uint16),
        depth=depth,
        alpha=old.alpha and depth == 16,
    )
    if old.primaries in WIDE_GAMUTS and old.transfer not in HDR_TRANSFERS:
        request.note("The wide primaries are not recorded in .dpx; they are in .exr and .mov.")
    target = replace(request.info, format=new)
    frames = (timed.frame for timed in conform_frames(request, target))
    write_images(request, frames, lambda frame: plates.encode_dpx(frame, target))


def _choose_variant(request: WriteRequest, variants: Collection[str], default: str) -> str:
    """Return the variant that the codec option names, as "half" in exr-half, or the default."""
    kind = request.fmt.name.removeprefix(".")
    variant = simplify_name(request.options.codec or "").removeprefix(kind) or default
    if variant not in variants:
        names = " or ".join(f"{kind}-{each}" for each in variants)
        raise OptionError(f"{format_option('codec')} must be {names} for {request.fmt.name}")
    return variant


def _note_overflow(frames: Iterable[Frame], note: Note) -> Iterator[Frame]:
    """Pass frames on, and note if they have finite values that half floats cannot reach."""
    for frame in frames:
        if any(np.isfinite(p[np.abs(p) > plates.MAX_HALF]).any() for p in frame.planes):
            option = format_option("codec", "exr-float")
            note(f"Half floats clip values beyond {plates.MAX_HALF:,}; {option} keeps them.")
        yield frame
