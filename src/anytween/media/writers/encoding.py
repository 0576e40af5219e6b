"""The user's choices about an output."""

from dataclasses import dataclass
from numbers import Real

from anytween.errors import OptionError


@dataclass(frozen=True)
class Encoding:
    """How to write. By default the result plays everywhere and looks lossless."""

    lossless: bool = False
    codec: str | None = None
    crf: float | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.crf is not None and not (isinstance(self.crf, Real) and 0 <= self.crf < 1000):
            raise OptionError("--crf must be from 0 to the codec's largest, such as 51 for h264")
        if self.lossless and self.crf is not None:
            raise OptionError("--lossless and --crf contradict each other; give one of them")
