"""The interface that every engine implements, and the checks that a request must pass.

A request gives *context* frames with their times, and asks for *target* frames at other times.
Times are counted in frame steps: neighbouring frames of the input are 1 apart.
"""

import math
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from anytween.errors import ModelError, format_option
from anytween.frame import Frame
from anytween.limits import MAX_REACH_STEPS
from anytween.options import SeamMode
from anytween.timeline import VideoInfo

Time = TypeVar("Time", int, float)
MAX_AREA_RATIO = 1.5  # of a frame to those that a model learned on; beyond it, it does badly


@dataclass(frozen=True)
class EngineSpec:
    """What an engine can do, and what it requires of a request.

    Attributes:
        context_frames: The frames that it can use on each side of a gap.
        history_frames: The frames that it can use when all of them lie on one side of the targets.
        size: The only width and height that it takes, if there is just one.
        grid_steps: If set, target times must be multiples of this many frame steps.
        stochastic: Whether another seed gives other frames.
        size_multiple: A frame's width and height must be multiples of this many pixels.
        prompted: Whether it is guided by a text prompt.
        trained_size: The size that it learned at, if it also takes others.
        block_frames: A gap's length must be a multiple of this many frames.
        default_output: The size, pixel format and rate of what it generates with no context.
        footage_frames: If set, it makes new content out of its context, and needs this many frames
            in a row on one side.
        max_missing_frames: The longest break in such a row, as where repeats were left out.
        takes_nodata: Whether it learned to work around missing values, so they need no filling in.
            Given any, it leaves a forecast missing where its own flow comes in from outside.
        takes_seam: Whether it is a `Joiner`, and so can morph, wipe and dissolve.
        shares_motion: Whether it is a `MotionSharer`, and so has a quicker way to make sub-frames.
        prefetch: From a frame size to how many frames to request early, to keep the engine busy.
    """

    context_frames: int
    history_frames: int
    size: tuple[int, int] | None = None
    grid_steps: float | None = None
    stochastic: bool = False
    size_multiple: int = 1
    prompted: bool = False
    trained_size: tuple[int, int] | None = None
    block_frames: int = 1
    default_output: VideoInfo | None = None
    footage_frames: int = 0
    max_missing_frames: int = 0
    takes_nodata: bool = False
    takes_seam: bool = False
    shares_motion: bool = False
    prefetch: Callable[[tuple[int, int]], int] = lambda size: 0

    @property
    def generative(self) -> bool:
        """Whether it makes new content, and so fills a gap of any length."""
        return self.default_output is not None or self.footage_frames > 0


class Engine(Protocol):
    """A loaded model, ready to make frames. Call it through `run_engine`."""

    spec: EngineSpec

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """Yield the frame at each time in `at`, in the context's size and pixel format.

        `times` has the time of each context frame. It increases, and holds none of `at`. Only a
        generative engine takes an empty context. An engine may start work before the first frame
        is read, so that a caller who requests ahead keeps it busy. It may set each frame's
        `confidence`, which reaches the user's report.
        """
        ...


class Guide(Engine, Protocol):
    """An engine that also tells where things go, so that another engine can build on its frames."""

    def track(
        self, context: Sequence[Frame], times: Sequence[float], index: int, time: float
    ) -> NDArray[np.float32]:
        """Return the flow that takes the context frame at `index` to `time`.

        No other context frame may lie between the two, though one may be at `time`. The flow is
        (2, H, W), x and y in pixels of the frame, on an even grid that may be coarser.
        """
        ...


class Joiner(Engine, Protocol):
    """An engine that can also join two sides that are not one unbroken action."""

    def with_seam(self, mode: SeamMode, prefers_morph: bool) -> Engine:
        """Return an engine that crosses every gap by `mode`, and keeps out of black bars.

        With "auto" it follows the action if it can, morphs sides that match, and else wipes. If it
        `prefers_morph`, a looser match will do.
        """
        ...


class MotionSharer(Engine, Protocol):
    """An engine that can make frames at nearby times from one estimate of the motion."""

    def with_shared_motion(self, estimates: int) -> Engine:
        """Return an engine that estimates the motion at only so many even times in each gap.

        Things still lie where they should in each frame, but their outlines are those of the
        nearest estimate. That is quicker, and does not show once the frames are averaged.
        """
        ...


def derive_seed(entropy: int | Sequence[int], sample: int, index: int = 0) -> int:
    """Return the engine's seed for request `index` of one of several samples.

    Samples 0 and 1, 2 and 3 and so on get seeds that differ only in their lowest bit. An engine
    may treat such seeds as a pair, and draw opposite noise for them.
    """
    second = sample % 2
    seeds = np.random.SeedSequence(entropy, spawn_key=(sample - second, index))
    return int(seeds.generate_state(1)[0]) ^ second


def run_engine(
    engine: Engine, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
) -> Iterator[Frame]:
    """Check a request against the engine's spec, and start it. The arguments are `synthesize`'s.

    Jobs, `anytween.synthesize` and evaluation all call an engine through this. It raises
    ModelError for a request that could be answered only by resizing frames or rounding times.
    """
    for frame in context:
        check_size(engine.spec, frame.size)
    grid = engine.spec.grid_steps
    if grid and any(abs(math.remainder(time, grid)) > 1e-6 for time in at):
        default = format_option("model", "default")
        raise ModelError(f"this model makes frames only {grid:g} steps apart; use {default}")
    return engine.synthesize(context, times, at, seed)


def select_context(spec: EngineSpec, times: Sequence[Time], at: Sequence[Time]) -> list[Time]:
    """Return those of `times` that lie near enough to a target for the engine to use them."""
    usable: set[Time] = set()
    for gap in {bisect(times, time) for time in at}:
        reach = spec.context_frames if 0 < gap < len(times) else spec.history_frames
        usable.update(times[max(0, gap - reach) : gap + reach])
    return sorted(usable)


def check_size(spec: EngineSpec, size: tuple[int, int], has_input: bool = True) -> None:
    """Raise ModelError, naming the nearest size that works, if the engine cannot take `size`.

    The default model is offered too, unless there is no input for it to start from.
    """
    multiple = spec.size_multiple
    nearest = spec.size or tuple(max(1, round(side / multiple)) * multiple for side in size)
    if size != nearest:
        if spec.trained_size and not spec.size:
            nearest = suggest_size(size, spec.trained_size, multiple)
        name = f"{nearest[0]}x{nearest[1]}"
        takes = f"{name} frames" if spec.size else f"sides that are multiples of {multiple}"
        resize, default = format_option("size", name), format_option("model", "default")
        way_out = f"{resize}, or {default}" if has_input else resize
        raise ModelError(f"this model takes {takes}; use {way_out}")


def suggest_size(size: tuple[int, int], trained: tuple[int, int], multiple: int) -> tuple[int, int]:
    """Return the nearest size in multiples, with the `trained` one's area if it is far larger."""
    ratio = math.prod(size) / math.prod(trained)
    scale = ratio**-0.5 if ratio > MAX_AREA_RATIO else 1
    width, height = (max(1, round(scale * side / multiple)) * multiple for side in size)
    return width, height


def check_reach(steps: float) -> None:
    """Raise ModelError if a gap or an extrapolation of `steps` frame steps is too long."""
    if steps > MAX_REACH_STEPS:
        raise ModelError(f"this model reaches at most {MAX_REACH_STEPS:,} frame steps")


def check_length(spec: EngineSpec, count: int) -> None:
    """Raise ModelError if `count` new frames are not a whole number of the engine's blocks."""
    if count % spec.block_frames:
        shorter = count - count % spec.block_frames
        lengths = " or ".join(f"{n}f" for n in (shorter, shorter + spec.block_frames) if n)
        blocks = f"this model makes frames in blocks of {spec.block_frames}"
        raise ModelError(f"{blocks}, so not {count}; ask for {lengths}")
