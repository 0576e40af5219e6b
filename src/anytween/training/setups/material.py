"""The footage that the options name, and the clips that a recipe draws from it."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from anytween.data.clips import draw_clip
from anytween.data.datasets import dataset_root
from anytween.data.footage import picture
from anytween.data.material import Material, Prepare, from_dataset, from_footage, from_scene
from anytween.engines.recipe import DrawClip
from anytween.engines.tensors import Scale, check_channels
from anytween.errors import InputError
from anytween.frame import Frame
from anytween.timeline import Note
from anytween.training.setups.contract import Options


def footage_for(options: Options, prepare: Prepare, note: Note) -> Material:
    rng = np.random.default_rng(options.seed)
    return from_footage(options.footage, prepare, rng, note, options.stride)


def material_for(options: Options, note: Note) -> Material:
    if options.scene:
        options.refuse("the generated scene, which has its own size", "size")
        return from_scene()
    if options.dataset is None:
        return footage_for(options, partial(picture, size=options.size), note)
    options.refuse("--dataset, which has its own size", "size")
    return from_dataset(options.dataset, dataset_root(options.footage))


def in_a_row(material: Material, options: Options, needed: int) -> int:
    """The most frames that a clip can have."""
    # Datasets have clips of the length that they are known for. Other footage may be short.
    longest = max(map(len, material.sample() if options.dataset else material.shots))
    available = (longest - 1) // options.stride + 1
    if available < needed:
        apart = f" at --stride {options.stride}" * (options.stride > 1)
        raise InputError(
            f"training needs {needed} frames in a row{apart},"
            f" and the most outside the held-out part is {available}"
        )
    return available


def sample_of(material: Material) -> list[Frame]:
    """Frames from all over the material."""
    shots = material.sample()
    places = [(shot, n) for shot in shots for n in range(0, len(shot), len(shots) // 2 + 4)]
    return [Frame.from_array(shot[n : n + 1][0]) for shot, n in places]


def check_fit(frames: Sequence[Frame], channels: int) -> None:
    """Refuse footage that a model with that many channels cannot go on learning from."""
    for frame in frames:
        check_channels(frame, channels, "leave out --from")


def clips_of(material: Material, stride: int, scale: Scale) -> DrawClip:
    return lambda *wanted: scale.inward(draw_clip(material.shots, stride, *wanted))
