"""The command line: a thin layer over the library."""

import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from typer import TyperException

from anytween.cli.commands import app
from anytween.cli.display import complain
from anytween.cli.evaluating import evaluate
from anytween.cli.learning import train
from anytween.errors import AnytweenError

app.command()(train)
app.command("eval")(evaluate)

INTERRUPTED = 130  # the status that typer gives Ctrl-C
_NO_MEMORY = re.compile("out of memory|can't allocate memory")  # torch raises no MemoryError


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Run a command. Whatever the user can put right ends in one line, with no traceback."""
    if not (sys.argv[1:] if args is None else args):
        args = ["--help"]
    try:
        status = app(args, prog_name="anytween", standalone_mode=False)
    except TyperException as error:
        _fail(f"{error.format_message()} (see --help)", error.exit_code)
    except (AnytweenError, OSError) as error:
        _fail(str(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _NO_MEMORY.search(str(error)):
            raise
        _fail("out of memory; make the frames smaller with --size")
    if status == INTERRUPTED:
        _fail("interrupted", status)
    sys.exit(status or 0)


def _fail(message: str, status: int = 1) -> NoReturn:
    complain(message)
    sys.exit(status)
