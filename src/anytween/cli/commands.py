"""The commands that work on clips."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import anytween
from anytween import Clip, OptionError
from anytween.cli import display, options
from anytween.cli.shared import Shared, job

app = Typer(
    help="Give it some frames of a video, and it makes the frames at any other times.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def demo(
    output: Annotated[Path, Option("--output", "-o", help="The folder to write.")] = Path(
        "anytween-demo"
    ),
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
) -> None:
    """Run every job on a generated scene, and write a page that plays the results."""
    with display.progress_bar() as progress:
        page = anytween.demo(output, overwrite=overwrite, device=device, progress=progress)
    display.say(f"Wrote {page}. Open it in a browser: {page.absolute().as_uri()}")


@app.command()
@job
def retime(
    shared: Shared,
    source: options.Input,
    fps: Annotated[
        str | None, Option(metavar="RATE", help="The new rate: 60, 59.94, 60000/1001 or 2x.")
    ] = None,
    slow: Annotated[
        str | None, Option(metavar="FACTOR", help="Last this many times as long.")
    ] = None,
) -> Clip:
    """Change the frame rate, or make slow motion."""
    return shared.open(source).retime(fps, slow, **shared.engine)


@app.command()
def inspect(
    source: options.Input,
    as_json: Annotated[bool, Option("--json", help="Answer in JSON.")] = False,
    times: options.Times = None,
) -> None:
    """List a clip's format, cuts, stalls, and dropped and damaged frames."""
    with display.progress_bar() as progress:
        facts = anytween.open(source, times=times).inspect(progress)
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        display.inspection(facts)


@app.command()
@job
def repair(
    shared: Shared,
    source: options.Input,
    frames: Annotated[
        str | None, Option(metavar="LIST", help="Rebuild only these, from 0: 60-65,90.")
    ] = None,
) -> Clip:
    """Rebuild stalled, dropped and damaged frames."""
    return shared.open(source).repair(frames, **shared.engine)


@app.command()
@job
def extend(
    shared: Shared,
    source: options.Input,
    after: Annotated[
        str | None, Option(metavar="LENGTH", help="To add at the end: 1s, 12f.")
    ] = None,
    before: Annotated[str | None, Option(metavar="LENGTH", help="To add at the start.")] = None,
    samples: Annotated[
        int, Option(metavar="N", help="Write this many different predictions (stochastic models).")
    ] = 1,
) -> Clip:
    """Predict what comes after a clip, or what came before it."""
    return shared.open(source).extend(after, before, samples, **shared.engine)


@app.command()
@job
def loop(
    shared: Shared,
    source: options.Input,
    keep_all: Annotated[
        bool, Option("--keep-all", help="Keep every frame, not just the best half or more.")
    ] = False,
    duration: Annotated[
        str | None, Option(metavar="LENGTH", help="Of the new frames; by default, what it takes.")
    ] = None,
) -> Clip:
    """Make a clip's end lead back to its start."""
    return shared.open(source).loop(keep_all, duration, **shared.engine)


@app.command()
@job
def bridge(
    shared: Shared,
    first: Annotated[Path, Argument(metavar="A", help="A clip or a still.")],
    second: Annotated[Path, Argument(metavar="B", help="Another, which is conformed to A.")],
    duration: Annotated[str, Option(metavar="LENGTH", help="Of the new frames: 8f, 1s.")] = "0.5s",
) -> Clip:
    """Join two clips or stills with new frames."""
    return anytween.bridge(shared.open(first), shared.open(second), duration, **shared.engine)


@app.command()
@job
def generate(
    shared: Shared,
    duration: Annotated[str, Option(metavar="LENGTH", help="Of the clip: 16f, 2s.")] = "16f",
) -> Clip:
    """Make a clip from nothing, with a diffusion model."""
    if shared.times:
        raise OptionError("--times cannot be used with generate, which has no input")
    return anytween.generate(duration, shared.size, **shared.engine)
