"""The command that scores a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import anytween
from anytween.api.evaluation import PAGE, HeldOut
from anytween.cli import display, options
from anytween.data.datasets import DATASETS
from anytween.evaluation.metrics import AGAINST_TRUTH, BOUNDED

_TASKS = (
    "Frames shown:hidden. 5+5:5 between, 5:10 future, 0+5:10 past, 5r:10 at random,"
    " 2:8@2x at twice the rate, 1-5:10 for each count. With no footage: loop, two-bound, or"
    " loop:84 for 84 new frames."
)
_METRICS = f"{', '.join(AGAINST_TRUTH)}. With no footage: {', '.join(BOUNDED)}."
_OWN = "With no footage"


def evaluate(
    footage: Annotated[
        list[Path] | None,
        Argument(metavar="FOOTAGE...", help="Clips, or folders of clips or of triplets."),
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="NAME", help=f"The folder is one of: {', '.join(DATASETS)}.")
    ] = None,
    split: Annotated[HeldOut, Option(metavar="NAME", help="Of the dataset: test or val.")] = "test",
    tasks: Annotated[str | None, Option(metavar="LIST", help=_TASKS)] = None,
    metrics: Annotated[str | None, Option(metavar="LIST", help=_METRICS)] = None,
    windows: Annotated[
        int | None,
        Option(metavar="N", help="Stretches or videos for each task: 16, or 256 of a dataset."),
    ] = None,
    samples: Annotated[int, Option(metavar="N", help="Report their mean and their best.")] = 1,
    i3d: Annotated[
        str | None, Option(metavar="FILE", help="FVD's i3d_torchscript.pt, or a Hugging Face id.")
    ] = None,
    samplers: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="By default cpag, the model's own default, fifo, trf, vibid, and the ablations"
            " cpag-unmixed and naive.",
            rich_help_panel=_OWN,
        ),
    ] = None,
    prompts: Annotated[
        Path | None,
        Option(metavar="FILE", help="One a line, in place of ours.", rich_help_panel=_OWN),
    ] = None,
    pairs: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Pairs of frames in a gap that image networks see: all, or 2 on a CPU.",
            rich_help_panel=_OWN,
        ),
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
            metavar="FOLDER",
            help="A folder for a page of curves and clips.",
            rich_help_panel="Output",
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    model: options.Model = "default",
    quality: options.Quality = "balanced",
    device: options.Device = "auto",
    seed: options.Seed = 0,
) -> None:
    """Hide frames, rebuild them, and score the result beside holding and blending.

    With no footage, compare a diffusion model's samplers on loops and bridges of its own videos.
    """
    with display.one_voice() as speaks:
        with display.progress_bar() as progress:
            evaluation = anytween.evaluate(
                footage or (),
                model,
                dataset=dataset,
                split=split,
                tasks=tasks,
                metrics=metrics,
                windows=windows,
                samples=samples,
                samplers=samplers,
                prompts=prompts,
                pairs=pairs,
                size=size,
                i3d=i3d,
                json=json,
                output=output,
                overwrite=overwrite,
                quality=quality,
                device=device,
                seed=seed,
                progress=progress,
            )
        if speaks:
            _show(evaluation)
            for path in filter(None, (json, output and output / PAGE)):
                display.say(f"Wrote {path}.")


def _show(evaluation: anytween.Evaluation) -> None:
    rows = evaluation.table()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = "<><" + ">" * (len(widths) - 3)
    for row in rows:
        cells = zip(row, sides, widths, strict=True)
        display.say("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells))
    for footnote in evaluation.footnotes():
        display.say(footnote)
    display.show_notes(evaluation.notes)
