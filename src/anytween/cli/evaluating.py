"""The command that scores a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import anytween
from anytween.api.evaluation import PAGE, HeldOut
from anytween.cli import display, options
from anytween.data.datasets import DATASETS
from anytween.evaluation.metrics import METRICS

_TASKS = (
    "Frames shown:hidden. 5+5:5 between, 5:10 future, 0+5:10 past, 5r:10 at random,"
    " 2:8@2x at twice the rate, 1-5:10 for each count."
)


def evaluate(
    footage: Annotated[list[Path], Argument(help="Clips, or folders of clips or of triplets.")],
    dataset: Annotated[
        str | None, Option(metavar="NAME", help=f"The folder is one of: {', '.join(DATASETS)}.")
    ] = None,
    split: Annotated[HeldOut, Option(help="Of the dataset.")] = "test",
    tasks: Annotated[str | None, Option(metavar="LIST", help=_TASKS)] = None,
    metrics: Annotated[str | None, Option(metavar="LIST", help=f"{', '.join(METRICS)}.")] = None,
    windows: Annotated[
        int | None,
        Option(metavar="N", help="Stretches to try for each task: 16, or 256 of a dataset."),
    ] = None,
    samples: Annotated[int, Option(metavar="N", help="Report their mean and their best.")] = 1,
    i3d: Annotated[
        str | None, Option(metavar="FILE", help="FVD's i3d_torchscript.pt, or a Hugging Face id.")
    ] = None,
    size: options.Size = None,
    json: Annotated[
        Path | None, Option(metavar="FILE", help="Write every figure.", rich_help_panel="Output")
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="A folder for a page of curves and clips.",
            rich_help_panel="Output",
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    model: options.Model = "default",
    device: options.Device = "auto",
    seed: options.Seed = 0,
) -> None:
    """Hide frames, rebuild them, and score the result beside holding and blending."""
    with display.progress_bar() as progress:
        evaluation = anytween.evaluate(
            footage,
            model,
            dataset=dataset,
            split=split,
            tasks=tasks,
            metrics=metrics,
            windows=windows,
            samples=samples,
            size=size,
            i3d=i3d,
            json=json,
            output=output,
            overwrite=overwrite,
            device=device,
            seed=seed,
            progress=progress,
        )
    rows = evaluation.table()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<><" + ">" * len(evaluation.metrics)
    for row in rows:
        cells = zip(row, sides, widths, strict=True)
        display.say("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells))
    for footnote in evaluation.footnotes():
        display.say(footnote)
    display.show_notes(evaluation.notes)
    for path in filter(None, (json, output and output / PAGE)):
        display.say(f"Wrote {path}.")
