"""A folder of images as a clip."""

import re
import warnings
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from anytween.conversion import convert
from anytween.errors import InputError
from anytween.files import is_image_name
from anytween.frame import Frame
from anytween.media.readers.clock import Clock
from anytween.media.readers.still import broken_image, read_still
from anytween.media.readers.tiff import TIFF_HEADS, tiff_calibration
from anytween.media.source import NOMINAL_RATE, Source
from anytween.timeline import Note, Shown, Video

_AHEAD = 3  # images decoded while the caller works
_LONGEST_GAP = 1000  # frames; a longer leap is a new numbering, not a loss
_DATES = {6: "%y%m%d", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def open_folder(path: Path) -> Source:
    """The folder's images in natural order, after a look at each one's header."""
    files = sorted((f for f in path.iterdir() if is_image_name(f) and f.is_file()), key=_natural)
    if not files:
        raise InputError(f"{path} holds no images")
    return open_images(path, files)


def open_images(path: Path, files: Sequence[Path]) -> Source:
    """Images that are the frames of the footage at `path`."""
    headers = {file: header for file in files if (header := _header(file))}
    # An encoder may have saved some frames as grey or opaque, so the fullest sets the format.
    model = max(headers, key=lambda file: headers[file][1], default=files[0])
    sizes = Counter(size for size, _ in headers.values())
    for file, (size, _) in headers.items():
        if size != (usual := sizes.most_common(1)[0][0]):
            raise _other_size(file, size, usual)
    frame = read_still(model)
    clock = Clock(NOMINAL_RATE, 1 / NOMINAL_RATE, np.cumsum([0, *_steps(files), 1]))
    video = Video(frame.size, frame.format, clock.rate, len(files), clock.steady, clocked=False)
    with model.open("rb") as opened:
        if opened.read(4) in TIFF_HEADS:
            video = replace(video, calibration=tiff_calibration(model))
    facts = {"container": "folder" if path.is_dir() else "image", "codec": model.suffix.lower()[1:]}
    return Source(path, video, partial(_frames, files, video, clock), facts)


def _frames(files: Sequence[Path], video: Video, clock: Clock, note: Note) -> Iterator[Shown]:
    if not clock.steady:
        after = files[int(np.argmax(np.diff(clock.edges) > 1))].name
        missing = clock.edges[-1] - clock.count
        note(f"The numbering has gaps, the first after {after}; frames missing: {missing}.")
    with ThreadPoolExecutor(2) as pool:
        jobs = (pool.submit(_conformed, file, video) for file in files)
        ahead = deque(islice(jobs, _AHEAD))
        for index in range(len(files)):
            ahead.extend(islice(jobs, 1))
            yield Shown(ahead.popleft().result(), *clock.slot(index))


def _conformed(file: Path, video: Video) -> Frame:
    frame = read_still(file)
    if frame.size != video.size:
        raise _other_size(file, frame.size, video.size)
    if (
        frame.format.depth > video.format.depth
        or frame.format.dtype.kind != video.format.dtype.kind
    ):
        raise InputError(f"{file} holds {frame.format.dtype}, but the others {video.format.dtype}")
    return convert(frame, video.format)


def _other_size(file: Path, size: tuple[int, int], usual: tuple[int, int]) -> InputError:
    return InputError("{} is {}x{}, but the other images are {}x{}".format(file, *size, *usual))


def _header(file: Path) -> tuple[tuple[int, int], tuple[bool, bool]] | None:
    """Upright size, and whether it has colour and alpha; None if only decoding can tell."""
    if file.suffix.lower() not in (".png", ".jpg", ".jpeg", ".bmp", ".webp"):
        return None
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
            exif = Image.Exif()
            exif.load(image.info.get("exif", b""))
            width, height = image.size
            size = (height, width) if exif.get(0x0112, 1) > 4 else (width, height)
            fullness = Image.getmodebase(image.mode) != "L", image.has_transparency_data
            image.verify()
    except (UnidentifiedImageError, Image.DecompressionBombError):
        read_still(file)
        return None
    except (OSError, SyntaxError, ValueError) as error:
        raise broken_image(file) from error
    return size, fullness


def _natural(file: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", file.stem.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)] + [0, file.name]


def _steps(files: Sequence[Path]) -> list[int]:
    """Frames from each image to the next: all 1, unless a counter in the names skips."""
    even = [1] * (len(files) - 1)
    names = [re.split(r"([0-9]+)", file.stem.lower()) for file in files]
    varying = [column for column in zip(*names, strict=False) if len(set(column)) > 1]
    if len(varying) != 1 or not all(re.fullmatch("[0-9]+", word) for word in varying[0]):
        return even
    steps = [int(later) - int(earlier) for earlier, later in pairwise(varying[0])]
    unit = min(steps)
    if unit <= 0 or any(step % unit or step > unit * _LONGEST_GAP for step in steps):
        return even
    if 3 * steps.count(unit) < len(steps) or _are_dates(varying[0]):
        return even
    return [step // unit for step in steps]


def _are_dates(words: Sequence[str]) -> bool:
    """Whether all are dates or times of day, which skip at the end of a month or an hour."""
    width = len(words[0])
    if width in (4, 6) and _are_times(words):
        return True
    if width not in _DATES or (width == 6 and words[0].startswith("00")):
        return False
    try:
        return all(datetime.strptime(word, _DATES[width]).year > 1900 for word in words)
    except ValueError:
        return False


def _are_times(words: Sequence[str]) -> bool:
    """Whether, read as HHMM or HHMMSS, they are evenly spaced."""
    fields = np.array([[int(word) // 100**place % 100 for place in range(3)] for word in words])
    return bool(fields.max() < 60 and np.ptp(np.diff(fields @ [1, 60, 3600])) == 0)
