"""Sets of three images of which the middle one is hidden: Middlebury, Vimeo90K, UCF101."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytween.data.footage import clips_in, picture
from anytween.evaluation.subjects import Subject
from anytween.files import is_image_name
from anytween.media.readers.folder import open_images

LAYOUTS = (("frame10", "frame10i11", "frame11"), ("frame_00", "frame_01_gt", "frame_02"))
LISTING = "tri_testlist.txt"  # Vimeo90K's test split, among the training triplets


@dataclass(frozen=True)
class Triplet:
    files: Sequence[Path]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, frames: slice, /) -> NDArray[Any]:
        images = open_images(self.files[0].parent, self.files).frames(lambda _: None)
        return np.stack([picture(shown.frame) for shown in images])[frames]


def triplets_in(footage: Sequence[Path]) -> list[Subject]:
    """A subject for each folder, or none unless the footage is all triplets."""
    subjects = []
    for folder in (folder for path in footage for folder in _folders(path)):
        named = {image.stem: image for image in folder.glob("*") if is_image_name(image)}
        in_order = sorted(named, key=lambda name: (len(name), name))
        names = next((layout for layout in LAYOUTS if set(layout) <= set(named)), in_order)
        if len(names) != 3:
            return []
        subjects.append(Subject(str(folder), Triplet([named[name] for name in names])))
    return subjects


def _folders(path: Path) -> list[Path]:
    if (path / LISTING).is_file():
        return [path / "sequences" / name for name in (path / LISTING).read_text("latin-1").split()]
    return [clip for clip in clips_in(path) if clip.suffix not in (".txt", ".md")]
