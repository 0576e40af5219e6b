"""LPIPS of five forecast frames, beside holding a frame, with a picture of the results.

    pip install --no-deps lpips
    python benchmarks/forecasts.py FOLDER [--sheet FILE.png]

LPIPS here is the lpips package's VGG heads over the weights of timm/vgg16.tv_in1k. Each clip's
frames 4-8 are forecast from 0-3, and its frames 16-20 from 21-24.
"""

import argparse
from importlib.metadata import distribution
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from seams import read

import anytween

BLOCKS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))  # VGG-16's convolutions
MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TASKS = {
    "future": ([0, 1, 2, 3], [4, 5, 6, 7, 8]),
    "past": ([24, 23, 22, 21], [20, 19, 18, 17, 16]),
}


class Lpips:
    def __init__(self):
        self.vgg = load_file(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors"))
        heads = torch.load(distribution("lpips").locate_file("lpips/weights/v0.1/vgg.pth"), "cpu")
        self.heads = [heads[f"lin{block}.model.1.weight"] for block in range(len(BLOCKS))]

    def features(self, frame):
        x = torch.from_numpy((frame / 255 - MEAN) / SPREAD).float()[None].permute(0, 3, 1, 2)
        found = []
        for block in BLOCKS:
            x = F.max_pool2d(x, 2) if found else x
            for layer in block:
                weight, bias = (self.vgg[f"features.{layer}.{part}"] for part in ("weight", "bias"))
                x = F.conv2d(x, weight, bias, padding=1).relu_()
            found.append(x * (x.square().sum(1, keepdim=True) + 1e-20).rsqrt())
        return found

    def distance(self, first, second):
        layers = zip(first, second, self.heads, strict=True)
        return sum(float(F.conv2d((a - b).square_(), head).mean()) for a, b, head in layers)


def main():
    parser = argparse.ArgumentParser(description="Measure forecasts by LPIPS.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sheet", help="write each future's frames 1, 3 and 5, and the true 5")
    args = parser.parse_args()
    lpips, strips = Lpips(), []
    for task, (shown, hidden) in TASKS.items():
        rows = []
        for path in sorted(args.folder.glob("*.mp4")):
            frames = read(path)
            made = anytween.synthesize(frames[shown], shown, hidden)
            held = lpips.features(frames[shown[-1]])
            for step in (0, 2, 4):
                truth, ours = map(lpips.features, (frames[hidden[step]], made[step]))
                rows.append([lpips.distance(ours, truth), lpips.distance(held, truth)])
            if task == "future":
                row = (*made[::2], frames[hidden[-1]])
                strips.append(np.hstack([cv2.resize(frame, (640, 360)) for frame in row]))
        print("{}, steps 1, 3 and 5: anytween {:.3f}, hold {:.3f}".format(task, *np.mean(rows, 0)))
    if args.sheet:
        cv2.imwrite(args.sheet, np.vstack(strips)[..., ::-1])


if __name__ == "__main__":
    main()
