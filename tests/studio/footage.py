"""Small clips of a generated scene."""

import numpy as np

import anytween
from anytween.data.synthetic import render_meadow


def pictures(count=10):
    return np.array([render_meadow(number / 24, (96, 64)) for number in range(count)])


def clip(path, frames=None, **options):
    stack = path.with_name("stack-to-convert.npy")
    np.save(stack, pictures() if frames is None else frames)
    anytween.open(stack).save(path, **options)
    stack.unlink()
    return path


def decoded(path):
    """Every sample of every frame, a row for each frame."""
    frames = anytween.open(path).sources[0].frames(lambda note: None)
    return np.array([np.concatenate([p.ravel() for p in one.frame.planes]) for one in frames])
