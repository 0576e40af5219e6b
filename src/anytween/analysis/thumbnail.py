"""Small copies of frames, on which every judgement is made."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import islice
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.frame import Frame, PixelFormat, Plane, resize_plane

# Small copies of frames, on which every judgement is made.

Map = NDArray[np.float32]

AREA = 160 * 96  # averages away grain and most codec noise, yet a cursor in 4K still shows
BLOCK = 8  # side of the squares over which change is pooled
SHORTEST_SIDE = 4 * BLOCK  # optical flow needs this much, however thin the frame
HOLE = 0.25  # a pixel made from more than this share of NaN is unknown
BLANK = 0.02  # contrast, as a share of a change, that is lost in it
TUNED_AREA = 640 * 360  # a smaller frame is averaged less, so more of its codec's noise is left...
MOST_GRAIN = 2.0  # ...up to this many times as much


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """Brightness, then any colour differences, as (C, H, W) in units of the format's peak."""

    channels: Map
    level: float  # the scale of rounding and codec noise; 0 for floats, whose units are unknown
    grain: float  # how many times more of that noise it keeps than a large frame's thumbnail

    @classmethod
    def of(cls, frame: Frame, last: Self | None = None) -> Self:
        """The `last` thumbnail gives the size, and fills holes of NaN so that they are no event."""
        form = frame.format
        size = (last.channels.shape[2], last.channels.shape[1]) if last else _fitted(*frame.size)
        planes = tuple(
            resize_plane(plane, size).astype(np.float32, copy=False) for plane in frame.planes
        )
        grey = Frame(planes, form).brightness(size)
        colours = np.stack(planes[:-1] if form.alpha else planes) / np.float32(form.peak)
        tints = colours[1:] - (np.float32(0.5) if form.colour == "yuv" else colours.mean(axis=0))
        if form.alpha:
            tints *= planes[-1] / np.float32(form.peak)
        channels = np.concatenate([grey[None], tints])
        if last and form.dtype.kind == "f" and (holes := ~np.isfinite(frame.planes[0])).any():
            channels = np.where(resize_plane(holes, size) > HOLE, last.channels, channels)
        return cls(channels, _level(form), last.grain if last else _grain(frame))

    @cached_property
    def coarse(self) -> Map:
        """The channels at half the size, for all that does not hang on small things."""
        return np.stack([pooled(channel, 2) for channel in self.channels])

    @cached_property
    def contrast(self) -> float:
        """The spread of the picture's values: the yardstick, since units are arbitrary."""
        return float(self.coarse.var(axis=(1, 2), dtype=np.float64).sum() ** 0.5)

    def blank_beside(self, other: Self) -> bool:
        """Whether this is a plain colour, next to how far it is from the other picture."""
        return self.contrast <= BLANK * float(difference(self.coarse, other.coarse).mean())


def difference(first: Map, second: Map) -> Map:
    """Absolute difference, summed over channels: (C, H, W) to (H, W)."""
    total: Map = np.abs(first - second).sum(axis=0)
    return total


def pooled(values: Map, side: int) -> Map:
    """The mean of each square of a map."""
    height, width = values.shape
    size = width // side, height // side
    return np.asarray(cv2.resize(values, size, interpolation=cv2.INTER_AREA), np.float32)


def _fitted(width: int, height: int) -> tuple[int, int]:
    """Every frame gives about the same area, so one set of thresholds fits all sizes."""
    across = np.clip((AREA * width / height) ** 0.5, SHORTEST_SIDE, AREA / SHORTEST_SIDE)
    return BLOCK * round(across / BLOCK), BLOCK * round(AREA / across / BLOCK)


def _level(form: PixelFormat) -> float:
    if form.dtype.kind == "f":
        return 0.0
    return 1 / 255 if form.colour == "yuv" else 1 / form.peak  # deep video is no less lossy


def _grain(frame: Frame) -> float:
    """Only YUV has been through a lossy codec."""
    excess = (TUNED_AREA / frame.planes[0].size) ** 0.25 if frame.format.colour == "yuv" else 1
    return float(np.clip(excess, 1, MOST_GRAIN))


# How far two pictures show the same thing, whatever the motion and the light between them.

BAR = 0.08  # a line at the border that varies this much less than the busy ones is a bar
DETAIL_BLUR = 3.0  # pixels; separates structure from lighting
FLOW_BLUR = 3.0  # pixels; a rougher flow could bend any picture into any other
FAINT = 0.05  # detail under this share of the contrast may be noise, so is not amplified
DETAIL_LEVELS = 40  # 8-bit levels for one unit of detail, which rarely exceeds three
PALE = 0.1  # share of the widest channel's spread added to each, as a grey scene has no tint


def framed(first: Thumbnail, second: Thumbnail) -> tuple[Map, Map]:
    """Both pictures without the letterbox that they share, which would make them look alike."""
    pair = np.stack([first.coarse, second.coarse])  # (2, C, H, W)
    for axis, along in ((2, 2), (3, 1)):
        spread = np.ptp(pair[:, 0], axis=(0, along))
        busy = np.flatnonzero(spread > BAR * np.percentile(spread, 90))
        if len(busy) and busy[-1] - busy[0] > SHORTEST_SIDE // 2:
            # The line next to a bar is part bar.
            start, stop = busy[0] + (busy[0] > 0), busy[-1] + (busy[-1] == len(spread) - 1)
            pair = pair.take(range(start, stop), axis)
    return pair[0], pair[1]


def likeness(first: Map, second: Map) -> float:
    """Correlation of detail, once tone and motion are matched: 1 if alike, 0.2 by chance."""
    darker, brighter = sorted((first[0], second[0]), key=np.mean)
    toned = np.empty(darker.size, np.float32)  # what is clipped in one is now clipped in both
    toned[darker.argsort(axis=None)] = np.sort(brighter, axis=None)
    return _registered(detail(toned.reshape(darker.shape)), detail(brighter))[0]


def layout(first: Map, second: Map) -> float:
    """Correlation of broad areas of light and colour, which outlast detail in fast motion."""
    return correlation(centred(first), centred(aligned(second, first)))


def palette_shift(first: Map, second: Map) -> float:
    """Earth mover's distance between the values of each channel, in units of their spread."""
    ranked = np.sort(np.stack([first, second]).reshape(2, len(first), -1)).astype(np.float64)
    spread = ranked.std(axis=2).mean(axis=0)
    moved = np.abs(ranked[0] - ranked[1]).mean(axis=1)
    if not spread.any():
        return np.inf if moved.any() else 0.0
    return float((moved / (spread + PALE * spread.max())).mean())


def aligned(source: Map, target: Map) -> Map:
    """The channels of `source`, moved to where they are in `target`."""
    moves = flow(target, source)
    return np.stack([warped(channel, moves) for channel in source])


def flow(start: Map, end: Map) -> Map:
    """Where each pixel of `start` has gone in `end`, as offsets (H, W, 2)."""
    return _registered(detail(start[0]), detail(end[0]))[1]


def detail(grey: Map) -> Map:
    """A picture with its local brightness and contrast divided out."""
    grey = grey - np.median(grey)
    grey /= np.abs(grey).mean() or 1
    fine = grey - _blurred(grey, DETAIL_BLUR)
    return fine / (_blurred(np.abs(fine), DETAIL_BLUR) + np.float32(FAINT))


def centred(channels: Map) -> Map:
    """Each channel less its mean."""
    rest: Map = channels - channels.mean(axis=(1, 2), keepdims=True)
    return rest


def correlation(first: Map, second: Map) -> float:
    """The cosine between two maps, and 0 if either is blank."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    norm = float((a * a).sum() * (b * b).sum()) ** 0.5
    return float((a * b).sum()) / norm if norm else 0.0


def _registered(target: Map, source: Map) -> tuple[float, Map]:
    """The best correlation found, and the flow that gives it."""
    solver = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    solver.setFinestScale(0)
    fixed, moving = (
        cv2.convertScaleAbs(d.clip(-3), None, DETAIL_LEVELS, 128) for d in (target, source)
    )
    pan, _ = cv2.phaseCorrelate(target, source)  # reaches further than the flow does
    trials = []
    for start in {(0, 0), (round(pan[0]), round(pan[1]))}:
        moves = np.full((*target.shape, 2), start, np.float32)
        rest = solver.calc(fixed, warped(moving, moves), np.zeros_like(moves))
        moves += _blurred(rest, FLOW_BLUR)
        trials.append((correlation(target, warped(source, moves)), moves))
    return max(trials, key=lambda trial: trial[0])


def warped(plane: Plane, moves: Map) -> Plane:
    places = np.indices(plane.shape, np.float32)[::-1].transpose(1, 2, 0) + moves
    return cv2.remap(plane, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _blurred(values: Plane, sigma: float) -> Map:
    return np.asarray(cv2.GaussianBlur(values, (0, 0), sigma), np.float32)


# The change from one good frame to the next.


@dataclass(frozen=True, eq=False)
class FrameDiff:
    """Two pictures and the time between them. Measures are made on demand, once."""

    start: Thumbnail
    end: Thumbnail
    seconds: float

    @cached_property
    def pixels(self) -> Map:
        """The change at each pixel of the thumbnail."""
        return difference(self.start.channels, self.end.channels)

    @cached_property
    def blocks(self) -> Map:
        """The mean change in each block."""
        return pooled(self.pixels, BLOCK)

    @cached_property
    def peak(self) -> float:
        """The change in the block that changes most, so that small movers count in full."""
        return float(self.blocks.max())

    @cached_property
    def mean(self) -> float:
        """The change over the whole picture."""
        return float(self.blocks.mean())

    @cached_property
    def sharpest(self) -> float:
        """The change at the pixel that changes most: all that a cursor leaves."""
        return float(self.pixels.max())

    @cached_property
    def travel(self) -> float:
        """How far what changes has moved, in coarse pixels. Costly, but it does not level off."""
        distance = np.linalg.norm(flow(self.start.coarse, self.end.coarse), axis=2)
        return float(np.average(distance, weights=pooled(self.pixels, 2))) if self.peak else 0.0

    def share(self, seconds: float) -> float:
        """How much of this step would fit in that time, if it is the shorter."""
        return seconds / self.seconds if seconds < self.seconds else 1.0


# Frames under review, and the sliding window through which each pass sees them.


@dataclass(eq=False)
class ScanEntry:
    """What is known of a frame so far. It holds no full-size picture, so is cheap to keep."""

    thumbnail: Thumbnail
    time: Fraction
    damage: str | None = None
    step: FrameDiff | None = None  # from the last good frame, if there is one and this one is good
    cut: bool = False
    repeat: bool = False
    frozen_for: int = 0
    freezes: bool = False


def windows(
    entries: Iterable[ScanEntry], behind: int, ahead: int
) -> Iterator[tuple[list[ScanEntry], ScanEntry, list[ScanEntry]]]:
    """Each entry, between the last `behind` good ones and the next `ahead`, good or not."""
    source = iter(entries)
    past: deque[ScanEntry] = deque(maxlen=behind)
    coming = deque(islice(source, ahead + 1))
    while coming:
        entry = coming.popleft()
        yield list(past), entry, list(coming)
        if not entry.damage:
            past.append(entry)
        coming.extend(islice(source, 1))


def stepped(entries: Iterable[ScanEntry]) -> Iterator[ScanEntry]:
    """Give each good frame its step from the last good one."""
    for past, entry, _ in windows(entries, 1, 0):
        if past and not entry.damage:
            entry.step = FrameDiff(
                past[0].thumbnail, entry.thumbnail, float(entry.time - past[0].time)
            )
        yield entry


def steps(entries: Iterable[ScanEntry]) -> list[FrameDiff]:
    """The steps into these frames, up to the first that is known to be a cut."""
    found = []
    for entry in entries:
        if entry.cut:
            break
        if entry.step:
            found.append(entry.step)
    return found
