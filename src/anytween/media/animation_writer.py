"""Writing GIF, animated PNG and animated WebP, which all loop for ever.

Each frame is encoded as a whole still image, and the stills are muxed here. Pillow's animation
writers keep every frame in memory, and FFmpeg's for GIF and APNG take twice the time or more.
"""

import io
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Self

import numpy as np

from anytween.errors import OutputError
from anytween.frame import Frame
from anytween.media.conform import WriteRequest, conform_to_images, make_lossless_error
from anytween.media.image_writer import encode_png, pack_png_chunk
from anytween.timeline import TimedFrame

if TYPE_CHECKING:
    from PIL import Image

_GIF_COLOURS = 255  # also the palette index that is kept for transparency
_PALETTE_SAMPLE_PIXELS = 16_000
# Ordered dither, from -2 to 3 levels. Error diffusion shimmers from frame to frame.
_BAYER = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]], np.int16) // 3 - 2
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_RIFF_HEADER_BYTES = 12
_WEBP_MAX_SIDE_PIXELS = 16383


@dataclass(frozen=True)
class DelayGrid:
    """How the frames of a GIF or WebP are rounded to whole ticks."""

    tick_ms: int
    min_ticks: int  # the shortest delay that players honour
    max_delay_ms: int

    @classmethod
    def from_request(cls, request: WriteRequest) -> Self:
        """Return the grid for a format that has a `delay_unit_ms`."""
        fmt = request.fmt
        shortest_ms = Fraction(1000, fmt.max_player_fps)
        if request.options.lossless:  # no frame may be dropped
            return cls(fmt.delay_unit_ms, 1, fmt.max_delay_ms)
        if request.info.rate > fmt.max_player_fps and shortest_ms % fmt.delay_unit_ms == 0:
            return cls(int(shortest_ms), 1, fmt.max_delay_ms)  # so that the steps stay even
        return cls(fmt.delay_unit_ms, shortest_ms // fmt.delay_unit_ms, fmt.max_delay_ms)

    def count_ticks(self, start: Fraction, end: Fraction) -> int:
        """Return the ticks between two times in seconds. Rounding errors do not accumulate."""
        return 1000 * end // self.tick_ms - 1000 * start // self.tick_ms

    def round_delay_ms(self, timed: TimedFrame) -> int:
        """Return the delay that is written for a frame."""
        ticks = self.count_ticks(timed.time, timed.time + timed.duration)
        return min(self.tick_ms * max(self.min_ticks, ticks), self.max_delay_ms)


def drop_fast_frames(request: WriteRequest) -> Iterator[TimedFrame]:
    """Yield the frames without those that come too soon for players. The one before lasts on."""
    grid, last, has_dropped = DelayGrid.from_request(request), None, False
    for timed in request.frames:
        if last and grid.count_ticks(last.time, timed.time) < grid.min_ticks:
            last, has_dropped = replace(last, duration=last.duration + timed.duration), True
            continue
        if last:
            yield last
        last = timed
    if last:
        yield last
    if has_dropped:
        request.note(
            f"Players show at most {request.fmt.max_player_fps} frames a second of"
            f" {request.fmt.name}, so some are left out to keep the speed; .mp4 holds them all."
        )


def write_gif(request: WriteRequest) -> None:
    """Write a GIF in which each frame has its own palette."""
    from PIL.GifImagePlugin import getdata

    if request.options.lossless:
        raise make_lossless_error(request.info.format, request.fmt.name)
    target, frames = conform_to_images(request)
    grid, control = DelayGrid.from_request(request), {"disposal": 1}
    if target.format.alpha:
        request.note(
            "Each pixel of a GIF is either clear or opaque; .webp and .png keep soft edges."
        )
        control = {"disposal": 2, "transparency": _GIF_COLOURS}  # 2 clears the frame before
    with request.path.open("wb") as file:
        file.write(b"GIF89a" + struct.pack("<2H3B", *target.size, 0x70, 0, 0))  # no global palette
        file.write(b"!\xff\x0bNETSCAPE2.0\x03\x01\0\0\0")  # loop for ever
        for timed in frames:
            image, delay_ms = _quantise(timed.frame), grid.round_delay_ms(timed)
            blocks = getdata(image, (0, 0), duration=delay_ms, include_color_table=True, **control)
            file.writelines(blocks)
            blocks.clear()  # Pillow leaves the list to the cycle collector
        file.write(b";")


def write_apng(request: WriteRequest) -> None:
    """Write an animated PNG. Its delays are 16-bit fractions, so common rates are exact."""
    target, frames = conform_to_images(request)
    index = count_offset = 0
    with request.path.open("wb") as file:
        file.write(_PNG_SIGNATURE)
        for index, timed in enumerate(frames):
            png = encode_png(timed.frame, None if index else target.display.icc_profile)
            chunks = list(_split_png(png))
            if not index:
                for name, data in chunks:
                    if name not in (b"IDAT", b"IEND"):
                        file.write(pack_png_chunk(name, data))
                count_offset = file.tell()
                file.write(pack_png_chunk(b"acTL", bytes(8)))
            delay = timed.duration.limit_denominator(max(1, int(65535 / (timed.duration + 1))))
            sequence = max(0, 2 * index - 1)  # fcTL and fdAT chunks share one sequence of numbers
            control = struct.pack(">5I", sequence, *target.size, 0, 0)  # at the top left
            control += struct.pack(">2H2B", min(delay.numerator, 65535), delay.denominator, 0, 0)
            file.write(pack_png_chunk(b"fcTL", control))
            pixels = b"".join(data for name, data in chunks if name == b"IDAT")
            if index:
                file.write(pack_png_chunk(b"fdAT", (sequence + 1).to_bytes(4) + pixels))
            else:
                file.write(pack_png_chunk(b"IDAT", pixels))
        file.write(pack_png_chunk(b"IEND", b""))
        file.seek(count_offset)
        file.write(pack_png_chunk(b"acTL", struct.pack(">2I", index + 1, 0)))  # 0 loops for ever


def write_webp(request: WriteRequest) -> None:
    """Write an animated WebP in which each frame replaces the one before, without blending."""
    from PIL import Image

    target, frames = conform_to_images(request)
    if max(target.size) > _WEBP_MAX_SIDE_PIXELS:
        raise OutputError(f".webp cannot be over {_WEBP_MAX_SIDE_PIXELS} pixels a side; .png can")
    grid, lossless = DelayGrid.from_request(request), request.options.lossless
    size = b"".join((side - 1).to_bytes(3, "little") for side in target.size)
    profile = target.display.icc_profile
    flags = 0x02 | (0x10 if target.format.alpha else 0) | (0x20 if profile else 0)  # 0x02: animated
    with request.path.open("wb") as file:
        file.write(b"RIFF\0\0\0\0WEBP")
        file.write(_pack_riff_chunk(b"VP8X", struct.pack("<I", flags) + size))
        if profile:
            file.write(_pack_riff_chunk(b"ICCP", profile))
        file.write(_pack_riff_chunk(b"ANIM", bytes(6)))  # no background, and loop for ever
        for timed in frames:
            still = io.BytesIO()
            image = Image.fromarray(timed.frame.to_array())
            image.save(still, "webp", lossless=lossless, exact=lossless, quality=92)
            pixels = still.getvalue()[_RIFF_HEADER_BYTES:]
            if pixels.startswith(b"VP8X"):  # the still's own header, which has a fixed length
                pixels = pixels[18:]
            delay = grid.round_delay_ms(timed).to_bytes(3, "little")
            file.write(_pack_riff_chunk(b"ANMF", bytes(6) + size + delay + b"\x02" + pixels))
        length = file.tell() - 8
        if length >= 2**32:
            raise OutputError(".webp cannot be over 4 GB; .mp4 can")
        file.seek(4)
        file.write(struct.pack("<I", length))


def _quantise(frame: Frame) -> "Image.Image":
    """Return an 8-bit RGB frame as a palette image, which is exact if it has few colours."""
    from PIL import Image

    pixels = np.stack(frame.planes[:3], axis=-1)
    image = Image.fromarray(pixels)
    if image.getcolors(_GIF_COLOURS):
        image = image.quantize(_GIF_COLOURS)
    else:
        width, height = frame.size
        step = math.ceil(math.sqrt(width * height / _PALETTE_SAMPLE_PIXELS))
        palette = Image.fromarray(pixels[::step, ::step]).quantize(_GIF_COLOURS)
        dither = np.tile(_BAYER, (height // 4 + 1, width // 4 + 1))[:height, :width, None]
        image = Image.fromarray((pixels + dither).clip(0, 255).astype(np.uint8))
        image = image.quantize(palette=palette, dither=Image.Dither.NONE)
    colours = image.getpalette() or []
    image.putpalette(colours + [0] * (3 * 256 - len(colours)))
    if frame.format.alpha:
        image.paste(_GIF_COLOURS, mask=Image.fromarray(frame.planes[3] < 128))
    return image


def _split_png(png: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the name and data of each chunk of a PNG file."""
    offset = len(_PNG_SIGNATURE)
    while offset < len(png):
        length, name = struct.unpack_from(">I4s", png, offset)
        yield name, png[offset + 8 : offset + 8 + length]
        offset += 8 + length + 4  # and the checksum


def _pack_riff_chunk(name: bytes, data: bytes) -> bytes:
    return name + struct.pack("<I", len(data)) + data + bytes(len(data) % 2)
