"""How far two pictures show the same thing, whatever the motion and the light between them."""

import cv2
import numpy as np

from anytween.analysis.thumbnail import SHORTEST_SIDE, Map, Thumbnail
from anytween.frame import Plane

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
