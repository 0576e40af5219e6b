"""Making whole pictures from fields: by weaving two together, or with FFmpeg's bwdif filter."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from anytween.frame import Frame
from anytween.interlacing import FieldOrder, FieldPlan
from anytween.media.pixels import from_av, get_planar_name, run_filters, to_av
from anytween.timeline import TimedFrame, iter_with_lookahead

Planned = tuple[TimedFrame, FieldPlan]
# A stored frame and its plan, between the frames before and after it, or itself at either end.
Surrounded = tuple[Frame, Planned, Frame]


def make_pictures(planned: Iterable[Planned]) -> Iterator[TimedFrame]:
    """Yield the whole pictures that each frame's plan asks for. A second field starts halfway."""

    def get_filter_order(item: Surrounded) -> FieldOrder | None:
        plan = item[1][1]
        return plan.order if _needs_filter(item[1]) else None

    for order, run in groupby(_surround(planned), get_filter_order):
        if order:
            yield from _deinterlace(run, order)
            continue
        for previous, (timed, plan), _ in run:
            if plan.action == "match":
                pair = (timed.frame, previous) if plan.order == "tff" else (previous, timed.frame)
                timed = replace(timed, frame=_weave(*pair))
            yield timed


def _needs_filter(planned: Planned) -> bool:
    return planned[1].action in ("split", "first")


def _surround(planned: Iterable[Planned]) -> Iterator[Surrounded]:
    previous = None
    for current, later in iter_with_lookahead(planned, 1, _needs_filter):
        frame = current[0].frame
        yield previous or frame, current, later[0][0].frame if later else frame
        previous = frame


def _weave(top: Frame, bottom: Frame) -> Frame:
    """Return the top field of one frame, its even rows, with the bottom field of another."""
    planes = tuple(plane.copy() for plane in top.planes)
    for plane, other in zip(planes, bottom.planes, strict=True):
        plane[1::2] = other[1::2]
    return Frame(planes, top.format)


def _deinterlace(run: Iterator[Surrounded], order: FieldOrder) -> Iterator[TimedFrame]:
    """Deinterlace a run of frames. The filter also sees the real frame beyond each end of it."""
    pending: deque[Planned | None] = deque()  # what is inside the filter; None is only context

    def feed() -> Iterator[Frame]:
        last = None
        for previous, current, following in run:
            frame = current[0].frame
            if last is None and previous is not frame:
                pending.append(None)
                yield previous
            pending.append(current)
            yield frame
            last = frame, following
        if last and last[0] is not last[1]:
            pending.append(None)
            yield last[1]

    av_frames = (to_av(frame, get_planar_name(frame.format)) for frame in feed())
    fields = run_filters(av_frames, [("bwdif", f"mode=send_field:deint=all:parity={order}")])
    for pair in zip(fields, fields, strict=False):
        if not (planned := pending.popleft()):
            continue
        timed, plan = planned
        count, fmt = 2 if plan.action == "split" else 1, timed.frame.format
        duration = timed.duration / count
        for index, field in enumerate(pair[:count]):
            frame = Frame(from_av(field.reformat(format=get_planar_name(fmt))).planes, fmt)
            yield replace(timed, frame=frame, time=timed.time + index * duration, duration=duration)
