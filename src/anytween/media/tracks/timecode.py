"""The SMPTE timecode of a file's first frame."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import av
from av.container import InputContainer

_LABEL = re.compile(r"(\d+:\d\d:\d\d[:;])(\d+)")  # a semicolon means drop-frame
_FASTEST = 255  # frames a second; MP4 holds no more
_DROP_RATE = Fraction(30000, 1001)


@dataclass(frozen=True)
class Timecode:
    clock: str  # up to the frame's number
    frame: int
    base: int  # frames in each of its seconds

    @classmethod
    def of(cls, container: InputContainer, video: av.VideoStream) -> Self | None:
        tags = video.metadata, container.metadata, *(s.metadata for s in container.streams)
        labels = (text for one in tags for key, text in one.items() if key.lower() == "timecode")
        found = _LABEL.fullmatch(next(labels, ""))
        base = max(1, round(video.average_rate or 1))
        return cls(found[1], int(found[2]), base) if found else None

    def __str__(self) -> str:
        return f"{self.clock}{self.frame:02}"

    def at(self, rate: Fraction) -> Self | None:
        """The same moment at another rate, which must be a whole multiple of its own."""
        base, drops = round(rate), self.clock.endswith(";")
        if base not in range(self.base, _FASTEST + 1, self.base) or (drops and rate % _DROP_RATE):
            return None
        return type(self)(self.clock, self.frame * base // self.base, base)
