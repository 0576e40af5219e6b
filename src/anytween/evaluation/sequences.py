"""Pictures as the metrics see them: in units of the range of their clip's values."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from anytween import media
from anytween.data.shots import Shot, clips_in, frame_to_picture, good_frames, read_clips
from anytween.distributed import ProcessGroup
from anytween.errors import InputError
from anytween.files import is_image_name
from anytween.media.image_reader import open_images
from anytween.progress import Note, Progress
from anytween.timeline import TimedFrame

# Pictures as the metrics see them: in units of the range of their clip's values.

Picture = NDArray[Any]  # (H, W, C)
Video = list[Picture]
Extent = tuple[float, float]  # the values that count as black and as white


def extent_of(arrays: Iterable[NDArray[Any]]) -> Extent:
    """All of 8 bits. Deeper data seldom fills its type, so it gets the range that it uses."""
    low, high = np.inf, -np.inf
    for array in arrays:
        if array.dtype == np.uint8:
            return 0.0, 255.0
        if (finite := array[np.isfinite(array)]).size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    return (0.0, 1.0) if low > high else (low, high if high > low else low + 1)


def unit(picture: Picture, extent: Extent) -> NDArray[np.float32]:
    """Values from 0 to 1 across the extent. NaN and infinity become 0."""
    low, high = extent
    scaled = (picture.astype(np.promote_types(picture.dtype, np.float32)) - low) / (high - low)
    return np.asarray(np.nan_to_num(scaled, copy=False, posinf=0, neginf=0), np.float32)


def tensor(pictures: list[Picture], extent: Extent, device: torch.device) -> Tensor:
    """(N, C, H, W), in units of the extent."""
    return torch.from_numpy(unit(np.stack(pictures), extent)).to(device).permute(0, 3, 1, 2)


def as_rgb(frames: Tensor) -> Tensor:
    """For networks that know photographs. Any number of channels but three is averaged to grey."""
    colours = frames if frames.shape[1] == 3 else frames.mean(1, keepdim=True).expand(-1, 3, -1, -1)
    return colours.clamp(0, 1)


# Shots to score on, with where they come from and the range of their values.


@dataclass(frozen=True)
class EvalSequence:
    name: str
    shot: Shot
    numbers: Sequence[int] | None = None  # of its frames in their clip, if not from 0
    clip_extent: Extent | None = None

    @cached_property
    def extent(self) -> Extent:
        frames = (self.shot[n : n + 1] for n in range(len(self.shot)))
        return self.clip_extent or extent_of(frames)


def numbered(shots: Iterable[Shot]) -> list[EvalSequence]:
    return [EvalSequence(f"shot {number}", shot) for number, shot in enumerate(shots)]


# Any clip as shots to score on, decoded as they are needed.


class Player:
    """Reads forwards through one clip at a time, and keeps only the frames last asked for."""

    def __init__(self) -> None:
        self.source: media.Source | None = None
        self.coming: Iterator[tuple[int, TimedFrame]] = iter(())
        self.kept: dict[int, NDArray[Any]] = {}

    def read(self, path: Path, numbers: Sequence[int]) -> NDArray[Any]:
        if self.source is None or self.source.path != path:
            self.source, self.kept = media.open_source(path), {}
        if not self.kept or numbers[0] < min(self.kept):
            self.coming, self.kept = enumerate(self.source.frames(lambda _: None)), {}
        self.kept = {number: kept for number, kept in self.kept.items() if number >= numbers[0]}
        for wanted in numbers:
            if wanted not in self.kept:
                shown = next((shown for number, shown in self.coming if number == wanted), None)
                if shown is None:
                    raise InputError(f"{path} changed while it was being read")
                self.kept[wanted] = frame_to_picture(shown.frame)
        return np.stack([self.kept[number] for number in numbers])


@dataclass(frozen=True)
class ClipShot:
    player: Player
    path: Path
    numbers: Sequence[int]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, frames: slice, /) -> NDArray[Any]:
        return self.player.read(self.path, self.numbers[frames])


def subjects_in(
    footage: Sequence[Path], team: ProcessGroup, note: Note, progress: Progress
) -> list[EvalSequence]:
    """The shots of every clip under `footage`. Each process finds those of some clips."""
    player, found = Player(), list[tuple[Path, list[list[int]], Extent]]()

    def survey(source: media.Source) -> None:
        found.append((source.path, *_shots(source, player, note, progress)))

    read_clips(footage, survey, note, team.shard)
    return [
        EvalSequence(str(path), ClipShot(player, path, run), run, extent)
        for path, runs, extent in team.all_gather(found)
        for run in runs
    ]


def _shots(
    source: media.Source, player: Player, note: Note, progress: Progress
) -> tuple[list[list[int]], Extent]:
    """The numbers of each shot's frames, and the range of their values."""
    video, runs = source.info, defaultdict[int, list[int]](list)
    for shot, number, _ in good_frames(source, note):  # holding would get repeats for free
        progress(f"Finding cuts in {source.path.name}", number + 1, video.count)
        runs[shot].append(number)
    if video.format.colour == "yuv" and video.format.dtype.kind == "u":
        extent = 0.0, float(np.iinfo(video.format.dtype).max)
    else:
        extent = extent_of(player.read(source.path, [n]) for run in runs.values() for n in run)
    return list(runs.values()), extent


# Sets of three images of which the middle one is hidden: Middlebury, Vimeo90K, UCF101.

LAYOUTS = (("frame10", "frame10i11", "frame11"), ("frame_00", "frame_01_gt", "frame_02"))
LISTING = "tri_testlist.txt"  # Vimeo90K's test split, among the training triplets


@dataclass(frozen=True)
class Triplet:
    files: Sequence[Path]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, frames: slice, /) -> NDArray[Any]:
        images = open_images(self.files[0].parent, self.files).frames(lambda _: None)
        return np.stack([frame_to_picture(shown.frame) for shown in images])[frames]


def triplets_in(footage: Sequence[Path]) -> list[EvalSequence]:
    """A subject for each folder, or none unless the footage is all triplets."""
    subjects = []
    for folder in (folder for path in footage for folder in _folders(path)):
        named = {image.stem: image for image in folder.glob("*") if is_image_name(image)}
        in_order = sorted(named, key=lambda name: (len(name), name))
        names = next((layout for layout in LAYOUTS if set(layout) <= set(named)), in_order)
        if len(names) != 3:
            return []
        subjects.append(EvalSequence(str(folder), Triplet([named[name] for name in names])))
    return subjects


def _folders(path: Path) -> list[Path]:
    if (path / LISTING).is_file():
        return [path / "sequences" / name for name in (path / LISTING).read_text("latin-1").split()]
    return [clip for clip in clips_in(path) if clip.suffix not in (".txt", ".md")]
