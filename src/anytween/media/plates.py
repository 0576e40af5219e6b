"""OpenEXR and DPX: what their headers say beyond the pixels, and encoding one frame as either.

FFmpeg decodes both, and encodes DPX. EXR is written here, since FFmpeg's encoder rounds half floats
towards zero and cannot record primaries.
"""

import math
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from anytween.frame import Frame
from anytween.media.icc import SRGB_CHROMATICITIES, WIDE_GAMUTS
from anytween.media.pixels import to_av
from anytween.timeline import InputCodec, VideoInfo

EXR_SIGNATURE = b"v/1\x01"
MAX_HALF = 65504
_EXR_HEADER_BYTES = 2**14, 2**24  # enough for most, and for one with a Cryptomatte manifest
_EXR_TILED_FLAG, _EXR_MULTIPART_FLAG = 0x02, 0x10  # in the second byte of the version
_EXR_CHUNK_LINES = 1, 1, 1, 16, 32, 16, 32, 32, 32, 256  # by compression
_EXR_HALF, _EXR_FLOAT, _EXR_ZIP = 1, 2, 3
# Attributes that describe the pixels or their storage, or that no reader misses.
_EXR_STRUCTURE = {
    *(b"channels", b"chromaticities", b"chunkCount", b"compression", b"dataWindow"),
    *(b"displayWindow", b"dwaCompressionLevel", b"framesPerSecond", b"lineOrder", b"name"),
    *(b"pixelAspectRatio", b"screenWindowCenter", b"screenWindowWidth", b"tiles", b"type"),
    *(b"version", b"writer"),
}
_DPX_BYTE_ORDERS = {b"SDPX": ">", b"XPDS": "<"}
# Offsets in a DPX file, from SMPTE 268M.
_DPX_COLOUR, _DPX_ASPECT, _DPX_TIMECODE = slice(801, 803), 1628, slice(1920, 1924)
_DPX_LOG_TRANSFERS = 1, 3  # printing density, and logarithmic
_DPX_USER_DEFINED, _DPX_BT709 = 0, 6


@dataclass(frozen=True)
class PlateCodec(InputCodec):
    """What the header of an EXR or a DPX says that an output of the same kind is to say too.

    An EXR's `profile` is "half" or "float".
    """

    chromaticities: tuple[float, ...] | None = None  # an EXR's, in the order of `icc`'s
    dpx_colour: bytes = b""  # a DPX's codes for its transfer and its colorimetry
    pixel_aspect: Fraction = Fraction(1)
    dropped: frozenset[str] = frozenset()  # names of what no output keeps

    @property
    def is_log(self) -> bool:
        """Whether the values are on a logarithmic curve. A DPX does not say which."""
        return bool(self.dpx_colour) and self.dpx_colour[0] in _DPX_LOG_TRANSFERS


def get_plate_codec(info: VideoInfo) -> PlateCodec | None:
    """Return the header of the EXR or DPX files that the frames come from, if they do."""
    return info.codec if isinstance(info.codec, PlateCodec) else None


def read_plate_codec(path: Path) -> PlateCodec | None:
    """Read the header of an EXR or a DPX. Return None for other files, and for damaged ones."""
    with suppress(OSError, ValueError, LookupError, struct.error), path.open("rb") as file:
        signature = file.read(4)
        if signature == EXR_SIGNATURE:
            data = signature
            for count in _EXR_HEADER_BYTES:
                data += file.read(count)
                with suppress(ValueError, LookupError, struct.error):
                    return _parse_exr_header(data)
        if signature in _DPX_BYTE_ORDERS:
            return _parse_dpx_header(signature + file.read(_DPX_TIMECODE.stop))
    return None


def is_truncated_exr(data: bytes) -> bool:
    """Return whether a scanline EXR file ends early. FFmpeg silently makes the rest black."""
    try:
        attributes, position = _read_exr_attributes(data)
        if data[5] & (_EXR_TILED_FLAG | _EXR_MULTIPART_FLAG):
            return False
        _, top, _, bottom = struct.unpack("<4i", attributes[b"dataWindow"])
        chunks = range(top, bottom + 1, _EXR_CHUNK_LINES[attributes[b"compression"][0]])
        position += 8 * len(chunks)  # their offsets
        for _ in chunks:
            position += 8 + struct.unpack_from("<I", data, position + 4)[0]
    except (ValueError, LookupError, struct.error):
        return True
    return position > len(data)


def find_primaries(chromaticities: tuple[float, ...]) -> int | None:
    """Return the H.273 code of these primaries, or None if they have none, as those of ACES."""
    known = {1: SRGB_CHROMATICITIES, **WIDE_GAMUTS}
    matches = (code for code, xy in known.items() if np.allclose(xy, chromaticities, atol=0.002))
    return next(matches, None)


def encode_exr(frame: Frame, info: VideoInfo, is_half: bool) -> bytes:
    """Return a grey or RGB frame of floats as a ZIP-compressed scanline EXR file."""
    fmt, (width, height), plate = frame.format, frame.size, get_plate_codec(info)
    names = ("Y" if fmt.colour == "grey" else "RGB") + "A" * fmt.alpha
    channels = dict(sorted(zip(names, frame.planes, strict=True)))  # stored alphabetically
    layout = struct.pack("<xi4xii", _EXR_HALF if is_half else _EXR_FLOAT, 1, 1)
    window = "box2i", struct.pack("<4i", 0, 0, width - 1, height - 1)
    attributes = {
        "channels": ("chlist", b"".join(name.encode() + layout for name in channels) + b"\0"),
        "compression": ("compression", bytes([_EXR_ZIP])),
        "dataWindow": window,
        "displayWindow": window,
        "lineOrder": ("lineOrder", b"\0"),
        "pixelAspectRatio": ("float", struct.pack("<f", info.pixel_aspect)),
        "screenWindowCenter": ("v2f", bytes(8)),
        "screenWindowWidth": ("float", struct.pack("<f", 1)),
    }
    if xy := (plate and plate.chromaticities) or WIDE_GAMUTS.get(fmt.primaries):
        attributes["chromaticities"] = "chromaticities", struct.pack("<8f", *xy[2:], *xy[:2])
    header = EXR_SIGNATURE + struct.pack("<i", 2)
    for name, (kind, value) in attributes.items():
        header += f"{name}\0{kind}\0".encode() + struct.pack("<i", len(value)) + value
    chunks, step = [], _EXR_CHUNK_LINES[_EXR_ZIP]
    for top in range(0, height, step):
        lines = np.stack([plane[top : top + step] for plane in channels.values()], 1)
        if is_half:
            lines = np.where(np.isinf(lines), lines, lines.clip(-MAX_HALF, MAX_HALF))
        data = _compress_exr_lines(lines.astype("<f2" if is_half else "<f4").tobytes())
        chunks.append(struct.pack("<ii", top, len(data)) + data)
    offsets = np.cumsum([len(header) + 1 + 8 * len(chunks), *map(len, chunks[:-1])], dtype=np.int64)
    return b"".join([header, b"\0", offsets.astype("<u8").tobytes(), *chunks])


def encode_dpx(frame: Frame, info: VideoInfo) -> bytes:
    """Return an RGB frame of 10, 12 or 16 bits as a DPX file. Only 16 bits may have alpha."""
    fmt, plate = frame.format, get_plate_codec(info)
    pix_fmt = "rgba64be" if fmt.alpha else "rgb48be" if fmt.depth == 16 else f"gbrp{fmt.depth}be"
    encoder = av.Codec("dpx", "w").create("video")
    encoder.width, encoder.height = frame.size
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = pix_fmt, Fraction(1), 1
    data = bytearray(bytes((encoder.encode(to_av(frame, pix_fmt)) + encoder.encode(None))[0]))
    # FFmpeg calls everything linear.
    tags = (_DPX_BT709 if tag == 1 else _DPX_USER_DEFINED for tag in (fmt.transfer, fmt.primaries))
    data[_DPX_COLOUR] = (plate and plate.dpx_colour) or bytes(tags)
    aspect = info.pixel_aspect.limit_denominator(10_000)
    struct.pack_into(">II", data, _DPX_ASPECT, aspect.numerator, aspect.denominator)
    return bytes(data)


def _compress_exr_lines(raw: bytes) -> bytes:
    """Deflate the differences of the even bytes and then the odd ones, if that saves anything."""
    shuffled = np.frombuffer(raw, np.uint8).reshape(-1, 2).T.flatten()
    shuffled[1:] = np.diff(shuffled) + np.uint8(128)
    packed = zlib.compress(shuffled.tobytes(), 1)  # higher levels gain little on grain
    return packed if len(packed) < len(raw) else raw


def _parse_exr_header(data: bytes) -> PlateCodec:
    """Parse the attributes of an EXR's first part."""
    attributes, _ = _read_exr_attributes(data)
    channels, rest = {}, attributes[b"channels"]
    while rest[0]:
        name, _, rest = rest.partition(b"\0")
        channels[name.upper()], rest = rest[0], rest[16:]
    kinds = [channels.pop(name) for name in (b"R", b"G", b"B", b"Y", b"A") if name in channels]
    stored, shown = (struct.unpack("<4i", attributes[n]) for n in (b"dataWindow", b"displayWindow"))
    presence = {
        "the EXR's further channels": channels or data[5] & _EXR_MULTIPART_FLAG,
        "the EXR's overscan": (np.subtract(stored, shown) * (-1, -1, 1, 1) > 0).any(),
        "the EXR's metadata": attributes.keys() - _EXR_STRUCTURE,
    }
    xy = None
    if b"chromaticities" in attributes:
        stated = struct.unpack("<8f", attributes[b"chromaticities"])
        xy = (*stated[6:], *stated[:6])
    return PlateCodec(
        "exr",
        "half" if set(kinds) == {_EXR_HALF} else "float",
        chromaticities=xy,
        pixel_aspect=_to_aspect(struct.unpack("<f", attributes[b"pixelAspectRatio"])[0]),
        dropped=frozenset(name for name, is_present in presence.items() if is_present),
    )


def _read_exr_attributes(data: bytes) -> tuple[dict[bytes, bytes], int]:
    """Return the values in an EXR file's first header by name, and where that header ends."""
    attributes, position = {}, 8  # after the signature and the version
    while data[position]:
        name_end = data.index(0, position)
        start = data.index(0, name_end + 1) + 5  # after its type and its length
        end = start + struct.unpack_from("<I", data, start - 4)[0]
        attributes[data[position:name_end]], position = data[start:end], end
    return attributes, position + 1


def _parse_dpx_header(data: bytes) -> PlateCodec:
    order = _DPX_BYTE_ORDERS[data[:4]]
    across, down = struct.unpack_from(f"{order}II", data, _DPX_ASPECT)
    has_tv_header = struct.unpack_from(f"{order}I", data, 4)[0] >= _DPX_TIMECODE.stop
    has_timecode = has_tv_header and data[_DPX_TIMECODE] not in (bytes(4), b"\xff" * 4)
    return PlateCodec(
        "dpx",
        dpx_colour=data[_DPX_COLOUR],
        pixel_aspect=_to_aspect(across / down if down else math.nan),
        dropped=frozenset(["the DPX's timecode"] if has_timecode else []),
    )


def _to_aspect(ratio: float) -> Fraction:
    """Return a pixel aspect as a fraction, or 1 if no lens has it."""
    return Fraction(ratio).limit_denominator(1000) if 0.25 <= ratio <= 4 else Fraction(1)
