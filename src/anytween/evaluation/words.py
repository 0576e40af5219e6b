"""Lists of names, as options and arguments give them."""

import re
from collections.abc import Sequence


def joined(names: str | Sequence[str]) -> str:
    return (names if isinstance(names, str) else ",".join(names)).lower()


def words_in(names: str | Sequence[str]) -> list[str]:
    """Parted by commas or spaces. An empty list is one empty word, which no parser takes."""
    return re.findall(r"[^\s,]+", joined(names)) or [""]
