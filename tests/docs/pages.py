"""The manual's pages, as Markdown's tokens."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src/anytween"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
CARDS = sorted(PACKAGE.glob("models/*/README.md"))


def each(pages: list[Path]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@cache
def blocks(page: Path) -> list[Token]:
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def inline(page: Path) -> list[Token]:
    return [token for block in blocks(page) for token in block.children or ()]


def code_spans(page: Path) -> Iterator[str]:
    return (token.content for token in inline(page) if token.type == "code_inline")
