"""Reading YUV4MPEG2 (y4m) from standard input, and writing it to a file or standard output.

y4m is FFmpeg's usual format for pipes: a header line, and then for each frame a line and the raw
planes. PyAV reads y4m files but is not used here, since its demuxer takes a stream that is cut
short for a complete one, and its muxer cannot be given a pixel aspect.
"""

import math
import os
import re
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from io import BufferedReader
from itertools import chain, count, islice
from pathlib import Path
from threading import Lock
from typing import Self

import numpy as np

from anytween.conversion import assume_matrix, get_default_matrix, is_default_matrix
from anytween.errors import InputError, OutputError
from anytween.files import as_output_error
from anytween.frame import UNSPECIFIED, Frame, PixelFormat, Plane
from anytween.interlacing import FieldOrder, StoredFrame
from anytween.limits import MAX_FPS, check_frame_size
from anytween.media import pixels
from anytween.media.conform import WriteRequest, choose_pix_fmt, conform_display, conform_frames
from anytween.media.pixels import from_av, get_planar_name, parse_pixel_format, to_av
from anytween.media.source import NOMINAL_RATE, Source
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo

PIPE = Path("-")  # as an input it is standard input, and as an output standard output
# FFmpeg's pixel formats, by their names in a header's C tag.
PIX_FMTS = {
    **dict.fromkeys(("420mpeg2", "420jpeg", "420paldv", "420"), "yuv420p"),
    **{chroma: f"yuv{chroma}p" for chroma in ("411", "422", "444")},
    **{f"{c}p{n}": f"yuv{c}p{n}le" for c in ("420", "422", "444") for n in (9, 10, 12, 14, 16)},
    **{f"mono{n}": f"gray{n}le" for n in (9, 10, 12, 16)},
    "mono": "gray",
    "444alpha": "yuva444p",
}
_MAGIC, _FRAME_MARKER = b"YUV4MPEG2 ", b"FRAME"
_MAX_HEADER_NUMBER = 2**31 - 1
_MAX_LINE_BYTES = 1024
_PREFETCH_FRAMES = 4  # enough to tell the clips that jobs find too short
_STDIN = "standard input"
_FIELD_ORDERS: dict[str, FieldOrder] = {"t": "tff", "b": "bff"}

RawFrames = Iterator[Plane]  # each is a flat array of one frame's planes, end to end


@dataclass(frozen=True)
class Y4mHeader:
    """The first line of a y4m stream."""

    size: tuple[int, int]
    format: PixelFormat
    rate: Fraction | None  # None if the stream does not say
    pixel_aspect: Fraction = Fraction(1)
    field_order: str = "p"  # progressive, or the field that comes first: t or b

    @classmethod
    def from_line(cls, line: bytes) -> Self:
        """Parse the header of standard input. Raise InputError if a tag is missing or unusable."""
        words = line.removeprefix(_MAGIC).decode("latin-1").split()
        tags = {word[0]: word[1:] for word in words}

        def read_tag(tag: str, pattern: str, default: str = "") -> str:
            text = tags.get(tag, default)
            if not re.fullmatch(pattern, text):
                fault = f"{tag + text[:20]!r} is not supported" if text else f"{tag} is missing"
                raise InputError(f"{_STDIN} has a y4m header in which {fault}")
            return text

        def read_ratio(tag: str) -> Fraction | None:
            num, den = map(int, read_tag(tag, "[0-9]{1,10}:[0-9]{1,10}", "0:0").split(":"))
            return Fraction(num, den) if num and den else None

        width, height = (int(read_tag(tag, "0*[1-9][0-9]{0,9}")) for tag in "WH")
        check_frame_size((width, height), _STDIN)
        pixel_format = parse_pixel_format(PIX_FMTS[read_tag("C", "|".join(PIX_FMTS), "420")])
        for word in words:
            if word in ("XCOLORRANGE=FULL", "XCOLORRANGE=LIMITED"):
                pixel_format = replace(pixel_format, full_range=word.endswith("FULL"))
        rate, aspect = read_ratio("F"), read_ratio("A") or Fraction(1)
        if rate and max(rate, 1 / rate) > MAX_FPS:
            raise InputError(f"{_STDIN} has a rate of {rate}, beyond {MAX_FPS:,} either way")
        field_order = read_tag("I", "[ptb?]", "p").replace("?", "p")
        return cls((width, height), pixel_format, rate, aspect, field_order)

    def to_line(self) -> bytes:
        """Return the header as it is written, with its newline."""
        (width, height), pix_fmt = self.size, get_planar_name(self.format)
        name = next(name for name in PIX_FMTS if PIX_FMTS[name] == pix_fmt)
        if pix_fmt == "yuv420p" and self.format.full_range:
            name = "420jpeg"  # 8-bit 4:2:0 must name its chroma siting, which is otherwise MPEG-2's
        rate, aspect = _format_ratio(self.rate), _format_ratio(self.pixel_aspect)
        levels = "FULL" if self.format.full_range else "LIMITED"
        tags = f"W{width} H{height} F{rate} I{self.field_order} A{aspect} C{name}"
        return _MAGIC + f"{tags} XCOLORRANGE={levels}\n".encode()

    @property
    def plane_shapes(self) -> list[tuple[int, int]]:
        """Each plane's height and width."""
        (width, height), (across, down) = self.size, self.format.subsampling
        shapes = [(height, width)]
        if self.format.colour == "yuv":
            shapes += 2 * [(math.ceil(height / down), math.ceil(width / across))]
        return [*shapes, (height, width)] if self.format.alpha else shapes

    def allocate_frame(self) -> Plane:
        """Return an empty flat array that one raw frame fills."""
        length = sum(height * width for height, width in self.plane_shapes)
        return np.empty(length, self.format.dtype.newbyteorder("<"))

    def split_planes(self, raw: Plane) -> Frame:
        """Return a frame whose planes are views of a raw frame."""
        starts = np.cumsum([height * width for height, width in self.plane_shapes[:-1]], dtype=int)
        planes = np.split(raw.astype(self.format.dtype, copy=False), starts)
        return Frame(tuple(map(np.reshape, planes, self.plane_shapes)), self.format)


def open_stdin() -> Source:
    """Open standard input as y4m. Raise InputError if it is a terminal."""
    if os.isatty(0):
        raise InputError(f"{_STDIN} is a terminal; pipe y4m into it, or name a file")
    return open_y4m_stream(os.fdopen(0, "rb", closefd=False))


def open_y4m_stream(file: BufferedReader) -> Source:
    """Open a y4m stream that can be read only once, and whose length is unknown.

    The source's `spool` copies the stream to a temporary file, which can be read many times.
    """
    line = file.readline(_MAX_LINE_BYTES)
    if not line:
        raise InputError(f"{_STDIN} is empty")
    if not line.startswith(_MAGIC):
        raise InputError(f"{_STDIN} is not y4m; make it with: ffmpeg -i IN -f yuv4mpegpipe -")
    if not line.endswith(b"\n"):
        raise InputError(f"{_STDIN} is cut short or damaged in its y4m header")
    header = Y4mHeader.from_line(line)
    header = replace(header, format=assume_matrix(header.format, header.size))
    rest = _read_raw_frames(file, header)
    prefetched = deque(islice(rest, _PREFETCH_FRAMES))
    if not prefetched:
        raise InputError(f"{_STDIN} has a y4m header, but no frames")
    is_read = False

    def read_once() -> RawFrames:
        nonlocal is_read
        if is_read:
            raise InputError(f"{_STDIN} has been read already; save it to a file first")
        is_read = True
        return chain((prefetched.popleft() for _ in range(len(prefetched))), rest)

    has_ended = len(prefetched) < _PREFETCH_FRAMES
    source = _make_source(header, read_once, len(prefetched), count_known=has_ended)
    return replace(source, spool=cache(lambda: _spool(read_once(), header)))


def check_stdout() -> None:
    """Raise OutputError if standard output is a terminal."""
    if os.isatty(1):
        raise OutputError("standard output is a terminal; pipe it on, or name a file as the output")


def write_y4m(request: WriteRequest) -> None:
    """Write y4m, flushing after each frame. The header waits for a frame, as a job may yet fail."""
    request = conform_display(request, request.options.lossless)
    info, path, old = request.info, request.path, request.info.format
    wanted = replace(old, alpha=old.alpha and old.depth <= 8)  # y4m has alpha only at 8 bits
    if old.subsampling == (4, 4):  # y4m has no 4:1:0, and 4:2:0 wastes least
        wanted = replace(wanted, subsampling=(2, 2))
    new = parse_pixel_format(choose_pix_fmt(wanted, PIX_FMTS.values()))
    new = pixels.inherit_colour_tags(new, old)
    is_tagged = new.primaries != UNSPECIFIED or new.transfer != UNSPECIFIED
    # Readers guess the matrix from the size. Tagged YUV is left for the user to tag again.
    keep_samples = old.colour == "yuv" and (is_tagged or request.options.lossless)
    if not keep_samples and not is_default_matrix(new, info.size):
        new = replace(new, matrix=get_default_matrix(info.size))
    frames = conform_frames(request, replace(info, format=new))
    if is_tagged or not is_default_matrix(new, info.size):
        request.note("Colour tags are not recorded in y4m; give them to the next encoder.")
    with os.fdopen(1, "wb", closefd=False) if path == PIPE else path.open("wb") as file:
        for index, timed in enumerate(frames):
            if index == 0:
                file.write(Y4mHeader(info.size, new, info.rate, info.pixel_aspect).to_line())
            file.write(_FRAME_MARKER + b"\n")
            for plane in timed.frame.planes:
                file.write(np.ascontiguousarray(plane, new.dtype.newbyteorder("<")).data)
            file.flush()


def _format_ratio(ratio: Fraction | None) -> str:
    """Return the nearest ratio of 32-bit integers as "N:D". None is "0:0"."""
    if ratio is None:
        return "0:0"
    if max(ratio.as_integer_ratio()) > _MAX_HEADER_NUMBER:
        ratio = ratio.limit_denominator(max(1, _MAX_HEADER_NUMBER // (int(ratio) + 1)))
    return f"{ratio.numerator}:{ratio.denominator}"


def _read_raw_frames(file: BufferedReader, header: Y4mHeader) -> RawFrames:
    """Yield the frames after the header. Raise InputError if the stream ends inside one."""
    for index in count():
        line = file.readline(_MAX_LINE_BYTES)
        if not line:
            return
        if not _FRAME_MARKER.startswith(line[: len(_FRAME_MARKER)]):
            raise InputError(f"{_STDIN} is damaged: no y4m frame starts where frame {index} should")
        raw = header.allocate_frame()
        if not line.endswith(b"\n") or file.readinto(raw.data) < raw.nbytes:
            raise InputError(f"{_STDIN} is cut short in frame {index}")
        yield raw


def _make_source(
    header: Y4mHeader, read_raw: Callable[[], RawFrames], frame_count: int, count_known: bool
) -> Source:
    """Return a source that times the frames of `read_raw`, and deinterlaces them if need be."""
    rate, order = header.rate or NOMINAL_RATE, _FIELD_ORDERS.get(header.field_order)

    def time_frames(frames: Iterator[Frame]) -> Iterator[TimedFrame]:
        return (TimedFrame(frame, index / rate, 1 / rate) for index, frame in enumerate(frames))

    def read_stored(note: Note, start: Fraction) -> Iterator[StoredFrame]:
        return ((timed, order) for timed in time_frames(map(header.split_planes, read_raw())))

    def read(note: Note) -> Iterator[TimedFrame]:
        frames: Iterator[Frame] = map(header.split_planes, read_raw())
        if order and min(header.size) >= pixels.MIN_DEINTERLACED_SIDE_PIXELS:
            note("The video is interlaced, so it is deinterlaced first.")
            frames = _deinterlace(frames, header)
        yield from time_frames(frames)

    info = VideoInfo(
        header.size,
        header.format,
        rate,
        frame_count,
        has_timestamps=header.rate is not None,
        pixel_aspect=header.pixel_aspect,
        count_known=count_known,
    )
    facts = {"container": "yuv4mpegpipe", "codec": "rawvideo", "matrix": None}
    interlacing = {"interlaced": bool(order), "field_order": order}
    return Source(PIPE, info, read, {**facts, **interlacing}, stored=read_stored)


def _deinterlace(frames: Iterator[Frame], header: Y4mHeader) -> Iterator[Frame]:
    """Yield one progressive frame for each interlaced one, from FFmpeg's bwdif filter."""
    av_frames = (to_av(frame, get_planar_name(header.format)) for frame in frames)
    settings = f"mode=send_frame:deint=all:parity={header.field_order}ff"
    for av_frame in pixels.run_filters(av_frames, [("bwdif", settings)]):
        yield Frame(from_av(av_frame).planes, header.format)


def _spool(frames: RawFrames, header: Y4mHeader) -> Source:
    """Copy frames to a temporary file, which has no name and so is never left, and open that."""
    total, lock = 0, Lock()
    with as_output_error(f"a copy of {_STDIN} in {tempfile.gettempdir()}"):
        file = tempfile.TemporaryFile()  # noqa: SIM115
        for raw in frames:
            file.write(raw.data)
            total += 1
        file.flush()

    def read_copy() -> RawFrames:
        for index in range(total):
            raw = header.allocate_frame()
            with lock:
                file.seek(index * raw.nbytes)
                file.readinto(raw.data)
            yield raw

    weakref.finalize(read_copy, file.close)
    return _make_source(header, read_copy, total, count_known=True)
