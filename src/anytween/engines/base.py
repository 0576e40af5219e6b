"""What every engine offers, and all that a job knows of one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from anytween.errors import ModelError, format_option
from anytween.frame import Frame
from anytween.limits import MAX_REACH_STEPS
from anytween.timeline import VideoInfo

# What every engine offers, and all that a job knows of one.


@dataclass(frozen=True)
class EngineSpec:
    """What an engine wants from a request."""

    context: int  # frames that it can use on each side of a gap
    history: int  # frames that it can use when all lie on one side of the targets
    size: tuple[int, int] | None = None  # width and height, if fixed
    grid: float | None = None  # targets lie at multiples of this, if they must
    stochastic: bool = False  # whether another seed gives other frames
    multiple: int = 1  # of which a frame's sides must be
    block: int = 1  # it makes a whole number of blocks of this many frames
    default_output: VideoInfo | None = (
        None  # the size, format and rate of what it makes from no context
    )
    prefetch: Callable[[tuple[int, int]], int] = lambda size: (
        0
    )  # frames to ask early, to keep it busy

    @property
    def generative(self) -> bool:
        """Whether it makes new content: from a still or nothing, and across any gap."""
        return self.default_output is not None


class Engine(Protocol):
    spec: EngineSpec

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """Yield the frame at each time in `at`, in the context's size and format.

        Times are in frame steps. `times` increases, and holds none of `at`. An engine may
        start work at once, so that a caller who asks ahead keeps it busy. One that invents also
        takes no context.
        """
        ...


def run_engine(
    engine: Engine, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
) -> Iterator[Frame]:
    """Check a request against the engine's spec, and start it. The arguments are `synthesize`'s.

    Jobs, `anytween.synthesize` and evaluation all call an engine through this.
    """
    check_request(engine.spec, context, at)
    return engine.synthesize(context, times, at, seed)


def check_request(needs: EngineSpec, context: Sequence[Frame], at: Sequence[float]) -> None:
    """Refuse a request that an engine could answer only by resizing or rounding."""
    for frame in context:
        check_size(needs, frame.size)
    if needs.grid and any(abs(math.remainder(time, needs.grid)) > 1e-6 for time in at):
        raise ModelError(
            f"this model makes frames only {needs.grid:g} steps apart; use {format_option('model', 'default')}"
        )


def check_size(needs: EngineSpec, size: tuple[int, int]) -> None:
    step = needs.multiple
    nearest = needs.size or tuple(max(1, round(side / step)) * step for side in size)
    if size != nearest:
        name = "{}x{}".format(*nearest)
        takes = f"{name} frames" if needs.size else f"sides that are multiples of {step}"
        raise ModelError(
            f"this model takes {takes}; use {format_option('size', name)}, or {format_option('model', 'default')}"
        )


def check_reach(steps: float) -> None:
    if steps > MAX_REACH_STEPS:
        raise ModelError(f"this model reaches at most {MAX_REACH_STEPS:,} frame steps")


def check_length(needs: EngineSpec, count: int) -> None:
    """Refuse a number of new frames that is no whole number of blocks."""
    if spare := count % needs.block:
        lengths = " or ".join(f"{n}f" for n in (count - spare, count - spare + needs.block) if n)
        raise ModelError(
            f"this model makes frames in blocks of {needs.block}, so not {count}; ask for {lengths}"
        )
