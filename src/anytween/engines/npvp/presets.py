"""The paper's settings for its five datasets, and a model small enough to train on a CPU."""

from dataclasses import dataclass, replace

from anytween.engines.npvp.contexts import Task
from anytween.engines.npvp.dimensions import Dimensions
from anytween.engines.npvp.settings import Settings
from anytween.engines.tensors import Scale
from anytween.errors import OptionError


@dataclass(frozen=True)
class Preset:
    dimensions: Dimensions
    context: int  # frames shown on each side of a gap
    history: int  # frames shown before the future
    counts: tuple[int, int]  # the fewest and most frames in a random context
    beta: float  # the weight of the KL term
    flips: bool
    batch: int = 8  # clips
    pixel_loss: bool = True
    task: Task | None = None  # in place of random contexts

    def settings(self, scale: Scale, size: tuple[int, int] | None) -> Settings:
        dimensions = replace(self.dimensions, channels=len(scale.low))
        return Settings(dimensions, scale, size, self.context, self.history)


def _large(length: int) -> Dimensions:
    return Dimensions(channels=3, length=length, side=128, base=32, downsamplings=4, residuals=3)


PAPER = {
    "kth": Preset(Dimensions(channels=1, length=20), 5, 10, (4, 16), 1e-8, flips=True),
    "smmnist": Preset(Dimensions(channels=1, length=15), 5, 5, (5, 10), 1e-6, flips=False),
    "bair": Preset(Dimensions(channels=3, length=12), 2, 2, (2, 10), 1e-6, flips=True),
    "kitti": Preset(_large(9), 2, 4, (3, 6), 1e-8, flips=True, batch=16),
    "cityscapes": Preset(_large(12), 2, 2, (2, 10), 1e-8, flips=False),
}
_SMALL = Dimensions(
    channels=1,
    length=10,
    patch=4,
    base=48,
    downsamplings=1,
    residuals=1,
    encoders=2,
    decoders=3,
    heads=3,
    window=8,
    conv_hidden=192,
    mlp_hidden=128,
    fourier=64,
    event_hidden=24,
    dropout=0,
    variant="quick",
)
SMALL = Preset(_SMALL, 3, 4, (2, 8), 2e-5, flips=False, batch=6)
ABLATIONS = ("1", "2", "3", "4", "npvp-d")  # Table 9's rows; each adds one thing to the last


def choose(name: str | None, dataset: str | None, ablation: str | None) -> Preset:
    """The small preset takes its clips and tasks from the dataset, if there is one."""
    if name in PAPER:
        preset = PAPER[name]
    elif name not in (None, "small"):
        raise OptionError(f"unknown preset {name!r}; use one of: small, {', '.join(PAPER)}")
    elif known := PAPER.get(dataset or ""):
        dimensions = replace(_SMALL, length=known.dimensions.length)
        preset = replace(known, dimensions=dimensions, beta=SMALL.beta, batch=SMALL.batch)
    else:
        preset = SMALL
    return preset if ablation is None else _ablated(preset, ablation.lower())


def _ablated(preset: Preset, row: str) -> Preset:
    if row not in ABLATIONS:
        raise OptionError(f"unknown ablation {row!r}; use one of: {', '.join(ABLATIONS)}")
    number, d = ABLATIONS.index(row) + 1, preset.dimensions
    dimensions = replace(
        d,
        stochastic=False,
        fourier=d.fourier if number >= 2 else 0,
        decoders=d.decoders if number >= 4 else d.decoders * 3 // 4,
        encoders=d.encoders if number >= 5 else 0,
    )
    return replace(preset, dimensions=dimensions, pixel_loss=number >= 3)
