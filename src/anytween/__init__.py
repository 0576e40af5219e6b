"""Video frame interpolation and prediction: from frames at some times, make those at others.

`open` gives a `Clip`, on which jobs are chained and then saved, and `synthesize` works on arrays.
`batch` runs a job on many files, and `train` and `evaluate` make and score models.

Example:
    >>> anytween.open("in.mp4").repair().retime(fps=60).save("out.mp4")
"""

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
    from anytween.api.batch import Outcome, batch
    from anytween.api.clip import Clip
    from anytween.api.create import bridge, generate, open
    from anytween.api.demo import demo
    from anytween.api.evaluate import evaluate
    from anytween.api.save import Result
    from anytween.api.synthesize import synthesize
    from anytween.api.train import Trained, train
    from anytween.evaluation.results import Evaluation

    __version__: str
else:
    _MODULES = {
        "synthesize": "api.synthesize",
        **dict.fromkeys(("Outcome", "batch"), "api.batch"),
        "Clip": "api.clip",
        **dict.fromkeys(("bridge", "generate", "open"), "api.create"),
        "demo": "api.demo",
        "evaluate": "api.evaluate",
        "Result": "api.save",
        **dict.fromkeys(("Trained", "train"), "api.train"),
        "Evaluation": "evaluation.results",
    }

    def __getattr__(name):
        """Import lazily, so that the command installs its signal handlers before slow imports."""
        if name == "__version__":
            return import_module("importlib.metadata").version("anytween")
        if name not in _MODULES:
            raise AttributeError(f"module 'anytween' has no attribute {name!r}")
        return getattr(import_module(f"anytween.{_MODULES[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__, "__version__"})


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
