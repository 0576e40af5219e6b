"""A trial as one small animation: the truth and each method, side by side."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image, ImageOps

from anytween.evaluation.pictures import Extent, Picture, unit
from anytween.evaluation.trials import Trial

WIDEST, TALLEST = 256, 256  # pixels of one panel
SAMPLES = 2  # of the model's, which is enough to see whether they differ
MARK, MILLISECONDS = "#e5322d", 250
Pictures = dict[int, Picture]  # by time


@dataclass(frozen=True)
class Comparison:
    task: str
    clip: str
    first_frame: int
    panels: list[str]
    webp: bytes


def compare(trial: Trial) -> Comparison:
    """Made frames get a red border, as in the paper's figures."""
    panels: dict[str, Pictures] = {"truth": {}}
    for method, samples in trial.made.items():
        for number, sample in enumerate(samples[:SAMPLES], 1):
            name = f"{method}, sample {number}" if len(samples) > 1 else method
            panels[name] = dict(zip(trial.hidden, sample, strict=True))
    known = {place: trial.pictures[place] for place in sorted(trial.shown + trial.hidden)}
    webp = side_by_side(known, list(panels.values()), trial.subject.extent, MILLISECONDS)
    task, clip = str(trial.window.task), trial.subject.name
    return Comparison(task, clip, trial.first_frame, list(panels), webp)


def side_by_side(known: Pictures, panels: Sequence[Pictures], extent: Extent, ms: int) -> bytes:
    """Each panel shows its own pictures, marked, and the known ones at other times."""
    strips = []
    for place in sorted(set(known).union(*panels)):
        row = [_panel((known | made)[place], extent, place in made) for made in panels]
        strips.append(Image.fromarray(np.hstack(row)))
    file = io.BytesIO()
    strips[0].save(file, "webp", append_images=strips[1:], duration=ms, quality=90)
    return file.getvalue()


def _panel(picture: Picture, extent: Extent, made: bool) -> Picture:
    values = unit(picture, extent).clip(0, 1)
    values = values if values.shape[2] == 3 else values.mean(2)
    height, width = values.shape[:2]
    scale = min(WIDEST / width, TALLEST / height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    values = cv2.resize(values, size, interpolation=cv2.INTER_AREA)
    image = Image.fromarray(np.rint(255 * values).astype(np.uint8)).convert("RGB")
    return np.asarray(
        ImageOps.expand(ImageOps.expand(image, 2, MARK if made else "white"), 2, "white")
    )
