"""The boxes in the visual sample entry of an MP4, MOV or AVIF file."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from anytween.media.side_data import (
    DOLBY_VISION_BOXES,
    LARGEST_FIELD_BYTES,
    LightLevels,
    TrackHeader,
)
from anytween.timeline import Projection, VideoInfo

STEREO_MODES = {"top_bottom": 1, "left_right": 2}  # those that `st3d` holds
_HANDLER_NAME = "VideoHandler"
_SAMPLE_ENTRY_BYTES = 78  # of fixed fields, before the boxes
_FIXED_BYTES = {b"meta": 4, b"stsd": 8}  # likewise
_ALPHA_URN = b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha"


class _Box(NamedTuple):
    kind: bytes
    start: int
    body: int  # the offset after its size and kind
    end: int


def read_header(path: Path, track_id: int, size: tuple[int, int]) -> TrackHeader:
    """The header of a track, or of a still image, whose pictures are decoded at `size`."""
    with path.open("rb") as file:
        root = _root(file)
        properties = list(_find(file, root, b"meta", b"iprp", b"ipco", None))
        boxes = properties
        for track in _find(file, root, b"moov", b"trak"):
            if _track_id(file, track) == track_id:
                entry = next(_find(file, track, b"mdia", b"minf", b"stbl", b"stsd", None))
                boxes = list(_children(file, entry, _SAMPLE_ENTRY_BYTES))
                size = struct.unpack_from(">2H", _read(file, entry), 24)
        found = {box.kind: box for box in boxes}
        return TrackHeader(
            _crop(_read(file, found[b"clap"]), size) if b"clap" in found else None,
            _projection(file, found[b"sv3d"]) if b"sv3d" in found else None,
            next((_read(file, found[kind]) for kind in DOLBY_VISION_BOXES if kind in found), b""),
            multiview=b"lhvC" in found or b"mvcC" in found,
            alpha=any(_ALPHA_URN in _read(file, box) for box in properties if box.kind == b"auxC"),
        )


def build_boxes(video: VideoInfo) -> bytes:
    """The boxes for a video's stereo layout, projection, light levels and profile."""
    display, levels, boxes = video.display, LightLevels.of(video), b""
    if display.stereo in STEREO_MODES:
        boxes += _box(b"st3d", struct.pack(">4xB", STEREO_MODES[display.stereo]))
    if projection := display.projection:
        pose = struct.pack(">4x3i", *(round(65536 * angle) for angle in projection.pose_degrees))
        mapping = _box(b"prhd", pose) + _box(projection.kind, projection.data)
        boxes += _box(b"sv3d", _box(b"svhd", bytes(4) + b"anytween\0") + _box(b"proj", mapping))
    if levels.chromaticities and levels.luminance_nits:
        xy = [_fixed(value, 50000, 2) for value in levels.chromaticities]
        darkest, brightest = (_fixed(value, 10000, 4) for value in levels.luminance_nits)
        boxes += _box(b"mdcv", b"".join([*xy[2:6], *xy[:2], *xy[6:], brightest, darkest]))
    if levels.content_nits:
        boxes += _box(b"clli", b"".join(_fixed(value, 1, 2) for value in levels.content_nits))
    if levels.ambient:
        lux, x, y = levels.ambient
        boxes += _box(b"amve", _fixed(lux, 10000, 4) + _fixed(x, 50000, 2) + _fixed(y, 50000, 2))
    if display.icc_profile:
        boxes += _box(b"colr", b"prof" + display.icc_profile)
    return boxes


def reserve_room(boxes: bytes, /) -> dict[str, str]:
    """Stream metadata that pads the track's handler name by the length of the boxes."""
    return {"handler_name": _HANDLER_NAME + " " * len(boxes)}


def insert_boxes(path: Path, boxes: bytes, /) -> None:
    """Put boxes into the first track's sample entry, in place of the room that was reserved."""
    with path.open("r+b") as file:
        media = next(_find(file, _root(file), b"moov", b"trak", b"mdia"))
        handler = next(_find(file, media, b"hdlr"))
        parents = [media]
        for kind in (b"minf", b"stbl", b"stsd", None):
            parents.append(next(_find(file, parents[-1], kind)))
        entry = parents[-1]
        # They follow the decoder configuration, which is the first box.
        place = next((box.end for box in _children(file, entry, _SAMPLE_ENTRY_BYTES)), entry.end)
        for parent in parents[1:]:
            file.seek(parent.start)
            file.write((parent.end - parent.start + len(boxes)).to_bytes(4))
        padded, name = _read(file, handler), _HANDLER_NAME.encode()
        # QuickTime gives the name's length first, and MP4 ends it with a zero.
        name = bytes([len(name)]) + name if padded[4:8] == b"mhlr" else name + b"\0"
        file.seek(handler.end)
        between = file.read(place - handler.end)
        file.seek(handler.start)
        file.write(_box(b"hdlr", padded[:24] + name) + between + boxes)


def _crop(clap: bytes, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """A clean aperture, which is a size and an offset from the centre, as a rectangle."""
    width, height, across, down = (n / d for n, d in struct.iter_unpack(">2i", clap[:32]))
    left, top = (size[0] - width) / 2 + across, (size[1] - height) / 2 + down
    return int(left), int(top), round(width), round(height)


def _projection(file: BinaryIO, sv3d: _Box) -> Projection | None:
    boxes = {box.kind: _read(file, box) for box in _find(file, sv3d, b"proj", None)}
    yaw, pitch, roll = (n / 65536 for n in struct.unpack(">4x3i", boxes.get(b"prhd", bytes(16))))
    kind = next((kind for kind in (b"equi", b"cbmp", b"mshp") if kind in boxes), None)
    return Projection(kind, boxes[kind], (yaw, pitch, roll)) if kind else None


def _track_id(file: BinaryIO, track: _Box) -> int:
    header = _read(file, next(_find(file, track, b"tkhd")))
    return int.from_bytes(header[20:24] if header.startswith(b"\1") else header[12:16])


def _root(file: BinaryIO) -> _Box:
    return _Box(b"", 0, 0, file.seek(0, io.SEEK_END))


def _find(file: BinaryIO, parent: _Box, *kinds: bytes | None) -> Iterator[_Box]:
    """The boxes at the end of a path of kinds, in which None matches any."""
    for box in _children(file, parent, _FIXED_BYTES.get(parent.kind, 0)):
        if kinds[0] in (box.kind, None):
            yield from _find(file, box, *kinds[1:]) if kinds[1:] else [box]


def _children(file: BinaryIO, parent: _Box, fixed_bytes: int) -> Iterator[_Box]:
    start = parent.body + fixed_bytes
    while start + 8 <= parent.end:
        file.seek(start)
        size, kind = struct.unpack(">I4s", file.read(8))
        if size == 1:
            size = int.from_bytes(file.read(8))
        if size < 8:
            return
        yield _Box(kind, start, file.tell(), min(start + size, parent.end))
        start += size


def _read(file: BinaryIO, box: _Box) -> bytes:
    file.seek(box.body)
    return file.read(min(max(0, box.end - box.body), LARGEST_FIELD_BYTES))


def _box(kind: bytes, body: bytes) -> bytes:
    return (8 + len(body)).to_bytes(4) + kind + body


def _fixed(value: float, scale: int, length: int) -> bytes:
    """An unsigned fixed-point number of `length` bytes, clamped to what they hold."""
    return min(max(0, round(value * scale)), (1 << 8 * length) - 1).to_bytes(length)
