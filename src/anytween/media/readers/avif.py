"""An AVIF's alpha, which FFmpeg gives as a grey stream beside the colours."""

from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import av

from anytween.conversion import convert
from anytween.errors import InputError
from anytween.frame import Format, Frame
from anytween.limits import DECODER_LIMIT
from anytween.media.demuxing import open_container, packets
from anytween.media.pixels import from_av


def find_alpha_stream(colours: av.VideoStream) -> int | None:
    """The index of the grey stream that follows `colours` and has the same size and length."""
    for stream in colours.container.streams.video:
        if stream.index <= colours.index or not stream.codec_context or not stream.format:
            continue
        shapes = {(one.width, one.height, one.frames) for one in (stream, colours)}
        if len(shapes) == 1 and stream.format.name.startswith("gray"):
            return stream.index
    return None


def decode_alpha(path: Path, index: int | None) -> Generator[Frame, None, None]:
    """The frames of the alpha stream, if there is one."""
    if index is None:
        return
    with open_container(path) as container:
        stream = next(one for one in container.streams.video if one.index == index)
        decoder = stream.codec_context
        decoder.options = dict(DECODER_LIMIT)
        try:
            for packet in packets(container, stream):
                yield from map(from_av, decoder.decode(packet))
            yield from map(from_av, decoder.decode(None))
        except av.FFmpegError as error:
            raise InputError(f"{path} is damaged: its alpha cannot be decoded") from error


def attach_alpha(frame: Frame, alpha: Frame | None, path: Path) -> Frame:
    """The frame, with a frame of the alpha stream as its last plane."""
    if alpha is None:
        raise InputError(f"{path} is truncated or damaged: its alpha ends before its colours")
    form = frame.format
    plane = convert(alpha, Format("grey", form.dtype, form.depth), frame.size).planes[0]
    return Frame((*frame.planes, plane), replace(form, alpha=True))
