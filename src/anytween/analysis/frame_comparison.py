"""Thumbnails of frames, and the similarity, alignment and flow measures of the detectors.

Every frame is shrunk to about the same area, so that one set of thresholds suits all sizes. Since
floats may be in any units, thresholds are relative: to the picture's contrast, or to a *level*, the
size of one integer code value.

An *image* here is a float32 array of shape (C, H, W), with brightness in its first channel.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import takewhile
from typing import Self
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.frame import Frame, PixelFormat, Plane, resize_plane
from anytween.timeline import iter_with_lookahead

FloatArray = NDArray[np.float32]

THUMBNAIL_PIXELS = 160 * 96  # averages away most grain and codec noise, yet shows a cursor in 4K
BLOCK_PIXELS = 8  # side of the squares over which differences are averaged
MIN_SIDE_PIXELS = 4 * BLOCK_PIXELS  # optical flow needs this much, however thin the frame
MAX_NAN_SHARE = 0.25  # a thumbnail pixel made from more NaN than this is unknown
BLANK_CONTRAST_RATIO = 0.02  # to the difference from a neighbour; less contrast is lost in it
TUNED_FRAME_PIXELS = 640 * 360  # a smaller frame is averaged less, so keeps more codec noise...
MAX_NOISE_GAIN = 2.0  # ...up to this many times as much

LETTERBOX_RANGE_RATIO = 0.08  # a line at the border with this much of a busy line's range is a bar
DETAIL_SIGMA_PIXELS = 3.0  # the blur that separates structure from lighting
DETAIL_FLOOR = 0.05  # detail under this share of the contrast may be noise, so is not amplified
DETAIL_UNIT_LEVELS = 40  # 8-bit levels for one unit of detail, which rarely exceeds three
FLOW_SIGMA_PIXELS = 3.0  # smooths the flow; a rougher one could bend any picture into any other
SPREAD_FLOOR = 0.1  # share of the widest channel's spread added to each, as grey scenes lack chroma


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """A small copy of a frame.

    Attributes:
        channels: Brightness, then any chroma, as (C, H, W) in units of the format's peak.
        level: One code value in those units: the scale of rounding and codec noise. 0 for floats.
        noise_gain: How many times as much codec noise it keeps as a large frame's thumbnail.
    """

    channels: FloatArray
    level: float
    noise_gain: float

    @classmethod
    def from_frame(cls, frame: Frame, previous: Self | None = None) -> Self:
        """Shrink a frame.

        `previous` sets the size, so that the two can be compared, and fills in the frame's NaN
        pixels, so that they do not count as a change.
        """
        fmt = frame.format
        size = previous.channels[0].shape[::-1] if previous else _choose_size(*frame.size)
        if (kept := _KEPT.pop(frame, None)) and kept.channels[0].shape[::-1] == size:
            return cls(kept.channels, kept.level, kept.noise_gain)
        planes = tuple(resize_plane(p, size).astype(np.float32, copy=False) for p in frame.planes)
        luma = Frame(planes, fmt).to_grey(size)
        colours = np.stack(planes[:-1] if fmt.alpha else planes) / np.float32(fmt.peak)
        chroma = colours[1:] - (np.float32(0.5) if fmt.colour == "yuv" else colours.mean(axis=0))
        if fmt.alpha:
            chroma *= planes[-1] / np.float32(fmt.peak)
        channels = np.concatenate([luma[None], chroma])
        if not previous:
            return cls(channels, _level_size(fmt), _estimate_noise_gain(frame))
        if fmt.dtype.kind == "f" and (holes := ~np.isfinite(frame.planes[0])).any():
            unknown = resize_plane(holes, size) > MAX_NAN_SHARE
            channels = np.where(unknown, previous.channels, channels)
        return cls(channels, _level_size(fmt), previous.noise_gain)

    def keep_for(self, frame: Frame) -> None:
        """Keep this while its frame lives, so that the next call of `from_frame` costs nothing."""
        _KEPT[frame] = self

    @cached_property
    def half_size(self) -> FloatArray:
        """The channels as (C, H/2, W/2), for every test that need not see small objects."""
        return np.stack([average_pool(channel, 2) for channel in self.channels])

    @cached_property
    def contrast(self) -> float:
        """The standard deviation of the picture, with its channels' variances summed."""
        return float(self.half_size.var(axis=(1, 2), dtype=np.float64).sum() ** 0.5)

    def is_blank_beside(self, other: Self) -> bool:
        """Return whether this is one flat colour, compared with how far it is from `other`."""
        distance = float(abs_diff(self.half_size, other.half_size).mean())
        return self.contrast <= BLANK_CONTRAST_RATIO * distance


_KEPT: WeakKeyDictionary[Frame, Thumbnail] = WeakKeyDictionary()


def _choose_size(width: int, height: int) -> tuple[int, int]:
    """Return a size in whole blocks, of about the frame's shape and `THUMBNAIL_PIXELS` in area."""
    area, block = THUMBNAIL_PIXELS, BLOCK_PIXELS
    across = np.clip((area * width / height) ** 0.5, MIN_SIDE_PIXELS, area / MIN_SIDE_PIXELS)
    return block * round(across / block), block * round(area / across / block)


def _level_size(fmt: PixelFormat) -> float:
    """Return `Thumbnail.level`. All YUV counts as 8-bit, since deep video is no less lossy."""
    if fmt.dtype.kind == "f":
        return 0.0
    return 1 / 255 if fmt.colour == "yuv" else 1 / fmt.peak


def _estimate_noise_gain(frame: Frame) -> float:
    """Return `Thumbnail.noise_gain`. Only YUV is taken to have been through a lossy codec."""
    if frame.format.colour != "yuv":
        return 1.0
    return float(np.clip((TUNED_FRAME_PIXELS / frame.planes[0].size) ** 0.25, 1, MAX_NOISE_GAIN))


@dataclass(frozen=True, eq=False)
class FrameDiff:
    """The difference between two thumbnails that are `seconds` apart. Its measures are cached."""

    start: Thumbnail
    end: Thumbnail
    seconds: float

    @cached_property
    def pixels(self) -> FloatArray:
        """The absolute difference at each pixel, as (H, W)."""
        return abs_diff(self.start.channels, self.end.channels)

    @cached_property
    def blocks(self) -> FloatArray:
        """The mean difference in each square of `BLOCK_PIXELS`."""
        return average_pool(self.pixels, BLOCK_PIXELS)

    @cached_property
    def mean(self) -> float:
        """The mean difference over the whole picture."""
        return float(self.blocks.mean())

    @cached_property
    def block_max(self) -> float:
        """The largest difference in any block, in which a small moving object counts in full."""
        return float(self.blocks.max())

    @cached_property
    def pixel_max(self) -> float:
        """The largest difference at any pixel, which is the only trace that a cursor leaves."""
        return float(self.pixels.max())

    @cached_property
    def flow_length(self) -> float:
        """The mean optical flow of what changes, in half-size pixels.

        This is slow to compute, but unlike the differences it does not saturate in fast motion.
        """
        if not self.block_max:
            return 0.0
        lengths = np.linalg.norm(estimate_flow(self.start.half_size, self.end.half_size), axis=2)
        return float(np.average(lengths, weights=average_pool(self.pixels, 2)))

    def share_within(self, seconds: float) -> float:
        """Return the share of this change, at most 1, that would happen in `seconds`."""
        return seconds / self.seconds if seconds < self.seconds else 1.0


@dataclass(eq=False)
class ScanEntry:
    """One frame on its way through the detectors, which fill in its flags.

    The flags are those of `faults.FrameFlags`. It holds no full-size picture, so is cheap to keep.
    """

    thumbnail: Thumbnail
    time: Fraction
    damage: str | None = None
    diff: FrameDiff | None = None
    cut: bool = False
    repeat: bool = False
    frozen_frames: int = 0
    starts_freeze: bool = False


def iter_windows(
    entries: Iterable[ScanEntry],
    behind: int,
    ahead: int,
    needs_future: Callable[[list[ScanEntry], ScanEntry], bool] = lambda past, entry: True,
) -> Iterator[tuple[list[ScanEntry], ScanEntry, list[ScanEntry]]]:
    """Yield (past, entry, future) for each entry, both lists in time order.

    `past` is the last `behind` undamaged entries, and `future` the next `ahead`, damaged or not.
    Where `needs_future` is false no more is read, so `future` may be shorter.
    """
    past: deque[ScanEntry] = deque(maxlen=behind)
    for entry, future in iter_with_lookahead(entries, ahead, lambda e: needs_future(list(past), e)):
        yield list(past), entry, future
        if not entry.damage:
            past.append(entry)


def attach_diffs(entries: Iterable[ScanEntry]) -> Iterator[ScanEntry]:
    """Set each undamaged entry's `diff` to its difference from the last undamaged one."""
    for past, entry, _ in iter_windows(entries, 1, 0):
        if past and not entry.damage:
            seconds = float(entry.time - past[0].time)
            entry.diff = FrameDiff(past[0].thumbnail, entry.thumbnail, seconds)
        yield entry


def collect_shot_diffs(entries: Iterable[ScanEntry]) -> list[FrameDiff]:
    """Return the entries' diffs, up to the first entry that is already flagged as a cut."""
    return [entry.diff for entry in takewhile(lambda entry: not entry.cut, entries) if entry.diff]


def crop_letterbox(first: Thumbnail, second: Thumbnail) -> tuple[FloatArray, FloatArray]:
    """Return both half-size images without the bars they share, which make them look alike."""
    pair = np.stack([first.half_size, second.half_size])  # (2, C, H, W)
    for axis, line_axis in ((2, 2), (3, 1)):  # rows, then columns
        ranges = np.ptp(pair[:, 0], axis=(0, line_axis))
        if min(ranges[0], ranges[-1]) > LETTERBOX_RANGE_RATIO * ranges.max():
            continue  # as for most footage, which is spared the slow percentile
        busy = np.flatnonzero(ranges > LETTERBOX_RANGE_RATIO * np.percentile(ranges, 90))
        if len(busy) and busy[-1] - busy[0] > MIN_SIDE_PIXELS // 2:
            # The line next to a bar is part bar, so it goes too.
            start = busy[0] + 1 if busy[0] > 0 else 0
            stop = busy[-1] if busy[-1] < len(ranges) - 1 else len(ranges)
            pair = pair.take(range(start, stop), axis)
    return pair[0], pair[1]


def detail_similarity(first: FloatArray, second: FloatArray) -> float:
    """Return how well two images' fine detail correlates, once histograms and motion are matched.

    It is 1 for the same picture, and about 0.2 by chance.
    """
    darker, brighter = sorted((first[0], second[0]), key=np.mean)
    matched = np.empty(darker.size, np.float32)  # what is clipped in one is now clipped in both
    matched[darker.argsort(axis=None)] = np.sort(brighter, axis=None)
    return _register(extract_detail(matched.reshape(darker.shape)), extract_detail(brighter))[0]


def layout_similarity(first: FloatArray, second: FloatArray) -> float:
    """Return how well two images' broad areas correlate. These survive fast motion best."""
    return cosine_similarity(subtract_mean(first), subtract_mean(align(second, first)))


def histogram_distance(first: FloatArray, second: FloatArray) -> float:
    """Return the earth mover's distance between two images' channels, in standard deviations."""
    ranked = np.sort(np.stack([first, second]).reshape(2, len(first), -1)).astype(np.float64)
    spreads = ranked.std(axis=2).mean(axis=0)
    distances = np.abs(ranked[0] - ranked[1]).mean(axis=1)
    if not spreads.any():
        return np.inf if distances.any() else 0.0
    return float((distances / (spreads + SPREAD_FLOOR * spreads.max())).mean())


def align(source: FloatArray, target: FloatArray) -> FloatArray:
    """Warp the image `source` by optical flow so that it lines up with `target`."""
    flow = estimate_flow(target, source)
    return np.stack([warp(channel, flow) for channel in source])


def estimate_flow(start: FloatArray, end: FloatArray) -> FloatArray:
    """Return the optical flow from one image to another, as (H, W, 2) offsets in pixels."""
    return _register(extract_detail(start[0]), extract_detail(end[0]))[1]


def _register(target: FloatArray, source: FloatArray) -> tuple[float, FloatArray]:
    """Align two planes of detail, and return their correlation and the flow that gives it.

    DIS flow is tried from rest, and from a global shift, which reaches further. The better wins.
    """
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    solver.setFinestScale(0)
    fixed, moving = (
        cv2.convertScaleAbs(d.clip(-3), None, DETAIL_UNIT_LEVELS, 128) for d in (target, source)
    )
    pan, _ = cv2.phaseCorrelate(target, source)
    candidates = []
    for shift in {(0, 0), (round(pan[0]), round(pan[1]))}:
        flow = np.full((*target.shape, 2), shift, np.float32)
        residual = solver.calc(fixed, warp(moving, flow), np.zeros_like(flow))
        flow += gaussian_blur(residual, FLOW_SIGMA_PIXELS)
        candidates.append((cosine_similarity(target, warp(source, flow)), flow))
    return max(candidates, key=lambda candidate: candidate[0])


def extract_detail(luma: FloatArray) -> FloatArray:
    """High-pass filter an (H, W) plane and normalise its local contrast, to remove the lighting."""
    luma = luma - np.median(luma)
    luma /= np.abs(luma).mean() or 1
    fine = luma - gaussian_blur(luma, DETAIL_SIGMA_PIXELS)
    return fine / (gaussian_blur(np.abs(fine), DETAIL_SIGMA_PIXELS) + np.float32(DETAIL_FLOOR))


def warp(plane: Plane, flow: FloatArray) -> Plane:
    """Backward-warp an (H, W) plane by an (H, W, 2) flow."""
    grid = np.indices(plane.shape, np.float32)[::-1].transpose(1, 2, 0) + flow
    return cv2.remap(plane, grid, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def abs_diff(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the absolute difference of two images, summed over channels, as (H, W)."""
    return np.asarray(np.abs(first - second).sum(axis=0))


def subtract_mean(image: FloatArray) -> FloatArray:
    """Subtract each channel's mean from it."""
    return np.asarray(image - image.mean(axis=(1, 2), keepdims=True))


def cosine_similarity(first: FloatArray, second: FloatArray) -> float:
    """Return the cosine between two arrays, or 0 if either is all zeros."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    norm = float((a * a).sum() * (b * b).sum()) ** 0.5
    return float((a * b).sum()) / norm if norm else 0.0


def average_pool(plane: FloatArray, side: int) -> FloatArray:
    """Return the mean of each `side` by `side` square of an (H, W) plane."""
    size = plane.shape[1] // side, plane.shape[0] // side
    return np.asarray(cv2.resize(plane, size, interpolation=cv2.INTER_AREA), np.float32)


def gaussian_blur(plane: Plane, sigma: float) -> FloatArray:
    return np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma), np.float32)
