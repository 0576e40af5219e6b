"""Random outlines for generated takes."""

import string

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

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
