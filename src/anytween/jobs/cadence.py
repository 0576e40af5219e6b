"""Reading a source as one frame for each real moment."""

from anytween.analysis.faults import RepeatsMode
from anytween.jobs.stream import VideoStream
from anytween.media import Source
from anytween.progress import Note


def read_moments(source: Source, repeats: RepeatsMode, note: Note) -> VideoStream:
    """Return the source's frames, with an empty edit list."""
    return VideoStream.from_source(source, note)


def describe_cadence(source: Source) -> dict[str, object]:
    """Return the entries of `inspect` on interlacing and cadence."""
    return {}
