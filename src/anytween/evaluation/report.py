"""A trial as one small animation: the truth and each method, side by side."""

import io
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files

import cv2
import numpy as np
from jinja2 import Template
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageOps

from anytween.evaluation.predict import Predictions
from anytween.evaluation.results import METRICS, Evaluation, TaskResult
from anytween.evaluation.sequences import Extent, Picture, unit
from anytween.evaluation.tasks import KINDS

# A trial as one small animation: the truth and each method, side by side.

WIDEST, TALLEST = 256, 256  # pixels of one panel
SAMPLES = 2  # of the model's, which is enough to see whether they differ
MARK, MILLISECONDS = "#e5322d", 250
Pictures = dict[int, Picture]  # by time


@dataclass(frozen=True)
class Comparison:
    task: str
    clip: str
    first_frame: int
    panels: list[str]
    webp: bytes


def compare(trial: Predictions) -> Comparison:
    """Made frames get a red border, as in the paper's figures."""
    panels: dict[str, Pictures] = {"truth": {}}
    for method, samples in trial.made.items():
        for number, sample in enumerate(samples[:SAMPLES], 1):
            name = f"{method}, sample {number}" if len(samples) > 1 else method
            panels[name] = dict(zip(trial.hidden, sample, strict=True))
    known = {place: trial.pictures[place] for place in sorted(trial.shown + trial.hidden)}
    webp = side_by_side(known, list(panels.values()), trial.subject.extent, MILLISECONDS)
    task, clip = str(trial.window.task), trial.subject.name
    return Comparison(task, clip, trial.first_frame, list(panels), webp)


def side_by_side(known: Pictures, panels: Sequence[Pictures], extent: Extent, ms: int) -> bytes:
    """Each panel shows its own pictures, marked, and the known ones at other times."""
    strips = []
    for place in sorted(set(known).union(*panels)):
        row = [_panel((known | made)[place], extent, place in made) for made in panels]
        strips.append(Image.fromarray(np.hstack(row)))
    file = io.BytesIO()
    strips[0].save(file, "webp", append_images=strips[1:], duration=ms, quality=90)
    return file.getvalue()


def _panel(picture: Picture, extent: Extent, made: bool) -> Picture:
    values = unit(picture, extent).clip(0, 1)
    values = values if values.shape[2] == 3 else values.mean(2)
    height, width = values.shape[:2]
    scale = min(WIDEST / width, TALLEST / height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    values = cv2.resize(values, size, interpolation=cv2.INTER_AREA)
    image = Image.fromarray(np.rint(255 * values).astype(np.uint8)).convert("RGB")
    return np.asarray(
        ImageOps.expand(ImageOps.expand(image, 2, MARK if made else "white"), 2, "white")
    )


# An evaluation's curves, as SVG.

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


# An evaluation as one HTML file that needs nothing beside it.


def render(evaluation: Evaluation, comparisons: Sequence[Comparison]) -> str:
    source = (files(__package__) / "report.html").read_text("utf-8")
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
