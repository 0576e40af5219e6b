"""Any clip as shots to score on, decoded as they are needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytween import media
from anytween.analysis.drops import with_drops
from anytween.analysis.survey import survey
from anytween.data.footage import clips_in
from anytween.errors import InputError
from anytween.evaluation.subjects import Subject, extent_of
from anytween.frame import Format, Frame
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


def picture(frame: Frame) -> NDArray[Any]:
    """(H, W, C) in RGB, grey or bands, at full range and over black."""
    form = frame.format
    colour = "rgb" if form.colour == "yuv" else form.colour
    return media.convert(frame, Format(colour, form.dtype, 8 * form.dtype.itemsize)).to_array()


def subjects_in(footage: Sequence[Path], note: Note, progress: Progress) -> list[Subject]:
    """The shots of every clip under `footage`. Files in a folder that are not video are skipped."""
    player, subjects = Player(), []
    for clip in (clip for path in footage for clip in clips_in(path)):
        try:
            subjects += _shots(media.open_source(clip), player, note, progress)
        except InputError as error:
            if clip in footage:
                raise
            note(f"Skipped: {error}")
    return subjects


def _shots(source: media.Source, player: Player, note: Note, progress: Progress) -> list[Subject]:
    """Cuts, damage and gaps end a shot. Repeats are left out, as holding would get them free."""
    video, leap = source.video, True
    runs: list[list[int]] = []
    for number, (finding, dropped) in enumerate(
        with_drops(survey(source.frames(note)), video.rate)
    ):
        progress(f"Finding cuts in {source.path.name}", number + 1, video.count)
        if finding.cut or finding.damage or leap:
            runs.append([])
        leap = dropped > 0
        if not (finding.damage or finding.repeat):
            runs[-1].append(number)
    whole = [Subject(str(source.path), ClipShot(player, source, run), run) for run in runs if run]
    if video.format.colour == "yuv" and video.format.dtype.kind == "u":
        extent = 0.0, float(np.iinfo(video.format.dtype).max)
    else:
        extent = extent_of(s.shot[n : n + 1] for s in whole for n in range(len(s.shot)))
    return [replace(subject, clip_extent=extent) for subject in whole]
