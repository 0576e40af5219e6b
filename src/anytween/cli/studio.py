"""The command that serves the studio."""

from typing import Annotated

from typer import Option

from anytween.cli import display
from anytween.studio.server import serve


def studio(
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="0 takes any free one.")
    ] = 7860,
) -> None:
    """Do the same jobs in a browser, on this machine only."""
    serve(port, lambda address: display.say(f"The studio is at {address} (Ctrl-C stops it)"))
