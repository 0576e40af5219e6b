"""PSNR and LPIPS of forecasts from the two ends of each clip, beside holding a frame.

    python benchmarks/forecasts.py FOLDER [--model MODEL]

Each clip's frames 4-8 are forecast from 0-3, and its frames 16-20 from 21-24. For windows spread
over the footage, and for pictures, use `anytween eval FOLDER --tasks 4:5,0+4:5 -o PAGE`.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from seams import read

import anytween
from anytween.evaluation.metrics import PIXEL_METRICS, Lpips
from anytween.evaluation.scoring import score_predictions

TASKS = {
    "future": ([0, 1, 2, 3], [4, 5, 6, 7, 8]),
    "past": ([24, 23, 22, 21], [20, 19, 18, 17, 16]),
}


def main():
    parser = argparse.ArgumentParser(description="Measure forecasts by PSNR and LPIPS.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="default")
    args, cpu = parser.parse_args(), torch.device("cpu")
    metrics = {"psnr": PIXEL_METRICS["psnr"], "lpips": Lpips(cpu)}
    for task, (shown, hidden) in TASKS.items():
        rows = []
        for frames in map(read, sorted(args.folder.glob("*.mp4"))):
            made = anytween.synthesize(frames[shown], shown, hidden, args.model)
            for step in (0, 2, 4):
                pair, truth = [made[step], frames[shown[-1]]], frames[hidden[step]]
                rows.append(score_predictions(pair, truth, (0, 255), metrics, cpu))
        for name, (ours, held) in zip(metrics, np.mean(rows, 0), strict=True):
            print(f"{task}, steps 1, 3 and 5, {name}: anytween {ours:.3f}, hold {held:.3f}")


if __name__ == "__main__":
    main()
