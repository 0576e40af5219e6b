"""Reading and writing the MP4, MOV and AVIF track metadata that PyAV gives no access to.

That is the crop, 360-degree projection, stereo mode, Dolby Vision record, HDR levels and ICC
profile, all of which are boxes in the track's visual sample entry. Writing happens after FFmpeg has
closed the file. The new boxes take the place of padding in the track's handler name, which
`reserve_room` asked for, so that the media data does not move.
"""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from anytween.media import side_data
from anytween.timeline import Projection, VideoInfo

# Those that the st3d box holds, and their codes.
MP4_STEREO_MODES = {"top_bottom": 1, "left_right": 2}
_HANDLER_NAME = "VideoHandler"
_SAMPLE_ENTRY_BYTES = 78  # of fixed fields, before a visual sample entry's children
_FIXED_BYTES = {b"meta": 4, b"stsd": 8}  # the same for other boxes
_ALPHA_URN = b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha"
_CHROMATICITY_SCALE, _LUMINANCE_SCALE, _ANGLE_SCALE = 50_000, 10_000, 65_536  # of fixed point


class _Box(NamedTuple):
    """A box's four-character type, and its offsets in the file."""

    kind: bytes
    start: int
    body_start: int  # after its size and type
    end: int


def read_header(path: Path, track_id: int, size: tuple[int, int]) -> side_data.TrackHeader:
    """Read the header of a track, or the item properties of a still image that has none.

    `size` is that of the decoded frames, which a still image's crop is measured from.
    """
    with path.open("rb") as file:
        root = _get_root(file)
        properties = list(_find(file, root, b"meta", b"iprp", b"ipco", None))
        boxes = properties
        for track in _find(file, root, b"moov", b"trak"):
            if _read_track_id(file, track) == track_id:
                entry = next(_find(file, track, b"mdia", b"minf", b"stbl", b"stsd", None))
                boxes = list(_walk(file, entry, _SAMPLE_ENTRY_BYTES))
                size = struct.unpack_from(">2H", _read_body(file, entry), 24)
        by_kind = {box.kind: box for box in boxes}
        clap, sv3d = by_kind.get(b"clap"), by_kind.get(b"sv3d")
        dolby = [by_kind[kind] for kind in side_data.DOLBY_VISION_BOXES if kind in by_kind]
        auxiliary_types = (_read_body(file, box) for box in properties if box.kind == b"auxC")
        return side_data.TrackHeader(
            crop=_parse_clean_aperture(_read_body(file, clap), size) if clap else None,
            projection=_read_projection(file, sv3d) if sv3d else None,
            dolby_vision=_read_body(file, dolby[0]) if dolby else b"",
            multiview=b"lhvC" in by_kind or b"mvcC" in by_kind,
            alpha=any(_ALPHA_URN in urn for urn in auxiliary_types),
        )


def is_fragmented(path: Path) -> bool:
    """Return whether a file has a movie fragment among its top-level boxes."""
    with path.open("rb") as file:
        return any(_find(file, _get_root(file), b"moof"))


def pack_metadata(info: VideoInfo) -> bytes:
    """Return the boxes for a stereo mode, projection, HDR levels and ICC profile, or b""."""
    display, levels, boxes = info.display, side_data.LightLevels.from_info(info), b""
    if display.stereo in MP4_STEREO_MODES:
        boxes += _pack(b"st3d", struct.pack(">4xB", MP4_STEREO_MODES[display.stereo]))
    if projection := display.projection:
        angles = (round(_ANGLE_SCALE * angle) for angle in projection.pose_degrees)
        pose = _pack(b"prhd", struct.pack(">4x3i", *angles))
        mapping = _pack(b"proj", pose + _pack(projection.kind, projection.data))
        boxes += _pack(b"sv3d", _pack(b"svhd", bytes(4) + b"anytween\0") + mapping)
    if levels.chromaticities and levels.luminance_nits:
        xy = _encode_fixed(_CHROMATICITY_SCALE, 2, *levels.chromaticities)
        red, green_blue, white = xy[:4], xy[4:12], xy[12:]
        max_min = _encode_fixed(_LUMINANCE_SCALE, 4, *reversed(levels.luminance_nits))
        boxes += _pack(b"mdcv", green_blue + red + white + max_min)
    if levels.content_nits:
        boxes += _pack(b"clli", _encode_fixed(1, 2, *levels.content_nits))
    if levels.ambient:
        lux, x, y = levels.ambient
        xy = _encode_fixed(_CHROMATICITY_SCALE, 2, x, y)
        boxes += _pack(b"amve", _encode_fixed(_LUMINANCE_SCALE, 4, lux) + xy)
    if display.icc_profile:
        boxes += _pack(b"colr", b"prof" + display.icc_profile)
    return boxes


def reserve_room(boxes: bytes) -> dict[str, str]:
    """Return stream tags that pad the track's handler name, for `insert_metadata` to use up."""
    return {"handler_name": _HANDLER_NAME + " " * len(boxes)}


def insert_metadata(path: Path, boxes: bytes) -> None:
    """Add the result of `pack_metadata` to the first track of a finished file.

    The hdlr box loses its padding, and what lies between it and the sample entry moves up.
    """
    with path.open("r+b") as file:
        media = next(_find(file, _get_root(file), b"moov", b"trak", b"mdia"))
        handler = next(_find(file, media, b"hdlr"))
        parents = [media]
        for kind in (b"minf", b"stbl", b"stsd", None):
            parents.append(next(_find(file, parents[-1], kind)))
        entry = parents[-1]
        # The new boxes follow the decoder configuration, which is the entry's first child.
        insert_at = next((box.end for box in _walk(file, entry, _SAMPLE_ENTRY_BYTES)), entry.end)
        for parent in parents[1:]:  # mdia holds the padding too, so its size stays
            file.seek(parent.start)
            file.write((parent.end - parent.start + len(boxes)).to_bytes(4))
        padded, name = _read_body(file, handler), _HANDLER_NAME.encode()
        # QuickTime gives the name's length first, and MP4 ends it with a zero.
        name = bytes([len(name)]) + name if padded[4:8] == b"mhlr" else name + b"\0"
        file.seek(handler.end)
        between = file.read(insert_at - handler.end)
        file.seek(handler.start)
        file.write(_pack(b"hdlr", padded[:24] + name) + between + boxes)


def _parse_clean_aperture(clap: bytes, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Return the left, top, width and height of a clap box, whose offset is from the centre."""
    width, height, dx, dy = (num / den for num, den in struct.iter_unpack(">2i", clap[:32]))
    left, top = (size[0] - width) / 2 + dx, (size[1] - height) / 2 + dy
    return int(left), int(top), round(width), round(height)


def _read_projection(file: BinaryIO, sv3d: _Box) -> Projection | None:
    """Read a Spherical Video V2 box, or return None if its kind of projection is unknown."""
    bodies = {box.kind: _read_body(file, box) for box in _find(file, sv3d, b"proj", None)}
    angles = struct.unpack(">4x3i", bodies.get(b"prhd", bytes(16)))
    yaw, pitch, roll = (angle / _ANGLE_SCALE for angle in angles)
    kind = next((kind for kind in (b"equi", b"cbmp", b"mshp") if kind in bodies), None)
    return Projection(kind, bodies[kind], (yaw, pitch, roll)) if kind else None


def _read_track_id(file: BinaryIO, track: _Box) -> int:
    """Read the ID in a track's tkhd box, where it lies further on in version 1."""
    header = _read_body(file, next(_find(file, track, b"tkhd")))
    return int.from_bytes(header[20:24] if header.startswith(b"\1") else header[12:16])


def _get_root(file: BinaryIO) -> _Box:
    """Return the whole file as a box whose children are the top-level ones."""
    return _Box(b"", 0, 0, file.seek(0, io.SEEK_END))


def _find(file: BinaryIO, parent: _Box, kind: bytes | None, *below: bytes | None) -> Iterator[_Box]:
    """Yield the boxes at the end of a path of types from `parent`. None matches any type."""
    for box in _walk(file, parent, _FIXED_BYTES.get(parent.kind, 0)):
        if kind not in (box.kind, None):
            continue
        if below:
            yield from _find(file, box, *below)
        else:
            yield box


def _walk(file: BinaryIO, parent: _Box, fixed_bytes: int) -> Iterator[_Box]:
    """Yield a box's children, which start `fixed_bytes` into its body."""
    start = parent.body_start + fixed_bytes
    while start + 8 <= parent.end:
        file.seek(start)
        size, kind = struct.unpack(">I4s", file.read(8))
        if size == 1:  # a size of 64 bits follows
            size = int.from_bytes(file.read(8))
        if size < 8:
            return
        yield _Box(kind, start, file.tell(), min(start + size, parent.end))
        start += size


def _read_body(file: BinaryIO, box: _Box) -> bytes:
    file.seek(box.body_start)
    return file.read(min(max(0, box.end - box.body_start), side_data.MAX_HEADER_FIELD_BYTES))


def _pack(kind: bytes, body: bytes) -> bytes:
    return (8 + len(body)).to_bytes(4) + kind + body


def _encode_fixed(scale: int, width: int, *values: float) -> bytes:
    """Encode unsigned fixed-point numbers of `width` bytes each, clamped to what those hold."""
    largest = 256**width - 1
    return b"".join(min(max(0, round(value * scale)), largest).to_bytes(width) for value in values)
