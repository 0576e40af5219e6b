"""The command that trains a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import anytween
from anytween.cli import display, options


def train(
    footage: Annotated[list[Path], Argument(help="Clips, or folders of clips.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model's folder.")],
    engine: Annotated[str, Option(help="The kind of model.")] = "motion",
    budget: Annotated[str, Option(metavar="TIME", help="How long to train: 20m, 2h.")] = "20m",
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
            device=device,
            seed=seed,
            overwrite=overwrite,
            progress=progress,
        )
    display.show_notes(trained.notes)
    display.say(
        f"Wrote {trained.path}: {trained.steps:,} steps in {trained.seconds / 60:.1f} minutes."
        f" TensorBoard curves are in {trained.workshop}."
    )
