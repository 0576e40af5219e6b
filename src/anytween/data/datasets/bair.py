"""BAIR robot pushing: 30 colour frames of 64 pixels from the camera image_aux1."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from anytween.data.datasets.images import ImageShot
from anytween.data.datasets.layout import found, lacking
from anytween.data.shot import Shot, Split
from anytween.errors import InputError
from anytween.extras import require

SIDE, FRAMES = 64, 30
HEAD, TAIL = 12, 4  # bytes around a TFRecord: its length and a checksum, then another checksum
VALIDATING = 20  # one training clip in this many, taken from the end


@dataclass(frozen=True)
class Record:
    """One tf.train.Example in a TFRecord file."""

    file: Path
    start: int
    size: int

    def __len__(self) -> int:
        return FRAMES

    def __getitem__(self, frames: slice, /) -> NDArray[np.uint8]:
        from google.protobuf.message import DecodeError

        try:
            (features,) = _fields(np.fromfile(self.file, "u1", self.size, offset=self.start).data)
            named = dict(map(_fields, _fields(features)))
            lists = [named[b"%d/image_aux1/encoded" % n] for n in range(FRAMES)[frames]]
            pixels = bytearray().join(_fields(_fields(feature)[0])[0] for feature in lists)
            return np.frombuffer(pixels, np.uint8).reshape(len(lists), SIDE, SIDE, 3)
        except (DecodeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{self.file} is damaged, or not BAIR's softmotion30_44k") from error


def bair(root: Path, split: Split) -> Sequence[Shot]:
    part = "test" if split == "test" else "train"
    shots: list[Shot] = []
    if files := found(root, f"{part}/*.tfrecords"):
        require("reading TFRecords", "eval", "google.protobuf")
        shots += [record for file in sorted(files, key=_natural) for record in _records(file)]
    else:
        folders = sorted(found(root, f"{part}/example_*"), key=_natural)
        shots += [ImageShot(sorted(folder.glob("[0-9]*.png")), SIDE) for folder in folders]
    if not shots:
        raise lacking(root, "BAIR", f"{part}/*.tfrecords or {part}/example_N/0000.png")
    edge = len(shots) - max(1, len(shots) // VALIDATING)
    return {"train": shots[:edge], "val": shots[edge:], "test": shots}[split]


def _natural(path: Path) -> tuple[int, str]:
    return len(path.name), path.name


def _records(file: Path) -> Iterator[Record]:
    start, end = 0, file.stat().st_size
    with file.open("rb", buffering=0) as stream:
        while start < end:
            stream.seek(start)
            size = int.from_bytes(stream.read(8), "little")
            yield Record(file, start + HEAD, size)
            start += HEAD + size + TAIL
    if start != end:
        raise InputError(f"{file} is truncated, or not a TFRecord file")


def _fields(message: bytes | memoryview) -> list[bytes]:
    """A message's fields in order. An Example is only nested byte strings, so needs no schema."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields = UnknownFieldSet(Empty.FromString(bytes(message)))
    return [fields[number].data for number in range(len(fields))]
