"""Describing clips to the viewer: what each frame of a result is, and where an input's faults are.

A result shares a clock with its inputs through its edit list, which already says which moment of
which file plays when.
"""

import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

from anytween.api.clip import Clip
from anytween.api.frame_report import POOR_CONFIDENCE
from anytween.api.run_context import RunContext
from anytween.api.save import Result
from anytween.jobs.stream import VideoStream
from anytween.media import Source
from anytween.progress import Progress
from anytween.timeline import TimedFrame, iter_output_ranges
from anytween.viewer import ViewerClip


@dataclass
class _Recording:
    """A sample's stream, and the times of the frames that have been read from it."""

    stream: VideoStream
    times: set[Fraction] = field(default_factory=set)

    def watch(self) -> VideoStream:
        """Return the stream, such that reading it fills `times` in."""

        def record(frames: Iterable[TimedFrame]) -> Iterator[TimedFrame]:
            for timed in frames:
                self.times.add(timed.time)
                yield timed

        stream = self.stream
        seek = (lambda time: record(stream.read_from(time))) if stream.seek else None
        return replace(stream, frames=lambda: record(stream.frames()), seek=seek)


def save_with_tracks(
    clip: Clip, path: Path, progress: Progress | None = None, **options: Any
) -> list[tuple[Result, ViewerClip]]:
    """Do as `Clip.save_all`, and return each result with a track that still lacks its video.

    The clip must be one job on files that were opened with no other.
    """
    recordings: dict[int, _Recording] = {}

    def build(run: RunContext) -> VideoStream:
        recordings[run.sample] = _Recording(clip.build(run))
        return recordings[run.sample].watch()

    with tempfile.TemporaryDirectory() as folder:
        results = replace(clip, build=build).save_all(
            path, progress=progress, report=Path(folder, "frames.json"), **options
        )
        reports = [json.loads(file.read_bytes()) for file in sorted(Path(folder).glob("*.json"))]
    return [
        (result, _build_track(rows, recordings[sample], clip))
        for sample, (result, rows) in enumerate(zip(results, reports, strict=True))
    ]


def mark_faults(track: ViewerClip, report: Mapping[str, Any]) -> ViewerClip:
    """Return a track with the cuts and faults from a report of `Clip.inspect`."""
    dropped = (gap["after"] for gap in report["dropped"])
    damaged = (entry["frame"] for entry in report["damaged"])
    return replace(
        track, cuts=report["cuts"], faults=sorted({*report["stalls"], *dropped, *damaged})
    )


def _build_track(
    rows: Sequence[Mapping[str, Any]], recording: _Recording, clip: Clip
) -> ViewerClip:
    """Describe the frames that were written, given the rows of their report."""
    times = sorted(recording.times)
    if len(times) != len(rows):  # a GIF or a WebP has left out what it cannot play
        scale = times[-1] / max(len(rows) - 1, 1)  # a dataset's report has dates, and no seconds
        times = [n * scale if clip.times else Fraction(row["time"]) for n, row in enumerate(rows)]
    confidence = [row["confidence"] for row in rows]
    return ViewerClip(
        kinds=[row["kind"] for row in rows],
        confidence=confidence,
        doubtful=[n for n, c in enumerate(confidence) if c is not None and c < POOR_CONFIDENCE],
        origins=_find_origins(times, recording.stream, clip.sources),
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
