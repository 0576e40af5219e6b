"""The commands `train` and `eval`, which pass their options to the library and print its result."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import anytween
from anytween.api.evaluate import PAGE, HeldOut
from anytween.cli import display
from anytween.cli.options import ENGINE, INPUT, SAVE, add_parameters
from anytween.data.datasets import DATASETS
from anytween.evaluation.results import AGAINST_TRUTH, BOUNDED

_NPVP_PANEL = "NPVP"
_TASKS_HELP = (
    "Frames shown:hidden. 5+5:5 between, 5:10 future, 0+5:10 past, 5r:10 at random,"
    " 2:8@2x at twice the rate, 1-5:10 for each count. With no footage: loop, two-bound, or"
    " loop:84 for 84 new frames."
)
_METRICS_HELP = f"{', '.join(AGAINST_TRUTH)}. With no footage: {', '.join(BOUNDED)}."
_NO_FOOTAGE_PANEL = "With no footage"


@add_parameters(INPUT["size"], SAVE["overwrite"], ENGINE["device"], ENGINE["seed"])
def train(
    footage: Annotated[
        list[Path],
        Argument(
            metavar="FOOTAGE...", help="Clips, folders of clips, or sparks: a generated scene."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model's folder.")],
    engine: Annotated[
        str | None, Option(metavar="NAME", help="motion (the default), npvp or diffusion.")
    ] = None,
    budget: Annotated[str, Option(metavar="TIME", help="How long to train: 20m, 2h.")] = "20m",
    start: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Fine-tune this model.")
    ] = None,
    dataset: Annotated[
        str | None,
        Option(metavar="NAME", help="The folder holds kth, smmnist, bair, kitti or cityscapes."),
    ] = None,
    stride: Annotated[int, Option(metavar="N", help="Learn from frames this far apart.")] = 1,
    preset: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="small (the default), or a dataset for the paper's.",
            rich_help_panel=_NPVP_PANEL,
        ),
    ] = None,
    task: Annotated[
        str | None,
        Option(
            metavar="TASK",
            help="Learn only this task, such as 5+5:5 or 5:10.",
            rich_help_panel=_NPVP_PANEL,
        ),
    ] = None,
    ablation: Annotated[
        str | None,
        Option(
            metavar="ROW",
            help="A row of the paper's Table 9: 1, 2, 3, 4 or npvp-d.",
            rich_help_panel=_NPVP_PANEL,
        ),
    ] = None,
    **keywords: Any,
) -> None:
    """Train a model on footage. Run it again to go on after a stop."""
    with display.progress_bar() as progress:
        trained = anytween.train(
            footage,
            output,
            engine=engine,
            budget=budget,
            start=start,
            dataset=dataset,
            stride=stride,
            preset=preset,
            task=task,
            ablation=ablation,
            progress=progress,
            **keywords,
        )
    if not trained.verdict:  # only the main process of several has one
        return
    display.show_notes(trained.notes)
    display.say(
        f"Wrote {trained.path}: {trained.steps:,} steps in {trained.seconds / 60:.1f} minutes."
        f" TensorBoard curves and pictures are in {trained.workshop}."
    )
    for name, psnr in trained.scores.items():
        display.say(
            f"Task {name}: {psnr['model']:.2f} dB; the default model {psnr['default']:.2f},"
            f" a held frame {psnr['hold']:.2f}."
        )
    display.say(trained.verdict)


@add_parameters(
    INPUT["size"],
    SAVE["overwrite"],
    *(ENGINE[name] for name in ENGINE if name not in ("prompt", "sampler")),
)
def evaluate(
    footage: Annotated[
        list[Path] | None,
        Argument(metavar="FOOTAGE...", help="Clips, or folders of clips or of triplets."),
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="NAME", help=f"The folder is one of: {', '.join(DATASETS)}.")
    ] = None,
    split: Annotated[HeldOut, Option(metavar="NAME", help="Of the dataset: test or val.")] = "test",
    tasks: Annotated[str | None, Option(metavar="LIST", help=_TASKS_HELP)] = None,
    metrics: Annotated[str | None, Option(metavar="LIST", help=_METRICS_HELP)] = None,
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
            rich_help_panel=_NO_FOOTAGE_PANEL,
        ),
    ] = None,
    prompts: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="One a line, in place of ours.", rich_help_panel=_NO_FOOTAGE_PANEL
        ),
    ] = None,
    pairs: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Pairs of frames in a gap that image networks see: all, or 2 on a CPU.",
            rich_help_panel=_NO_FOOTAGE_PANEL,
        ),
    ] = None,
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
    **keywords: Any,
) -> None:
    """Hide frames, rebuild them, and score the result beside holding and blending.

    With no footage, compare a diffusion model's samplers on loops and bridges of its own videos.
    """
    with display.rank_zero_only() as is_main:
        with display.progress_bar() as progress:
            evaluation = anytween.evaluate(
                footage or (),
                dataset=dataset,
                split=split,
                tasks=tasks,
                metrics=metrics,
                windows=windows,
                samples=samples,
                samplers=samplers,
                prompts=prompts,
                pairs=pairs,
                i3d=i3d,
                json=json,
                output=output,
                progress=progress,
                **keywords,
            )
        if is_main:
            _print_table(evaluation)
            for path in filter(None, (json, output and output / PAGE)):
                display.say(f"Wrote {path}.")


def _print_table(evaluation: anytween.Evaluation) -> None:
    """Print an evaluation's scores in aligned columns, and then its footnotes and notes."""
    rows = evaluation.table()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = "<><" + ">" * (len(widths) - 3)
    for row in rows:
        cells = zip(row, alignments, widths, strict=True)
        display.say("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells))
    for footnote in evaluation.footnotes():
        display.say(footnote)
    display.show_notes(evaluation.notes)
