"""GIF, animated PNG and animated WebP, which all loop for ever.

They are assembled here from stills, since their libraries keep every frame in memory.
"""

import io
import math
import struct
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.GifImagePlugin import getdata

from anytween.errors import OutputError
from anytween.frame import Frame
from anytween.media.conform import (
    as_image,
    conform_frames,
    fit_display,
    inexact,
    refuse_measured,
    with_square_pixels,
)
from anytween.media.image_writer import as_png, png_chunk
from anytween.options import SaveOptions
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo

# GIF, animated PNG and animated WebP, which all loop for ever.
#
# They are assembled here from stills, since their libraries keep every frame in memory.

# Frames a second. Players slow down a GIF's delays under 20 ms, and a WebP's of 10 ms or less.
_FASTEST = {".gif": 50, ".webp": 90}
_WEBP_SIDE = 16383


def cap_frame_rate(
    frames: Iterable[TimedFrame], suffix: str, video: VideoInfo, options: SaveOptions, note: Note
) -> Iterator[TimedFrame]:
    """The frames that an output will have: not those that come too soon for its players."""
    if suffix not in _FASTEST:
        yield from frames
        return
    (tick, shortest), held, skipped = _grid(suffix, video, options), None, False
    for shown in frames:
        if held and shown.time // tick - held.time // tick < shortest:
            held, skipped = replace(held, duration=held.duration + shown.duration), True
            continue
        yield from [held] if held else []
        held = shown
    yield from [held] if held else []
    if skipped:
        note(
            f"Players show at most {_FASTEST[suffix]} frames a second of {suffix}, so some are left"
            " out to keep the speed; .mp4 holds them all."
        )


def write_gif(
    path: Path, video: VideoInfo, frames: Iterable[TimedFrame], options: SaveOptions, note: Note
) -> None:
    """Every frame is whole, and has its own palette."""
    if options.lossless:
        raise inexact(video.format, ".gif")
    target, frames = _fitted(video, frames, ".gif", 8, options, note)
    if video.format.alpha:
        note("Each pixel of a GIF is either clear or opaque; .webp and .png keep soft edges.")
    clear = {"transparency": CLEAR, "disposal": 2} if video.format.alpha else {"disposal": 1}
    with path.open("wb") as file:
        file.write(b"GIF89a" + struct.pack("<2H3B", *target.size, 0x70, 0, 0))
        file.write(b"!\xff\x0bNETSCAPE2.0\x03\x01\0\0\0")
        for frame, delay in _delays(frames, ".gif", video, options, note):
            image, duration = paletted(frame), min(delay, 655_350)
            blocks = getdata(image, (0, 0), duration=duration, include_color_table=True, **clear)
            file.writelines(blocks)
            blocks.clear()  # Pillow leaves the list to the cycle collector
        file.write(b";")


def write_apng(
    path: Path, video: VideoInfo, frames: Iterable[TimedFrame], options: SaveOptions, note: Note
) -> None:
    """Every frame is whole, so none depends on another."""
    target, frames = _fitted(video, frames, ".png", 16, options, note, grey=True)
    with path.open("wb") as file:

        def put(name: bytes, data: bytes) -> None:
            file.write(png_chunk(name, data))

        file.write(b"\x89PNG\r\n\x1a\n")
        count = sequence = count_at = 0
        for shown in frames:
            profile = None if count else target.display.icc_profile
            chunks = list(_chunks(as_png(shown.frame, profile)[8:], png=True))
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
    path: Path, video: VideoInfo, frames: Iterable[TimedFrame], options: SaveOptions, note: Note
) -> None:
    """Every frame is whole, and replaces the one before without blending."""
    target, frames = _fitted(video, frames, ".webp", 8, options, note)
    if max(target.size) > _WEBP_SIDE:
        raise OutputError(f".webp cannot be over {_WEBP_SIDE} pixels a side; .png can")
    size = b"".join((side - 1).to_bytes(3, "little") for side in target.size)
    profile = target.display.icc_profile
    flags = 0x02 | 0x10 * target.format.alpha | 0x20 * bool(profile)  # animation, alpha, ICC
    with path.open("wb") as file:
        file.write(b"RIFF\0\0\0\0WEBP")
        file.write(_riff(b"VP8X", struct.pack("<I", flags) + size))
        if profile:
            file.write(_riff(b"ICCP", profile))
        file.write(_riff(b"ANIM", bytes(6)))
        for frame, delay in _delays(frames, ".webp", video, options, note):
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
    video: VideoInfo,
    frames: Iterable[TimedFrame],
    holder: str,
    depth: int,
    options: SaveOptions,
    note: Note,
    grey: bool = False,
) -> tuple[VideoInfo, Iterator[TimedFrame]]:
    refuse_measured(video.format, holder)
    video, frames = fit_display(video, frames, holder, options.lossless, note)
    form = as_image(video.format, depth)
    target = with_square_pixels(video, resize=not options.lossless)
    target = replace(target, format=form if grey else replace(form, colour="rgb"))
    return target, conform_frames(frames, video, target, holder, options.lossless, note)


def _grid(holder: str, video: VideoInfo, options: SaveOptions) -> tuple[Fraction, int]:
    """The unit of a delay in seconds, and the fewest that players honour."""
    if holder == ".webp":
        return Fraction(1, 1000), 1 if options.lossless else 1000 // _FASTEST[holder]
    # The coarser unit keeps the steps even.
    return (Fraction(1, 50), 1) if video.rate > _FASTEST[holder] else (Fraction(1, 100), 2)


def _delays(
    frames: Iterable[TimedFrame], holder: str, video: VideoInfo, options: SaveOptions, note: Note
) -> Iterator[tuple[Frame, int]]:
    """The frames to write, with their delays in milliseconds."""
    tick, shortest = _grid(holder, video, options)
    for shown in cap_frame_rate(frames, holder, video, options, note):
        ticks = (shown.time + shown.duration) // tick - shown.time // tick
        yield shown.frame, int(1000 * tick * max(shortest, ticks))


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


# Reducing a picture to the colours that a GIF frame can have.

CLEAR = 255  # the index kept for transparency, and so the number of colours
_SAMPLES = 16_000  # pixels that choose the colours
# Ordered, since diffused error shimmers from frame to frame.
_DITHER = (
    np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]], np.int16) // 3 - 2
)


def paletted(frame: Frame) -> Image.Image:
    """An 8-bit RGB frame with a palette of its own, which is exact if it has few colours."""
    pixels = np.stack(frame.planes[:3], axis=-1)
    image = Image.fromarray(pixels)
    if image.getcolors(CLEAR):
        image = image.quantize(CLEAR)
    else:
        width, height = frame.size
        step = math.ceil(math.sqrt(width * height / _SAMPLES))
        palette = Image.fromarray(pixels[::step, ::step]).quantize(CLEAR)
        dither = np.tile(_DITHER, (height // 4 + 1, width // 4 + 1))[:height, :width, None]
        image = Image.fromarray((pixels + dither).clip(0, 255).astype(np.uint8))
        image = image.quantize(palette=palette, dither=Image.Dither.NONE)
    colours = image.getpalette() or []
    image.putpalette(colours + [0] * (3 * 256 - len(colours)))
    if frame.format.alpha:
        image.paste(CLEAR, mask=Image.fromarray(frame.planes[3] < 128))
    return image


# When an output shows each frame, which is not always when it was asked to.

Timed = tuple[TimedFrame, Fraction, Fraction]  # a frame, and its start and duration in the output
_LONGEST_DELAY_MS = {".gif": 655_350, ".webp": 2**24 - 1}


def add_written_times(
    frames: Iterable[TimedFrame], suffix: str, video: VideoInfo, options: SaveOptions
) -> Iterator[Timed]:
    """Pair each frame that will be written with its start and duration in the file, in seconds.

    GIF and WebP round their delays, and y4m has one rate and no timestamps.
    """
    end = Fraction(0)
    for shown in frames:
        if suffix in _LONGEST_DELAY_MS:
            ((_, delay_ms),) = _delays([shown], suffix, video, options, lambda sentence: None)
            start, duration = end, Fraction(min(delay_ms, _LONGEST_DELAY_MS[suffix]), 1000)
        elif suffix == ".y4m":
            start, duration = end, 1 / video.rate
        else:
            start, duration = shown.time, shown.duration
        end = start + duration
        yield shown, start, duration
