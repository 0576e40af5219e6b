"""Running FFmpeg's filters over a stream of frames of one format."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import chain
from typing import TypeVar, cast

import av
from av.filter import Graph
from av.filter.context import FilterContext

AnyFrame = TypeVar("AnyFrame", av.VideoFrame, av.AudioFrame)


def run(frames: Iterator[AnyFrame], filters: Sequence[tuple[str, str]]) -> Iterator[AnyFrame]:
    """Pass frames through a chain of filters, each a name and its arguments."""

    def link(graph: Graph, source: FilterContext, sink: FilterContext) -> None:
        graph.link_nodes(source, *(graph.add(*one) for one in filters), sink)

    return _filtered(frames, link)


def paletted(pictures: Iterator[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """Reduce each picture to its own best 255 colours and a clear one."""

    def link(graph: Graph, source: FilterContext, sink: FilterContext) -> None:
        split, choose = graph.add("split"), graph.add("palettegen", "stats_mode=single")
        apply = graph.add("paletteuse", "new=1:dither=bayer:bayer_scale=5")
        graph.link_nodes(source, split, apply, sink)
        split.link_to(choose, 1, 0)
        choose.link_to(apply, 0, 1)

    return _filtered(pictures, link)


def _filtered(
    frames: Iterator[AnyFrame], link: Callable[[Graph, FilterContext, FilterContext], None]
) -> Iterator[AnyFrame]:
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
        link(graph, source, graph.add("buffersink"))
    else:
        source = graph.add_abuffer(
            sample_rate=first.sample_rate,
            format=first.format,
            layout=first.layout,
            time_base=Fraction(1, first.sample_rate),
        )
        link(graph, source, graph.add("abuffersink"))
    graph.configure()
    for index, frame in enumerate(chain([first], frames, [None])):
        if frame is not None:
            frame.pts = index  # the filters need an order; the callers keep the times
        graph.push(frame)
        while True:
            try:
                yield cast("AnyFrame", graph.pull())
            except (av.BlockingIOError, av.EOFError):
                break
