"""One streaming pass that says what each frame is: a cut, a repeat, damaged, or none."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from anytween.analysis import cuts, damage, repeats
from anytween.analysis.steps import Step
from anytween.analysis.thumbnail import Thumbnail
from anytween.analysis.window import Entry, stepped
from anytween.timeline import Shown

LOOK_AHEAD = damage.LOOK_AHEAD + cuts.LOOK_AHEAD + repeats.LOOK_AHEAD


@dataclass(frozen=True)
class Finding:
    """A frame and what is wrong with it, or special about it."""

    shown: Shown
    cut: bool = False  # starts a new shot, judged against the last good frame
    repeat: bool = False  # shows the last picture again while the action goes on
    damage: str | None = None  # "solid", "garbled", "undecodable" or "missing"
    frozen_for: int = 0  # ends a freeze of this many frames, too long to be marked as repeats
    blank_for: int = 0  # ends an abrupt run of this many solid frames, too long to be damage
    freezes: bool = False  # starts a freeze that may end in `frozen_for`
    step: Step | None = field(default=None, compare=False)  # from the last good frame
    # Only `review` sets these.
    effect: bool = False  # looks damaged but is meant, as a flash is: kept, and never blended
    switch: bool = False  # replaces the last picture at once, as a typed letter does
    pause: bool = False  # stays long because the action waits


def survey(frames: Iterable[Shown]) -> Iterator[Finding]:
    """One finding for each frame, in order, reading at most `LOOK_AHEAD` frames beyond it."""
    waiting: deque[Shown] = deque()

    def entries() -> Iterator[Entry]:
        thumbnail = None
        for shown in frames:
            waiting.append(shown)
            thumbnail = Thumbnail.of(shown.frame, thumbnail)
            yield Entry(thumbnail, shown.time, damage.declared(shown))

    blank, picture = 0, None
    for entry in repeats.marked(cuts.marked(stepped(damage.marked(entries())))):
        blank_for = 0
        if picture and (blank or entry.cut) and entry.thumbnail.blank_beside(picture):
            blank += 1
        elif not entry.damage:
            blank_for = blank if entry.cut and blank > damage.LONGEST_SOLID else 0
            blank, picture = 0, entry.thumbnail
        yield Finding(
            waiting.popleft(),
            entry.cut,
            entry.repeat,
            entry.damage,
            entry.frozen_for,
            blank_for,
            entry.freezes,
            entry.step,
        )
