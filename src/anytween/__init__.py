"""Give it some frames of a video, and it makes the frames at any other times."""

from importlib import import_module
from typing import TYPE_CHECKING

from anytween.errors import (
    AnytweenError,
    InputError,
    ModelError,
    OptionError,
    OutOfMemoryError,
    OutputError,
)

if TYPE_CHECKING:
    from anytween.api.arrays import synthesize
    from anytween.api.batch import Outcome, batch
    from anytween.api.clip import Clip, bridge, generate, open
    from anytween.api.demo import demo
    from anytween.api.evaluation import evaluate
    from anytween.api.saving import Result
    from anytween.api.training import Trained, train
    from anytween.evaluation.results import Evaluation
else:

    def __getattr__(name):
        """Import on first use, so that the command can look after Ctrl-C before anything slow."""
        homes = ("arrays", "clip", "batch", "demo", "evaluation", "saving", "training")
        for home in homes if name in __all__ else ():
            if name in (names := vars(import_module(f"anytween.api.{home}"))):
                return names[name]
        raise AttributeError(f"module 'anytween' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "AnytweenError",
    "Clip",
    "Evaluation",
    "InputError",
    "ModelError",
    "OptionError",
    "OutOfMemoryError",
    "Outcome",
    "OutputError",
    "Result",
    "Trained",
    "batch",
    "bridge",
    "demo",
    "evaluate",
    "generate",
    "open",
    "synthesize",
    "train",
]
