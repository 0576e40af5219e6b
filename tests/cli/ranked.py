"""Runs commands, one after another, in one of torchrun's processes or alone.

What each printed, and its status, go to results-RANK.json. Networks are stand-ins.
"""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import torch

from anytween import ModelError
from anytween.cli import main
from anytween.engines import loading
from anytween.evaluation import generation_features, metrics, sampler_benchmark
from tests.jobs.fakes import Blender

LOAD = loading.load_engine


class PickyEngine(Blender):
    def synthesize(self, context, times, at, seed):
        if context[0].size[0] == 40:
            raise ModelError("this clip is too narrow")
        return super().synthesize(context, times, at, seed)


class FrameMeans:
    def embed(self, video, data_range):
        return np.mean(video, axis=(1, 2, 3))[:9]


STAND_INS = [
    (
        loading,
        "load_engine",
        lambda options, *rest: (
            PickyEngine() if options.model == "default" else LOAD(options, *rest)
        ),
    ),
    (metrics, "I3d", lambda *_: FrameMeans()),
    (generation_features, "Inception", lambda *_: partial(torch.mean, dim=(2, 3))),
    (sampler_benchmark, "WINDOWS_PER_VIDEO", 10**6),  # one video in each batch
]


def run_command(line):
    with redirect_stdout(io.StringIO()) as text, redirect_stderr(io.StringIO()) as errors:
        try:
            main(line.split())
        except SystemExit as stop:
            return [stop.code, text.getvalue(), errors.getvalue()]


if __name__ == "__main__":
    for stand_in in STAND_INS:
        setattr(*stand_in)
    results = {line: run_command(line) for line in sys.argv[1:]}
    Path(f"results-{os.environ['RANK']}.json").write_text(json.dumps(results))
