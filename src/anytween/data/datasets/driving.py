"""KITTI raw and Cityscapes: colour frames from a moving car, at 128 pixels."""

import re
from itertools import groupby
from pathlib import Path

from anytween.data.datasets.images import ImageShot
from anytween.data.datasets.layout import found, lacking
from anytween.data.shot import Split
from anytween.errors import InputError

SIDE = 128
HELD_OUT = {"val": range(2), "test": range(10, 14)}  # KITTI's drives, by their place in name order


def kitti(root: Path, split: Split) -> list[ImageShot]:
    """One shot for each drive, from the left colour camera."""
    drives = found(root, "*_drive_*_sync/image_02/data")
    if not drives:
        raise lacking(root, "KITTI", "<date>/<date>_drive_NNNN_sync/image_02/data")
    shots = [
        ImageShot(sorted(drive.glob("[0-9]*.png")), SIDE)
        for place, drive in enumerate(drives)
        if split == next((name for name, places in HELD_OUT.items() if place in places), "train")
    ]
    if not shots:
        raise InputError(
            f"{root} has too few drives ({len(drives)}) for KITTI's {split} split:"
            " in name order, drives 0-1 validate, 10-13 test and the rest train"
        )
    return shots


def cityscapes(root: Path, split: Split) -> list[ImageShot]:
    """One shot for each run of consecutive frame numbers in a sequence."""
    numbered = [
        (name[1], int(name[2]), file)
        for file in found(root, f"{split}/*/*_leftImg8bit.png")
        if (name := re.fullmatch(r"(\w[\w-]*_[0-9]+)_([0-9]+)_leftImg8bit", file.stem))
    ]
    runs = groupby(enumerate(numbered), lambda entry: (entry[1][0], entry[1][1] - entry[0]))
    shots = [ImageShot([file for _, (*_, file) in run], SIDE) for _, run in runs]
    if max(map(len, shots), default=0) < 2:  # the stills of leftImg8bit have the same layout
        wanted = f"run of {split}/<city>/<city>_<sequence>_<frame>_leftImg8bit.png"
        raise lacking(root, "Cityscapes' leftImg8bit_sequence", wanted)
    return shots
