"""Every command, in the order that --help lists them."""

from typer import Typer

from anytween.cli.evaluation import evaluate
from anytween.cli.jobs import bridge, demo, extend, generate, inspect, loop, repair, retime
from anytween.cli.studio import studio
from anytween.cli.training import train

app = Typer(
    help="Give it some frames of a video, and it makes the frames at any other times.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in demo, retime, inspect, repair, extend, loop, bridge, generate, train:
    app.command()(command)
app.command("eval")(evaluate)
app.command()(studio)
