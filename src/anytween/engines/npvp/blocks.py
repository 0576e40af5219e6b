"""The predictor's transformer blocks. Features are (B, T, grid, grid, D) throughout."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from anytween.engines.npvp.dimensions import Dimensions


@dataclass(frozen=True)
class Memory:
    """The encoded context, as cross-attention reads it."""

    keys: Tensor
    values: Tensor


def fuse(x: Tensor, places: Tensor) -> Tensor:
    """Each frame standardised, plus its coordinates' encoding. For queries and keys only."""
    return F.layer_norm(x, x.shape[2:]) + places


class Attention(nn.Module):
    """Within the windows of each frame or, without a `window`, along time at each cell."""

    def __init__(self, d: Dimensions, window: int | None = None):
        super().__init__()
        self.query, self.key, self.value, self.out = (nn.Linear(d.width, d.width) for _ in range(4))
        self.drop = nn.Dropout(d.dropout)
        self.cells, self.heads = "b t y x (n d)", "(b y x) n t d"
        self.sizes = {"n": d.heads, "y": d.grid, "x": d.grid}
        if window:
            self.cells, self.heads = "b t (y i) (x j) (n d)", "(b t y x) n (i j) d"
            self.sizes |= {"y": d.grid // window, "x": d.grid // window, "i": window}

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        parts = self.query(query), self.key(key), self.value(value)
        q, k, v = (rearrange(x, f"{self.cells} -> {self.heads}", **self.sizes) for x in parts)
        # Written out with keys down the rows: for so few, fused attention is several times slower.
        scores = k @ q.mT * q.shape[-1] ** -0.5
        seen = self.drop((scores if mask is None else scores + mask).softmax(2)).mT @ v
        seen = rearrange(seen, f"{self.heads} -> {self.cells}", b=len(query), **self.sizes)
        return self.out(seen)  # type: ignore[no-any-return]


class ConvFFN(nn.Module):
    """Its norms span a whole frame, with a gain for each cell and channel."""

    def __init__(self, d: Dimensions):
        super().__init__()
        hidden = d.conv_hidden
        self.widen, self.narrow = nn.Linear(d.width, hidden), nn.Linear(hidden, d.width)
        self.spread = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
        self.norms = nn.ModuleList(
            nn.LayerNorm([d.grid, d.grid, width]) for width in (hidden, hidden, d.width)
        )
        self.drop = nn.Dropout(d.dropout)

    def forward(self, x: Tensor) -> Tensor:
        u = F.gelu(self.norms[0](self.widen(x.flatten(0, 1))))
        u = self.drop(F.gelu(self.norms[1](self.spread(u.movedim(3, 1)).movedim(1, 3))))
        made: Tensor = self.drop(F.gelu(self.norms[2](self.narrow(u))))
        return made.view(x.shape)


class Block(nn.Module):
    """A VidHRFormer block. A decoder's also reads the memory."""

    def __init__(self, d: Dimensions, decoder: bool):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(d.width) for _ in range(6 if decoder else 4))
        self.window, self.conv, self.temporal = Attention(d, d.window), ConvFFN(d), Attention(d)
        self.widen, self.narrow = nn.Linear(d.width, d.mlp_hidden), nn.Linear(d.mlp_hidden, d.width)
        self.drop = nn.Dropout(d.dropout)
        if decoder:
            self.cross, self.conv_after = Attention(d), ConvFFN(d)

    def forward(
        self,
        x: Tensor,
        places: Tensor,
        event: Tensor | None = None,
        memory: Memory | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        u: Tensor = self.norms[0](x)
        fused = fuse(u if event is None else u + event, places)
        x = x + self._drop_path(self.window(fused, fused, u, None))
        x = x + self._drop_path(self.conv(self.norms[1](x)))
        u = self.norms[2](x)
        fused = fuse(u, places)
        x = x + self.drop(self.temporal(fused, fused, u, mask))
        x = x + self.drop(self.narrow(self.drop(F.gelu(self.widen(self.norms[3](x))))))
        if memory is not None:
            fused = fuse(self.norms[4](x) + event, places)
            x = x + self._drop_path(self.cross(fused, memory.keys, memory.values, None))
            x = x + self._drop_path(self.conv_after(self.norms[5](x)))
        return x  # type: ignore[no-any-return]

    def _drop_path(self, branch: Tensor) -> Tensor:
        if not (self.training and self.drop.p):
            return branch
        return torch.mul(branch, self.drop(branch.new_ones(len(branch), 1, 1, 1, 1)))
