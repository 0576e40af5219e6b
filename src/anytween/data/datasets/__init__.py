"""The benchmark datasets of the NPVP paper, read as they are distributed and prepared as there."""

from collections.abc import Callable, Sequence
from pathlib import Path

from anytween.data.datasets.bair import bair
from anytween.data.datasets.driving import cityscapes, kitti
from anytween.data.datasets.kth import kth
from anytween.data.datasets.smmnist import moving_digits
from anytween.data.shot import SPLITS, Shot, Split
from anytween.errors import InputError, OptionError

DATASETS: dict[str, Callable[[Path, Split], Sequence[Shot]]] = {
    "kth": kth,
    "smmnist": moving_digits,
    "bair": bair,
    "kitti": kitti,
    "cityscapes": cityscapes,
}


def dataset_root(footage: Sequence[Path]) -> Path:
    if len(footage) != 1:
        raise OptionError("--dataset takes one folder, the dataset's own")
    return footage[0]


def read_dataset(name: str, root: Path, split: Split) -> Sequence[Shot]:
    """One split's shots, of 8 bits. Their frames are read only when they are asked for."""
    if name not in DATASETS:
        raise OptionError(f"unknown dataset {name!r}; use one of: {', '.join(DATASETS)}")
    if split not in SPLITS:
        raise OptionError(f"unknown split {split!r}; use one of: {', '.join(SPLITS)}")
    if not root.is_dir():
        raise InputError(f"{root} is not a folder; give the one that holds {name}")
    try:
        return DATASETS[name](root, split)
    except OSError as error:
        raise InputError(f"cannot read {error.filename or root}: {error.strerror}") from error
