"""Reading still images, sequences of them in a folder or a pattern, and animated WebP.

Stills are decoded by FFmpeg, which keeps 16 bits, floats and JPEG's own YUV, and TIFFs by
`tiff_reader`. Pillow reads the headers, and decodes animated WebP, which FFmpeg cannot.
"""

import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import av
import numpy as np
from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from anytween.conversion import convert
from anytween.errors import InputError
from anytween.files import is_image_name
from anytween.frame import UNSPECIFIED, Frame, PixelFormat
from anytween.limits import DECODER_OPTIONS, check_frame_size
from anytween.media import icc, plates, tiff_reader
from anytween.media.display_metadata import drop_unusable_profile
from anytween.media.file_numbering import find_first_number, find_frame_steps, sort_frames
from anytween.media.image_metadata import read_image_display
from anytween.media.linear_light import LINEAR
from anytween.media.pixels import from_av
from anytween.media.side_data import Orientation
from anytween.media.source import NOMINAL_RATE, TIFF_SIGNATURES, Source, check_header_size
from anytween.media.timestamps import FrameTimes
from anytween.patterns import Pattern
from anytween.progress import Note
from anytween.timeline import DisplayMetadata, TimedFrame, VideoInfo

_CODEC_BY_SIGNATURE = {
    b"\x89PNG": "png",
    b"\xff\xd8\xff": "mjpeg",
    plates.EXR_SIGNATURE: "exr",
    b"RIFF": "webp",
}
# Any other suffix is taken for the name of FFmpeg's decoder.
_CODEC_BY_SUFFIX = {".jp2": "jpeg2000", ".tga": "targa", ".jpg": "mjpeg", ".jpeg": "mjpeg"}
_PREFETCH_IMAGES = 3  # decoded while the caller works
_DEFAULT_WEBP_DELAY_MS = 100  # how long browsers show a frame whose delay is 0


class _ImageHeader(NamedTuple):
    """What Pillow tells of an image without decoding it."""

    size: tuple[int, int]  # upright
    has_colour: bool
    has_alpha: bool


def open_folder(path: Path) -> Source:
    """Open a folder's images as frames, in the order of the numbers in their names."""
    files = sort_frames([f for f in path.iterdir() if is_image_name(f) and f.is_file()])
    if not files:
        raise InputError(f"{path} holds no images")
    return open_images(path, files, find_first_number(files))


def open_pattern(path: Path, pattern: Pattern) -> Source:
    """Open the images that a pattern names as frames, from the lowest number to the highest."""
    files = [file for file in pattern.list_files() if not file.is_dir()]
    if not files:
        example = pattern.get_path(1).name
        raise InputError(f"{path} was not found: no file has a name such as {example}")
    return open_images(path, files, pattern.find_number(files[0].name))


def open_images(path: Path, files: Sequence[Path], first_number: int | None = None) -> Source:
    """Open images, in this order, as the frames of a source that is named `path`.

    Every header is checked first, so that a damaged image or one of another size is refused before
    any work. A number that the names skip makes the frame before it last longer.
    """
    headers = {file: header for file in files if (header := _read_header(file))}
    usual_size = mode(header.size for header in headers.values()) if headers else (0, 0)
    for file, header in headers.items():
        _check_size(file, header.size, usual_size)
    # An encoder may have saved some frames as grey or opaque, so the fullest sets the format.
    channels = {file: (header.has_colour, header.has_alpha) for file, header in headers.items()}
    fullest = max(channels, key=channels.__getitem__, default=files[0])
    frame = _read_still(fullest)
    edges = np.cumsum([0, *find_frame_steps(files), 1])
    times = FrameTimes(NOMINAL_RATE, 1 / NOMINAL_RATE, edges)
    profiles, display = _merge_displays(files, frame.format)
    is_tiff = _is_tiff(fullest)
    info = VideoInfo(
        frame.size,
        frame.format,
        times.rate,
        len(files),
        constant_rate=times.constant_rate,
        has_timestamps=False,
        calibration=tiff_reader.read_tiff_calibration(fullest, is_still=True) if is_tiff else None,
        measured=True,
        display=display,
    )
    info = _add_plate_header(info, files)
    container = "folder" if path.is_dir() else "image" if path.exists() else "sequence"
    facts: dict[str, object] = {"container": container, "codec": fullest.suffix.lower()[1:]}
    if first_number is not None:
        facts["first_frame"] = first_number
    read = partial(_read_frames, files, profiles, info, times)
    source = Source(path, info, read, facts, seek=read, get_time=times.get_time)
    return tiff_reader.apply_nodata_tag(source, fullest) if is_tiff else source


def _add_plate_header(info: VideoInfo, files: Sequence[Path]) -> VideoInfo:
    """Add what the headers of EXR or DPX files say. One EXR of full floats counts for all."""
    if not (first := plates.read_plate_codec(files[0])):
        return info
    others = map(plates.read_plate_codec, files) if first.profile == "half" else ()
    codec = next((each for each in others if each and each.profile == "float"), first)
    fmt = info.format
    if codec.chromaticities:
        fmt = replace(fmt, primaries=plates.find_primaries(codec.chromaticities) or UNSPECIFIED)
    if fmt.transfer == LINEAR and fmt.dtype.kind != "f":  # a DPX's way of saying "not log"
        fmt = replace(fmt, transfer=UNSPECIFIED)
    display = replace(info.display, dropped=info.display.dropped | codec.dropped)
    return replace(info, format=fmt, codec=codec, pixel_aspect=codec.pixel_aspect, display=display)


def damaged_image_error(path: Path) -> InputError:
    """Return the error to raise for an image that cannot be decoded."""
    return InputError(f"{path} is truncated, damaged or not an image")


def _read_header(file: Path) -> _ImageHeader | None:
    """Read and verify an image's header, or return None if only decoding can tell its size."""
    if file.suffix.lower() not in (".png", ".jpg", ".jpeg", ".bmp", ".webp"):
        return None
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
            exif = Image.Exif()
            exif.load(image.info.get("exif", b""))
            width, height = image.size
            size = (height, width) if exif.get(ExifTags.Base.Orientation, 1) > 4 else image.size
            has_colour = Image.getmodebase(image.mode) != "L"
            header = _ImageHeader(size, has_colour, image.has_transparency_data)
            image.verify()
    except (UnidentifiedImageError, Image.DecompressionBombError):
        _read_still(file)  # which raises the precise error, unless FFmpeg can read the image
        return None
    except (OSError, SyntaxError, ValueError) as error:
        raise damaged_image_error(file) from error
    return header


def _check_size(file: Path, size: tuple[int, int], expected: tuple[int, int]) -> None:
    """Raise InputError if an image's size is not that of the others."""
    if size != expected:
        found, others = (f"{width}x{height}" for width, height in (size, expected))
        raise InputError(f"{file} is {found}, but the other images are {others}")


def _merge_displays(
    files: Sequence[Path], fmt: PixelFormat
) -> tuple[list[bytes | None], DisplayMetadata]:
    """Return each image's ICC profile, and display metadata for all, with the widest profile."""
    distinct: dict[DisplayMetadata, DisplayMetadata] = {}  # so that equal profiles are held once
    profiles = []
    for file in files:
        read_display = tiff_reader.read_tiff_display if _is_tiff(file) else read_image_display
        display = read_display(file)
        profiles.append(distinct.setdefault(display, display).icc_profile)
    usable = [
        replace(display, icc_profile=None)  # a grey image's, among colour images
        if fmt.colour != "grey" and icc.get_colour_space(display.icc_profile or b"") == "GRAY"
        else drop_unusable_profile(display, fmt)
        for display in distinct
    ]
    widest = max(  # of equal gamuts, a stated profile wins over none
        (display.icc_profile for display in usable),
        key=lambda profile: (round(icc.measure_gamut(profile), 2), profile is not None),
    )
    dropped = frozenset().union(*(display.dropped for display in usable))
    return profiles, replace(usable[0], icc_profile=widest, dropped=dropped)


def _read_frames(
    files: Sequence[Path],
    profiles: Sequence[bytes | None],
    info: VideoInfo,
    times: FrameTimes,
    note: Note,
    start: Fraction = Fraction(0),
) -> Iterator[TimedFrame]:
    """Yield the frames from the one that shows at `start`, decoding a few ahead on threads."""
    shown = np.searchsorted(times.edges[1:-1], start // times.time_base, "right")
    numbers = range(int(shown), len(files))
    if not times.constant_rate:
        after = files[int(np.argmax(np.diff(times.edges) > 1))].name
        missing = times.edges[-1] - times.count
        note(f"The numbering has gaps, the first after {after}; frames missing: {missing}.")
    with ThreadPoolExecutor(2) as pool:
        futures = (pool.submit(_read_frame, files[n], profiles[n], info, note) for n in numbers)
        pending = deque(islice(futures, _PREFETCH_IMAGES))
        for number in numbers:
            pending.extend(islice(futures, 1))
            yield TimedFrame(pending.popleft().result(), *times.get_timing(number))


def _read_frame(file: Path, profile: bytes | None, info: VideoInfo, note: Note) -> Frame:
    """Decode an image that has this ICC profile, in the pixel format and profile of `info`."""
    frame = _read_still(file)
    _check_size(file, frame.size, info.size)
    fmt = frame.format
    if fmt.depth > info.format.depth or fmt.dtype.kind != info.format.dtype.kind:
        raise InputError(f"{file} holds {fmt.dtype}, but the others {info.format.dtype}")
    if profile and not icc.is_usable(profile, fmt):
        profile = None
    frame = convert(frame, info.format)
    if icc.are_equivalent(profile, info.display.icc_profile):
        return frame
    note("The images have different ICC profiles; all are converted to the widest.")
    return icc.convert_profile(frame, profile, info.display.icc_profile)


def _read_still(path: Path) -> Frame:
    """Decode one image, upright and in its own pixel format."""
    if _is_tiff(path):
        return next(tiff_reader.read_tiff_frames(path, is_still=True))
    data, suffix = _read_bytes(path), path.suffix.lower()
    codec = next((name for sign, name in _CODEC_BY_SIGNATURE.items() if data.startswith(sign)), "")
    try:
        decoder = av.Codec(codec or _CODEC_BY_SUFFIX.get(suffix, suffix[1:]), "r").create("video")
        decoder.options = {"err_detect": "explode", **DECODER_OPTIONS}
        decoder.thread_count = 1
        av_frame = (decoder.decode(av.Packet(data)) or decoder.decode(None))[0]
    except (av.FFmpegError, ValueError, IndexError) as error:
        check_header_size(path, None)
        raise damaged_image_error(path) from error
    if codec == "exr" and plates.is_truncated_exr(data):
        raise damaged_image_error(path)
    check_frame_size((av_frame.width, av_frame.height), path)
    frame = from_av(av_frame)
    if codec == "mjpeg" and frame.format.alpha:  # CMYK comes with an alpha plane that means nothing
        frame = icc.decode_cmyk(data) or convert(frame, replace(frame.format, alpha=False))
    return Orientation.from_av(av_frame).apply(frame)


def _is_tiff(path: Path) -> bool:
    return _read_bytes(path, 4) in TIFF_SIGNATURES


def _read_bytes(path: Path, count: int = -1) -> bytes:
    """Read the start of a file, or by default all of it. Raises InputError if that fails."""
    try:
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def open_animated_webp(path: Path) -> Source:
    """Open an animated WebP, decoding it once for its delays and to see whether it uses alpha."""
    check_header_size(path, ("WEBP",))
    delays_ms, has_alpha = [], False
    for rgba, delay_ms in _decode_webp(path):
        delays_ms.append(delay_ms)
        has_alpha = has_alpha or bool(rgba[..., 3].min() < 255)
    times = FrameTimes.fit(np.cumsum([0, *delays_ms[:-1]]), delays_ms[-1], Fraction(1, 1000))
    last = Frame.from_array(rgba[..., :3])
    fmt = replace(last.format, alpha=has_alpha)

    def read_frames(note: Note) -> Iterator[TimedFrame]:
        for number, (rgba, _) in enumerate(_decode_webp(path)):
            planes = Frame.from_array(rgba).planes[: 4 if has_alpha else 3]
            yield TimedFrame(Frame(planes, fmt), *times.get_timing(number))

    info = VideoInfo(last.size, fmt, times.rate, times.count, times.constant_rate)
    display = drop_unusable_profile(read_image_display(path), fmt)
    facts = {"container": "webp", "codec": "webp", "duration": float(times.duration)}
    return Source(path, replace(info, jitter=times.jitter, display=display), read_frames, facts)


def _decode_webp(path: Path) -> Iterator[tuple[np.typing.NDArray[np.uint8], int]]:
    """Yield each frame as (H, W, 4) RGBA, with its delay in milliseconds."""
    try:
        with Image.open(path) as animation:
            for image in ImageSequence.Iterator(animation):
                rgba = np.asarray(image.convert("RGBA"))  # loading it sets its duration
                yield rgba, image.info["duration"] or _DEFAULT_WEBP_DELAY_MS
    except (OSError, EOFError) as error:
        raise InputError(f"{path} is truncated or damaged") from error
