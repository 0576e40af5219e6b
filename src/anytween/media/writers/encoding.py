"""The user's choices about an output."""

from dataclasses import dataclass

from anytween.errors import OptionError


@dataclass(frozen=True)
class Encoding:
    """How to write. By default the result plays everywhere and looks lossless."""

    lossless: bool = False
    codec: str | None = None
    crf: float | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.lossless and self.crf is not None:
            raise OptionError("--lossless and --crf contradict each other; give one of them")
