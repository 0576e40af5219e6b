"""Render an evaluation as one self-contained HTML page, with plots and the methods' clips."""

import io
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files

import cv2
import numpy as np
from jinja2 import Template
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from anytween.evaluation.predict import Predictions
from anytween.evaluation.results import Evaluation, TaskResult, get_metric
from anytween.evaluation.sequences import DataRange, FrameArray, normalize
from anytween.evaluation.tasks import BOUNDED_KINDS
from anytween.viewer import ViewerClip, render_assets, render_viewer

Panel = dict[int, FrameArray]  # frames by their index in the animation
Curves = Mapping[str, Mapping[str, Sequence[float | None]]]  # by method, metric and x

PANEL_SIDE_PIXELS = 384
ANIMATED_SAMPLES = 2  # of the model's, which is enough to see whether they differ
WINDOW_FPS = 4  # at which a window's few frames are played
LINE_STYLES = {"model": "C0o-", "default": "C4d-", "hold": "C7s--", "blend": "C1^:", "black": "kx:"}
BEST_SAMPLE_STYLE = "C2o-"


@dataclass(frozen=True)
class Comparison:
    """What each method made of one window, for the viewer."""

    task: str
    clip: str
    first_frame: int
    methods: list[ViewerClip]
    truth: ViewerClip | None = None

    def render(self) -> str:
        """Return its viewer's HTML."""
        inputs = [self.truth] if self.truth else []
        return render_viewer(f"{self.task}, {self.clip}", inputs, self.methods)


def render_page(evaluation: Evaluation, comparisons: Sequence[Comparison]) -> str:
    """Return the page's HTML, with every image and clip inlined."""
    template = (files(__package__) / "report.html").read_text("utf-8")
    page: str = Template(template, autoescape=True, trim_blocks=True).render(
        evaluation=evaluation,
        comparisons=comparisons,
        viewer_assets=render_assets(),
        metrics=[get_metric(n) for n, source in evaluation.metrics.items() if not source.instead],
        sweeps=list(_plot_by_context(evaluation)),
        plot_by_horizon=plot_by_horizon,
        inline=lambda data, kind: f"data:image/{kind};base64,{b64encode(data).decode()}",
    )
    return page


def animate_predictions(predictions: Predictions) -> Comparison:
    """Animate the truth of a window beside what each method predicted."""
    panels: dict[str, Panel] = {"truth": {}}
    for method, samples in predictions.by_method.items():
        for number, sample in enumerate(samples[:ANIMATED_SAMPLES], 1):
            title = f"{method}, sample {number}" if len(samples) > 1 else method
            panels[title] = dict(zip(predictions.hidden, sample, strict=True))
    known = {n: predictions.truth[n] for n in predictions.context + predictions.hidden}
    task, sequence = str(predictions.window.task), predictions.sequence
    truth, *methods = encode_panels(known, panels, sequence.data_range, WINDOW_FPS)
    return Comparison(task, sequence.name, predictions.first_frame, methods, truth)


def encode_panels(
    known: Panel, panels: Mapping[str, Panel], data_range: DataRange, rate: int
) -> list[ViewerClip]:
    """Return a clip for each title, with its panel's made frames and elsewhere the known."""
    numbers, clips = sorted(set(known).union(*panels.values())), []
    for title, panel in panels.items():
        images = [_draw_frame((known | panel)[n], data_range) for n in numbers]
        kinds = ["made" if n in panel else "real" for n in numbers]
        clips.append(replace(ViewerClip.from_images(title, images, rate), kinds=kinds))
    return clips


def _draw_frame(frame: FrameArray, data_range: DataRange) -> NDArray[np.uint8]:
    """Return a frame as 8-bit RGB at the size of a panel. No-data is black."""
    values = np.nan_to_num(normalize(frame, data_range)).clip(0, 1)
    values = values if values.shape[2] == 3 else values.mean(2, keepdims=True).repeat(3, 2)
    height, width = values.shape[:2]
    scale = PANEL_SIDE_PIXELS / max(width, height)
    size = [2 * max(1, round(side * scale / 2)) for side in (width, height)]
    values = cv2.resize(values, size, interpolation=cv2.INTER_AREA)
    return np.asarray(np.rint(255 * values), np.uint8)


def plot_by_horizon(result: TaskResult) -> bytes | None:
    """Return an SVG of a task's scores against the horizon, or None if it has only one."""
    if result.kind in BOUNDED_KINDS:
        return _plot(result.horizons, result.curves, "frame; bounds are grey", result.context // 2)
    xlabel = "place in the gap" if result.kind == "interpolation" else "frames from the context"
    return _plot(result.horizons, result.curves, xlabel)


def _plot_by_context(evaluation: Evaluation) -> Iterator[tuple[str, bytes]]:
    """Yield a title and an SVG for each set of tasks that differ only in the frames they show."""
    sweeps: dict[tuple[str, str], dict[str, TaskResult]] = defaultdict(dict)
    for name, result in sorted(evaluation.tasks.items(), key=lambda item: item[1].context):
        sweeps[result.kind, name.partition(":")[2]][name] = result
    for (kind, _), sweep in sweeps.items():
        means = [result.means for result in sweep.values()]
        curves = {
            method: {name: [task[method][name] for task in means] for name in names}
            for method, names in means[0].items()
        }
        if svg := _plot([result.context for result in sweep.values()], curves, "frames shown"):
            yield f"{kind}: {', '.join(sweep)}", svg


def _plot(xs: Sequence[int], curves: Curves, xlabel: str, bound_frames: int = 0) -> bytes | None:
    """Return an SVG with a plot for each metric, or None if there is no curve to draw.

    `bound_frames` frames at each end are shaded, as in the CPAG paper's Fig. 11.
    """
    first = next(iter(curves.values()))
    names = [name for name, ys in first.items() if any(y is not None for y in ys)]
    if len(set(xs)) < 2 or not names:
        return None
    width, height = (5.4, 3.6) if bound_frames else (2.7, 2.7)  # inches
    figure = Figure((width * len(names), height), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for method, by_metric in curves.items():
            style = "-" if bound_frames else LINE_STYLES.get(method, BEST_SAMPLE_STYLE)
            axes.plot(xs, np.array(by_metric[name], float), style, label=method, markersize=3)
        if name == "step":  # or a cut would flatten the rest
            axes.set_yscale("log")
        if bound_frames:
            axes.axvspan(0, bound_frames - 0.5, color="0.92")
            axes.axvspan(xs[-bound_frames] - 0.5, xs[-1], color="0.92")
        axes.set(title=get_metric(name).label, xlabel=xlabel)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles=axes.lines, loc="outside lower center", ncols=len(curves), frameon=False)
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
