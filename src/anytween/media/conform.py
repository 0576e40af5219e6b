"""What an output format can hold, and fitting frames and metadata to it with a note on each loss.

Every writer takes a `WriteRequest` and passes it through `conform_display`, for the ICC profile and
other display metadata, and then through `conform_frames`, for the pixel format and size.
`conform_to_images` does both for the formats that hold RGB or grey images.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from anytween.axes import Axes
from anytween.conversion import convert, is_array_only
from anytween.errors import OutputError, format_option
from anytween.frame import UNSPECIFIED, Frame, PixelFormat
from anytween.media.demux import Packet
from anytween.media.icc import (
    are_equivalent,
    convert_profile,
    get_colour_space,
    get_effective_profile,
)
from anytween.media.linear_light import apply_curve, is_linear_light
from anytween.media.pixels import CHROMA_NAMES, dtype_for_depth, get_planar_name, parse_pixel_format
from anytween.media.plates import find_primaries, get_plate_codec
from anytween.media.side_data import AMBIENT_VIEWING
from anytween.options import SaveOptions
from anytween.progress import Note
from anytween.timeline import Edit, TimedFrame, VideoInfo


@dataclass(frozen=True)
class OutputFormat:
    """One kind of output: its writer, and what it can hold. See `output_formats.OUTPUT_FORMATS`."""

    name: str  # as messages call it
    writer: Callable[["WriteRequest"], None]
    # Whether the default output keeps this suffix from its input. An animation that was made from
    # a still should not look like another still.
    inherited: Literal["always", "unless still", "never"] = "always"
    has_codecs: bool = False  # it is no video container, and yet takes the `codec` option

    # Video containers, which alone have other tracks. Encoders are in order of preference.
    muxer: str = ""  # FFmpeg's name
    encoders: tuple[str, ...] = ()
    lossless_encoders: tuple[str, ...] = ()
    fallback_encoders: tuple[str, ...] = ()  # for an FFmpeg that lacks the usual ones
    is_mp4_family: bool = False  # made of MP4's boxes, and not of Matroska's elements

    # Time
    has_rate: bool = True
    has_timestamps: bool = True  # each frame has its own time or delay
    max_fps: int = 0  # a higher rate is refused; 0 if there is no limit
    delay_unit_ms: int = 0  # what delays are rounded to; if it is not 0, the next two apply
    max_player_fps: int = 0  # players slow a higher rate down, so frames are dropped
    max_delay_ms: int = 0

    # Pixels and metadata
    is_rgb24: bool = False  # holds only 8-bit RGB, with or without alpha
    holds_numbers: bool = False  # signed and wide integers, floats and bands
    is_linear: bool = False  # holds linear light, in which HDR is kept
    holds_dataset: bool = False  # coordinates, attributes and packing
    holds_aspect: bool = False  # non-square pixels, whatever the codec
    holds_calibration: bool = False  # a TIFF's resolution and ImageJ's units
    holds_colour_tags: bool = False  # or leaves them to the user; others get them as a profile
    # What becomes of an ICC profile: stored, applied by converting to sRGB, or left out.
    icc: Literal["embed", "embed if lossless", "apply", "drop"] = "apply"
    stereo_modes: Collection[str] | None = ()  # None for all of them


# Encodes frames with an encoder of their own, so that its packets can follow any earlier ones.
Encode = Callable[[Iterator[TimedFrame]], Iterator[Packet]]
EncodeRuns = Callable[[Iterator[TimedFrame], Encode], Iterator[Packet]]


@dataclass(frozen=True)
class WriteRequest:
    """Everything that a writer is given."""

    path: Path
    fmt: OutputFormat
    info: VideoInfo
    frames: Iterable[TimedFrame]
    edits: Sequence[Edit]  # where the audio, subtitles and chapters come from
    options: SaveOptions
    note: Note
    # For a video: gives all the frames' packets, and calls `Encode` for each run of new ones.
    encode_runs: EncodeRuns = lambda frames, encode: encode(frames)


def conform_to_images(request: WriteRequest) -> tuple[VideoInfo, Iterator[TimedFrame]]:
    """Convert frames for an image format. Return the new `VideoInfo` and the frames.

    That is full-range RGB or grey of 8 or 16 bits with square pixels, or else untouched numbers.
    No-data gets its fill value back, unless the values were packed or the writer sees to that.
    """
    fmt, lossless = request.fmt, request.options.lossless
    request = conform_display(request, lossless)
    old = new = request.info.format
    if not (fmt.holds_numbers and is_array_only(old)):
        depth = 8 if fmt.is_rgb24 or old.depth <= 8 else 16
        new = replace(
            old,
            colour="grey" if old.colour == "grey" and not fmt.is_rgb24 else "rgb",
            dtype=dtype_for_depth(depth),
            depth=depth,
            subsampling=(1, 1),
            full_range=True,
            matrix=UNSPECIFIED,
        )
    target = replace(make_pixels_square(request.info, lossless), format=new)
    frames, encoding = conform_frames(request, target), target.encoding
    if fmt.holds_dataset or not encoding:
        return target, frames
    may_be_masked = target.measurement and target.measurement.declares_nodata
    is_stored = encoding.fills or (encoding.dtype == bool and not may_be_masked)
    if not fmt.holds_numbers or encoding.is_packed or not is_stored:
        return replace(target, encoding=None), frames
    dtype = np.dtype(np.uint8) if encoding.dtype == bool else encoding.dtype
    stored = replace(new, dtype=dtype, depth=8 * dtype.itemsize)
    frames = (
        replace(timed, frame=Frame(tuple(encoding.encode(timed.frame).view(dtype)), stored))
        for timed in frames
    )
    return replace(target, format=stored), frames


def find_axes(info: VideoInfo, frame: Frame) -> Axes:
    """Return the axes of an array of such frames: the input's, or else with channels last."""
    count = len(frame.planes)
    if info.axes and math.prod(info.axes.lengths) == count:
        return info.axes
    if count == 1:
        return Axes("TYX")
    return Axes("TYXC" if frame.format.colour == "bands" else "TYXS", (count,))


def extend_line(positions: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    """Interpolate coordinates at fractional indices. Beyond the ends, their mean step goes on."""
    inside, step = positions.clip(0, len(values) - 1), np.diff(values.astype(float)).mean()
    return np.asarray(np.interp(inside, range(len(values)), values) + (positions - inside) * step)


def conform_display(request: WriteRequest, keep_values: bool) -> WriteRequest:
    """Return the request with only the display metadata that its format records.

    Where an ICC profile cannot be embedded the frames are converted to sRGB, unless `keep_values`.
    So is linear light, where the format holds no floats.
    """
    fmt, note = request.fmt, request.note
    holds_floats = fmt.holds_numbers or fmt.is_linear
    if is_linear_light(request.info.format) and not (holds_floats or keep_values):
        request = _encode_linear_light(request)
    info = request.info
    display = info.display
    if display.dropped:
        note(f"Left out of the output: {'; '.join(sorted(display.dropped, key=str.lower))}.")
    if display.projection and not fmt.muxer:
        note(f"The 360-degree projection is not recorded in {fmt.name}; it is in .mp4 and .mkv.")
        display = replace(display, projection=None)
    if display.stereo and fmt.stereo_modes is not None and display.stereo not in fmt.stereo_modes:
        note(f"The stereo layout ({display.stereo}) is not recorded in {fmt.name}; it is in .mkv.")
        display = replace(display, stereo=None)
    if AMBIENT_VIEWING in dict(info.hdr) and not fmt.is_mp4_family:
        note(f"The HDR ambient viewing data is not recorded in {fmt.name}; it is in .mp4 and .mov.")

    profile = display.icc_profile if fmt.holds_colour_tags else get_effective_profile(info)
    embed = fmt.icc == "embed" or (fmt.icc == "embed if lossless" and keep_values)
    if profile and fmt.is_rgb24 and get_colour_space(profile) == "GRAY":
        embed = False
    info = replace(info, display=replace(display, icc_profile=profile if embed else None))
    if profile is None or embed or are_equivalent(profile, None):
        return replace(request, info=info)
    if keep_values or fmt.icc == "drop":
        note(
            f"The ICC profile is not recorded in {fmt.name} and the values are unchanged, so"
            " colours will look different; .png and .tif keep it."
        )
        return replace(request, info=info)
    origin = "the ICC profile" if display.icc_profile else "their colour space"
    note(
        f"Colours are converted from {origin} to sRGB in {fmt.name};"
        " .png and .tif keep them as they are."
    )
    srgb = replace(info.format, primaries=UNSPECIFIED, transfer=UNSPECIFIED)
    frames = (
        replace(timed, frame=Frame(convert_profile(timed.frame, profile, None).planes, srgb))
        for timed in request.frames
    )
    return replace(request, info=replace(info, format=srgb), frames=frames)


def _encode_linear_light(request: WriteRequest) -> WriteRequest:
    """Give an EXR's linear light the curve that a display expects, or it would look dark."""
    info, name, plate = request.info, request.fmt.name, get_plate_codec(request.info)
    request.note(f"Linear light gets the sRGB curve in {name}, and no tone mapping; .exr keeps it.")
    if plate and plate.chromaticities and find_primaries(plate.chromaticities) is None:
        request.note(f"The EXR's primaries are not converted, so colours look different in {name}.")
    frames = (replace(timed, frame=apply_curve(timed.frame)) for timed in request.frames)
    info = replace(info, format=replace(info.format, transfer=UNSPECIFIED))
    return replace(request, info=info, frames=frames)


def conform_frames(request: WriteRequest, target: VideoInfo) -> Iterator[TimedFrame]:
    """Return the frames in the target's pixel format and size.

    Losses are noted, or refused if the output must be lossless, before any frame is read.
    """
    info, frames, name, note = request.info, request.frames, request.fmt.name, request.note
    old, new = info.format, target.format
    if request.options.lossless and not is_exact(old, new):
        raise make_lossless_error(old, name)
    if old.alpha and not new.alpha:
        note(f"Transparency (alpha) becomes black in {name}; .mov and .webm keep it.")
    if old.dtype.kind == "f" and new.dtype.kind != "f":
        note(f"Floats from 0 to 1 become {new.depth}-bit levels in {name}; .tif keeps them.")
        frames = _note_clipping(frames, name, note)
    elif new.depth < old.depth:
        better = f".mkv with {format_option('lossless', True)}" if old.colour == "yuv" else ".tif"
        note(f"The depth falls from {old.depth} to {new.depth} bits in {name}; {better} keeps it.")
    if target.size != info.size:
        width, height = target.size
        note(f"Pixels are made square, at {width}x{height}, in {name}; .mp4 keeps their aspect.")
    elif target.pixel_aspect != info.pixel_aspect:
        note(f"The pixel aspect of {info.pixel_aspect} is not recorded in {name}; it is in .mp4.")
    return (replace(timed, frame=convert(timed.frame, new, target.size)) for timed in frames)


def _note_clipping(frames: Iterable[TimedFrame], name: str, note: Note) -> Iterator[TimedFrame]:
    """Pass float frames on, and note the first clipped value. Raise if most of frame 0 would be."""
    is_noted = False
    for timed in frames:
        if not is_noted:
            values = timed.frame.to_array()
            share_outside = np.mean((values < -0.002) | (values > 1.002))
            if share_outside > 0.5 and timed.time == 0:
                raise OutputError(
                    f"{name} would clip most values, which are outside 0 to 1; use .tif or .npy"
                )
            if share_outside or np.isnan(values).any():
                is_noted = True
                note("Values outside 0 to 1 are clipped, and NaN is black; .tif keeps them.")
        yield timed


def make_pixels_square(info: VideoInfo, lossless: bool) -> VideoInfo:
    """Return `info` stretched to look the same with square pixels, or if `lossless` relabelled."""
    width, height = info.size
    if not lossless and info.pixel_aspect != 1:
        width = max(2, 2 * round(width * info.pixel_aspect / 2))
    return replace(info, size=(width, height), pixel_aspect=Fraction(1))


def choose_pix_fmt(wanted: PixelFormat, pix_fmts: Iterable[str]) -> str:
    """Return the one of FFmpeg's pixel formats that loses least of `wanted`, and wastes least."""

    def cost(pix_fmt: str) -> tuple[int, ...]:
        offered = parse_pixel_format(pix_fmt)
        steps = list(zip(wanted.subsampling, offered.subsampling, strict=True))
        return (
            # What is lost, the gravest first.
            offered.colour == "grey" and wanted.colour != "grey",
            offered.alpha < wanted.alpha,
            max(0, wanted.depth - offered.depth),
            offered.colour != wanted.colour,
            offered.colour != "rgb" and wanted.colour == "grey",
            sum(new > old for old, new in steps),
            # What is wasted, or unusual.
            offered.alpha > wanted.alpha,
            offered.depth,
            offered.subsampling not in (wanted.subsampling, (1, 1), (2, 1)),
            sum(old // new for old, new in steps),
            pix_fmt != get_planar_name(offered),
        )

    return min(pix_fmts, key=cost)


def is_exact(old: PixelFormat, new: PixelFormat) -> bool:
    """Whether samples in the old pixel format can be recovered from the new one."""
    if is_array_only(old):
        return old == new
    return (
        (new.colour == old.colour or (old.colour, new.colour) == ("grey", "rgb"))
        and (new.subsampling, new.full_range) == (old.subsampling, old.full_range)
        and new.depth >= old.depth
        and new.alpha >= old.alpha
    )


def make_lossless_error(pixel_format: PixelFormat, name: str) -> OutputError:
    """Return the error which says that the output called `name` cannot be lossless."""
    is_grey = pixel_format.colour == "grey"
    colour = "grey" if is_grey else pixel_format.colour.upper()
    kind = f"{pixel_format.depth}-bit {colour}{' with alpha' if pixel_format.alpha else ''}"
    better = ".tif" if is_array_only(pixel_format) or (is_grey and pixel_format.alpha) else ".mkv"
    if pixel_format.subsampling not in CHROMA_NAMES:  # 4:1:1 that was rotated
        better = "no format"
    return OutputError(f"{name} cannot hold these frames ({kind}) exactly; {better} can")
