"""Running FFmpeg's filters over a stream of frames of one format."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain
from typing import TypeVar, cast

import av
from av.filter import Graph

AnyFrame = TypeVar("AnyFrame", av.VideoFrame, av.AudioFrame)


def run(frames: Iterator[AnyFrame], filters: Sequence[tuple[str, str]]) -> Iterator[AnyFrame]:
    """Pass frames through a chain of filters, each a name and its arguments."""
    first = next(frames, None)
    if first is None:
        return
    graph = Graph()
    if isinstance(first, av.VideoFrame):
        source = graph.add(
            "buffer",
            f"video_size={first.width}x{first.height}:pix_fmt={first.format.name}:time_base=1/25"
            f":colorspace={first.colorspace}:range={first.color_range}",
        )
        sink = graph.add("buffersink")
    else:
        source = graph.add_abuffer(
            sample_rate=first.sample_rate,
            format=first.format,
            layout=first.layout,
            time_base=Fraction(1, first.sample_rate),
        )
        sink = graph.add("abuffersink")
    graph.link_nodes(source, *(graph.add(*one) for one in filters), sink).configure()
    for index, frame in enumerate(chain([first], frames, [None])):
        if frame is not None:
            frame.pts = index  # the filters need an order; the callers keep the times
        graph.push(frame)
        while True:
            try:
                yield cast("AnyFrame", graph.pull())
            except (av.BlockingIOError, av.EOFError):
                break
