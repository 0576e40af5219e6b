"""The samplers: CPAG, two cheaper forms of it, FIFO-Diffusion, and two time-reversal baselines.

Each `sample_*` takes a `Denoiser` and a `LatentGap`, and yields the gap's clean latents with their
indices, as they finish. All but the last two are settings of one loop, `diagonal_denoise`.

`latents` are noisy (the paper's z), `denoised` is the model's prediction of the clean latents, and
`targets` are what a DDIM step heads for: the prediction after guidance, or the known context.
`xp` is numpy or torch, whichever the latents belong to.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from anytween.engines.arrays import Array, flip, get_namespace, make_like
from anytween.engines.diffusion.backbone import BackboneConfig
from anytween.engines.diffusion.denoiser import (
    Denoiser,
    FinishedLatents,
    LatentGap,
    Latents,
    Sampler,
)
from anytween.engines.diffusion.schedule import DenoisingWindow, DiagonalSchedule
from anytween.errors import ModelError, format_option
from anytween.progress import Note

BETA_LOOP, BETA_TWO_BOUNDS = 0.6, 0.8  # the context gradient's momentum (Appendix B.2)
CHUNK_LEVELS = 30  # as SkyReels-V2's authors take
IGNORED_END = {"fifo": "far", "fifo-reversed": "near"}  # the end of a gap that each does not meet


@dataclass(frozen=True)
class ContextGuidance:
    """How the contexts steer the gap, beyond what the backbone sees of them. This is not CFG."""

    beta: float = 0  # the momentum of the context gradient (Eq. 2); 0 turns it off
    mix_sides: bool = True  # each side draws on the other (Eq. 10)
    init_from_neighbours: bool = True  # or new frames start as pure noise (Eq. 5)
    pin_context: bool = True  # the contexts step towards their known latents (the paper's DDS)


def sample_cpag(model: Denoiser, gap: LatentGap, mix_sides: bool = True) -> FinishedLatents:
    """Context Preserving Autoregressive Frame Generation (Algorithm 1)."""
    guidance = ContextGuidance(BETA_LOOP if gap.looped else BETA_TWO_BOUNDS, mix_sides)
    return diagonal_denoise(model, gap, DiagonalSchedule.plan_sweeps, guidance)


def sample_naive(model: Denoiser, gap: LatentGap) -> FinishedLatents:
    """The paper's Naive AR ablation (section 4.3.3): CPAG's schedule and windows alone."""
    guidance = ContextGuidance(init_from_neighbours=False)
    return diagonal_denoise(model, gap, DiagonalSchedule.plan_sweeps, guidance)


def sample_fast(model: Denoiser, gap: LatentGap) -> FinishedLatents:
    """CPAG with 32 levels, two new frames a step, less overlap and no context gradient."""
    model = replace(model, positions=tuple(k / 31 for k in range(32)))
    plan = DiagonalSchedule.plan_tiles
    return diagonal_denoise(model, gap, plan, ContextGuidance(), frames_per_step=2)


def sample_clean(model: Denoiser, gap: LatentGap) -> FinishedLatents:
    """Sixteen levels between contexts that are never noised. It needs a per-frame backbone."""
    if model.backbone.config.prefix_latents:
        return _sample_in_chunks(model, gap)
    model = replace(model, positions=tuple((k / 16) ** 2 for k in range(1, 17)))
    plan = DiagonalSchedule.plan_tiles
    return diagonal_denoise(model, gap, plan, ContextGuidance(), clean_context=True)


def sample_fifo(model: Denoiser, gap: LatentGap) -> FinishedLatents:
    """FIFO-Diffusion (Kim et al.), which runs away from the one context, or starts from none.

    Given two contexts, it is the paper's baseline, and ignores the later one.
    """
    if len(gap.before) and len(gap.after):
        return _sample_fifo_as_published(model, gap)
    if len(gap.after):
        return sample_fifo_reversed(model, gap)
    if not len(gap.before):
        return _sample_fifo_from_noise(model, gap)
    plan, guidance = DiagonalSchedule.plan_queue, ContextGuidance(init_from_neighbours=False)
    config = model.backbone.config
    if config.prefix_latents:
        return _sample_in_chunks(model, gap)
    if levels := config.queue_levels:
        model = replace(model, positions=tuple(k / levels for k in range(1, levels + 1)))
    return diagonal_denoise(model, gap, plan, guidance, clean_context=config.per_frame)


def sample_fifo_reversed(model: Denoiser, gap: LatentGap) -> FinishedLatents:
    """Reversed diagonal denoising (section 3.1): the queue runs backwards, and the video not."""
    reversed_gap = LatentGap(flip(gap.after, 0), gap.length, flip(gap.before, 0))
    finished = sample_fifo(replace(model, time_reversed=True), reversed_gap)
    return ((gap.length - 1 - i, latent) for i, latent in finished)


def _sample_in_chunks(model: Denoiser, gap: LatentGap) -> FinishedLatents:
    """Sample a window at a time, at one level after a few clean latents, as some models learned to.

    The last window also ends on the first latent of any later context.
    """
    model = replace(model, positions=tuple(k / CHUNK_LEVELS for k in range(1, CHUNK_LEVELS + 1)))
    config, xp, after = model.backbone.config, get_namespace(gap.before), gap.after[:1]
    room = config.window - config.prefix_latents - len(after)
    count, before = math.ceil(gap.length / room), gap.before[-config.prefix_latents :]
    for number in range(count):
        start, stop = (gap.length * n // count for n in (number, number + 1))
        end = after if stop == gap.length else after[:0]
        latents = model.add_noise(_make_zeros(gap, stop - start), model.max_level)
        for level in range(model.max_level, 0, -1):
            levels = [level] * len(latents)
            window, padded = (
                xp.concat([before, latents, end]),
                [0] * len(before) + levels + [0] * len(end),
            )
            denoised = model.denoise(window[None], [padded])[0][len(before) :][: len(latents)]
            latents = model.step(latents, denoised, denoised, levels, model.draw_noise(latents))
            model.progress((number + 1) * model.max_level - level + 1, count * model.max_level)
        yield from enumerate(latents, start)
        before = xp.concat([before, latents])[-config.prefix_latents :]


def _sample_fifo_as_published(model: Denoiser, gap: LatentGap) -> FinishedLatents:
    """Run a queue that is always full, starts with copies of the first frame, and pins nothing."""
    copies = model.max_level + model.backbone.config.window // 2 - len(gap.before)
    queue = get_namespace(gap.before).concat([gap.before[[0] * copies], gap.before])
    gap, plan = LatentGap(queue, gap.length, gap.after[:0]), DiagonalSchedule.plan_queue
    guidance = ContextGuidance(init_from_neighbours=False, pin_context=False)
    return diagonal_denoise(model, gap, plan, guidance, overrun=model.max_level)


def _sample_fifo_from_noise(model: Denoiser, gap: LatentGap) -> FinishedLatents:
    """Sample one window by ordinary DDIM, and continue from it with the queue."""
    width = model.backbone.config.window
    latents = model.draw_noise(_make_zeros(gap, width))
    for level in range(model.max_level, 0, -1):
        latents = _step_whole_clip(model, gap, latents, level, model.draw_noise(latents))
        model.progress(model.max_level - level + 1, model.max_level)
    yield from enumerate(latents[: gap.length])
    if gap.length > width:
        rest = sample_fifo(model, LatentGap(latents, gap.length - width, gap.after))
        yield from ((width + i, latent) for i, latent in rest)


def diagonal_denoise(
    model: Denoiser,
    gap: LatentGap,
    plan_windows: Callable[[DiagonalSchedule, int, int], list[DenoisingWindow]],
    guidance: ContextGuidance,
    frames_per_step: int = 1,
    clean_context: bool = False,
    overrun: int = 0,
) -> FinishedLatents:
    """Run Algorithm 1: at each step new frames enter at level T, and all frames lose one level.

    `plan_windows` is one of `DiagonalSchedule`'s methods, and the last three arguments are its
    fields. Frames that no window will read again are dropped, so memory does not grow with length.
    """
    if guidance.init_from_neighbours:  # which the top of a flow model's schedule would erase
        top = model.backbone.config.primed_position
        model = replace(model, positions=tuple(top * position for position in model.positions))
    lengths = len(gap.before), gap.length, len(gap.after)
    schedule = DiagonalSchedule(*lengths, model.max_level, frames_per_step, clean_context, overrun)
    width, targets = model.backbone.config.window, gap.index_context()
    pinned = set(targets) if guidance.pin_context else set()
    latents = {i: model.add_noise(x, schedule.get_level(i, 0)) for i, x in targets.items()}
    gradients: dict[tuple[bool, int], Array] = {}
    xp = get_namespace(gap.before)
    for step in range(schedule.steps):
        for i, x in _init_new_frames(schedule, step, targets, guidance, width).items():
            targets[i], latents[i] = x, model.add_noise(x, model.max_level)
        levels = {i: schedule.get_level(i, step) for i in latents}
        noisy = [i for i in latents if levels[i]]
        if noisy:
            denoised = model.denoise_windows(latents, levels, plan_windows(schedule, step, width))
            free = {i: x for i, x in denoised.items() if i not in pinned}
            targets |= _apply_context_gradient(free, targets, levels, gradients, schedule, guidance)
            z, target = (xp.stack([frames[i] for i in noisy]) for frames in (latents, targets))
            unguided = xp.stack([denoised.get(i, targets[i]) for i in noisy])
            z_levels = [levels[i] for i in noisy]
            stepped = model.step(z, unguided, target, z_levels, model.draw_noise(z))
            latents.update(zip(noisy, stepped, strict=True))
        for i in [i for i in noisy if levels[i] == 1]:
            latents[i] = make_like(latents[i], latents[i])  # a view would keep the whole step
            if 0 <= i < gap.length:
                yield i, latents[i]
        oldest_step = step - model.max_level - width  # no window reads a frame that entered before
        for i in [i for i in latents if schedule.get_entry_step(i) < oldest_step]:
            del latents[i], targets[i]
        model.progress(step + 1, schedule.steps)


def _init_new_frames(
    schedule: DiagonalSchedule, step: int, targets: Latents, guidance: ContextGuidance, width: int
) -> Latents:
    """Return the clean means of the frames that enter at `step`, by frame index (Eq. 5).

    Each mixes the two sides' nearest `width` frames, under the Gaussian kernel of Eq. 9.
    """
    if not step:
        return {}
    left, right = schedule.get_existing(step - 1)
    new_left, new_right = schedule.get_existing(step)
    new = [*range(left.stop, new_left.stop), *range(new_right.start, right.start)]
    xp = get_namespace(targets[left[-1]])
    if not (new and guidance.init_from_neighbours):
        return {i: xp.zeros_like(targets[left[-1]]) for i in new}
    means = []
    for side in (left[::-1], right):  # nearest first
        nearest = xp.stack([targets[i] for i in side[:width]])
        kernel = make_like([math.exp(-((k + 1) ** 2) / 16) for k in range(len(nearest))], nearest)
        means.append(xp.tensordot(kernel / kernel.sum(), nearest, 1))
    ratios = {i: _weigh_right_side(schedule, i, guidance) for i in new}
    return {i: (1 - r) * means[0] + r * means[1] for i, r in ratios.items()}


def _apply_context_gradient(
    denoised: Latents,
    targets: Latents,
    levels: dict[int, int],
    gradients: dict[tuple[bool, int], Array],
    schedule: DiagonalSchedule,
    guidance: ContextGuidance,
) -> Latents:
    """Return new targets: the last ones, moved by the context gradient (Eqs. 7 and 8).

    `gradients` holds the moving averages of Eq. 2, by (is right side, level), and is updated.
    """
    beta = guidance.beta
    if not beta:
        return denoised
    previous, guided = dict(gradients), {}
    for i, x in denoised.items():
        update, r = (1 - beta) * (x - targets[i]), _weigh_right_side(schedule, i, guidance)
        left, right = previous.get((False, levels[i]), 0), previous.get((True, levels[i]), 0)
        guided[i] = targets[i] + update + beta * ((1 - r) * left + r * right)
        is_right = i >= schedule.middle
        gradients[is_right, levels[i]] = update + beta * (right if is_right else left)
    return guided


def _weigh_right_side(schedule: DiagonalSchedule, i: int, guidance: ContextGuidance) -> float:
    """Return the blend weight of the later context for frame i (CPAG's Eq. 10)."""
    scale = 4 * (schedule.length + (schedule.before + schedule.after) / 2)
    distance = schedule.length - 1 - 2 * i  # to the frame that mirrors i on the other side
    ratio = 0.5 * math.exp(-(distance**2) / scale) if guidance.mix_sides else 0
    return ratio if i < schedule.middle else 1 - ratio


def sample_trf(model: Denoiser, gap: LatentGap) -> FinishedLatents:
    """Time Reversal Fusion (Feng et al.): each step blends a forward and a time-reversed step.

    A fifth of the way down, it goes back up a tenth of the levels once, to inject noise.
    """
    latents, reverse = _init_whole_clip(model, gap), replace(model, time_reversed=True)
    indices = make_like([*range(-len(gap.before), gap.length + len(gap.after))], latents)
    weight = ((indices + 1) / (gap.length + 1)).clip(0, 1)[:, None, None, None]
    turn, rewind = model.max_level - round(model.max_level / 5), round(model.max_level / 10)
    levels = [*range(model.max_level, turn, -1), *range(turn + rewind, 0, -1)]
    for done, level in enumerate(levels):
        if done == model.max_level - turn:
            latents = model.renoise(latents, turn, level)
        noise = model.draw_noise(latents)
        forward = _step_whole_clip(model, gap, latents, level, noise)
        latents = forward + weight * (
            _step_whole_clip(reverse, gap, latents, level, noise) - forward
        )
        model.progress(done + 1, len(levels))
    yield from enumerate(_cut_context(latents, gap))


def sample_vibid(model: Denoiser, gap: LatentGap) -> FinishedLatents:
    """ViBiDSampler (Yang et al.): at each level a forward step, renoising, and a reversed step."""
    latents, reverse = _init_whole_clip(model, gap), replace(model, time_reversed=True)
    for level in range(model.max_level, 0, -1):
        latents = _step_whole_clip(model, gap, latents, level, model.draw_noise(latents))
        latents = model.renoise(latents, level - 1, level)
        latents = _step_whole_clip(reverse, gap, latents, level, model.draw_noise(latents))
        model.progress(model.max_level - level + 1, model.max_level)
    yield from enumerate(_cut_context(latents, gap))


def _init_whole_clip(model: Denoiser, gap: LatentGap) -> Array:
    """Return both contexts with zeros between them, all noised to level T."""
    return model.add_noise(_add_context(_make_zeros(gap, gap.length), gap), model.max_level)


def _make_zeros(gap: LatentGap, count: int) -> Array:
    """Return `count` latents of zeros, like those of the gap's contexts."""
    like = gap.before
    return get_namespace(like).zeros((count, *like.shape[1:]), dtype=like.dtype, device=like.device)


def _step_whole_clip(model: Denoiser, gap: LatentGap, z: Array, level: int, noise: Array) -> Array:
    """Take the latents `z` down one level as a single window, with any contexts pinned."""
    levels = [level] * len(z)
    denoised = model.denoise(z[None], [levels])[0]
    target = _add_context(_cut_context(denoised, gap), gap)
    return model.step(z, denoised, target, levels, noise)


def _add_context(latents: Array, gap: LatentGap) -> Array:
    return get_namespace(latents).concat([gap.before, latents, gap.after])


def _cut_context(latents: Array, gap: LatentGap) -> Array:
    return latents[len(gap.before) : len(latents) - len(gap.after)]


SAMPLERS: dict[str, Sampler] = {  # options.SAMPLER_NAMES lists these too
    "clean": sample_clean,
    "fast": sample_fast,
    "cpag": sample_cpag,
    "cpag-unmixed": partial(sample_cpag, mix_sides=False),
    "naive": sample_naive,
    "fifo": sample_fifo,
    "fifo-reversed": sample_fifo_reversed,
    "trf": sample_trf,
    "vibid": sample_vibid,
}


def get_default_sampler(config: BackboneConfig) -> str:
    """Return the name of a backbone's best sampler for a gap with context on both sides."""
    return "clean" if config.per_frame else "fast"


def choose_sampler(name: str | None, config: BackboneConfig, bounded: bool, note: Note) -> Sampler:
    """Return the named or the default sampler, and tell `note` what a baseline will get wrong.

    `bounded` is whether the gap has context on both sides. Raises ModelError if the sampler does
    not suit the gap or the backbone.
    """
    if not bounded:
        if name not in (None, "fifo"):
            option = format_option("sampler")
            raise ModelError(f"{name} needs frames on both sides of a gap; leave out {option}")
        return sample_fifo
    if name == "clean" and not config.per_frame:
        raise ModelError(
            "clean needs a model trained with a noise level for each frame;"
            f" use {format_option('sampler', 'fast')}"
        )
    if name in IGNORED_END:
        end = IGNORED_END[name]
        note(f"As the paper's baseline, {name} ignores the {end} end; the joins will show.")
    if name in ("trf", "vibid") and config.temporal_compression > 1:
        note(f"The {name} sampler flips latents, which does not reverse this model's video.")
    return SAMPLERS[name or get_default_sampler(config)]
