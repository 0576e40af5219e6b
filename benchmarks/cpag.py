"""The CPAG paper's Table 1 and its three studies, rerun on the bundled sparks model.

    python benchmarks/cpag.py FOLDER [--seeds 50] [--pairs 1]

It prints the tables of docs/cpag-results.md, and leaves its figure, pages and JSON in FOLDER.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

import anytween
from anytween.evaluation.report import plot_by_horizon
from anytween.evaluation.results import METRICS

DEFAULT = "clean"
PLAIN = "flicker,start,end,seam,middle,motion,direction,drift,evaluations"
BOUNDS = ("loop:34", "two-bound:34")


def run(folder, seeds, name, **options):
    """Every run has the same seed, and so the same bounds and the same noise."""
    files = {"json": folder / f"{name}.json", "output": folder / name, "overwrite": True}
    return anytween.evaluate(model="sparks", windows=seeds, device="cpu", **files, **options)


def each(task, method, metric):
    return np.array([video.means[method][metric] for video in task.windows], float)


def spread(figures, metric):
    """The mean and its standard error."""
    known, digits = figures[np.isfinite(figures)], METRICS[metric].decimals
    return f"{known.mean():.{digits}f} ± {known.std(ddof=1) / len(known) ** 0.5:.{digits}f}"


def cell(task, method, metric):
    figure = task.means[method][metric]
    if figure is None:
        return "-"
    if metric in ("seam", "direction", "motion"):
        return spread(each(task, method, metric), metric)
    return f"{figure:.{METRICS[metric].decimals}f}"


def show(title, headings, rows):
    print(f"\n{title}\n")
    for row in headings, ["---"] * len(headings), *rows:
        print(f"| {' | '.join(row)} |", flush=True)


def table(title, entries, metrics):
    """`entries` are a row's name, its task and its method."""
    rows = [[name, *(cell(task, method, m) for m in metrics)] for name, task, method in entries]
    show(title, ["", *(METRICS[metric].label for metric in metrics)], rows)


def methods(task, suffix=""):
    return [(method + suffix, task, method) for method in task.means]


def main():
    parser = argparse.ArgumentParser(description="Rerun the CPAG paper's experiments.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("--pairs", type=int, default=1, help="that image networks see of a gap")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    study = partial(run, given.folder, given.seeds)

    first = study("table1", samplers=f"trf,vibid,fifo,cpag,{DEFAULT}", pairs=given.pairs)
    loop, bridge = tasks = [first.tasks[name] for name in BOUNDS]
    networked = [name for name, s in first.metrics.items() if s.network and not s.unavailable]
    for name, task in zip(BOUNDS, tasks, strict=True):
        columns = ["flicker", *networked, "start", "end", "seam", "middle", "evaluations"]
        table(f"Table 1, {name}", methods(task), columns)
    print("", *first.footnotes(), *first.notes, sep="\n")
    both = methods(loop, ", loop") + methods(bridge, ", two bounds")
    table("Irreversible motion", both, ["direction", "motion"])

    lengths = study("length", tasks="loop:4,loop:84", samplers="cpag", metrics=PLAIN).tasks
    ordered = {20: lengths["loop:4"], 50: loop, 100: lengths["loop:84"]}
    entries = [(f"{frames} frames", task, "cpag") for frames, task in ordered.items()]
    table("Length", entries, ["drift", "seam", "middle", "motion", "direction", "evaluations"])

    ablated = study("gap", tasks=BOUNDS[0], samplers="naive,cpag-unmixed", metrics=PLAIN)
    entries = [*methods(ablated.tasks[BOUNDS[0]]), ("cpag", loop, "cpag")]
    table("Context gap", entries, ["flicker", "middle", "seam", "motion", "direction"])

    curves = {method: task.curves[method] for method, task, _ in entries}
    (given.folder / "cpag-steps.svg").write_bytes(plot_by_horizon(replace(loop, curves=curves)))

    paired = [m for m in loop.means["cpag"] if np.isfinite(each(loop, "cpag", m)).any()]
    rows = [
        [METRICS[m].label, *(spread(each(t, DEFAULT, m) - each(t, "cpag", m), m) for t in tasks)]
        for m in paired
    ]
    show(f"{DEFAULT} less cpag, on the same bounds", ["", *BOUNDS], rows)
    seam, fifo = (loop.means[method]["seam"] for method in ("cpag", "fifo"))
    share = loop.means[DEFAULT]["evaluations"] / loop.means["cpag"]["evaluations"]
    print(f"\nA CPAG loop's seam is {seam:.2f} ordinary steps, and {seam / fifo:.2f} of FIFO's.")
    print(f"{DEFAULT} takes {share:.2f} of cpag's evaluations.")
    print(f"This took {time.process_time() / 60:.1f} minutes of CPU.")


if __name__ == "__main__":
    main()
