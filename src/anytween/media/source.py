"""What a reader gives."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from PIL import Image

from anytween.errors import InputError
from anytween.limits import FRAME_LIMIT, check_frame
from anytween.media.pixels import CHROMA
from anytween.progress import Note
from anytween.timeline import TimedFrame, VideoInfo

# What a reader gives.

NOMINAL_RATE = Fraction(25)  # of images and stacks, which have no clock


@dataclass(frozen=True)
class Source:
    """Footage that can be read any number of times. It holds no file open between readings.

    A pipe can be read only once, and has `spooled`, which gives a source that can be read again.
    """

    path: Path
    info: VideoInfo
    frames: Callable[[Note], Iterator[TimedFrame]]
    facts: Mapping[str, object]  # what only the reader knows: container, codec, tracks
    spooled: Callable[[], "Source"] | None = None

    def describe(self) -> dict[str, object]:
        """Facts about the footage, ready for JSON. Colour tags are H.273 codes' usual names."""
        video, form = self.info, self.info.format
        projection = video.display.projection
        return {
            "path": str(self.path),
            "width": video.size[0],
            "height": video.size[1],
            "frames": video.count,
            "rate": str(video.rate) if video.has_timestamps else None,
            "steady": video.constant_rate,
            "pixel_aspect": str(video.pixel_aspect),
            "colour": form.colour,
            "chroma": CHROMA.get(form.subsampling) if form.colour == "yuv" else None,
            "dtype": form.dtype.name,
            "depth": form.depth,
            "alpha": form.alpha,
            "range": "full" if form.full_range else "limited",
            "matrix": _MATRICES.get(form.matrix),
            "primaries": _PRIMARIES.get(form.primaries),
            "transfer": _TRANSFERS.get(form.transfer),
            "hdr": [name.lower() for name, _ in video.hdr],
            "icc_profile": video.display.icc_profile is not None,
            "projection": _PROJECTIONS[projection.kind] if projection else None,
            "stereo": video.display.stereo,
            "duration": None,
            "rotation": 0,
            "mirrored": False,
            "interlaced": False,
            "tracks": [],
            "chapters": [],
            **self.facts,
        }


_PROJECTIONS = {b"equi": "equirectangular", b"cbmp": "cubemap", b"mshp": "mesh"}
_SHARED = {1: "bt709", 5: "bt470bg", 6: "smpte170m", 7: "smpte240m"}
_MATRICES = _SHARED | {4: "fcc", 8: "ycgco", 9: "bt2020nc", 10: "bt2020c", 14: "ictcp"}
_PRIMARIES = _SHARED | {4: "bt470m", 8: "film", 9: "bt2020", 11: "smpte431", 12: "smpte432"}
_TRANSFERS = _SHARED | {4: "bt470m", 8: "linear", 13: "iec61966-2-1", 14: "bt2020-10"}
_TRANSFERS |= {15: "bt2020-12", 16: "smpte2084", 18: "arib-std-b67"}


# The size that a picture's header claims, checked before a decoder sets memory aside for it.


def check_header_size(path: Path, kinds: tuple[str, ...] | None) -> None:
    """Refuse too large a picture of one of these kinds, or with None of any that Pillow knows.

    Every other fault is left to the decoder.
    """
    try:
        quiet = warnings.catch_warnings(action="ignore")
        with suppress(OSError, ValueError), quiet, Image.open(path, formats=kinds) as image:
            check_frame(image.size, path)
    except Image.DecompressionBombError as error:  # Pillow's limit lies just above ours
        raise InputError(f"{path} has too large a frame; the limit is {FRAME_LIMIT}") from error
