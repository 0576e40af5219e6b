"""Running FFmpeg's filters over a stream of frames."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import chain
from typing import TypeVar, cast

import av
from av.filter import Graph

AnyFrame = TypeVar("AnyFrame", av.VideoFrame, av.AudioFrame)


def run(frames: Iterator[AnyFrame], filters: Sequence[tuple[str, str]]) -> Iterator[AnyFrame]:
    """Pass frames of one format through a chain of filters, each a name and its arguments."""
    first = next(frames, None)
    if first is None:
        return
    graph = Graph()
    if isinstance(first, av.VideoFrame):
        sink = "buffersink"
        source = graph.add(
            "buffer",
            f"video_size={first.width}x{first.height}:pix_fmt={first.format.name}:time_base=1/25"
            f":colorspace={first.colorspace}:range={first.color_range}",
        )
    else:
        sink = "abuffersink"
        source = graph.add_abuffer(
            sample_rate=first.sample_rate,
            format=first.format,
            layout=first.layout,
            time_base=Fraction(1, first.sample_rate),
        )
    graph.link_nodes(source, *(graph.add(*one) for one in filters), graph.add(sink)).configure()
    for frame in chain([first], frames, [None]):
        graph.push(frame)
        while True:
            try:
                yield cast("AnyFrame", graph.pull())
            except (av.BlockingIOError, av.EOFError):
                break
