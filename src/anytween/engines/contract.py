"""What every engine offers, and all that a job knows of one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from anytween.errors import ModelError
from anytween.frame import Frame
from anytween.limits import FARTHEST
from anytween.timeline import Video

Quality = Literal["fast", "balanced", "best"]


@dataclass(frozen=True)
class Needs:
    """What an engine wants from a request."""

    context: int  # frames that it can use on each side of a gap
    history: int  # frames that it can use when all lie on one side of the targets
    size: tuple[int, int] | None = None  # width and height, if fixed
    grid: float | None = None  # targets lie at multiples of this, if they must
    stochastic: bool = False  # whether another seed gives other frames
    multiple: int = 1  # of which a frame's sides must be
    block: int = 1  # it makes a whole number of blocks of this many frames
    canvas: Video | None = None  # the size, format and rate of what it makes from no context
    ahead: Callable[[tuple[int, int]], int] = lambda size: 0  # frames to ask early, to keep it busy

    @property
    def invents(self) -> bool:
        """Whether it makes new content: from a still or nothing, and across any gap."""
        return self.canvas is not None


class Engine(Protocol):
    needs: Needs

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """Yield the frame at each time in `at`, in the context's size and format.

        Times are in frame steps. `times` increases, and holds none of `at`. An engine may
        start work at once, so that a caller who asks ahead keeps it busy. One that invents also
        takes no context.
        """
        ...


def check(needs: Needs, context: Sequence[Frame], at: Sequence[float]) -> None:
    """Refuse a request that an engine could answer only by resizing or rounding."""
    for frame in context:
        check_size(needs, frame.size)
    if needs.grid and any(abs(math.remainder(time, needs.grid)) > 1e-6 for time in at):
        raise ModelError(
            f"this model makes frames only {needs.grid:g} steps apart; use --model default"
        )


def check_size(needs: Needs, size: tuple[int, int]) -> None:
    step = needs.multiple
    nearest = needs.size or tuple(max(1, round(side / step)) * step for side in size)
    if size != nearest:
        name = "{}x{}".format(*nearest)
        takes = f"{name} frames" if needs.size else f"sides that are multiples of {step}"
        raise ModelError(f"this model takes {takes}; use --size {name}, or --model default")


def check_reach(steps: float) -> None:
    if steps > FARTHEST:
        raise ModelError(f"this model reaches at most {FARTHEST:,} frame steps")


def check_length(needs: Needs, count: int) -> None:
    """Refuse a number of new frames that is no whole number of blocks."""
    if spare := count % needs.block:
        lengths = " or ".join(f"{n}f" for n in (count - spare, count - spare + needs.block) if n)
        raise ModelError(
            f"this model makes frames in blocks of {needs.block}, so not {count}; ask for {lengths}"
        )
