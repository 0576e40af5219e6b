"""LPIPS of forecasts from the two ends of each clip, beside holding a frame.

    python benchmarks/forecasts.py FOLDER

Each clip's frames 4-8 are forecast from 0-3, and its frames 16-20 from 21-24. For windows spread
over the footage, and for pictures, use `anytween eval FOLDER --tasks 4:5,0+4:5 -o PAGE`.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from seams import read

import anytween
from anytween.evaluation.metrics import Lpips
from anytween.evaluation.scoring import score_predictions

TASKS = {
    "future": ([0, 1, 2, 3], [4, 5, 6, 7, 8]),
    "past": ([24, 23, 22, 21], [20, 19, 18, 17, 16]),
}


def main():
    parser = argparse.ArgumentParser(description="Measure forecasts by LPIPS.")
    parser.add_argument("folder", type=Path)
    folder, cpu = parser.parse_args().folder, torch.device("cpu")
    lpips = {"lpips": Lpips(cpu)}
    for task, (shown, hidden) in TASKS.items():
        rows = []
        for frames in map(read, sorted(folder.glob("*.mp4"))):
            made, held = anytween.synthesize(frames[shown], shown, hidden), frames[shown[-1]]
            for step in (0, 2, 4):
                rows += [
                    *score_predictions(
                        [made[step], held], frames[hidden[step]], (0, 255), lpips, cpu
                    )
                ]
        print("{}, steps 1, 3 and 5: anytween {:.3f}, hold {:.3f}".format(task, *np.mean(rows, 0)))


if __name__ == "__main__":
    main()
