"""The scores and penalties that guided NPVP is trained with. Frames are (B, N, C, H, W)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from anytween.engines.npvp.guided.network import GuidedNetwork
from anytween.engines.npvp.guided.splatting import blur

# Of the two samples' distance: (M - 1) / M gives the CRPS of an ensemble of M. At 1, nothing would
# hold back a sample that lies on the far side of the truth from the other one.
SPREAD_WEIGHT = 0.92
MEAN_SIGMAS = 2, 6  # in pixels. Local means are scored too, so that a near miss has a gradient.
PEAK_WEIGHT, PEAK_PIXELS = 0.15, 16
ROUGHNESS_WEIGHT, FAINT_GAIN = 0.5, 4
MEAN_WEIGHT = 0.5
FREE_STRAIN = 0.3  # pixels of stretch for each pixel that cost nothing


def measure_crps(one: Tensor, other: Tensor, truth: Tensor, unit: Tensor) -> Tensor:
    """Return the mean CRPS of two samples, with each example's in its own `unit`.

    For a sample that is given twice, it is the mean absolute error.
    """
    misses = ((one - truth).abs() + (other - truth).abs()) / 2
    scores = misses - SPREAD_WEIGHT / 2 * (one - other).abs()
    return (scores.flatten(1).mean(1) / unit).mean()


def list_views(frames: Tensor, network: GuidedNetwork, pixels: bool) -> list[tuple[float, Tensor]]:
    """Return the views of the frames that are scored, with their weights.

    The `pixels` alone would accept noise or blur for texture, so local peaks and roughness count.
    """
    views = [(1.0, frames)] if pixels else []
    views += [(MEAN_WEIGHT, blur(frames, sigma, stride=sigma)) for sigma in MEAN_SIGMAS]
    peaks = F.max_pool2d(frames.flatten(1, 2), PEAK_PIXELS, ceil_mode=True)
    views.append((PEAK_WEIGHT, torch.unflatten(peaks, 1, frames.shape[1:3])))
    # On the network's scale, faint haze costs more than it does in the footage's own units.
    x = network.compress(FAINT_GAIN * frames) * network.knee
    steps = (x[..., 1:, 1:] - x[..., 1:, :-1]).abs() + (x[..., 1:, 1:] - x[..., :-1, 1:]).abs()
    return [*views, (ROUGHNESS_WEIGHT, blur(steps, MEAN_SIGMAS[1], stride=MEAN_SIGMAS[1]))]


def measure_activity(aligned: Tensor, knee: float) -> Tensor:
    """Return the unit of each example's errors, so that quiet clips count beside violent ones.

    It is how much the (B, A, K, C + 1, H, W) aligned context changes. A unit that knew the truth
    would bias the score.
    """
    both = aligned[:, :, 1:, -1:] * aligned[:, :, :1, -1:]
    change = (aligned[:, :, 1:, :-1] - aligned[:, :, :1, :-1]).abs() * both
    activity = change.flatten(1).mean(1) / (both.flatten(1).mean(1) + 1e-3)
    typical = activity.mean() + 0.01 * knee
    return 1.5 * ((activity + 0.2 * typical) * typical).sqrt()


def measure_strain(flows: Tensor, cell: int) -> Tensor:
    """Return how far flows on a grid of cells stretch the picture beyond what is free."""
    strains = (flows.diff(dim=axis).abs() / cell for axis in (-1, -2))
    return torch.stack([(strain - FREE_STRAIN).relu().mean() for strain in strains]).mean()
