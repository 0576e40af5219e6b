"""The Typer application: every command, in the order that --help lists them, and its layout."""

from collections.abc import Callable
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

import anytween
from anytween.api.registry import JOBS
from anytween.cli import display
from anytween.cli.jobs import build_command, demo, inspect
from anytween.cli.options import skip_plain_validation

_SYNONYMS = {  # other names for a job, which a search for like spellings would miss or mistake
    "retime": ("interpolate", "interp", "slowmo", "slomo", "slow", "slow-motion", "smooth", "fps"),
    "inspect": ("info", "probe"),
    "repair": ("fix",),
    "extend": ("predict", "forecast", "extrapolate"),
    "bridge": ("join", "morph", "transition"),
    "--version": ("version",),
}


class _HiddenTypesMixin:
    """Keeps Python types out of Typer's tables, by moving the arguments into the help text."""

    help: str | None

    def format_help(self: Any, ctx: Any, formatter: Any) -> None:
        for param in self.get_params(ctx):
            if isinstance(param, TyperOption) and param.is_flag:
                param.metavar = ""
            elif isinstance(param, TyperArgument) and not param.hidden:
                param.hidden = True
                self.help = f"{self.help}\n\n{param.metavar}  {param.help}"
        super().format_help(ctx, formatter)  # type: ignore[misc]


class _CommandGroup(_HiddenTypesMixin, TyperGroup):
    """The top-level command. It takes `help NAME`, and answers a synonym with the real name."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        skip_plain_validation(self, ctx)
        wants_help = args[:1] in ([], ["help"])
        return super().parse_args(ctx, [*args[1:2], "--help"] if wants_help else args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        for name, synonyms in _SYNONYMS.items():
            if args[0] in synonyms:
                ctx.fail(f"No such command {args[0]!r}. Did you mean {name!r}?")
        return super().resolve_command(ctx, args)


class _PlainHelpCommand(_HiddenTypesMixin, TyperCommand):
    """A command whose help puts the arguments first, and shows no Python types."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        skip_plain_validation(self, ctx)
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (param for param in self.params if isinstance(param, TyperArgument))
        pieces = [f"{a.metavar}" if a.required else f"[{a.metavar}]" for a in arguments]
        return [*pieces, "[OPTIONS]"]


def _show_version(asked: bool) -> None:
    if asked:
        display.print_line(f"anytween {anytween.__version__}")
        raise Exit


def _before_any_command(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declare the options that come before a command's name."""


def studio(
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="0 takes any free one.")
    ] = 7860,
) -> None:
    """Do the same jobs in a browser, on this machine only."""
    from anytween.studio.server import serve  # imports a web framework, which would slow --help

    serve(port, lambda address: display.print_line(f"The studio is at {address} (Ctrl-C stops it)"))


def build_app(first_word: str = "") -> Typer:
    """Make the application. If the command line's `first_word` names a job, it has only that one.

    Typer builds every command that it has before it runs any, which would slow each job's start.
    """
    app = Typer(
        cls=_CommandGroup,
        help="Give it some frames of a video, and it makes the frames at any other times.",
        epilog="For a command's options and examples: anytween help retime",
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_before_any_command)

    def add(name: str, command: Callable[..., None], *examples: str) -> None:
        """Add a command, with examples at the end of its help."""
        lines = "".join(f"\nanytween {name} {example}" for example in examples)
        app.command(name, cls=_PlainHelpCommand, epilog=lines and f"For example:{lines}")(command)

    if job := JOBS.get(first_word):
        add(first_word, build_command(job), *job.examples)
        return app
    from anytween.cli.train_eval import evaluate, train

    add("demo", demo)
    for name, job in JOBS.items():
        add(name, build_command(job), *job.examples)
    add("inspect", inspect, "in.mp4", "a.mp4 b.mov --json")
    add("train", train, "clips/ --from default --budget 20m -o tuned")
    add("eval", evaluate, "in.mp4", "clips/ --model tuned -o report")
    add("studio", studio)
    return app
