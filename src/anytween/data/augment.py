"""Generated takes: footage under a wandering camera, with cut-outs moving in front."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from anytween.frame import Frame, estimate_range

# Generated takes: footage under a wandering camera, with cut-outs moving in front.

Run = NDArray[np.uint8]  # (frames, H, W)
Poses = NDArray[np.float64]  # (frames, 3, 3): from a layer's pixels to the take's

AREA = 640 * 480  # larger frames are shrunk to this, about the size at which they are analysed


@dataclass(frozen=True)
class Layer:
    pictures: Sequence[NDArray[Any]]  # one for each frame, or one for all
    poses: Poses
    alpha: NDArray[np.float32] | None = None


@dataclass(frozen=True)
class LayeredClip:
    layers: Sequence[Layer]  # back to front
    side: int
    exposure: NDArray[np.float64]  # for each frame
    noise: float
    rng: Generator
    quality: int | None = None  # of JPEG, which stands in for a poor codec

    def frame(self, time: int) -> NDArray[np.uint8]:
        size, canvas = (self.side, self.side), np.zeros((self.side, self.side), np.float32)
        for layer in self.layers:
            picture, pose = layer.pictures[time % len(layer.pictures)], layer.poses[time, :2]
            seen = cv2.warpAffine(picture, pose, size, None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
            cover = 1 if layer.alpha is None else cv2.warpAffine(layer.alpha, pose, size)
            canvas += cover * (seen - canvas)
        canvas *= self.exposure[time]
        if self.noise:
            canvas += self.rng.standard_normal(size, np.float32) * self.noise
        frame = np.rint(canvas).clip(0, 255).astype(np.uint8)
        if self.quality:
            _, packed = cv2.imencode(".jpg", frame, (cv2.IMWRITE_JPEG_QUALITY, self.quality))
            frame = np.asarray(cv2.imdecode(packed, cv2.IMREAD_GRAYSCALE), np.uint8)
        return frame

    def travel(self, time: int, start: int, end: int, cell: int) -> NDArray[np.float32]:
        cells = self.side // cell
        y, x = np.indices((cells, cells)) * cell + (cell - 1) / 2
        points = np.stack([x, y, np.ones_like(x)])
        travel = np.full((2, cells, cells), np.nan, np.float32)
        for layer in self.layers:
            inside = np.tensordot(np.linalg.inv(layer.poses[time]), points, 1)
            moved = np.tensordot((layer.poses[end] - layer.poses[start])[:2], inside, 1)
            cover = np.ones_like(x)
            if layer.alpha is not None:
                across, down = inside[:2].astype(np.float32)
                cover = cv2.remap(layer.alpha, across, down, cv2.INTER_LINEAR)
            travel[:, cover > 0.2] = np.nan
            if len(layer.pictures) == 1:  # live footage has motion of its own
                travel[:, cover > 0.8] = moved[:, cover > 0.8]
        return travel


def grey(frame: Frame) -> NDArray[Any]:
    """A frame as takes need it: (H, W, 1), and no more precise than its source."""
    plane = frame.brightness(frame.size_within(AREA))[..., None]
    return np.rint(plane * 255).clip(0, 255).astype(np.uint8) if frame.format.depth == 8 else plane


def run_of(shot: NDArray[Any]) -> Run:
    """A grey shot, spread over all of 8 bits."""
    low, span = estimate_range(list(shot))
    return np.asarray(np.rint((shot[..., 0] - low) * (255 / span)).clip(0, 255), np.uint8)


def draw_synthetic_clip(runs: Sequence[Run], rng: Generator, frames: int, side: int) -> LayeredClip:
    """A third of the takes are the footage as it is; the rest add motion that it may lack."""
    kind = rng.random()
    quality = int(rng.integers(40, 90)) if rng.random() < 0.1 else None
    if kind < 0.48:
        pictures = _stretch(runs, rng, frames)
    else:
        pictures = max((_stretch(runs, rng, 1) for _ in range(3)), key=_life)
    height, width = pictures[0].shape
    zoom = 1.0 if rng.random() < 0.5 else rng.uniform(0.55, 1.0)
    zoom = max(zoom, side / min(height, width))
    corner = _busy_corner(pictures, rng, int(side / zoom))
    view = np.diag([zoom, zoom, 1]) @ _shift(-corner)
    if kind < 0.3 and len(pictures) == frames:
        layers = [Layer(pictures, np.tile(view, (frames, 1, 1)))]
        return LayeredClip(layers, side, np.ones(frames), 0, rng, quality)

    speed = 0.0 if rng.random() < 0.15 else _log_uniform(rng, 0.5, 10)
    centre = np.full(2, side / 2)
    camera = _wander(rng, frames, centre, speed, turn=speed * _log_uniform(rng, 1e-4, 2e-3))
    if len(pictures) == 1:
        pictures = [_smear(pictures[0], camera, centre, rng)]
    layers = [Layer(pictures, camera @ view)]
    for _ in range(rng.choice(4, p=(0.1, 0.3, 0.35, 0.25))):
        layers += _figure(runs, rng, camera, side)
    if rng.random() < 0.1:
        ink, alpha = caption(rng, side)
        layers.append(Layer([ink], np.tile(np.eye(3), (frames, 1, 1)), alpha))
    exposure = 1 + _drift(rng, frames, 1)[:, 0] * (0.02 if rng.random() < 0.1 else 0.001)
    return LayeredClip(layers, side, exposure, max(0, rng.uniform(-1, 1.6)), rng, quality)


def _figure(runs: Sequence[Run], rng: Generator, camera: Poses, side: int) -> list[Layer]:
    """A body and the limbs that swing from it."""
    frames, centre = len(camera), rng.uniform(0.1, 0.9, 2) * side
    speed = _log_uniform(rng, 0.7, 8)
    body = _wander(rng, frames, centre, speed, turn=_log_uniform(rng, 0.001, 0.025))
    if rng.random() < 0.7:  # otherwise the camera follows it
        body = camera @ body
    size = int(_log_uniform(rng, 30, 1.2 * side))
    parts = [(body, centre, silhouette(rng, size, limb=False))]
    for _ in range(rng.choice(4, p=(0.45, 0.2, 0.2, 0.15))):
        joint = centre + rng.uniform(-0.3, 0.3, 2) * size
        swing = _wander(rng, frames, joint, 0.3, turn=0.01, spin=_log_uniform(rng, 0.02, 0.2))
        parts.append((body @ swing, joint, silhouette(rng, int(rng.uniform(50, 170)), limb=True)))
    layers = []
    for poses, middle, alpha in parts:
        pictures = _texture(runs, rng, frames if rng.random() < 0.15 else 1, len(alpha))
        if len(pictures) == 1:
            both = _smear(np.dstack([pictures[0], alpha]), poses, middle, rng)
            pictures, alpha = [both[..., 0].copy()], both[..., 1].copy()
        layers.append(Layer(pictures, poses @ _shift(middle - len(alpha) / 2), alpha))
    return layers


def _stretch(runs: Sequence[Run], rng: Generator, frames: int) -> list[NDArray[Any]]:
    """Successive frames of a random run, or a single one if the run is too short."""
    run = runs[int(rng.integers(len(runs)))]
    stride = 2 if 2 * frames <= len(run) and frames < 8 and rng.random() < 0.2 else 1
    frames = frames if frames <= len(run) else 1
    start = rng.integers(len(run) - (frames - 1) * stride)
    return list(run[start::stride][:frames])


def _texture(runs: Sequence[Run], rng: Generator, frames: int, side: int) -> list[NDArray[Any]]:
    pictures = _stretch(runs, rng, frames)
    span = min(int(side * rng.uniform(1, 2)), *pictures[0].shape)
    x, y = _busy_corner(pictures, rng, span)
    contrast = rng.uniform(0, 0.3) if rng.random() < 0.2 else rng.uniform(0.7, 1.2)
    level = rng.uniform(0, 255) * max(0, 1 - contrast)
    crops = (picture[y : y + span, x : x + span] for picture in pictures)
    return [cv2.resize(c, (side, side)).astype(np.float32) * contrast + level for c in crops]


def _busy_corner(pictures: Sequence[NDArray[Any]], rng: Generator, side: int) -> NDArray[Any]:
    """The corner of the liveliest of a few windows: most footage is largely sky and wall."""
    corners = rng.integers(np.array(pictures[0].shape[::-1]) - side + 1, size=(3, 2))
    lives = [_life([p[y : y + side, x : x + side] for p in pictures]) for x, y in corners]
    return np.asarray(corners[np.argmax(lives)])


def _life(pictures: Sequence[NDArray[Any]]) -> float:
    """How much the pictures change or, if there is only one, how much texture it has."""
    first, last = pictures[0][::4, ::4].astype(np.float32), pictures[-1][::4, ::4]
    return float(np.abs(first - last if len(pictures) > 1 else np.diff(first)).mean())


def _drift(rng: Generator, frames: int, count: int) -> NDArray[np.float64]:
    """Paths (frames, count) of about unit speed, with the sway and shake of a hand."""
    time = (np.arange(frames) - (frames - 1) / 2)[:, None, None]
    omega = np.exp(rng.uniform(np.log(0.08), np.log(1.8), (count, 5)))  # radians a frame
    sway = rng.normal(size=omega.shape) * (0.1 / omega) ** 0.5 * _log_uniform(rng, 0.015, 0.6)
    phase = rng.uniform(0, 2 * np.pi, omega.shape)
    waves = sway / omega * (np.sin(omega * time + phase) - np.sin(phase))
    return np.asarray(time[:, 0] * rng.normal(size=count) * 0.7 + waves.sum(-1))


def _wander(
    rng: Generator, frames: int, centre: NDArray[Any], speed: float, turn: float, spin: float = 0
) -> Poses:
    """Moving, turning, zooming and shearing about `centre`, at rest in the middle frame."""
    x, y, angle, zoom, squeeze, shear = _drift(rng, frames, 6).T
    angle, zoom = angle * (turn + spin), np.exp(zoom * turn)
    cos, sin, squeeze = np.cos(angle) * zoom, np.sin(angle) * zoom, np.exp(squeeze * turn / 2)
    rows = [cos * squeeze, shear * turn - sin, x * speed, sin, cos / squeeze, y * speed * 0.7]
    poses = np.stack([*rows, 0 * x, 0 * x, 0 * x + 1], -1).reshape(frames, 3, 3)
    return np.asarray(_shift(centre) @ poses @ _shift(-centre))


def _smear(
    picture: NDArray[Any], poses: Poses, point: NDArray[Any], rng: Generator
) -> NDArray[Any]:
    """The motion blur of a shutter that is open for part of each step."""
    step = ((poses[-1] - poses[0]) @ [*point, 1])[:2] / len(poses) * rng.uniform(-0.6, 0.6)
    reach = int(min(np.abs(step).max() / 2 + 0.3, 3))
    if not reach:
        return picture
    kernel = np.zeros((2 * reach + 1,) * 2, np.float32)
    for x, y in np.rint(np.linspace(-1, 1, 9)[:, None] * step / np.abs(step).max() * reach):
        kernel[reach + int(y), reach + int(x)] += 1 / 9
    return cv2.filter2D(picture, -1, kernel)


def _shift(by: NDArray[Any]) -> NDArray[np.float64]:
    return np.array([[1, 0, by[0]], [0, 1, by[1]], [0, 0, 1]], np.float64)


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


# Random outlines for generated takes.

Plane = NDArray[np.float32]


def silhouette(rng: Generator, side: int, limb: bool) -> Plane:
    """A blob, a polygon or a lattice; or a limb, which reaches out from the middle."""
    mask, middle = np.zeros((2 * side, 2 * side), np.uint8), np.full(2, side)
    if limb:
        angle, width, joint = rng.uniform(0, 2 * np.pi), int(rng.uniform(5, 30)), middle
        for _ in range(2):
            end = joint + (0.4 * side * np.array([np.cos(angle), np.sin(angle)])).astype(int)
            cv2.line(mask, joint.tolist(), end.tolist(), 255, width)
            angle, joint, width = angle + rng.normal(0, 0.6), end, int(0.8 * width)
    elif rng.random() < 0.15:  # poles, fences and branches
        for start, end in rng.integers(side // 8, 15 * side // 8, (rng.integers(1, 6), 2, 2)):
            cv2.line(mask, start.tolist(), end.tolist(), 255, int(rng.uniform(2, 20)))
    else:
        angles = np.linspace(0, 2 * np.pi, 64 if rng.random() < 0.7 else rng.integers(4, 9))
        waves = np.arange(2, 9)[:, None]
        ripple = rng.normal(0, 0.4, waves.shape) / waves
        radius = np.exp((ripple * np.sin(waves * angles + rng.uniform(0, 7, waves.shape))).sum(0))
        outline = np.stack([np.cos(angles), np.sin(angles)], -1) * radius[:, None] / radius.max()
        cv2.fillPoly(mask, [(middle + outline * 0.92 * side).astype(np.int32)], 255)
    alpha = cv2.resize(mask, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    return np.asarray(cv2.GaussianBlur(alpha, (0, 0), rng.uniform(0.3, 0.9)), np.float32)


def caption(rng: Generator, side: int) -> tuple[Plane, Plane]:
    """The ink and the alpha of an overlay: lettering, outlined or on a panel, or a black bar."""
    letters = np.zeros((side, side), np.uint8)
    x, y = (int(n) for n in rng.integers(side // 8, 7 * side // 8, 2))
    if rng.random() < 0.15:
        letters[: y // 2] = 255
        return np.zeros(letters.shape, np.float32), (letters > 0).astype(np.float32)
    scale = rng.uniform(0.35, 1.1)
    for line in range(rng.integers(1, 3)):
        text = "".join(rng.choice(list(string.ascii_letters + " " * 8), rng.integers(3, 20)))
        origin = (x - side // 3, y + int(line * 32 * scale))
        cv2.putText(letters, text, origin, 0, scale, 255, int(rng.integers(1, 3)), cv2.LINE_AA)
    border = int(rng.choice((1, 3, 5, 15)))
    alpha = np.asarray(cv2.dilate(letters, np.ones((border, border), np.uint8)) / 255, np.float32)
    ink = letters.astype(np.float32) if border > 1 else np.full(letters.shape, 255, np.float32)
    return (ink if rng.random() < 0.75 else 255 - ink), alpha
