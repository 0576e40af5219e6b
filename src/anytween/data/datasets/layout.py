"""Finding a dataset's files."""

from pathlib import Path

from anytween.errors import InputError


def found(root: Path, pattern: str) -> list[Path]:
    """The matches in `root`, or else at the first level below that has any, as archives nest."""
    for depth in range(3):
        if paths := sorted(root.glob("*/" * depth + pattern)):
            return paths
    return []


def lacking(root: Path, dataset: str, what: str) -> InputError:
    return InputError(f"{root} does not hold {dataset}: there is no {what}")
