"""Turning the library's declared options into Typer's parameters."""

from collections.abc import Callable, Iterable
from functools import partial
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer
from typer.core import TyperCommand, TyperGroup

from anytween.errors import flag_style
from anytween.options import (
    INPUT_OPTIONS,
    PART_OPTIONS,
    DeclaredOptions,
    EngineOptions,
    Option,
    ReadOptions,
    SaveOptions,
)

Command = TypeVar("Command", bound=Callable[..., None])

Inputs = Annotated[
    list[Path],
    typer.Argument(
        metavar="IN...",
        help="Videos, folders of images, shot.%04d.exr, stacks, NetCDF or Zarr; - is y4m on"
        " standard input.",
        readable=False,  # or one unreadable file would stop a whole batch
    ),
]
Output = Annotated[
    str | None,
    typer.Option(
        "--output",
        "-o",
        metavar="PATH",
        help="Its suffix chooses the format; with none it is a folder of images, shot.%04d.exr is a"
        " sequence, and - is y4m on standard output. For several inputs, their folder. By default,"
        " beside the input.",
        rich_help_panel="Output",
    ),
]


def build_parameters(options: DeclaredOptions, panel: str | None = None) -> dict[str, Parameter]:
    """Make a parameter for each option and its default. `panel` is their heading in --help."""
    parameters = {}
    for name, (option, default) in options.items():
        flag = flag_style(name, None)
        typed = typer.Option(flag, metavar=option.metavar, help=option.help, rich_help_panel=panel)
        kind = option.type if option.metavar else bool
        annotation = Annotated[kind | None if default is None else kind, typed]  # type: ignore[valid-type]
        parameters[name] = Parameter(
            name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation
        )
    return parameters


_BATCH = Option("Treat even one input as one of several.")
_FORMAT = Option(
    "Write every input as gif, mp4, exr and so on, or as a folder. It implies --batch.", "SUFFIX"
)
BATCH = build_parameters({"batch": (_BATCH, False), "format": (_FORMAT, None)}, "Output")
SAVE = build_parameters(SaveOptions.list_options(), "Output")
READ = build_parameters(ReadOptions.list_options(), "Input")
INPUT = build_parameters({n: (option, None) for n, option in INPUT_OPTIONS.items()}, "Input") | READ
PART = build_parameters({n: (option, None) for n, option in PART_OPTIONS.items()}, "Input")
_SIZE = Option("The frames' size, such as 640x360. By default, the model's own.", "SIZE")
OUTPUT_SIZE = build_parameters({"size": (_SIZE, None)}, "Output")  # for a job with no input
ENGINE = build_parameters(EngineOptions.list_options(), "Model")


def add_parameters(
    *shared: Parameter, own: Iterable[Parameter] = ()
) -> Callable[[Command], Command]:
    """Return a decorator that gives a command more options, which it takes as `**keywords`.

    In --help, `own` come before the options in the command's signature, and `shared` after them.
    """

    def decorate(command: Command) -> Command:
        declared = [
            parameter.replace(kind=Parameter.KEYWORD_ONLY)
            for parameter in signature(command).parameters.values()
            if parameter.kind != Parameter.VAR_KEYWORD
        ]
        command.__signature__ = Signature([*own, *declared, *shared])  # type: ignore[attr-defined]
        return command

    return decorate


def skip_plain_validation(command: TyperCommand | TyperGroup, ctx: Any) -> None:
    """Let a command take defaults, text, listed choices and its inputs as they are.

    Typer passes every value through pydantic, which takes longer to import than PyAV does.
    Numbers, wrong choices and missing values still go that way, and get its messages.
    """
    declared = signature(command.callback).parameters if command.callback else {}

    def process(param: Any, validate: Callable[[Any, Any], Any], ctx: Any, value: Any) -> Any:
        if value is param.default and not param.required:
            return value if param.callback is None else param.callback(ctx, param, value)
        annotation = declared[param.name].annotation if param.name in declared else None
        kind = next(iter(get_args(annotation)), None)  # of Annotated[kind, the option]
        if annotation == Inputs:
            return [Path(word) for word in value] if value else validate(ctx, value)
        is_text = kind in (str, str | None) and isinstance(value, str)
        is_choice = get_origin(kind) is Literal and value in get_args(kind)
        return value if is_text or is_choice else validate(ctx, value)

    for param in command.get_params(ctx):
        param.process_value = partial(process, param, param.process_value)  # type: ignore[method-assign]
