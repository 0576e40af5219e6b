"""Telling what kind of footage a path is, by its content before its name."""

import struct
from pathlib import Path

from anytween.errors import InputError
from anytween.files import is_image_name
from anytween.media.image_reader import open_animated_webp, open_folder, open_images
from anytween.media.source import Source
from anytween.media.stack_reader import TIFF_HEADS, open_npy, open_tiff
from anytween.media.video_reader import open_movie
from anytween.media.y4m import PIPE, open_pipe


def open_source(path: Path) -> Source:
    """Open a video, an animation, a folder of images, a stack, a still or standard input."""
    try:
        if path == PIPE:
            return open_pipe()
        return open_folder(path) if path.is_dir() else _open_file(path)
    except FileNotFoundError as error:
        raise InputError(f"{path} was not found") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def _open_file(path: Path) -> Source:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file; save the video to one first")
    with path.open("rb") as file:
        head = file.read(32)
    if not head:
        raise InputError(f"{path} is empty")
    if head.startswith(b"\x93NUMPY"):
        return open_npy(path)
    if head.startswith(TIFF_HEADS):
        return open_tiff(path)
    if head[8:16] == b"WEBPVP8X" and int.from_bytes(head[20:21]) & 2:
        return open_animated_webp(path)
    if head.startswith(b"\x89PNG"):
        still = not _is_animated_png(path)
    else:
        still = is_image_name(path) and not head.startswith(b"GIF8")
    return open_images(path, [path]) if still else open_movie(path)


def _is_animated_png(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(8)
        while len(header := file.read(8)) == 8:
            length, name = struct.unpack(">I4s", header)
            if name in (b"acTL", b"IDAT"):
                return bool(name == b"acTL")
            file.seek(length + 4, 1)
    return False
