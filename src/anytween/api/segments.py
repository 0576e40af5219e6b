"""Storing the finished stretches of an output, in a hidden folder beside it, until it is whole.

A *segment* is a run of output frames. Its file is an uncompressed zip archive, which brings
checksums. It holds the encoder's packets if the output is a video, or else the frames' planes, and
an index that says how each frame was made. A file gets its name only once it is complete.
"""

import json
import os
import re
import secrets
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.packet import PacketSideData, packet_sidedata_type_from_literal

from anytween.errors import OutputError
from anytween.frame import Frame
from anytween.media.demux import Packet
from anytween.scratch import PRIVATE_MODE, is_trusted, make_tag
from anytween.timeline import TimedFrame, VideoInfo

_INDEX = "index.json"
_SIDE_DATA = "matroska_block_additional", "new_extradata"  # VP9's alpha, and AV1's header
_NO_PICTURE = Frame.from_array(np.zeros((1, 1), np.uint8))


@dataclass(frozen=True)
class OutputSegment:
    """Output frames from `first` up to `stop`, and their file, or None if they are not made yet."""

    first: int
    stop: int | None  # None is the output's end
    path: Path | None = None

    def iter_frames(self, info: VideoInfo) -> Iterator[TimedFrame]:
        """Yield the stored frames. Those of a video have no picture, which is in the packets."""
        with self._open() as (archive, index):
            for n, (made_by, confidence, planes) in enumerate(index["frames"]):
                arrays = tuple(np.load(archive.open(f"{n}.{plane}")) for plane in range(planes))
                frame = Frame(arrays, info.format) if arrays else _NO_PICTURE
                time = (self.first + n) / info.rate
                yield TimedFrame(frame, time, 1 / info.rate, made_by, confidence=confidence)

    def iter_packets(self) -> Iterator[Packet]:
        """Yield a video's stored packets, which belong to no stream yet."""
        with self._open() as (archive, index):
            for n, (pts, dts, duration, time_base, is_key, kinds) in enumerate(index["packets"]):
                packet: Packet = av.Packet(archive.read(str(n)))
                packet.pts, packet.dts, packet.duration = pts, dts, duration
                packet.time_base, packet.is_keyframe = Fraction(time_base), is_key
                for kind in kinds:
                    data = archive.read(f"{n}.{kind}")
                    side: Any = PacketSideData(packet_sidedata_type_from_literal(kind), len(data))  # type: ignore[call-arg]
                    side.update(data)
                    packet.set_sidedata(side)
                yield packet

    @contextmanager
    def _open(self) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
        assert self.path
        with zipfile.ZipFile(self.path) as archive:
            yield archive, json.loads(archive.read(_INDEX))


class SegmentWriter:
    """Adds frames, and for a video their packets, to the file of one segment."""

    def __init__(self, archive: zipfile.ZipFile, keeps_planes: bool):
        self._archive, self._keeps_planes = archive, keeps_planes
        self.index: dict[str, list[Any]] = {"frames": [], "packets": []}

    def add_frame(self, timed: TimedFrame) -> None:
        planes = timed.frame.planes if self._keeps_planes else ()
        for number, plane in enumerate(planes):
            name = f"{len(self.index['frames'])}.{number}"
            with self._archive.open(name, "w", force_zip64=True) as file:
                np.save(file, plane)
        confidence = None if timed.confidence is None else float(timed.confidence)
        self.index["frames"].append((timed.made_by, confidence, len(planes)))

    def add_packet(self, packet: Packet) -> None:
        name = str(len(self.index["packets"]))
        self._archive.writestr(name, bytes(packet))
        sides = [side for side in packet.iter_sidedata() if side.data_type in _SIDE_DATA]
        for side in sides:
            self._archive.writestr(f"{name}.{side.data_type}", bytes(side))
        times = packet.pts, packet.dts, packet.duration, str(packet.time_base)
        self.index["packets"].append((*times, packet.is_keyframe, [s.data_type for s in sides]))


class SegmentStore:
    """The segments of one output.

    `make_key` gives a digest of all that decides the frames. Runs that differ in it have a folder
    each, so a mistyped command costs no finished work.
    """

    def __init__(self, output: Path, make_key: Callable[[], str]):
        destination = Path(os.path.realpath(output))
        self._parent, self._make_key = destination.parent, make_key
        self._prefix = f".anytween-{make_tag(destination.name)}-"

    @cached_property
    def folder(self) -> Path:
        """Where this run's segments go. It is made only when the first one is."""
        return self._parent / f"{self._prefix}{self._make_key()[:16]}.resume"

    def has_segments(self) -> bool:
        """Return whether any segment is stored, without checking them."""
        return bool(self._list_files())

    def plan(self) -> list[OutputSegment]:
        """Return segments that cover the whole output: intact stored ones, and the gaps."""
        found = []
        for path in self._list_files():
            if match := re.fullmatch(r"(\d+)-(\d+)", path.stem):
                found.append(OutputSegment(int(match[1]), int(match[2]), path))
        segments, position = [], 0
        for segment in sorted(found, key=lambda one: one.first):
            if segment.first >= position and _is_intact(segment):
                segments += [OutputSegment(position, segment.first)] * (segment.first > position)
                segments.append(segment)
                position = segment.stop or 0
        return [*segments, OutputSegment(position, None)]

    @contextmanager
    def create(self, first: int, keeps_planes: bool) -> Iterator[SegmentWriter]:
        """Yield the writer of a new segment that starts at frame `first`, and then store it."""
        self.folder.mkdir(PRIVATE_MODE, exist_ok=True)
        if self.folder not in self._list_folders():
            raise OutputError(f"{self.folder} is not yours; remove it, or choose another output")
        temporary = self.folder / f"{secrets.token_hex(4)}.part"
        try:
            with temporary.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
                writer = SegmentWriter(archive, keeps_planes)
                yield writer
                archive.writestr(_INDEX, json.dumps(writer.index))
            temporary.replace(self.folder / f"{first}-{first + len(writer.index['frames'])}.zip")
        finally:
            with suppress(OSError):
                temporary.unlink(missing_ok=True)

    def remove(self) -> None:
        """Remove the segments of every run for this output, now that it exists."""
        for folder in self._list_folders():
            shutil.rmtree(folder, ignore_errors=True)

    def remove_unfinished(self) -> None:
        """Remove this run's folder, if it holds no whole segment."""
        if self._list_folders() and not self.has_segments():
            shutil.rmtree(self.folder, ignore_errors=True)

    def _list_files(self) -> list[Path]:
        folders = self._list_folders()
        return [*self.folder.glob("*.zip")] if folders and self.folder in folders else []

    def _list_folders(self) -> list[Path]:
        found = self._parent.glob(f"{self._prefix}*.resume")
        return [folder for folder in found if not folder.is_symlink() and is_trusted(folder)]


def _is_intact(segment: OutputSegment) -> bool:
    """Return whether a segment's file passes its checksums, as after a power cut it may not."""
    try:
        with segment._open() as (archive, _):
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError, KeyError, OSError, ValueError):
        return False
