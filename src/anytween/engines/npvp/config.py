"""NPVP's architecture, the contents of its config.json, and its training presets.

The presets are the paper's settings for its five datasets, its ablations (Table 9), and a model
small enough to train on a CPU.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeVar, get_args

from anytween.engines.model_files import check_counts
from anytween.engines.normalization import ValueScale
from anytween.errors import OptionError
from anytween.limits import MAX_SIDE_PIXELS

if TYPE_CHECKING:
    from anytween.engines.npvp.guided.config import GuidedPreset

PresetT = TypeVar("PresetT", "NpvpPreset", "GuidedPreset")
OutputActivation = Literal["linear", "tanh", "sigmoid"]
Variant = Literal["paper", "authors", "quick"]  # each is a class in predictor.py
MIN_FEATURES = 8  # in a cell; the autoencoder's attention uses an eighth of them
MAX_CLIP_FRAMES = 1000
ABLATIONS = ("1", "2", "3", "4", "npvp-d")  # Table 9's rows; each adds one thing to the last


@dataclass(frozen=True, kw_only=True)
class NpvpArchitecture:
    """The shape of an NPVP network. The defaults are the paper's."""

    channels: int  # of a frame
    length: int  # frames in a training clip, L; the model knows the times from 0 to L

    # The autoencoder
    side: int = 64  # pixels on a side of the square that it sees
    patch: int = 1  # pixels on a side that are first folded into channels (pixel unshuffle)
    base: int = 64  # channels before the first downsampling
    downsamplings: int = 3
    residuals: int = 2  # ResNet blocks
    output: OutputActivation = "linear"

    # The predictor
    encoders: int = 4  # transformer blocks in the encoder
    decoders: int = 8  # and in the decoder
    heads: int = 8
    window: int = 4  # cells on a side of a window of spatial attention
    conv_hidden: int = 2048
    mlp_hidden: int = 1024
    fourier: int = 256  # frequencies; with none, coordinates go in as they are (Table 9's model 1)
    event_hidden: int = 256
    stochastic: bool = True  # NPVP-S, as opposed to NPVP-D
    dropout: float = 0.1
    variant: Variant = "paper"

    def __post_init__(self) -> None:
        """Raise ValueError for numbers that make no network. Loading weights checks the rest."""
        check_counts(2, MAX_CLIP_FRAMES, self.length)
        check_counts(0, 64, self.downsamplings, self.residuals, self.encoders, self.decoders)
        check_counts(1, 4096, self.side, self.patch, self.heads, self.window)
        check_counts(1, 2**16, self.channels, self.conv_hidden, self.mlp_hidden, self.event_hidden)
        check_counts(0, 2**16, self.fourier)
        check_counts(1, 2**16, self.base)
        check_counts(MIN_FEATURES, 2**16, self.width)
        cell_pixels = self.patch << self.downsamplings
        is_uneven = self.side % cell_pixels or self.grid % self.window or self.width % self.heads
        is_known = self.output in get_args(OutputActivation) and self.variant in get_args(Variant)
        if is_uneven or not is_known or not 0 <= self.dropout <= 1:
            raise ValueError("these dimensions make no network")

    @property
    def width(self) -> int:
        """The number of features in a cell, D."""
        return self.base << self.downsamplings

    @property
    def grid(self) -> int:
        """The number of cells on a side of a frame's features."""
        return (self.side // self.patch) >> self.downsamplings


class ContextLayout(NamedTuple):
    """A fixed task, as counts of frames: context, then hidden targets, then more context."""

    before: int
    hidden: int
    after: int


@dataclass(frozen=True)
class NpvpConfig:
    """The contents of an NPVP model's config.json."""

    dimensions: NpvpArchitecture
    scale: ValueScale
    size: tuple[int, int] | None  # of the frames that it takes; without one, it works in tiles
    context: int  # frames that it uses on each side of a gap
    history: int  # frames that it uses to predict the future or the past

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> Self:
        """Parse a config.json. A damaged one raises ValueError, KeyError or TypeError."""
        size = None if config["size"] is None else (int(config["size"][0]), int(config["size"][1]))
        arch = NpvpArchitecture(**config["dimensions"])
        scale = ValueScale.from_dict(config["scale"], arch.channels)
        check_counts(1, MAX_CLIP_FRAMES, config["context"], config["history"])
        check_counts(1, MAX_SIDE_PIXELS, *(size or ()))
        return cls(arch, scale, size, config["context"], config["history"])

    def to_dict(self) -> dict[str, Any]:
        """Return what is written to config.json."""
        return {"engine": "npvp", **asdict(self)}

    def for_training(self, length: int, task: ContextLayout | None, fresh: bool) -> Self:
        """Return the configuration after training on clips of `length` frames, perhaps on a task.

        A model that is not `fresh` keeps its own length, which its time coordinates are divided by.
        """
        arch = replace(self.dimensions, length=length) if fresh else self.dimensions
        task_context = max(task.before, task.after) if task else 0
        context = task_context or min(self.context, max(1, length // 2 - 1))
        history = task_context or min(self.history, length - 1)
        return replace(self, dimensions=arch, context=context, history=history)


@dataclass(frozen=True)
class NpvpPreset:
    """An architecture, with the hyperparameters that it is trained with."""

    dimensions: NpvpArchitecture
    context: int  # as in NpvpConfig
    history: int
    context_range: tuple[int, int]  # the fewest and most frames in a random context
    beta: float  # the weight of the KL term in Eq. 7
    flips: bool = True  # augment with horizontal and vertical flips
    batch_size: int = 8
    pixel_loss: bool = True  # the first term of Eq. 2
    task: ContextLayout | None = None  # in place of random contexts

    def make_config(self, scale: ValueScale, size: tuple[int, int] | None) -> NpvpConfig:
        """Return the configuration of a new model, for footage with this scale and size."""
        arch = replace(self.dimensions, channels=len(scale.low))
        return NpvpConfig(arch, scale, size, self.context, self.history)


_GREY_64 = NpvpArchitecture(channels=1, length=20)
_COLOUR_128 = NpvpArchitecture(
    channels=3, length=9, side=128, base=32, downsamplings=4, residuals=3
)
PAPER_PRESETS = {
    "kth": NpvpPreset(_GREY_64, 5, 10, (4, 16), beta=1e-8),
    "smmnist": NpvpPreset(replace(_GREY_64, length=15), 5, 5, (5, 10), beta=1e-6, flips=False),
    "bair": NpvpPreset(NpvpArchitecture(channels=3, length=12), 2, 2, (2, 10), beta=1e-6),
    "kitti": NpvpPreset(_COLOUR_128, 2, 4, (3, 6), beta=1e-8, batch_size=16),
    "cityscapes": NpvpPreset(replace(_COLOUR_128, length=12), 2, 2, (2, 10), 1e-8, flips=False),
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
SMALL_PRESET = NpvpPreset(_SMALL, 3, 4, (2, 8), beta=2e-5, flips=False, batch_size=6)


def choose_preset(name: str | None, dataset: str | None, ablation: str | None) -> NpvpPreset:
    """Return the paper's preset of this name, or else the small one, with any ablation applied.

    On one of the paper's datasets, the small preset takes the paper's clip length and contexts.
    """
    preset = SMALL_PRESET
    if name in PAPER_PRESETS:
        preset = PAPER_PRESETS[name]
    elif dataset in PAPER_PRESETS:
        paper = PAPER_PRESETS[dataset]
        arch = replace(_SMALL, length=paper.dimensions.length)
        preset = replace(paper, dimensions=arch, beta=preset.beta, batch_size=preset.batch_size)
    return ablate(preset, ablation)


def ablate(preset: PresetT, row: str | None) -> PresetT:
    """Return the preset without the parts that this row of Table 9 lacks, if a row is given."""
    if row is None:
        return preset
    if (row := row.lower()) not in ABLATIONS:
        raise OptionError(f"unknown ablation {row!r}; use one of: {', '.join(ABLATIONS)}")
    number, full = ABLATIONS.index(row) + 1, preset.dimensions
    arch = replace(
        full,
        stochastic=False,
        fourier=full.fourier if number >= 2 else 0,
        decoders=full.decoders if number >= 4 else full.decoders * 3 // 4,
        encoders=full.encoders if number >= 5 else 0,
    )
    return replace(preset, dimensions=arch, pixel_loss=number >= 3)
