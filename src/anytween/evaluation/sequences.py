"""The footage that a model is scored on, as unbroken shots, and scaling its values for metrics.

Clips are split at cuts and damaged frames, and then decoded again window by window, so memory does
not depend on their length. Folders of image triplets (Middlebury, UCF101, Vimeo90K) are recognised
by their file names.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from anytween import media
from anytween.conversion import find_value_range
from anytween.data.shots import (
    LazyShot,
    Shot,
    find_clips,
    frame_to_image,
    iter_usable_frames,
    open_clip,
    read_clips,
)
from anytween.distributed import ProcessGroup
from anytween.errors import InputError
from anytween.files import is_image_name
from anytween.frame import Frame
from anytween.media.image_reader import open_images
from anytween.progress import Reporter
from anytween.timeline import Measurement, TimedFrame

FrameArray = NDArray[Any]  # (H, W, C), of any dtype
Video = list[FrameArray]
DataRange = tuple[float, float]  # the values that count as black and as white

MAX_OUTLIER_WIDENING = 1.1  # of a data range, by hot pixels; that moves PSNR by under 1 dB
_TRIPLET_NAMES = (("frame10", "frame10i11", "frame11"), ("frame_00", "frame_01_gt", "frame_02"))
_VIMEO_TEST_LIST = "tri_testlist.txt"  # picks Vimeo90K's test split from among all its triplets


@dataclass(frozen=True)
class EvalSequence:
    """One shot to score on, with where it comes from."""

    name: str
    shot: Shot
    frame_numbers: Sequence[int] | None = None  # in its clip, if they do not count from 0
    clip_range: DataRange | None = None  # of the whole clip, if the shot is part of one
    measurement: Measurement | None = None

    @cached_property
    def data_range(self) -> DataRange:
        """The data range of its clip, or else of its own frames."""
        frames = (self.shot[n : n + 1] for n in range(len(self.shot)))
        return self.clip_range or find_data_range(frames)


def number_shots(shots: Iterable[Shot]) -> list[EvalSequence]:
    """Make sequences of shots that have no file of their own, naming them by number."""
    return [EvalSequence(f"shot {number}", shot) for number, shot in enumerate(shots)]


def find_sequences(
    footage: Sequence[Path], group: ProcessGroup, reporter: Reporter
) -> list[EvalSequence]:
    """Split every clip under `footage` into shots. The processes share the scanning."""
    reader = _ForwardReader()
    paths = {str(clip): clip for path in footage for clip in find_clips(path)}
    clips: list[tuple[str, list[list[int]], DataRange, Measurement | None]] = []

    def scan_clip(source: media.Source) -> None:
        shots: dict[int, list[int]] = defaultdict(list)  # the frame numbers of each
        # Repeated frames are skipped too, since the hold baseline would get them exactly right.
        for shot, number, _ in iter_usable_frames(source, reporter.note):
            reporter.progress(f"Finding cuts in {source.path.name}", number + 1, source.info.count)
            shots[shot].append(number)
        fmt = source.info.format
        if fmt.colour == "yuv" and fmt.dtype.kind == "u":
            data_range = 0.0, float(np.iinfo(fmt.dtype).max)
        else:
            path = paths[str(source.path)]
            frames = (reader.read(path, [n]) for numbers in shots.values() for n in numbers)
            data_range = find_data_range(frames)
        clips.append((str(source.path), list(shots.values()), data_range, source.info.measurement))

    read_clips(footage, scan_clip, reporter.note, group.shard)
    return [
        EvalSequence(
            name,
            LazyShot(numbers, partial(reader.read, paths[name])),
            numbers,
            data_range,
            measurement,
        )
        for name, shots, data_range, measurement in group.all_gather(clips)
        for numbers in shots
    ]


def find_triplets(footage: Sequence[Path]) -> list[EvalSequence]:
    """Return a sequence for each folder of three images, or none unless all the footage is such."""
    sequences = []
    for folder in (folder for path in footage for folder in _list_triplet_folders(path)):
        images = {file.stem: file for file in folder.glob("*") if is_image_name(file)}
        in_order = sorted(images, key=lambda name: (len(name), name))
        names = next((names for names in _TRIPLET_NAMES if set(names) <= set(images)), in_order)
        if len(names) != 3:
            return []
        shot = LazyShot(range(3), partial(_read_images, [images[name] for name in names]))
        sequences.append(EvalSequence(str(folder), shot))
    return sequences


def _list_triplet_folders(path: Path) -> list[Path]:
    """List the paths that may each be a triplet: those in Vimeo90K's list, or else every clip."""
    if (listing := path / _VIMEO_TEST_LIST).is_file():
        return [path / "sequences" / name for name in listing.read_text("latin-1").split()]
    return [clip for clip in find_clips(path) if clip.suffix not in (".txt", ".md")]


class _ForwardReader:
    """Decodes one clip at a time without seeking, and keeps only the frames last asked for."""

    def __init__(self) -> None:
        self._source: media.Source | None = None
        self._frames: Iterator[tuple[int, TimedFrame]] = iter(())
        self._cache: dict[int, FrameArray] = {}

    def read(self, path: Path, numbers: Sequence[int]) -> NDArray[Any]:
        """Return the frames with these rising numbers, (N, H, W, C). Going back starts again."""
        if self._source is None or self._source.path != path:
            self._source, self._cache = open_clip(path), {}
        if not self._cache or numbers[0] < min(self._cache):
            self._frames, self._cache = enumerate(self._source.frames(lambda _: None)), {}
        self._cache = {n: frame for n, frame in self._cache.items() if n >= numbers[0]}
        for wanted in numbers:
            if wanted not in self._cache:
                timed = next((timed for number, timed in self._frames if number == wanted), None)
                if timed is None:
                    raise InputError(f"{path} changed while it was being read")
                self._cache[wanted] = frame_to_image(timed.frame)
        return np.stack([self._cache[number] for number in numbers])


def _read_images(files: Sequence[Path], indices: Sequence[int]) -> NDArray[Any]:
    """Read image files as one clip, and return the frames at `indices`: (N, H, W, C)."""
    images = open_images(files[0].parent, files).frames(lambda _: None)
    return np.stack([frame_to_image(timed.frame) for timed in images])[list(indices)]


def find_data_range(arrays: Iterable[NDArray[Any]]) -> DataRange:
    """Return 0 to 255 for 8 bits. Deeper data seldom fills its type, so it gets its own range.

    That leaves out hot and dead pixels.
    """
    first = next(rest := iter(arrays), np.zeros(0))
    if first.dtype == np.uint8:
        return 0.0, 255.0
    frames = (Frame.from_array(array.reshape(1, -1)) for array in chain([first], rest))
    low, high = find_value_range(frames, max_widening=MAX_OUTLIER_WIDENING)
    return float(low), float(high if high > low else low + 1)


def normalize(array: NDArray[Any], data_range: DataRange) -> NDArray[np.float32]:
    """Scale values so that the data range becomes 0 to 1. NaN and infinity become 0."""
    low, high = data_range
    scaled = (array.astype(np.promote_types(array.dtype, np.float32)) - low) / (high - low)
    return np.asarray(np.nan_to_num(scaled, copy=False, posinf=0, neginf=0), np.float32)


def stack_frames(frames: Video, data_range: DataRange, device: torch.device) -> Tensor:
    """Normalize frames and stack them into a tensor of (N, C, H, W)."""
    return torch.from_numpy(normalize(np.stack(frames), data_range)).to(device).permute(0, 3, 1, 2)


def as_rgb(frames: Tensor) -> Tensor:
    """Return (N, 3, H, W) from 0 to 1. Any number of channels but three is averaged to grey."""
    rgb = frames if frames.shape[1] == 3 else frames.mean(1, keepdim=True).expand(-1, 3, -1, -1)
    return rgb.clamp(0, 1)
