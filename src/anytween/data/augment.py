"""Data augmentation for the motion engine: synthetic clips whose optical flow is known.

As in Flying Chairs (Dosovitskiy et al., 2015), a clip is a stack of layers that each move by their
own affine transforms: a background under a random camera, textured cut-outs with swinging limbs,
small fast balls, and still overlays. Textures come from the user's footage. Motion blur, flashes,
noise and JPEG artefacts are added on top.

An *image* here is (H, W, 4), from 0 to 255: luma, two chroma channels about 128, and alpha.
"""

import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from anytween.frame import Frame, estimate_range

Array = NDArray[Any]
# (T, 3H/2, W), as in FFmpeg's yuv420p: the luma, and under it two half-size chroma planes side by
# side. It takes half the memory of RGB.
PackedShot = NDArray[np.uint8]
Plane = NDArray[np.float32]  # (H, W)
Transforms = NDArray[np.float64]  # (T, 3, 3): affine, from a layer's pixels to the clip's

MAX_AREA_PIXELS = 640 * 400  # about the size at which the engine analyses frames
NEUTRAL = np.array([0, 128, 128, 0], np.float32)  # black, about which contrast is scaled


@dataclass(frozen=True)
class Layer:
    """An image, or a piece of live footage, and where it lies in each frame of a clip."""

    image_at: Callable[[int], Array]
    transforms: Transforms
    is_rigid: bool = True  # the image is the same in every frame, so its flow is known

    @classmethod
    def from_image(cls, image: Array, transforms: Transforms) -> "Layer":
        """Return a layer that shows one image throughout."""
        return cls(lambda time: image, transforms)


@dataclass(frozen=True)
class LayeredClip:
    """A square clip that is composited from its layers on demand. It is a `SyntheticClip`."""

    layers: Sequence[Layer]  # back to front; the first fills the frame
    side: int
    exposure: NDArray[np.float64]  # a gain for each frame
    noise_std: float
    rng: Generator
    jpeg_quality: int | None = None  # JPEG stands in for a poor video codec

    def frame(self, time: int) -> NDArray[np.uint8]:
        """Render the frame with index `time`, as (side, side, 3) in YUV."""
        size, (background, *objects) = (self.side, self.side), self.layers
        image, matrix = background.image_at(time), background.transforms[time, :2]
        canvas = cv2.warpAffine(image, matrix, size, None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)
        canvas = canvas.astype(np.float32)
        for layer in objects:
            _composite(canvas, layer.image_at(time), layer.transforms[time])
        luma, *chroma, _ = cv2.split(canvas)
        gain = float(self.exposure[time])
        luma = luma * gain + self.rng.standard_normal(size, np.float32) * self.noise_std
        planes = [luma, *((plane - 128) * gain + 128 for plane in chroma)]
        planes = [np.rint(plane).clip(0, 255).astype(np.uint8) for plane in planes]
        if self.jpeg_quality:
            _, jpeg = cv2.imencode(".jpg", planes[0], (cv2.IMWRITE_JPEG_QUALITY, self.jpeg_quality))
            planes[0] = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE))
        return np.stack(planes, -1)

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
            if layer is not self.layers[0]:
                layer_x, layer_y = in_layer[:2].astype(np.float32)
                alpha = (
                    cv2.remap(layer.image_at(time), layer_x, layer_y, cv2.INTER_LINEAR)[..., 3]
                    / 255
                )
            flow[:, alpha > 0.2] = np.nan
            if layer.is_rigid:
                flow[:, alpha > 0.8] = np.tensordot(change[:2], in_layer, 1)[:, alpha > 0.8]
        return flow


def _composite(canvas: Array, image: Array, transform: Array) -> None:
    """Draw an image over the canvas, warping only the box that it covers."""
    side = len(image)
    corners = transform[:2] @ [[0, side, 0, side], [0, 0, side, side], [1, 1, 1, 1]]
    left, top = start = np.floor(corners.min(1)).clip(0, len(canvas)).astype(int)
    right, bottom = np.ceil(corners.max(1)).clip(0, len(canvas)).astype(int)
    if left < right and top < bottom:
        matrix, size = (_translation(-start) @ transform)[:2], (right - left, bottom - top)
        warped, box = (
            cv2.warpAffine(image, matrix, size, None, cv2.INTER_CUBIC),
            canvas[top:bottom, left:right],
        )
        alpha = (warped[..., 3] / 255).clip(0, 1)
        box[:] = cv2.blendLinear(warped, box, alpha, 1 - alpha)


def pack_frame(frame: Frame) -> Array:
    """Return one frame of a `PackedShot`, with a last axis of 1. Only 8 bits become integers."""
    width, height = (side // 2 for side in frame.size_within_area(MAX_AREA_PIXELS))
    chroma = np.hstack(list(frame.to_chroma((width, height))))
    packed = np.vstack([frame.to_grey((2 * width, 2 * height)), chroma + 0.5])[..., None]
    return (
        np.rint(packed * 255).clip(0, 255).astype(np.uint8) if frame.format.depth == 8 else packed
    )


def get_luma(shot: Array) -> Array:
    """Return the luma of packed frames."""
    return shot[:, : shot.shape[1] * 2 // 3]


def stretch_to_uint8(shot: Array) -> PackedShot:
    """Stretch the contrast of packed frames over all of 8 bits. Those of 8 bits are overwritten."""
    shot = shot[..., 0]
    stretched = shot if shot.dtype == np.uint8 else np.empty(shot.shape, np.uint8)
    height = get_luma(shot).shape[1]
    low, span = estimate_range(list(get_luma(shot)))
    neutral = 127.5 if shot.dtype == np.uint8 else 0.5
    for frame, out in zip(shot, stretched, strict=True):
        luma, chroma = (frame[:height] - low) / span, (frame[height:] - neutral) / span + 0.5
        out[:] = np.rint(np.vstack([luma, chroma]) * 255).clip(0, 255)
    return stretched


def _unpack(packed: Array) -> Array:
    """Return a packed frame as an opaque image."""
    luma, chroma = np.split(packed, [len(packed) * 2 // 3])
    u, v = (cv2.resize(plane, luma.shape[::-1]) for plane in np.hsplit(chroma, 2))
    return cv2.merge([luma, u, v, np.full_like(luma, 255)])


def draw_synthetic_clip(
    shots: Sequence[PackedShot], rng: Generator, frames: int, side: int
) -> LayeredClip:
    """Draw a random clip of `frames` frames, `side` pixels square.

    About a third are plain crops of the footage. The rest add motion that it may lack, over a
    background that is live footage, a still, or a page of text.
    """
    kind = rng.random()
    jpeg_quality = int(rng.integers(40, 90)) if rng.random() < 0.1 else None
    if kind < 0.56:
        footage = _random_frames(shots, rng, frames)
    else:
        footage = max((_random_frames(shots, rng, 1) for _ in range(3)), key=_measure_activity)
    zoom = 1.0 if rng.random() < 0.5 else rng.uniform(0.65, 1.0)
    zoom = max(zoom, side / min(get_luma(footage).shape[1:]))
    corner = _choose_crop(get_luma(footage), rng, int(side / zoom))
    crop = np.diag([zoom, zoom, 1]) @ _translation(-corner)
    if kind < 0.36 and len(footage) == frames:
        layers = [Layer(lambda time: _unpack(footage[time]), np.tile(crop, (frames, 1, 1)), False)]
        return LayeredClip(layers, side, np.ones(frames), 0, rng, jpeg_quality)

    speed = 0.0 if rng.random() < 0.15 else _log_uniform(rng, 0.5, 12)
    centre = np.full(2, side / 2)
    camera = _random_affine(rng, frames, centre, speed, speed * _log_uniform(rng, 1e-4, 2e-3))
    if len(footage) > 1:
        layers = [Layer(lambda time: _unpack(footage[time]), camera @ crop, False)]
    elif kind > 0.98:
        layers = [Layer.from_image(_random_page(rng, side), camera)]
    else:
        layers = [
            Layer.from_image(_motion_blur(_unpack(footage[0]), camera, centre, rng), camera @ crop)
        ]
    for _ in range(rng.choice(4, p=(0.15, 0.3, 0.35, 0.2))):
        layers += _random_object(shots, rng, camera, side)
    layers += [
        _random_ball(shots, rng, frames, side) for _ in range(rng.choice(3, p=(0.7, 0.2, 0.1)))
    ]
    if rng.random() < 0.1:
        layers.append(
            Layer.from_image(_random_overlay(rng, side), np.tile(np.eye(3), (frames, 1, 1)))
        )
    return LayeredClip(
        layers, side, _random_exposure(rng, frames), max(0, rng.uniform(-1, 1.6)), rng, jpeg_quality
    )


def _random_exposure(rng: Generator, frames: int) -> NDArray[np.float64]:
    """Return each frame's gain: nearly steady, a flicker, or the steep rise of a flash."""
    kind = rng.random()
    if kind < 0.03:
        return np.linspace(rng.uniform(0.1, 0.7), 1, frames)
    return 1 + _random_paths(rng, frames, 1)[:, 0] * (0.02 if kind < 0.12 else 0.001)


def _random_object(
    shots: Sequence[PackedShot], rng: Generator, camera: Transforms, side: int
) -> list[Layer]:
    """Return the layers of one foreground object: a body, and up to three swinging limbs."""
    frames, centre = len(camera), rng.uniform(0.1, 0.9, 2) * side
    speed = _log_uniform(rng, 0.7, 8)
    body = _random_affine(rng, frames, centre, speed, _log_uniform(rng, 0.001, 0.025))
    if rng.random() < 0.7:  # otherwise the camera follows it
        body = camera @ body
    size = int(_log_uniform(rng, 30, side))
    parts = [(body, centre, _random_mask(rng, size, is_limb=False))]
    for _ in range(rng.choice(4, p=(0.35, 0.25, 0.25, 0.15))):
        joint = centre + rng.uniform(-0.3, 0.3, 2) * size
        swing = _random_affine(rng, frames, joint, 0.3, 0.01, spin=_log_uniform(rng, 0.03, 0.25))
        parts.append(
            (body @ swing, joint, _random_mask(rng, int(rng.uniform(50, 170)), is_limb=True))
        )
    return [_cut_out(shots, rng, *part) for part in parts]


def _random_ball(shots: Sequence[PackedShot], rng: Generator, frames: int, side: int) -> Layer:
    """Return a small disc that may move several times its own width between frames."""
    centre, width = rng.uniform(0.2, 0.8, 2) * side, int(_log_uniform(rng, 8, 30))
    velocity = np.exp(2j * np.pi * rng.random()) * rng.uniform(30, 170) / frames
    times = np.arange(frames) - (frames - 1) / 2
    flight = np.array(
        [_translation(time * np.array([velocity.real, velocity.imag])) for time in times]
    )
    radius = np.hypot(*(np.indices((width + 6,) * 2) - (width + 5) / 2))
    alpha = ((width / 2 - radius).clip(0, 1)).astype(np.float32)
    return _cut_out(
        shots, rng, flight @ _random_affine(rng, frames, centre, 1, 0.01), centre, alpha
    )


def _cut_out(
    shots: Sequence[PackedShot], rng: Generator, transforms: Transforms, pivot: Array, alpha: Plane
) -> Layer:
    """Return a layer of the shape `alpha`, centred on `pivot`, with a random texture and tint."""
    side = len(alpha)
    footage = _random_frames(shots, rng, len(transforms) if rng.random() < 0.15 else 1)
    crop_side = min(int(side * rng.uniform(1, 2)), *get_luma(footage).shape[1:])
    x, y = _choose_crop(get_luma(footage), rng, crop_side)
    contrast = rng.uniform(0, 0.3) if rng.random() < 0.25 else rng.uniform(0.7, 1.2)
    tint = _random_colour(rng) * max(0, 1 - contrast) + NEUTRAL * min(0, 1 - contrast)

    def image_at(time: int) -> Array:
        crop = _unpack(footage[time])[y : y + crop_side, x : x + crop_side]
        image = (cv2.resize(crop, (side, side)) * contrast + tint).astype(np.float32)
        image[..., 3] = alpha * 255
        return np.asarray(image)

    placed = transforms @ _translation(pivot - side / 2)
    if len(footage) > 1:
        return Layer(image_at, placed, is_rigid=False)
    return Layer.from_image(_motion_blur(image_at(0), transforms, pivot, rng), placed)


def _random_colour(rng: Generator) -> Array:
    """Return an opaque colour, which is as often dull as vivid."""
    chroma = 128 + rng.normal(0, rng.choice((8, 40)), 2)
    return np.array([rng.uniform(0, 255), *chroma.clip(0, 255), 255], np.float32)


def _random_frames(shots: Sequence[PackedShot], rng: Generator, frames: int) -> PackedShot:
    """Return successive frames of a random shot, or a single one if the shot is too short."""
    shot = shots[int(rng.integers(len(shots)))]
    stride = 2 if 2 * frames <= len(shot) and frames < 8 and rng.random() < 0.25 else 1
    frames = frames if frames <= len(shot) else 1
    start = rng.integers(len(shot) - (frames - 1) * stride)
    return shot[start::stride][:frames]


def _choose_crop(luma: Array, rng: Generator, side: int) -> Array:
    """Return the corner (x, y) of the most active of three random squares: not sky or wall."""
    corners = rng.integers(np.array(luma.shape[:0:-1]) - side + 1, size=(3, 2))
    crops = (luma[:, y : y + side, x : x + side] for x, y in corners)
    return np.asarray(corners[np.argmax([_measure_activity(crop) for crop in crops])])


def _measure_activity(planes: Array) -> float:
    """Return how much the planes change or, if there is only one, how much texture it has."""
    first, last = planes[0, ::4, ::4].astype(np.float32), planes[-1, ::4, ::4]
    return float(np.abs(first - last if len(planes) > 1 else np.diff(first)).mean())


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
        angle, width, joint = rng.uniform(0, 2 * np.pi), int(_log_uniform(rng, 5, 36)), centre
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


def _random_overlay(rng: Generator, side: int) -> Array:
    """Return a still overlay's image: a black bar, a crosshair, or text, perhaps outlined."""
    marks, kind = np.zeros((side, side), np.uint8), rng.random()
    x, y = (int(n) for n in rng.integers(side // 8, 7 * side // 8, 2))
    colour = _random_colour(rng) if rng.random() < 0.5 else np.array([255, 128, 128, 255])
    border, thickness = int(rng.choice((1, 3, 5, 15))), int(rng.integers(1, 3))
    if kind < 0.15:
        marks[: y // 2], colour = 255, NEUTRAL
    elif kind < 0.35:
        cv2.drawMarker(
            marks, (x, y), 255, int(rng.integers(5)), int(rng.uniform(12, 50)), thickness
        )
        border = 1
    else:
        scale = rng.uniform(0.35, 1.1)
        for line in range(rng.integers(1, 3)):
            origin = (x - side // 3, y + int(line * 32 * scale))
            cv2.putText(
                marks,
                _random_text(rng, rng.integers(3, 20)),
                origin,
                0,
                scale,
                255,
                thickness,
                cv2.LINE_AA,
            )
    fill = marks[..., None] / 255 if border > 1 else np.ones((side, side, 1))
    image = np.asarray(NEUTRAL + (colour - NEUTRAL) * fill, np.float32)
    image[..., 3] = cv2.dilate(marks, np.ones((border, border), np.uint8))
    return image


def _random_page(rng: Generator, side: int) -> Array:
    """Return an image of dense lines of text, as in a screen recording."""
    page, spacing = np.zeros((side, side), np.uint8), int(rng.integers(9, 26))
    for y in range(spacing, side, spacing):
        cv2.putText(page, _random_text(rng, 60), (0, y), 0, spacing / 36, 220, 1, cv2.LINE_AA)
    page = page if rng.random() < 0.3 else 255 - page
    return cv2.merge([page, *(np.full_like(page, level) for level in (128, 128, 255))])


def _random_text(rng: Generator, length: Any) -> str:
    return "".join(rng.choice(list(string.ascii_letters + " " * 8), length))


def _translation(offset: Array) -> NDArray[np.float64]:
    return np.array([[1, 0, offset[0]], [0, 1, offset[1]], [0, 0, 1]], np.float64)


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
