"""Give it some frames of a video, and it makes the frames at any other times."""

from anytween.api.arrays import synthesize
from anytween.api.clip import Clip, bridge, generate, open
from anytween.api.demo import demo
from anytween.api.evaluation import evaluate
from anytween.api.saving import Result
from anytween.api.training import Trained, train
from anytween.errors import AnytweenError, InputError, ModelError, OptionError, OutputError
from anytween.evaluation.results import Evaluation

__all__ = [
    "AnytweenError",
    "Clip",
    "Evaluation",
    "InputError",
    "ModelError",
    "OptionError",
    "OutputError",
    "Result",
    "Trained",
    "bridge",
    "demo",
    "evaluate",
    "generate",
    "open",
    "synthesize",
    "train",
]
