"""The command line: a thin layer over the library."""

import sys

from anytween.cli.commands import app
from anytween.cli.display import complain
from anytween.errors import AnytweenError


def main() -> None:
    try:
        app(prog_name="anytween")
    except AnytweenError as error:
        complain(str(error))
        sys.exit(1)
