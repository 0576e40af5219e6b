"""Trying models on a clip's own frames, to choose one and to say how far it can be trusted.

A *backtest* hides the real frames at an edge, and has them predicted from the rest. It suits a
model that forecasts. A *trial* is for a long gap, which has no one right answer: the default model
and `footage` each fill it at a small size, and their frames should change as the clip's own do.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from anytween.conversion import convert
from anytween.engines.base import EngineSpec
from anytween.errors import format_option
from anytween.frame import Frame, estimate_range
from anytween.jobs.runner import EngineRunner, Request, Target, make_even_targets
from anytween.stabilize import to_bytes
from anytween.timeline import TimedFrame

BACKTEST_FRAMES = 16  # the most that are hidden
BACKTEST_AREA_PIXELS = 160 * 90  # frames are compared at this size, where noise matters little
USEFUL_ERROR_RATIO = 0.8  # a prediction is useful while its error is under this times a hold's...
NEGLIGIBLE_VARIANCE_FRACTION = 0.01  # ...or under this share of the picture's own variance...
MAX_LOCAL_ERROR = 0.35  # ...and the error in its detail is under this share of that variance...
LOCAL_SHARE = 0.02  # ...in all but this much of the picture, such as an animal's legs
LOCAL_PIXELS = 3.0  # the Gaussian that separates detail, and averages its error

MAX_SHORT_FRAMES = 12  # so few new frames are always the default model's
MAX_TRIED_FRAMES = 36
MAX_FALLBACK_FRAMES = 24  # if neither model suits, the default one makes up to this many
TRIAL_AREA_PIXELS = 320 * 180
FLOW_SIZE = (160, 90)
STALL_FRAMES = 5
MIN_STALL_RATIO = 0.7  # of the slowest few changes, to the clip's slowest
MAX_JUMP_RATIO = 2.5  # of the largest change, to the clip's largest
MIN_DIRECTION = -0.3  # the cosine between the new frames' usual flow and the clip's
MIN_CONFIDENCE = {True: 0.65, False: 0.78}  # by whether the model is generative
DOUBTFUL_SHARE = 0.03  # of the frames, which may have less
REST_STEPS = 4  # at an edge, that show a freeze...
MAX_REST_RATIO = 0.1  # ...if all are under this share of the clip's steps where it is fastest
MAX_FADED_RATIO = 0.5  # of a faded frame's contrast or brightness, to the clip's
MAX_FLAT_CONTRAST = 0.01  # the deviation of a frame that shows next to nothing; white is 1
REPLAY_CAVEAT = "replays other moments of the clip, and is no record or forecast"


@dataclass(frozen=True)
class Choice:
    """The model for a long gap, and whether its frames are expected to look right."""

    runner: EngineRunner
    suits: bool


def offer_footage(
    runner: EngineRunner, count: int, short: int = MAX_SHORT_FRAMES
) -> EngineRunner | None:
    """Return a runner of `footage`, if a job may choose it for a gap of `count` frames.

    A gap of up to `short` frames is the default model's.
    """
    is_wanted = count > short or (count and runner.varied)
    footage = runner.load_footage() if runner.load_footage and is_wanted else None
    return footage if footage and footage.engine.spec.footage_frames else None


def choose_model(
    runner: EngineRunner,
    footage: EngineRunner,
    before: Sequence[TimedFrame],
    count: int,
    after: Sequence[TimedFrame],
    rate: Fraction,
    place: str,
    keeps: bool = False,
    may_decline: bool = False,
) -> Choice | None:
    """Choose between the default model and `footage` for `count` frames, and note the reason.

    `before` and `after` are the usable frames on the gap's two sides, in time order, and `place`
    names it for the user. If neither model suits it, `keeps` stays with the default one, and with
    `may_decline` the caller leaves the gap as it is. Returns None if there are too few frames for
    `footage`.
    """
    longest = (footage.engine.spec.max_missing_frames + 1) / rate
    before, after = _take_unbroken(before[::-1], longest)[::-1], _take_unbroken(after, longest)
    if max(len(before), len(after)) < footage.engine.spec.footage_frames:
        if runner.varied:
            return Choice(footage, False)  # which then says what it needs
        runner.note(
            f"The model footage was not tried for {place}: it needs"
            f" {footage.engine.spec.footage_frames} frames in a row there, with no cut or pause."
        )
        return None
    head, tail = ([_shrink(timed.frame) for timed in side] for side in (before, after))
    if all(_is_at_rest(side) for side in (head[::-1], tail) if side):
        rest = "the picture is still or faded there"
        if not runner.varied:
            runner.note(f"The model footage was not tried for {place}: {rest}.")
            return Choice(runner, False)
        runner.warn(f"The model footage will bring {place} to life, though {rest}.")
    runner.progress("Trying the models", 0, 2)
    fault = "has only one result" if runner.varied else _find_fault(runner, head, count, tail)
    runner.progress("Trying the models", 1, 2)
    own_fault = _find_fault(footage, head, count, tail) if fault else None
    runner.progress("Trying the models", 2, 2)
    default = format_option("model", "default")
    default += f" without {format_option('samples')}" if runner.varied else ""
    caveat = f" It {REPLAY_CAVEAT}; {default} avoids it."
    if not own_fault:
        chosen, reason = (footage, f", and default {fault}") if fault else (runner, "")
        runner.note(
            f"The model {chosen.model} made {place}: it passed a trial on the clip{reason}."
            + (caveat if chosen is footage else "")
        )
        return Choice(chosen, True)
    verdict = f"in a trial on the clip, default {fault}, and footage {own_fault}"
    if may_decline:
        named = format_option("model", "footage")
        runner.note(f"Neither model suits {place}: {verdict}. {named} makes them anyway.")
        return Choice(runner, False)
    chosen = runner if (keeps or count <= MAX_FALLBACK_FRAMES) and not runner.varied else footage
    runner.warn(f"Neither model will make {place} look right: {verdict}.")
    runner.note(
        f"The model {chosen.model} made {place}, though neither passed the trial."
        + (caveat if chosen is footage else "")
    )
    return Choice(chosen, False)


def take_context(
    spec: EngineSpec, before: list[TimedFrame], after: list[TimedFrame]
) -> list[TimedFrame]:
    """Return as many of the frames nearest a gap as an engine can use."""
    reach = spec.context_frames if before and after else spec.history_frames
    return before[-reach:] + after[:reach]


def _is_at_rest(frames: Sequence[Frame]) -> bool:
    """Return whether a shot, given from its edge inwards, is frozen or faded out at that edge."""
    greys = [frame.to_grey(frame.size) for frame in frames]
    levels = np.array([(grey.std(), grey.mean()) for grey in greys])
    is_faded = (levels[0] < MAX_FADED_RATIO * np.quantile(levels, 0.75, axis=0)).any()
    if is_faded or levels[0, 0] < MAX_FLAT_CONTRAST:
        return True
    changes = measure_changes(frames)
    if len(changes) < STALL_FRAMES:
        return False
    fastest = np.median(sliding_window_view(changes, STALL_FRAMES), axis=1).max()
    return bool(max(changes[:REST_STEPS]) <= MAX_REST_RATIO * fastest)


def _take_unbroken(frames: Sequence[TimedFrame], longest: Fraction) -> Sequence[TimedFrame]:
    """Return the frames up to the first two that are more than `longest` seconds apart."""
    breaks = (n for n, (a, b) in enumerate(pairwise(frames), 1) if abs(b.time - a.time) > longest)
    return frames[: next(breaks, None)]


def _find_fault(
    runner: EngineRunner, before: list[Frame], count: int, after: list[Frame]
) -> str | None:
    """Fill the gap, or a shorter one like it, and return what is wrong as a phrase, if anything."""
    spec, tried = runner.engine.spec, min(count, MAX_TRIED_FRAMES)
    runner = replace(runner, sample=0)  # so that every sample gets the same verdict
    usual = [measure_changes(side) for side in (before, after) if len(side) > 1]
    if not (spec.generative or (before and after)):
        shot = _put_on_clock(before or after, 0)[:: -1 if before else 1]
        useful, tested = backtest(runner, shot, count, Fraction(1), local=True)
        if useful < tested:
            return (
                f"went wrong after {useful} frame{'' if useful == 1 else 's'}"
                if useful
                else "went wrong at once"
            )
    context = take_context(spec, _put_on_clock(before, -len(before)), _put_on_clock(after, tried))
    request = Request(context, make_even_targets(Fraction(0), tried, Fraction(1)))
    made = [timed.frame for timed in runner.submit(request, Fraction(1))]
    changes = measure_changes([*before[-1:], *made, *after[:1]])
    if (
        _find_slowest(changes) < MIN_STALL_RATIO * min(map(_find_slowest, usual))
        and not spec.generative
    ):
        return "nearly froze"
    if max(changes) > MAX_JUMP_RATIO * max(map(max, usual)) + 1e-4:
        return "jumped"
    if before and after and not spec.generative:
        own, real = _measure_usual_flow(made), _measure_usual_flow(max(before, after, key=len))
        if own @ real < MIN_DIRECTION * np.linalg.norm(own) * np.linalg.norm(real):
            return "ran backwards"
    confidences = [1.0 if frame.confidence is None else frame.confidence for frame in made]
    is_doubtful = np.quantile(confidences, DOUBTFUL_SHARE) < MIN_CONFIDENCE[spec.generative]
    if is_doubtful and spec.generative:
        return "left ghosts of what does not repeat"
    if is_doubtful and before and after:
        return "lost track of the motion"
    if count > tried and not spec.generative and max(map(max, usual)) > 0:
        return f"could be trusted for only {tried} frames"
    return None


def backtest(
    runner: EngineRunner, shot: Sequence[TimedFrame], asked: int, rate: Fraction, local: bool
) -> tuple[int, int]:
    """Hide and predict up to `asked` frames at an edge. Return how many were useful, of how many.

    `shot` starts at the edge. Half of it stays as context, or all that the engine can use if less.
    With `local`, a frame also fails for a small part that is badly wrong, as it does to the eye.
    A stochastic model is judged by the mean of two samples, since even a perfect one's single
    sample has twice the squared error of its forecast.
    """
    history = runner.engine.spec.history_frames
    shot = shot[: history + BACKTEST_FRAMES]
    count = min(asked, len(shot) - min(history, max(2, len(shot) // 2)))
    hidden, context = shot[:count][::-1], shot[count:][:history]
    targets = [Target(t.time, t.time, t.duration) for t in hidden]
    request = Request(sorted(context, key=lambda timed: timed.time), targets)
    samples = range(2 if runner.engine.spec.stochastic else 1)
    runs = [replace(runner, sample=sample).submit(request, rate) for sample in samples]
    for useful, (truth, *predicted) in enumerate(zip(hidden, *runs, strict=True)):
        limit = USEFUL_ERROR_RATIO * _measure_errors([context[0].frame], truth.frame)[0]
        frames = [_hold_in_holes(timed, context[0]) for timed in predicted]
        error, local_error = _measure_errors(frames, truth.frame)
        if not error <= max(limit, NEGLIGIBLE_VARIANCE_FRACTION) or (
            local and local_error > MAX_LOCAL_ERROR
        ):
            return useful, count
    return count, count


def _hold_in_holes(predicted: TimedFrame, held: TimedFrame) -> Frame:
    """Return a prediction that is no better and no worse than holding, where it has no data."""
    pairs = zip(predicted.frame.planes, held.frame.planes, strict=True)
    return Frame(tuple(np.where(np.isnan(a), b, a) for a, b in pairs), held.frame.format)


def _measure_errors(samples: Sequence[Frame], truth: Frame) -> tuple[float, float]:
    """Return their mean's squared error, overall and in the worst detail, over the variance."""
    size = truth.size_within_area(BACKTEST_AREA_PIXELS)
    real, *made = (frame.to_grey(size).astype(np.float64) for frame in (truth, *samples))
    error = (np.mean(made, 0) - real) / (real.std() + 1e-15)
    detail = error - cv2.GaussianBlur(error, (0, 0), LOCAL_PIXELS)
    local = cv2.GaussianBlur(detail**2, (0, 0), LOCAL_PIXELS)
    return float(np.mean(error**2)), float(np.quantile(local, 1 - LOCAL_SHARE))


def measure_changes(frames: Iterable[Frame], area: int = TRIAL_AREA_PIXELS) -> list[float]:
    """Return each frame's mean absolute difference in brightness from the one before it."""
    lumas = (frame.to_grey(frame.size_within_area(area)) for frame in frames)
    return [float(np.abs(later - earlier).mean()) for earlier, later in pairwise(lumas)]


def _measure_usual_flow(frames: Sequence[Frame]) -> NDArray[np.float32]:
    """Return the median optical flow of some frames, flattened."""
    greys = [frame.to_grey(FLOW_SIZE) for frame in frames[:MAX_TRIED_FRAMES]]
    low, span = estimate_range(greys)
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    pairs = pairwise(to_bytes(grey, low, span) for grey in greys)
    flows = [dis.calc(one, other, None) for one, other in pairs]  # type: ignore[call-overload]
    return np.asarray(np.median(flows, axis=0).ravel())


def _find_slowest(changes: Sequence[float]) -> float:
    """Return the smallest mean of a few changes in a row."""
    run = min(STALL_FRAMES, len(changes))
    return float(np.convolve(changes, np.ones(run) / run, "valid").min())


def _shrink(frame: Frame) -> Frame:
    return convert(frame, frame.format, frame.size_within_area(TRIAL_AREA_PIXELS))


def _put_on_clock(frames: Iterable[Frame], start: int) -> list[TimedFrame]:
    """Give frames times a second apart, from `start` on."""
    return [
        TimedFrame(frame, Fraction(time), Fraction(1)) for time, frame in enumerate(frames, start)
    ]
