"""Finding a dataset's files."""

import gzip
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from typing import overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from anytween.conversion import convert
from anytween.data.shots import SPLITS, Shot, Split
from anytween.errors import InputError, OptionError, format_option
from anytween.frame import PixelFormat
from anytween.hub import require_extra
from anytween.media import open_source
from anytween.media.image_reader import broken_image

# Finding a dataset's files.


def found(root: Path, pattern: str) -> list[Path]:
    """The matches in `root`, or else at the first level below that has any, as archives nest."""
    for depth in range(3):
        if paths := sorted(root.glob("*/" * depth + pattern)):
            return paths
    return []


def lacking(root: Path, dataset: str, what: str) -> InputError:
    return InputError(f"{root} does not hold {dataset}: there is no {what}")


# Shots whose frames are image files.

KEPT = 20_000  # prepared frames: 1 GB at 128 pixels, which spares decoding megapixels again


@dataclass(frozen=True)
class ImageShot:
    """The centre square of each file, in RGB, at `side` pixels."""

    files: Sequence[Path]
    side: int

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, frames: slice, /) -> NDArray[np.uint8]:
        squares = [_square(file, self.side) for file in self.files[frames]]
        return np.array(squares, np.uint8).reshape(-1, self.side, self.side, 3)


@lru_cache(maxsize=KEPT)
def _square(file: Path, side: int) -> NDArray[np.uint8]:
    try:
        with Image.open(file) as image:
            square = ImageOps.fit(image.convert("RGB"), (side, side), Image.Resampling.LANCZOS)
    except (OSError, SyntaxError) as error:
        raise broken_image(file) from error
    return np.asarray(square)


# KTH actions: grey frames of one person, at 64 pixels, split by person.

KTH_SIDE_PIXELS = 64
GREY = PixelFormat("grey", np.dtype(np.uint8), 8)
PERSONS = {"train": {*range(1, 17)} - {5}, "val": {5}, "test": {*range(17, 26)}}
LISTING = "00sequences.txt"


@dataclass(frozen=True)
class KthShot:
    """Frames of one video during which the person is in view."""

    video: Path
    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, frames: slice, /) -> NDArray[np.uint8]:
        prepared = _prepared(self.video)
        if len(prepared) < self.numbers.stop:
            raise InputError(f"{self.video} is truncated or damaged")
        return prepared[list(self.numbers[frames])]


def kth(root: Path, split: Split) -> list[KthShot]:
    videos = found(root, "person[0-9][0-9]_*.avi")
    if not videos:
        raise lacking(root, "KTH", "personNN_<action>_dN_uncomp.avi")
    if not (listings := found(root, LISTING)):
        raise lacking(root, "all of KTH", f"{LISTING}, which says when a person is in view")
    lines = re.findall(r"(person\w+)\s+frames(.*)", listings[0].read_text(encoding="latin-1"))
    listed = dict(lines)
    shots = [
        KthShot(video, numbers)
        for video in videos
        if int(video.name[6:8]) in PERSONS[split]
        for numbers in _in_view(listed.get(video.stem.removesuffix("_uncomp"), ""), video)
    ]
    if not shots:
        raise InputError(
            f"{root} has no video of KTH's {split} split:"
            " person 5 validates, 17-25 test and the rest train"
        )
    return shots


def _in_view(spans: str, video: Path) -> list[range]:
    """The listing counts from 1, and may run past a video's end. Spans that touch are one."""
    count = open_source(video).info.count
    joined: list[range] = []
    for first, last in re.findall(r"([0-9]+)-([0-9]+)", spans):
        start = int(first) - 1
        if joined and joined[-1].stop >= start:
            start = joined.pop().start
        joined.append(range(start, min(int(last), count)))
    return [numbers for numbers in joined if numbers]


@cache  # the whole dataset is 1.2 GB at this size
def _prepared(video: Path) -> NDArray[np.uint8]:
    squares = []
    for shown in open_source(video).frames(lambda _: None):
        grey = Image.fromarray(convert(shown.frame, GREY).planes[0])
        centre = ImageOps.fit(grey, (min(grey.size),) * 2, Image.Resampling.NEAREST)
        squares.append(
            np.asarray(centre.resize((KTH_SIDE_PIXELS, KTH_SIDE_PIXELS), Image.Resampling.BILINEAR))
        )
    return np.stack(squares)[..., None]


# BAIR robot pushing: 30 colour frames of 64 pixels from the camera image_aux1.

BAIR_SIDE_PIXELS, BAIR_FRAMES = 64, 30
HEAD, TAIL = 12, 4  # bytes around a TFRecord: its length and a checksum, then another checksum
VALIDATING = 20  # one training clip in this many, taken from the end


@dataclass(frozen=True)
class BairShot:
    """One tf.train.Example in a TFRecord file."""

    file: Path
    start: int
    size: int

    def __len__(self) -> int:
        return BAIR_FRAMES

    def __getitem__(self, frames: slice, /) -> NDArray[np.uint8]:
        from google.protobuf.message import DecodeError

        try:
            (features,) = _fields(np.fromfile(self.file, "u1", self.size, offset=self.start).data)
            named = dict(map(_fields, _fields(features)))
            lists = [named[b"%d/image_aux1/encoded" % n] for n in range(BAIR_FRAMES)[frames]]
            pixels = bytearray().join(_fields(_fields(feature)[0])[0] for feature in lists)
            return np.frombuffer(pixels, np.uint8).reshape(
                len(lists), BAIR_SIDE_PIXELS, BAIR_SIDE_PIXELS, 3
            )
        except (DecodeError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"{self.file} is damaged, or not BAIR's softmotion30_44k") from error


def bair(root: Path, split: Split) -> Sequence[Shot]:
    part = "test" if split == "test" else "train"
    shots: list[Shot] = []
    if files := found(root, f"{part}/*.tfrecords"):
        require_extra("reading TFRecords", "eval", "google.protobuf")
        shots += [record for file in sorted(files, key=_natural) for record in _records(file)]
    else:
        folders = sorted(found(root, f"{part}/example_*"), key=_natural)
        shots += [
            ImageShot(sorted(folder.glob("[0-9]*.png")), BAIR_SIDE_PIXELS) for folder in folders
        ]
    if not shots:
        raise lacking(root, "BAIR", f"{part}/*.tfrecords or {part}/example_N/0000.png")
    edge = len(shots) - max(1, len(shots) // VALIDATING)
    return {"train": shots[:edge], "val": shots[edge:], "test": shots}[split]


def _natural(path: Path) -> tuple[int, str]:
    return len(path.name), path.name


def _records(file: Path) -> Iterator[BairShot]:
    start, end = 0, file.stat().st_size
    with file.open("rb", buffering=0) as stream:
        while start < end:
            stream.seek(start)
            size = int.from_bytes(stream.read(8), "little")
            yield BairShot(file, start + HEAD, size)
            start += HEAD + size + TAIL
    if start != end:
        raise InputError(f"{file} is truncated, or not a TFRecord file")


def _fields(message: bytes | memoryview) -> list[bytes]:
    """A message's fields in order. An Example is only nested byte strings, so needs no schema."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields = UnknownFieldSet(Empty.FromString(bytes(message)))
    return [fields[number].data for number in range(len(fields))]


# KITTI raw and Cityscapes: colour frames from a moving car, at 128 pixels.

DRIVING_SIDE_PIXELS = 128
HELD_OUT = {"val": range(2), "test": range(10, 14)}  # KITTI's drives, by their place in name order


def kitti(root: Path, split: Split) -> list[ImageShot]:
    """One shot for each drive, from the left colour camera."""
    drives = found(root, "*_drive_*_sync/image_02/data")
    if not drives:
        raise lacking(root, "KITTI", "<date>/<date>_drive_NNNN_sync/image_02/data")
    shots = [
        ImageShot(sorted(drive.glob("[0-9]*.png")), DRIVING_SIDE_PIXELS)
        for place, drive in enumerate(drives)
        if split == next((name for name, places in HELD_OUT.items() if place in places), "train")
    ]
    if not shots:
        raise InputError(
            f"{root} has too few drives ({len(drives)}) for KITTI's {split} split:"
            " in name order, drives 0-1 validate, 10-13 test and the rest train"
        )
    return shots


def cityscapes(root: Path, split: Split) -> list[ImageShot]:
    """One shot for each run of consecutive frame numbers in a sequence."""
    numbered = [
        (name[1], int(name[2]), file)
        for file in found(root, f"{split}/*/*_leftImg8bit.png")
        if (name := re.fullmatch(r"(\w[\w-]*_[0-9]+)_([0-9]+)_leftImg8bit", file.stem))
    ]
    runs = groupby(enumerate(numbered), lambda entry: (entry[1][0], entry[1][1] - entry[0]))
    shots = [ImageShot([file for _, (*_, file) in run], DRIVING_SIDE_PIXELS) for _, run in runs]
    if max(map(len, shots), default=0) < 2:  # the stills of leftImg8bit have the same layout
        wanted = f"run of {split}/<city>/<city>_<sequence>_<frame>_leftImg8bit.png"
        raise lacking(root, "Cityscapes' leftImg8bit_sequence", wanted)
    return shots


# Stochastic Moving MNIST: two digits that take a new, random velocity at each wall.

MNIST_SIDE_PIXELS, DIGIT, FASTEST, MNIST_FRAMES = 64, 32, 4, 30
ROOM = MNIST_SIDE_PIXELS - DIGIT


@dataclass(frozen=True)
class DigitShot:
    images: NDArray[np.uint8]  # (count, 28, 28), to choose from
    seed: tuple[int, int]

    def __len__(self) -> int:
        return MNIST_FRAMES

    def __getitem__(self, frames: slice) -> NDArray[np.uint8]:
        rng, times = np.random.default_rng(self.seed), range(MNIST_FRAMES)[frames]
        canvas = np.zeros((len(times), MNIST_SIDE_PIXELS, MNIST_SIDE_PIXELS, 1), np.uint16)
        for _ in range(2):
            image = Image.fromarray(self.images[rng.integers(len(self.images))])
            digit = np.asarray(image.resize((DIGIT, DIGIT), Image.Resampling.BILINEAR))
            corners = _walk(rng)
            for picture, time in zip(canvas, times, strict=True):
                y, x = corners[time]
                picture[y : y + DIGIT, x : x + DIGIT, 0] += digit
        return canvas.clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class DigitShots(Sequence[DigitShot]):
    images: NDArray[np.uint8]
    split: Split

    def __len__(self) -> int:
        return 1_000_000_000 if self.split == "train" else 10_000

    @overload
    def __getitem__(self, index: int) -> DigitShot: ...
    @overload
    def __getitem__(self, index: slice) -> list[DigitShot]: ...
    def __getitem__(self, index: int | slice) -> DigitShot | list[DigitShot]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        return DigitShot(self.images, (SPLITS.index(self.split), chosen))


def moving_digits(root: Path, split: Split) -> Sequence[DigitShot]:
    """Seeded shots of the MNIST digits in `root`. A twentieth of its training digits validate."""
    name = f"{'t10k' if split == 'test' else 'train'}-images?idx3-ubyte*"
    path = next((found for found in sorted(root.rglob(name)) if found.is_file()), None)
    if path is None:
        raise InputError(f"{root} has no MNIST file {name.replace('?', '-')[:-1]}")
    try:
        stored = path.read_bytes()
        stored = gzip.decompress(stored) if path.suffix == ".gz" else stored
        images = np.frombuffer(stored, np.uint8, offset=16).reshape(-1, 28, 28)
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"{path} is not a whole MNIST file: {error}") from error
    if len(images) < 2:
        raise InputError(f"{path} is not a whole MNIST file: it has too few digits")
    spare = len(images) // 20 + 1
    parts = {"train": images[:-spare], "val": images[-spare:], "test": images}
    return DigitShots(parts[split], split)


def _walk(rng: np.random.Generator) -> list[tuple[int, ...]]:
    """A digit's corner in each frame."""
    corner, velocity = rng.integers(ROOM, size=2), rng.integers(-FASTEST, FASTEST + 1, 2)
    corners = []
    for _ in range(MNIST_FRAMES):
        for axis in (0, 1):
            if not 0 <= corner[axis] < ROOM:
                inwards = 1 if corner[axis] < 0 else -1
                corner[axis] = 0 if inwards > 0 else ROOM - 1
                velocity[axis] = inwards * rng.integers(1, FASTEST + 1)
                velocity[1 - axis] = rng.integers(-FASTEST, FASTEST + 1)
        corners.append(tuple(corner.tolist()))
        corner += velocity
    return corners


# The benchmark datasets of the NPVP paper, read as they are distributed and prepared as there.

DATASETS: dict[str, Callable[[Path, Split], Sequence[Shot]]] = {
    "kth": kth,
    "smmnist": moving_digits,
    "bair": bair,
    "kitti": kitti,
    "cityscapes": cityscapes,
}


def dataset_root(footage: Sequence[Path]) -> Path:
    if len(footage) != 1:
        raise OptionError(f"{format_option('dataset')} takes one folder, the dataset's own")
    return footage[0]


def read_dataset(name: str, root: Path, split: Split) -> Sequence[Shot]:
    """One split's shots, of 8 bits. Their frames are read only when they are asked for."""
    if name not in DATASETS:
        raise OptionError(f"unknown dataset {name!r}; use one of: {', '.join(DATASETS)}")
    if split not in SPLITS:
        raise OptionError(f"unknown split {split!r}; use one of: {', '.join(SPLITS)}")
    if not root.is_dir():
        raise InputError(f"{root} is not a folder; give the one that holds {name}")
    try:
        return DATASETS[name](root, split)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or root}: {error.strerror}") from error
