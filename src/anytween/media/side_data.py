"""Reading the side data of a decoded picture. Use this, never `VideoFrame.side_data`.

PyAV takes ownership of the metadata dictionary of every side data entry that it wraps, and FFmpeg
frees it too, which crashes the process. The entry that has a dictionary is the ICC profile, to
which the PNG decoder attaches its name. So PyAV is only shown copies that have no profile.
"""

import io
import struct
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self, cast

import av
import numpy as np
from av.filter import Graph
from PIL import Image

from anytween.frame import Frame
from anytween.timeline import Projection, VideoInfo

# Reading the side data of a decoded picture. Use this, never `VideoFrame.side_data`.
#
# PyAV takes ownership of the metadata dictionary of every side data entry that it wraps, and FFmpeg
# frees it too, which crashes the process. The entry that has a dictionary is the ICC profile, to
# which the PNG decoder attaches its name. So PyAV is only shown copies that have no profile.


def read_side_data(picture: av.VideoFrame) -> dict[str, bytes]:
    """Every entry but the ICC profile, by PyAV's name for its type."""
    copy = _filter(picture, ("sidedata", "mode=delete:type=ICC_PROFILE"))
    return {entry.type.name: bytes(entry) for entry in copy.side_data.values()}


def read_icc_profile(picture: av.VideoFrame) -> bytes | None:
    """The picture's ICC profile, which FFmpeg hands over inside a PNG of one pixel."""
    if picture.format.is_bayer or picture.format.components[0].bits > 16:
        return None  # raw sensor data and floats have none, and the scaler aborts on some
    pixel = _filter(
        picture,
        ("crop", "1:1:0:0:exact=1"),
        ("setparams", "colorspace=unknown:color_primaries=unknown:color_trc=unknown"),
        ("format", "rgb24"),
    )
    encoder = av.Codec("png", "w").create("video")
    encoder.width = encoder.height = encoder.thread_count = 1
    encoder.pix_fmt, encoder.time_base = "rgb24", Fraction(1)
    png = b"".join(map(bytes, encoder.encode(pixel) + encoder.encode(None)))
    try:
        with Image.open(io.BytesIO(png)) as image:
            return image.info.get("icc_profile")
    except (OSError, ValueError):  # Pillow refuses a profile of over a megabyte
        return None


def _filter(picture: av.VideoFrame, *filters: tuple[str, str]) -> av.VideoFrame:
    """A filtered copy. The picture itself, with its timestamp, stays as it is."""
    graph = Graph()
    source = graph.add(
        "buffer",
        f"video_size={picture.width}x{picture.height}:pix_fmt={picture.format.name}:time_base=1/25",
    )
    graph.link_nodes(source, *(graph.add(*one) for one in filters), graph.add("buffersink"))
    graph.configure()
    graph.push(picture)
    return cast(av.VideoFrame, graph.pull())


# Turning and mirroring stored pictures upright.


@dataclass(frozen=True)
class Orientation:
    """What to do to a stored picture, in this order."""

    transpose: bool = False
    flip_across: bool = False
    flip_down: bool = False

    @classmethod
    def of(cls, picture: av.VideoFrame) -> "Orientation":
        """From the display matrix, which also carries EXIF, to the nearest quarter turn."""
        data = read_side_data(picture).get("DISPLAYMATRIX")
        if data is None:
            return cls()
        a, b, _, c, d = np.frombuffer(data, np.int32)[:5].tolist()
        if abs(b) > abs(a):
            return cls(True, c < 0, b < 0)
        return cls(False, a < 0, d < 0)

    @classmethod
    def from_exif(cls, code: object) -> "Orientation":
        """From the value of the EXIF and TIFF orientation tag."""
        return cls(code in (5, 6, 7, 8), code in (2, 3, 6, 7), code in (3, 4, 7, 8))

    def upright_stereo(self, mode: str | None) -> str | None:
        """Where the two eyes of a side-by-side or stacked picture lie once it is upright."""
        modes = ["left_right", "right_left", "top_bottom", "bottom_top"]
        if mode not in modes:
            return mode
        stacked, swapped = divmod(modes.index(mode), 2)
        stacked ^= self.transpose
        swapped ^= self.flip_down if stacked else self.flip_across
        return modes[2 * stacked + swapped]

    @property
    def mirrored(self) -> bool:
        """Whether no rotation alone would do."""
        return self.transpose ^ self.flip_across ^ self.flip_down

    @property
    def degrees(self) -> int:
        """The clockwise turn, which comes before any mirroring across."""
        if self.transpose:
            return 270 if self.flip_down else 90
        return 180 if self.flip_down else 0

    def upright(self, frame: Frame) -> Frame:
        """The frame as it is meant to be seen, as views of its planes."""
        planes, form = frame.planes, frame.format
        if self.transpose:
            planes = tuple(plane.T for plane in planes)
            form = replace(form, subsampling=form.subsampling[::-1])
        down, across = (-1 if flip else 1 for flip in (self.flip_down, self.flip_across))
        return Frame(tuple(plane[::down, ::across] for plane in planes), form)


# What MP4 and Matroska track headers have in common.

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
    def of(cls, video: VideoInfo) -> Self:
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
