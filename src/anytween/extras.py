"""Asking for the optional packages that a command needs."""

from importlib.util import find_spec

from anytween.errors import AnytweenError


def require(purpose: str, extra: str, *modules: str) -> None:
    """Raise, with the command that installs `extra`, unless every one of `modules` is there."""
    try:
        present = all(map(find_spec, modules))
    except ModuleNotFoundError:  # the parent of a dotted name
        present = False
    if not present:
        raise AnytweenError(
            f'{purpose} needs an extra: in the project\'s folder, pip install ".[{extra}]"'
            f" (or python run.py install {extra})"
        )
