"""Videos whose exact denoiser is known: complex Gaussian processes that rotate one way in time."""

import math
from functools import cache

import torch

from anytween.engines.diffusion.backbone import BackboneConfig, get_ddpm_levels
from anytween.engines.diffusion.denoiser import Denoiser, LatentGap, NfeCounter
from anytween.engines.diffusion.samplers import SAMPLERS
from anytween.engines.normalization import reorder

PROCESSES = ((9, 30, 0.05), (1, 12, 0.25), (0.25, 8, 0.12))  # variance, length, rotation


@cache
def covariance(frames):
    """(3, F, F), of the real and of the imaginary part of each process."""
    d = torch.arange(frames, dtype=torch.float64)
    d = d[:, None] - d
    variance, length, rotation = torch.tensor(PROCESSES).double().T[..., None, None]
    rho = math.sqrt(3) * d.abs() / length
    return variance * (0.995 * (1 + rho) * torch.exp(-rho + 1j * rotation * d) + 0.005 * (d == 0))


class Gaussian:
    """Latents are (3, samples, 2). A `uniform` model takes a window to be at each frame's level."""

    device = torch.device("cpu")

    def __init__(self, uniform=False, per_frame=False, room=4):
        self.uniform, self.room = uniform, room
        self.config = BackboneConfig((2, 1), per_frame=per_frame)
        self.batches = []

    def get_levels(self, positions):
        return get_ddpm_levels(positions, 0.7)

    def get_batch_size(self, values):
        return self.room

    def denoise(self, noisy, levels):
        self.batches.append(len(noisy))
        prior = covariance(noisy.shape[1])
        alpha, sigma = (
            levels.alpha.double()[:, None, :, None],
            levels.sigma.double()[:, None, :, None],
        )
        if self.uniform:
            values, vectors = torch.linalg.eigh(prior)
            gains = alpha * values[:, None] / (alpha**2 * values[:, None] + sigma**2)
            weights = (vectors * gains) @ vectors.mH
        else:
            observed = alpha * prior * alpha.mT + torch.diag_embed(sigma[..., 0] ** 2)
            weights = prior * alpha.mT @ torch.linalg.inv(observed)
        z = torch.view_as_complex(noisy.contiguous()).transpose(1, 2)
        return torch.view_as_real((weights.to(z.dtype) @ z).transpose(1, 2))


def videos(frames, samples, seed=0):
    """(3, frames, samples), complex."""
    noise = torch.randn(3, frames, samples, 2, generator=torch.Generator().manual_seed(seed))
    return torch.linalg.cholesky(covariance(frames)) @ torch.view_as_complex(noise.double())


def denoiser(backbone, seed=1):
    return Denoiser(backbone, torch.Generator().manual_seed(seed), lambda *_: None, NfeCounter())


def gap_in(truth, before, after):
    latents = torch.view_as_real(truth.transpose(0, 1)).float()
    stop = len(latents) - after
    return LatentGap(latents[:before], stop - before, latents[stop:])


def fill(sampler, backbone, truth, before, after):
    """The videos with their middles sampled again, and the evaluations that it took."""
    gap, model = gap_in(truth, before, after), denoiser(backbone)
    whole = torch.stack([*gap.before, *reorder(SAMPLERS[sampler](model, gap)), *gap.after])
    return torch.view_as_complex(whole.double()).transpose(0, 1), model.nfe.evaluations


def direction(frames):
    """How far the second process turns in a step, against the truth. Negative is backwards."""
    turn = (frames[1, 1:] * frames[1, :-1].conj()).mean().imag / 2
    return float(turn / covariance(2)[1, 1, 0].imag)


def scores(made, c):
    """Against the true distribution of the gap, given `c` frames at each end. The ideal is 1."""
    count = made.shape[1]
    prior, inside = covariance(count), torch.arange(c, count - c)
    ends = torch.cat([torch.arange(c), torch.arange(count - c, count)])
    cross = prior[:, inside][:, :, ends]
    gain = cross @ torch.linalg.inv(prior[:, ends][:, :, ends])
    truth = prior[:, inside][:, :, inside] - gain @ cross.mH
    residual = made[:, inside] - gain @ made[:, ends]
    # The part of the residual that the contexts explain is an error in the mean.
    bias = residual @ torch.linalg.pinv(made[:, ends]) @ made[:, ends]
    own = (residual - bias) @ (residual - bias).mH / (2 * (made.shape[2] - len(ends)))
    shared = torch.linalg.eigvals(own @ truth).real.clamp(min=0).sqrt().sum(1)
    offset = bias.abs().square().sum(1).mean(1) / 2 - _trace(own) * len(ends) / made.shape[2]
    true_step = (2 * (prior[:, 0, 0] - prior[:, 0, 1]).real).sqrt()
    steps = (made.diff(dim=1).abs().square().mean(2) / 2).sqrt() / true_step[:, None]
    steps = steps.mean(0)
    median, middle = steps[c - 1 : count - c].median(), (count - 1) // 2
    figures = {
        "step": median,
        "seam": steps[middle - 2 : middle + 3].max() / median,
        "edge": steps[[c - 1, count - c - 1]],
        "variance": _trace(own) / _trace(truth),
        "fd": (offset + _trace(own) + _trace(truth) - 2 * shared) / _trace(truth),
    }
    last_quarter = made[:, count - c - len(inside) // 4 - 1 : count - c]
    means = {name: float(value.mean()) for name, value in figures.items()}
    return means | {"direction": direction(last_quarter)}


def _trace(matrices):
    return matrices.diagonal(dim1=1, dim2=2).real.sum(1)
