"""CPAG, its cheaper presets and FIFO: frames enter at the most noise and leave it in turn."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from anytween.engines.diffusion.backbone import BackboneConfig
from anytween.engines.diffusion.denoiser import Denoiser, Finished, Gap, Latents, Sampler
from anytween.engines.diffusion.schedule import Diagonal, Window
from anytween.errors import ModelError, format_option
from anytween.progress import Note

# CPAG, its cheaper presets and FIFO: frames enter at the most noise and leave it in turn.

BETA_LOOP, BETA_BOUNDS = 0.6, 0.8


@dataclass(frozen=True)
class ContextGuidance:
    """How the contexts steer the gap, beyond what the backbone sees of them."""

    beta: float = 0  # the weight of history in the context gradient
    mixed: bool = True  # each side draws on the other
    primed: bool = True  # a new frame starts from its neighbours' estimates, not from pure noise
    pinned: bool = True  # contexts step towards their known latents


def cpag(model: Denoiser, gap: Gap, mixed: bool = True) -> Finished:
    """Context Preserving Autoregressive Frame Generation, Algorithm 1."""
    guidance = ContextGuidance(BETA_LOOP if gap.looped else BETA_BOUNDS, mixed)
    return diagonal_denoise(model, gap, _plan(model, gap), Diagonal.sweeps, guidance)


def naive(model: Denoiser, gap: Gap) -> Finished:
    """The paper's Naive AR: CPAG's schedule and windows alone."""
    return diagonal_denoise(
        model, gap, _plan(model, gap), Diagonal.sweeps, ContextGuidance(primed=False)
    )


def fast(model: Denoiser, gap: Gap) -> Finished:
    """Half of CPAG's levels at the same slope of noise, with tiles and no context gradient."""
    model = replace(model, positions=tuple(k / 31 for k in range(32)))
    return diagonal_denoise(
        model, gap, replace(_plan(model, gap), pace=2), Diagonal.tiles, ContextGuidance()
    )


def clean(model: Denoiser, gap: Gap) -> Finished:
    """Sixteen levels between contexts that are never noised, for per-frame backbones."""
    model = replace(model, positions=tuple((k / 16) ** 2 for k in range(1, 17)))
    return diagonal_denoise(
        model, gap, replace(_plan(model, gap), clean=True), Diagonal.tiles, ContextGuidance()
    )


def fifo(model: Denoiser, gap: Gap) -> Finished:
    """FIFO-Diffusion, from one context or none. Between two, it is the paper's baseline."""
    if len(gap.before) and len(gap.after):
        return _as_published(model, gap)
    if len(gap.after):
        return fifo_reversed(model, gap)
    if not len(gap.before):
        return _from_nothing(model, gap)
    plan = replace(_plan(model, gap), clean=model.backbone.config.per_frame)
    return diagonal_denoise(model, gap, plan, Diagonal.queue, ContextGuidance(primed=False))


def fifo_reversed(model: Denoiser, gap: Gap) -> Finished:
    """Reversed diagonal denoising (Section 3.1): the queue is mirrored, and the video is not."""
    mirror = Gap(gap.after.flip(0), gap.length, gap.before.flip(0))
    return ((gap.length - 1 - i, x) for i, x in fifo(replace(model, mirrored=True), mirror))


def diagonal_denoise(
    model: Denoiser,
    gap: Gap,
    plan: Diagonal,
    windows: Callable[[Diagonal, int, int], list[Window]],
    guidance: ContextGuidance,
) -> Finished:
    """Diagonal denoising. It holds only the frames that a window may still read."""
    width, estimates = model.backbone.config.window, gap.known()
    pinned = set(estimates if guidance.pinned else ())  # the paper's DDS comes down to this
    z = {i: model.noised(x, plan.level(i, 0)) for i, x in estimates.items()}
    history: dict[tuple[bool, int], Tensor] = {}  # Δz of Eq. 2, by side and level
    for s in range(plan.steps):
        new = _new_frames(plan, s, estimates, guidance, width)
        estimates |= new
        z |= {i: model.noised(x, model.top) for i, x in new.items()}
        level = {i: plan.level(i, s) for i in z}
        if live := [i for i in z if level[i]]:
            predicted = model.predict(z, level, windows(plan, s, width))
            free = {i: p for i, p in predicted.items() if i not in pinned}
            estimates |= _guided(free, estimates, level, history, plan, guidance)
            noisy, goal = (torch.stack([held[i] for i in live]) for held in (z, estimates))
            raw = torch.stack([predicted.get(i, estimates[i]) for i in live])
            k = torch.tensor([level[i] for i in live])
            z |= zip(live, model.step(noisy, raw, goal, k, model.noise(noisy)), strict=True)
        for i in [i for i in live if level[i] == 1]:
            z[i] = z[i].clone()  # or it would keep the whole step's memory
            yield from [(i, z[i])] if 0 <= i < plan.length else []
        for i in [i for i in z if plan.birth(i) + plan.top + width < s]:
            del z[i], estimates[i]
        model.progress(s + 1, plan.steps)


def _new_frames(
    plan: Diagonal, s: int, known: Latents, guidance: ContextGuidance, width: int
) -> Latents:
    """First estimates of the frames that step s creates (Eq. 5)."""
    if not s:
        return {}
    (left, right), now = plan.created(s - 1), plan.created(s)
    new = [*range(left.stop, now[0].stop), *range(now[1].start, right.start)]
    if not (new and guidance.primed):
        return {i: torch.zeros_like(known[left[-1]]) for i in new}
    means = []
    for side in (left[::-1], right):  # nearest first
        near = torch.stack([known[m] for m in side[:width]])
        kernel = (-torch.arange(1, len(near) + 1).to(near).square() / 16).softmax(0)
        means.append(torch.tensordot(kernel, near, 1))
    shares = {i: _share_of_right(plan, i, guidance) for i in new}
    return {i: (1 - r) * means[0] + r * means[1] for i, r in shares.items()}


def _guided(
    predicted: Latents,
    estimates: Latents,
    level: dict[int, int],
    history: dict[tuple[bool, int], Tensor],
    plan: Diagonal,
    guidance: ContextGuidance,
) -> Latents:
    """Estimates moved by the context gradient (Eqs. 7 and 8), whose moving averages it updates."""
    if not (beta := guidance.beta):
        return predicted
    past, guided = dict(history), {}
    for i, p in predicted.items():
        own, r = (1 - beta) * (p - estimates[i]), _share_of_right(plan, i, guidance)
        left, right = (past.get((side, level[i]), 0) for side in (False, True))
        guided[i] = estimates[i] + own + beta * ((1 - r) * left + r * right)
        history[i >= plan.middle, level[i]] = own + beta * (right if i >= plan.middle else left)
    return guided


def _share_of_right(plan: Diagonal, i: int, guidance: ContextGuidance) -> float:
    """In frame i. What comes from the far side is the mixing ratio of Eq. 10."""
    scale = 4 * (plan.length + (plan.before + plan.after) / 2)
    ratio = 0.5 * math.exp(-((plan.length - 1 - 2 * i) ** 2) / scale) if guidance.mixed else 0
    return ratio if i < plan.middle else 1 - ratio


def _plan(model: Denoiser, gap: Gap) -> Diagonal:
    return Diagonal(len(gap.before), gap.length, len(gap.after), model.top)


def _as_published(model: Denoiser, gap: Gap) -> Finished:
    """A full queue from start to end, which begins as copies of the first frame and pins none."""
    copies = model.top + model.backbone.config.window // 2 - len(gap.before)
    queue = torch.cat([gap.before[[0] * copies], gap.before])
    gap = Gap(queue, gap.length, gap.after[:0])
    plan = replace(_plan(model, gap), spare=model.top)
    return diagonal_denoise(
        model, gap, plan, Diagonal.queue, ContextGuidance(primed=False, pinned=False)
    )


def _from_nothing(model: Denoiser, gap: Gap) -> Finished:
    """One window sampled in the ordinary way, and the queue from there."""
    width = model.backbone.config.window
    z = model.noise(gap.before.new_empty(width, *gap.before.shape[1:]))
    for level in range(model.top, 0, -1):
        k = torch.full((width,), level)
        estimate = model.denoise(z[None], k[None])[0]
        z = model.step(z, estimate, estimate, k, model.noise(z))
        model.progress(model.top - level + 1, model.top)
    yield from enumerate(z[: gap.length])
    if gap.length > width:
        yield from ((width + i, x) for i, x in fifo(model, Gap(z, gap.length - width, gap.after)))


# The baselines that reach the far end by denoising the video backwards, as one long window.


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


# The samplers by name, and which one serves a gap.

SAMPLERS: dict[str, Sampler] = {
    "clean": clean,
    "fast": fast,
    "cpag": cpag,
    "cpag-unmixed": partial(cpag, mixed=False),
    "naive": naive,
    "fifo": fifo,
    "fifo-reversed": fifo_reversed,
    "trf": trf,
    "vibid": vibid,
}
IGNORED = {"fifo": "far", "fifo-reversed": "near"}  # the end of a gap that each does not meet


def default_sampler(traits: BackboneConfig) -> str:
    """For a gap with frames on both sides."""
    return "clean" if traits.per_frame else "fast"


def choose_sampler(name: str | None, traits: BackboneConfig, bounded: bool, note: Note) -> Sampler:
    """`bounded` is whether the gap has frames on both sides."""
    if not bounded:
        if name not in (None, "fifo"):
            raise ModelError(
                f"{name} needs frames on both sides of a gap; leave out {format_option('sampler')}"
            )
        return fifo
    if name == "clean" and not traits.per_frame:
        raise ModelError(
            f"clean needs a model trained with a noise level for each frame; use {format_option('sampler', 'fast')}"
        )
    if name in IGNORED:
        note(
            f"As the paper's baseline, {name} ignores the {IGNORED[name]} end; the joins will show."
        )
    if name in ("trf", "vibid") and traits.temporal_compression > 1:
        note(f"The {name} sampler flips latents, which does not reverse this model's video.")
    return SAMPLERS[name or default_sampler(traits)]
