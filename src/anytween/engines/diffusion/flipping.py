"""The baselines that reach the far end by denoising the video backwards, as one long window."""

from dataclasses import replace

import torch
from torch import Tensor

from anytween.engines.diffusion.sampling import Denoiser, Finished, Gap


def trf(model: Denoiser, gap: Gap) -> Finished:
    """Time Reversal Fusion (Feng et al., 2024): a blend of a normal and a flipped step."""
    z, places = _start(model, gap), torch.arange(-len(gap.before), gap.length + len(gap.after))
    flipped = ((places + 1) / (gap.length + 1)).clamp(0, 1).to(z)[:, None, None, None]
    turn, rewind = model.top - round(model.top / 5), round(model.top / 10)
    levels = [*range(model.top, turn, -1), *range(turn + rewind, 0, -1)]
    ways = model, replace(model, mirrored=True)
    for done, level in enumerate(levels):
        if done == model.top - turn:
            z = model.renoised(z, turn, level)
        noise = model.noise(z)
        normal, backward = (_step(way, gap, z, level, noise) for way in ways)
        z = torch.lerp(normal, backward, flipped)
        model.progress(done + 1, len(levels))
    yield from enumerate(z[_inside(gap)])


def vibid(model: Denoiser, gap: Gap) -> Finished:
    """ViBiDSampler (Yang et al., 2025): a normal step, noise back, and a flipped step."""
    z, mirror = _start(model, gap), replace(model, mirrored=True)
    for level in range(model.top, 0, -1):
        z = model.renoised(_step(model, gap, z, level, model.noise(z)), level - 1, level)
        z = _step(mirror, gap, z, level, model.noise(z))
        model.progress(model.top - level + 1, model.top)
    yield from enumerate(z[_inside(gap)])


def _start(model: Denoiser, gap: Gap) -> Tensor:
    empty = gap.before.new_zeros(gap.length, *gap.before.shape[1:])
    return model.noised(torch.cat([gap.before, empty, gap.after]), model.top)


def _step(model: Denoiser, gap: Gap, z: Tensor, level: int, noise: Tensor) -> Tensor:
    """Of all frames at once, with both contexts pinned."""
    k = torch.full((len(z),), level)
    estimate = model.denoise(z[None], k[None])[0]
    goal = torch.cat([gap.before, estimate[_inside(gap)], gap.after])
    return model.step(z, estimate, goal, k, noise)


def _inside(gap: Gap) -> slice:
    return slice(len(gap.before), len(gap.before) + gap.length)
