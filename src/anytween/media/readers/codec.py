"""Identifying the codec and profile of an input video."""

from pathlib import Path

import av

from anytween.timeline import InputCodec


def identify_codec(stream: av.VideoStream, path: Path) -> InputCodec:
    """The codec of `stream`, which belongs to the file at `path`."""
    codec = stream.codec
    return InputCodec(codec.canonical_name, stream.profile, codec.lossless and not codec.lossy)
