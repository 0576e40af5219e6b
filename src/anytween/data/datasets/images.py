"""Shots whose frames are image files."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from anytween.media.readers.still import broken_image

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
