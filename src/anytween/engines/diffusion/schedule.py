"""Diagonal denoising: when each frame is created, its level at each step, and the windows."""

from dataclasses import dataclass

from anytween.engines.diffusion.windows import (
    NEAR,
    Window,
    centred,
    lookahead,
    overlap,
    sweep,
    tiles,
)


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
