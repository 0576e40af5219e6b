"""The list of every output frame as real, made or held."""

import csv
import json
from collections.abc import Callable, Generator, Iterable
from fractions import Fraction
from pathlib import Path

from anytween.jobs.requests import HOLD
from anytween.media import Timed
from anytween.timeline import Shown

COLUMNS = ("frame", "time", "kind", "model")


def kind_of(shown: Shown) -> str:
    """Whether a frame is "real", "made" by a model, or "held": a copy of its neighbour."""
    if shown.made_by is None:
        return "real"
    return "held" if shown.made_by == HOLD else "made"


def reported(
    frames: Iterable[Timed], path: Path, label: Callable[[Fraction], str | float] | None
) -> Generator[Timed, None, None]:
    """Pass the frames on, writing a row for each: JSON if `path` ends in .json, else CSV."""
    as_json = path.suffix.lower() == ".json"
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        if not as_json:
            table.writerow(COLUMNS)
        for number, (shown, start, duration) in enumerate(frames):
            time = label(shown.time) if label else round(float(start), 6)
            row = number, time, kind_of(shown), shown.made_by
            if as_json:
                file.write(
                    (",\n" if number else "[\n") + json.dumps(dict(zip(COLUMNS, row, strict=True)))
                )
            else:
                table.writerow(row)
            yield shown, start, duration
        if as_json:
            file.write("\n]\n")
