"""Finding the clips in the user's footage, dividing them into shots, and sampling from shots.

A clip is a file or a folder of images. A shot is a run of evenly spaced frames with no cut, gap or
damage in it, and is the unit that both training and evaluation work on.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from anytween.analysis.faults import count_drops, scan
from anytween.conversion import SizeSpec, convert
from anytween.errors import InputError
from anytween.files import is_image_name, is_zarr, list_scans
from anytween.frame import Frame, PixelFormat
from anytween.media import PIPE, Source, open_source
from anytween.media.array_reader import open_array
from anytween.options import ReadOptions
from anytween.progress import Note

Split = Literal["train", "val", "test"]
SPLITS = get_args(Split)


if TYPE_CHECKING:
    _ConcretePath = Path
else:
    _ConcretePath = type(Path())  # Python 3.11 cannot subclass Path itself


class Footage(_ConcretePath):
    """The path of some footage, with the options to read it by. For an array it is only a name."""

    options = ReadOptions()
    array: Any = None


def list_footage(given: Any, options: ReadOptions) -> list[Path]:
    """Return a path or an array, or a list of either, as the paths that `read_clips` takes."""
    footage: list[Path] = []
    for number, item in enumerate(given if isinstance(given, list | tuple) else [given], 1):
        is_path = isinstance(item, str | PathLike)
        path = Footage(item if is_path else f"the array {number}")
        path.options, path.array = options, None if is_path else item
        footage.append(path)
    return footage


def open_clip(clip: Path) -> Source:
    """Open one of the clips that `find_clips` lists."""
    if not isinstance(clip, Footage):
        return open_source(clip)
    if clip.array is None:
        return open_source(clip, clip.options)
    return open_array(clip.array, clip.options, clip)


class Shot(Protocol):
    """Evenly spaced frames. A (T, H, W, C) array is one; others decode or render on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, frames: slice, /) -> NDArray[Any]:
        """Return a slice of the frames, as (T, H, W, C)."""
        ...


@dataclass(frozen=True)
class LazyShot:
    """A `Shot` whose frames are decoded or rendered only when it is sliced."""

    keys: Sequence[Any]  # one for each frame, such as its file or its number in a clip
    read: Callable[[Sequence[Any]], NDArray[Any]]  # from some of the keys to (T, H, W, C)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, frames: slice, /) -> NDArray[Any]:
        return self.read(self.keys[frames])


def find_clips(path: Path) -> list[Path]:
    """List the clips at `path`. A file or a folder of frames is one; other folders are searched."""
    if not path.is_dir() or is_zarr(path):
        return [path]
    try:
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    files = [entry for entry in entries if entry.is_file()]
    if len(files) > 1 and sum(map(is_image_name, files)) > len(files) / 2:
        return [path]
    if isinstance(path, Footage):
        entries = list_footage(entries, path.options)
    scans = list_scans(path)
    if scans and _count_frames(entries[entries.index(scans[0])]) == 1:  # a file for each scan
        return [path]
    return [clip for entry in entries for clip in find_clips(entry)]


def _count_frames(clip: Path) -> int:
    """Return a clip's length, or 0 if it cannot be opened, which `read_clips` will report."""
    with suppress(InputError):
        return open_clip(clip).info.count
    return 0


def read_clips(
    footage: Sequence[Path],
    read: Callable[[Source], None],
    note: Note,
    shard: Callable[[Sequence[Path]], Sequence[Path]] = list,
) -> None:
    """Open each clip under `footage` and call `read` on it. `shard` picks this process's clips.

    A clip that cannot be used is skipped with a note, unless the user named it directly.
    """
    if PIPE in footage:
        raise InputError("footage is read many times, so it cannot come from standard input")
    for clip in shard([clip for path in footage for clip in find_clips(path)]):
        try:
            read(open_clip(clip))
        except InputError as error:
            if clip in footage:
                raise
            note(f"Skipped: {error}")


def iter_usable_frames(source: Source, note: Note) -> Iterator[tuple[int, int, Frame]]:
    """Yield (shot index, frame index, frame) for each frame that is not damaged or a duplicate."""
    shot_index, after_gap = 0, False
    scanned = count_drops(scan(source.frames(note)), source.info.rate)
    uneven = source.info.dataset.list_uneven_steps() if source.info.dataset else ()
    for index, (flags, dropped) in enumerate(scanned):
        if flags.cut or flags.damage or after_gap:
            shot_index += 1
        after_gap = dropped > 0 or index in uneven
        if not (flags.damage or flags.repeat):
            yield shot_index, index, flags.timed.frame


def frame_to_image(frame: Frame, size: SizeSpec | None = None) -> NDArray[Any]:
    """Convert a frame to (H, W, C) in RGB, grey or bands, at full range and with no alpha."""
    fmt = frame.format
    colour = "rgb" if fmt.colour == "yuv" else fmt.colour
    return convert(frame, PixelFormat(colour, fmt.dtype, 8 * fmt.dtype.itemsize), size).to_array()


def draw_clip(
    shots: Sequence[Shot], stride: int, rng: np.random.Generator, frames: int, size: tuple[int, int]
) -> NDArray[np.float32]:
    """Draw a random clip of frames `stride` apart, as (frames, H, W, C) with white at 1.

    It is cropped at random, or padded by reflection, to `size`: (width, height). The caller must
    have checked that some shot is long enough.
    """
    length, (width, height) = (frames - 1) * stride + 1, size
    shot: Shot = np.empty(0)
    while len(shot) < length:
        shot = shots[int(rng.integers(len(shots)))]
    start = int(rng.integers(len(shot) - length + 1))
    clip = shot[start : start + length][::stride]
    margin = np.subtract(clip.shape[1:3], (height, width))
    y, x = rng.integers(margin.clip(0) + 1)
    clip = clip[:, y : y + height, x : x + width]
    if margin.min() < 0:
        bottom, right = (-margin).clip(0)
        clip = np.pad(clip, [(0, 0), (0, bottom), (0, right), (0, 0)], "symmetric")
    return np.asarray(np.divide(clip, Frame.from_array(clip[0]).format.peak, dtype=np.float32))
