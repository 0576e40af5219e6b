"""Image sequences that are named by a pattern, as in shot.%04d.exr."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".dpx", ".exr", ".jp2", ".jpeg", ".jpg", ".pam", ".pfm", ".pgm", ".png", ".ppm"}
    | {".tga", ".tif", ".tiff", ".webp"}
)
NUMBER_FIELD = re.compile(r"%0[1-9]d|%d(?![a-zA-Z])")  # but not in 100%done or my%20dog
_SEPARATORS = "._- "


@dataclass(frozen=True)
class Pattern:
    """The names of a sequence's files, which differ only in a frame number."""

    folder: Path
    head: str  # what comes before the number
    field: str  # printf's %04d or %d
    tail: str  # what comes after it, with the suffix

    @property
    def stem(self) -> str:
        """The shot's name: "shot" for shot.%04d.exr, or the folder's if it has none of its own."""
        return self.head.rstrip(_SEPARATORS) or self.folder.resolve().name or "frames"

    @property
    def ending(self) -> str:
        """What follows the stem, such as ".%04d.exr". It always starts with a separator."""
        separator = self.head[len(self.head.rstrip(_SEPARATORS)) :] or "."
        return separator + self.field + self.tail

    def get_path(self, number: int) -> Path:
        """Return the file of the frame with this number."""
        return self.folder / (self.head + self.field % number + self.tail)

    def find_number(self, name: str) -> int | None:
        """Return the frame number in a file's name, or None if the pattern gives no such name."""
        digits = name.removeprefix(self.head).removesuffix(self.tail)
        is_ours = digits.isdecimal() and self.head + self.field % int(digits) + self.tail == name
        return int(digits) if is_ours else None

    def list_files(self) -> list[Path]:
        """List what the folder holds under these names, in the order of the numbers."""
        numbers = (self.find_number(entry.name) for entry in self.folder.iterdir())
        return [self.get_path(number) for number in sorted(n for n in numbers if n is not None)]


def find_pattern(path: Path) -> Pattern | None:
    """Return the pattern that a path is, or None for any other path.

    A pattern has one number field in its name and an image's suffix, and does not itself exist.
    """
    fields = NUMBER_FIELD.findall(path.name)
    if len(fields) != 1 or path.suffix.lower() not in IMAGE_SUFFIXES or os.path.lexists(path):
        return None
    head, tail = NUMBER_FIELD.split(path.name)
    return Pattern(path.parent, head, fields[0], tail)
