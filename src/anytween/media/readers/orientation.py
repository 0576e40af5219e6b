"""Turning and mirroring stored pictures upright."""

from dataclasses import dataclass, replace

import av
import numpy as np

from anytween.frame import Frame
from anytween.media.side_data import read_side_data


@dataclass(frozen=True)
class Orientation:
    """What to do to a stored picture, in this order."""

    transpose: bool = False
    flip_across: bool = False
    flip_down: bool = False

    @classmethod
    def of(cls, picture: av.VideoFrame) -> "Orientation":
        """From the display matrix, which also carries EXIF, to the nearest quarter turn."""
        data = read_side_data(picture).get("DISPLAYMATRIX")
        if data is None:
            return cls()
        a, b, _, c, d = np.frombuffer(data, np.int32)[:5].tolist()
        if abs(b) > abs(a):
            return cls(True, c < 0, b < 0)
        return cls(False, a < 0, d < 0)

    @classmethod
    def from_exif(cls, code: object) -> "Orientation":
        """From the value of the EXIF and TIFF orientation tag."""
        return cls(code in (5, 6, 7, 8), code in (2, 3, 6, 7), code in (3, 4, 7, 8))

    def upright_stereo(self, mode: str | None) -> str | None:
        """Where the two eyes of a side-by-side or stacked picture lie once it is upright."""
        modes = ["left_right", "right_left", "top_bottom", "bottom_top"]
        if mode not in modes:
            return mode
        stacked, swapped = divmod(modes.index(mode), 2)
        stacked ^= self.transpose
        swapped ^= self.flip_down if stacked else self.flip_across
        return modes[2 * stacked + swapped]

    @property
    def mirrored(self) -> bool:
        """Whether no rotation alone would do."""
        return self.transpose ^ self.flip_across ^ self.flip_down

    @property
    def degrees(self) -> int:
        """The clockwise turn, which comes before any mirroring across."""
        if self.transpose:
            return 270 if self.flip_down else 90
        return 180 if self.flip_down else 0

    def upright(self, frame: Frame) -> Frame:
        """The frame as it is meant to be seen, as views of its planes."""
        planes, form = frame.planes, frame.format
        if self.transpose:
            planes = tuple(plane.T for plane in planes)
            form = replace(form, subsampling=form.subsampling[::-1])
        down, across = (-1 if flip else 1 for flip in (self.flip_down, self.flip_across))
        return Frame(tuple(plane[::down, ::across] for plane in planes), form)
