"""What a text-to-video model is asked to show: our list, or the user's file."""

import codecs
import csv
from importlib.resources import files
from itertools import product
from pathlib import Path

from anytween.errors import InputError

LARGEST = 10_000_000  # bytes
TITLES = 3  # lines that may come before the headings
HEADINGS = ("prompt", "prompts", "caption", "text")


def built_in() -> list[str]:
    return (files(__package__) / "prompts.txt").read_text("utf-8").splitlines()


def read_prompts(path: Path) -> list[str]:
    """One a line. Of a table, the column under a heading such as "prompt"."""
    try:
        with path.open("rb") as file:
            stored = file.read(LARGEST + 1)
        wide = stored.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = stored[:LARGEST].decode("utf-16" if wide else "utf-8-sig")
        if len(stored) > LARGEST or "\0" in text:
            raise InputError(f"{path} is not a list of prompts; give a text file, one a line")
        lines = [line for line in text.splitlines(keepends=True) if line.strip(",;\t \r\n")]
        cells = _column(lines) if lines and path.suffix.lower() in (".csv", ".tsv") else lines
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if not (prompts := [" ".join(cell.split()) for cell in cells if cell.strip()]):
        raise InputError(f"{path} holds no prompts; write one a line")
    return prompts


def _column(lines: list[str]) -> list[str]:
    """With no such heading, a row is one prompt, whatever commas it holds."""
    for title, mark in product(range(min(len(lines), TITLES + 1)), ",;\t"):
        headings, *rows = csv.reader(lines[title:], delimiter=mark)
        for place, heading in enumerate(headings):
            if heading.strip().lower() in HEADINGS and len(headings) > 1:
                return [row[place] for row in rows if place < len(row)]
    cells = [",".join(row).strip(",") for row in csv.reader(lines)]
    return cells[cells[0].strip().lower() in HEADINGS :]
