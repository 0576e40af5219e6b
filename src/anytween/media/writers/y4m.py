"""Uncompressed y4m, to a file or to standard output."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from anytween.conversion import default_matrix, is_default_matrix
from anytween.errors import OutputError
from anytween.frame import UNSPECIFIED, Format
from anytween.media.pixels import layout_of
from anytween.media.writers.display import fit_display
from anytween.media.writers.encoding import Encoding
from anytween.media.writers.fitting import fitted, refuse_measured
from anytween.media.y4m import MARK, PIPE, PIXELS, Header
from anytween.timeline import Note, Shown, Video


def check_pipe() -> None:
    if os.isatty(1):
        raise OutputError("standard output is a terminal; pipe it on, or name a file with -o")


def write_y4m(
    path: Path, video: Video, frames: Iterable[Shown], options: Encoding, note: Note
) -> None:
    """Planes go out as they lie in memory. The header waits for a frame, as a job may yet fail."""
    refuse_measured(video.format, "y4m")
    video, frames = fit_display(video, frames, "y4m", options.lossless, note)
    form = _held(video.format)
    tagged = {form.primaries, form.transfer} != {UNSPECIFIED}
    # Readers guess the matrix from the size. Tagged YUV is left for the user to tag again.
    keep_samples = video.format.colour == "yuv" and (tagged or options.lossless)
    if not keep_samples and not is_default_matrix(form, video.size):
        form = replace(form, matrix=default_matrix(video.size))
    frames = fitted(frames, video, replace(video, format=form), "y4m", options.lossless, note)
    if tagged or not is_default_matrix(form, video.size):
        note("Colour tags are not recorded in y4m; give them to the next encoder.")
    lead, uneven = Header(video.size, form, video.rate, video.pixel_aspect).line(), False
    with os.fdopen(1, "wb", closefd=False) if path == PIPE else path.open("wb") as file:
        for shown in frames:
            file.write(lead + MARK + b"\n")
            for plane in shown.frame.planes:
                file.write(np.ascontiguousarray(plane, form.dtype.newbyteorder("<")).data)
            file.flush()
            lead, uneven = b"", uneven or shown.duration * video.rate != 1
    if uneven:
        note("The uneven frame times are not recorded in y4m; retime makes them even.")


def _held(old: Format) -> Format:
    """The format of y4m's that loses least, and then wastes least."""

    def cost(new: Format) -> tuple[int, ...]:
        steps = list(zip(old.subsampling, new.subsampling, strict=True))
        return (
            new.colour == "grey" != old.colour,
            max(0, min(old.depth, 16) - new.depth),
            new.alpha != old.alpha,
            any(theirs > ours for ours, theirs in steps),
            new.colour != old.colour,
            new.depth,
            sum(ours // theirs for ours, theirs in steps),
        )

    new = min(map(layout_of, PIXELS.values()), key=cost)
    if new.colour == old.colour:
        new = replace(new, matrix=old.matrix, full_range=old.full_range)
    return replace(new, primaries=old.primaries, transfer=old.transfer)
