"""Walking through footage with each frame's neighbours at hand, never across a break."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, islice, takewhile
from typing import Literal, Self

from anytween.analysis.cuts import unrelated
from anytween.analysis.faults import find_faults
from anytween.errors import InputError, format_option
from anytween.jobs.runner import EngineRunner, Request, Target, shift_frames
from anytween.timeline import TimedFrame, VideoInfo

# Walking through footage with each frame's neighbours at hand, never across a break.

Edge = Literal["start", "end"]


@dataclass(frozen=True)
class ContextFrame:
    """A frame that an engine may be shown."""

    shown: TimedFrame
    joined: bool  # the action runs on unbroken from the key before
    pause: bool = False  # the action waits while it is shown


@dataclass(frozen=True)
class Interval:
    """From one key to the next."""

    before: list[TimedFrame]  # the key that opens it, last, and those joined to it
    after: list[
        TimedFrame
    ]  # the key that closes it, first, and so on; empty at the end of the clip
    joined: bool


def intervals(keys: Iterable[ContextFrame], behind: int, ahead: int) -> Iterator[Interval]:
    """The interval after each key, with up to `behind` and `ahead` keys on its two sides."""
    past: deque[TimedFrame] = deque(maxlen=behind)
    coming: deque[ContextFrame] = deque()
    for key in chain(keys, [None] * ahead):
        if key is not None:
            coming.append(key)
        if not coming or (key is not None and len(coming) <= ahead):
            continue
        current = coming.popleft()
        if not current.joined:
            past.clear()
        past.append(current.shown)
        following = list(coming)
        after = following[:1] + list(takewhile(lambda later: later.joined, following[1:]))
        yield Interval(
            list(past), [later.shown for later in after], bool(after) and after[0].joined
        )


def edge_shot(frames: Iterable[TimedFrame], edge: Edge, video: VideoInfo) -> list[TimedFrame]:
    """The good frames of the first or the last shot, from the clip's edge inwards.

    The action waits while the last frame is shown, so that frame is timed to last one step.
    """
    findings = list(find_faults(frames, video))
    cuts = [0, *(i for i, finding in enumerate(findings) if finding.cut), len(findings)]
    shot = findings[: cuts[1]] if edge == "start" else findings[cuts[-2] :][::-1]
    good = [found.timed for found in shot if not (found.damage or found.repeat or found.effect)]
    if not good:
        raise InputError(f"the frames at the clip's {edge} are missing or damaged")
    return list(shift_frames(good, good[0].duration - 1 / video.rate)) if edge == "end" else good


# The place where one stretch of footage is joined to another.

SPARE = 4  # frames read beyond the engine's need, since some may be repeats or damaged


def describe_unrelated_ends() -> str:
    return (
        "The two ends have nothing in common, so the change from one to the other will show."
        " Inventing a way between them takes a diffusion model, such as"
        f" {format_option('model', 'Wan-AI/Wan2.1-T2V-1.3B-Diffusers')} with a {format_option('prompt')}, which needs the diffusion extra,"
        " a download of many gigabytes and a GPU."
    )


@dataclass(frozen=True)
class Seam:
    leaving: list[TimedFrame]  # the last frames of the first side, in order
    arriving: list[TimedFrame]  # the first frames of the second, which starts at time 0
    start: Fraction  # when the first side ends
    rate: Fraction

    @classmethod
    def between(
        cls,
        first: Iterable[TimedFrame],
        second: Iterable[TimedFrame],
        video: VideoInfo,
        maker: EngineRunner,
    ) -> Self:
        """Reads all of `first`, and the start of `second`."""
        wanted = max(3, maker.engine.spec.context)
        tail = deque(first, wanted + SPARE)
        leaving = edge_shot(tail, "end", video)[:wanted][::-1]
        arriving = edge_shot(islice(second, wanted + SPARE), "start", video)[:wanted]
        if not maker.engine.spec.generative and unrelated(leaving[-1].frame, arriving[0].frame):
            maker.note(describe_unrelated_ends())
        return cls(leaving, arriving, tail[-1].time + tail[-1].duration, video.rate)

    def request(self, maker: EngineRunner, parts: Sequence[Fraction]) -> Request:
        """Evenly timed frames that show these parts, from 0 to 1, of the way across."""
        step, wanted = 1 / self.rate, maker.engine.spec.context
        before = self.leaving[-wanted:]
        after = list(shift_frames(self.arriving[:wanted], self.start + len(parts) * step))
        resting = wanted > 1 and not maker.engine.spec.generative  # else a still may be set moving
        if len(before) == 1 and resting:
            before.insert(0, replace(before[0], time=before[0].time - step))
        if len(after) == 1 and resting:
            after.append(replace(after[0], time=after[0].time + step))
        origin, length = self.start - step, (len(parts) + 1) * step
        slots = [
            Target(origin + p * length, self.start + i * step, step) for i, p in enumerate(parts)
        ]
        return Request(before + after, slots)


def evenly(count: int) -> list[Fraction]:
    return [Fraction(i + 1, count + 1) for i in range(count)]
