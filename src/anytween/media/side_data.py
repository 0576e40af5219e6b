"""The side data of decoded frames: reading it safely, and the orientation and HDR levels in it.

Use `read_side_data`, never `VideoFrame.side_data`. PyAV takes ownership of the metadata dictionary
of every entry that it wraps, and FFmpeg frees it too, which crashes the process. The entry that has
a dictionary is the ICC profile, to which the PNG decoder attaches its name. So PyAV is only shown
copies of frames that have no profile.

`TrackHeader` holds the related metadata of a container, which PyAV does not pass on at all.
"""

import io
import struct
from dataclasses import dataclass, replace
from typing import Self, cast

import av
import numpy as np

from anytween.frame import Frame
from anytween.media.pixels import Filter, build_filter_graph, encode_av_png
from anytween.timeline import Projection, VideoInfo

# PyAV's names for the types of static HDR metadata.
MASTERING_DISPLAY = "MASTERING_DISPLAY_METADATA"
CONTENT_LIGHT_LEVEL = "CONTENT_LIGHT_LEVEL"
AMBIENT_VIEWING = "AMBIENT_VIEWING_ENVIRONMENT"
STATIC_HDR_TYPES = (MASTERING_DISPLAY, CONTENT_LIGHT_LEVEL, AMBIENT_VIEWING)
DOLBY_VISION_BOXES = (b"dvcC", b"dvvC", b"dvwC")  # Matroska uses MP4's names too
MAX_HEADER_FIELD_BYTES = 2**24  # no more than this is read of an MP4 box or a Matroska element


def read_side_data(av_frame: av.VideoFrame) -> dict[str, bytes]:
    """Return every entry but the ICC profile, by PyAV's name for its type."""
    copy = _filter_copy(av_frame, ("sidedata", "mode=delete:type=ICC_PROFILE"))
    return {entry.type.name: bytes(entry) for entry in copy.side_data.values()}


def read_icc_profile(av_frame: av.VideoFrame) -> bytes | None:
    """Return a frame's ICC profile, by encoding one pixel as a PNG and reading that back."""
    if av_frame.format.is_bayer or av_frame.format.components[0].bits > 16:
        return None  # raw sensor data and floats have none, and the scaler aborts on some
    pixel = _filter_copy(
        av_frame,
        ("crop", "1:1:0:0:exact=1"),
        ("setparams", "colorspace=unknown:color_primaries=unknown:color_trc=unknown"),
        ("format", "rgb24"),
    )
    png = encode_av_png(pixel)
    if b"iCCP" not in png:
        return None
    from PIL import Image

    try:
        with Image.open(io.BytesIO(png)) as image:
            return image.info.get("icc_profile")
    except (OSError, ValueError):  # Pillow refuses a profile of over a megabyte
        return None


def _filter_copy(av_frame: av.VideoFrame, *filters: Filter) -> av.VideoFrame:
    """Return a filtered copy of a frame, and leave the frame and its timestamp as they are."""
    graph = build_filter_graph(av_frame, filters)
    graph.push(av_frame)
    return cast(av.VideoFrame, graph.pull())


@dataclass(frozen=True)
class Orientation:
    """The steps that turn a stored frame upright, applied in the order of the fields."""

    transpose: bool = False
    hflip: bool = False
    vflip: bool = False

    @classmethod
    def from_av(cls, av_frame: av.VideoFrame) -> Self:
        """Read a frame's display matrix, which also carries EXIF, to the nearest quarter turn."""
        matrix = read_side_data(av_frame).get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        if abs(b) > abs(a):
            return cls(transpose=True, hflip=c < 0, vflip=b < 0)
        return cls(transpose=False, hflip=a < 0, vflip=d < 0)

    @classmethod
    def from_exif(cls, code: object) -> Self:
        """Read the value of the EXIF and TIFF orientation tag. An invalid one means upright."""
        return cls(code in (5, 6, 7, 8), hflip=code in (2, 3, 6, 7), vflip=code in (3, 4, 7, 8))

    @property
    def is_mirrored(self) -> bool:
        """Whether the steps amount to a rotation followed by a horizontal flip."""
        return self.transpose ^ self.hflip ^ self.vflip

    @property
    def rotation_degrees(self) -> int:
        """The clockwise rotation, which comes before the flip if `is_mirrored`."""
        if self.transpose:
            return 270 if self.vflip else 90
        return 180 if self.vflip else 0

    def apply(self, frame: Frame) -> Frame:
        """Return the frame upright, as views of its planes."""
        planes, fmt = frame.planes, frame.format
        if self.transpose:
            planes = tuple(plane.T for plane in planes)
            fmt = replace(fmt, subsampling=fmt.subsampling[::-1])
        y_step, x_step = -1 if self.vflip else 1, -1 if self.hflip else 1
        return Frame(tuple(plane[::y_step, ::x_step] for plane in planes), fmt)

    def apply_to_stereo(self, mode: str | None) -> str | None:
        """Return the stereo mode that a side-by-side or stacked frame has once it is upright."""
        modes = ["left_right", "right_left", "top_bottom", "bottom_top"]
        if mode not in modes:
            return mode
        stacked, swapped = divmod(modes.index(mode), 2)
        stacked ^= self.transpose
        swapped ^= self.vflip if stacked else self.hflip
        return modes[2 * stacked + swapped]


@dataclass(frozen=True)
class LightLevels:
    """Static HDR metadata as numbers. Each field is empty if the video does not give it."""

    chromaticities: tuple[float, ...]  # x and y of the mastering display's red, green, blue, white
    luminance_nits: tuple[float, ...]  # its minimum and maximum
    content_nits: tuple[int, ...]  # MaxCLL and MaxFALL
    ambient: tuple[float, ...]  # the viewing environment's lux, x and y

    @classmethod
    def from_info(cls, info: VideoInfo) -> Self:
        """Unpack the side data in `info.hdr`, which has the layout of FFmpeg's C structures."""
        hdr = dict(info.hdr)
        mastering = _unpack_rationals(hdr.get(MASTERING_DISPLAY, b"")[:80])
        content = hdr.get(CONTENT_LIGHT_LEVEL)
        return cls(
            chromaticities=mastering[:8] if any(mastering[:8]) else (),
            luminance_nits=mastering[8:] if any(mastering[8:]) else (),
            content_nits=struct.unpack_from("2I", content) if content else (),
            ambient=_unpack_rationals(hdr.get(AMBIENT_VIEWING, b"")[:24]),
        )


def _unpack_rationals(data: bytes) -> tuple[float, ...]:
    """Return the values of an array of AVRational."""
    return tuple(num / (den or 1) for num, den in struct.iter_unpack("2i", data))


@dataclass(frozen=True)
class TrackHeader:
    """The display metadata in the header of an MP4 or Matroska video track."""

    crop: tuple[int, int, int, int] | None = None  # left, top, width and height of what is shown
    projection: Projection | None = None
    dolby_vision: bytes = b""  # the decoder configuration record
    multiview: bool = False  # a second eye is coded as a further layer
    alpha: bool = False  # an AVIF's alpha, which is a stream of its own
