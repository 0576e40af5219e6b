"""The commands `train` and `eval`, which pass their options to the library and print its result."""

from collections.abc import Callable, Iterable
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

import anytween
from anytween.api.evaluate import PAGE_NAME, EvalSplit
from anytween.cli import display
from anytween.cli.options import ENGINE, INPUT, SAVE, add_parameters, build_parameters
from anytween.cli.process import keep_freed_memory
from anytween.data.datasets import DATASETS
from anytween.evaluation.results import BOUNDED_METRICS, FOOTAGE_METRICS
from anytween.options import Option, pair_with_defaults

_DATASET = Option(f"The folder holds one of: {', '.join(DATASETS)}.", "NAME")
_FOOTAGE_OPTIONS = *(INPUT[n] for n in ("size", "axes", "nodata", "variable")), SAVE["overwrite"]


def _declare(
    function: Callable[..., object], panel: str | None = None, **options: Option
) -> Iterable[Parameter]:
    """Make the parameters for some of a library function's keywords, with its own defaults."""
    return build_parameters(pair_with_defaults(function, options), panel).values()


@add_parameters(
    *_declare(
        anytween.train,
        engine=Option("motion (the default), npvp or diffusion.", "NAME"),
        budget=Option("How long to train: 2h, or 20m, the default.", "TIME"),
        steps=Option("Train for this many steps.", "N", int),
        start=Option("Fine-tune this model.", "MODEL"),
        dataset=_DATASET,
        stride=Option("Learn from frames this far apart.", "N", int),
    ),
    *_declare(
        anytween.train,
        "NPVP",
        preset=Option("guided (the default), radar, small, or a dataset for the paper's.", "NAME"),
        task=Option("Learn only this task, such as 5+5:5 or 5:10.", "TASK"),
        ablation=Option("A row of the paper's Table 9: 1, 2, 3, 4 or npvp-d.", "ROW"),
    ),
    *_FOOTAGE_OPTIONS,
    *(ENGINE["device"], ENGINE["seed"]),
)
def train(
    footage: Annotated[
        list[Path],
        typer.Argument(
            metavar="FOOTAGE...", help="Clips, folders of clips, or sparks: a generated scene."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="Its folder.")],
    **keywords: Any,
) -> None:
    """Train a model on footage. Run it again to go on after a stop."""
    keep_freed_memory()
    with display.progress_bar() as progress:
        trained = anytween.train(footage, output, progress=progress, **keywords)
    if not trained.verdict:  # only the main process of several has one
        return
    display.print_notes(trained.notes)
    steps = f"{trained.steps:,} step{'' if trained.steps == 1 else 's'}"
    display.print_line(
        f"Wrote {trained.path}: {steps} in {trained.seconds / 60:.1f} minutes."
        f" TensorBoard curves and pictures are in {trained.workshop}."
    )
    for name, psnr in trained.scores.items():
        display.print_line(
            f"Task {name}: {psnr['model']:.2f} dB; the default model {psnr['default']:.2f},"
            f" a held frame {psnr['hold']:.2f}."
        )
    display.print_line(trained.verdict)


@add_parameters(
    *_declare(
        anytween.evaluate,
        dataset=_DATASET,
        split=Option("Of the dataset: test or val.", "NAME", EvalSplit),
        tasks=Option(
            "Frames shown:hidden. 5+5:5 between, 5:10 future, 0+5:10 past, 5r:10 at random,"
            " 2:8@2x at twice the rate, 1-5:10 for each count. With no footage: loop, two-bound, or"
            " loop:84 for 84 new frames.",
            "LIST",
        ),
        metrics=Option(
            f"{', '.join(FOOTAGE_METRICS)}. With no footage: {', '.join(BOUNDED_METRICS)}.", "LIST"
        ),
        windows=Option("Windows, or generated videos, a task: 16, or 256 of a dataset.", "N", int),
        samples=Option("Samples for each window; their mean and best are reported.", "N", int),
        thresholds=Option("Add CSI at these values, in the data's unit: 1,5.", "LIST"),
        data_range=Option("The lowest and highest value, for PSNR and SSIM: 0,50.", "LOW,HIGH"),
        i3d=Option("FVD's i3d_torchscript.pt, or a Hugging Face id.", "FILE"),
    ),
    *_declare(
        anytween.evaluate,
        "With no footage",
        samplers=Option(
            "By default cpag, the model's own default, fifo, trf, vibid, cpag-unmixed and naive.",
            "LIST",
        ),
        prompts=Option("A file with one prompt on each line.", "FILE", Path),
        pairs=Option("Frame pairs of a gap that image networks see: all, or 2 on a CPU.", "N", int),
    ),
    *_declare(anytween.evaluate, "Output", json=Option("Write all scores as JSON.", "FILE", Path)),
    *_FOOTAGE_OPTIONS,
    *(ENGINE[name] for name in ENGINE if name not in ("prompt", "sampler")),
)
def evaluate(
    footage: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FOOTAGE...", help="Clips, or folders of clips or of triplets."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FOLDER", help="For a page of curves and clips."),
    ] = None,
    **keywords: Any,
) -> None:
    """Hide frames, rebuild them, and score the result beside holding and blending.

    With no footage, compare a diffusion model's samplers on loops and bridges of its own videos.
    """
    with display.rank_zero_only() as is_main:
        with display.progress_bar() as progress:
            result = anytween.evaluate(footage or (), output=output, progress=progress, **keywords)
        if is_main:
            _print_table(result)
            for path in filter(None, (keywords["json"], output and output / PAGE_NAME)):
                display.print_line(f"Wrote {path}.")


def _print_table(evaluation: anytween.Evaluation) -> None:
    """Print an evaluation's scores in aligned columns, and then its footnotes and notes."""
    rows = evaluation.table()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    alignments = "<><" + ">" * (len(widths) - 3)
    for row in rows:
        cells = zip(row, alignments, widths, strict=True)
        display.print_line("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells))
    for footnote in evaluation.footnotes():
        display.print_line(footnote)
    display.print_notes(evaluation.notes)
