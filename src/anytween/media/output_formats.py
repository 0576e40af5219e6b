"""The registry of output formats, and `write`, which streams frames into any of them.

To add a format, write a function that takes a `WriteRequest`, and give it an entry in
`OUTPUT_FORMATS`, or for patterns in `SEQUENCE_FORMATS`. Batches and the studio take their lists of
suffixes from there.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
from av.codec.codec import UnknownCodecError

from anytween.conversion import HDR_TRANSFERS, is_array_only, is_measured
from anytween.errors import OptionError, OutputError, format_option
from anytween.files import atomic_write, get_suffix
from anytween.hub import SCIENCE_MODULES, require_extra
from anytween.media import (
    animation_writer,
    image_writer,
    matroska_elements,
    mp4_boxes,
    plate_writer,
)
from anytween.media.codec_names import is_editing_codec
from anytween.media.conform import (
    EncodeRuns,
    OutputFormat,
    WriteRequest,
    is_exact,
    make_pixels_square,
)
from anytween.media.encoders import choose_encoder, choose_input_encoder
from anytween.media.input_codec import EDITING_CODECS, should_keep_codec
from anytween.media.mux import note_left_out
from anytween.media.source import Source
from anytween.media.video_writer import write_video
from anytween.media.y4m import PIPE, write_y4m
from anytween.options import SaveOptions
from anytween.patterns import Pattern, find_pattern
from anytween.progress import Note
from anytween.timeline import Edit, TimedFrame, VideoInfo


def _write_tiff(request: WriteRequest) -> None:
    from anytween.media.tiff_writer import write_tiff

    write_tiff(request)


def _write_dataset(request: WriteRequest) -> None:
    require_extra(f"writing {request.fmt.name}", "science", *SCIENCE_MODULES)
    from anytween.media.dataset_writer import write_dataset

    write_dataset(request)


_MP4 = OutputFormat(
    ".mp4",
    write_video,
    muxer="mp4",
    encoders=("libx264", "libx265"),
    lossless_encoders=("libx264", "libx264rgb", "libx265"),
    fallback_encoders=("libvpx-vp9", "libsvtav1", "mpeg4"),
    is_mp4_family=True,
    holds_aspect=True,
    holds_colour_tags=True,
    icc="embed if lossless",
    stereo_modes=mp4_boxes.MP4_STEREO_MODES,
)
_MKV = OutputFormat(
    ".mkv",
    write_video,
    muxer="matroska",
    encoders=("libx264", "libx265", "libvpx-vp9", "ffv1"),
    lossless_encoders=("ffv1", "libx264", "libx264rgb", "libx265"),
    max_fps=1000,
    holds_colour_tags=True,
    stereo_modes=None,
)
_APNG = OutputFormat(".apng", animation_writer.write_apng, holds_colour_tags=True, icc="embed")
_FOLDER = OutputFormat(
    "a folder of images",
    image_writer.write_folder,
    inherited="never",
    has_rate=False,
    has_timestamps=False,
    holds_numbers=True,
    icc="embed",
    has_codecs=True,
)
_STACK = replace(_FOLDER, inherited="always", has_codecs=False)
_PLATES = replace(
    _FOLDER, holds_numbers=False, holds_aspect=True, holds_colour_tags=True, icc="apply"
)
_TIFFS = replace(_STACK, name="a TIFF sequence", writer=image_writer.write_tiffs)
_TIFF = replace(_STACK, name=".tif", writer=_write_tiff, holds_calibration=True)
_NETCDF = replace(_STACK, name=".nc", writer=_write_dataset, holds_dataset=True, icc="drop")

OUTPUT_FORMATS = {
    ".mp4": _MP4,
    ".m4v": replace(_MP4, name=".m4v"),
    ".mov": replace(
        _MP4,
        name=".mov",
        muxer="mov",
        encoders=("libx264", "libx265", "prores_ks"),
        lossless_encoders=("libx264", "png", "libx265"),
        fallback_encoders=(),
    ),
    ".mkv": _MKV,
    ".webm": replace(
        _MKV,
        name=".webm",
        muxer="webm",
        encoders=("libvpx-vp9",),
        lossless_encoders=("libvpx-vp9",),
        fallback_encoders=("libsvtav1", "libvpx"),
        stereo_modes=matroska_elements.WEBM_STEREO_MODES,
    ),
    ".gif": OutputFormat(
        ".gif",
        animation_writer.write_gif,
        max_player_fps=50,  # players lengthen delays under 20 ms
        delay_unit_ms=10,
        max_delay_ms=655_350,
        is_rgb24=True,
    ),
    ".png": replace(_APNG, name=".png", inherited="unless still"),
    ".apng": _APNG,
    ".webp": OutputFormat(
        ".webp",
        animation_writer.write_webp,
        inherited="unless still",
        max_player_fps=90,  # players lengthen delays of 10 ms or less
        delay_unit_ms=1,
        max_delay_ms=2**24 - 1,
        is_rgb24=True,
        icc="embed",
    ),
    ".tif": _TIFF,
    ".tiff": replace(_TIFF, name=".tiff"),
    ".ome.tif": replace(_TIFF, name=".ome.tif"),
    ".ome.tiff": replace(_TIFF, name=".ome.tif"),
    ".nc": _NETCDF,
    ".zarr": replace(_NETCDF, name=".zarr"),
    ".npy": replace(
        _STACK, name=".npy", writer=image_writer.write_npy, holds_colour_tags=True, icc="drop"
    ),
    ".y4m": OutputFormat(
        "y4m",
        write_y4m,
        inherited="never",
        has_timestamps=False,
        holds_aspect=True,
        holds_colour_tags=True,
    ),
    "": _FOLDER,
}
SUFFIXES = tuple(suffix for suffix in OUTPUT_FORMATS if suffix)
SEQUENCE_FORMATS = {  # by a pattern's suffix
    ".exr": replace(_PLATES, name=".exr", writer=plate_writer.write_exr, is_linear=True),
    ".dpx": replace(_PLATES, name=".dpx", writer=plate_writer.write_dpx),
    ".png": replace(
        _STACK, name="a PNG sequence", writer=image_writer.write_pngs, holds_numbers=False
    ),
    ".tif": _TIFFS,
    ".tiff": _TIFFS,
}


class WrittenFrame(NamedTuple):
    """A frame, and when the file shows it, which is not always when it was asked to."""

    timed: TimedFrame
    start: Fraction  # seconds
    duration: Fraction  # seconds


def write(
    path: Path,
    info: VideoInfo,
    frames: Iterable[TimedFrame],
    edits: Sequence[Edit],
    options: SaveOptions,
    note: Note,
    before_rename: Callable[[Path], None] = lambda path: None,
    inputs: Sequence[Path] = (),
    observe: Callable[[Iterator[WrittenFrame]], Iterator[WrittenFrame]] = iter,
    encode_runs: EncodeRuns = WriteRequest.encode_runs,
) -> None:
    """Stream frames to standard output, or to `path`, which appears only once it is complete.

    Whatever can be refused without seeing a frame is refused before the first is asked for.

    Args:
        path: The output or its pattern, whose suffix chooses the format, or `PIPE`.
        info: Describes `frames`.
        frames: At least one frame.
        edits: Where the audio, subtitles and chapters come from.
        options: The codec and quality, and whether to replace an existing output.
        note: Called with a sentence about each thing that the format loses.
        before_rename: Called with the temporary path of the complete output. If it raises, no
            output appears.
        inputs: Whoever may not read these files may not read the output.
        observe: Is given the frames that the file will really have, and must pass them on.
        encode_runs: As in `WriteRequest`.
    """
    request = WriteRequest(path, find_output_format(path, info), info, frames, edits, options, note)
    written = observe(_schedule_frames(request))
    request = replace(request, frames=(each.timed for each in written), encode_runs=encode_runs)
    if path == PIPE:
        try:
            _run_writer(request)
        except BrokenPipeError:  # the reader has had enough, which is no fault
            raise
        except OSError as error:
            raise OutputError(f"cannot write standard output: {error.strerror}") from error
        before_rename(path)
        return
    is_file = get_output_suffix(path) not in ("", ".zarr")
    if path.is_dir() if is_file else path.is_file():
        raise OutputError(f"{path} is a {'folder' if is_file else 'file'}; choose another name")
    with atomic_write(path, options.overwrite, inputs=inputs) as temporary:
        try:
            _run_writer(replace(request, path=temporary))
        except av.FFmpegError as error:
            raise OutputError(f"cannot write {path}: {error.strerror}") from error
        except UnknownCodecError as error:
            raise OutputError(f"cannot write {path}: this FFmpeg has no {error} codec") from error
        if (old := find_pattern(path)) and (new := find_pattern(temporary)):
            _note_removed_frames(old, new, note)
        before_rename(temporary)


def _note_removed_frames(old: Pattern, new: Pattern, note: Note) -> None:
    """Note the frames of an earlier sequence that go without a new one in their place."""
    names = {file.name for file in new.list_files()}
    if stale := [file.name for file in old.list_files() if file.name not in names]:
        note(
            f"Earlier frames beyond the new ones were removed: {len(stale):,}, from {stale[0]} on."
        )


def _run_writer(request: WriteRequest) -> None:
    """Make the checks and notes that writers share, and then call the format's writer."""
    fmt, options, note = request.fmt, request.options, request.note
    image_writer.note_lost_calibration(request.info, fmt, note)
    if options.first_frame is not None and not (fmt is _FOLDER or find_pattern(request.path)):
        option = format_option("first_frame")
        raise OptionError(
            f"{option} is for a folder or a name such as shot.%04d.exr, not {fmt.name}"
        )
    if not fmt.muxer:
        if options.crf is not None or (options.codec and not fmt.has_codecs):
            option = format_option("codec" if options.crf is None else "crf")
            raise OptionError(f"{option} is for .mp4, .mov, .mkv and .webm, not {fmt.name}")
        note_left_out(request.edits, fmt.name, note)
        if request.info.format.transfer in HDR_TRANSFERS and not fmt.is_linear:
            note(f"HDR looks washed out in most viewers of {fmt.name}; .mp4 and .mkv keep it.")
    fmt.writer(request)


def _schedule_frames(request: WriteRequest) -> Iterator[WrittenFrame]:
    """Yield the frames that the file will have, with their times in it. Raise if there are none."""
    fmt, info, frames, grid = request.fmt, request.info, request.frames, None
    if fmt.delay_unit_ms:
        grid = animation_writer.DelayGrid.from_request(request)
        frames = animation_writer.drop_fast_frames(request)
    end, is_empty, is_uneven = Fraction(0), True, False
    for timed in frames:
        start, duration = timed.time, timed.duration
        if grid:
            start, duration = end, Fraction(grid.round_delay_ms(timed), 1000)
        elif fmt.has_rate and not fmt.has_timestamps:
            start, duration = end, 1 / info.rate
        end, is_empty = start + duration, False
        is_uneven |= timed.duration * info.rate != 1
        yield WrittenFrame(timed, start, duration)
    if is_empty:
        raise OutputError("there are no frames to write")
    if (
        is_uneven
        and not (fmt.has_timestamps or fmt.holds_dataset)
        and (fmt.has_rate or info.has_timestamps)
    ):
        advice = "retime makes them even" if fmt.has_rate else "they are in .mkv"
        request.note(f"The uneven frame times are not recorded in {fmt.name}; {advice}.")


def get_output_suffix(path: Path) -> str:
    """Return the suffix that chooses an output's format: lower case, and .y4m for a pipe."""
    if path == PIPE:
        return ".y4m"
    return (path.suffix if find_pattern(path) else get_suffix(path)).lower()


def find_output_format(path: Path, info: VideoInfo) -> OutputFormat:
    """Return the format that `path` names. Raise OutputError if none, or if it cannot hold `info`.

    Measurements have no level that means white, so only formats for arrays take them.
    """
    suffix, pixel_format = get_output_suffix(path), info.format
    formats = SEQUENCE_FORMATS if find_pattern(path) else OUTPUT_FORMATS
    if suffix not in formats:
        if formats is SEQUENCE_FORMATS:
            raise OutputError(f"cannot write a sequence of {suffix}; use {', '.join(formats)}")
        if suffix in SEQUENCE_FORMATS:
            raise OutputError(f"{suffix} holds one frame; number them, as in shot.%04d{suffix}")
        known = ", ".join(SUFFIXES)
        raise OutputError(f"cannot write {suffix}; use {known}, or no suffix for {_FOLDER.name}")
    fmt = formats[suffix]
    if is_measured(pixel_format) and not fmt.holds_numbers:
        has_bands = pixel_format.colour == "bands"
        kind = "bands of measurements" if has_bands else f"{pixel_format.dtype} values"
        raise OutputError(f"{fmt.name} cannot hold {kind}; .tif and .npy can")
    return fmt


def find_written_size(info: VideoInfo, fmt: OutputFormat, options: SaveOptions) -> tuple[int, int]:
    """Return the output's width and height, which are stretched if it holds no pixel aspect."""
    if info.pixel_aspect == 1 or fmt.holds_aspect:
        return info.size
    if fmt.muxer and choose_encoder(info, fmt, options).holds_aspect:
        return info.size
    return make_pixels_square(info, options.lossless).size


def is_for_viewing(info: VideoInfo, fmt: OutputFormat, options: SaveOptions) -> bool:
    """Whether the output gives up the exact values of frames of over 8 bits, to be watched."""
    if options.lossless:
        return False
    if fmt.muxer:
        return not is_exact(info.format, choose_encoder(info, fmt, options).format)
    return fmt.is_rgb24


def is_suffix_inherited(path: Path) -> bool:
    """Whether the default output of this input has the same suffix, whatever the input holds."""
    return OUTPUT_FORMATS.get(get_output_suffix(path), _FOLDER).inherited == "always"


def choose_default_suffix(source: Source, options: SaveOptions | None = None) -> str:
    """Return the input's own suffix if it suits, else one that holds it all; "" for a folder.

    A pattern gives an ending such as ".%04d.exr". ProRes and DNxHR go in MOV, unless from Matroska.
    """
    if options and is_editing_codec(options.codec) and get_output_suffix(source.path) != ".mkv":
        return ".mov"
    if pattern := find_pattern(source.path):
        if get_output_suffix(source.path) in SEQUENCE_FORMATS:
            return pattern.ending
        suffix = ".tif" if is_array_only(source.info.format) else ".png"
        return pattern.ending.removesuffix(source.path.suffix) + suffix
    if source.info.dataset:
        return ".zarr" if source.facts["container"] == "zarr" else ".nc"
    if source.path.is_dir():
        return ""
    info, suffix = source.info, get_output_suffix(source.path)
    inherited = OUTPUT_FORMATS.get(suffix, _FOLDER).inherited
    if inherited == "always" or (inherited == "unless still" and info.count != 1):
        return suffix
    if is_array_only(info.format):
        return ".tif"
    if _belongs_in_mov(info, options or SaveOptions()):
        return ".mov"
    return ".mkv" if info.has_timestamps or info.format.alpha else ".mp4"


def _belongs_in_mov(info: VideoInfo, options: SaveOptions) -> bool:
    """Whether the input's codec is to be kept, and is an editing codec or fits only in MOV."""
    codec = info.codec
    if not codec or not should_keep_codec(info, options):
        return False
    if (options.lossless and not codec.lossless) or not choose_input_encoder(info, "mov"):
        return False
    return codec.name in EDITING_CODECS or not choose_input_encoder(info, "matroska")
