"""Any clip as shots to score on, decoded as they are needed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytween import media
from anytween.data.footage import good_frames, picture, read_clips
from anytween.errors import InputError
from anytween.evaluation.subjects import Subject, extent_of
from anytween.timeline import Note, Progress, Shown


class Player:
    """Reads forwards through one clip at a time, and keeps only the frames last asked for."""

    def __init__(self) -> None:
        self.source: media.Source | None = None
        self.coming: Iterator[tuple[int, Shown]] = iter(())
        self.kept: dict[int, NDArray[Any]] = {}

    def read(self, source: media.Source, numbers: Sequence[int]) -> NDArray[Any]:
        if source is not self.source or numbers[0] < min(self.kept):
            self.source, self.kept = source, {}
            self.coming = enumerate(source.frames(lambda _: None))
        self.kept = {number: kept for number, kept in self.kept.items() if number >= numbers[0]}
        for wanted in numbers:
            if wanted not in self.kept:
                shown = next((shown for number, shown in self.coming if number == wanted), None)
                if shown is None:
                    raise InputError(f"{source.path} changed while it was being read")
                self.kept[wanted] = picture(shown.frame)
        return np.stack([self.kept[number] for number in numbers])


@dataclass(frozen=True)
class ClipShot:
    player: Player
    source: media.Source
    numbers: Sequence[int]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, frames: slice, /) -> NDArray[Any]:
        return self.player.read(self.source, self.numbers[frames])


def subjects_in(footage: Sequence[Path], note: Note, progress: Progress) -> list[Subject]:
    """The shots of every clip under `footage`."""
    player, subjects = Player(), list[Subject]()
    read_clips(footage, lambda clip: subjects.extend(_shots(clip, player, note, progress)), note)
    return subjects


def _shots(source: media.Source, player: Player, note: Note, progress: Progress) -> list[Subject]:
    video, runs = source.video, defaultdict[int, list[int]](list)
    for shot, number, _ in good_frames(source, note):  # holding would get repeats for free
        progress(f"Finding cuts in {source.path.name}", number + 1, video.count)
        runs[shot].append(number)
    whole = [Subject(str(source.path), ClipShot(player, source, run), run) for run in runs.values()]
    if video.format.colour == "yuv" and video.format.dtype.kind == "u":
        extent = 0.0, float(np.iinfo(video.format.dtype).max)
    else:
        extent = extent_of(s.shot[n : n + 1] for s in whole for n in range(len(s.shot)))
    return [replace(subject, clip_extent=extent) for subject in whole]
