"""The size that a picture's header claims, checked before a decoder sets memory aside for it."""

import warnings
from contextlib import suppress
from pathlib import Path

from PIL import Image

from anytween.errors import InputError
from anytween.limits import FRAME_LIMIT, check_frame


def check_claim(path: Path, kinds: tuple[str, ...] | None) -> None:
    """Refuse too large a picture of one of these kinds, or with None of any that Pillow knows.

    Every other fault is left to the decoder.
    """
    try:
        quiet = warnings.catch_warnings(action="ignore")
        with suppress(OSError, ValueError), quiet, Image.open(path, formats=kinds) as image:
            check_frame(image.size, path)
    except Image.DecompressionBombError as error:  # Pillow's limit lies just above ours
        raise InputError(f"{path} has too large a frame; the limit is {FRAME_LIMIT}") from error
