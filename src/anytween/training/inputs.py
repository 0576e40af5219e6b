"""What every engine's setup starts from: the user's options, and the footage, once checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from anytween.conversion import SizeSpec
from anytween.data.datasets import get_dataset_root, read_dataset
from anytween.data.shots import Shot, draw_clip, frame_to_image
from anytween.data.splits import Splits, split_footage
from anytween.data.synthetic import list_spark_shots
from anytween.engines.normalization import ValueScale, check_channels
from anytween.engines.recipe import DrawClip, Recipe
from anytween.errors import InputError, OptionError, format_option
from anytween.frame import Frame
from anytween.progress import Note

BaseConfig = dict[str, Any] | None  # the config.json of the model to fine-tune, if there is one

SPARKS = Path("sparks")  # as footage, it means the generated scene unless there is such a file


@dataclass(frozen=True)
class TrainOptions:
    """The arguments of `anytween.train` that decide what is learned, parsed."""

    footage: Sequence[Path]
    engine: str | None
    start: str | Path | None
    dataset: str | None
    size: SizeSpec | None
    stride: int
    preset: str | None
    task: str | None
    ablation: str | None
    budget: float  # seconds
    seed: int
    stopped: BaseConfig = None  # the config.json of the stopped run that this one resumes

    @property
    def is_sparks(self) -> bool:
        return list(self.footage) == [SPARKS] and not (self.dataset or SPARKS.exists())

    def list_resume_options(self) -> dict[str, str]:
        """Return the options that must match on resume, as text. Files may move, so go by name."""
        values = {
            "footage": sorted(path.resolve().name for path in self.footage),
            "start": [Path(self.start).resolve().name] if self.start else [],
        }
        for keyword in "dataset", "size", "stride", "preset", "task", "ablation", "seed":
            values[keyword] = getattr(self, keyword)
        return {keyword: str(value) for keyword, value in values.items()}

    def refuse(self, *keywords: str, conflict: str) -> None:
        """Raise OptionError if any of these options is set, since it clashes with `conflict`."""
        for keyword in keywords:
            if getattr(self, keyword) is not None:
                raise OptionError(f"{format_option(keyword)} does not go with {conflict}")


@dataclass(frozen=True)
class TrainingSetup:
    """A recipe that is ready to run, and what to validate its model on."""

    recipe: Recipe
    val_shots: Sequence[Shot]
    val_tasks: Sequence[str]  # in the notation of `anytween eval`, such as "2+2:5"


def load_splits(options: TrainOptions, note: Note) -> Splits:
    """Load the sparks scene, the user's footage or a dataset, with all of its channels."""
    if options.is_sparks:
        options.refuse("size", conflict="the generated scene, which has its own size")
        return Splits(list_spark_shots("train"), list_spark_shots("val"))
    if options.dataset is None:
        preprocess = partial(frame_to_image, size=options.size)
        return split_footage(options.footage, preprocess, options.seed, note, options.stride)
    options.refuse("size", conflict=f"{format_option('dataset')}, which has its own size")
    name, root = options.dataset, get_dataset_root(options.footage)
    splits = Splits(read_dataset(name, root, "train"), read_dataset(name, root, "val"))
    if not splits.train:
        raise InputError(f"{root} has none of the training clips of {name}")
    return splits


def check_clip_length(splits: Splits, options: TrainOptions, needed: int) -> int:
    """Return the most frames that a training clip can have. Raise InputError below `needed`."""
    # A dataset's shots can be too many to measure, and are of similar lengths.
    longest = max(map(len, splits.sample_shots() if options.dataset else splits.train))
    available = (longest - 1) // options.stride + 1
    if available < needed:
        at_stride = f" at {format_option('stride', options.stride)}" if options.stride > 1 else ""
        raise InputError(
            f"training needs {needed} frames in a row{at_stride},"
            f" and the most outside the held-out part is {available}"
        )
    return available


def sample_frames(splits: Splits) -> list[Frame]:
    """Return frames from all over the training shots, to measure their size and range."""
    shots = splits.sample_shots()
    step = len(shots) // 2 + 4
    return [Frame.from_array(s[n : n + 1][0]) for s in shots for n in range(0, len(s), step)]


def check_base_channels(frames: Sequence[Frame], channels: int) -> None:
    """Raise ModelError if a base model with that many channels cannot learn from these frames."""
    for frame in frames:
        check_channels(frame, channels, f"leave out {format_option('start')}")


def make_clip_sampler(splits: Splits, stride: int, scale: ValueScale) -> DrawClip:
    """Return the function with which a recipe draws random clips, normalised by `scale`."""
    return lambda rng, count, size: scale.normalize(
        draw_clip(splits.train, stride, rng, count, size)
    )
