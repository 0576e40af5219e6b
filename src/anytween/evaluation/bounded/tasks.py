"""The two protocols of the paper's Appendix B.2, by name."""

import re
from collections.abc import Sequence

from anytween.errors import OptionError
from anytween.evaluation.words import words_in

KINDS = LOOP, TWO_BOUND = "loop", "two-bound"
GAP = 34  # latents: the paper's 50 frames, less the 16 of the first bound


def parse_bounded(tasks: str | Sequence[str]) -> list[tuple[str, int | None]]:
    """Each task's kind, and its number of new frames if it gives one: loop, two-bound:84."""
    asked = []
    for word in words_in(tasks):
        if not (found := re.fullmatch(rf"({'|'.join(KINDS)})(?::([1-9][0-9]{{0,3}})f?)?", word)):
            raise OptionError(
                f"with no footage, --tasks takes loop, two-bound or such as loop:84, not {word!r}"
            )
        if found[2] == "1":
            raise OptionError(f"the task {word} needs at least 2 new frames")
        asked.append((found[1], int(found[2]) if found[2] else None))
    return asked
