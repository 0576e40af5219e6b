"""GIF, animated PNG and animated WebP, which all loop for ever.

They are assembled here from stills, since their libraries keep every frame in memory.
"""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from PIL import Image
from PIL.GifImagePlugin import getdata

from anytween.errors import OutputError
from anytween.frame import Frame
from anytween.media.writers.encoding import Encoding
from anytween.media.writers.fitting import (
    as_image,
    fitted,
    inexact,
    refuse_measured,
    with_square_pixels,
)
from anytween.media.writers.images import as_png
from anytween.media.writers.palette import CLEAR, paletted
from anytween.timeline import Note, Shown, Video

_GIF_RATE = 50  # players slow down delays under 20 ms
_WEBP_RATE = 90  # and WebP's of 10 ms or less
_WEBP_SIDE = 16383


def write_gif(
    path: Path, video: Video, frames: Iterable[Shown], options: Encoding, note: Note
) -> None:
    """Every frame is whole, and has its own palette."""
    if options.lossless:
        raise inexact(video.format, ".gif")
    target, frames = _fitted(video, frames, ".gif", 8, options, note)
    if video.format.alpha:
        note("Each pixel of a GIF is either clear or opaque; .webp and .png keep soft edges.")
    grid = 2 if video.rate > _GIF_RATE else 1  # hundredths of a second; 2 keeps the steps even
    clear = {"transparency": CLEAR, "disposal": 2} if video.format.alpha else {"disposal": 1}
    with path.open("wb") as file:
        file.write(b"GIF89a" + struct.pack("<2H3B", *target.size, 0x70, 0, 0))
        file.write(b"!\xff\x0bNETSCAPE2.0\x03\x01\0\0\0")
        for frame, delay in _delays(
            frames, Fraction(grid, 100), 2 // grid, _GIF_RATE, ".gif", note
        ):
            image, duration = paletted(frame), 10 * min(delay * grid, 65535)
            blocks = getdata(image, (0, 0), duration=duration, include_color_table=True, **clear)
            file.writelines(blocks)
            blocks.clear()  # Pillow leaves the list to the cycle collector
        file.write(b";")


def write_apng(
    path: Path, video: Video, frames: Iterable[Shown], options: Encoding, note: Note
) -> None:
    """Every frame is whole, so none depends on another."""
    target, frames = _fitted(video, frames, ".png", 16, options, note, grey=True)
    with path.open("wb") as file:

        def put(name: bytes, data: bytes) -> None:
            body = name + data
            file.write(len(data).to_bytes(4) + body + zlib.crc32(body).to_bytes(4))

        file.write(b"\x89PNG\r\n\x1a\n")
        count = sequence = count_at = 0
        for shown in frames:
            chunks = list(_chunks(as_png(shown.frame)[8:], png=True))
            if not count:
                for name, data in chunks:
                    if name not in (b"IDAT", b"IEND"):
                        put(name, data)
                count_at = file.tell()
                put(b"acTL", bytes(8))
            delay = shown.duration.limit_denominator(max(1, int(65535 / (shown.duration + 1))))
            timing = min(delay.numerator, 65535), delay.denominator
            put(b"fcTL", struct.pack(">5I2H2B", sequence, *target.size, 0, 0, *timing, 0, 0))
            pixels = b"".join(data for name, data in chunks if name == b"IDAT")
            put(*((b"fdAT", (sequence + 1).to_bytes(4) + pixels) if count else (b"IDAT", pixels)))
            sequence += 2 if count else 1
            count += 1
        put(b"IEND", b"")
        file.seek(count_at)
        put(b"acTL", struct.pack(">2I", count, 0))


def write_webp(
    path: Path, video: Video, frames: Iterable[Shown], options: Encoding, note: Note
) -> None:
    """Every frame is whole, and replaces the one before without blending."""
    target, frames = _fitted(video, frames, ".webp", 8, options, note)
    if max(target.size) > _WEBP_SIDE:
        raise OutputError(f".webp cannot be over {_WEBP_SIDE} pixels a side; .png can")
    size = b"".join((side - 1).to_bytes(3, "little") for side in target.size)
    flags = 0x02 | 0x10 * target.format.alpha  # animated, and perhaps transparent
    shortest = 1 if options.lossless else 1000 // _WEBP_RATE
    with path.open("wb") as file:
        file.write(b"RIFF\0\0\0\0WEBP")
        file.write(_riff(b"VP8X", struct.pack("<I", flags) + size) + _riff(b"ANIM", bytes(6)))
        for frame, delay in _delays(frames, Fraction(1, 1000), shortest, _WEBP_RATE, ".webp", note):
            still = io.BytesIO()
            image = Image.fromarray(frame.to_array())
            image.save(still, "webp", lossless=options.lossless, exact=options.lossless, quality=92)
            chunks = _chunks(still.getvalue()[12:], png=False)
            pixels = b"".join(_riff(name, data) for name, data in chunks if name != b"VP8X")
            timing = min(delay, 2**24 - 1).to_bytes(3, "little")
            file.write(_riff(b"ANMF", bytes(6) + size + timing + b"\x02" + pixels))
        length = file.tell() - 8
        if length >= 2**32:
            raise OutputError(".webp cannot be over 4 GB; .mp4 can")
        file.seek(4)
        file.write(struct.pack("<I", length))


def _fitted(
    video: Video,
    frames: Iterable[Shown],
    holder: str,
    depth: int,
    options: Encoding,
    note: Note,
    grey: bool = False,
) -> tuple[Video, Iterator[Shown]]:
    refuse_measured(video.format, holder)
    form = as_image(video.format, depth)
    target = with_square_pixels(video, resize=not options.lossless)
    target = replace(target, format=form if grey else replace(form, colour="rgb"))
    return target, fitted(frames, video, target, holder, options.lossless, note)


def _delays(
    frames: Iterable[Shown], tick: Fraction, shortest: int, rate: int, holder: str, note: Note
) -> Iterator[tuple[Frame, int]]:
    """Frames with their delays in ticks, less those that follow another too soon to be shown."""
    held, start, end, skipped = None, 0, 0, False
    for shown in frames:
        time, end = round(shown.time / tick), round((shown.time + shown.duration) / tick)
        if held is None or time - start >= shortest:
            if held is not None:
                yield held, time - start
            held, start = shown.frame, time
        elif not skipped:
            skipped = True
            note(
                f"Players show at most {rate} frames a second of {holder}, so some are left out to"
                " keep the speed; .mp4 holds them all."
            )
    if held is not None:
        yield held, max(shortest, end - start)


def _chunks(data: bytes, png: bool) -> Iterator[tuple[bytes, bytes]]:
    """The name and content of each chunk of a PNG or a RIFF file, after its signature."""
    at = 0
    while at < len(data):
        if png:
            length, name = struct.unpack_from(">I4s", data, at)
        else:
            name, length = struct.unpack_from("<4sI", data, at)
        yield name, data[at + 8 : at + 8 + length]
        at += 8 + length + (4 if png else length % 2)


def _riff(name: bytes, data: bytes) -> bytes:
    return name + struct.pack("<I", len(data)) + data + bytes(len(data) % 2)
