"""Footage to learn from: short runs of grey frames, none of which spans a cut or a gap."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from anytween.analysis.drops import with_drops
from anytween.analysis.survey import survey
from anytween.errors import InputError
from anytween.files import is_image_name
from anytween.frame import levels
from anytween.media import open_source
from anytween.timeline import Note

Run = NDArray[np.uint8]  # (frames, H, W)

SHORTEST, LONGEST = 3, 64  # frames in a run
SMALLEST = 16  # pixels on a side
AREA = 640 * 480  # larger frames are shrunk to this, about the size at which they are analysed
MEMORY = 1_500_000_000  # bytes of runs; longer footage is sampled evenly


def clips_in(path: Path) -> list[Path]:
    """A file or an image folder is one clip; any other folder is searched for clips."""
    if not path.is_dir():
        return [path]
    try:
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    files = [entry for entry in entries if entry.is_file()]
    if 2 * sum(map(is_image_name, files)) > len(files) > 1:
        return [path]
    return [clip for entry in entries for clip in clips_in(entry)]


def load_runs(footage: Sequence[Path], rng: np.random.Generator, note: Note) -> list[Run]:
    """Runs from every clip under `footage`. Files in a folder that are not video are skipped."""
    kept: list[Run] = []
    seen = 0
    for clip in (clip for path in footage for clip in clips_in(path)):
        try:
            for run in _runs(clip, note):
                seen += 1
                if sum(other.nbytes for other in kept) < MEMORY:
                    kept.append(run)
                elif (slot := rng.integers(seen)) < len(kept):
                    kept[slot] = run
        except InputError as error:
            if clip in footage:
                raise
            note(f"Skipped: {error}")
    if not kept:
        raise InputError(f"the footage has no shot of {SHORTEST} frames or more to learn from")
    return kept


def _runs(clip: Path, note: Note) -> Iterator[Run]:
    source = open_source(clip)
    width, height = source.video.size
    if min(width, height) < SMALLEST:
        raise InputError(f"{clip} is {width}x{height}; training needs {SMALLEST} pixels a side")
    run: list[NDArray[np.float32]] = []
    leap = False
    for finding, dropped in with_drops(survey(source.frames(note)), source.video.rate):
        if finding.cut or finding.damage or leap or len(run) == LONGEST:
            yield from _finished(run)
            run = []
        leap = dropped > 0
        if not (finding.damage or finding.repeat):
            frame = finding.shown.frame
            run.append(frame.brightness(frame.size_within(AREA)))
    yield from _finished(run)


def _finished(run: list[NDArray[np.float32]]) -> Iterator[Run]:
    if len(run) >= SHORTEST:
        low, span = levels(run)
        yield np.stack(
            [np.rint((p - low) * (255 / span)).clip(0, 255).astype(np.uint8) for p in run]
        )
