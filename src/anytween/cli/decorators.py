"""Turning a function that describes a job into a command that has the shared options too."""

import os
from collections.abc import Callable, Sequence
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Any

from anytween.api.batch.records import RECORDS
from anytween.api.clip import Clip
from anytween.cli import display, options
from anytween.cli.shared import Shared
from anytween.errors import OptionError


def job(describe: Callable[..., Clip]) -> Callable[..., None]:
    """`describe` takes `Shared` and its own options, and gives the clip that the command saves."""

    def run(shared: Shared, **given: Any) -> None:
        if not display.spare():
            shared.save(describe(shared, **given))

    return _command(describe, run, _parameters(describe)[1:])


def job_on_each(describe: Callable[..., Clip]) -> Callable[..., None]:
    """The same for one that also takes a clip: the command takes one input, or a batch."""

    def run(
        shared: Shared,
        sources: options.Inputs,
        *,
        batch: options.Batch = False,
        format: options.Format = None,
        **given: Any,
    ) -> None:
        # A glob may match one file today, and its folder is still a batch's.
        known = shared.output is not None and Path(shared.output, RECORDS).is_dir()
        asked = batch or format is not None
        if not asked and shared.output is None and len(sources) == 2:
            _refuse_output(sources[1])
        if asked or known or len(sources) > 1:
            shared.save_each(sources, lambda clip: describe(shared, clip, **given), format)
        elif not display.spare():
            shared.save(describe(shared, shared.open(sources[0]), **given))
            if (shared.output or "").endswith(("/", os.sep)):
                display.show_notes(["With one input, -o names the output; --batch puts it inside."])

    _, sources, *of_batches, _ = _parameters(run)
    return _command(describe, run, [sources, *_parameters(describe)[2:]], *of_batches)


def _refuse_output(last: Path) -> None:
    """FFmpeg takes the output last, which here would be a second input."""
    if not os.path.lexists(last):
        word = f'"{last}"' if " " in str(last) else last
        raise OptionError(f"{last} was not found; if it is the output, write -o {word}")


def _command(
    describe: Callable[..., Clip],
    run: Callable[..., None],
    own: Sequence[Parameter],
    *last: Parameter,
) -> Callable[..., None]:
    common = _parameters(Shared)

    @wraps(describe)
    def command(**given: Any) -> None:
        run(Shared(**{each.name: given.pop(each.name) for each in common}), **given)

    command.__signature__ = Signature([*own, *common, *last])  # type: ignore[attr-defined]
    return command


def _parameters(function: Callable[..., object]) -> list[Parameter]:
    return list(signature(function).parameters.values())
