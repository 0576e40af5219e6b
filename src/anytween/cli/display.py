"""What the command line prints. Results go to standard output, and all else to standard error."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anytween import AnytweenError, Result
from anytween.distributed import Cluster
from anytween.media import PIPE
from anytween.progress import TOTAL_UNKNOWN, TOTAL_WARNING, Progress
from anytween.timeline import format_ranges

if TYPE_CHECKING:
    from anytween import Outcome

_TERMINAL_OVERRIDES = "TTY_COMPATIBLE", "FORCE_COLOR"  # variables that make Rich draw anywhere


def print_line(text: str, stderr: bool = False) -> None:
    """Print one line, with control characters (as in a file's name) escaped."""
    line = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    # In one write, so that processes do not mix their lines. A progress bar puts it above itself.
    if file := sys.stderr if stderr else sys.stdout:  # either may have been closed
        print(f"{line}\n", end="", file=file, flush=True)


def print_error(message: str) -> None:
    """Print an error's line."""
    print_line(f"anytween: {message}", stderr=True)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print_line(f"Note: {note}", stderr=True)


def is_idle_rank() -> bool:
    """Whether this is one of torchrun's extra processes, for which a single job has no work."""
    cluster = Cluster.from_torchrun()
    if cluster.world_size > 1 and cluster.rank == 0:
        print_notes(["Only batches and eval are divided, so one process does this."])
    return cluster.rank > 0


@contextmanager
def rank_zero_only() -> Iterator[bool]:
    """Wrap work that torchrun's processes share, so that only rank 0 reports its errors.

    It yields whether this process is rank 0.
    """
    is_main = Cluster.from_torchrun().rank == 0
    try:
        yield is_main
    except AnytweenError:
        if is_main:
            raise


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Show a progress bar on a terminal, and yield the callback that moves it."""
    if not (os.isatty(2) or any(map(os.getenv, _TERMINAL_OVERRIDES))):
        yield lambda stage, done, total: print_notes([stage] if total == TOTAL_WARNING else [])
        return
    from rich import progress as bars  # slow to import, and of no use to a script or a log
    from rich.console import Console

    console = Console(stderr=True, soft_wrap=True)
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        "left",
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=os.isatty(1),  # above the bar, but never away from a file or a pipe
        disable=not console.is_terminal or Cluster.from_torchrun().rank > 0,
    ) as bar:
        task = bar.add_task("Starting", total=None)

        def update(stage: str, done: int, total: int) -> None:
            if total == TOTAL_WARNING:
                print_notes([stage])
                return
            if stage != bar.tasks[0].description:
                bar.reset(task, description=stage)
                bar.tasks[0].total = None
            bar.update(task, completed=done, total=None if total == TOTAL_UNKNOWN else total)

        yield update


def print_results(samples: Iterable[Result], named: bool = False) -> None:
    """Print each sample's notes, and then a line on what was written.

    A note that several share is printed once. `named` puts the output's path before each.
    """
    printed: set[str] = set()
    for result in samples:
        prefix, piped = f"{result.path}: " if named else "", result.path == PIPE
        print_notes(prefix + note for note in result.notes if note not in printed)
        printed.update(result.notes)
        timing = f" at {_format_rate(result.rate)}, {result.duration:.2f} s"
        print_line(
            f"Wrote {'standard output' if piped else result.path}: {result.frames:,} frames,"
            f" {result.made:,} of them new, {result.size[0]}x{result.size[1]}"
            f"{timing if result.clocked else ''}.",
            stderr=piped,
        )


def print_outcome(outcome: "Outcome") -> None:
    """Print what came of one input of a batch."""
    if outcome.error:
        print_failure(outcome.source, outcome.error)
    elif outcome.skipped:
        print_line(f"Skipped {outcome.source}: {outcome.skipped}.")
    else:
        print_results(outcome.results, named=True)


def print_failure(source: Path, error: AnytweenError) -> None:
    """Print an input's error, with the input's name unless the message starts with it."""
    print_error(str(error) if str(error).startswith(f"{source} ") else f"{source}: {error}")


def print_summary(outcomes: Sequence["Outcome"]) -> None:
    """Print how many of a batch's inputs were done, skipped and failed."""
    skipped = sum(each.skipped is not None for each in outcomes)
    failed = sum(each.error is not None for each in outcomes)
    print_line(
        f"{len(outcomes) - skipped - failed:,} done, {skipped:,} skipped, {failed:,} failed."
    )


def print_inspection(facts: Mapping[str, Any], headed: bool) -> None:
    """Print what `Clip.inspect` found, as labelled rows. `headed` adds the file's name."""
    timing = "no clock"
    if facts["rate"]:
        timing = f"{facts['duration']:.2f} s, {_format_rate(Fraction(facts['rate']))}"
        timing += "" if facts["steady"] else ", varying"
    colour = [facts["colour"], facts["chroma"], f"{facts['depth']}-bit", facts["alpha"] and "alpha"]
    colour += [facts["matrix"], facts["transfer"] != facts["matrix"] and facts["transfer"]]
    orientation = [facts["rotation"] and f"shown rotated {facts['rotation']} degrees clockwise"]
    orientation += [facts["mirrored"] and "mirrored"]
    kinds = sorted({entry["kind"] for entry in facts["damaged"]})
    damaged = {kind: [e["frame"] for e in facts["damaged"] if e["kind"] == kind] for kind in kinds}
    picture = [f"{facts['width']}x{facts['height']}", *colour, *orientation]
    rows = {"File": facts["path"]} if headed else {}
    rows |= {
        "Format": ", ".join(filter(None, (_name_container(facts), facts.get("codec")))),
        "Picture": ", ".join(filter(None, picture)),
        **_describe_values(facts),
        "Length": f"{facts['frames']:,} frames, {timing}",
        **({"Cadence": facts["cadence"]} if facts.get("cadence") else {}),
        "Tracks": ", ".join(
            track["kind"] + (f" ({track['codec']})" if track["codec"] else "")
            for track in facts["tracks"]
        ),
        "Cuts": ",".join(map(str, facts["cuts"])),
        "Stalls": _join_ranges(facts["stalls"]),
        "Dropped": ", ".join(
            f"{gap['count']} after frame {gap['after']}" for gap in facts["dropped"]
        ),
        "Damaged": "; ".join(
            f"{_join_ranges(frames)} ({kind})" for kind, frames in damaged.items()
        ),
    }
    for name, text in rows.items():
        print_line(f"{name + ':':9}{text or 'none'}")
    print_notes(facts["notes"])


def _describe_values(facts: Mapping[str, Any]) -> dict[str, str]:
    """Return the row on the variable, unit, axes and fill value of measurements, if they are."""
    if "units" not in facts:
        return {}
    parts = [facts.get("variable"), facts["units"], facts.get("axes") and f"axes {facts['axes']}"]
    parts += [facts["nodata"] is not None and f"no data at {facts['nodata']:g}"]
    text = ", ".join(filter(None, parts))
    return {"Values": text} if text else {}


def _name_container(facts: Mapping[str, Any]) -> str | None:
    """Name the container. FFmpeg has one name for a family, such as mov, so the suffix decides."""
    family, suffix = facts.get("container"), Path(facts["path"]).suffix.lower()[1:]
    members = {"mov": ("mp4", "m4v", "3gp", "avif"), "matroska": ("webm",)}
    return suffix if suffix in members.get(family or "", ()) else family


def _join_ranges(frames: Iterable[int]) -> str:
    return ",".join(format_ranges(frames))


def _format_rate(rate: Fraction) -> str:
    """Write a frame rate for people, such as "29.97 fps" or "one frame in 300 s"."""
    return f"{float(rate):.5g} fps" if rate >= 1 else f"one frame in {float(1 / rate):.7g} s"
