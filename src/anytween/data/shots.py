"""An unbroken run of frames, as training and evaluation read it."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from anytween.analysis.faults import scan, with_drops
from anytween.conversion import Size, convert
from anytween.errors import InputError
from anytween.files import is_image_name
from anytween.frame import Frame, PixelFormat
from anytween.media import PIPE, Source, open_source
from anytween.progress import Note

# An unbroken run of frames, as training and evaluation read it.

Split = Literal["train", "val", "test"]
SPLITS = get_args(Split)


class Shot(Protocol):
    """Evenly spaced frames. An array is one; others read or draw their frames when asked."""

    def __len__(self) -> int: ...

    def __getitem__(self, frames: slice, /) -> NDArray[Any]:
        """(frames, H, W, C)."""
        ...


# The user's footage: its clips, and their shots, none of which spans a cut or a gap.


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


def read_clips(
    footage: Sequence[Path],
    read: Callable[[Source], None],
    note: Note,
    share: Callable[[Sequence[Path]], Sequence[Path]] = list,
) -> None:
    """Read a share of the clips under `footage`. A folder's other files are skipped."""
    if PIPE in footage:
        raise InputError("footage is read many times, so it cannot come from standard input")
    for clip in share([clip for path in footage for clip in clips_in(path)]):
        try:
            read(open_source(clip))
        except InputError as error:
            if clip in footage:
                raise
            note(f"Skipped: {error}")


def good_frames(source: Source, note: Note) -> Iterator[tuple[int, int, Frame]]:
    """Each frame that is neither damaged nor a repeat, after its shot's number and its own."""
    shot, leap = 0, False
    findings = with_drops(scan(source.frames(note)), source.info.rate)
    for number, (finding, dropped) in enumerate(findings):
        shot += bool(finding.cut or finding.damage or leap)
        leap = dropped > 0
        if not (finding.damage or finding.repeat):
            yield shot, number, finding.timed.frame


def frame_to_picture(frame: Frame, size: Size | None = None) -> NDArray[Any]:
    """(H, W, C) in RGB, grey or bands, at full range and over black."""
    form = frame.format
    colour = "rgb" if form.colour == "yuv" else form.colour
    return convert(frame, PixelFormat(colour, form.dtype, 8 * form.dtype.itemsize), size).to_array()


# Random clips of shots, for models that learn the pixels themselves.


def draw_clip(
    shots: Sequence[Shot], stride: int, rng: np.random.Generator, frames: int, size: tuple[int, int]
) -> NDArray[np.float32]:
    """(frames, H, W, C) with white at 1, cropped or mirrored out to `size`. Some shot must fit."""
    span = (frames - 1) * stride + 1
    while len(shot := shots[int(rng.integers(len(shots)))]) < span:
        pass
    start = int(rng.integers(len(shot) - span + 1))
    clip = shot[start : start + span][::stride]
    spare = np.subtract(clip.shape[1:3], size[::-1])
    y, x = rng.integers(spare.clip(0) + 1)
    clip = clip[:, y : y + size[1], x : x + size[0]]
    if spare.min() < 0:
        clip = np.pad(clip, [(0, 0), *((0, n) for n in (-spare).clip(0)), (0, 0)], "symmetric")
    return np.asarray(np.divide(clip, Frame.from_array(clip[0]).format.peak, dtype=np.float32))
