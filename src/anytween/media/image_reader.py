"""One image file as a frame."""

import io
import warnings
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageCms, ImageSequence, UnidentifiedImageError

from anytween.conversion import convert
from anytween.errors import InputError
from anytween.files import is_image_name
from anytween.frame import Frame, PixelFormat
from anytween.limits import DECODER_LIMIT, check_frame
from anytween.media.display_metadata import check_profile, read_image_display
from anytween.media.file_numbering import frame_steps, sort_frames
from anytween.media.icc import (
    are_equivalent,
    cmyk_to_srgb,
    colour_space,
    convert_profile,
    gamut_volume,
    is_usable,
)
from anytween.media.pixels import from_av
from anytween.media.side_data import Orientation
from anytween.media.source import NOMINAL_RATE, Source, check_header_size
from anytween.media.stack_reader import TIFF_HEADS, tiff_calibration, tiff_display, tiff_frames
from anytween.media.timestamps import Clock
from anytween.progress import Note
from anytween.timeline import DisplayMetadata, TimedFrame, VideoInfo

# One image file as a frame.

# FFmpeg's decoders, since they keep 16 bits, floats and JPEG's own YUV.
_BY_HEAD = {b"\x89PNG": "png", b"\xff\xd8\xff": "mjpeg", b"v/1\x01": "exr", b"RIFF": "webp"}
_BY_SUFFIX = {".jp2": "jpeg2000", ".tga": "targa", ".jpg": "mjpeg", ".jpeg": "mjpeg"}


def read_still(path: Path) -> Frame:
    """Decode an image, upright."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    suffix = path.suffix.lower()
    if data.startswith(TIFF_HEADS):
        return next(tiff_frames(path, still=True))
    name = next((name for head, name in _BY_HEAD.items() if data.startswith(head)), None)
    try:
        decoder = av.Codec(name or _BY_SUFFIX.get(suffix, suffix[1:]), "r").create("video")
        decoder.options = {"err_detect": "explode", **DECODER_LIMIT}
        decoder.thread_count = 1
        picture = (decoder.decode(av.Packet(data)) or decoder.decode(None))[0]
    except (av.FFmpegError, ValueError, IndexError) as error:
        check_header_size(path, None)
        raise broken_image(path) from error
    check_frame((picture.width, picture.height), path)
    frame = from_av(picture)
    if name == "mjpeg" and frame.format.alpha:  # CMYK comes with an alpha plane that means nothing
        frame = _read_profiled_cmyk(data) or convert(frame, replace(frame.format, alpha=False))
    return Orientation.of(picture).upright(frame)


def read_still_display(path: Path) -> DisplayMetadata:
    """An image's profile and other metadata, from its header alone."""
    try:
        with path.open("rb") as file:
            is_tiff = file.read(4) in TIFF_HEADS
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return tiff_display(path) if is_tiff else read_image_display(path)


def _read_profiled_cmyk(jpeg: bytes) -> Frame | None:
    """A CMYK JPEG in sRGB, or None if it has no sound profile to convert it by."""
    with suppress(OSError, ImageCms.PyCMSError), Image.open(io.BytesIO(jpeg)) as image:
        if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
            return cmyk_to_srgb(image, profile)
    return None


def broken_image(path: Path) -> InputError:
    """The error for an image that cannot be decoded."""
    return InputError(f"{path} is truncated, damaged or not an image")


# A folder of images as a clip.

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
    video = VideoInfo(
        frame.size,
        frame.format,
        clock.rate,
        len(files),
        clock.steady,
        has_timestamps=False,
        measured=True,
    )
    profiles, display = _survey_displays(files, frame.format)
    video = replace(video, display=display)
    with model.open("rb") as opened:
        if opened.read(4) in TIFF_HEADS:
            video = replace(video, calibration=tiff_calibration(model))
    facts = {"container": "folder" if path.is_dir() else "image", "codec": model.suffix.lower()[1:]}
    return Source(path, video, partial(_frames, files, profiles, video, clock), facts)


def _survey_displays(
    files: Sequence[Path], form: PixelFormat
) -> tuple[list[bytes | None], DisplayMetadata]:
    """Each image's profile, and the display of the clip, which has the widest of them."""
    distinct: dict[DisplayMetadata, DisplayMetadata] = {}  # so that equal profiles are held once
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
    files: Sequence[Path],
    profiles: Sequence[bytes | None],
    video: VideoInfo,
    clock: Clock,
    note: Note,
) -> Iterator[TimedFrame]:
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
            yield TimedFrame(ahead.popleft().result(), *clock.slot(index))


def _conformed(file: Path, profile: bytes | None, video: VideoInfo, note: Note) -> Frame:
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


# Animated WebP, which FFmpeg cannot decode.

_UNSET_DELAY = 100  # milliseconds that browsers show a frame whose delay is 0


def open_animated_webp(path: Path) -> Source:
    """Decode once for the delays, and to see whether anything is transparent."""
    check_header_size(path, ("WEBP",))
    delays, alpha = [], False
    for pixels, delay in _decoded(path):
        delays.append(delay)
        alpha = alpha or bool(pixels[..., 3].min() < 255)
    clock = Clock.fit(np.cumsum([0, *delays[:-1]]), delays[-1], Fraction(1, 1000))
    last = Frame.from_array(pixels[..., :3])
    form = replace(last.format, alpha=alpha)

    def frames(note: Note) -> Iterator[TimedFrame]:
        for index, (pixels, _) in enumerate(_decoded(path)):
            planes = Frame.from_array(pixels).planes[: 3 + alpha]
            yield TimedFrame(Frame(planes, form), *clock.slot(index))

    video = VideoInfo(last.size, form, clock.rate, clock.count, clock.steady, jitter=clock.jitter)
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
