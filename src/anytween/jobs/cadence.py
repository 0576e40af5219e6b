"""Reading a source as one frame for each real moment, at its true time.

A file may hold more moments than frames, as interlaced video does, or fewer, as film with pulldown
or regular repeats does. The stages are:

1. `analysis.fields` decides what each frame's fields are, and `media.deinterlace` makes whole
   pictures of them. Pulldown comes out as film with one frame in five repeated.
2. `analysis.cadence` finds the repeats, and `_even_out` drops them and retimes the rest.

Each decision rests on a few frames around it, so a file may mix film and video. The stream keeps
the file's nominal rate, and only its frames' own times show what was found.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import islice

from anytween.analysis import cadence, fields
from anytween.analysis.cadence import Beat, find_beats
from anytween.analysis.faults import RepeatsMode
from anytween.analysis.fields import plan_fields
from anytween.errors import format_option
from anytween.interlacing import FieldOrder
from anytween.jobs.stream import VideoStream
from anytween.media import Source
from anytween.media.deinterlace import Planned, make_pictures
from anytween.media.pixels import MIN_DEINTERLACED_SIDE_PIXELS
from anytween.progress import Note
from anytween.timeline import TimedFrame

# Read before a seek's time, since a decision may rest on so many earlier frames.
LEAD_IN_FRAMES = fields.LOOK_BEHIND_FRAMES + cadence.LOOK_BEHIND_FRAMES + 2
MIN_NOTED_FRAMES = 10  # of a cadence; one may be mistaken for another over fewer
SAMPLES, SAMPLE_FRAMES = 5, 60  # what `describe_cadence` looks at, in a long file

_ORDER_NAMES = {"tff": "top field first", "bff": "bottom field first"}


@dataclass(frozen=True)
class Finding:
    """A way in which a file holds its moments.

    Attributes:
        text: Completes "The video is ...".
        rate: The moments in a second, if there are more or fewer than frames.
        order: The field order, if it is interlaced.
    """

    text: str
    rate: Fraction | None = None
    order: FieldOrder | None = None


@dataclass
class Findings:
    """Counts the frames of each finding, and tells the user of each once."""

    note: Note
    counts: Counter[Finding] = field(default_factory=Counter)
    matched: FieldOrder | None = None  # the order, once fields of two frames have been woven

    def add(self, finding: Finding, outcome: str, min_frames: int = 1) -> None:
        """Count a frame, and at `min_frames` tell the user. `outcome` is what is done about it."""
        self.counts[finding] += 1
        if self.counts[finding] == min_frames:
            self.note(f"The video is {finding.text}, so {outcome}.")


def read_moments(source: Source, repeats: RepeatsMode, note: Note) -> VideoStream:
    """Return the source's real moments, with an empty edit list. Measurements are left as they are.

    With `repeats` at "keep", only frames that are flagged as interlaced change, and no repeat goes.
    """
    stream = VideoStream.from_source(source, note)
    if source.info.measured:
        return stream

    def read(start: Fraction = Fraction(0)) -> Iterator[TimedFrame]:
        first = _find_lead_in(source, start) if start > 0 else Fraction(0)
        moments = _iter_moments(source, first, repeats, Findings(note))
        return (timed for timed in moments if timed.time + timed.duration > start)

    return replace(stream, frames=read, seek=read if source.seek else None)


def describe_cadence(source: Source) -> dict[str, object]:
    """Return the entries of `inspect` on interlacing and cadence, from samples of a long file.

    A pipe cannot be read again, so only its header counts.
    """
    info, findings = source.info, Findings(lambda sentence: None)
    flag = source.facts.get("field_order")
    if not (info.measured or source.spool):
        samples = SAMPLES if source.seek and info.count > 2 * SAMPLES * SAMPLE_FRAMES else 1
        for index in range(samples):
            first = source.get_time(index * info.count // samples) if source.get_time else 0
            moments = _iter_moments(source, Fraction(first), "auto", findings)
            for _ in islice(moments, SAMPLES * SAMPLE_FRAMES // samples):
                pass
    total = findings.counts.total()
    found = [finding for finding, count in findings.counts.most_common() if count > total / 10]
    order = next((finding.order for finding in found if finding.order), flag)
    if flag and not found:
        is_unread = source.spool or not _has_fields(source)
        found = [Finding("flagged as interlaced" + ("" if is_unread else ", but progressive"))]
    return {
        "interlaced": bool(order),
        "field_order": order,
        "cadence": "; ".join(finding.text for finding in found) or None,
        "true_rate": str(found[0].rate) if found and found[0].rate else None,
    }


def _find_lead_in(source: Source, start: Fraction) -> Fraction:
    """Return the time that lies `LEAD_IN_FRAMES` before `start`, however long the frames last."""
    get_time = source.get_time or (lambda number: number / source.info.rate)
    number = bisect_right(range(source.info.count), start, key=get_time) - 1
    return get_time(max(0, number - LEAD_IN_FRAMES))


def _has_fields(source: Source) -> bool:
    """Return whether the source's frames can be read as stored, in a format that bwdif takes."""
    info, fmt = source.info, source.info.format
    if source.stored is None or min(info.size) < MIN_DEINTERLACED_SIDE_PIXELS:
        return False
    if source.facts.get("interlaced"):
        return fmt.dtype.kind == "u" and not (fmt.colour == "grey" and fmt.alpha)
    return fmt.colour == "yuv"


def _iter_moments(
    source: Source, start: Fraction, repeats: RepeatsMode, findings: Findings
) -> Iterator[TimedFrame]:
    """Yield the moments from about `start` seconds on, which must be 0 unless the source seeks."""
    note, rate = findings.note, source.info.rate
    if source.stored and _has_fields(source):
        stored = ((_keep_time(timed), flag) for timed, flag in source.stored(note, start))
        planned = plan_fields(stored, trust_progressive=repeats == "keep")
        frames = make_pictures(_report_fields(planned, rate, findings))
    else:
        frames = map(_keep_time, source.seek(note, start) if source.seek else source.frames(note))
    if repeats != "keep":
        frames = _even_out(_report_beats(find_beats(frames, rate), rate, findings))
    yield from frames
    if findings.matched and not any(finding.order for finding in findings.counts):
        text = "progressive, with fields that are stored in different frames"
        findings.add(Finding(text, None, findings.matched), "they are woven together again")


def _keep_time(timed: TimedFrame) -> TimedFrame:
    """Record when the file shows a frame, by which the cuts that a user names are found again."""
    return replace(timed, stored_time=timed.time)


def _report_fields(
    planned: Iterable[Planned], rate: Fraction, findings: Findings
) -> Iterator[Planned]:
    for timed, plan in planned:
        if plan.action == "split":
            finding = Finding(f"interlaced, {_ORDER_NAMES[plan.order]}", 2 * rate, plan.order)
            findings.add(finding, "each field is used as a frame")
        elif plan.action == "match":
            findings.matched = plan.order
        yield timed, plan


def _report_beats(
    beats: Iterable[tuple[TimedFrame, Beat]], rate: Fraction, findings: Findings
) -> Iterator[tuple[TimedFrame, Beat]]:
    keep = f"; {format_option('repeats', 'keep')} leaves repeats alone"
    for timed, beat in beats:
        if found := beat.cadence:
            name, order = "regular repeats", findings.matched
            if found.is_soft:
                name, order = "soft 3:2 pulldown", None
            elif order:
                name = f"{'3:2 ' if found.slots == 5 else ''}pulldown, {_ORDER_NAMES[order]}"
            text = f"{float(found.rate):.5g} fps stored at {float(rate):.5g} by {name}"
            outcome = f"its original frames are put on an even clock{keep}"
            findings.add(Finding(text, found.rate, order), outcome, MIN_NOTED_FRAMES)
        elif beat.is_repeat:
            finding = Finding("drawn on twos over a moving background")
            findings.add(finding, f"the frames that hold the drawing are made anew{keep}")
        yield timed, beat


def _even_out(beats: Iterable[tuple[TimedFrame, Beat]]) -> Iterator[TimedFrame]:
    """Drop the repeats, and give the other frames their true times. The clip keeps its length.

    Where a cadence changes, a frame may be due no later than the last, which it then replaces.
    """
    pending, end = None, Fraction(0)  # the frame that is held back until its duration is known
    for timed, beat in beats:
        end = timed.time + timed.duration
        if pending and beat.is_repeat:
            continue
        time = max(beat.time, pending.time) if pending else beat.time
        if pending and time > pending.time:
            yield replace(pending, duration=time - pending.time)
        pending = replace(timed, time=time)
    if pending and pending.time < end:
        yield replace(pending, duration=end - pending.time)
