"""Context frames from the start and end of a clip, for the jobs that add frames there.

`extend` goes on from one edge. `loop` and `bridge` fill a *seam*, which runs from an end to a
start. Only usable frames of the shot at the edge serve as context, so that a cut or a black frame
close to it does not leak into the new frames.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice
from typing import Literal, Self

from anytween.analysis.cuts import are_unrelated
from anytween.analysis.faults import find_faults
from anytween.engines.base import EngineSpec
from anytween.errors import InputError, format_option
from anytween.jobs.runner import EngineRunner, Request, Target
from anytween.jobs.stream import shift_frames
from anytween.options import SeamMode
from anytween.timeline import TimedFrame, VideoInfo

Edge = Literal["start", "end"]

MIN_SEAM_SIDE_FRAMES = 3  # `loop` measures the speed of the action on these
SPARE_FRAMES = 4  # read beyond what is needed, since some may be repeats or damaged


def read_edge_shot(frames: Iterable[TimedFrame], edge: Edge, info: VideoInfo) -> list[TimedFrame]:
    """Return the usable frames of the first or last shot among `frames`, nearest the edge first.

    A last frame may last any time, as a GIF's often does, and the action waits meanwhile. So the
    last shot is shifted to put that frame one step before the end.
    """
    flagged = list(find_faults(frames, info))
    bounds = [0, *(index for index, flags in enumerate(flagged) if flags.cut), len(flagged)]
    shot = flagged[: bounds[1]] if edge == "start" else flagged[bounds[-2] :][::-1]
    usable = [flags.timed for flags in shot if flags.is_usable]
    if not usable:
        raise InputError(f"the frames at the clip's {edge} are missing or damaged")
    if edge == "start":
        return usable
    return list(shift_frames(usable, usable[0].duration - 1 / info.rate))


@dataclass(frozen=True)
class Seam:
    """The two sides of a join between the end of one clip and the start of another, or of itself.

    Attributes:
        before: The last usable frames of the first clip, in time order.
        after: The first usable frames of the second clip, on its own clock, which starts at 0.
        start: When the first clip ends and the new frames begin, in seconds.
        rate: The frame rate of both.
        unrelated: The two ends have nothing in common.
    """

    before: list[TimedFrame]
    after: list[TimedFrame]
    start: Fraction
    rate: Fraction
    unrelated: bool

    @classmethod
    def from_frames(
        cls,
        first: Iterable[TimedFrame],
        second: Iterable[TimedFrame],
        info: VideoInfo,
        runner: EngineRunner,
        lag: int = 1,
    ) -> Self:
        """Read all of `first` and the start of `second`, as far as the engine can use it.

        `lag` is how many steps of unseen action may lie between them.
        """
        count = max(MIN_SEAM_SIDE_FRAMES, runner.engine.spec.context_frames)
        tail = deque(first, count + SPARE_FRAMES)
        before = read_edge_shot(tail, "end", info)[:count][::-1]
        after = read_edge_shot(islice(second, count + SPARE_FRAMES), "start", info)[:count]
        unrelated = are_unrelated(before[-1].frame, after[0].frame, lag)
        return cls(before, after, tail[-1].time + tail[-1].duration, info.rate, unrelated)

    def note_if_unrelated(self, runner: EngineRunner, mode: SeamMode) -> None:
        """Tell the user if the join will show. `mode` is what the job chose to cross it by."""
        spec = runner.engine.spec
        if not self.unrelated or spec.default_output or runner.seam != "auto":
            return
        outcome = "the change from one to the other will show"
        if spec.takes_seam:
            other = "wipe" if mode == "dissolve" else "dissolve"
            outcome = f"a {mode} joins them; {format_option('seam', other)} is the other way"
        model = format_option("model", "Skywork/SkyReels-V2-DF-14B-540P-Diffusers")
        runner.note(
            f"The two ends have nothing in common, so {outcome}. Inventing a way between them takes"
            f" a diffusion model, such as {model} with {format_option('size', '960x544')} and a"
            f" {format_option('prompt')}, which needs the diffusion extra, a download of many"
            " gigabytes and a GPU."
        )

    def build_request(self, spec: EngineSpec, positions: Sequence[Fraction]) -> Request:
        """Return the request for one new frame at each position across the seam.

        A position is 0 at the last frame before the seam and 1 at the first after it. The frames
        play one step apart however the positions are spaced.
        """
        step = 1 / self.rate
        before = self.before[-spec.context_frames :]
        after = list(
            shift_frames(self.after[: spec.context_frames], self.start + len(positions) * step)
        )
        # A lone frame is given twice, to show it at rest. A generative model may set it moving.
        if spec.context_frames > 1 and not spec.generative:
            if len(before) == 1:
                before.insert(0, replace(before[0], time=before[0].time - step))
            if len(after) == 1:
                after.append(replace(after[0], time=after[0].time + step))
        origin, length = self.start - step, (len(positions) + 1) * step
        targets = [
            Target(origin + position * length, self.start + index * step, step)
            for index, position in enumerate(positions)
        ]
        return Request(before + after, targets, is_gap=True)


def make_even_positions(count: int) -> list[Fraction]:
    """Return `count` evenly spaced positions strictly between 0 and 1."""
    return [Fraction(index + 1, count + 1) for index in range(count)]
