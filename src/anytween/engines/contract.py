"""What every engine offers, and all that a job knows of one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from anytween.errors import ModelError
from anytween.frame import Frame


@dataclass(frozen=True)
class Needs:
    """What an engine wants from a request."""

    context: int  # frames that it can use on each side of a gap
    history: int  # frames that it can use when all lie on one side of the targets
    size: tuple[int, int] | None = None  # width and height, if fixed
    grid: float | None = None  # targets lie at multiples of this, if they must
    stochastic: bool = False  # whether another seed gives other frames


class Engine(Protocol):
    needs: Needs

    def synthesize(
        self, context: Sequence[Frame], times: Sequence[float], at: Sequence[float], seed: int
    ) -> Iterator[Frame]:
        """Yield the frame at each time in `at`, in the context's size and format.

        Times are in frame steps. `times` increases, and holds none of `at`. An engine may
        start work at once, so that a caller who asks ahead keeps it busy.
        """
        ...


def check(needs: Needs, context: Sequence[Frame], at: Sequence[float]) -> None:
    """Refuse a request that an engine could answer only by resizing or rounding."""
    if needs.size and any(frame.size != needs.size for frame in context):
        size = "{}x{}".format(*needs.size)
        raise ModelError(f"this model takes {size} frames; use --size {size}, or --model default")
    if needs.grid and any(abs(math.remainder(time, needs.grid)) > 1e-6 for time in at):
        raise ModelError(
            f"this model makes frames only {needs.grid:g} steps apart; use --model default"
        )
