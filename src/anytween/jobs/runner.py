"""Requests for new frames, and the runner that has an engine make them.

Jobs count time in seconds and engines in frame steps, and this is the one place that converts. It
also gives each request its own seed, and submits requests early to keep the engine busy.
"""

from bisect import bisect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import count, pairwise
from typing import cast

from anytween.engines.base import Engine, Joiner, derive_seed, run_engine
from anytween.errors import OptionError, format_option
from anytween.frame import Frame
from anytween.options import SeamMode
from anytween.progress import Note, Progress
from anytween.timeline import TimedFrame

HOLD = "hold"  # the `made_by` of a frame that only repeats another
EXTRA_QUEUED_FRAMES = 8  # real frames that may queue behind a request, beyond the engine's prefetch


@dataclass(frozen=True)
class Target:
    """A frame to make. All times are in seconds.

    Attributes:
        source_time: The moment of the action that it shows, on the context frames' clock.
        time: When it appears in the output.
        duration: How long it stays there.
    """

    source_time: Fraction
    time: Fraction
    duration: Fraction


@dataclass(frozen=True)
class Request:
    """One call to an engine: the known frames, in time order, and the frames to make from them."""

    context: Sequence[TimedFrame]
    targets: Sequence[Target]
    runner: "EngineRunner | None" = None  # chosen for this gap, in place of the job's own
    is_gap: bool = False  # the targets are all the frames between two known ones, or beyond one


@dataclass(frozen=True)
class EngineRunner:
    """Runs one job's requests on an engine, and carries the job's callbacks.

    Attributes:
        engine: Makes the frames.
        model: The model's name, which becomes each new frame's `made_by`.
        seed: The user's seed.
        note: Takes a sentence for the user.
        progress: Takes progress reports.
        sample: Which of several results of the same job this is.
        varied: Whether several are wanted, so that the model must be stochastic.
        warn: Takes a sentence that the user should see before a long wait.
        seam: How the user wants two ends joined that do not lead to each other.
        load_footage: If the user named no model, gives a runner of `footage`, which a job may
            choose for a long gap in place of this one.
    """

    engine: Engine
    model: str
    seed: int
    note: Note
    progress: Progress
    sample: int = 0
    varied: bool = False
    load_footage: "Callable[[], EngineRunner] | None" = None
    warn: Note = lambda sentence: None
    seam: SeamMode = "auto"

    def for_seams(self, mode: SeamMode = "auto", prefers_morph: bool = False) -> "EngineRunner":
        """Return a runner that crosses gaps by the user's `seam`, or by `mode` if that is "auto".

        The arguments are those of `Joiner.with_seam`, and any other engine is left to its own way.
        Raises OptionError if the user's choice cannot be followed.
        """
        runner, takes_seam = self, self.engine.spec.takes_seam
        if self.seam != "auto":
            option = format_option("seam", self.seam)
            if self.varied:
                raise OptionError(
                    f"{option} has only one result; leave out {format_option('samples')}"
                )
            if not takes_seam:
                raise OptionError(f"{option} needs a motion model, and values that are not labels")
            runner, mode = replace(self, load_footage=None), self.seam
        if not takes_seam:
            return self
        return replace(runner, engine=cast(Joiner, self.engine).with_seam(mode, prefers_morph))

    def submit(self, request: Request, rate: Fraction, index: int = 0) -> Iterator[TimedFrame]:
        """Start a request, and return an iterator that waits for its frames.

        `rate` is the context's frame rate. The request's seed comes from the user's seed, the
        sample and `index`, which is its position among the job's requests.
        """
        if request.runner and request.runner is not self:
            return request.runner.submit(request, rate, index)
        if not request.targets:
            return iter(())
        origin = request.context[0].time if request.context else request.targets[0].source_time
        context = [timed.frame for timed in request.context]
        times = [float((timed.time - origin) * rate) for timed in request.context]
        at = [float((target.source_time - origin) * rate) for target in request.targets]
        if request.is_gap and self.engine.spec.footage_frames:
            times, at = _snap_to_steps(times, at)
        seed = derive_seed(self.seed, self.sample, index)
        frames = run_engine(self.engine, context, times, at, seed)
        made = zip(frames, request.targets, strict=True)
        return (
            TimedFrame(frame, t.time, t.duration, self.model, confidence=frame.confidence)
            for frame, t in made
        )

    def run_plan(
        self, plan: Iterable[TimedFrame | Request], rate: Fraction
    ) -> Iterator[TimedFrame]:
        """Yield a plan's frames in order, with each request replaced by the frames made for it.

        A request is submitted as soon as it is read from the plan, and queued. Its frames are
        collected only when `_is_due` says so, which lets the engine work on several at once.
        """
        queue: deque[tuple[Iterable[TimedFrame], int]] = deque()  # frames, and how many are new
        indices, prefetch = count(), 0
        for item in plan:
            if isinstance(item, TimedFrame):
                queue.append(([item], 0))
            else:
                queue.append((self.submit(item, rate, next(indices)), len(item.targets)))
                context = item.context
                prefetch = self.engine.spec.prefetch(context[0].frame.size) if context else 0
            while queue and _is_due([new_frames for _, new_frames in queue], prefetch):
                yield from queue.popleft()[0]
        for frames, _ in queue:
            yield from frames


def _snap_to_steps(times: Sequence[float], at: Sequence[float]) -> tuple[list[float], list[float]]:
    """Put a gap's context and targets on whole steps, for an engine that needs only their order.

    So a clip with a varying rate can be used. A break within the context keeps its length.
    """
    split, snapped = bisect(times, at[0]), [0.0]
    for index, (earlier, later) in enumerate(pairwise(times), 1):
        snapped.append(
            snapped[-1] + (len(at) + 1 if index == split else max(1, round(later - earlier)))
        )
    first = snapped[split - 1] + 1 if split else -len(at)
    return snapped, [first + step for step in range(len(at))]


def _is_due(new_frames: Sequence[int], prefetch: int) -> bool:
    """Return whether to yield the head of the queue now, or else to read more of the plan first.

    `new_frames` holds the number of frames that the engine makes for each entry in the queue, which
    is 0 for a real frame. `prefetch` is how many the engine wants to have been asked for early.

    A real frame is ready, so it goes at once. Collecting a request blocks until it is finished, and
    nothing is submitted meanwhile, so it waits until the engine has `prefetch` later frames to go
    on with. But where requests are rare, as in `repair`, that would pile the clip up in memory. So
    it also goes when too many real frames are queued: more than the one for each new frame that
    doubling the rate needs, plus `EXTRA_QUEUED_FRAMES`.
    """
    head, *behind = new_frames
    return head == 0 or sum(behind) >= prefetch or behind.count(0) > prefetch + EXTRA_QUEUED_FRAMES


def make_even_targets(start: Fraction, frames: int, rate: Fraction) -> list[Target]:
    """Return that many targets, one step apart from `start` on, each showing its own moment."""
    return [Target(start + i / rate, start + i / rate, 1 / rate) for i in range(frames)]


def hold_frame(frame: Frame, targets: Iterable[Target]) -> Iterator[TimedFrame]:
    """Fill the targets with copies of one frame, where there is no motion to go by."""
    return (TimedFrame(frame, target.time, target.duration, HOLD) for target in targets)
