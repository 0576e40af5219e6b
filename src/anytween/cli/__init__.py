"""The command line: a client of the library, which parses arguments and prints results."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from io import TextIOWrapper
from typing import NoReturn

from anytween.cli.process import tune_process
from anytween.cli.signals import INTERRUPTED_STATUS, handle_signals
from anytween.errors import AnytweenError, as_memory_error, flag_style, use_option_style


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run a command. Whatever the user can put right ends in one line, with no traceback."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as Python does for standard error
    owns_process = args is None
    with handle_signals(persist=owns_process) as stopped:
        # These take a while, so they are imported once Ctrl-C has its handler.
        with tune_process() if owns_process else nullcontext():
            from typer import TyperException

            from anytween.cli.app import build_app
            from anytween.cli.display import print_error

            words = sys.argv[1:] if args is None else args
            app = build_app(*words[:1])

        try:
            with use_option_style(flag_style), as_memory_error():
                status = app(args, prog_name="anytween", standalone_mode=False)
        except TyperException as error:
            message = error.format_message().replace(": Value error, ", ": ")  # pydantic's prefix
            print_error(f"{message} (see --help)")
            status = error.exit_code
        except (AnytweenError, OSError) as error:
            if stopped():  # and this is only what came of it
                raise
            print_error(str(error))
            status = 1
        if status == INTERRUPTED_STATUS:
            raise KeyboardInterrupt
    sys.exit(status or 0)
