"""The shape of an NPVP model. The defaults are the paper's."""

from dataclasses import dataclass
from typing import Literal, get_args

from anytween.engines.folder import check_counts

Output = Literal["linear", "tanh", "sigmoid"]
Variant = Literal["paper", "authors", "quick"]
NARROWEST = 8  # features in a cell; the autoencoder attends with an eighth of them
LONGEST = 1000  # frames in a clip


@dataclass(frozen=True, kw_only=True)
class Dimensions:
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
        check_counts(2, LONGEST, self.length)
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
