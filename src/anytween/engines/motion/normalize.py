"""Normalisation: the small, evenly lit pictures on which motion is measured.

Optical flow assumes that a point looks the same in both frames, and that the values which matter
fill the range. So a pair of frames is downscaled to the working size and stretched to run from 0
to 1, bright highlights are compressed, and a change of exposure is taken out. None of this touches
the planes that are rendered.
"""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.engines.motion.ops import CELL, EDGE, FINE_CELL, Field, halve, warp
from anytween.frame import Frame, estimate_range, resize_plane

HIGHLIGHT_RATIO = 20  # highlights are compressed if the brightest is this many times most others
MIN_COLOUR_CHANGE = 0.5  # of luma's squared change; above it, colour is mixed into the grey picture
MAX_EXPOSURE_GAIN = 8.0
_QUANTILES = np.linspace(0.1, 0.9, 9)


@dataclass(frozen=True)
class Downscaled:
    """One frame at the working size, in its own units."""

    luma: NDArray[Any]  # (H, W)
    chroma: Field  # (2, H/2, W/2), which is 0 for grey

    @classmethod
    def from_frame(cls, frame: Frame, size: tuple[int, int]) -> Self:
        """Downscale a frame to a working size, whose sides are multiples of 4."""
        return cls(frame.to_grey(size), frame.to_chroma((size[0] // 2, size[1] // 2)))

    def rotate180(self) -> "Downscaled":
        """Return the picture upside down."""
        return Downscaled(self.luma[::-1, ::-1], self.chroma[:, ::-1, ::-1])


@dataclass(frozen=True)
class Picture:
    """One frame of a normalised pair, whose values run from about 0 to 1."""

    grey: Field  # (H, W), at the working size
    half: Field  # (H/2, W/2): the same, at half that size
    colour: Field  # (H/2, W/2, 4): `half`, two chroma channels and zeros, as OpenCV warps 4 fastest

    @classmethod
    def from_planes(cls, grey: Field, chroma: Field) -> Self:
        """Build the three views of a picture from its grey and chroma planes."""
        half = halve(grey[None])[0]
        return cls(grey, half, np.asarray(cv2.merge([half, *chroma, np.zeros_like(half)])))

    def with_exposure(self, gain: float, offset: float, chroma_gain: float) -> "Picture":
        """Return the picture brightened or darkened."""
        chroma = np.moveaxis(self.colour[..., 1:3], 2, 0) * chroma_gain
        return Picture.from_planes(self.grey * gain + offset, chroma)


def normalize_pair(
    first: Downscaled, second: Downscaled, has_highlights: bool = True
) -> tuple[Picture, Picture]:
    """Stretch two frames alike, so that their units do not matter and their colours count."""
    lumas = [frame.luma for frame in (first, second)]
    coarse = np.array([luma[::6, ::6] for luma in lumas])
    low = float(np.sort(coarse, None)[coarse.size // 50])  # resampling dips beside a highlight
    knee = _find_highlight_knee(coarse, low) if has_highlights else 0
    chromas = np.array([first.chroma, second.chroma])
    chromas -= chromas[..., ::4, ::4].mean((0, 2, 3), keepdims=True)
    chroma_span = 4 * float(chromas[..., ::4, ::4].std(dtype=np.float64))
    if knee:  # Reinhard's curve, x / (x + knee)
        greys = [((luma - low) / knee).clip(0, 1e6).astype(np.float32) for luma in lumas]
        slopes = (1 + halve(np.array(greys))[:, None].astype(np.float64)) ** -2 / knee
        chromas = (chromas * slopes).clip(-0.5, 0.5).astype(np.float32)
        greys = [grey / (1 + grey) for grey in greys]
    else:
        low, span = estimate_range([luma[::2, ::2] for luma in lumas])
        span = max(span, chroma_span)
        greys = [
            ((luma - low) / span).clip(-0.1, 1.1).astype(np.float32, copy=False) for luma in lumas
        ]
        chromas *= min(1 / span, 1e30)
    axis = _find_colour_axis(greys, chromas)
    if axis is not None:
        size = greys[0].shape[::-1]
        tints = [cv2.resize(np.tensordot(axis, chroma, 1), size) for chroma in chromas]
        low, span = estimate_range(
            greys := [g + tint for g, tint in zip(greys, tints, strict=True)]
        )
        greys = [(grey - low) / span for grey in greys]
    return Picture.from_planes(greys[0], chromas[0]), Picture.from_planes(greys[1], chromas[1])


def _find_highlight_knee(luma: NDArray[Any], low: float) -> float:
    """Return the height above `low` from which to compress highlights, or 0 if none stand out.

    It is measured where the picture has detail, so that a mostly black sky does not count.
    """
    heights = (luma - low)[..., 1:][np.diff(luma) != 0]
    if heights.size < 16:
        return 0
    usual = float(np.sort(heights)[int(0.85 * heights.size)])
    return usual if 0 < usual * HIGHLIGHT_RATIO < float(heights.max()) else 0


def _find_colour_axis(greys: list[Field], chromas: Field) -> Field | None:
    """Return the mix of the chroma channels that changes most, if luma alone would miss motion."""
    luma_change = (greys[1][::8, ::8] - greys[0][::8, ::8]).ravel()
    change = (chromas[1, :, ::4, ::4] - chromas[0, :, ::4, ::4]).reshape(2, -1)
    energies, axes = np.linalg.eigh(change @ change.T)
    if energies[1] <= MIN_COLOUR_CHANGE * (luma_change @ luma_change):
        return None
    axis: Field = axes[:, 1]
    return axis if axis @ change @ luma_change >= 0 else -axis  # adding to luma, not cancelling it


def fit_exposure(first: NDArray[Any], second: NDArray[Any]) -> tuple[float, float]:
    """Return the gain and offset that give the samples `first` the brightness of `second`.

    It fits a line to their quantiles, so it needs only a rough alignment, and ignores highlights.
    """
    x, y = (
        np.sort(v, None)[(_QUANTILES * v.size).astype(int)].astype(float) for v in (first, second)
    )
    floor = 1e-4 * (x.std() + y.std()) + 1e-12
    gain = float(
        np.clip((y.std() + floor) / (x.std() + floor), 1 / MAX_EXPOSURE_GAIN, MAX_EXPOSURE_GAIN)
    )
    return gain, float(np.median(y - gain * x))


def measure_exposure(first: NDArray[Any], second: NDArray[Any], flow: Field) -> tuple[float, float]:
    """Return `fit_exposure` of two planes of any size, between which things move by `flow`."""
    before, after = (
        resize_plane(plane, flow.shape[:0:-1]).astype(np.float32) for plane in (first, second)
    )
    return fit_exposure(before, warp(after[None], flow, CELL))


def expose_at(t: float, first: Field, second: Field, gain: Any, offset: Any) -> tuple[Field, Field]:
    """Give two planes the exposure of time `t`, if the second is the first * `gain` + `offset`.

    A plane's lowest value stays as it is, since that is a black bar, or ground with no rain.
    """
    changes = (first * gain + offset - first) * t, ((second - offset) / gain - second) * (1 - t)
    one, other = (
        planes + change * (planes > planes.min((-2, -1), keepdims=True))
        for planes, change in zip((first, second), changes, strict=True)
    )
    return one, other


def warp_colour(picture: Picture, flow: Field) -> Field:
    """Backward-warp `Picture.colour` along a flow on its own grid."""
    x, y = flow * (1 / FINE_CELL)
    method = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return np.asarray(cv2.remap(picture.colour, x, y, method, None, EDGE), np.float32)


def colour_distance(first: Field, second: Field) -> Field:
    """Return how much two arrays of `Picture.colour` values differ, without their last axis."""
    images = (image.reshape(-1, *image.shape[-2:]) for image in (first, second))
    distance = cv2.transform(cv2.absdiff(*images), np.array([[0.9, 0.5, 0.5, 0]], np.float32))
    return np.asarray(distance, np.float32).reshape(first.shape[:-1])
