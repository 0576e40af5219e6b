"""The commands that work on clips: one for each job in the registry, `inspect` and `demo`."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import anytween
from anytween.api.batch_records import RECORDS_FOLDER
from anytween.api.clip import Clip
from anytween.api.create import start_job
from anytween.api.registry import Job
from anytween.cli import display, options
from anytween.errors import AnytweenError, OptionError
from anytween.media import PIPE
from anytween.patterns import find_pattern

CLOSED_PIPE_STATUS = 141  # the exit status that shells give a command whose reader has left
_DEMO = Path("anytween-demo")


def build_command(job: Job) -> Callable[..., None]:
    """Make the command that runs a job, with the job's own options and those that all share."""

    def with_no_input(output: options.Output = None, **given: Any) -> None:
        _run_once(job, [], output, given)

    def with_inputs(sources: options.Inputs, output: options.Output = None, **given: Any) -> None:
        asked = given["batch"] or given["format"] is not None
        if not asked and output is None and len(sources) == 2:
            _refuse_trailing_output(sources[1])
        # A glob may match one file today, and its folder is still a batch's.
        resumed = output is not None and Path(output, RECORDS_FOLDER).is_dir()
        if asked or resumed or len(sources) > 1:
            _run_batch(job, sources, output, given)
        else:
            _run_once(job, sources, output, given)

    def with_two_inputs(
        first: Annotated[Path, Argument(metavar="A", help="A clip or a still.")],
        second: Annotated[Path, Argument(metavar="B", help="Another, which is conformed to A.")],
        output: options.Output = None,
        **given: Any,
    ) -> None:
        _run_once(job, [first, second], output, given)

    commands: list[Callable[..., None]] = [with_no_input, with_inputs, with_two_inputs]
    command = commands[job.inputs]
    command.__doc__ = job.summary
    own = options.build_parameters(job.options).values()
    batch, part = (options.BATCH, options.PART) if job.inputs == 1 else ({}, {})
    reading = options.INPUT if job.inputs else options.OUTPUT_SIZE
    shared = batch | options.SAVE | part | reading | options.ENGINE
    if job.inputs == 2:
        del shared["times"]  # one file of times cannot describe two clips
    return options.add_parameters(*shared.values(), own=own)(command)


def _select(given: Mapping[str, Any], *groups: Mapping[str, object]) -> dict[str, Any]:
    """Pick the values of some groups of options out of all that a command was given."""
    return {name: given[name] for group in groups for name in group if name in given}


def _run_once(
    job: Job, paths: Sequence[Path], output: str | None, given: Mapping[str, Any]
) -> None:
    """Run a job for a single output, and print its notes and its closing line."""
    divide = job.function is Clip.retime and PIPE not in (*paths, Path(output or ""))
    if not divide and display.is_idle_rank():
        return
    reading, saving = _select(given, options.INPUT, options.PART), _select(given, options.SAVE)
    with display.rank_zero_only() as is_main:
        clip = start_job(job, paths, _select(given, job.options, options.ENGINE), **reading)
        try:
            with display.progress_bar() as progress:
                results = clip.save_all(output, progress=progress, divide=divide, **saving)
        except BrokenPipeError:
            raise Exit(CLOSED_PIPE_STATUS) from None
        if is_main:
            display.print_results(results)
        if is_main and job.inputs == 1 and (output or "").endswith(("/", os.sep)):
            display.print_notes(["With one input, -o names the output; --batch puts it inside."])


def _run_batch(
    job: Job, paths: Sequence[Path], output: str | None, given: Mapping[str, Any]
) -> None:
    """Run a job on each input. The exit status is 1 if any of them failed."""
    keywords = _select(given, job.options, options.ENGINE)
    shared = _select(given, options.INPUT, options.SAVE)
    with display.rank_zero_only() as is_main:
        try:
            with display.progress_bar() as progress:
                outcomes = anytween.batch(
                    paths,
                    lambda clip: job.function(clip.trim(given["start"], given["end"]), **keywords),
                    output,
                    format=given["format"],
                    progress=progress,
                    finished=display.print_outcome,
                    fps=shared.pop("input_fps"),
                    **shared,
                )
        except KeyboardInterrupt:
            if is_main:
                command = f"The same command{' without --overwrite' if given['overwrite'] else ''}"
                display.print_notes([f"{command} resumes the batch, and skips what is finished."])
            raise
        if is_main:
            display.print_summary(outcomes)
            raise Exit(int(any(outcome.error for outcome in outcomes)))


def _refuse_trailing_output(last: Path) -> None:
    """Refuse FFmpeg's order of arguments, whose output would here be taken for a second input."""
    pattern = find_pattern(last)
    if not os.path.lexists(last) and not (
        pattern and pattern.folder.is_dir() and pattern.list_files()
    ):
        word = f'"{last}"' if " " in str(last) else last
        raise OptionError(f"{last} was not found; if it is the output, write -o {word}")


@options.add_parameters(options.SAVE["overwrite"], options.ENGINE["device"])
def demo(
    output: Annotated[
        Path, Option("--output", "-o", metavar="FOLDER", help="The folder to write.")
    ] = _DEMO,
    **keywords: Any,
) -> None:
    """Run every job on a generated scene, and write a page that plays the results."""
    if display.is_idle_rank():
        return
    with display.progress_bar() as progress:
        page = anytween.demo(output, progress=progress, **keywords)
    display.print_line(f"Wrote {page}. Open it in a browser: {page.absolute().as_uri()}")


@options.add_parameters(
    *options.PART.values(),
    options.INPUT["times"],
    options.INPUT["input_fps"],
    *options.READ.values(),
)
def inspect(
    sources: options.Inputs,
    as_json: Annotated[bool, Option("--json", help="Answer in JSON.")] = False,
    **keywords: Any,
) -> None:
    """List a clip's format, cuts, stalls, and dropped and damaged frames."""
    if display.is_idle_rank():
        return
    found, several = [], len(sources) > 1
    part, keywords["fps"] = (keywords.pop("start"), keywords.pop("end")), keywords.pop("input_fps")
    for source in sources:
        try:
            with display.progress_bar() as progress:
                found.append(anytween.open(source, **keywords).trim(*part).inspect(progress))
        except AnytweenError as error:
            if not several:
                raise
            display.print_failure(source, error)
            found.append({"path": str(source), "error": str(error)})
            continue
        if not as_json:
            if any("error" not in facts for facts in found[:-1]):
                display.print_line("")
            display.print_inspection(found[-1], headed=several)
    if as_json:
        print(json.dumps(found if several else found[0], indent=2))
    raise Exit(int(any("error" in facts for facts in found)))
