"""Opening any input: the reader is chosen by the file's first bytes, and then by its suffix.

The other readers are imported on use, so that a video needs no Pillow, tifffile or xarray.
"""

from pathlib import Path

from anytween.errors import InputError
from anytween.files import is_image_name, is_zarr, list_scans
from anytween.hub import SCIENCE_MODULES, require_extra
from anytween.media.display_metadata import has_png_chunk
from anytween.media.source import TIFF_SIGNATURES, Source
from anytween.media.stack_reader import open_npy
from anytween.media.values import interpret, refuse_options
from anytween.media.video_reader import open_video
from anytween.media.y4m import PIPE, open_stdin
from anytween.options import ReadOptions
from anytween.patterns import find_pattern

_WEBP_ANIMATION_FLAG = 2  # in the first byte of the VP8X chunk
_NETCDF_SIGNATURES = b"\x89HDF", b"CDF\1", b"CDF\2", b"CDF\5"


def open_source(path: Path, options: ReadOptions | None = None) -> Source:
    """Open a video, an animation, a folder, a pattern, a stack, a dataset, a still or a pipe.

    Raises InputError if it is missing, unreadable or none of these, and OptionError if it has no
    use for one of the options.
    """
    options = options or ReadOptions()
    try:
        if path == PIPE:
            source = open_stdin()
        elif pattern := find_pattern(path):
            from anytween.media.image_reader import open_pattern

            source = open_pattern(path, pattern)
        else:
            source = _open_folder(path, options) if path.is_dir() else _open_file(path, options)
        if not source.info.dataset:
            refuse_options(source, options, "variable", *([] if source.info.axes else ["axes"]))
        return interpret(source, options)
    except FileNotFoundError as error:
        raise InputError(f"{path} was not found") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def _open_folder(path: Path, options: ReadOptions) -> Source:
    """Open a Zarr store, a folder of NetCDF scans, or a folder of images."""
    if files := [path] if is_zarr(path) else list_scans(path):
        return _open_dataset(path, files, options)
    from anytween.media.image_reader import open_folder

    return open_folder(path)


def _open_dataset(path: Path, files: list[Path], options: ReadOptions) -> Source:
    require_extra(f"reading {path.name}", "science", *SCIENCE_MODULES)
    from anytween.media.dataset_reader import open_dataset

    return open_dataset(path, files, options)


def _open_file(path: Path, options: ReadOptions) -> Source:
    """Open one file with the reader for its format. FFmpeg gets whatever no other claims."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file; save the video to one first")
    with path.open("rb") as file:
        head = file.read(32)
    if not head:
        raise InputError(f"{path} is empty")
    if head.startswith(_NETCDF_SIGNATURES):
        return _open_dataset(path, [path], options)
    if head.startswith(b"\x93NUMPY"):
        return open_npy(path, options.axes)
    if head.startswith(TIFF_SIGNATURES):
        from anytween.media.tiff_reader import open_tiff

        return open_tiff(path, options.axes)
    if head[8:16] == b"WEBPVP8X" and int.from_bytes(head[20:21]) & _WEBP_ANIMATION_FLAG:
        from anytween.media.image_reader import open_animated_webp

        return open_animated_webp(path)
    if head.startswith(b"\x89PNG"):
        is_still = not has_png_chunk(path, b"acTL")  # the animation control chunk
    else:
        is_still = is_image_name(path) and not head.startswith(b"GIF8")
    if is_still:
        from anytween.media.image_reader import open_images

        return open_images(path, [path])
    return open_video(path)
