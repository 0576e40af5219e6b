"""Data augmentation for the motion engine: synthetic clips whose optical flow is known.

As in Flying Chairs (Dosovitskiy et al., 2015), a clip is a stack of layers that each move by their
own affine transforms: a background under a random camera, textured cut-outs that occlude it, and
sometimes a caption. Every texture comes from the user's footage. Motion blur, flicker, noise and
JPEG artefacts are added on top. All images here are grey, from 0 to 255.
"""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from anytween.frame import Frame, estimate_range

Array = NDArray[Any]
GreyShot = NDArray[np.uint8]  # (T, H, W)
Plane = NDArray[np.float32]  # (H, W)
Transforms = NDArray[np.float64]  # (T, 3, 3): affine, from a layer's pixels to the clip's

MAX_AREA_PIXELS = 640 * 480  # about the size at which the engine analyses frames


@dataclass(frozen=True)
class Layer:
    """An image, or a piece of live footage, and where it lies in each frame of a clip."""

    images: Sequence[Array]  # (H, W): one for each frame, or one for all
    transforms: Transforms
    alpha: Plane | None = None  # None for an opaque layer


@dataclass(frozen=True)
class LayeredClip:
    """A square clip that is composited from its layers on demand. It is a `SyntheticClip`."""

    layers: Sequence[Layer]  # back to front
    side: int
    exposure: NDArray[np.float64]  # a gain for each frame
    noise_std: float
    rng: Generator
    jpeg_quality: int | None = None  # JPEG stands in for a poor video codec

    def frame(self, time: int) -> NDArray[np.uint8]:
        """Render the frame with index `time`, as (side, side)."""
        size, canvas = (self.side, self.side), np.zeros((self.side, self.side), np.float32)
        for layer in self.layers:
            image, matrix = layer.images[time % len(layer.images)], layer.transforms[time, :2]
            warped = cv2.warpAffine(image, matrix, size, None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
            alpha = 1 if layer.alpha is None else cv2.warpAffine(layer.alpha, matrix, size)
            canvas += alpha * (warped - canvas)
        canvas *= self.exposure[time]
        if self.noise_std:
            canvas += self.rng.standard_normal(size, np.float32) * self.noise_std
        frame = np.rint(canvas).clip(0, 255).astype(np.uint8)
        if self.jpeg_quality:
            _, jpeg = cv2.imencode(".jpg", frame, (cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality))
            frame = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE), np.uint8)
        return frame

    def compute_flow(self, time: int, start: int, end: int, cell: int) -> NDArray[np.float32]:
        """Return the true flow from frame `start` to frame `end` of what is visible at `time`.

        It is in pixels, with one vector for each square of `cell` pixels: (2, H/cell, W/cell).
        It is NaN at the soft edges of layers, and on live footage, which has motion of its own.
        """
        cells = self.side // cell
        y, x = np.indices((cells, cells)) * cell + (cell - 1) / 2
        points = np.stack([x, y, np.ones_like(x)])
        flow = np.full((2, cells, cells), np.nan, np.float32)
        for layer in self.layers:
            in_layer = np.tensordot(np.linalg.inv(layer.transforms[time]), points, 1)
            change = layer.transforms[end] - layer.transforms[start]
            alpha = np.ones_like(x)
            if layer.alpha is not None:
                layer_x, layer_y = in_layer[:2].astype(np.float32)
                alpha = cv2.remap(layer.alpha, layer_x, layer_y, cv2.INTER_LINEAR)
            flow[:, alpha > 0.2] = np.nan
            if len(layer.images) == 1:
                flow[:, alpha > 0.8] = np.tensordot(change[:2], in_layer, 1)[:, alpha > 0.8]
        return flow


def frame_to_grey(frame: Frame) -> Array:
    """Return a frame's luma as (H, W, 1), shrunk to `MAX_AREA_PIXELS`. 8 bits stay 8 bits."""
    luma = frame.to_grey(frame.size_within_area(MAX_AREA_PIXELS))[..., None]
    return np.rint(luma * 255).clip(0, 255).astype(np.uint8) if frame.format.depth == 8 else luma


def stretch_to_uint8(shot: Array) -> GreyShot:
    """Stretch the contrast of a (T, H, W, 1) shot over all of 8 bits."""
    low, span = estimate_range(list(shot))
    return np.asarray(np.rint((shot[..., 0] - low) * (255 / span)).clip(0, 255), np.uint8)


def draw_synthetic_clip(
    shots: Sequence[GreyShot], rng: Generator, frames: int, side: int
) -> LayeredClip:
    """Draw a random clip of `frames` frames, `side` pixels square.

    About a third are plain crops of the footage. The rest add motion that it may lack, over a
    background that is either live footage or a still.
    """
    kind = rng.random()
    jpeg_quality = int(rng.integers(40, 90)) if rng.random() < 0.1 else None
    if kind < 0.48:
        images = _random_frames(shots, rng, frames)
    else:
        images = max((_random_frames(shots, rng, 1) for _ in range(3)), key=_measure_activity)
    zoom = 1.0 if rng.random() < 0.5 else rng.uniform(0.55, 1.0)
    zoom = max(zoom, side / min(images[0].shape))
    corner = _choose_crop(images, rng, int(side / zoom))
    crop = np.diag([zoom, zoom, 1]) @ _translation(-corner)
    if kind < 0.3 and len(images) == frames:
        layers = [Layer(images, np.tile(crop, (frames, 1, 1)))]
        return LayeredClip(layers, side, np.ones(frames), 0, rng, jpeg_quality)

    speed = 0.0 if rng.random() < 0.15 else _log_uniform(rng, 0.5, 10)
    centre = np.full(2, side / 2)
    camera = _random_affine(rng, frames, centre, speed, speed * _log_uniform(rng, 1e-4, 2e-3))
    if len(images) == 1:
        images = [_motion_blur(images[0], camera, centre, rng)]
    layers = [Layer(images, camera @ crop)]
    for _ in range(rng.choice(4, p=(0.1, 0.3, 0.35, 0.25))):
        layers += _random_object(shots, rng, camera, side)
    if rng.random() < 0.1:
        image, alpha = _random_caption(rng, side)
        layers.append(Layer([image], np.tile(np.eye(3), (frames, 1, 1)), alpha))
    exposure = 1 + _random_paths(rng, frames, 1)[:, 0] * (0.02 if rng.random() < 0.1 else 0.001)
    return LayeredClip(layers, side, exposure, max(0, rng.uniform(-1, 1.6)), rng, jpeg_quality)


def _random_object(
    shots: Sequence[GreyShot], rng: Generator, camera: Transforms, side: int
) -> list[Layer]:
    """Return the layers of one foreground object: a body, and up to three swinging limbs."""
    frames, centre = len(camera), rng.uniform(0.1, 0.9, 2) * side
    speed = _log_uniform(rng, 0.7, 8)
    body = _random_affine(rng, frames, centre, speed, _log_uniform(rng, 0.001, 0.025))
    if rng.random() < 0.7:  # otherwise the camera follows it
        body = camera @ body
    size = int(_log_uniform(rng, 30, 1.2 * side))
    parts = [(body, centre, _random_mask(rng, size, is_limb=False))]
    for _ in range(rng.choice(4, p=(0.45, 0.2, 0.2, 0.15))):
        joint = centre + rng.uniform(-0.3, 0.3, 2) * size
        swing = _random_affine(rng, frames, joint, 0.3, 0.01, spin=_log_uniform(rng, 0.02, 0.2))
        alpha = _random_mask(rng, int(rng.uniform(50, 170)), is_limb=True)
        parts.append((body @ swing, joint, alpha))
    layers = []
    for transforms, pivot, alpha in parts:
        images = _random_texture(shots, rng, frames if rng.random() < 0.15 else 1, len(alpha))
        if len(images) == 1:
            blurred = _motion_blur(np.dstack([images[0], alpha]), transforms, pivot, rng)
            images, alpha = [blurred[..., 0].copy()], blurred[..., 1].copy()
        layers.append(Layer(images, transforms @ _translation(pivot - len(alpha) / 2), alpha))
    return layers


def _random_frames(shots: Sequence[GreyShot], rng: Generator, frames: int) -> list[Array]:
    """Return successive frames of a random shot, or a single one if the shot is too short."""
    shot = shots[int(rng.integers(len(shots)))]
    stride = 2 if 2 * frames <= len(shot) and frames < 8 and rng.random() < 0.2 else 1
    frames = frames if frames <= len(shot) else 1
    start = rng.integers(len(shot) - (frames - 1) * stride)
    return list(shot[start::stride][:frames])


def _random_texture(
    shots: Sequence[GreyShot], rng: Generator, frames: int, side: int
) -> list[Array]:
    """Return square crops of random frames, resized to `side`, with a random contrast."""
    images = _random_frames(shots, rng, frames)
    crop_side = min(int(side * rng.uniform(1, 2)), *images[0].shape)
    x, y = _choose_crop(images, rng, crop_side)
    contrast = rng.uniform(0, 0.3) if rng.random() < 0.2 else rng.uniform(0.7, 1.2)
    offset = rng.uniform(0, 255) * max(0, 1 - contrast)
    crops = (image[y : y + crop_side, x : x + crop_side] for image in images)
    return [cv2.resize(crop, (side, side)).astype(np.float32) * contrast + offset for crop in crops]


def _choose_crop(images: Sequence[Array], rng: Generator, side: int) -> Array:
    """Return the corner (x, y) of the most active of three random squares: not sky or wall."""
    corners = rng.integers(np.array(images[0].shape[::-1]) - side + 1, size=(3, 2))
    crops = ([image[y : y + side, x : x + side] for image in images] for x, y in corners)
    return np.asarray(corners[np.argmax([_measure_activity(crop) for crop in crops])])


def _measure_activity(images: Sequence[Array]) -> float:
    """Return how much the images change or, if there is only one, how much texture it has."""
    first, last = images[0][::4, ::4].astype(np.float32), images[-1][::4, ::4]
    return float(np.abs(first - last if len(images) > 1 else np.diff(first)).mean())


def _random_paths(rng: Generator, frames: int, count: int) -> NDArray[np.float64]:
    """Return smooth 1-D paths, (frames, count), that pass through 0 in the middle frame.

    Each is a drift of about one unit a frame, plus five sines for the sway and shake of a hand.
    """
    time = (np.arange(frames) - (frames - 1) / 2)[:, None, None]
    omega = np.exp(rng.uniform(np.log(0.08), np.log(1.8), (count, 5)))  # radians a frame
    sway = rng.normal(size=omega.shape) * (0.1 / omega) ** 0.5 * _log_uniform(rng, 0.015, 0.6)
    phase = rng.uniform(0, 2 * np.pi, omega.shape)
    waves = sway / omega * (np.sin(omega * time + phase) - np.sin(phase))
    return np.asarray(time[:, 0] * rng.normal(size=count) * 0.7 + waves.sum(-1))


def _random_affine(
    rng: Generator, frames: int, centre: Array, speed: float, distortion: float, spin: float = 0
) -> Transforms:
    """Return a smooth random motion about `centre`, which is the identity in the middle frame.

    The rates are for one frame: `speed` of translation, in pixels; `distortion` of rotation, zoom,
    squeeze and shear alike; and `spin` of further rotation, in radians.
    """
    x, y, angle, zoom, squeeze, shear = _random_paths(rng, frames, 6).T
    angle, zoom = angle * (distortion + spin), np.exp(zoom * distortion)
    cos, sin, squeeze = np.cos(angle) * zoom, np.sin(angle) * zoom, np.exp(squeeze * distortion / 2)
    matrices = np.tile(np.eye(3), (frames, 1, 1))
    matrices[:, 0] = np.stack([cos * squeeze, shear * distortion - sin, x * speed], -1)
    matrices[:, 1] = np.stack([sin, cos / squeeze, y * speed * 0.7], -1)
    return np.asarray(_translation(centre) @ matrices @ _translation(-centre))


def _motion_blur(image: Array, transforms: Transforms, point: Array, rng: Generator) -> Array:
    """Blur an image along the mean motion of `point`, with a random shutter angle."""
    velocity = ((transforms[-1] - transforms[0]) @ [*point, 1])[:2] / len(transforms)
    streak = velocity * rng.uniform(-0.6, 0.6)
    radius = int(min(np.abs(streak).max() / 2 + 0.3, 3))
    if not radius:
        return image
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    for x, y in np.rint(np.linspace(-1, 1, 9)[:, None] * streak / np.abs(streak).max() * radius):
        kernel[radius + int(y), radius + int(x)] += 1 / 9
    return cv2.filter2D(image, -1, kernel)


def _random_mask(rng: Generator, side: int, is_limb: bool) -> Plane:
    """Return a cut-out's soft alpha: a blob, polygon or lattice, or a limb that starts mid-mask."""
    mask, centre = np.zeros((2 * side, 2 * side), np.uint8), np.full(2, side)  # supersampled
    if is_limb:
        angle, width, joint = rng.uniform(0, 2 * np.pi), int(rng.uniform(5, 30)), centre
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
        cv2.fillPoly(mask, [(centre + outline * 0.92 * side).astype(np.int32)], 255)
    alpha = cv2.resize(mask, (side, side), interpolation=cv2.INTER_AREA).astype(np.float32) / 255
    return np.asarray(cv2.GaussianBlur(alpha, (0, 0), rng.uniform(0.3, 0.9)), np.float32)


def _random_caption(rng: Generator, side: int) -> tuple[Plane, Plane]:
    """Return a static overlay's image and alpha: text, outlined or on a panel, or a black bar."""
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
    image = letters.astype(np.float32) if border > 1 else np.full(letters.shape, 255, np.float32)
    return (image if rng.random() < 0.75 else 255 - image), alpha


def _translation(offset: Array) -> NDArray[np.float64]:
    return np.array([[1, 0, offset[0]], [0, 1, offset[1]], [0, 0, 1]], np.float64)


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
