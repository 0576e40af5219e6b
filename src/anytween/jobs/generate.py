"""A clip from nothing."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from anytween.engines.contract import check_length
from anytween.errors import ModelError
from anytween.jobs.reel import Reel, silence
from anytween.jobs.requests import Maker, Request, slots_from


def generate(maker: Maker, frames_at: Callable[[Fraction], int]) -> Reel:
    """`frames_at` gives the length at a rate, which only the model knows."""
    canvas = maker.engine.needs.canvas
    if canvas is None:
        raise ModelError(
            f"the model {maker.model} needs frames to start from; generate takes a diffusion model,"
            " such as --model sparks"
        )
    rate, count = canvas.rate, frames_at(canvas.rate)
    check_length(maker.engine.needs, count)
    request = Request([], slots_from(Fraction(0), count, rate))
    video = replace(canvas, count=count)
    return Reel(video, lambda: maker.ask(request, rate), [silence(count / rate)])
