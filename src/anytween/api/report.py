"""The list of every output frame as real or made."""

import csv
import json
from collections.abc import Callable, Generator, Iterable
from fractions import Fraction
from pathlib import Path

from anytween.timeline import Shown

COLUMNS = ("frame", "time", "kind", "model")


def reported(
    frames: Iterable[Shown], path: Path, label: Callable[[Fraction], str | float] | None
) -> Generator[Shown, None, None]:
    """Pass the frames on, writing a row for each: JSON if `path` ends in .json, else CSV."""
    as_json = path.suffix.lower() == ".json"
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        if not as_json:
            table.writerow(COLUMNS)
        for number, shown in enumerate(frames):
            time = label(shown.time) if label else round(float(shown.time), 6)
            row = number, time, "made" if shown.made_by else "real", shown.made_by
            if as_json:
                file.write(
                    (",\n" if number else "[\n") + json.dumps(dict(zip(COLUMNS, row, strict=True)))
                )
            else:
                table.writerow(row)
            yield shown
        if as_json:
            file.write("\n]\n")
