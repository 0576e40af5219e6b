"""`Source`, the opened input that every reader returns, and what the readers share."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

from anytween.errors import InputError
from anytween.interlacing import StoredFrame
from anytween.limits import FRAME_LIMIT_TEXT, check_frame_size
from anytween.media.pixels import CHROMA_NAMES
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
NOMINAL_RATE = Fraction(25)  # frames a second, for images and stacks, which have no timestamps

_PROJECTION_NAMES = {b"equi": "equirectangular", b"cbmp": "cubemap", b"mshp": "mesh"}
# FFmpeg's names for the colour codes of H.273.
_COMMON_NAMES = {1: "bt709", 5: "bt470bg", 6: "smpte170m", 7: "smpte240m"}
_MATRIX_NAMES = _COMMON_NAMES | {4: "fcc", 8: "ycgco", 9: "bt2020nc", 10: "bt2020c", 14: "ictcp"}
_PRIMARIES_NAMES = _COMMON_NAMES | {4: "bt470m", 8: "film", 9: "bt2020"}
_PRIMARIES_NAMES |= {11: "smpte431", 12: "smpte432"}
_TRANSFER_NAMES = _COMMON_NAMES | {4: "bt470m", 8: "linear", 13: "iec61966-2-1", 14: "bt2020-10"}
_TRANSFER_NAMES |= {15: "bt2020-12", 16: "smpte2084", 18: "arib-std-b67"}


@dataclass(frozen=True)
class Source:
    """An opened input: its properties, and a function that decodes its frames.

    It holds no file open, and can be read any number of times unless it is a pipe.

    Attributes:
        frames: Decodes from the start, and passes notes on damage and the like to its argument.
        facts: The entries of `describe` that only the reader knows, such as codec and tracks.
        spool: Only for a pipe. Stores what it delivers, and returns a source that can be reread.
        original: Only for frames in memory: the array, tensor or DataArray that holds them.
        seek: Does as `frames` does, from a time in seconds or somewhat earlier, without decoding
            all that comes before. None if the reader cannot.
        get_time: When a frame starts, by its number, if the reader knows that without decoding.
        stored: Only for video. Does as `seek` does, but leaves interlaced frames as they are, and
            pairs each with its flagged field order. Without `seek`, the time must be 0.
    """

    path: Path
    info: VideoInfo
    frames: Callable[[Note], Iterator[TimedFrame]]
    facts: Mapping[str, object]
    spool: Callable[[], "Source"] | None = None
    original: Any = field(default=None, compare=False, repr=False)
    seek: Callable[[Note, Fraction], Iterator[TimedFrame]] | None = None
    get_time: Callable[[int], Fraction] | None = None
    stored: Callable[[Note, Fraction], Iterator[StoredFrame]] | None = None

    def describe(self) -> dict[str, object]:
        """Return the input's properties, ready for JSON. Colour tags have FFmpeg's names."""
        info, fmt = self.info, self.info.format
        projection = info.display.projection
        return {
            "path": str(self.path),
            "width": info.size[0],
            "height": info.size[1],
            "frames": info.count,
            "rate": str(info.rate) if info.has_timestamps else None,
            "steady": info.constant_rate,
            "pixel_aspect": str(info.pixel_aspect),
            "colour": fmt.colour,
            "chroma": CHROMA_NAMES.get(fmt.subsampling) if fmt.colour == "yuv" else None,
            "dtype": fmt.dtype.name,
            "depth": fmt.depth,
            "alpha": fmt.alpha,
            "range": "full" if fmt.full_range else "limited",
            "matrix": _MATRIX_NAMES.get(fmt.matrix),
            "primaries": _PRIMARIES_NAMES.get(fmt.primaries),
            "transfer": _TRANSFER_NAMES.get(fmt.transfer),
            "hdr": [name.lower() for name, _ in info.hdr],
            "icc_profile": info.display.icc_profile is not None,
            "projection": _PROJECTION_NAMES[projection.kind] if projection else None,
            "stereo": info.display.stereo,
            "duration": None,
            "rotation": 0,
            "mirrored": False,
            "interlaced": False,
            "field_order": None,
            "tracks": [],
            "chapters": [],
            **self.facts,
        }


def check_header_size(path: Path, formats: tuple[str, ...] | None) -> None:
    """Raise InputError if an image's header gives too large a size, before a decoder allocates it.

    `formats` are Pillow's names for those to try, or None for all. Any other fault of the file is
    left for the decoder to find.
    """
    from PIL import Image

    try:
        quiet = warnings.catch_warnings(action="ignore")
        with suppress(OSError, ValueError), quiet, Image.open(path, formats=formats) as image:
            check_frame_size(image.size, path)
    except Image.DecompressionBombError as error:  # Pillow's limit lies just above ours
        raise InputError(
            f"{path} has too large a frame; the limit is {FRAME_LIMIT_TEXT}"
        ) from error
