"""An evaluation as one HTML file that needs nothing beside it."""

from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Template

from anytween.evaluation.metrics import METRICS
from anytween.evaluation.report.animation import Comparison
from anytween.evaluation.report.curves import over_context, over_horizon
from anytween.evaluation.results import Evaluation


def render(evaluation: Evaluation, comparisons: Sequence[Comparison]) -> str:
    source = (files(__package__) / "page.html").read_text("utf-8")
    page: str = Template(source, autoescape=True, trim_blocks=True).render(
        evaluation=evaluation,
        comparisons=comparisons,
        metrics=[
            METRICS[name] for name, source in evaluation.metrics.items() if not source.instead
        ],
        sweeps=list(over_context(evaluation)),
        over_horizon=over_horizon,
        inline=lambda data, kind: f"data:image/{kind};base64,{b64encode(data).decode()}",
    )
    return page
