"""Guided NPVP's architecture, the contents of its config.json, and its training presets."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from anytween.engines.model_files import check_counts
from anytween.engines.normalization import ValueScale
from anytween.engines.npvp.config import MAX_CLIP_FRAMES, ContextLayout

VARIANT = "guided"  # in config.json's "dimensions", where the other NPVP models name theirs
# The event variable's noise is smooth over each of these distances, in cells. The last makes it
# the same all over the frame.
NOISE_SIGMAS = 0.6, 1.5, 4.0, 12.0, 1e4
NOISE_FIELDS = 4  # at each distance: for the displacement's x and y, the gain and the residual
NOISE_CHANNELS = len(NOISE_SIGMAS) * NOISE_FIELDS


@dataclass(frozen=True, kw_only=True)
class GuidedArchitecture:
    """The shape of a guided network. It is convolutional, so it takes frames of any size."""

    channels: int = 1  # of a frame
    cell: int = 8  # pixels on a side of a cell, the grid on which the transformer works
    width: int = 48  # features in a cell
    encoders: int = 1  # transformer blocks in the encoder
    decoders: int = 2  # and in the decoder
    fourier: int = 16  # frequencies; with none, times go in as they are
    stochastic: bool = True  # NPVP-S, as opposed to NPVP-D
    variant: str = VARIANT

    def __post_init__(self) -> None:
        """Raise ValueError for numbers that make no network. Loading weights checks the rest."""
        check_counts(1, 2**16, self.channels, self.width)
        check_counts(0, 256, self.encoders, self.decoders, self.fourier)
        check_counts(4, 64, self.cell)
        if self.cell % 4 or self.width % 2:
            raise ValueError("these dimensions make no network")


@dataclass(frozen=True)
class GuidedConfig:
    """The contents of a guided model's config.json.

    Attributes:
        dimensions: The network's shape.
        scale: Maps the footage's range to 0 to 1.
        knee: The typical value on that scale. The network sees values linearly below it and
            logarithmically above, so that light rain is not lost beside a cloudburst.
        context: The frames that it uses on each side of a gap.
        history: The frames that it uses to predict the future or the past.
        reach: The longest forecast, and the longest gap, that one block makes, in frame steps.
    """

    dimensions: GuidedArchitecture
    scale: ValueScale
    knee: float
    context: int
    history: int
    reach: int

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> Self:
        """Parse a config.json. A damaged one raises ValueError, KeyError or TypeError."""
        arch = GuidedArchitecture(**config["dimensions"])
        counts = config["context"], config["history"], config["reach"]
        check_counts(1, MAX_CLIP_FRAMES, *counts)
        if not 1e-6 <= config["knee"] <= 1:
            raise ValueError("the knee must lie within the scale")
        return cls(
            arch, ValueScale.from_dict(config["scale"], arch.channels), config["knee"], *counts
        )

    def to_dict(self) -> dict[str, Any]:
        """Return what is written to config.json."""
        return {"engine": "npvp", **asdict(self)}


def is_guided(config: Mapping[str, Any]) -> bool:
    """Return whether an NPVP model's config.json is a guided model's."""
    return dict(config["dimensions"]).get("variant") == VARIANT


@dataclass(frozen=True)
class GuidedPreset:
    """An architecture, with the settings that it is trained with."""

    dimensions: GuidedArchitecture = GuidedArchitecture()
    context: int = 3  # as in GuidedConfig
    history: int = 6
    reach: int = 12
    side: int = 160  # pixels on a side of a training crop, unless the frames are smaller
    gap_share: float = 0.25  # of the batches, which fill a gap; the others forecast
    max_stride: int = 2  # clips are also taken at every 2nd to this many frames
    flips: bool = True  # augment with flips and transposition
    pixel_loss: bool = True  # score the pixels themselves, and not only their local means
    task: ContextLayout | None = None  # in place of random contexts

    def make_config(self, scale: ValueScale, knee: float) -> GuidedConfig:
        """Return the configuration of a new model, for footage with this scale and knee."""
        arch = replace(self.dimensions, channels=len(scale.low))
        return GuidedConfig(arch, scale, knee, self.context, self.history, self.reach)


GUIDED_PRESETS = {
    "guided": GuidedPreset(),
    "radar": GuidedPreset(reach=14, gap_share=0.15, max_stride=3),
}
# For the paper's datasets, whose frames are so small that a thing is a few cells of 8 pixels.
SMALL_FRAMES_PRESET = GuidedPreset(
    GuidedArchitecture(cell=4, decoders=3), history=5, reach=11, gap_share=0.4, max_stride=1
)
