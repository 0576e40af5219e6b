"""Animated WebP, which FFmpeg cannot decode."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from anytween.errors import InputError
from anytween.frame import Frame
from anytween.media.readers.claims import check_claim
from anytween.media.readers.clock import Clock
from anytween.media.readers.image_display import check_profile, read_image_display
from anytween.media.source import Source
from anytween.timeline import Note, Shown, Video

_UNSET_DELAY = 100  # milliseconds that browsers show a frame whose delay is 0


def open_animated_webp(path: Path) -> Source:
    """Decode once for the delays, and to see whether anything is transparent."""
    check_claim(path, ("WEBP",))
    delays, alpha = [], False
    for pixels, delay in _decoded(path):
        delays.append(delay)
        alpha = alpha or bool(pixels[..., 3].min() < 255)
    clock = Clock.fit(np.cumsum([0, *delays[:-1]]), delays[-1], Fraction(1, 1000))
    last = Frame.from_array(pixels[..., :3])
    form = replace(last.format, alpha=alpha)

    def frames(note: Note) -> Iterator[Shown]:
        for index, (pixels, _) in enumerate(_decoded(path)):
            planes = Frame.from_array(pixels).planes[: 3 + alpha]
            yield Shown(Frame(planes, form), *clock.slot(index))

    video = Video(last.size, form, clock.rate, clock.count, clock.steady, jitter=clock.jitter)
    video = replace(video, display=check_profile(read_image_display(path), form))
    facts = {"container": "webp", "codec": "webp", "duration": float(clock.time(clock.count))}
    return Source(path, video, frames, facts)


def _decoded(path: Path) -> Iterator[tuple[np.typing.NDArray[np.uint8], int]]:
    try:
        with Image.open(path) as animation:
            for image in ImageSequence.Iterator(animation):
                yield np.asarray(image.convert("RGBA")), image.info["duration"] or _UNSET_DELAY
    except (OSError, EOFError) as error:
        raise InputError(f"{path} is truncated or damaged") from error
