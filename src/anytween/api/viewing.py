"""Describing clips to the viewer: what each frame of a result is, and where an input's faults are.

A result shares a clock with its inputs through its edit list, which already says which moment of
which file plays when.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from anytween.api.clip import Clip
from anytween.api.frame_report import POOR_CONFIDENCE, FrameRow
from anytween.api.run_context import RunContext
from anytween.api.save import Output, Result, save_sample
from anytween.jobs.stream import VideoStream
from anytween.media import Source
from anytween.options import SaveOptions
from anytween.progress import Progress
from anytween.timeline import iter_output_ranges
from anytween.viewer import ViewerClip


def save_for_viewer(
    clip: Clip, path: Path, progress: Progress | None = None, **options: Any
) -> list[tuple[Result, ViewerClip]]:
    """Save every sample, and return each result with a `ViewerClip` that still lacks its video.

    The clip must be one job on files that were opened with no other, and `path` must be free.
    """
    streams: dict[int, VideoStream] = {}

    def build(run: RunContext) -> VideoStream:
        streams[run.sample] = clip.build(run)
        return streams[run.sample]

    watched, save_options = replace(clip, build=build), SaveOptions.from_keywords(options)
    saved = []
    for sample in range(clip.samples):
        rows: list[FrameRow] = []
        output = Output(path, save_options, on_row=rows.append).for_sample(sample, clip.samples)
        result = save_sample(watched, output, sample, progress)
        saved.append((result, _describe_frames(rows, streams[sample], clip.sources)))
    return saved


def mark_faults(clip: ViewerClip, report: Mapping[str, Any]) -> ViewerClip:
    """Return a clip with the cuts and faults from a report of `Clip.inspect`."""
    dropped = (gap["after"] for gap in report["dropped"])
    damaged = (entry["frame"] for entry in report["damaged"])
    return replace(
        clip, cuts=report["cuts"], faults=sorted({*report["stalls"], *dropped, *damaged})
    )


def _describe_frames(
    rows: Sequence[FrameRow], stream: VideoStream, sources: Sequence[Source]
) -> ViewerClip:
    """Describe the frames of a stream that were written."""
    confidence = [row.confidence for row in rows]
    return ViewerClip(
        kinds=[row.kind for row in rows],
        confidence=confidence,
        doubtful=[n for n, c in enumerate(confidence) if c is not None and c < POOR_CONFIDENCE],
        origins=_find_origins([row.time for row in rows], stream, sources),
    )


def _find_origins(
    times: Sequence[Fraction], stream: VideoStream, sources: Sequence[Source]
) -> list[list[float | None]]:
    """Return for each source its own time at each of a stream's `times`, or None if it has none."""
    origins: list[list[float | None]] = []
    ranges = (each for each in iter_output_ranges(stream.edits) if each[0].source)
    for source, (edit, start, end) in zip(sources, ranges, strict=False):
        # In a bridge, frames with no clock of their own take the other clip's rate.
        is_conformed = len(sources) > 1 and not source.info.has_timestamps
        scale = stream.info.rate / source.info.rate if is_conformed else 1
        origins.append(
            [
                round(float(edit.to_source(time - start) * scale), 6)
                if start <= time and (end is None or time < end)
                else None
                for time in times
            ]
        )
    return origins
