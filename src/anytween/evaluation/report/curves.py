"""An evaluation's curves, as SVG."""

import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from anytween.evaluation.bounded.tasks import KINDS
from anytween.evaluation.metrics import METRICS
from anytween.evaluation.results import Evaluation, TaskResult

Curves = Mapping[str, Mapping[str, Sequence[float | None]]]  # by method, metric and x
STYLES = {"model": "C0o-", "hold": "C7s--", "blend": "C1^:", "black": "kx:"}
BEST = "C2o-"


def over_horizon(result: TaskResult) -> bytes | None:
    if result.kind in KINDS:
        return _drawn(result.horizons, result.curves, "frame; bounds are grey", result.context)
    across = "place in the gap" if result.kind == "interpolation" else "frames from the context"
    return _drawn(result.horizons, result.curves, across)


def over_context(evaluation: Evaluation) -> Iterator[tuple[str, bytes]]:
    """A title and curves for each set of tasks that differ only in how many frames they show."""
    families: dict[tuple[str, str], dict[str, TaskResult]] = defaultdict(dict)
    for name, result in sorted(evaluation.tasks.items(), key=lambda entry: entry[1].context):
        families[result.kind, name.partition(":")[2]][name] = result
    for (kind, _), family in families.items():
        means = [result.means for result in family.values()]
        curves = {
            method: {name: [each[method][name] for each in means] for name in named}
            for method, named in means[0].items()
        }
        if svg := _drawn([result.context for result in family.values()], curves, "frames shown"):
            yield f"{kind}: {', '.join(family)}", svg


def _drawn(xs: Sequence[int], curves: Curves, across: str, known: int = 0) -> bytes | None:
    """Half of the `known` frames lie at each end, as in the CPAG paper's Fig. 11."""
    first = next(iter(curves.values()))
    names = [name for name, ys in first.items() if any(y is not None for y in ys)]
    if len(set(xs)) < 2 or not names:
        return None
    figure = Figure(
        ((5.4 if known else 2.7) * len(names), 3.6 if known else 2.7), layout="constrained"
    )
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for method, named in curves.items():
            style = "-" if known else STYLES.get(method, BEST)
            axes.plot(xs, np.array(named[name], float), style, label=method, markersize=3)
        if known:
            if name == "step":  # or a cut would flatten the rest
                axes.set_yscale("log")
            for ends in (0, known // 2 - 0.5), (xs[-known // 2] - 0.5, xs[-1]):
                axes.axvspan(*ends, color="0.92")
        axes.set(title=METRICS[name].label, xlabel=across)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles=axes.lines, loc="outside lower center", ncols=len(curves), frameon=False)
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
