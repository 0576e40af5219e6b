"""Frames after a clip's end and before its start."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain, islice, takewhile

import numpy as np

from anytween.engines.base import check_length
from anytween.errors import InputError, ModelError, format_option
from anytween.frame import Frame
from anytween.jobs.runner import HOLD, EngineRunner, Request, Target, even_targets, shift_frames
from anytween.jobs.shots import Edge, edge_shot
from anytween.jobs.stream import VideoStream, silence
from anytween.timeline import TimedFrame, VideoInfo

# Frames after a clip's end and before its start.

TRIAL = 16  # the most frames that are hidden to try the model
USEFUL = 0.8  # a forecast is of use while its error is under this share of a held frame's
UNSEEN = 0.01  # or under this share of the picture's own variance
COMPARED_AREA = 160 * 90  # pictures are compared at this size, where noise matters little


def extend(reel: VideoStream, maker: EngineRunner, after: int, before: int) -> VideoStream:
    """The clip with that many new frames at each end."""
    if reel.info.count < 2 and not maker.engine.spec.generative:
        raise InputError("the input has only one frame, and extending needs two to see motion")
    rate, window = reel.info.rate, maker.engine.spec.history + TRIAL
    lead = before / rate

    def plan() -> Iterator[TimedFrame | Request]:
        source = shift_frames(reel.frames(), lead)
        if before:
            head = deque(islice(source, window))
            yield from _beyond(
                head, "start", even_targets(Fraction(0), before, rate), maker, reel.info
            )
            source = chain((head.popleft() for _ in range(len(head))), source)
        tail: deque[TimedFrame] = deque(maxlen=window if after else 0)
        for shown in source:
            tail.append(shown)
            yield shown
        if after:
            end = tail[-1].time + tail[-1].duration
            yield from _beyond(tail, "end", even_targets(end, after, rate), maker, reel.info)

    video = replace(reel.info, count=reel.info.count + after + before, loops=False)
    edits = [silence(lead), *reel.edits] if before else reel.edits
    return VideoStream(video, lambda: maker.run_plan(plan(), rate), edits)


def _beyond(
    frames: Iterable[TimedFrame],
    edge: Edge,
    slots: list[Target],
    maker: EngineRunner,
    video: VideoInfo,
) -> Iterator[TimedFrame | Request]:
    """What fills the slots at that edge of the frames."""
    shot, invents = edge_shot(frames, edge, video), maker.engine.spec.generative
    if len(shot) == 1 and not invents:
        maker.note(f"The shot at the clip's {edge} has one frame and no motion, so it is held.")
        yield from (TimedFrame(shot[0].frame, slot.time, slot.duration, HOLD) for slot in slots)
        return
    if not invents:  # invention does not claim to foretell
        _try(maker, shot, len(slots), video.rate, edge)
    yield _request(shot[: maker.engine.spec.history], slots)


def _request(context: Iterable[TimedFrame], slots: list[Target]) -> Request:
    return Request(sorted(context, key=lambda shown: shown.time), slots)


def _try(
    maker: EngineRunner, shot: list[TimedFrame], asked: int, rate: Fraction, edge: Edge
) -> None:
    """Hide the frames nearest the edge, forecast them, and say if `asked` is out of reach."""
    history = maker.engine.spec.history
    count = min(asked, len(shot) - min(history, max(2, len(shot) // 2)))
    if not count:
        maker.note(f"The shot at the clip's {edge} is too short to try the model on.")
        return
    hidden, context = shot[:count][::-1], shot[count:][:history]
    request = _request(context, [Target(s.time, s.time, s.duration) for s in hidden])
    errors = (
        (_unexplained(made.frame, truth.frame), _unexplained(context[0].frame, truth.frame))
        for made, truth in zip(maker.submit(request, rate), hidden, strict=True)
    )
    reach = len(list(takewhile(lambda e: e[0] <= max(USEFUL * e[1], UNSEEN), errors)))
    if not reach:
        maker.note(
            f"Tried on the clip's own {edge}, the model did not clearly beat a held frame even one"
            " frame away, so all the new frames there are guesses."
        )
    elif reach < count:
        maker.note(
            f"Tried on the clip's own {edge}, the model beat a held frame for {reach} of the"
            f" {asked} frames asked for; beyond that it is guessing."
        )
    elif count < asked:
        maker.note(
            f"Tried on the clip's own {edge}, the model held up for {count} of the {asked} frames"
            " asked for; the rest could not be tested."
        )


def _unexplained(guess: Frame, truth: Frame) -> float:
    """The squared error of `guess`, as a share of the variance of `truth`."""
    size = truth.size_within(COMPARED_AREA)
    made, real = (frame.brightness(size).astype(np.float64) for frame in (guess, truth))
    return float(np.mean((made - real) ** 2) / (real.var() + 1e-30))


# A clip from nothing.


def generate(maker: EngineRunner, frames_at: Callable[[Fraction], int]) -> VideoStream:
    """`frames_at` gives the length at a rate, which only the model knows."""
    canvas = maker.engine.spec.default_output
    if canvas is None:
        raise ModelError(
            f"the model {maker.model} needs frames to start from; generate takes a diffusion model,"
            f" such as {format_option('model', 'sparks')}"
        )
    rate, count = canvas.rate, frames_at(canvas.rate)
    check_length(maker.engine.spec, count)
    request = Request([], even_targets(Fraction(0), count, rate))
    video = replace(canvas, count=count)
    return VideoStream(video, lambda: maker.submit(request, rate), [silence(count / rate)])
