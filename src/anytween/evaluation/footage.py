"""Any clip as shots to score on, decoded as they are needed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytween import media
from anytween.cluster import Team
from anytween.data.footage import good_frames, picture, read_clips
from anytween.errors import InputError
from anytween.evaluation.pictures import Extent, extent_of
from anytween.evaluation.subjects import Subject
from anytween.timeline import Note, Progress, Shown


class Player:
    """Reads forwards through one clip at a time, and keeps only the frames last asked for."""

    def __init__(self) -> None:
        self.source: media.Source | None = None
        self.coming: Iterator[tuple[int, Shown]] = iter(())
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
                self.kept[wanted] = picture(shown.frame)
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
    footage: Sequence[Path], team: Team, note: Note, progress: Progress
) -> list[Subject]:
    """The shots of every clip under `footage`. Each process finds those of some clips."""
    player, found = Player(), list[tuple[Path, list[list[int]], Extent]]()

    def survey(source: media.Source) -> None:
        found.append((source.path, *_shots(source, player, note, progress)))

    read_clips(footage, survey, note, team.share)
    return [
        Subject(str(path), ClipShot(player, path, run), run, extent)
        for path, runs, extent in team.pooled(found)
        for run in runs
    ]


def _shots(
    source: media.Source, player: Player, note: Note, progress: Progress
) -> tuple[list[list[int]], Extent]:
    """The numbers of each shot's frames, and the range of their values."""
    video, runs = source.video, defaultdict[int, list[int]](list)
    for shot, number, _ in good_frames(source, note):  # holding would get repeats for free
        progress(f"Finding cuts in {source.path.name}", number + 1, video.count)
        runs[shot].append(number)
    if video.format.colour == "yuv" and video.format.dtype.kind == "u":
        extent = 0.0, float(np.iinfo(video.format.dtype).max)
    else:
        extent = extent_of(player.read(source.path, [n]) for run in runs.values() for n in run)
    return list(runs.values()), extent
