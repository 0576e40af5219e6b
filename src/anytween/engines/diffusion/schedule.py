"""Which windows of frames the backbone is shown in one step, and what is taken from each."""

import math
from dataclasses import dataclass

# Which windows of frames the backbone is shown in one step, and what is taken from each.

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


# Diagonal denoising: when each frame is created, its level at each step, and the windows.


@dataclass(frozen=True)
class Diagonal:
    """Noise rises from each context into the gap, whose frames count from 0 (Eq. 3, with min).

    With no context after it, the whole gap grows from the left.
    """

    before: int  # frames of context
    length: int
    after: int
    top: int  # T
    pace: int = 1  # frames that each side gains in a step
    clean: bool = False  # contexts stay at level 0
    spare: int = 0  # frames that a left side goes on creating beyond the gap

    @property
    def middle(self) -> int:
        """The right side's first frame."""
        return (self.length + 1) // 2 if self.after else self.length + self.spare

    @property
    def steps(self) -> int:
        return self.top + self.birth(min(self.middle, self.length) - 1)

    def birth(self, i: int) -> int:
        """The step at whose start frame i is at level T: 0 or less for context."""
        return (i if i < self.middle else self.length - 1 - i) // self.pace + 1

    def level(self, i: int, s: int) -> int:
        if self.clean and not 0 <= i < self.length:
            return 0
        return max(0, self.top + self.birth(i) - s)

    def created(self, s: int) -> tuple[range, range]:
        """The frames of each side that exist during step s."""
        grown = s * self.pace
        left = range(-self.before, min(grown, self.middle))
        return left, range(max(self.length - grown, self.middle), self.length + self.after)

    def unfinished(self, s: int) -> tuple[range, range]:
        done = (s - self.top) * self.pace  # of the gap, on each side; less than 0 within context
        done = max(done, 0) if self.clean else done
        live = range(done, self.length - done if self.after else self.middle)
        left, right = self.created(s)
        return overlap(left, live), overlap(right, live)

    def stretches(self, s: int) -> list[tuple[range, range]]:
        """Unfinished frames, and the created ones around them: by side until the sides meet."""
        (left, right), live = self.created(s), self.unfinished(s)
        if left.stop < right.start:
            return [(live[0], left), (live[1], right)]
        return [
            (range(live[0].start, max(side.stop for side in live)), range(left.start, right.stop))
        ]

    def sweeps(self, s: int, width: int) -> list[Window]:
        """CPAG's three phases: a sweep inwards on each side, one that alternates, one window."""
        (wanted, within), *right = self.stretches(s)
        if right:
            return sweep(wanted, within, width, True) + sweep(*right[0], width, False)
        if len(wanted) > width:
            return sweep(wanted, within, width, forward=s % 2 == 0)
        return [centred(wanted, within, width)]

    def queue(self, s: int, width: int) -> list[Window]:
        return lookahead(self.unfinished(s)[0], self.created(s)[0], width)

    def tiles(self, s: int, width: int) -> list[Window]:
        near = range(-NEAR, self.length + NEAR)
        return [
            window
            for wanted, within in self.stretches(s)
            for window in tiles(overlap(wanted, near), overlap(within, near), within, width)
        ]
