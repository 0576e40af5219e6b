"""YUV4MPEG2, FFmpeg's usual format for pipes: a line about the video, then bare frames."""

import os
import re
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache
from io import BufferedReader
from itertools import chain, count, islice
from pathlib import Path
from threading import Lock
from typing import Self

import numpy as np

from anytween.conversion import assume_matrix, default_matrix, is_default_matrix
from anytween.errors import InputError, OutputError
from anytween.files import as_output_error
from anytween.frame import UNSPECIFIED, Frame, PixelFormat, Plane
from anytween.limits import MAX_FPS, check_frame
from anytween.media import pixels
from anytween.media.conform import conform_frames, fit_display, refuse_measured
from anytween.media.pixels import from_av, layout_of, planar_name, to_av
from anytween.media.source import NOMINAL_RATE, Source
from anytween.options import SaveOptions
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo

# YUV4MPEG2, FFmpeg's usual format for pipes: a line about the video, then bare frames.

PIPE = Path("-")  # as an input it is standard input, and as an output standard output
MAGIC, MARK = b"YUV4MPEG2 ", b"FRAME"
LARGEST = 2**31 - 1  # of the numbers in a header
# FFmpeg's pixel formats, by their names in a header.
PIXELS = {
    **dict.fromkeys(("420mpeg2", "420jpeg", "420paldv", "420"), "yuv420p"),
    **{chroma: f"yuv{chroma}p" for chroma in ("411", "422", "444")},
    **{f"{c}p{n}": f"yuv{c}p{n}le" for c in ("420", "422", "444") for n in (9, 10, 12, 14, 16)},
    **{f"mono{n}": f"gray{n}le" for n in (9, 10, 12, 16)},
    "mono": "gray",
    "444alpha": "yuva444p",
}


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]
    format: PixelFormat
    rate: Fraction | None  # None if the stream does not say
    pixel_aspect: Fraction = Fraction(1)
    fields: str = "p"  # progressive, or the field that comes first: t or b

    @classmethod
    def parse(cls, line: bytes, source: str) -> Self:
        words = line.removeprefix(MAGIC).decode("latin-1").split()
        tags = {word[0]: word[1:] for word in words}
        extras = dict(word.partition("=")[::2] for word in words if word[0] == "X")

        def matched(tag: str, pattern: str, default: str = "") -> str:
            if not re.fullmatch(pattern, text := tags.get(tag, default)):
                fault = f"{tag + text[:20]!r} is not supported" if text else f"{tag} is missing"
                raise InputError(f"{source} has a y4m header in which {fault}")
            return text

        def ratio(tag: str) -> Fraction | None:
            above, below = map(int, matched(tag, "[0-9]{1,10}:[0-9]{1,10}", "0:0").split(":"))
            return Fraction(above, below) if above and below else None

        width, height = (int(matched(tag, "0*[1-9][0-9]{0,9}")) for tag in "WH")
        check_frame((width, height), source)
        form = layout_of(PIXELS[matched("C", "|".join(PIXELS), "420")])
        if (levels := extras.get("XCOLORRANGE")) in ("FULL", "LIMITED"):
            form = replace(form, full_range=levels == "FULL")
        rate, aspect = ratio("F"), ratio("A") or Fraction(1)
        if rate and max(rate, 1 / rate) > MAX_FPS:
            raise InputError(f"{source} has a rate of {rate}, beyond {MAX_FPS:,} either way")
        return cls(
            (width, height), form, rate, aspect, matched("I", "[ptb?]", "p").replace("?", "p")
        )

    def line(self) -> bytes:
        """8-bit 4:2:0 must name its chroma's place: it is JPEG's at full range, else video's."""
        form, pixels = self.format, planar_name(self.format)
        name = next(name for name in PIXELS if PIXELS[name] == pixels)
        words = (
            "W{} H{}".format(*self.size),
            f"F{_written(self.rate)} I{self.fields} A{_written(self.pixel_aspect)}",
            f"C{'420jpeg' if pixels == 'yuv420p' and form.full_range else name}",
            f"XCOLORRANGE={'FULL' if form.full_range else 'LIMITED'}\n",
        )
        return MAGIC + " ".join(words).encode()

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each plane's height and width."""
        (width, height), (across, down) = self.size, self.format.subsampling
        chroma = [(-(-height // down), -(-width // across))] * 2 * (self.format.colour == "yuv")
        return [(height, width), *chroma] + [(height, width)] * self.format.alpha


def _written(ratio: Fraction | None) -> str:
    if ratio is None:
        return "0:0"
    if max(ratio.as_integer_ratio()) > LARGEST:
        ratio = ratio.limit_denominator(max(1, LARGEST // (int(ratio) + 1)))
    return "{}:{}".format(*ratio.as_integer_ratio())


# y4m on standard input, which passes once and does not tell its length.

NAME = "standard input"
AHEAD = 4  # frames read at once, which is enough to tell the clips that jobs find too short
LONGEST_LINE = 1024
Samples = Iterator[Plane]  # each frame's planes, end to end


def open_pipe() -> Source:
    if os.isatty(0):
        raise InputError(f"{NAME} is a terminal; pipe y4m into it, or name a file")
    return open_stream(os.fdopen(0, "rb", closefd=False))


def open_stream(file: BufferedReader) -> Source:
    line = file.readline(LONGEST_LINE)
    if not line:
        raise InputError(f"{NAME} is empty")
    if not line.startswith(MAGIC):
        raise InputError(f"{NAME} is not y4m; make it with: ffmpeg -i IN -f yuv4mpegpipe -")
    if not line.endswith(b"\n"):
        raise InputError(f"{NAME} is cut short or damaged in its y4m header")
    header = Header.parse(line, NAME)
    header = replace(header, format=assume_matrix(header.format, header.size))
    coming = _read(file, header)
    start = deque(islice(coming, AHEAD))
    if not start:
        raise InputError(f"{NAME} has a y4m header, but no frames")
    unread = [chain((start.popleft() for _ in range(len(start))), coming)]

    def once() -> Samples:
        if not unread:
            raise InputError(f"{NAME} has been read already; save it to a file first")
        return unread.pop()

    def spooled() -> Source:
        return _source(header, *_spool(once(), header), counted=True)

    return _source(header, once, len(start), len(start) < AHEAD, cache(spooled))


def _source(
    header: Header,
    samples: Callable[[], Samples],
    frames: int,
    counted: bool,
    spooled: Callable[[], Source] | None = None,
) -> Source:
    rate = header.rate or NOMINAL_RATE

    def read(note: Note) -> Iterator[TimedFrame]:
        pictures: Iterator[Frame] = (_frame(each, header) for each in samples())
        if header.fields != "p" and min(header.size) >= 8:
            note("The video is interlaced, so it is deinterlaced first.")
            pictures = _progressive(pictures, header)
        for index, frame in enumerate(pictures):
            yield TimedFrame(frame, index / rate, Fraction(1) / rate)

    video = VideoInfo(
        header.size,
        header.format,
        rate,
        frames,
        has_timestamps=header.rate is not None,
        pixel_aspect=header.pixel_aspect,
        count_known=counted,
    )
    facts = {"container": "yuv4mpegpipe", "codec": "rawvideo", "interlaced": header.fields != "p"}
    return Source(PIPE, video, read, {**facts, "matrix": None}, spooled)


def _room(header: Header) -> Plane:
    values = sum(height * width for height, width in header.shapes)
    return np.empty(values, header.format.dtype.newbyteorder("<"))


def _read(file: BufferedReader, header: Header) -> Samples:
    for number in count():
        if not (line := file.readline(LONGEST_LINE)):
            return
        if not MARK.startswith(line[: len(MARK)]):
            raise InputError(f"{NAME} is damaged: no y4m frame starts where frame {number} should")
        samples = _room(header)
        if not line.endswith(b"\n") or file.readinto(samples.data) < samples.nbytes:
            raise InputError(f"{NAME} is cut short in frame {number}")
        yield samples


def _frame(samples: Plane, header: Header) -> Frame:
    """Views, not copies."""
    edges = np.cumsum([height * width for height, width in header.shapes[:-1]], dtype=int)
    parts = np.split(samples.astype(header.format.dtype, copy=False), edges)
    return Frame(tuple(map(np.reshape, parts, header.shapes)), header.format)


def _progressive(frames: Iterator[Frame], header: Header) -> Iterator[Frame]:
    pictures = (to_av(frame, planar_name(header.format)) for frame in frames)
    settings = f"mode=send_frame:deint=all:parity={header.fields}ff"
    for picture in pixels.run(pictures, [("bwdif", settings)]):
        yield Frame(from_av(picture).planes, header.format)


def _spool(frames: Samples, header: Header) -> tuple[Callable[[], Samples], int]:
    """What reads the frames again, and their number. The file has no name, so none is left."""
    total, lock = 0, Lock()
    with as_output_error(f"a copy of {NAME} in {tempfile.gettempdir()}"):
        file = tempfile.TemporaryFile()  # noqa: SIM115
        for samples in frames:
            file.write(samples.data)
            total += 1
        file.flush()

    def again() -> Samples:
        for number in range(total):
            samples = _room(header)
            with lock:
                file.seek(number * samples.nbytes)
                file.readinto(samples.data)
            yield samples

    weakref.finalize(again, file.close)
    return again, total


# Uncompressed y4m, to a file or to standard output.


def check_pipe() -> None:
    if os.isatty(1):
        raise OutputError("standard output is a terminal; pipe it on, or name a file as the output")


def write_y4m(
    path: Path, video: VideoInfo, frames: Iterable[TimedFrame], options: SaveOptions, note: Note
) -> None:
    """Planes go out as they lie in memory. The header waits for a frame, as a job may yet fail."""
    refuse_measured(video.format, "y4m")
    video, frames = fit_display(video, frames, "y4m", options.lossless, note)
    form = _held(video.format)
    tagged = {form.primaries, form.transfer} != {UNSPECIFIED}
    # Readers guess the matrix from the size. Tagged YUV is left for the user to tag again.
    keep_samples = video.format.colour == "yuv" and (tagged or options.lossless)
    if not keep_samples and not is_default_matrix(form, video.size):
        form = replace(form, matrix=default_matrix(video.size))
    frames = conform_frames(
        frames, video, replace(video, format=form), "y4m", options.lossless, note
    )
    if tagged or not is_default_matrix(form, video.size):
        note("Colour tags are not recorded in y4m; give them to the next encoder.")
    lead, uneven = Header(video.size, form, video.rate, video.pixel_aspect).line(), False
    with os.fdopen(1, "wb", closefd=False) if path == PIPE else path.open("wb") as file:
        for shown in frames:
            file.write(lead + MARK + b"\n")
            for plane in shown.frame.planes:
                file.write(np.ascontiguousarray(plane, form.dtype.newbyteorder("<")).data)
            file.flush()
            lead, uneven = b"", uneven or shown.duration * video.rate != 1
    if uneven:
        note("The uneven frame times are not recorded in y4m; retime makes them even.")


def _held(old: PixelFormat) -> PixelFormat:
    """The format of y4m's that loses least, and then wastes least."""

    def cost(new: PixelFormat) -> tuple[int, ...]:
        steps = list(zip(old.subsampling, new.subsampling, strict=True))
        return (
            new.colour == "grey" != old.colour,
            max(0, min(old.depth, 16) - new.depth),
            new.alpha != old.alpha,
            any(theirs > ours for ours, theirs in steps),
            new.colour != old.colour,
            new.depth,
            sum(ours // theirs for ours, theirs in steps),
        )

    new = min(map(layout_of, PIXELS.values()), key=cost)
    if new.colour == old.colour:
        new = replace(new, matrix=old.matrix, full_range=old.full_range)
    return replace(new, primaries=old.primaries, transfer=old.transfer)
