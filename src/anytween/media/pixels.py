"""FFmpeg's frames and pixel formats as ours, and back."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from typing import Any, Literal, TypeVar, cast

import av
import numpy as np
from av.filter import Graph
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange, Interpolation
from numpy.typing import NDArray

from anytween.frame import UNSPECIFIED, Frame, PixelFormat, Plane

# FFmpeg's frames and pixel formats as ours, and back.

CHROMA = {(1, 1): "444", (2, 1): "422", (2, 2): "420", (1, 2): "440", (4, 1): "411", (4, 4): "410"}
_PLANAR = re.compile(r"(yuv[aj]?4\d\dp|gbra?p|gray|ya)(f?\d+)?([lb]e)?")
_ACCURATE = (
    Interpolation.BICUBIC
    | Interpolation.ACCURATE_RND
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.FULL_CHR_H_INP
)
_RESERVED = (0, 3)  # H.273 codes that encoders refuse


def layout_of(name: str) -> PixelFormat:
    """The untagged planar format that holds the pixel format `name` without loss."""
    pixels = av.VideoFormat(name, 16, 16)
    parts = pixels.components
    alpha = len(parts) in (2, 4)
    colour: Literal["grey", "rgb", "yuv"] = "yuv" if len(parts) > 2 else "grey"
    if pixels.is_rgb or pixels.has_palette or name.startswith("xyz"):
        colour = "rgb"
    if re.search(r"f(16|32)", name):
        return PixelFormat(colour, np.dtype(np.float32), 32, alpha)
    bits = pixels.bits_per_pixel if pixels.is_bayer else max(part.bits for part in parts)
    depth = min(max(bits, 8), 16)
    subsampling = (16 // pixels.chroma_width(), 16 // pixels.chroma_height())
    return PixelFormat(
        colour, dtype_for(depth), depth, alpha, subsampling, full_range=colour != "yuv"
    )


def dtype_for(depth: int) -> np.dtype[Any]:
    """The smallest unsigned type with `depth` bits."""
    return np.dtype(np.uint8 if depth <= 8 else np.uint16)


def planar_name(form: PixelFormat) -> str:
    """FFmpeg's name for an integer format. Grey with alpha exists only interleaved."""
    bits = f"{form.depth}le" if form.depth > 8 else ""
    alpha = "a" if form.alpha else ""
    if form.colour == "yuv":
        return f"yuv{alpha}{CHROMA[form.subsampling]}p{bits}"
    if form.colour == "rgb":
        return f"gbr{alpha}p{bits}"
    return f"ya{bits or 8}" if form.alpha else f"gray{bits}"


def from_av(picture: av.VideoFrame) -> Frame:
    """A decoded picture as it is stored. Planar ones are not copied."""
    name = picture.format.name
    form = layout_of(name)
    if form.colour != "rgb" and picture.color_range != ColorRange.UNSPECIFIED:
        form = replace(form, full_range=picture.color_range == ColorRange.JPEG)
    form = replace(
        form,
        full_range=form.full_range or name.startswith("yuvj"),
        matrix=_known(picture.colorspace) if form.colour == "yuv" else UNSPECIFIED,
        primaries=_known(picture.color_primaries),
        transfer=_known(picture.color_trc),
    )
    if picture.format.has_palette:
        palette = _rows(picture.planes[1], "u4")[0]
        form = replace(form, alpha=bool(palette.min() >> 24 < 255))
        colours, bits = palette[_rows(picture.planes[0], "u1")], (16, 8, 0, 24)[: 3 + form.alpha]
        return Frame(tuple((colours >> bit).astype(np.uint8) for bit in bits), form)
    if not _PLANAR.fullmatch(name):
        picture = picture.reformat(format=planar_name(form), interpolation=_ACCURATE, threads=1)
    return Frame(tuple(plane.astype(form.dtype, copy=False) for plane in _planes(picture)), form)


def to_av(frame: Frame, name: str) -> av.VideoFrame:
    """A tagged picture in the pixel format `name`, whose layout must be the frame's."""
    form = frame.format
    picture = av.VideoFrame(*frame.size, name if _PLANAR.fullmatch(name) else planar_name(form))
    for target, plane in zip(_planes(picture), frame.planes, strict=True):
        target[:] = plane
    picture = picture.reformat(format=name, interpolation=_ACCURATE, threads=1)
    tag(picture, form)
    return picture


def tag(target: av.VideoFrame | av.VideoCodecContext, form: PixelFormat) -> None:
    """Declare a format's colours on a picture or an encoder."""
    target.colorspace = 0 if form.colour == "rgb" else form.matrix
    target.color_range = ColorRange.JPEG if form.full_range else ColorRange.MPEG
    target.color_primaries = form.primaries
    target.color_trc = form.transfer


def _known(code: int) -> int:
    return UNSPECIFIED if code in _RESERVED else int(code)


def _planes(picture: av.VideoFrame) -> list[Plane]:
    """Views of a planar picture's samples, in our order."""
    pixels = picture.format
    order = ">" if pixels.is_big_endian else "<"
    kind = "f" if "f" in pixels.name else "u"
    dtype = f"{order}{kind}{(pixels.components[0].bits + 7) // 8}"
    if pixels.name.startswith("ya"):
        both = _rows(picture.planes[0], dtype, 2)
        return [both[:, 0::2], both[:, 1::2]]
    return [_rows(picture.planes[part.plane], dtype) for part in pixels.components]


def _rows(plane: VideoPlane, dtype: str, samples: int = 1) -> NDArray[Any]:
    shape = (plane.height, plane.width * samples)
    offset = max(0, -plane.line_size) * (plane.height - 1)  # bottom-up pictures step backwards
    memory = cast(bytes, plane)
    return np.ndarray(shape, dtype, memory, offset, (plane.line_size, np.dtype(dtype).itemsize))


# Running FFmpeg's filters over a stream of frames of one format.

AnyFrame = TypeVar("AnyFrame", av.VideoFrame, av.AudioFrame)


def run(frames: Iterator[AnyFrame], filters: Sequence[tuple[str, str]]) -> Iterator[AnyFrame]:
    """Pass frames through a chain of filters, each a name and its arguments."""
    first = next(frames, None)
    if first is None:
        return
    graph = Graph()
    if isinstance(first, av.VideoFrame):
        source = graph.add(
            "buffer",
            f"video_size={first.width}x{first.height}:pix_fmt={first.format.name}:time_base=1/25"
            f":colorspace={first.colorspace}:range={first.color_range}",
        )
        sink = graph.add("buffersink")
    else:
        source = graph.add_abuffer(
            sample_rate=first.sample_rate,
            format=first.format,
            layout=first.layout,
            time_base=Fraction(1, first.sample_rate),
        )
        sink = graph.add("abuffersink")
    graph.link_nodes(source, *(graph.add(*one) for one in filters), sink).configure()
    for index, frame in enumerate(chain([first], frames, [None])):
        if frame is not None:
            frame.pts = index  # the filters need an order; the callers keep the times
        graph.push(frame)
        while True:
            try:
                yield cast("AnyFrame", graph.pull())
            except (av.BlockingIOError, av.EOFError):
                break
