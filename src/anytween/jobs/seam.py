"""The place where one stretch of footage is joined to another."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice
from typing import Self

from anytween.analysis.cuts import unrelated
from anytween.jobs.requests import Maker, Request, Slot, delayed
from anytween.jobs.shots import edge_shot
from anytween.timeline import Shown, Video

SPARE = 4  # frames read beyond the engine's need, since some may be repeats or damaged
NOTHING_IN_COMMON = (
    "The two ends have nothing in common, so the change from one to the other will show."
    " Inventing a way between them takes a diffusion model, such as"
    " --model Wan-AI/Wan2.1-T2V-1.3B-Diffusers with a --prompt, which needs the diffusion extra,"
    " a download of many gigabytes and a GPU."
)


@dataclass(frozen=True)
class Seam:
    leaving: list[Shown]  # the last frames of the first side, in order
    arriving: list[Shown]  # the first frames of the second, which starts at time 0
    start: Fraction  # when the first side ends
    rate: Fraction

    @classmethod
    def between(
        cls, first: Iterable[Shown], second: Iterable[Shown], video: Video, maker: Maker
    ) -> Self:
        """Reads all of `first`, and the start of `second`."""
        wanted = max(3, maker.engine.needs.context)
        tail = deque(first, wanted + SPARE)
        leaving = edge_shot(tail, "end", video)[:wanted][::-1]
        arriving = edge_shot(islice(second, wanted + SPARE), "start", video)[:wanted]
        if not maker.engine.needs.invents and unrelated(leaving[-1].frame, arriving[0].frame):
            maker.note(NOTHING_IN_COMMON)
        return cls(leaving, arriving, tail[-1].time + tail[-1].duration, video.rate)

    def request(self, maker: Maker, parts: Sequence[Fraction]) -> Request:
        """Evenly timed frames that show these parts, from 0 to 1, of the way across."""
        step, wanted = 1 / self.rate, maker.engine.needs.context
        before = self.leaving[-wanted:]
        after = list(delayed(self.arriving[:wanted], self.start + len(parts) * step))
        resting = wanted > 1 and not maker.engine.needs.invents  # else a still may be set moving
        if len(before) == 1 and resting:
            before.insert(0, replace(before[0], time=before[0].time - step))
        if len(after) == 1 and resting:
            after.append(replace(after[0], time=after[0].time + step))
        origin, length = self.start - step, (len(parts) + 1) * step
        slots = [
            Slot(origin + p * length, self.start + i * step, step) for i, p in enumerate(parts)
        ]
        return Request(before + after, slots)


def evenly(count: int) -> list[Fraction]:
    return [Fraction(i + 1, count + 1) for i in range(count)]
