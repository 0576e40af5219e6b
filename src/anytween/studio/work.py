"""The two things that take time: looking at a clip, and making one.

Each yields a fuller card as it learns more. Files are written in the temporary folder, and move to
`folder` when they are whole.
"""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import anytween
from anytween.jobs.listing import listed
from anytween.studio.order import Order, Upload
from anytween.studio.preview import Preview, preview
from anytween.timeline import Progress


@dataclass(frozen=True)
class Card:
    """What the page says about one clip."""

    name: str
    facts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    preview: Preview | None = None
    download: Path | None = None
    command: str = ""


def look(upload: Upload, folder: Path, progress: Progress) -> Iterator[Card]:
    card = Card(upload.name, preview=_preview(upload.path, folder, progress))
    yield card
    found = anytween.open(upload.path).inspect(progress)
    pace = _pace(Fraction(found["rate"]), found["duration"]) if found["rate"] else []
    facts = [f"{found['width']}x{found['height']}", _frames(found["frames"]), *pace]
    facts += [] if found["steady"] else ["varying rate"]
    facts += [found.get("codec") or found["container"], f"{found['depth']}-bit {found['colour']}"]
    facts += dict.fromkeys(track["kind"] for track in found["tracks"])
    yield replace(card, facts=tuple(facts), notes=(*_faults(found), *found["notes"]))


def make(order: Order, folder: Path, progress: Progress) -> Iterator[Card]:
    clip = order.clip()
    output = order.output(clip, Path(tempfile.gettempdir()))
    card = Card(output.name, command=order.command(output))
    yield card
    result = clip.save(output, lossless="lossless" in order.options, progress=progress)
    path = output.rename(folder / output.name)
    facts = ["{}x{}".format(*result.size), f"{_frames(result.frames)}, {result.made:,} new"]
    facts += _pace(result.rate, result.duration) if result.clocked else []
    card = replace(card, facts=tuple(facts), notes=tuple(result.notes), download=path)
    yield card
    yield replace(card, preview=_preview(path, folder, progress))


def _preview(path: Path, folder: Path, progress: Progress) -> Preview:
    spare = Path(tempfile.gettempdir(), "preview.mp4")
    shown = preview(path, spare, progress)
    return replace(shown, path=spare.rename(folder / spare.name)) if shown.path == spare else shown


def _faults(found: Mapping[str, Any]) -> list[str]:
    faults = {
        "Cuts at": found["cuts"],
        "Stalls at": found["stalls"],
        "Frames dropped after": [gap["after"] for gap in found["dropped"]],
        "Damage at": [entry["frame"] for entry in found["damaged"]],
    }
    sentences = [f"{kind} {listed(frames)}." for kind, frames in faults.items() if frames]
    return sentences or ["No cuts, stalls, dropped or damaged frames."]


def _frames(count: int) -> str:
    return "1 frame" if count == 1 else f"{count:,} frames"


def _pace(rate: Fraction, seconds: float) -> list[str]:
    return [f"{float(rate):.5g} fps", f"{seconds:.2f} s"]
