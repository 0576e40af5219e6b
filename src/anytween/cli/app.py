"""Every command, in the order that --help lists them."""

from anytween.cli.commands import app
from anytween.cli.evaluating import evaluate
from anytween.cli.learning import train
from anytween.cli.studio import studio

__all__ = ["app"]

app.command()(train)
app.command("eval")(evaluate)
app.command()(studio)
