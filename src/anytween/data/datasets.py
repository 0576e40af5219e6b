"""Readers for the NPVP paper's benchmarks: KTH, Stochastic Moving MNIST, BAIR, KITTI, Cityscapes.

Each takes the folder as its publisher distributes it, and crops and resizes frames as the paper
does. It returns shots of 8 bits that read their frames only when they are sliced.
"""

import gzip
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from anytween.conversion import convert
from anytween.data.shots import SPLITS, LazyShot, Shot, Split
from anytween.errors import InputError, OptionError, format_option
from anytween.frame import PixelFormat
from anytween.hub import require_extra
from anytween.media import open_source
from anytween.media.image_reader import damaged_image_error

CACHE_FRAMES = 20_000  # 1 GB at 128 pixels, which spares decoding megapixels again

KTH_SIDE_PIXELS = 64
KTH_PERSONS = {"train": {*range(1, 17)} - {5}, "val": {5}, "test": {*range(17, 26)}}
KTH_LISTING = "00sequences.txt"
GREY = PixelFormat("grey", np.dtype(np.uint8), 8)

BAIR_SIDE_PIXELS, BAIR_FRAMES = 64, 30
RECORD_HEADER_BYTES, RECORD_FOOTER_BYTES = 12, 4  # a TFRecord's length and checksum; a checksum

DRIVING_SIDE_PIXELS = 128
KITTI_HELD_OUT = {0: "val", 1: "val"} | dict.fromkeys(range(10, 14), "test")  # drives in name order

MNIST_SIDE_PIXELS, MNIST_FRAMES = 64, 30
DIGIT_SIDE_PIXELS = 32
DIGIT_POSITIONS = MNIST_SIDE_PIXELS - DIGIT_SIDE_PIXELS  # on each axis
MAX_DIGIT_STEP_PIXELS = 4


def read_dataset(name: str, root: Path, split: Split) -> Sequence[Shot]:
    """Return the shots of one split of the dataset `name`, which lies in the folder `root`."""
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


def get_dataset_root(footage: Sequence[Path]) -> Path:
    """Return the one path that the user gave for a dataset. Raise OptionError for any more."""
    if len(footage) != 1:
        raise OptionError(f"{format_option('dataset')} takes one folder, the dataset's own")
    return footage[0]


def _find_files(root: Path, pattern: str) -> list[Path]:
    """Glob in `root` or, since archives nest, at the first of two levels below that has a match."""
    for depth in range(3):
        if paths := sorted(root.glob("*/" * depth + pattern)):
            return paths
    return []


def _make_missing_error(root: Path, dataset: str, expected: str) -> InputError:
    return InputError(f"{root} does not hold {dataset}: there is no {expected}")


def _read_squares(side: int, files: Sequence[Path]) -> NDArray[np.uint8]:
    """Return the centre square of each image file, resized: (T, side, side, 3)."""
    squares = [_read_square(file, side) for file in files]
    return np.array(squares, np.uint8).reshape(-1, side, side, 3)


@lru_cache(maxsize=CACHE_FRAMES)
def _read_square(file: Path, side: int) -> NDArray[np.uint8]:
    try:
        with Image.open(file) as image:
            square = ImageOps.fit(image.convert("RGB"), (side, side), Image.Resampling.LANCZOS)
    except (OSError, SyntaxError) as error:
        raise damaged_image_error(file) from error
    return np.asarray(square)


def read_kth(root: Path, split: Split) -> Sequence[Shot]:
    """Read KTH actions: grey videos of one person each, split by person."""
    videos = _find_files(root, "person[0-9][0-9]_*.avi")
    if not videos:
        raise _make_missing_error(root, "KTH", "personNN_<action>_dN_uncomp.avi")
    listings = _find_files(root, KTH_LISTING)
    if not listings:
        expected = f"{KTH_LISTING}, which says when a person is in view"
        raise _make_missing_error(root, "all of KTH", expected)
    ranges = dict(re.findall(r"(person\w+)\s+frames(.*)", listings[0].read_text("latin-1")))
    shots = [
        LazyShot(indices, partial(_read_kth_frames, video, indices.stop))
        for video in videos
        if int(video.name[6:8]) in KTH_PERSONS[split]
        for indices in _parse_kth_ranges(ranges.get(video.stem.removesuffix("_uncomp"), ""), video)
    ]
    if not shots:
        raise InputError(
            f"{root} has no video of KTH's {split} split:"
            " person 5 validates, 17-25 test and the rest train"
        )
    return shots


def _read_kth_frames(video: Path, needed: int, indices: Sequence[int]) -> NDArray[np.uint8]:
    """Return some frames of a KTH video. Raise InputError if it has fewer than `needed` in all."""
    decoded = _decode_kth_video(video)
    if len(decoded) < needed:
        raise InputError(f"{video} is truncated or damaged")
    return decoded[list(indices)]


def _parse_kth_ranges(text: str, video: Path) -> list[range]:
    """Parse the listing's "1-95, 96-185" into indices from 0, merging ranges that touch.

    Some of its ranges run past their video's end, and are cut there.
    """
    count = open_source(video).info.count
    merged: list[range] = []
    for first, last in re.findall(r"([0-9]+)-([0-9]+)", text):
        start = int(first) - 1
        if merged and merged[-1].stop >= start:
            start = merged.pop().start
        merged.append(range(start, min(int(last), count)))
    return [indices for indices in merged if indices]


@cache  # the whole dataset is 1.2 GB at this size
def _decode_kth_video(video: Path) -> NDArray[np.uint8]:
    """Return the centre square of every frame, resized: (T, 64, 64, 1)."""
    squares, size = [], (KTH_SIDE_PIXELS, KTH_SIDE_PIXELS)
    for timed in open_source(video).frames(lambda _: None):
        grey = Image.fromarray(convert(timed.frame, GREY).planes[0])
        centre = ImageOps.fit(grey, (min(grey.size), min(grey.size)), Image.Resampling.NEAREST)
        squares.append(np.asarray(centre.resize(size, Image.Resampling.BILINEAR)))
    return np.stack(squares)[..., None]


def read_bair(root: Path, split: Split) -> Sequence[Shot]:
    """Read BAIR robot pushing, from TFRecords or PNGs. The last twentieth of "train" validates."""
    part = "test" if split == "test" else "train"
    if files := _find_files(root, f"{part}/*.tfrecords"):
        require_extra("reading TFRecords", "eval", "google.protobuf")
        shots = [shot for file in sorted(files, key=_numeric_key) for shot in _index_records(file)]
    else:
        folders = sorted(_find_files(root, f"{part}/example_*"), key=_numeric_key)
        read = partial(_read_squares, BAIR_SIDE_PIXELS)
        shots = [LazyShot(sorted(folder.glob("[0-9]*.png")), read) for folder in folders]
    if not shots:
        raise _make_missing_error(root, "BAIR", f"{part}/*.tfrecords or {part}/example_N/0000.png")
    val_count = max(1, len(shots) // 20)
    return {"train": shots[:-val_count], "val": shots[-val_count:], "test": shots}[split]


def _read_record(file: Path, offset: int, nbytes: int, indices: Sequence[int]) -> NDArray[np.uint8]:
    """Return frames of the camera image_aux1 from one tf.train.Example in a TFRecord file."""
    from google.protobuf.message import DecodeError

    try:
        (features,) = _parse_fields(np.fromfile(file, np.uint8, nbytes, offset=offset).data)
        by_name = dict(map(_parse_fields, _parse_fields(features)))
        images = [by_name[b"%d/image_aux1/encoded" % n] for n in indices]
        # Each is a Feature, which holds a BytesList, which holds the raw pixels.
        pixels = bytearray().join(_parse_fields(_parse_fields(one)[0])[0] for one in images)
        shape = len(images), BAIR_SIDE_PIXELS, BAIR_SIDE_PIXELS, 3
        return np.frombuffer(pixels, np.uint8).reshape(shape)
    except (DecodeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{file} is damaged, or not BAIR's softmotion30_44k") from error


def _numeric_key(path: Path) -> tuple[int, str]:
    """Return a sort key that puts example_9 before example_10."""
    return len(path.name), path.name


def _index_records(file: Path) -> Iterator[LazyShot]:
    """Yield a shot for each record of a TFRecord file, reading only the records' lengths."""
    offset, end = 0, file.stat().st_size
    with file.open("rb", buffering=0) as stream:
        while offset < end:
            stream.seek(offset)
            nbytes = int.from_bytes(stream.read(8), "little")
            read = partial(_read_record, file, offset + RECORD_HEADER_BYTES, nbytes)
            yield LazyShot(range(BAIR_FRAMES), read)
            offset += RECORD_HEADER_BYTES + nbytes + RECORD_FOOTER_BYTES
    if offset != end:
        raise InputError(f"{file} is truncated, or not a TFRecord file")


def _parse_fields(message: bytes | memoryview) -> list[bytes]:
    """Return a protobuf's fields in order. An Example only nests bytes, so needs no schema."""
    from google.protobuf.empty_pb2 import Empty
    from google.protobuf.unknown_fields import UnknownFieldSet

    fields = UnknownFieldSet(Empty.FromString(bytes(message)))
    return [fields[number].data for number in range(len(fields))]


def read_kitti(root: Path, split: Split) -> Sequence[Shot]:
    """Read KITTI raw: one shot for each drive, from the left colour camera."""
    drives = _find_files(root, "*_drive_*_sync/image_02/data")
    if not drives:
        raise _make_missing_error(root, "KITTI", "<date>/<date>_drive_NNNN_sync/image_02/data")
    shots = [
        LazyShot(sorted(drive.glob("[0-9]*.png")), partial(_read_squares, DRIVING_SIDE_PIXELS))
        for index, drive in enumerate(drives)
        if KITTI_HELD_OUT.get(index, "train") == split
    ]
    if not shots:
        raise InputError(
            f"{root} has too few drives ({len(drives)}) for KITTI's {split} split:"
            " in name order, drives 0-1 validate, 10-13 test and the rest train"
        )
    return shots


def read_cityscapes(root: Path, split: Split) -> Sequence[Shot]:
    """Read Cityscapes: one shot for each run of consecutive frame numbers in a sequence."""
    runs: list[list[Path]] = []
    following = None  # the sequence and frame number that would continue the last run
    for file in _find_files(root, f"{split}/*/*_leftImg8bit.png"):
        if match := re.fullmatch(r"(\w[\w-]*_[0-9]+)_([0-9]+)_leftImg8bit", file.stem):
            sequence, number = match[1], int(match[2])
            if (sequence, number) != following:
                runs.append([])
            runs[-1].append(file)
            following = sequence, number + 1
    if max(map(len, runs), default=0) < 2:  # the stills of leftImg8bit have the same layout
        expected = f"run of {split}/<city>/<city>_<sequence>_<frame>_leftImg8bit.png"
        raise _make_missing_error(root, "Cityscapes' leftImg8bit_sequence", expected)
    return [LazyShot(files, partial(_read_squares, DRIVING_SIDE_PIXELS)) for files in runs]


def read_moving_mnist(root: Path, split: Split) -> Sequence[Shot]:
    """Generate Stochastic Moving MNIST from MNIST's files. A twentieth of "train" validates."""
    prefix = "t10k" if split == "test" else "train"
    path = min(filter(Path.is_file, root.rglob(f"{prefix}-images?idx3-ubyte*")), default=None)
    if path is None:
        raise InputError(f"{root} has no MNIST file {prefix}-images-idx3-ubyte")
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        images = np.frombuffer(data, np.uint8, offset=16).reshape(-1, 28, 28)
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"{path} is not a whole MNIST file: {error}") from error
    if len(images) < 2:
        raise InputError(f"{path} is not a whole MNIST file: it has too few digits")
    val_count = len(images) // 20 + 1
    parts = {"train": images[:-val_count], "val": images[-val_count:], "test": images}
    return DigitShots(parts[split], split)


def _render_digits(
    images: NDArray[np.uint8], seed: tuple[int, int], indices: Sequence[int]
) -> NDArray[np.uint8]:
    """Render grey frames of two bouncing digits, which `seed` picks from (count, 28, 28) images."""
    rng, side = np.random.default_rng(seed), DIGIT_SIDE_PIXELS
    clip = np.zeros((len(indices), MNIST_SIDE_PIXELS, MNIST_SIDE_PIXELS, 1), np.uint16)
    for _ in range(2):
        image = Image.fromarray(images[rng.integers(len(images))])
        digit = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))
        for canvas, (y, x) in zip(clip, _random_trajectory(rng)[list(indices)], strict=True):
            canvas[y : y + side, x : x + side, 0] += digit
    return clip.clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class DigitShots(Sequence[Shot]):
    """A split of Stochastic Moving MNIST, too long for a list. An index is its shot's seed."""

    images: NDArray[np.uint8]
    split: Split

    def __len__(self) -> int:
        return 1_000_000_000 if self.split == "train" else 10_000

    @overload
    def __getitem__(self, index: int) -> Shot: ...
    @overload
    def __getitem__(self, index: slice) -> list[Shot]: ...
    def __getitem__(self, index: int | slice) -> Shot | list[Shot]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[i] for i in chosen]
        seed = SPLITS.index(self.split), chosen
        return LazyShot(range(MNIST_FRAMES), partial(_render_digits, self.images, seed))


def _random_trajectory(rng: np.random.Generator) -> NDArray[np.int64]:
    """Return a digit's corner (y, x) in each frame. At a wall it takes a new, random velocity."""
    limit = MAX_DIGIT_STEP_PIXELS
    corner, velocity = rng.integers(DIGIT_POSITIONS, size=2), rng.integers(-limit, limit + 1, 2)
    corners = np.empty((MNIST_FRAMES, 2), np.int64)
    for index in range(MNIST_FRAMES):
        for axis in (0, 1):
            if not 0 <= corner[axis] < DIGIT_POSITIONS:
                inwards = 1 if corner[axis] < 0 else -1
                corner[axis] = 0 if inwards > 0 else DIGIT_POSITIONS - 1
                velocity[axis] = inwards * rng.integers(1, limit + 1)
                velocity[1 - axis] = rng.integers(-limit, limit + 1)
        corners[index] = corner
        corner += velocity
    return corners


DATASETS: dict[str, Callable[[Path, Split], Sequence[Shot]]] = {
    "kth": read_kth,
    "smmnist": read_moving_mnist,
    "bair": read_bair,
    "kitti": read_kitti,
    "cityscapes": read_cityscapes,
}
