"""The command that trains a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import anytween
from anytween.cli import display, options

_NPVP = "NPVP"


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
            rich_help_panel=_NPVP,
        ),
    ] = None,
    task: Annotated[
        str | None,
        Option(
            metavar="TASK",
            help="Learn only this task, such as 5+5:5 or 5:10.",
            rich_help_panel=_NPVP,
        ),
    ] = None,
    ablation: Annotated[
        str | None,
        Option(
            metavar="ROW",
            help="A row of the paper's Table 9: 1, 2, 3, 4 or npvp-d.",
            rich_help_panel=_NPVP,
        ),
    ] = None,
    size: options.Size = None,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
    seed: options.Seed = 0,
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
            size=size,
            stride=stride,
            preset=preset,
            task=task,
            ablation=ablation,
            device=device,
            seed=seed,
            overwrite=overwrite,
            progress=progress,
        )
    if not trained.verdict:  # one of many processes speaks for all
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
