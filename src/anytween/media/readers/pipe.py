"""y4m on standard input, which passes once and does not tell its length."""

import os
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cache
from io import BufferedReader
from itertools import chain, count, islice
from threading import Lock

import numpy as np

from anytween.conversion import assume_matrix
from anytween.errors import InputError
from anytween.files import writing
from anytween.frame import Frame, Plane
from anytween.media import filters
from anytween.media.pixels import from_av, planar_name, to_av
from anytween.media.source import NOMINAL_RATE, Source
from anytween.media.y4m import MAGIC, MARK, PIPE, Header
from anytween.timeline import Note, Shown, Video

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

    def read(note: Note) -> Iterator[Shown]:
        pictures: Iterator[Frame] = (_frame(each, header) for each in samples())
        if header.fields != "p" and min(header.size) >= 8:
            note("The video is interlaced, so it is deinterlaced first.")
            pictures = _progressive(pictures, header)
        for index, frame in enumerate(pictures):
            yield Shown(frame, index / rate, Fraction(1) / rate)

    video = Video(
        header.size,
        header.format,
        rate,
        frames,
        clocked=header.rate is not None,
        pixel_aspect=header.pixel_aspect,
        counted=counted,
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
    for picture in filters.run(pictures, [("bwdif", settings)]):
        yield Frame(from_av(picture).planes, header.format)


def _spool(frames: Samples, header: Header) -> tuple[Callable[[], Samples], int]:
    """What reads the frames again, and their number. The file has no name, so none is left."""
    total, lock = 0, Lock()
    with writing(f"a copy of {NAME} in {tempfile.gettempdir()}"):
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
