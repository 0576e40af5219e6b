"""NPVP-S at the paper's size on KTH 10 to 20, batch 1, in units of one 2048x2048 fp32 product.

    python benchmarks/npvp_speed.py [--threads 2]

The weights are random, which costs the same. Each figure is the median of five runs.
"""

import argparse
import statistics
import time
from unittest.mock import patch

import numpy as np
import torch

from anytween.engines.devices import choose_compute_dtype
from anytween.engines.normalization import ValueScale
from anytween.engines.npvp import engine
from anytween.engines.npvp.config import PAPER_PRESETS
from anytween.engines.npvp.model import NpvpModel
from anytween.frame import Frame


def seconds(work):
    runs = []
    for _ in range(6):
        start = time.perf_counter()
        work()
        runs.append(time.perf_counter() - start)
    return statistics.median(runs[1:])


def forecast(dtype):
    settings = PAPER_PRESETS["kth"].make_config(ValueScale([0], [1]), (64, 64))
    weights = NpvpModel(settings.dimensions).state_dict()
    with patch.object(engine, "choose_compute_dtype", lambda _: dtype):
        model = engine.NpvpEngine(settings.to_dict(), weights, torch.device("cpu"))
    pictures = np.random.default_rng(0).integers(0, 256, (10, 64, 64), np.uint8)
    context = [Frame.from_array(picture) for picture in pictures]
    return lambda: list(model.synthesize(context, range(10), range(10, 30), 0))


def main():
    parser = argparse.ArgumentParser(description="Time NPVP at the paper's size.")
    parser.add_argument("--threads", type=int, default=2)
    torch.set_num_threads(parser.parse_args().threads)
    square = torch.randn(2048, 2048)
    for dtype in dict.fromkeys([choose_compute_dtype(torch.device("cpu")), torch.float32]):
        taken, unit = seconds(forecast(dtype)), seconds(lambda: square @ square)
        print(f"{dtype}: {taken:.2f} s, or {taken / unit:.1f} products of {unit:.3f} s")


if __name__ == "__main__":
    main()
