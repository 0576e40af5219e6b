"""Telling what the two fields of each stored frame are: one picture, two moments, or pulldown.

A file's flags only say how it was encoded. Film and progressive video (PsF) are often flagged as
interlaced, combed video often is not, and the field order may be wrong. So the fields themselves
are compared, where the picture moves. Two fields of one picture agree once their finest rows are
filtered out, and fields of different moments do not: they *comb*. Of the two ways to pair a field
with one of the frame before, the one that is nearer in time combs less, which gives the order.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import median
from typing import Self

import cv2
import numpy as np

from anytween.analysis.frame_comparison import FloatArray
from anytween.analysis.neighbours import Neighbours
from anytween.frame import Frame
from anytween.interlacing import FieldOrder, FieldPlan, StoredFrame
from anytween.timeline import TimedFrame

LOOK_BEHIND_FRAMES = 6
LOOK_AHEAD_FRAMES = 8  # read only where a frame combs without being flagged
SAMPLED_COLUMNS = 256  # enough to cross a small ball in HD
BANDS = 6  # judged apart, so that a ticker of video over film is noticed
NOISE_LEVELS = 1.5  # of 255: the change in a filtered field that is not yet motion
ALIASING_LEVELS = 0.8  # by which fine detail makes the fields of one picture differ
MIN_MOTION = 60.0  # squared levels, summed over a band: a few pixels that clearly change
VOTE_FRAMES = 2  # on each side
# Combing is near 0 within one picture, near 0.4 in video, and near 0.9 between two film frames.
MAX_CLEAN_COMBING = 0.16
MIN_ORPHAN_COMBING = 0.35
MATCH_MARGIN = 0.1  # so that a frame which is whole stays as it is stored
MIN_LEAD = 0.2  # progressive frames seldom pass it, and then either way
MAX_REPEAT_SHARE = 0.01  # of the other field's motion, in a field that pulldown shows again
MIN_STRIPE_RATIO = 1.5  # of the energy in stripes one row high, to that in stripes of two
MIN_COMBED_FRAMES = 3  # nearby, all with the same order, to overrule the flags


@dataclass(frozen=True)
class Combing:
    """How much pairs of fields differ where two frames do, as shares of the frames' difference.

    Attributes:
        earlier: The earlier frame's own two fields.
        later: The later frame's.
        across: For each order, the later frame's first field and the earlier frame's second.
        lead: From -1 to 1, how much better those fit for "tff" than for "bff".
        repeated: The field that alone stays as it was, if one does: 0 is the top.
    """

    earlier: float
    later: float
    across: dict[FieldOrder, float]
    lead: float
    repeated: int | None = None

    @property
    def least(self) -> float:
        """The later frame's combing, with its fields paired in the best way."""
        return min(self.later, *self.across.values())

    @classmethod
    def measure(cls, earlier: FloatArray, later: FloatArray) -> Self | None:
        """Compare two frames' filtered fields, or return None if nothing moves."""
        change = later - earlier
        motion = change - change.clip(-NOISE_LEVELS, NOISE_LEVELS)
        starts = np.linspace(0, change.shape[1], BANDS, endpoint=False, dtype=int)

        def project(difference: FloatArray) -> FloatArray:
            """Correlate with each field's motion, which still detail does not, in each band."""
            rows = np.einsum("fyx,fyx->fy", motion, np.broadcast_to(difference, motion.shape))
            return np.asarray(np.abs(np.add.reduceat(rows, starts, axis=1)).max(axis=0))

        total = project(change)
        if total.max() < MIN_MOTION:
            return None
        pairs = earlier, later, (later[0], earlier[1]), (earlier[0], later[1])
        sums = np.array([project(top - bottom) for top, bottom in pairs])
        clear = sums - ALIASING_LEVELS * project(np.sign(motion))
        first, second, tff, bff = (clear / (total + total.mean() / 4)).max(axis=1).tolist()
        near, far = sums[2:].sum(axis=1).tolist()
        lead, energies = (far - near) / (max(near, far) or 1), (motion**2).sum(axis=(1, 2))
        is_repeat = energies.min() < MAX_REPEAT_SHARE * energies.max()
        repeated = int(energies.argmin()) if is_repeat else None
        return cls(first, second, {"tff": tff, "bff": bff}, lead, repeated)


@dataclass(frozen=True, eq=False)
class FieldMeasure:
    """A stored frame's filtered fields, and how they compare with those of the frame before."""

    fields: FloatArray | None  # (2, H, W), top first; None if the frame could not be decoded
    combing: Combing | None  # None if nothing moves, or if it `is_first`
    is_first: bool  # there is no frame before it to compare with

    @classmethod
    def from_frame(cls, stored: StoredFrame, previous: Self | None) -> Self:
        """Measure a frame, given the measure of the one before."""
        timed, flag = stored
        if timed.broken:
            return cls(None, None, is_first=True)
        rows = _sample_rows(timed.frame)
        mean, stripes = _reduce(rows), _extract_stripes(rows, 1)
        fields = np.array([mean + stripes, mean - stripes])
        if previous is None or previous.fields is None:
            return cls(fields, None, is_first=True)
        combing = Combing.measure(previous.fields, fields)
        if combing and not flag and combing.later > MAX_CLEAN_COMBING:
            # Sharp text that scrolls can seem to have an order, but it has stripes of all heights.
            motion = np.abs(fields - previous.fields).max(axis=0)
            one, two = ((motion * s**2).sum() for s in (stripes, _extract_stripes(rows, 2)))
            combing = combing if one > MIN_STRIPE_RATIO * two else replace(combing, lead=0)
        return cls(fields, combing, is_first=False)


FieldWindow = Neighbours[StoredFrame, FieldMeasure]


def plan_fields(
    frames: Iterable[StoredFrame], trust_progressive: bool = False
) -> Iterator[tuple[TimedFrame, FieldPlan]]:
    """Yield each frame with its plan. `trust_progressive` keeps all that are not flagged."""
    window = Neighbours(frames, FieldMeasure.from_frame, LOOK_BEHIND_FRAMES)
    for (timed, flag), measure in window:
        is_kept = measure.fields is None or (trust_progressive and not flag)
        yield timed, FieldPlan("keep") if is_kept else _plan_frame(window, flag)


def _sample_rows(frame: Frame) -> FloatArray:
    """Return the luma, or for RGB the green, of some columns of every row, in 8-bit levels."""
    (width, height), fmt = frame.size, frame.format
    size = min(width, SAMPLED_COLUMNS), height
    rows = cv2.resize(frame.planes[fmt.colour == "rgb"], size, interpolation=cv2.INTER_NEAREST)
    return np.multiply(rows, 255 / fmt.peak, dtype=np.float32)


def _reduce(rows: FloatArray) -> FloatArray:
    """Blur a plane, and return it at a quarter of its size."""
    return np.asarray(cv2.pyrDown(cv2.pyrDown(rows)), np.float32)


def _extract_stripes(rows: FloatArray, height: int) -> FloatArray:
    """Return the strength of stripes so many rows high: at 1, half of top less bottom field."""
    signs = 1 - 2 * (np.arange(len(rows)) // height % 2).astype(np.float32)
    return _reduce(rows * signs[:, None])


def _plan_frame(window: FieldWindow, flag: FieldOrder | None) -> FieldPlan:
    """Decide on the current frame, which is flagged as interlaced unless `flag` is None."""
    combing = _get_combing(window, 0)
    if not flag and not (combing and _is_combed_unflagged(window, combing)):
        return FieldPlan("keep")
    lead = sum(_list_leads(window, 1))
    order = flag if flag and abs(lead) < 2 * MIN_LEAD else "tff" if lead > 0 else "bff"
    if combing and (following := _get_combing(window, 1)):  # a cut before it dwarfs its combing
        combing = replace(combing, later=max(combing.later, following.earlier))
    # One frame can mislead, so those around it vote. A still follows the last motion.
    voters = range(-VOTE_FRAMES, VOTE_FRAMES + 1) if combing else range(1 - LOOK_BEHIND_FRAMES, 0)
    nearby = (_get_combing(window, offset) if offset else combing for offset in voters)
    votes = [other.least for other in nearby if other]
    if votes and median(votes) > MAX_CLEAN_COMBING and not _is_in_pulldown(window):
        return FieldPlan("split", order)
    if not combing:
        return FieldPlan("keep", order)
    if combing.least > MIN_ORPHAN_COMBING:  # film that was cut after its pulldown
        return FieldPlan("first", order)
    best = min(combing.across, key=combing.across.__getitem__)
    if combing.later > combing.across[best] + MATCH_MARGIN:
        return FieldPlan("match", best)
    return FieldPlan("keep", order)


def _is_in_pulldown(window: FieldWindow) -> bool:
    """Return whether the frame lies between a repeated top and bottom field, as 3:2 spaces them.

    That settles it where fine detail in slow motion makes even one picture's fields disagree.
    """
    combings = {offset: _get_combing(window, offset) for offset in range(-3, VOTE_FRAMES + 1)}
    repeated = {offset: c.repeated for offset, c in combings.items() if c}
    return any(
        {repeated.get(later - gap), repeated.get(later)} == {0, 1}
        for gap in (2, 3)
        for later in range(gap)
    )


def _get_combing(window: FieldWindow, offset: int) -> Combing | None:
    """Return a frame's combing. The first frame is judged by the motion that follows it."""
    measure = window.get(offset)
    if not measure or not measure.is_first:
        return measure.combing if measure else None
    following = window.get(offset + 1)
    if not following or not (combing := following.combing):
        return None
    return Combing(np.inf, combing.earlier, {"tff": np.inf, "bff": np.inf}, combing.lead)


def _list_leads(window: FieldWindow, ahead: int) -> list[float]:
    """Return the clear leads of the frames that comb, from the past to `ahead` frames on."""
    combings = (_get_combing(window, offset) for offset in range(1 - LOOK_BEHIND_FRAMES, ahead + 1))
    return [
        c.lead for c in combings if c and c.later > MAX_CLEAN_COMBING and abs(c.lead) > MIN_LEAD
    ]


def _is_combed_unflagged(window: FieldWindow, combing: Combing) -> bool:
    """Return whether a frame combs as interlacing does. Noise and fine stripes show no order."""
    if combing.later <= MAX_CLEAN_COMBING or not _list_leads(window, 0):
        return False
    signs = np.sign(_list_leads(window, LOOK_AHEAD_FRAMES))
    return len(signs) >= MIN_COMBED_FRAMES and bool((signs == signs[0]).all())
