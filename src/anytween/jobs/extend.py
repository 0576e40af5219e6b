"""The extend job, which adds frames before and after a clip, and generate, which needs no clip.

Extrapolation soon becomes guesswork, so `extend` first runs a *backtest*. It hides the real frames
nearest the edge, predicts them from the rest, and tells the user if the prediction beat a held
frame for fewer frames than were asked for.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice

import numpy as np

from anytween.engines.base import check_length
from anytween.errors import InputError, ModelError, format_option
from anytween.frame import Frame
from anytween.jobs.clip_ends import Edge, read_edge_shot
from anytween.jobs.runner import EngineRunner, Request, Target, hold_frame, make_even_targets
from anytween.jobs.stream import VideoStream, make_silent_edit, shift_frames
from anytween.timeline import TimedFrame, VideoInfo

BACKTEST_FRAMES = 16  # read at each edge beyond the engine's context, to be hidden and predicted
BACKTEST_AREA_PIXELS = 160 * 90  # frames are compared at this size, where noise matters little
USEFUL_ERROR_RATIO = 0.8  # a prediction is useful while its error is under this times a hold's...
NEGLIGIBLE_VARIANCE_FRACTION = 0.01  # ...or under this share of the picture's own variance


def extend(stream: VideoStream, runner: EngineRunner, after: int, before: int) -> VideoStream:
    """Return the clip with `before` new frames ahead of its start, and `after` past its end."""
    info, spec = stream.info, runner.engine.spec
    if info.count < 2 and not spec.generative:
        raise InputError("the input has only one frame, and extending needs two to see motion")
    window, delay = spec.history_frames + BACKTEST_FRAMES, before / info.rate

    def plan() -> Iterator[TimedFrame | Request]:
        source = shift_frames(stream.frames(), delay)
        if before:
            head = deque(islice(source, window))
            targets = make_even_targets(Fraction(0), before, info.rate)
            yield from _plan_edge(head, "start", targets, runner, info)
            # Popping lets each frame be freed once it has been passed on.
            source = chain((head.popleft() for _ in range(len(head))), source)
        tail: deque[TimedFrame] = deque(maxlen=window if after else 0)
        for timed in source:
            tail.append(timed)
            yield timed
        if after:
            targets = make_even_targets(tail[-1].time + tail[-1].duration, after, info.rate)
            yield from _plan_edge(tail, "end", targets, runner, info)

    extended = replace(info, count=info.count + after + before, loops=False)
    edits = [make_silent_edit(delay), *stream.edits] if before else stream.edits
    return VideoStream(extended, lambda: runner.run_plan(plan(), info.rate), edits)


def generate(runner: EngineRunner, count_at_rate: Callable[[Fraction], int]) -> VideoStream:
    """Return a clip that a generative model makes with no context frames.

    Only the model knows the frame rate, so `count_at_rate` turns that into a number of frames.
    """
    info = runner.engine.spec.default_output
    if info is None:
        raise ModelError(
            f"the model {runner.model} needs frames to start from; generate takes a diffusion"
            f" model, such as {format_option('model', 'sparks')}"
        )
    rate, count = info.rate, count_at_rate(info.rate)
    check_length(runner.engine.spec, count)
    request = Request([], make_even_targets(Fraction(0), count, rate))
    edits = [make_silent_edit(count / rate)]
    return VideoStream(replace(info, count=count), lambda: runner.submit(request, rate), edits)


def _plan_edge(
    frames: Iterable[TimedFrame],
    edge: Edge,
    targets: list[Target],
    runner: EngineRunner,
    info: VideoInfo,
) -> Iterator[TimedFrame | Request]:
    """Yield the request for the targets at one edge, or held frames if no motion shows there."""
    shot, spec = read_edge_shot(frames, edge, info), runner.engine.spec
    if len(shot) == 1 and not spec.generative:
        runner.note(f"The shot at the clip's {edge} has one frame and no motion, so it is held.")
        yield from hold_frame(shot[0].frame, targets)
        return
    if not spec.generative:  # a generative model is not meant to match what really happened
        _backtest(runner, shot, len(targets), info.rate, edge)
    yield _build_request(shot[: spec.history_frames], targets)


def _build_request(context: Iterable[TimedFrame], targets: list[Target]) -> Request:
    """Return a request whose context is put in time order."""
    return Request(sorted(context, key=lambda timed: timed.time), targets)


def _backtest(
    runner: EngineRunner, shot: list[TimedFrame], asked: int, rate: Fraction, edge: Edge
) -> None:
    """Hide and predict the frames at an edge, and leave a note unless `asked` of them are useful.

    `shot` starts at the edge. Half of it stays as context, or all that the engine can use if less.
    """
    history = runner.engine.spec.history_frames
    count = min(asked, len(shot) - min(history, max(2, len(shot) // 2)))
    if not count:
        runner.note(f"The shot at the clip's {edge} is too short to try the model on.")
        return
    hidden, context = shot[:count][::-1], shot[count:][:history]
    request = _build_request(context, [Target(t.time, t.time, t.duration) for t in hidden])
    useful = 0
    for predicted, truth in zip(runner.submit(request, rate), hidden, strict=True):
        limit = USEFUL_ERROR_RATIO * _relative_error(context[0].frame, truth.frame)
        error = _relative_error(predicted.frame, truth.frame)
        if not error <= max(limit, NEGLIGIBLE_VARIANCE_FRACTION):
            break
        useful += 1
    if not useful:
        runner.note(
            f"Tried on the clip's own {edge}, the model did not clearly beat a held frame even one"
            " frame away, so all the new frames there are guesses."
        )
    elif useful < count:
        runner.note(
            f"Tried on the clip's own {edge}, the model beat a held frame for {useful} of the"
            f" {asked} frames asked for; beyond that it is guessing."
        )
    elif count < asked:
        runner.note(
            f"Tried on the clip's own {edge}, the model held up for {count} of the {asked} frames"
            " asked for; the rest could not be tested."
        )


def _relative_error(predicted: Frame, truth: Frame) -> float:
    """Return the mean squared error in brightness, as a share of the variance of `truth`."""
    size = truth.size_within_area(BACKTEST_AREA_PIXELS)
    made, real = (frame.to_grey(size).astype(np.float64) for frame in (predicted, truth))
    return float(np.mean((made - real) ** 2) / (real.var() + 1e-30))
