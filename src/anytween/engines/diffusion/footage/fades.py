"""Turning the jumps in the cells' paths into cross-fades.

A fade is centred on its jump, and lasts longer the more the two moments differ, so that the picture
changes no faster than it usually does. No fade reaches beyond the gap, where the frames are real.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from anytween.engines.diffusion.footage.bank import Bank, Field
from anytween.timeline import iter_with_lookahead

MIN_FADE_FRAMES, MAX_FADE_FRAMES = 5, 36
FADE_FRAMES_PER_STEP = 2.5  # for each usual step by which the two moments differ


class Playback(NamedTuple):
    """One run of the bank, played so that the gap's frame t shows its frame `offset + t`.

    That may lie beyond the run, whose end is then carried on by its flow.
    """

    run: range
    offset: int


@dataclass(frozen=True)
class Fade:
    """A cell's change to another playback, whose weight is 0 at `start` and 1 `length` later."""

    playback: Playback
    start: float
    length: float
    opens: bool = False  # it leads away from the frame before the gap
    closes: bool = False  # it leads into the frame after the gap

    def weigh(self, time: int) -> float:
        """Return the weight at a time. It moves fastest at an end, whose frame changes least."""
        share = min(max((time - self.start) / self.length, 0), 1)
        if self.opens == self.closes or share in (0, 1):
            return share
        return math.sin(share * math.pi / 2) if self.opens else 1 - math.cos(share * math.pi / 2)


def weigh_playbacks(
    bank: Bank, distances: Field, paths: Iterable[NDArray[np.intp]], count: int
) -> Iterator[dict[Playback, Field]]:
    """Yield, for each of a gap's `count` frames, the playbacks' weights in each cell.

    `paths` has the frame that each cell shows at each time, and `distances` is the backbone's.
    """
    cells = len(distances)
    ends = [[] if index is None else [np.full(cells, index)] for index in (bank.last, bank.first)]
    earliest = -1 if ends[0] else -np.inf
    latest = count if ends[1] else np.inf
    states = enumerate(chain(ends[0], paths, ends[1]), -len(ends[0]))
    fades: list[list[Fade]] = [[] for _ in range(cells)]
    read: tuple[int, NDArray[np.intp]] | None = None  # the last state whose jumps are in `fades`
    for (now, state), future in iter_with_lookahead(states, MAX_FADE_FRAMES):
        for time, shown in (now, state), *future:
            if read and time <= read[0]:
                continue
            for cell, index in enumerate(shown.tolist()):
                playback = Playback(bank.find_run(index), index - time)
                if not read:
                    fades[cell].append(Fade(playback, -np.inf, 1))
                elif playback != fades[cell][-1].playback:
                    length = FADE_FRAMES_PER_STEP * float(distances[cell, read[1][cell], index])
                    length = min(max(length, MIN_FADE_FRAMES), MAX_FADE_FRAMES, latest - earliest)
                    start = min(max(time - (1 + length) / 2, earliest), latest - length)
                    fades[cell].append(
                        Fade(playback, start, length, start == earliest, start == latest - length)
                    )
            read = time, shown
        if 0 <= now < count:
            yield _weigh_fades(fades, now)


def _weigh_fades(fades: list[list[Fade]], time: int) -> dict[Playback, Field]:
    """Lay each cell's fades over one another, and forget those that a later one has covered."""
    weights: dict[Playback, Field] = defaultdict(lambda: np.zeros(len(fades), np.float32))
    for cell, own in enumerate(fades):
        left = 1.0
        for number, fade in reversed(list(enumerate(own))):
            share = fade.weigh(time)
            if share > 0:
                weights[fade.playback][cell] += left * share
                left *= 1 - share
            if share == 1:
                del own[:number]
                break
    return dict(weights)
