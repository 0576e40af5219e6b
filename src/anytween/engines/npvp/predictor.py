"""The predictor's transformer blocks. Features are (B, T, grid, grid, D) throughout."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from anytween.engines.npvp.autoencoder import Normed
from anytween.engines.npvp.config import NpvpArchitecture

# The predictor's transformer blocks. Features are (B, T, grid, grid, D) throughout.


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

    def __init__(self, d: NpvpArchitecture, window: int | None = None):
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

    def __init__(self, d: NpvpArchitecture):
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


class TransformerBlock(nn.Module):
    """A VidHRFormer block. A decoder's also reads the memory."""

    def __init__(self, d: NpvpArchitecture, decoder: bool):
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


# The predictor (section 4.3): from context grids and their times to the grids at other times.


@dataclass(frozen=True)
class Event:
    """A Gaussian over the event variable."""

    mean: Tensor  # (B, 1, grid, grid, D)
    log_variance: Tensor  # the same, or (B, 1, 1, 1, D) if all cells share one draw

    def sample(self, noise: Tensor) -> Tensor:
        return self.mean + (self.log_variance / 2).exp() * noise

    def divergence(self, other: "Event") -> Tensor:
        """KL(self || other) for each clip, averaged."""
        ratio = self.log_variance - other.log_variance
        distance = (self.mean - other.mean).square() / other.log_variance.exp()
        return (ratio.exp() - ratio - 1 + distance).mean() * ratio[0].numel() / 2


class Coordinates(nn.Module):
    """The Fourier feature network (section 4.2)."""

    def __init__(self, d: NpvpArchitecture):
        super().__init__()
        self.length, self.grid = d.length, d.grid
        # At the paper's scale neighbouring times are unrelated, which takes long to overcome.
        scale = 1 if d.variant == "quick" else 10
        self.frequencies = _normal(scale, d.fourier, 3) if d.fourier else None
        sizes = (2 * d.fourier, d.fourier, d.fourier) if d.fourier else ()
        self.hidden = nn.ModuleList(nn.Linear(size, d.fourier) for size in sizes)
        self.out = nn.Linear(d.fourier or 3, d.width)
        if d.variant == "quick":  # by default the encoding hardly varies at first
            for layer, size in zip(self.hidden, sizes, strict=True):
                layer.weight = _normal((2 / size) ** 0.5, d.fourier, size)  # He's initialisation

    def forward(self, times: Tensor) -> Tensor:
        """(T,) to (T, grid, grid, D), in full precision."""
        cells = torch.arange(self.grid, device=times.device) / self.grid
        x = torch.stack(torch.meshgrid(times / self.length, cells, cells, indexing="ij"), -1)
        with torch.autocast(times.device.type, enabled=False):
            if self.frequencies is not None:
                angles = 2 * torch.pi * x @ self.frequencies.T
                x = torch.cat([angles.cos(), angles.sin()], -1)
            for layer in self.hidden:
                x = layer(x).relu()
            return self.out(x)  # type: ignore[no-any-return]


class EventEncoder(nn.Module):
    def __init__(self, d: NpvpArchitecture):
        super().__init__()
        hidden, self.shared = d.event_hidden, d.variant == "quick"
        self.layers = nn.ModuleList(
            Normed(nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups, bias=False))
            for inputs, outputs, size, groups in (
                (d.width, d.width, 3, d.width),
                (d.width, hidden, 3, 1),
                (hidden, hidden, 1, 1),
            )
        )
        self.mean = nn.Conv2d(hidden, d.width, 1)
        self.log_variance = nn.Conv2d(hidden, d.width, 1) if d.stochastic else None

    def forward(self, memory: Tensor) -> Event:
        x = memory.mean(1).movedim(3, 1)  # Eq. 4
        for layer in self.layers:
            x = layer(x).relu_()
        mean = self.mean(x)
        spread = self.log_variance(x) if self.log_variance else torch.full_like(mean, -torch.inf)
        if self.shared:  # so that a sample is one outcome, and not noise that differs by cell
            spread = spread.mean((2, 3), keepdim=True)
        return Event(*(part.movedim(1, 3)[:, None].float() for part in (mean, spread)))


class Slopes(nn.Module):
    """How each context grid changes towards its neighbours in time."""

    def __init__(self, d: NpvpArchitecture):
        super().__init__()
        self.plain = nn.Linear(2 * d.width, d.width)
        self.widen = nn.Linear(3 * d.width, 2 * d.mlp_hidden)
        self.narrow = nn.Linear(d.mlp_hidden, d.width)

    def forward(self, grids: Tensor, times: Tensor) -> Tensor:
        ordered, order = times.sort()
        steps = ordered.diff().clamp(min=1).to(grids.dtype)[:, None, None, None]
        slopes = F.pad(grids[:, order].diff(dim=1) / steps, [0] * 6 + [1, 1])
        ranks = order.argsort()
        into, onward = slopes[:, ranks], slopes[:, ranks + 1]
        change = torch.cat([onward + into, onward - into], -1)
        # Motion is a product of change and picture, which a gate finds far sooner than an MLP.
        gate, value = self.widen(torch.cat([grids, change], -1)).chunk(2, -1)
        return torch.add(self.plain(change), self.narrow(gate * value))


class Predictor(nn.Module):
    def __init__(self, d: NpvpArchitecture):
        super().__init__()
        self.variant = d.variant
        self.coordinates = Coordinates(d)
        self.encoder = nn.ModuleList(TransformerBlock(d, decoder=False) for _ in range(d.encoders))
        self.decoder = nn.ModuleList(TransformerBlock(d, decoder=True) for _ in range(d.decoders))
        self.norm = nn.LayerNorm(d.width)
        self.prior = EventEncoder(d)
        if d.stochastic:
            self.posterior = EventEncoder(d)
        if d.variant == "quick":
            self.slopes, self.change = Slopes(d), nn.Linear(d.width, d.width)
            for weight in self.change.parameters():
                nn.init.zeros_(weight)

    def remember(self, grids: Tensor, times: Tensor) -> Memory:
        """Eq. 3."""
        places, mask = self.coordinates(times).to(grids.dtype), None
        if self.variant == "authors":
            mask = grids.new_zeros(len(times), len(times))  # keys by queries
            mask[-1, :-1] = -torch.inf
        x = grids + places + self.slopes(grids, times) if self.variant == "quick" else grids
        for block in self.encoder:
            x = block(x, places, mask=mask)
        x = self.norm(x)
        return Memory(fuse(x, places), x)

    def explain(self, grids: Tensor, at: Tensor, prior: Event) -> Event:
        """The posterior, given the true targets."""
        found: Event = self.posterior(self.remember(grids, at).values)
        if self.variant != "quick":
            return found
        shift = found.mean.mean((2, 3), keepdim=True)
        return Event(prior.mean + shift, prior.log_variance + found.log_variance)

    def predict(
        self, grids: Tensor, times: Tensor, memory: Memory, event: Tensor, at: Tensor
    ) -> Tensor:
        """Eq. 5: the grids at the times `at`."""
        places, event = self.coordinates(at).to(grids.dtype), event.to(grids.dtype)
        x = event.expand(-1, len(at), -1, -1, -1)
        if self.variant == "authors":
            x = torch.zeros_like(x)
        elif self.variant == "quick":
            offsets = at[:, None] - times
            nearest = (offsets - 1e-3).abs().argmin(1, keepdim=True)  # of two, the earlier
            x = x + self.coordinates(offsets.gather(1, nearest)[:, 0]).to(x.dtype)
            x = x + memory.values[:, nearest[:, 0]]
        for block in self.decoder:
            x = block(x, places, event, memory)
        x = self.norm(x)
        if self.variant == "quick":
            x = grids[:, nearest[:, 0]] + self.change(x)
        return torch.relu(x)


def _normal(deviation: float, *shape: int) -> nn.Parameter:
    """On the meta device, `randn` and `normal_` would import torch's compiler, which is slow."""
    return nn.Parameter(torch.normal(0, deviation, shape))
