"""A folder of images as a clip."""

import warnings
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from anytween.conversion import convert
from anytween.errors import InputError
from anytween.files import is_image_name
from anytween.frame import Format, Frame
from anytween.media.profiles import (
    are_equivalent,
    colour_space,
    convert_profile,
    gamut_volume,
    is_usable,
)
from anytween.media.readers.clock import Clock
from anytween.media.readers.image_display import check_profile
from anytween.media.readers.numbering import frame_steps, sort_frames
from anytween.media.readers.still import broken_image, read_still, read_still_display
from anytween.media.readers.tiff import TIFF_HEADS, tiff_calibration
from anytween.media.source import NOMINAL_RATE, Source
from anytween.timeline import Display, Note, Shown, Video

_AHEAD = 3  # images decoded while the caller works


def open_folder(path: Path) -> Source:
    """The folder's images in natural order, after a look at each one's header."""
    files = sort_frames([f for f in path.iterdir() if is_image_name(f) and f.is_file()])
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
    clock = Clock(NOMINAL_RATE, 1 / NOMINAL_RATE, np.cumsum([0, *frame_steps(files), 1]))
    video = Video(
        frame.size, frame.format, clock.rate, len(files), clock.steady, clocked=False, measured=True
    )
    profiles, display = _survey_displays(files, frame.format)
    video = replace(video, display=display)
    with model.open("rb") as opened:
        if opened.read(4) in TIFF_HEADS:
            video = replace(video, calibration=tiff_calibration(model))
    facts = {"container": "folder" if path.is_dir() else "image", "codec": model.suffix.lower()[1:]}
    return Source(path, video, partial(_frames, files, profiles, video, clock), facts)


def _survey_displays(files: Sequence[Path], form: Format) -> tuple[list[bytes | None], Display]:
    """Each image's profile, and the display of the clip, which has the widest of them."""
    distinct: dict[Display, Display] = {}  # so that equal profiles are held once
    displays = [distinct.setdefault(one, one) for one in map(read_still_display, files)]
    checked = [
        replace(display, icc_profile=None)  # a grey image's, among colour images
        if form.colour != "grey" and colour_space(display.icc_profile or b"") == "GRAY"
        else check_profile(display, form)
        for display in distinct
    ]
    profiles = [display.icc_profile for display in checked]
    # Of equal gamuts, a stated profile wins over none.
    widest = max(profiles, key=lambda one: (round(gamut_volume(one), 2), one is not None))
    dropped = frozenset().union(*(display.dropped for display in checked))
    clip = replace(checked[0], icc_profile=widest, dropped=dropped)
    return [display.icc_profile for display in displays], clip


def _frames(
    files: Sequence[Path], profiles: Sequence[bytes | None], video: Video, clock: Clock, note: Note
) -> Iterator[Shown]:
    if not clock.steady:
        after = files[int(np.argmax(np.diff(clock.edges) > 1))].name
        missing = clock.edges[-1] - clock.count
        note(f"The numbering has gaps, the first after {after}; frames missing: {missing}.")
    with ThreadPoolExecutor(2) as pool:
        jobs = (
            pool.submit(_conformed, file, profile, video, note)
            for file, profile in zip(files, profiles, strict=True)
        )
        ahead = deque(islice(jobs, _AHEAD))
        for index in range(len(files)):
            ahead.extend(islice(jobs, 1))
            yield Shown(ahead.popleft().result(), *clock.slot(index))


def _conformed(file: Path, profile: bytes | None, video: Video, note: Note) -> Frame:
    frame = read_still(file)
    if frame.size != video.size:
        raise _other_size(file, frame.size, video.size)
    if (
        frame.format.depth > video.format.depth
        or frame.format.dtype.kind != video.format.dtype.kind
    ):
        raise InputError(f"{file} holds {frame.format.dtype}, but the others {video.format.dtype}")
    if profile and not is_usable(profile, frame.format):
        profile = None
    frame = convert(frame, video.format)
    if are_equivalent(profile, video.display.icc_profile):
        return frame
    note("The images have different ICC profiles; all are converted to the widest.")
    return convert_profile(frame, profile, video.display.icc_profile)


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
