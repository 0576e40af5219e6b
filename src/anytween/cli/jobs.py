"""The commands that work on clips."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import anytween
from anytween import AnytweenError, Clip, OptionError
from anytween.analysis.review import Repeats
from anytween.cli import display, options
from anytween.cli.decorators import job, job_on_each
from anytween.cli.shared import Shared

_DEMO = Path("anytween-demo")
_Repeats = Annotated[
    Repeats,
    Option(
        metavar="WHICH",
        help="Repeated frames to replace: auto (where they interrupt motion in video), smooth"
        " (all) or keep (none).",
    ),
]


def demo(
    output: Annotated[
        Path, Option("--output", "-o", metavar="FOLDER", help="The folder to write.")
    ] = _DEMO,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
) -> None:
    """Run every job on a generated scene, and write a page that plays the results."""
    if display.spare():
        return
    with display.progress_bar() as progress:
        page = anytween.demo(output, overwrite=overwrite, device=device, progress=progress)
    display.say(f"Wrote {page}. Open it in a browser: {page.absolute().as_uri()}")


@job_on_each
def retime(
    shared: Shared,
    clip: Clip,
    fps: Annotated[
        str | None, Option(metavar="RATE", help="The new rate: 60, 59.94, 60000/1001 or 2x.")
    ] = None,
    slow: Annotated[
        str | None, Option(metavar="FACTOR", help="Last this many times as long.")
    ] = None,
    repeats: _Repeats = "auto",
) -> Clip:
    """Change the frame rate, or make slow motion."""
    return clip.retime(fps, slow, repeats, **shared.engine)


def inspect(
    sources: options.Inputs,
    as_json: Annotated[bool, Option("--json", help="Answer in JSON.")] = False,
    times: options.Times = None,
) -> None:
    """List a clip's format, cuts, stalls, and dropped and damaged frames."""
    if display.spare():
        return
    found, several = [], len(sources) > 1
    for source in sources:
        try:
            with display.progress_bar() as progress:
                found.append(anytween.open(source, times=times).inspect(progress))
        except AnytweenError as error:
            if not several:
                raise
            display.failure(source, error)
            found.append({"path": str(source), "error": str(error)})
            continue
        if not as_json:
            if any("error" not in facts for facts in found[:-1]):
                display.say("")
            display.inspection(found[-1], headed=several)
    if as_json:
        print(json.dumps(found if several else found[0], indent=2))
    raise Exit(int(any("error" in facts for facts in found)))


@job_on_each
def repair(
    shared: Shared,
    clip: Clip,
    frames: Annotated[
        str | None, Option(metavar="LIST", help="Rebuild only these, from 0: 60-65,90.")
    ] = None,
    repeats: _Repeats = "auto",
) -> Clip:
    """Rebuild stalled, dropped and damaged frames."""
    return clip.repair(frames, repeats, **shared.engine)


@job_on_each
def extend(
    shared: Shared,
    clip: Clip,
    after: Annotated[
        str | None, Option(metavar="LENGTH", help="To add at the end: 1s, 12f.")
    ] = None,
    before: Annotated[str | None, Option(metavar="LENGTH", help="To add at the start.")] = None,
    samples: Annotated[
        int, Option(metavar="N", help="Write this many different predictions (stochastic models).")
    ] = 1,
) -> Clip:
    """Predict what comes after a clip, or what came before it."""
    return clip.extend(after, before, samples, **shared.engine)


@job_on_each
def loop(
    shared: Shared,
    clip: Clip,
    keep_all: Annotated[
        bool, Option("--keep-all", help="Keep every frame, not just the best half or more.")
    ] = False,
    duration: Annotated[
        str | None, Option(metavar="LENGTH", help="Of the new frames; by default, what it takes.")
    ] = None,
) -> Clip:
    """Make a clip's end lead back to its start."""
    return clip.loop(keep_all, duration, **shared.engine)


@job
def bridge(
    shared: Shared,
    first: Annotated[Path, Argument(metavar="A", help="A clip or a still.")],
    second: Annotated[Path, Argument(metavar="B", help="Another, which is conformed to A.")],
    duration: Annotated[str, Option(metavar="LENGTH", help="Of the new frames: 8f, 1s.")] = "0.5s",
) -> Clip:
    """Join two clips or stills with new frames."""
    return anytween.bridge(shared.open(first), shared.open(second), duration, **shared.engine)


@job
def generate(
    shared: Shared,
    duration: Annotated[str, Option(metavar="LENGTH", help="Of the clip: 16f, 2s.")] = "16f",
) -> Clip:
    """Make a clip from nothing, with a diffusion model."""
    if shared.times:
        raise OptionError("--times cannot be used with generate, which has no input")
    return anytween.generate(duration, shared.size, **shared.engine)
