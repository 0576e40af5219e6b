"""The extend job, which adds frames before and after a clip, and generate, which needs no clip.

Extrapolation soon becomes guesswork, so `extend` first runs a backtest, and tells the user if the
prediction was useful for fewer frames than were asked for. For a long extension with no model
named, a trial may choose `footage` instead. Both are in `trial`.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice

from anytween.engines.base import check_length
from anytween.errors import InputError, ModelError, format_option
from anytween.jobs.clip_ends import Edge, read_edge_shot
from anytween.jobs.runner import EngineRunner, Request, Target, hold_frame, make_even_targets
from anytween.jobs.stream import (
    MIN_SUSTAINED_SECONDS,
    VideoStream,
    make_silent_edit,
    shift_frames,
    sustain_edits,
)
from anytween.jobs.trial import BACKTEST_FRAMES, backtest, choose_model, offer_footage
from anytween.timeline import TimedFrame, VideoInfo


def extend(stream: VideoStream, runner: EngineRunner, after: int, before: int) -> VideoStream:
    """Return the clip with `before` new frames ahead of its start, and `after` past its end."""
    info, spec = stream.info, runner.engine.spec
    if info.count < 2 and not spec.generative:
        raise InputError("the input has only one frame, and extending needs two to see motion")
    longest = offer_footage(runner, max(after, before)) or runner
    window, delay = longest.engine.spec.history_frames + BACKTEST_FRAMES, before / info.rate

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
    edits = sustain_edits(stream.edits, after / info.rate)
    if before:
        edits = [replace(make_silent_edit(delay), ambient=delay >= MIN_SUSTAINED_SECONDS), *edits]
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
    shot = read_edge_shot(frames, edge, info)
    if footage := offer_footage(runner, len(targets)):
        before, after = (shot[::-1], []) if edge == "end" else ([], shot)
        place = f"the frames {'after' if before else 'before'} the clip"
        choice = choose_model(runner, footage, before, len(targets), after, info.rate, place)
        runner = choice.runner if choice else runner
    spec = runner.engine.spec
    if len(shot) == 1 and not spec.generative:
        runner.note(f"The shot at the clip's {edge} has one frame and no motion, so it is held.")
        yield from hold_frame(shot[0].frame, targets)
        return
    # A generative model is not meant to match what happened, and all samples share one result.
    if not spec.generative and runner.sample == 0:
        _backtest(runner, shot, len(targets), info, edge)
    context = sorted(shot[: spec.history_frames], key=lambda timed: timed.time)
    yield Request(context, targets, runner, is_gap=True)


def _backtest(
    runner: EngineRunner, shot: list[TimedFrame], asked: int, info: VideoInfo, edge: Edge
) -> None:
    """Run a backtest on the shot at an edge, and leave a note unless `asked` frames are useful."""
    useful, count = backtest(runner, shot, asked, info.rate, local=not info.measured)
    if not count:
        runner.note(f"The shot at the clip's {edge} is too short to try the model on.")
    elif not useful:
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
