"""The named axes of a stack, and the conversion between its slices and frames.

Axes have tifffile's and OME's letters: T is time, Y and X the picture, Z depth, C channels that are
separate measurements, S the samples of one colour picture, and Q any other.
"""

import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytween.errors import InputError, OptionError, format_option
from anytween.frame import Frame

MAX_UNNAMED_CHANNELS = 4  # a longer last axis could as well be the picture's width
_FRAME_ORDER = "ZQCSYX"  # of a frame's planes, and then of each plane
_SYNONYMS = str.maketrans("NHW", "TYX", " ,")


@dataclass(frozen=True)
class Axes:
    """What each axis of a stack is.

    Attributes:
        names: A letter for each axis, with T, Y and X once each.
        lengths: The length of each of the other axes, in order.
    """

    names: str
    lengths: tuple[int, ...] = ()

    @classmethod
    def from_shape(cls, names: str, shape: Sequence[int], source: object) -> "Axes":
        """Name the axes of `shape`. Raise InputError, which cites `source`, if they do not fit."""
        if len(names) != len(shape):
            raise InputError(
                f"{format_option('axes', names)} names {len(names)} axes, but {source} has shape"
                f" {tuple(shape)}"
            )
        axes = cls(names, tuple(n for a, n in zip(names, shape, strict=True) if a not in "TYX"))
        if axes.count("S") not in (1, 2, 3, 4):
            raise InputError(f"{source} has {axes.count('S')} colours along S; name channels C")
        return axes

    @property
    def time(self) -> int:
        """The position of the time axis."""
        return self.names.index("T")

    def count(self, letters: str) -> int:
        """Return the product of the lengths of these axes, which is 1 if there are none."""
        others = (name for name in self.names if name not in "TYX")
        return math.prod(n for name, n in zip(others, self.lengths, strict=True) if name in letters)

    def to_frame(self, array: NDArray[Any]) -> Frame:
        """Convert one time's slice of the stack to a frame, with a plane for each Y-X picture."""
        ordered = array.transpose(self._order)
        frame = Frame.from_array(np.moveaxis(ordered.reshape(-1, *ordered.shape[-2:]), 0, -1))
        if self.count("ZQ") > 1:  # three slices are not red, green and blue
            return Frame(frame.planes, replace(frame.format, colour="bands"))
        return frame

    def to_slice(self, planes: NDArray[Any]) -> NDArray[Any]:
        """Undo `to_frame`, given a frame's planes as (planes, H, W)."""
        lengths = iter(self.lengths)
        sides = dict(zip("YX", planes.shape[1:], strict=True))
        shape = [sides.get(name) or next(lengths) for name in self.names.replace("T", "")]
        return planes.reshape([shape[n] for n in self._order]).transpose(np.argsort(self._order))

    @property
    def _order(self) -> list[int]:
        """The axes of a slice, in the order that a frame has them."""
        names = self.names.replace("T", "")
        return sorted(range(len(names)), key=lambda n: _FRAME_ORDER.index(names[n]))


def parse_axes(value: object) -> str:
    """Parse the user's names for axes, such as "TZCYX". "NCHW" and lower case are understood."""
    names = value.upper().translate(_SYNONYMS) if isinstance(value, str) else ""
    if len(set(names)) < len(names) or not set("TYX") <= set(names) <= set("TZCSYX"):
        raise OptionError(
            f"{format_option('axes')} takes T, Y, X and any of Z, C and S (for RGB), once each and"
            f" in the data's order, such as TZCYX; not {reprlib.repr(value)}"
        )
    return names


def name_axes(shape: Sequence[int], dtype: np.dtype[Any], source: object) -> str:
    """Return the axes of (N, H, W) or (N, H, W, C). Raise InputError for any other shape.

    Three channels are RGB, and four of 8 bits are taken for one picture too.
    """
    if len(shape) == 3:
        return "TYX"
    if len(shape) == 4 and shape[3] <= MAX_UNNAMED_CHANNELS:
        return "TYXS" if shape[3] == 3 or (shape[3], dtype.name) == (4, "uint8") else "TYXC"
    if len(shape) < 3:
        raise InputError(f"{source} has shape {tuple(shape)}; it must be (N, H, W) or (N, H, W, C)")
    examples = ("TCYX", "TYXC") if len(shape) == 4 else ("TZCYX", "TCZYX")
    raise InputError(
        f"{source} has shape {tuple(shape)}, which could mean more than one thing; name its axes,"
        f" as in {' or '.join(format_option('axes', names) for names in examples)}"
    )
