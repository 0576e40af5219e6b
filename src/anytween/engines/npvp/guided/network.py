"""The guided network: NPVP's encoder, event variable and decoder, in an anchor's coordinates.

It has the paper's parts (Fig. 2), with three changes. Convolutions and blurs take the place of
spatial attention, so that it covers a frame of any size in one piece. Targets do not attend to each
other, so a frame is the same whichever others are asked for. And the decoder's features become a
displacement, a gain and a residual for the anchor's own pixels, and not a picture.

A batch has B requests with A anchors each, flattened to one axis. Each anchor has K context frames
and N targets. Features are (BA, K or N, h, w, D), and other maps have their channels first.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from anytween.engines.npvp.guided.config import (
    NOISE_CHANNELS,
    NOISE_FIELDS,
    NOISE_SIGMAS,
    GuidedConfig,
)
from anytween.engines.npvp.guided.splatting import (
    blur,
    blur_finely,
    count_along,
    fill_holes,
    splat,
    upsample,
)

VELOCITY_SIGMAS = 1.0, 3.0, 10.0  # in cells, over which the context's velocities are averaged
SURROUND_SIGMAS = 2.0, 6.0  # in cells, over which each cell is told of its surroundings
DETAIL_SIGMAS = 1.0, 4.0  # in pixels: the residual can add or remove the detail finer than these
TEXTURE_SIGMA = 0.9  # in pairs of pixels
TIME_SCALE_STEPS = 8
EDGE_SCALE_PIXELS = 32  # beyond about this, a cell cannot tell how far the frame's edge is
INITIAL_NOISE = 0.05  # with none, two samples would be equal, and no gradient would part them


class AnchorMemory(NamedTuple):
    """All that the decoder needs to know of the context, whatever the targets and the seed."""

    memory: Tensor  # M_C: (BA, K, h, w, D)
    attention_bias: Tensor  # (BA, K): very negative for a frame that only pads a batch
    summary: Tensor  # (BA, 1, h, w, D): the memory pooled over time, with its surroundings
    velocities: Tensor  # (BA, V, 2, h, w): V smoothed estimates
    persistence: Tensor  # (BA, 2, h, w), as in `AlignedContext`
    image: Tensor  # (BA, C + 1, H, W): the anchor, and where it is observed
    details: Tensor  # (BA, 2, C, H, W): its finest and its medium detail, compressed


class GuidedPrediction(NamedTuple):
    """What the network makes of N targets."""

    frames: Tensor  # (B, N, C, H, W)
    shares: Tensor  # (B, N): their weight beside the guide's frames
    flows: Tensor  # (BA, N, 2, h, w): that the anchors' pixels took
    coverage: Tensor  # (BN, H / 4, W / 4): near 0 where nothing that was observed has arrived


class GuidedNetwork(nn.Module):
    """The neural process. `encode` reads a context once, and `predict` makes targets from that."""

    def __init__(self, config: GuidedConfig):
        super().__init__()
        arch = config.dimensions
        self.cell, self.knee, self.stochastic = arch.cell, config.knee, arch.stochastic
        width, channels, estimates = arch.width, arch.channels, len(VELOCITY_SIGMAS)
        self.embed_frames = _make_frame_encoder(2 * channels + 1, arch.cell, width)
        self.embed_velocities = nn.Linear(4, width)
        self.context_times, self.target_times = (TimeEncoding(arch.fourier, width) for _ in "ct")
        self.encoder = nn.ModuleList(GuidedBlock(width, 1) for _ in range(arch.encoders))
        self.weigh_frames = nn.Linear(width, estimates)
        self.summarize = nn.Linear(2 * width + 2 * estimates + 4, width)
        self.surround = SurroundBlock(width)
        self.prior = nn.Linear(width, 2 * NOISE_CHANNELS)  # E_C
        self.embed_queries = nn.Linear(NOISE_CHANNELS + 15, width)
        self.decoder = nn.ModuleList(GuidedBlock(width, 2**n) for n in range(arch.decoders))
        self.norm = nn.LayerNorm(width)
        # The weights of the velocities and of standing still, the noise's amplitudes, displacement
        # and gain, the residual and its details, two for what is in front, and the share.
        self.outputs = [estimates + 1, NOISE_CHANNELS, 3, channels, len(DETAIL_SIGMAS) + 1, 2, 1]
        self.head = nn.Linear(width, sum(self.outputs))
        self.embed_truth = _make_frame_encoder(3 * channels, arch.cell, width)
        self.posterior = nn.Sequential(SurroundBlock(width), nn.Linear(width, 2 * NOISE_CHANNELS))
        for parameter in *self.head.parameters(), *self.posterior[1].parameters():
            nn.init.zeros_(parameter)
        self.head.bias.data.split(self.outputs)[1].fill_(INITIAL_NOISE)
        self.head.bias.data.split(self.outputs)[4][-1] = INITIAL_NOISE

    def encode(
        self, frames: Tensor, velocities: Tensor, offsets: Tensor, persistence: Tensor
    ) -> AnchorMemory:
        """Encode an `AlignedContext` (Eq. 3). A frame with nothing observed is ignored."""
        values, observed = self.compress(frames[:, :, :-1]), frames[:, :, -1:]
        change = 2 * (values - values[:, :1]) * observed * observed[:, :1]
        x = self.embed_frames(torch.cat([values, change, observed], 2).flatten(0, 1))
        x = _channels_last(x.reshape(frames.shape[0], -1, *x.shape[1:]))
        motion = torch.cat([velocities / 2, 2 * (velocities - velocities[:, :1])], 2)
        x = x + self.embed_velocities(_channels_last(_asinh(motion)))
        x = x + self.context_times(torch.stack([offsets, torch.zeros_like(offsets)], -1))
        bias = (observed.flatten(2).amax(2) > 0).float() * 50 - 50
        for block in self.encoder:
            x = block(x, x, bias)
        logits = 6 * torch.tanh(_channels_first(self.weigh_frames(x)).float() / 3)
        smoothed = _average_velocities(velocities, (logits + bias[..., None, None, None]).exp())
        mean = (x * bias.softmax(1)[..., None, None, None]).sum(1, keepdim=True)
        still = torch.zeros_like(velocities[:, :1])
        maps = torch.cat([_asinh(smoothed / 2).flatten(1, 2)[:, None], self._find_edges(still)], 2)
        summary = self.surround(
            self.summarize(torch.cat([x[:, :1], mean, _channels_last(maps)], -1))
        )
        details = torch.stack(
            [values[:, 0] - blur_finely(values[:, 0], s) for s in DETAIL_SIGMAS], 1
        )
        return AnchorMemory(x, bias, summary, smoothed, persistence, frames[:, 0], details)

    def smooth_noise(self, white: Tensor) -> Tensor:
        """Turn white noise (BA, N, NOISE_CHANNELS, h, w) into smooth fields of unit variance."""
        return _blur_by_group(white, keep_variance=True) * float(self.stochastic)

    def make_texture(self, white: Tensor) -> Tensor:
        """Turn white noise (BA, N, 1, H / 2, W / 2) into the fine texture of what newly grows."""
        texture = upsample(blur_finely(white, TEXTURE_SIGMA, keep_variance=True).flatten(0, 1), 2)
        return texture.reshape(*white.shape[:3], *texture.shape[2:]) * float(self.stochastic)

    def sample_posterior(
        self, context: AnchorMemory, truth: Tensor, flows: Tensor, timing: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Draw noise that suits one true target (BA, C, H, W), for training (Eq. 8).

        Returns it with its KL divergence from the prior, for each anchor. A smooth field has about
        one free value in the area of its kernel, so the cells' terms are weighed by that.
        """
        truth, anchor = self.compress(truth), self.compress(context.image[:, :-1])
        carried = _warp(truth, upsample(flows[:, 0], self.cell)[:, None])[:, 0]
        x = _channels_last(
            self.embed_truth(torch.cat([truth, carried, carried - anchor], 1))[:, None]
        )
        x = self.posterior(x + context.summary + self.target_times(timing))
        mean, log_std = (_blur_by_group(part, False) for part in _channels_first(x).chunk(2, 2))
        log_std = 3 * torch.tanh(log_std / 3)
        divergence = (mean.square() + (2 * log_std).exp() - 1) / 2 - log_std
        areas = (
            mean.new_tensor(NOISE_SIGMAS).square().repeat_interleave(NOISE_FIELDS) * 4 * torch.pi
        )
        free_values = (mean[0, 0, 0].numel() / areas).clamp(min=1)
        return mean + log_std.exp() * noise, divergence.mean((1, 3, 4)) @ free_values

    def predict(
        self, context: AnchorMemory, noise: Tensor, texture: Tensor, flows: Tensor, timing: Tensor
    ) -> GuidedPrediction:
        """Make N targets, each from its smooth noise, its texture and its `GuidedTarget` (Eq. 5).

        `flows` is (BA, N, 2, h, w), and `timing` is (B, A, N, 2).
        """
        anchors, count = timing.shape[1:3]
        timing = timing.flatten(0, 1)
        lead, gap_part = (timing[..., n, None, None, None] for n in range(2))
        x = self._decode(context, noise, flows, timing)
        with torch.autocast(x.device.type, enabled=False):
            outputs = _channels_first(self.head(self.norm(x.float())))
            gates, amplitudes, changes, residual, detail, depth, share = outputs.split(
                self.outputs, 2
            )
            drawn = (amplitudes * noise).reshape(
                *noise.shape[:2], -1, NOISE_FIELDS, *noise.shape[3:]
            )
            drawn = drawn.sum(2)
            changes, residual = changes + drawn[:, :, :3], residual + drawn[:, :, 3:]
            # Every change is zero at the anchors, and grows with the distance from them.
            distance = lead.abs() * (1 - gap_part)
            estimates = F.pad(context.velocities, [0] * 7 + [1])[:, None] * lead[..., None]
            steered = (gates[:, :, :, None] * (estimates - flows[:, :, None])).sum(2)
            flows = flows + 0.5 * steered * (1 - gap_part) + distance * changes[:, :, :2]
            growth = torch.cat([changes[:, :, 2:], detail, residual], 2) * (
                distance / (distance + 3)
            )
            splatted = self._move_pixels(
                context, torch.cat([flows, depth, growth], 2), texture, 1 - gap_part
            )
            splatted = splatted.reshape(-1, anchors, count, *splatted.shape[1:]).sum(1)
            frames, coverage = fill_holes(splatted.flatten(0, 1))
            shares = (share.mean((2, 3, 4), keepdim=True) * (1 - gap_part)).reshape(
                -1, anchors, count
            )
        frames = frames.reshape(-1, count, *frames.shape[1:])
        return GuidedPrediction(frames, shares.sum(1), flows, coverage[:, 0])

    def compress(self, values: Tensor) -> Tensor:
        """Map normalised values to the network's: linear up to the knee, then logarithmic."""
        return _asinh(values / self.knee)

    def _decode(
        self, context: AnchorMemory, noise: Tensor, flows: Tensor, timing: Tensor
    ) -> Tensor:
        """Return each target's features. Its query is z_e (Eq. 9), its time, and where it goes."""
        mean, log_std = _channels_first(self.prior(context.summary)).chunk(2, 2)
        event = mean + torch.exp(2 * torch.tanh(log_std / 2)) * noise
        lead = timing[..., 0, None, None, None]
        straight = context.velocities[:, None, 1] * lead
        speed = flows / lead.abs().clamp(min=1e-3)
        motion = _asinh(flows / 16), _asinh(speed / 2), *map(self._find_edges, (flows, straight))
        ahead = _warp(context.persistence, straight / self.cell)
        places = ahead, ahead[:, :, :1] - context.persistence[:, None, :1]
        x = self.embed_queries(_channels_last(torch.cat([event, *motion, *places], 2)))
        x = x + context.summary + self.target_times(timing)
        for block in self.decoder:
            x = block(x, context.memory, context.attention_bias)
        return x  # type: ignore[no-any-return]

    def _move_pixels(
        self, context: AnchorMemory, fields: Tensor, texture: Tensor, weight: Tensor
    ) -> Tensor:
        """Apply the cells' fields to each anchor at full size, and splat it: (BAN, C + 1, H, W)."""
        large = upsample(fields.flatten(0, 1), self.cell)
        large = large.reshape(*fields.shape[:3], *large.shape[2:])
        flow, depth, bright_depth, gain, fine, medium, rough, residual = large.split(
            [2, 1, 1, 1, 1, 1, 1, self.outputs[3]], 2
        )
        image, observed = context.image[:, None, :-1], context.image[:, None, -1:]
        gained = self.compress(image * torch.exp(gain.clamp(-8, 3)))
        residual = residual + fine * context.details[:, :1] + medium * context.details[:, 1:]
        grown = torch.exp((gained + residual + rough * texture).clamp(-16, 16))
        values = (grown - 1 / grown) * (self.knee / 2)  # sinh, which undoes `compress`
        brightness = self.compress(image).mean(2, keepdim=True)
        in_front = 1 + torch.exp((3 * (depth + bright_depth * brightness) - 2).clamp(-12, 5))
        return splat(
            *(part.flatten(0, 1) for part in (values, in_front * (observed * weight), flow))
        )

    def _find_edges(self, flows: Tensor) -> Tensor:
        """Return how far inside each of the frame's four edges the cells land, from -1 to 1."""
        places = _locate_pixels(flows) * self.cell
        distances = torch.cat([places + flows, places.flip(-2, -1) - flows], 2)
        return torch.tanh(distances / EDGE_SCALE_PIXELS)


class TimeEncoding(nn.Module):
    """Encodes a target's `timing`: learned Fourier features, then an MLP (section 4.2)."""

    def __init__(self, frequencies: int, width: int):
        super().__init__()
        self.frequencies = nn.Parameter(torch.normal(0, 2, (3, frequencies)))
        self.layers = nn.Sequential(
            nn.Linear(3 + 2 * frequencies, width), nn.GELU(), nn.Linear(width, width)
        )

    def forward(self, timing: Tensor) -> Tensor:
        """Map (BA, N, 2) to (BA, N, 1, 1, D), always in float32."""
        with torch.autocast(timing.device.type, enabled=False):
            lead = timing[..., :1] / TIME_SCALE_STEPS
            x = torch.cat([lead, lead.abs(), timing[..., 1:]], -1)
            if self.frequencies.shape[1]:
                angles = x @ self.frequencies
                x = torch.cat([x, angles.cos(), angles.sin()], -1)
            return self.layers.forward(x)[:, :, None, None]  # type: ignore[no-any-return]


class GuidedBlock(nn.Module):
    """A transformer block: attention along time in each cell, then a gated convolutional FFN."""

    def __init__(self, width: int, dilation: int):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.query, self.key, self.value = (nn.Linear(width, n) for n in (16, 16, width))
        self.conv = nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation)
        self.widen, self.narrow = nn.Linear(width, 2 * width), nn.Linear(width, width)

    def forward(self, x: Tensor, memory: Tensor, bias: Tensor) -> Tensor:
        memory = self.norms[0](memory).permute(0, 2, 3, 1, 4)  # (BA, h, w, K, D)
        query = self.query(self.norms[1](x)).permute(0, 2, 3, 4, 1)
        scores = (self.key(memory) @ query).float() / 4 + bias[:, None, None, :, None]
        x = x + (scores.softmax(3).transpose(3, 4) @ self.value(memory)).permute(0, 3, 1, 2, 4)
        h = self.norms[2](x)
        gate, value = self.widen(h + _convolve(self.conv, h)).chunk(2, -1)
        return x + self.narrow(F.relu(gate) * value)  # type: ignore[no-any-return]


class SurroundBlock(nn.Module):
    """Tells each cell of its surroundings, near and far, through blurred copies of the features."""

    def __init__(self, width: int):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.gather = nn.Linear((1 + len(SURROUND_SIGMAS)) * width, width)
        self.near, self.far = (nn.Conv2d(width, width, 3, padding=n, dilation=n) for n in (1, 3))

    def forward(self, x: Tensor) -> Tensor:
        h = F.relu(_convolve(self.near, self.norm(x)))
        blurred = [_channels_last(blur(_channels_first(h), sigma)) for sigma in SURROUND_SIGMAS]
        h = F.relu(self.gather(torch.cat([h, *blurred], -1)))
        return x + h + _convolve(self.far, h)


def _make_frame_encoder(channels: int, cell: int, width: int) -> nn.Sequential:
    """Create the convolutions that turn a frame into a feature for each cell (section 4.1)."""
    return nn.Sequential(
        nn.Conv2d(channels, width // 2, cell // 2, cell // 2),
        nn.ReLU(),
        nn.Conv2d(width // 2, width, 4, 2, padding=1),
    )


def _average_velocities(velocities: Tensor, weights: Tensor) -> Tensor:
    """Average (BA, K, 2, h, w) over frames and space, with (BA, K, V, h, w) weights: V estimates.

    The flow of one pair of frames is noisy, and means nothing where the picture is blank.
    """
    estimates = []
    for index, sigma in enumerate(VELOCITY_SIGMAS):
        weight = weights[:, :, index, None]
        total = blur(torch.cat([velocities * weight, weight], 2).sum(1), sigma)
        estimates.append(total[:, :2] / (total[:, 2:] + 1e-12))
    return torch.stack(estimates, 1)


def _blur_by_group(fields: Tensor, keep_variance: bool) -> Tensor:
    """Blur each group of the noise's channels by its own entry of `NOISE_SIGMAS`."""
    groups = zip(fields.split(NOISE_FIELDS, 2), NOISE_SIGMAS, strict=True)
    return torch.cat([blur(group, sigma, keep_variance) for group, sigma in groups], 2)


def _locate_pixels(x: Tensor) -> Tensor:
    """Return the x and y of the centre of each place on the last two axes: (2, H, W)."""
    across, down = count_along(x, -1)[None], count_along(x, -2)[:, None]
    return torch.stack([across + 0 * down, down + 0 * across]) + 0.5


def _warp(maps: Tensor, flows: Tensor) -> Tensor:
    """Sample (BA, C, h, w) where each of (BA, N, 2, h, w) flows points: (BA, N, C, h, w)."""
    places = _locate_pixels(maps)
    grid = _channels_last((places + flows) / (places[:, -1:, -1:] + 0.5) * 2 - 1)
    sampled = F.grid_sample(maps, grid.flatten(1, 2), padding_mode="border", align_corners=False)
    return sampled.reshape(*maps.shape[:2], -1, *maps.shape[2:]).transpose(1, 2)


def _convolve(conv: nn.Module, x: Tensor) -> Tensor:
    """Apply a convolution that keeps the shape to features (BA, N, h, w, D)."""
    y: Tensor = conv(x.flatten(0, 1).permute(0, 3, 1, 2))
    return y.permute(0, 2, 3, 1).reshape(x.shape)


def _asinh(x: Tensor) -> Tensor:
    """Return the inverse hyperbolic sine. Torch's is several times slower, and has no export."""
    return torch.log((x + torch.sqrt(x * x + 1)).clamp(min=1e-6))


def _channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 1, 3, 4, 2)


def _channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 1, 4, 2, 3)
