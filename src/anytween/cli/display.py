"""What the command line shows. Results go to standard output, and all else to standard error."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from rich import progress as bars
from rich.console import Console

from anytween import Result
from anytween.jobs.listing import ranges
from anytween.timeline import WARNING, Progress


def say(text: str, stderr: bool = False) -> None:
    """One line, as plain text whatever a file's name holds."""
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    Console(stderr=stderr, soft_wrap=True).out(line, highlight=False)


def complain(message: str) -> None:
    say(f"anytween: {message}", stderr=True)


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}", stderr=True)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    console = Console(stderr=True)
    with bars.Progress(
        "{task.description}",
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        "left",
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("Starting", total=None)

        def update(stage: str, done: int, total: int) -> None:
            if total == WARNING:
                show_notes([stage])
                return
            if stage != bar.tasks[0].description:
                bar.reset(task, description=stage)
            bar.update(task, completed=done, total=total)

        yield update


def closing_line(result: Result) -> None:
    show_notes(result.notes)
    say(
        f"Wrote {result.path}: {result.frames:,} frames, {result.made:,} of them new,"
        f" {result.size[0]}x{result.size[1]} at {_rate(result.rate)}, {result.duration:.2f} s."
    )


def inspection(facts: Mapping[str, Any]) -> None:
    pace = "no clock"
    if facts["rate"]:
        pace = f"{facts['duration']:.2f} s, {_rate(Fraction(facts['rate']))}"
        pace += "" if facts["steady"] else ", varying"
    colour = [facts["colour"], facts["chroma"], f"{facts['depth']}-bit", facts["alpha"] and "alpha"]
    colour += [facts["matrix"], facts["transfer"] != facts["matrix"] and facts["transfer"]]
    kinds = sorted({entry["kind"] for entry in facts["damaged"]})
    damaged = {kind: [e["frame"] for e in facts["damaged"] if e["kind"] == kind] for kind in kinds}
    rows = {
        "Format": ", ".join(filter(None, (facts.get("container"), facts.get("codec")))),
        "Picture": f"{facts['width']}x{facts['height']}, {', '.join(filter(None, colour))}",
        "Length": f"{facts['frames']:,} frames, {pace}",
        "Tracks": ", ".join(
            track["kind"] + (f" ({track['codec']})" if track["codec"] else "")
            for track in facts["tracks"]
        ),
        "Cuts": ",".join(map(str, facts["cuts"])),
        "Stalls": _ranges(facts["stalls"]),
        "Dropped": ", ".join(
            f"{gap['count']} after frame {gap['after']}" for gap in facts["dropped"]
        ),
        "Damaged": "; ".join(f"{_ranges(frames)} ({kind})" for kind, frames in damaged.items()),
    }
    for name, text in rows.items():
        say(f"{name + ':':9}{text or 'none'}")
    show_notes(facts["notes"])


def _ranges(frames: Iterable[int]) -> str:
    return ",".join(ranges(frames))


def _rate(rate: Fraction) -> str:
    return f"{float(rate):.5g} fps" if rate >= 1 else f"one frame in {float(1 / rate):.7g} s"
