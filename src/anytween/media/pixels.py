"""Converting between PyAV's frames and pixel formats and ours, and running FFmpeg's filters."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from typing import Any, Literal, cast

import av
import numpy as np
from av.filter import Graph
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Interpolation
from numpy.typing import NDArray

from anytween.frame import UNSPECIFIED, Frame, PixelFormat, Plane

Filter = tuple[str, str]  # an FFmpeg filter's name and its arguments

# By the horizontal and vertical subsampling.
CHROMA_NAMES = {
    (1, 1): "444",
    (2, 1): "422",
    (2, 2): "420",
    (1, 2): "440",
    (4, 1): "411",
    (4, 4): "410",
}
MIN_DEINTERLACED_SIDE_PIXELS = 8
# The formats whose planes can be viewed as arrays without conversion.
_PLANAR_NAME = re.compile(r"(yuv[aj]?4\d\dp|gbra?p|gray|ya)(f?\d+)?([lb]e)?")
_SWSCALE_FLAGS = (
    Interpolation.BICUBIC
    | Interpolation.ACCURATE_RND
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.FULL_CHR_H_INP
)
_RESERVED_COLOUR_CODES = (0, 3)  # of H.273, which encoders refuse
_PALETTE_SHIFTS = (16, 8, 0, 24)  # of red, green, blue and alpha in a palette's entry


def from_av(av_frame: av.VideoFrame) -> Frame:
    """Return a decoded frame with its own depth, subsampling and colour tags.

    A planar frame is not copied. A packed one is made planar, and a paletted one RGB.
    """
    name = av_frame.format.name
    fmt = parse_pixel_format(name)
    if fmt.colour != "rgb" and av_frame.color_range != ColorRange.UNSPECIFIED:
        fmt = replace(fmt, full_range=av_frame.color_range == ColorRange.JPEG)
    fmt = replace(
        fmt,
        full_range=fmt.full_range or name.startswith("yuvj"),
        matrix=_drop_reserved(av_frame.colorspace) if fmt.colour == "yuv" else UNSPECIFIED,
        primaries=_drop_reserved(av_frame.color_primaries),
        transfer=_drop_reserved(av_frame.color_trc),
    )
    if av_frame.format.has_palette:
        palette = _view_plane(av_frame.planes[1], "u4")[0]
        fmt = replace(fmt, alpha=bool(palette.min() >> 24 < 255))
        colours = palette[_view_plane(av_frame.planes[0], "u1")]
        shifts = _PALETTE_SHIFTS if fmt.alpha else _PALETTE_SHIFTS[:3]
        return Frame(tuple((colours >> shift).astype(np.uint8) for shift in shifts), fmt)
    if not _PLANAR_NAME.fullmatch(name):
        av_frame = _reformat(av_frame, get_planar_name(fmt))
    planes = _view_components(av_frame)
    return Frame(tuple(plane.astype(fmt.dtype, copy=False) for plane in planes), fmt)


def to_av(frame: Frame, name: str) -> av.VideoFrame:
    """Copy a frame, with its colour tags, into FFmpeg's pixel format `name`.

    That format must have the frame's components, depth and subsampling, but may be packed.
    """
    fmt = frame.format
    planar_name = name if _PLANAR_NAME.fullmatch(name) else get_planar_name(fmt)
    av_frame = av.VideoFrame(*frame.size, planar_name)
    for target, plane in zip(_view_components(av_frame), frame.planes, strict=True):
        target[:] = plane
    av_frame = _reformat(av_frame, name)
    set_colour_tags(av_frame, fmt)
    return av_frame


def parse_pixel_format(name: str) -> PixelFormat:
    """Return the planar format, with no colour tags, that holds FFmpeg's `name` without loss."""
    av_format = av.VideoFormat(name, 16, 16)
    components = av_format.components
    alpha = len(components) in (2, 4)
    colour: Literal["grey", "rgb", "yuv"] = "yuv" if len(components) > 2 else "grey"
    if av_format.is_rgb or av_format.has_palette or name.startswith("xyz"):
        colour = "rgb"
    if re.search(r"f(16|32)", name):
        return PixelFormat(colour, np.dtype(np.float32), 32, alpha)
    bits = av_format.bits_per_pixel if av_format.is_bayer else max(c.bits for c in components)
    depth = min(max(bits, 8), 16)
    subsampling = (16 // av_format.chroma_width(), 16 // av_format.chroma_height())
    return PixelFormat(
        colour, dtype_for_depth(depth), depth, alpha, subsampling, full_range=colour != "yuv"
    )


def dtype_for_depth(depth: int) -> np.dtype[Any]:
    """Return the smallest unsigned type that holds `depth` bits, up to 16."""
    return np.dtype(np.uint8 if depth <= 8 else np.uint16)


def get_planar_name(fmt: PixelFormat) -> str:
    """Return FFmpeg's name for an integer format. Its grey with alpha is always interleaved."""
    bits = f"{fmt.depth}le" if fmt.depth > 8 else ""
    alpha = "a" if fmt.alpha else ""
    if fmt.colour == "yuv":
        return f"yuv{alpha}{CHROMA_NAMES[fmt.subsampling]}p{bits}"
    if fmt.colour == "rgb":
        return f"gbr{alpha}p{bits}"
    return f"ya{bits or 8}" if fmt.alpha else f"gray{bits}"


def set_colour_tags(target: av.VideoFrame | av.VideoCodecContext, fmt: PixelFormat) -> None:
    """Set the matrix, range, primaries and transfer of a frame or an encoder to a format's."""
    target.colorspace = 0 if fmt.colour == "rgb" else fmt.matrix
    target.color_range = ColorRange.JPEG if fmt.full_range else ColorRange.MPEG
    target.color_primaries = fmt.primaries
    target.color_trc = fmt.transfer


def inherit_colour_tags(new: PixelFormat, old: PixelFormat) -> PixelFormat:
    """Return `new` with the old tags. Matrix and range carry over only within a colour model."""
    if new.colour == old.colour:
        new = replace(new, matrix=old.matrix, full_range=old.full_range)
    return replace(new, primaries=old.primaries, transfer=old.transfer)


def encode_av_png(av_frame: av.VideoFrame) -> bytes:
    """Return a frame, which must be in one of PNG's pixel formats, as a PNG file."""
    encoder = av.Codec("png", "w").create("video")
    encoder.width, encoder.height = av_frame.width, av_frame.height
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = av_frame.format.name, Fraction(1), 1
    encoder.options = {"compression_level": "3", "pred": "paeth"}
    return b"".join(map(bytes, encoder.encode(av_frame) + encoder.encode(None)))


def run_filters(
    av_frames: Iterator[av.VideoFrame], filters: Sequence[Filter]
) -> Iterator[av.VideoFrame]:
    """Pass frames of one size and format through a chain of filters. Their PTS is overwritten."""
    first = next(av_frames, None)
    if first is None:
        return
    colour_tags = f":colorspace={first.colorspace}:range={first.color_range}"
    graph = build_filter_graph(first, filters, colour_tags)
    for index, av_frame in enumerate(chain([first], av_frames, [None])):  # None flushes
        if av_frame is not None:
            av_frame.pts = index  # the filters need only an order
        graph.push(av_frame)
        while True:
            try:
                yield cast(av.VideoFrame, graph.pull())
            except (av.BlockingIOError, av.EOFError):
                break


def build_filter_graph(like: av.VideoFrame, filters: Sequence[Filter], extra: str = "") -> Graph:
    """Return a chain of filters for frames like this one. `extra` adds to its source's options."""
    options = f"video_size={like.width}x{like.height}:pix_fmt={like.format.name}:time_base=1/25"
    graph = Graph()
    steps = [("buffer", options + extra), *filters, ("buffersink", None)]
    graph.link_nodes(*(graph.add(name, arguments) for name, arguments in steps)).configure()
    return graph


def _reformat(av_frame: av.VideoFrame, name: str) -> av.VideoFrame:
    return av_frame.reformat(format=name, interpolation=_SWSCALE_FLAGS, threads=1)


def _drop_reserved(code: int) -> int:
    """Return an H.273 colour code, or UNSPECIFIED in place of a reserved one."""
    return UNSPECIFIED if code in _RESERVED_COLOUR_CODES else int(code)


def _view_components(av_frame: av.VideoFrame) -> list[Plane]:
    """Return writable views of a planar frame's components: YUV, RGB or grey, then alpha."""
    av_format = av_frame.format
    byte_order = ">" if av_format.is_big_endian else "<"
    kind = "f" if "f" in av_format.name else "u"
    dtype = f"{byte_order}{kind}{(av_format.components[0].bits + 7) // 8}"
    if av_format.name.startswith("ya"):
        interleaved = _view_plane(av_frame.planes[0], dtype, samples_per_pixel=2)
        return [interleaved[:, 0::2], interleaved[:, 1::2]]
    return [_view_plane(av_frame.planes[c.plane], dtype) for c in av_format.components]


def _view_plane(plane: VideoPlane, dtype: str, samples_per_pixel: int = 1) -> NDArray[Any]:
    """Return a (H, W * samples_per_pixel) view of a plane, without the padding of its lines."""
    shape = (plane.height, plane.width * samples_per_pixel)
    offset = max(0, -plane.line_size) * (plane.height - 1)  # a bottom-up frame steps backwards
    strides = (plane.line_size, np.dtype(dtype).itemsize)
    return np.ndarray(shape, dtype, cast(bytes, plane), offset, strides)
