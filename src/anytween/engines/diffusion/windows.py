"""Which windows of frames the backbone is shown in one step, and what is taken from each."""

import math
from dataclasses import dataclass

NEAR = 4  # frames of each context that tiles answer for


@dataclass(frozen=True)
class Window:
    frames: range
    weights: dict[int, int]  # of the frames that it answers for


def lookahead(wanted: range, within: range, width: int) -> list[Window]:
    """FIFO's windows: each answers for its later half, and only reads the earlier."""
    half = max(1, width // 2)
    parts = (overlap(range(start, start + half), wanted) for start in wanted[::half])
    return [Window(_placed(p.stop - width, within, width), dict.fromkeys(p, 1)) for p in parts]


def sweep(wanted: range, within: range, width: int, forward: bool) -> list[Window]:
    """One window for the first `width` frames, and lookahead for the rest; or the mirror image."""
    if not forward:
        mirror = sweep(_mirrored(wanted), _mirrored(within), width, forward=True)
        return [Window(_mirrored(w.frames), {-i: 1 for i in w.weights}) for w in mirror]
    if not (first := wanted[:width]):
        return []
    opening = Window(_placed(first.stop - width, within, width), dict.fromkeys(first, 1))
    return [opening, *lookahead(wanted[width:], within, width)]


def centred(wanted: range, within: range, width: int) -> Window:
    start = wanted.start - (width - len(wanted)) // 2
    return Window(_placed(start, within, width), dict.fromkeys(wanted, 1))


def tiles(wanted: range, reach: range, within: range, width: int) -> list[Window]:
    """The fewest windows that overlap by a quarter, each counting most at its middle."""
    if not wanted:
        return []
    margin = width // 8
    span = overlap(range(wanted.start - margin, wanted.stop + margin), reach)
    if len(span) <= width:
        return [Window(centred(span, within, width).frames, dict.fromkeys(wanted, 1))]
    count = math.ceil((len(span) - 2 * margin) / (width - 2 * margin))
    starts = (span.start + j * (len(span) - width) // (count - 1) for j in range(count))
    return [
        Window(w, {i: min(i - w.start + 1, w.stop - i) for i in overlap(w, wanted)})
        for w in (range(start, start + width) for start in starts)
    ]


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _placed(start: int, within: range, width: int) -> range:
    """Shifted to lie within the frames that exist, and cut short if they are too few."""
    start = max(within.start, min(start, within.stop - width))
    return overlap(range(start, start + width), within)


def _mirrored(frames: range) -> range:
    return range(1 - frames.stop, 1 - frames.start)
