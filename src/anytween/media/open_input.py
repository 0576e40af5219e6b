"""Opening any input: the reader is chosen by the file's first bytes, and then by its suffix.

The readers of images and stacks are imported on use, so that a video needs no Pillow or tifffile.
"""

from pathlib import Path

from anytween.errors import InputError
from anytween.files import is_image_name
from anytween.media.display_metadata import has_png_chunk
from anytween.media.source import TIFF_SIGNATURES, Source
from anytween.media.video_reader import open_video
from anytween.media.y4m import PIPE, open_stdin

_WEBP_ANIMATION_FLAG = 2  # in the first byte of the VP8X chunk


def open_source(path: Path) -> Source:
    """Open a video, an animation, a folder of images, a stack, a still or standard input.

    Raises InputError if it is missing, unreadable or none of these.
    """
    try:
        if path == PIPE:
            return open_stdin()
        if path.is_dir():
            from anytween.media.image_reader import open_folder

            return open_folder(path)
        return _open_file(path)
    except FileNotFoundError as error:
        raise InputError(f"{path} was not found") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def _open_file(path: Path) -> Source:
    """Open one file with the reader for its format. FFmpeg gets whatever no other claims."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file; save the video to one first")
    with path.open("rb") as file:
        head = file.read(32)
    if not head:
        raise InputError(f"{path} is empty")
    if head.startswith((b"\x93NUMPY", *TIFF_SIGNATURES)):
        from anytween.media.stack_reader import open_npy, open_tiff

        return open_tiff(path) if head.startswith(TIFF_SIGNATURES) else open_npy(path)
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
