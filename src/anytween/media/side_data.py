"""Reading the side data of a decoded picture. Use this, never `VideoFrame.side_data`.

PyAV takes ownership of the metadata dictionary of every side data entry that it wraps, and FFmpeg
frees it too, which crashes the process. The entry that has a dictionary is the ICC profile, to
which the PNG decoder attaches its name. So PyAV is only shown copies that have no profile.
"""

import io
from fractions import Fraction
from typing import cast

import av
from av.filter import Graph
from PIL import Image


def read_side_data(picture: av.VideoFrame) -> dict[str, bytes]:
    """Every entry but the ICC profile, by PyAV's name for its type."""
    copy = _filter(picture, ("sidedata", "mode=delete:type=ICC_PROFILE"))
    return {entry.type.name: bytes(entry) for entry in copy.side_data.values()}


def read_icc_profile(picture: av.VideoFrame) -> bytes | None:
    """The picture's ICC profile, which FFmpeg hands over inside a PNG of one pixel."""
    if picture.format.is_bayer or picture.format.components[0].bits > 16:
        return None  # raw sensor data and floats have none, and the scaler aborts on some
    pixel = _filter(
        picture,
        ("crop", "1:1:0:0:exact=1"),
        ("setparams", "colorspace=unknown:color_primaries=unknown:color_trc=unknown"),
        ("format", "rgb24"),
    )
    encoder = av.Codec("png", "w").create("video")
    encoder.width = encoder.height = encoder.thread_count = 1
    encoder.pix_fmt, encoder.time_base = "rgb24", Fraction(1)
    png = b"".join(map(bytes, encoder.encode(pixel) + encoder.encode(None)))
    try:
        with Image.open(io.BytesIO(png)) as image:
            return image.info.get("icc_profile")
    except (OSError, ValueError):  # Pillow refuses a profile of over a megabyte
        return None


def _filter(picture: av.VideoFrame, *filters: tuple[str, str]) -> av.VideoFrame:
    """A filtered copy. The picture itself, with its timestamp, stays as it is."""
    graph = Graph()
    source = graph.add(
        "buffer",
        f"video_size={picture.width}x{picture.height}:pix_fmt={picture.format.name}:time_base=1/25",
    )
    graph.link_nodes(source, *(graph.add(*one) for one in filters), graph.add("buffersink"))
    graph.configure()
    graph.push(picture)
    return cast(av.VideoFrame, graph.pull())
