"""The CPAG paper's Table 1 and its three studies, rerun on real clips with the footage model.

    python benchmarks/cpag_footage.py CLIP... [--seeds 1] [--pairs 2]

It prints the first tables of docs/cpag-results.md.
"""

import argparse
import time
from itertools import islice
from pathlib import Path

import av
import numpy as np
import torch
from cpag import show, spread

from anytween.engines.base import run_engine
from anytween.engines.loading import load_engine
from anytween.evaluation.generation_features import FALLBACKS, FeatureExtractor, score_frechet
from anytween.evaluation.generation_metrics import (
    BoundStatistics,
    GenerationScorer,
    measure_middle_peak,
)
from anytween.evaluation.results import BOUNDED_METRICS, METRICS
from anytween.evaluation.sequences import find_data_range
from anytween.frame import Frame
from anytween.options import EngineOptions
from anytween.progress import Reporter

WIDTH, BOUND, GAP, MAX_SIDE, MIN_SIDE = 320, 16, 34, 60, 12
TABLE_1 = ["trf", "vibid", "fifo", "cpag", "clean", "replay", "default"]


def read(path):
    with av.open(str(path)) as video:
        stream = video.streams.video[0]
        size = {"width": WIDTH, "height": round(WIDTH * stream.height / stream.width)}
        frames = islice(video.decode(stream), 2 * MAX_SIDE + GAP)
        return [frame.to_ndarray(format="rgb24", interpolation="AREA", **size) for frame in frames]


def replay(before, gap, after):
    """Play the frames before the gap again, cross-faded for a quarter of it from each held end."""
    frames, fade = [], max(2, gap // 4)
    for t in range(gap):
        played = (
            before[t % len(before)] if gap > len(before) else before[(len(before) - gap) // 2 + t]
        )
        first, last = max(0, 1 - (t + 1) / fade), max(0, 1 - (gap - t) / fade)
        mixed = first * before[-1] + (1 - first - last) * played + last * after[0]
        frames.append(np.rint(mixed).astype(np.uint8))
    return frames


def fill(method, before, gap, after, seed):
    """Return a method's frames, and its evaluations."""
    if method == "replay":
        return replay(before, gap, after), np.nan
    options = (
        EngineOptions("default")
        if method == "default"
        else EngineOptions("footage", sampler=method)
    )
    engine = load_engine(options, Reporter())
    times = [*range(-len(before), 0), *range(gap, gap + len(after))]
    made = run_engine(engine, [*map(Frame.from_array, before + after)], times, range(gap), seed)
    frames = [np.ascontiguousarray(frame.to_array()) for frame in made]
    return frames, np.nan if method == "default" else engine.nfe.evaluations


def run(clips, seeds, kind, gap, methods, extractor):
    """Score the methods on every clip that is long enough."""
    scorer = GenerationScorer(kind, BOUND, gap, extractor)
    for name, clip in clips.items():
        side, truth = min(MAX_SIDE, (len(clip) - gap) // 2), {}
        if kind == "loop":
            before = after = clip[:MAX_SIDE]
        elif side >= MIN_SIDE:
            before, after = clip[:side], clip[side + gap :][:side]
            truth = {"source": (clip[side:][:gap], np.nan)}
        else:
            continue
        bounds = BoundStatistics(before[-BOUND:], after[:BOUND], find_data_range(before))
        for seed in range(seeds):
            fills = {method: fill(method, before, gap, after, seed) for method in methods}
            scorer.add(len(scorer.videos), name, bounds, fills | truth)
    return scorer


def each(scorer, method, metric):
    """Each video's score. Clips differ in speed, so steps and motion are relative to its own."""
    figures = []
    for video in scorer.videos:
        if metric == "middle":
            steps = video.curves[method]["step"]
            side = (len(steps) - scorer.gap_frames) // 2
            figures.append(measure_middle_peak(steps[side + 1 : -side]))
        else:
            scale = video.references.get("seam" if metric == "start" else metric, 1)
            figures.append(video.scores[method].get(metric, np.nan) / scale)
    return np.array(figures, float)


def table(title, entries, metrics):
    """`entries` are a row's name, its scorer and its method."""

    def cell(scorer, method, metric):
        figures = each(scorer, method, metric)
        if not np.isfinite(figures).any():
            return "-"
        if metric in ("flicker", "evaluations", "drift"):
            return f"{figures.mean():.{METRICS[metric].decimals}f}"
        return spread(figures, "seam" if metric == "start" else metric)

    rows = [[name, *(cell(scorer, method, m) for m in metrics)] for name, scorer, method in entries]
    show(title, ["", *(METRICS[metric].label for metric in metrics)], rows)


def network_table(title, scorer):
    """The metrics that need an image network, most of which exist only over all the videos."""
    sources, real = scorer.extractor.sources, [f for v in scorer.videos for f in v.bound_features]
    names = [name for name, source in sources.items() if source.network and not source.unavailable]
    rows = []
    for method in scorer.videos[0].scores:
        pooled = score_frechet([video.features[method] for video in scorer.videos], real)
        figures = {name: pooled.get(name, each(scorer, method, name).mean()) for name in names}
        rows.append([method, *(f"{x:.{METRICS[name].decimals}f}" for name, x in figures.items())])
    show(title, ["", *(METRICS[name].label for name in names)], rows)


def main():
    parser = argparse.ArgumentParser(description="Rerun the CPAG paper's experiments on clips.")
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--pairs", type=int, default=2, help="that image networks see of a gap")
    given = parser.parse_args()
    clips = {path.stem: read(path) for path in given.clips}
    names = [name for name in BOUNDED_METRICS if name not in FALLBACKS.values()]
    networks, plain = (
        FeatureExtractor(each, None, given.pairs, torch.device("cpu")) for each in (names, [])
    )

    tasks = {
        kind: run(clips, given.seeds, kind, GAP, TABLE_1, networks)
        for kind in ("loop", "two-bound")
    }
    for kind, scorer in tasks.items():
        entries = [(method, scorer, method) for method in scorer.videos[0].scores]
        columns = ["flicker", "start", "seam", "middle", "motion", "direction", "evaluations"]
        table(f"Table 1, {kind}, {len(scorer.videos)} videos", entries, columns)
        network_table(f"Table 1, {kind}, by image networks", scorer)

    lengths = {gap: run(clips, given.seeds, "loop", gap, ["cpag"], plain) for gap in (4, 84)}
    entries = [
        (f"{BOUND + gap} frames", scorer, "cpag")
        for gap, scorer in sorted((lengths | {GAP: tasks["loop"]}).items())
    ]
    table("Length", entries, ["drift", "seam", "middle", "motion", "direction", "evaluations"])

    ablated = run(clips, given.seeds, "loop", GAP, ["naive", "cpag-unmixed"], plain)
    entries = [
        *((method, ablated, method) for method in ablated.videos[0].scores),
        ("cpag", tasks["loop"], "cpag"),
    ]
    table("Context gap", entries, ["flicker", "middle", "seam", "motion", "direction"])
    print(f"\nThis took {time.process_time() / 60:.1f} minutes of CPU.")


if __name__ == "__main__":
    main()
