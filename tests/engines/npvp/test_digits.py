"""The bundled model, on strokes that it has not seen."""

import cv2
import numpy as np

import anytween


def digit(corners):
    frames = np.zeros((len(corners), 64, 64, 1), np.uint8)
    for frame, (x, y) in zip(frames, corners, strict=True):
        cv2.ellipse(frame, (x + 16, y + 16), (6, 10), 15, 0, 360, 255, 2, cv2.LINE_AA)
    return frames


def across(frames):
    """Each frame's centre of brightness, from left to right."""
    columns = frames.sum((1, 3), dtype=float)
    return columns @ np.arange(64) / columns.sum(1)


def test_it_fills_a_gap_better_than_holding():
    frames, shown = digit([(2 * t, 5 + t) for t in range(15)]), [*range(5), *range(10, 15)]
    made = anytween.synthesize(frames[shown], shown, range(5, 10), model="digits")
    assert cv2.PSNR(made, frames[5:10]) > cv2.PSNR(frames[[4, 4, 4, 10, 10]], frames[5:10]) + 3


def test_fractional_times_lie_in_between():
    frames = digit([(3 * t, 12) for t in range(10)])
    made = anytween.synthesize(frames, range(10), [4, 4.25, 4.5, 4.75, 5], model="digits")
    assert (np.diff(across(made)) > 0.1).all()


def test_samples_part_after_a_bounce():
    frames = digit([(10 + 3 * t, 12) for t in range(5)])  # it meets the wall at time 8
    samples = [anytween.synthesize(frames, range(5), range(5, 15), "digits", n) for n in range(6)]
    spread = np.std(samples, axis=0).mean((1, 2, 3))
    assert spread[4:].mean() > 1.5 * spread[0]
