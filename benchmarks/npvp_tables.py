"""Tables 6, 7 and 9 of the NPVP paper, with the guided model on real radar.

    python benchmarks/npvp_tables.py TRAIN_FOLDER TEST_FOLDER WORK_FOLDER [--steps 1500]

Each row is trained for the same number of steps, and scored on the test events as an ensemble of
four. A rerun keeps the models that WORK_FOLDER has, and resumes one that was stopped.
"""

import argparse
from functools import cache
from pathlib import Path

import anytween

BETWEEN, FUTURE, TWICE = "3+3:5", "6:10", "6:10@2x"
METRICS = ("crps", "rmse", "detail")
SAMPLES, WINDOWS = 4, 24
MODELS = {
    "1: times as they are, and no pixel loss": {"ablation": "1"},
    "2: with Fourier features": {"ablation": "2"},
    "3: with the pixels' loss": {"ablation": "3"},
    "4: with a deeper decoder": {"ablation": "4"},
    "NPVP-D: with the context encoder": {"ablation": "npvp-d"},
    "NPVP-S, unified": {},
    "NPVP-S for interpolation": {"task": BETWEEN},
    "NPVP-S for the future": {"task": FUTURE},
    "NPVP-S at half the rate": {"stride": 2},
}
NAMES = list(MODELS)
TABLES = {
    "Table 9": (NAMES[:6], (BETWEEN, FUTURE)),
    "Table 6": (NAMES[5:8], (BETWEEN, FUTURE)),
    "Table 7": (NAMES[5::3], (TWICE,)),
}


def main():
    parser = argparse.ArgumentParser(description="Rerun NPVP's tables on radar.")
    for name in "train", "test", "work":
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=1500)
    args = parser.parse_args()
    args.work.mkdir(exist_ok=True)

    @cache
    def scores(name, tasks):
        model = args.work / f"model-{NAMES.index(name)}"
        if not model.exists():
            anytween.train(args.train, model, preset="radar", steps=args.steps, **MODELS[name])
        found = anytween.evaluate(
            args.test, model, tasks=tasks, metrics=METRICS, windows=WINDOWS, samples=SAMPLES
        )
        return [found.tasks[task].means for task in tasks]

    def show(label, means, method):
        cells = (f"{each[method][metric]:.3f}" for each in means for metric in METRICS)
        print(f"| {label} | {' | '.join(cells)} |", flush=True)

    for title, (names, tasks) in TABLES.items():
        heads = " | ".join(f"{task} CRPS | RMSE | Detail" for task in tasks)
        print(f"\n| {title} | {heads} |\n|---|{'--:|' * len(METRICS) * len(tasks)}")
        for name in names:
            show(name, scores(name, tasks), "model")
        show("`default`", scores(names[-1], tasks), "default")
        show("A held frame", scores(names[-1], tasks), "hold")


if __name__ == "__main__":
    main()
