"""The samplers by name, and which one serves a gap."""

from functools import partial

from anytween.engines.diffusion import diagonal, flipping
from anytween.engines.diffusion.backbone import Traits
from anytween.engines.diffusion.sampling import Sampler
from anytween.errors import ModelError, OptionError
from anytween.timeline import Note

SAMPLERS: dict[str, Sampler] = {
    "clean": diagonal.clean,
    "fast": diagonal.fast,
    "cpag": diagonal.cpag,
    "cpag-unmixed": partial(diagonal.cpag, mixed=False),
    "naive": diagonal.naive,
    "fifo": diagonal.fifo,
    "fifo-reversed": diagonal.fifo_reversed,
    "trf": flipping.trf,
    "vibid": flipping.vibid,
}
IGNORED = {"fifo": "far", "fifo-reversed": "near"}  # the end of a gap that each does not meet


def check_sampler(name: str | None) -> None:
    if name is not None and name not in SAMPLERS:
        raise OptionError(f"unknown sampler {name!r}; use one of: {', '.join(SAMPLERS)}")


def default_sampler(traits: Traits) -> str:
    """For a gap with frames on both sides."""
    return "clean" if traits.per_frame else "fast"


def choose_sampler(name: str | None, traits: Traits, bounded: bool, note: Note) -> Sampler:
    """`bounded` is whether the gap has frames on both sides."""
    if not bounded:
        if name not in (None, "fifo"):
            raise ModelError(f"{name} needs frames on both sides of a gap; leave out --sampler")
        return diagonal.fifo
    if name == "clean" and not traits.per_frame:
        raise ModelError(
            "clean needs a model trained with a noise level for each frame; use --sampler fast"
        )
    if name in IGNORED:
        note(
            f"As the paper's baseline, {name} ignores the {IGNORED[name]} end; the joins will show."
        )
    if name in ("trf", "vibid") and traits.stride > 1:
        note(f"The {name} sampler flips latents, which does not reverse this model's video.")
    return SAMPLERS[name or default_sampler(traits)]
