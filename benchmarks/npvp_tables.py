"""Tables 6, 7 and 9 of the NPVP paper in miniature: the small model on SM-MNIST.

    python benchmarks/npvp_tables.py MNIST_FOLDER WORK_FOLDER [--budget 3m] [--windows 128]

Each row is trained for the budget and scored on test digits, one sample. A rerun keeps the models
that WORK_FOLDER has.
"""

import argparse
from functools import cache
from pathlib import Path

import anytween

BETWEEN, FUTURE, TWICE = "5+5:5", "5:10", "5:10@2x"
METRICS = ("psnr", "ssim", "brightness")
MODELS = {
    "1: coordinates as they are, features' loss": {"ablation": "1"},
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
    "Table 6": (NAMES[5:8], (BETWEEN, FUTURE)),
    "Table 7": (NAMES[8:], (TWICE,)),
    "Table 9": (NAMES[:6], (BETWEEN, FUTURE)),
}


def main():
    parser = argparse.ArgumentParser(description="Rerun NPVP's tables in miniature.")
    parser.add_argument("mnist", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--budget", default="3m")
    parser.add_argument("--windows", type=int, default=128)
    args = parser.parse_args()
    args.work.mkdir(exist_ok=True)

    @cache
    def scores(name, tasks):
        model = args.work / f"model-{NAMES.index(name)}"
        if not model.exists():
            anytween.train(
                args.mnist,
                model,
                dataset="smmnist",
                preset="small",
                budget=args.budget,
                **MODELS[name],
            )
        found = anytween.evaluate(
            args.mnist, model, dataset="smmnist", tasks=tasks, metrics=METRICS, windows=args.windows
        )
        return [found.tasks[task].means for task in tasks]

    def show(label, means, method):
        cells = ("{psnr:.2f} | {ssim:.3f} | {brightness:.2f}".format(**m[method]) for m in means)
        print(f"| {label} | {' | '.join(cells)} |", flush=True)

    for title, (names, tasks) in TABLES.items():
        heads = " | ".join(f"{task} PSNR | SSIM | Brightness" for task in tasks)
        print(f"\n| {title} | {heads} |\n|---|{'--:|' * len(METRICS) * len(tasks)}")
        for name in names:
            show(name, scores(name, tasks), "model")
        show("A held frame", scores(names[-1], tasks), "hold")
        show("An all-black frame", scores(names[-1], tasks), "black")


if __name__ == "__main__":
    main()
