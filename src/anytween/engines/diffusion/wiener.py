"""The exact denoiser of a Gaussian video: a first estimate, which the network only corrects.

It carries what is known of one frame to its neighbours more exactly than a small network learns to.
"""

import math
from functools import lru_cache

import torch
from torch import Tensor, nn

from anytween.engines.diffusion.levels import Levels

BANDS = 12  # of spatial frequency, each with its own covariance in time


class Wiener(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Logarithms, for a passing, a lasting and a flickering part of each band.
        fall = torch.linspace(0, -9, BANDS)[:, None]
        self.variances = nn.Parameter(fall + torch.tensor([1.0, 0, -6]))
        self.lengths = nn.Parameter(torch.tensor([6.0, 40, 0.1]).log().repeat(BANDS, 1))

    def forward(self, noisy: Tensor, levels: Levels) -> tuple[Tensor, Tensor]:
        """K A (A K A + B²)⁻¹ z for (B, F, C, H, W), and the variance that it leaves, (B, F)."""
        _, frames, _, height, width = noisy.shape
        prior = self._covariance(frames)
        a, b = levels.a[:, None, :, None], levels.b[:, None, :]
        observed = a * prior * a.mT + torch.diag_embed(b**2)  # (B, bands, F, F)
        gains = torch.linalg.solve_ex(observed, a * prior).result.mT  # `solve` waits for a GPU
        left = prior.diagonal(dim1=1, dim2=2) - (gains * a.mT * prior).sum(-1)  # (B, bands, F)

        down, across = _cosines(height, noisy.device), _cosines(width, noisy.device)
        order, back, counts = _bands(height, width, noisy.device)
        spectrum = _reordered((down @ noisy @ across.T).flatten(3), order)
        parts = zip(gains.unbind(1), spectrum.split(counts, 3), strict=True)
        kept = torch.cat([(gain @ part.flatten(2)).view_as(part) for gain, part in parts], 3)
        estimate = down.T @ _reordered(kept, back).view_as(noisy) @ across
        return estimate, (left.new_tensor(counts) @ left / len(order)).clamp(min=0)

    def _covariance(self, frames: int) -> Tensor:
        """(bands, F, F): a sum of Matérn kernels."""
        steps = torch.arange(frames, device=self.lengths.device)
        apart = (steps[:, None] - steps).abs() / self.lengths.exp()[..., None, None]
        prior = (self.variances.exp()[..., None, None] * (1 + apart) * (-apart).exp()).sum(1)
        return prior + torch.diag_embed(1e-4 * prior.diagonal(dim1=1, dim2=2) + 1e-7)


def _reordered(x: Tensor, order: Tensor) -> Tensor:
    """Along the last axis. On a CPU, index_select is ten times as slow."""
    return x.gather(-1, order.expand_as(x))


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _cosines(side: int, device: torch.device) -> Tensor:
    """The orthonormal DCT-II."""
    steps = torch.arange(side, device=device)
    waves = torch.cos(math.pi / side * steps[:, None] * (steps + 0.5))
    return waves / waves.square().sum(1, keepdim=True).sqrt()


@lru_cache(maxsize=4)
@torch.inference_mode(False)
def _bands(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor, list[int]]:
    """The frequencies in order of band, the inverse of that order, and each band's count."""
    down, across = (torch.arange(side) * (32 / side) for side in (height, width))
    band = (2.2 * torch.hypot(down[:, None], across).log1p() / math.log(2)).round().long()
    band = band.clamp(max=BANDS - 1).flatten()
    order = band.argsort(stable=True).to(device)
    return order, order.argsort(), band.bincount(minlength=BANDS).tolist()
