"""What MP4 and Matroska track headers have in common."""

import struct
from dataclasses import dataclass
from typing import Self

from anytween.timeline import Projection, Video

MASTERING_DISPLAY = "MASTERING_DISPLAY_METADATA"
CONTENT_LIGHT_LEVEL = "CONTENT_LIGHT_LEVEL"
AMBIENT_VIEWING = "AMBIENT_VIEWING_ENVIRONMENT"
DOLBY_VISION_BOXES = (b"dvcC", b"dvvC", b"dvwC")
LARGEST_FIELD_BYTES = 2**24  # no more than this is read of any one box or element


@dataclass(frozen=True)
class TrackHeader:
    """What the header of an input's video track says about showing it."""

    crop: tuple[int, int, int, int] | None = None  # left, top, width and height of what is shown
    projection: Projection | None = None
    dolby_vision: bytes = b""  # the decoder configuration record
    multiview: bool = False  # a second eye is coded as a further layer
    alpha: bool = False  # an AVIF's alpha, which is a stream of its own


@dataclass(frozen=True)
class LightLevels:
    """Static HDR metadata as numbers. Each field is empty if the video does not give it."""

    chromaticities: tuple[float, ...]  # x and y of the mastering display's red, green, blue, white
    luminance_nits: tuple[float, ...]  # its minimum and maximum
    content_nits: tuple[int, ...]  # MaxCLL and MaxFALL
    ambient: tuple[float, ...]  # the viewing environment's lux, x and y

    @classmethod
    def of(cls, video: Video) -> Self:
        """Unpack FFmpeg's side data structures."""
        hdr = dict(video.hdr)
        display = _rationals(hdr.get(MASTERING_DISPLAY, b"")[:80])
        content = hdr.get(CONTENT_LIGHT_LEVEL)
        return cls(
            display[:8] if any(display[:8]) else (),
            display[8:] if any(display[8:]) else (),
            struct.unpack_from("2I", content) if content else (),
            _rationals(hdr.get(AMBIENT_VIEWING, b"")[:24]),
        )


def _rationals(data: bytes) -> tuple[float, ...]:
    return tuple(above / (below or 1) for above, below in struct.iter_unpack("2i", data))
