"""NPVP's predictor (section 4.3): from the context's features to the features at other times.

`Predictor` is the paper's model, and is followed by its parts. The two variants at the end are
subclasses that hold only their differences from it. Features are (B, T, grid, grid, D) throughout,
and times are (T,) in frame steps.

Stored optimiser states depend on the order in which the modules create their parameters.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from anytween.engines.npvp.autoencoder import ConvNorm
from anytween.engines.npvp.config import NpvpArchitecture


@dataclass(frozen=True)
class ContextMemory:
    """The encoded context M_C, as the decoder's cross-attention reads it."""

    keys: Tensor  # with the coordinates' encoding added
    values: Tensor


@dataclass(frozen=True)
class EventDistribution:
    """A diagonal Gaussian over the event variable z_e. NPVP-D's has no variance."""

    mean: Tensor  # (B, 1, grid, grid, D)
    log_variance: Tensor  # the same, or (B, 1, 1, 1, D) if all cells share their noise

    def sample(self, noise: Tensor) -> Tensor:
        """Draw z_e by reparameterisation, from standard normal `noise`."""
        return self.mean + (self.log_variance / 2).exp() * noise

    def kl_divergence(self, other: "EventDistribution") -> Tensor:
        """Return KL(self || other), summed over z_e and averaged over the batch (Eq. 7)."""
        log_ratio = self.log_variance - other.log_variance
        distance = (self.mean - other.mean).square() / other.log_variance.exp()
        return (log_ratio.exp() - log_ratio - 1 + distance).mean() * log_ratio[0].numel() / 2


class Predictor(nn.Module):
    """The paper's predictor (Fig. 2). Its output does not depend on the order of the context.

    `coordinates` and `shared_noise` are for variants. Their defaults give the paper's model.
    """

    def __init__(
        self,
        arch: NpvpArchitecture,
        coordinates: "FourierFeatureNetwork | None" = None,
        shared_noise: bool = False,
    ):
        super().__init__()
        self.coordinates = coordinates or FourierFeatureNetwork(arch, frequency_std=10)
        self.encoder = nn.ModuleList(VidHRFormerBlock(arch) for _ in range(arch.encoders))
        self.decoder = nn.ModuleList(
            VidHRFormerBlock(arch, cross_attention=True) for _ in range(arch.decoders)
        )
        self.norm = nn.LayerNorm(arch.width)
        self.prior = EventEncoder(arch, shared_noise)  # E_C
        if arch.stochastic:
            self.posterior = EventEncoder(arch, shared_noise)  # E_T

    def encode_context(self, features: Tensor, times: Tensor) -> ContextMemory:
        """Encode the context's features Y_C as the memory M_C (Eq. 3)."""
        return self.run_encoder(features, self.coordinates(times).to(features.dtype))

    def encode_posterior(
        self, targets: Tensor, at: Tensor, prior: EventDistribution
    ) -> EventDistribution:
        """Return the posterior of z_e given the true targets' features, for training (Eq. 8)."""
        return self.posterior.forward(self.encode_context(targets, at).values)

    def predict(
        self, features: Tensor, times: Tensor, memory: ContextMemory, event: Tensor, at: Tensor
    ) -> Tensor:
        """Predict the features Y_T at the times `at` (Eq. 5). Every target's query is z_e."""
        positions, event = self.coordinates(at).to(features.dtype), event.to(features.dtype)
        queries = event.expand(-1, len(at), -1, -1, -1)
        return self.run_decoder(queries, positions, event, memory).relu()

    def run_encoder(
        self, x: Tensor, positions: Tensor, mask: Tensor | None = None
    ) -> ContextMemory:
        """Apply the transformer encoder T_E. `positions` is the encoding of the coordinates."""
        for block in self.encoder:
            x = block(x, positions, mask=mask)
        x = self.norm(x)
        return ContextMemory(add_positions(x, positions), x)

    def run_decoder(
        self, x: Tensor, positions: Tensor, event: Tensor, memory: ContextMemory
    ) -> Tensor:
        """Apply the transformer decoder T_D to the queries `x`."""
        for block in self.decoder:
            x = block(x, positions, event, memory)
        return self.norm.forward(x)


class FourierFeatureNetwork(nn.Module):
    """Encodes the (time, row, column) of each cell: Fourier features, then an MLP (section 4.2)."""

    def __init__(self, arch: NpvpArchitecture, frequency_std: float):
        super().__init__()
        self.length, self.grid, count = arch.length, arch.grid, arch.fourier
        self.frequencies = _make_normal_parameter(frequency_std, count, 3) if count else None
        widths = (2 * count, count, count) if count else ()
        self.hidden = nn.ModuleList(nn.Linear(width, count) for width in widths)
        self.out = nn.Linear(count or 3, arch.width)

    def forward(self, times: Tensor) -> Tensor:
        """Map times (T,) to encodings (T, grid, grid, D), always in float32."""
        cells = torch.arange(self.grid, device=times.device) / self.grid
        x = torch.stack(torch.meshgrid(times / self.length, cells, cells, indexing="ij"), -1)
        with torch.autocast(times.device.type, enabled=False):
            if self.frequencies is not None:
                angles = 2 * torch.pi * x @ self.frequencies.T
                x = torch.cat([angles.cos(), angles.sin()], -1)
            for layer in self.hidden:
                x = layer(x).relu()
            return self.out.forward(x)


class EventEncoder(nn.Module):
    """Maps a memory, averaged over time, to a distribution of z_e (Eqs. 4, 8 and 9).

    With `shared_noise`, all cells have one variance and take the same draw of noise.
    """

    def __init__(self, arch: NpvpArchitecture, shared_noise: bool):
        super().__init__()
        width, hidden, self.shared_noise = arch.width, arch.event_hidden, shared_noise
        convolutions = [
            nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False),
            nn.Conv2d(width, hidden, 3, padding=1, bias=False),
            nn.Conv2d(hidden, hidden, 1, bias=False),
        ]
        self.layers = nn.ModuleList(map(ConvNorm, convolutions))
        self.mean = nn.Conv2d(hidden, width, 1)
        self.log_variance = nn.Conv2d(hidden, width, 1) if arch.stochastic else None

    def forward(self, memory: Tensor) -> EventDistribution:
        x = memory.mean(1).movedim(3, 1)
        for layer in self.layers:
            x = layer(x).relu_()
        mean = self.mean(x)
        log_var = self.log_variance(x) if self.log_variance else torch.full_like(mean, -torch.inf)
        if self.shared_noise:
            log_var = log_var.mean((2, 3), keepdim=True)
        return EventDistribution(*(part.movedim(1, 3)[:, None].float() for part in (mean, log_var)))


class VidHRFormerBlock(nn.Module):
    """A transformer block: spatial attention, a convolutional FFN, temporal attention and an MLP.

    A decoder's block goes on with cross-attention to the memory and a second convolutional FFN.
    """

    def __init__(self, arch: NpvpArchitecture, cross_attention: bool = False):
        super().__init__()
        width, hidden = arch.width, arch.mlp_hidden
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(6 if cross_attention else 4))
        self.window, self.conv = GridAttention(arch, arch.window), ConvFFN(arch)
        self.temporal = GridAttention(arch)
        self.widen, self.narrow = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.drop = nn.Dropout(arch.dropout)
        if cross_attention:
            self.cross, self.conv_after = GridAttention(arch), ConvFFN(arch)

    def forward(
        self,
        x: Tensor,
        positions: Tensor,
        event: Tensor | None = None,
        memory: ContextMemory | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Transform `x`. `mask` is added to the temporal attention's scores, keys by queries."""
        value: Tensor = self.norms[0](x)
        query = add_positions(value if event is None else value + event, positions)
        x = x + self._drop_path(self.window(query, query, value))
        x = x + self._drop_path(self.conv(self.norms[1](x)))
        value = self.norms[2](x)
        query = add_positions(value, positions)
        x = x + self.drop(self.temporal(query, query, value, mask))
        x = x + self.drop(self.narrow(self.drop(F.gelu(self.widen(self.norms[3](x))))))
        if memory is not None:
            query = add_positions(self.norms[4](x) + event, positions)
            x = x + self._drop_path(self.cross(query, memory.keys, memory.values))
            x = x + self._drop_path(self.conv_after(self.norms[5](x)))
        return x  # type: ignore[no-any-return]

    def _drop_path(self, branch: Tensor) -> Tensor:
        """Apply stochastic depth: in training, drop a residual branch for whole clips."""
        if not (self.training and self.drop.p):
            return branch
        return torch.mul(branch, self.drop(branch.new_ones(len(branch), 1, 1, 1, 1)))


class GridAttention(nn.Module):
    """Multi-head attention within each frame's windows or, with no `window`, along time."""

    def __init__(self, arch: NpvpArchitecture, window: int | None = None):
        super().__init__()
        width, grid = arch.width, arch.grid
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.drop = nn.Dropout(arch.dropout)
        self.cells, self.heads = "b t y x (n d)", "(b y x) n t d"  # einops layouts
        self.sizes = {"n": arch.heads, "y": grid, "x": grid}
        if window:
            self.cells, self.heads = "b t (y i) (x j) (n d)", "(b t y x) n (i j) d"
            self.sizes |= {"y": grid // window, "x": grid // window, "i": window}

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        projected = self.query(query), self.key(key), self.value(value)
        q, k, v = (rearrange(x, f"{self.cells} -> {self.heads}", **self.sizes) for x in projected)
        # Written out with keys down the rows: for so few, fused attention is several times slower.
        scores = k @ q.mT * q.shape[-1] ** -0.5
        attended = self.drop((scores if mask is None else scores + mask).softmax(2)).mT @ v
        attended = rearrange(attended, f"{self.heads} -> {self.cells}", b=len(query), **self.sizes)
        return self.out.forward(attended)


class ConvFFN(nn.Module):
    """A feed-forward network with a depthwise 3x3 convolution, and layer norms over each frame."""

    def __init__(self, arch: NpvpArchitecture):
        super().__init__()
        width, hidden, grid = arch.width, arch.conv_hidden, arch.grid
        self.widen, self.narrow = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.spread = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
        self.norms = nn.ModuleList(nn.LayerNorm([grid, grid, n]) for n in (hidden, hidden, width))
        self.drop = nn.Dropout(arch.dropout)

    def forward(self, x: Tensor) -> Tensor:
        h = F.gelu(self.norms[0](self.widen(x.flatten(0, 1))))
        h = self.drop(F.gelu(self.norms[1](self.spread(h.movedim(3, 1)).movedim(1, 3))))
        return self.drop.forward(F.gelu(self.norms[2](self.narrow(h)))).view(x.shape)


def add_positions(x: Tensor, positions: Tensor) -> Tensor:
    """Standardise each frame and add its coordinates' encoding. Values never get this."""
    return F.layer_norm(x, x.shape[2:]) + positions


def _make_normal_parameter(std: float, *shape: int) -> nn.Parameter:
    """Create a Gaussian parameter. On the meta device `randn` would import torch's compiler."""
    return nn.Parameter(torch.normal(0, std, shape))


class AuthorsPredictor(Predictor):
    """The predictor as the authors' code has it, which their checkpoints need."""

    def encode_context(self, features: Tensor, times: Tensor) -> ContextMemory:
        """Encode the context with the frame that is listed last hidden from the others."""
        mask = features.new_zeros(len(times), len(times))
        mask[-1, :-1] = -torch.inf
        return self.run_encoder(features, self.coordinates(times).to(features.dtype), mask)

    def run_decoder(
        self, x: Tensor, positions: Tensor, event: Tensor, memory: ContextMemory
    ) -> Tensor:
        """Apply the decoder to queries of zero, in place of z_e."""
        return super().run_decoder(torch.zeros_like(x), positions, event, memory)


class QuickPredictor(Predictor):
    """The predictor of the small preset, with shortcuts that let it be trained on a CPU.

    The Fourier features start ten times as smooth, so that nearby times start out related, and
    their MLP has He's initialisation, without which it hardly varies at first. All cells share
    z_e's noise, so that a sample is one coherent outcome. The methods state the other changes.
    """

    def __init__(self, arch: NpvpArchitecture):
        coordinates = FourierFeatureNetwork(arch, frequency_std=1)
        for layer in coordinates.hidden:
            outputs, inputs = layer.get_parameter("weight").shape
            layer.weight = _make_normal_parameter((2 / inputs) ** 0.5, outputs, inputs)
        super().__init__(arch, coordinates, shared_noise=True)
        self.slopes, self.change = TemporalDifferences(arch), nn.Linear(arch.width, arch.width)
        for parameter in self.change.parameters():
            nn.init.zeros_(parameter)

    def encode_context(self, features: Tensor, times: Tensor) -> ContextMemory:
        """Encode the context, with its coordinates and its rate of change added to the input."""
        positions = self.coordinates(times).to(features.dtype)
        return self.run_encoder(features + positions + self.slopes(features, times), positions)

    def encode_posterior(
        self, targets: Tensor, at: Tensor, prior: EventDistribution
    ) -> EventDistribution:
        """Return the posterior as the prior plus a residual that is the same in every cell."""
        residual = super().encode_posterior(targets, at, prior)
        shift = residual.mean.mean((2, 3), keepdim=True)
        return EventDistribution(prior.mean + shift, prior.log_variance + residual.log_variance)

    def predict(
        self, features: Tensor, times: Tensor, memory: ContextMemory, event: Tensor, at: Tensor
    ) -> Tensor:
        """Predict each target as a residual on the context frame that is nearest in time."""
        positions, event = self.coordinates(at).to(features.dtype), event.to(features.dtype)
        nearest = (at[:, None] - times - 1e-3).abs().argmin(1)  # of two, the earlier
        offsets = self.coordinates(at - times[nearest]).to(features.dtype)
        queries = event.expand(-1, len(at), -1, -1, -1) + offsets + memory.values[:, nearest]
        decoded = self.run_decoder(queries, positions, event, memory)
        return torch.relu(features[:, nearest] + self.change(decoded))


class TemporalDifferences(nn.Module):
    """Embeds each context frame's finite differences to its two neighbours in time."""

    def __init__(self, arch: NpvpArchitecture):
        super().__init__()
        self.plain = nn.Linear(2 * arch.width, arch.width)
        self.widen = nn.Linear(3 * arch.width, 2 * arch.mlp_hidden)
        self.narrow = nn.Linear(arch.mlp_hidden, arch.width)

    def forward(self, features: Tensor, times: Tensor) -> Tensor:
        sorted_times, order = times.sort()
        steps = sorted_times.diff().clamp(min=1).to(features.dtype)[:, None, None, None]
        slopes = F.pad(features[:, order].diff(dim=1) / steps, [0] * 6 + [1, 1])
        ranks = order.argsort()
        backward, forward = slopes[:, ranks], slopes[:, ranks + 1]
        change = torch.cat([forward + backward, forward - backward], -1)
        # Motion is a product of change and picture, which a gate finds far sooner than an MLP.
        gate, value = self.widen(torch.cat([features, change], -1)).chunk(2, -1)
        return torch.add(self.plain(change), self.narrow(gate * value))


PREDICTORS = {"paper": Predictor, "authors": AuthorsPredictor, "quick": QuickPredictor}
