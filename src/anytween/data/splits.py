"""Reading the user's footage into memory, and dividing it into training and validation shots."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from anytween.data.shots import Shot, iter_usable_frames, read_clips
from anytween.errors import InputError
from anytween.frame import Frame
from anytween.media import Source
from anytween.progress import Note

Array = NDArray[Any]
Preprocess = Callable[[Frame], Array]  # returns (H, W, C)

MIN_SHOT_FRAMES = 3
MAX_SHOT_STRIDES = 64  # a longer shot is divided
MIN_SIDE_PIXELS = 16
MAX_MEMORY_BYTES = 2_000_000_000  # larger footage is sampled at random
MIN_CLIPS_TO_HOLD_OUT = 8  # with fewer, the end of each clip validates instead


@dataclass(frozen=True)
class Splits:
    """The shots that a model learns from, and those that are held out to validate it."""

    train: Sequence[Shot]
    val: Sequence[Shot]

    def sample_shots(self) -> list[Shot]:
        """Return up to 64 of the training shots, evenly spread."""
        return [self.train[n] for n in range(0, len(self.train), len(self.train) // 64 + 1)]


class _ReservoirEntry(NamedTuple):
    priority: float  # random; the lowest is evicted first
    arrival: int
    clip: Path
    shot: Array


class _Reservoir:
    """A uniform random sample of the shots added so far, just enough to fill `MAX_MEMORY_BYTES`."""

    def __init__(self, rng: np.random.Generator):
        self.rng, self.count, self.nbytes = rng, 0, 0
        self.heap: list[_ReservoirEntry] = []

    def add(self, clip: Path, shot: Array) -> None:
        self.count, self.nbytes = self.count + 1, self.nbytes + shot.nbytes
        heappush(self.heap, _ReservoirEntry(self.rng.random(), self.count, clip, shot))
        while self.nbytes - self.heap[0].shot.nbytes >= MAX_MEMORY_BYTES:
            self.nbytes -= heappop(self.heap).shot.nbytes

    def group_by_clip(self) -> list[list[Array]]:
        """Return each clip's remaining shots, in the order in which they were added."""
        entries = sorted(self.heap, key=lambda entry: entry.arrival)
        return [[entry.shot for entry in group] for _, group in groupby(entries, lambda e: e.clip)]


def split_footage(
    footage: Sequence[Path], preprocess: Preprocess, seed: int, note: Note, stride: int
) -> Splits:
    """Read footage, and hold out a tenth of its clips or, if they are few, the end of each."""
    rng = np.random.default_rng(seed)
    reservoir = _Reservoir(rng.spawn(1)[0])

    def read(source: Source) -> None:
        for shot in _read_shots(source, preprocess, note, MAX_SHOT_STRIDES * stride):
            reservoir.add(source.path, shot)

    read_clips(footage, read, note)
    clips = reservoir.group_by_clip()
    if not clips:
        raise InputError(
            f"the footage has no shot of {MIN_SHOT_FRAMES} frames or more to learn from"
        )
    channels = {shot.shape[3] for clip in clips for shot in clip}
    if len(channels) > 1 and channels != {1, 3}:
        raise InputError("the clips have different numbers of channels")
    if len(clips) >= MIN_CLIPS_TO_HOLD_OUT:
        is_val = rng.permutation(len(clips)) < round(len(clips) / 10)
        parts = [Splits([], c) if v else Splits(c, []) for c, v in zip(clips, is_val, strict=True)]
    else:
        parts = [_hold_out_end(clip) for clip in clips]
    train = [shot for part in parts for shot in part.train]
    return Splits(train, val=[shot for part in parts for shot in part.val])


def _read_shots(
    source: Source, preprocess: Preprocess, note: Note, max_frames: int
) -> Iterator[Array]:
    """Yield a clip's shots as (T, H, W, C), divided at `max_frames` or an eighth of the memory."""
    width, height = source.info.size
    if min(width, height) < MIN_SIDE_PIXELS:
        raise InputError(
            f"{source.path} is {width}x{height}; training needs {MIN_SIDE_PIXELS} pixels a side"
        )
    for _, frames in groupby(iter_usable_frames(source, note), itemgetter(0)):
        images = (preprocess(frame) for _, _, frame in frames)
        for first in images:
            length = min(max_frames, max(16, MAX_MEMORY_BYTES // 8 // first.nbytes))
            shot = [first, *islice(images, length - 1)]
            if len(shot) >= MIN_SHOT_FRAMES:
                yield np.stack(shot)


def _hold_out_end(shots: list[Array]) -> Splits:
    """Split one clip's shots where its last fifth begins. A very short clip only trains."""
    total = sum(map(len, shots))
    remaining = total - total // 5 if total >= 5 * MIN_SHOT_FRAMES else total
    train, val = [], []
    for shot in shots:
        train.append(shot[:remaining])
        val.append(shot[remaining:])
        remaining = max(0, remaining - len(shot))
    train = [shot for shot in train if len(shot) >= MIN_SHOT_FRAMES]
    return Splits(train, val=[shot for shot in val if len(shot) >= MIN_SHOT_FRAMES])
