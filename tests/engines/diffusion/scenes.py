"""Small clips whose motion is known, for the footage model."""

import cv2
import numpy as np

WIDTH, HEIGHT = 96, 64


def texture(seed, height=HEIGHT, width=WIDTH, sigma=1.5):
    noise = cv2.GaussianBlur(
        np.random.default_rng(seed).normal(size=(height, width)), (0, 0), sigma
    )
    return noise / noise.std()


def stream(count, seed=0):
    """A still bank on the left, and on the right water that falls two pixels a frame and churns."""
    frames, water = [], texture(seed)
    for index in range(count):
        water = 0.9 * np.roll(water, 2, 0) + 0.436 * texture((seed, index))
        frame = texture(99)
        frame[:, WIDTH // 2 :] = water[:, WIDTH // 2 :]
        frames.append(frame)
    return (128 + 30 * np.array(frames)).clip(0, 255).astype(np.uint8)


def walker(count):
    """A large patterned block that crosses a still scene once."""
    frames = np.tile(128 + 10 * texture(1), (count, 1, 1))
    for index, frame in enumerate(frames):
        left = 2 + index * 66 // count
        frame[16:48, left : left + 24] = 128 + 70 * texture(2, 32, 24)
    return frames.clip(0, 255).astype(np.uint8)


def shake(frames, seed=0):
    """The frames as a hand-held camera sees them, and its offsets across and down."""
    offsets = np.random.default_rng(seed).integers(-2, 3, (len(frames), 2))
    moved = [np.roll(f, (y, x), (0, 1)) for f, (x, y) in zip(frames, offsets, strict=True)]
    return np.array(moved), offsets


def steps(frames):
    return abs(np.diff(np.asarray(frames, float), axis=0)).mean((1, 2))
