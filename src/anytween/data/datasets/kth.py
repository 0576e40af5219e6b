"""KTH actions: grey frames of one person, at 64 pixels, split by person."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from anytween.conversion import convert
from anytween.data.datasets.layout import found, lacking
from anytween.data.shot import Split
from anytween.errors import InputError
from anytween.frame import Format
from anytween.media import open_source

SIDE = 64
GREY = Format("grey", np.dtype(np.uint8), 8)
PERSONS = {"train": {*range(1, 17)} - {5}, "val": {5}, "test": {*range(17, 26)}}
LISTING = "00sequences.txt"


@dataclass(frozen=True)
class Stretch:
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


def kth(root: Path, split: Split) -> list[Stretch]:
    videos = found(root, "person[0-9][0-9]_*.avi")
    if not videos:
        raise lacking(root, "KTH", "personNN_<action>_dN_uncomp.avi")
    if not (listings := found(root, LISTING)):
        raise lacking(root, "all of KTH", f"{LISTING}, which says when a person is in view")
    lines = re.findall(r"(person\w+)\s+frames(.*)", listings[0].read_text(encoding="latin-1"))
    listed = dict(lines)
    shots = [
        Stretch(video, numbers)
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
    count = open_source(video).video.count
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
        squares.append(np.asarray(centre.resize((SIDE, SIDE), Image.Resampling.BILINEAR)))
    return np.stack(squares)[..., None]
