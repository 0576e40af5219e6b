"""The shape of an NPVP model. The defaults are the paper's."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple, Self, get_args

import numpy as np

from anytween.engines.model_files import check_counts
from anytween.engines.tensors import ValueScale
from anytween.errors import OptionError
from anytween.limits import MAX_SIDE_PIXELS

# The shape of an NPVP model. The defaults are the paper's.

Output = Literal["linear", "tanh", "sigmoid"]
Variant = Literal["paper", "authors", "quick"]
NARROWEST = 8  # features in a cell; the autoencoder attends with an eighth of them
MAX_CLIP_FRAMES = 1000  # frames in a clip


@dataclass(frozen=True, kw_only=True)
class NpvpArchitecture:
    channels: int
    length: int  # frames in a training clip, T; the model knows the times from 0 to T

    # The autoencoder
    side: int = 64  # of the square that it sees
    patch: int = 1  # pixels on a side that are folded into channels first
    base: int = 64  # channels before the first downsampling
    downsamplings: int = 3
    residuals: int = 2
    output: Output = "linear"

    # The predictor
    encoders: int = 4
    decoders: int = 8
    heads: int = 8
    window: int = 4
    conv_hidden: int = 2048
    mlp_hidden: int = 1024
    fourier: int = 256  # without any, coordinates go in as they are (Table 9's model 1)
    event_hidden: int = 256
    stochastic: bool = True
    dropout: float = 0.1
    # paper: permutation-invariant, and the event variable is the decoder's first query.
    # authors: as their code has it. The last context frame is masked, and the query is zero.
    # quick: the paper's, with shortcuts that let it learn on a CPU. Each context frame is told
    # how it is changing, and each target starts as its nearest context frame.
    variant: Variant = "paper"

    def __post_init__(self) -> None:
        """The weights' shapes vouch for the rest."""
        check_counts(2, MAX_CLIP_FRAMES, self.length)
        check_counts(0, 64, self.downsamplings, self.residuals, self.encoders, self.decoders)
        check_counts(1, 4096, self.side, self.patch, self.heads, self.window)
        check_counts(1, 2**16, self.channels, self.conv_hidden, self.mlp_hidden, self.event_hidden)
        check_counts(0, 2**16, self.fourier)
        check_counts(1, 2**16, self.base)
        check_counts(NARROWEST, 2**16, self.width)
        spare = self.side % (self.patch << self.downsamplings), self.grid % self.window
        named = self.output in get_args(Output) and self.variant in get_args(Variant)
        if any(spare) or self.width % self.heads or not named or not 0 <= self.dropout <= 1:
            raise ValueError("these dimensions make no network")

    @property
    def width(self) -> int:
        """Features in a cell, D."""
        return self.base << self.downsamplings

    @property
    def grid(self) -> int:
        """Cells on a side."""
        return self.side // self.patch >> self.downsamplings


# Choosing which frames of a training clip are shown, and which are targets.


class ContextLayout(NamedTuple):
    """Frames shown before, hidden, and shown after."""

    before: int
    hidden: int
    after: int


@dataclass(frozen=True)
class ContextSplit:
    context: list[int]
    targets: list[int]
    step: float = 1  # the time from one frame to the next

    @property
    def frames(self) -> int:
        return max(*self.context, *self.targets) + 1


def for_task(task: ContextLayout) -> ContextSplit:
    end = task.before + task.hidden
    return ContextSplit([*range(task.before), *range(end, sum(task))], [*range(task.before, end)])


def scattered(rng: np.random.Generator, length: int, counts: tuple[int, int]) -> ContextSplit:
    """The paper's random context."""
    order, count = rng.permutation(length).tolist(), _count(rng, length, counts)
    return ContextSplit(sorted(order[:count]), sorted(order[count:]))


def varied(rng: np.random.Generator, length: int, counts: tuple[int, int]) -> ContextSplit:
    """Random contexts, most of them shaped like real requests, which scattering seldom gives."""
    kind, count = rng.random(), _count(rng, length, counts)
    if kind < 0.06:
        return scattered(rng, length, counts)
    if kind < 0.22:  # every few frames, with fractions of a step as targets
        apart = min(int(rng.integers(2, 6)), length - 1)
        targets = rng.permutation(length)[: rng.integers(1, length // 2 + 1)]
        return ContextSplit([*range(0, length, apart)], sorted(targets.tolist()), step=1 / apart)
    if kind < 0.62:
        count = max(count, _count(rng, length, counts))
        before = int(np.clip(rng.binomial(count, 0.5), 1, max(1, count - 1)))
    else:
        count = min(count, _count(rng, length, counts))
        before = count if kind < 0.92 else 0
    return for_task(ContextLayout(before, length - count, count - before))


def _count(rng: np.random.Generator, length: int, counts: tuple[int, int]) -> int:
    return min(int(rng.integers(counts[0], counts[1] + 1)), length - 1)


# All that an NPVP model's config.json holds.


@dataclass(frozen=True)
class NpvpConfig:
    dimensions: NpvpArchitecture
    scale: ValueScale
    size: tuple[int, int] | None  # of the frames that it takes; without one, it works in tiles
    context: int  # frames that it uses on each side of a gap
    history: int  # and for the future or the past

    @classmethod
    def read(cls, config: Mapping[str, Any]) -> Self:
        size = None if config["size"] is None else (int(config["size"][0]), int(config["size"][1]))
        dimensions = NpvpArchitecture(**config["dimensions"])
        counts = config["context"], config["history"]
        check_counts(1, MAX_CLIP_FRAMES, *counts)
        check_counts(1, MAX_SIDE_PIXELS, *size or ())
        return cls(dimensions, ValueScale.read(config["scale"], dimensions.channels), size, *counts)

    def config(self) -> dict[str, Any]:
        return {"engine": "npvp", **asdict(self)}

    def teaching(self, length: int, task: ContextLayout | None, fresh: bool) -> Self:
        """As it will be after learning from clips of `length`. A used model keeps its own clock."""
        dimensions = replace(self.dimensions, length=length) if fresh else self.dimensions
        context = history = max(task.before, task.after) if task else 0
        context = context or min(self.context, max(1, length // 2 - 1))
        history = history or min(self.history, length - 1)
        return replace(self, dimensions=dimensions, context=context, history=history)


# The paper's settings for its five datasets, and a model small enough to train on a CPU.


@dataclass(frozen=True)
class Preset:
    dimensions: NpvpArchitecture
    context: int  # frames shown on each side of a gap
    history: int  # frames shown before the future
    counts: tuple[int, int]  # the fewest and most frames in a random context
    beta: float  # the weight of the KL term
    flips: bool
    batch: int = 8  # clips
    pixel_loss: bool = True
    task: ContextLayout | None = None  # in place of random contexts

    def settings(self, scale: ValueScale, size: tuple[int, int] | None) -> NpvpConfig:
        dimensions = replace(self.dimensions, channels=len(scale.low))
        return NpvpConfig(dimensions, scale, size, self.context, self.history)


def _large(length: int) -> NpvpArchitecture:
    return NpvpArchitecture(
        channels=3, length=length, side=128, base=32, downsamplings=4, residuals=3
    )


PAPER_PRESETS = {
    "kth": Preset(NpvpArchitecture(channels=1, length=20), 5, 10, (4, 16), 1e-8, flips=True),
    "smmnist": Preset(NpvpArchitecture(channels=1, length=15), 5, 5, (5, 10), 1e-6, flips=False),
    "bair": Preset(NpvpArchitecture(channels=3, length=12), 2, 2, (2, 10), 1e-6, flips=True),
    "kitti": Preset(_large(9), 2, 4, (3, 6), 1e-8, flips=True, batch=16),
    "cityscapes": Preset(_large(12), 2, 2, (2, 10), 1e-8, flips=False),
}
_SMALL = NpvpArchitecture(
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


def choose_preset(name: str | None, dataset: str | None, ablation: str | None) -> Preset:
    """The small preset takes its clips and tasks from the dataset, if there is one."""
    if name in PAPER_PRESETS:
        preset = PAPER_PRESETS[name]
    elif name not in (None, "small"):
        raise OptionError(f"unknown preset {name!r}; use one of: small, {', '.join(PAPER_PRESETS)}")
    elif known := PAPER_PRESETS.get(dataset or ""):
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
