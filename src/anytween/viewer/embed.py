"""Putting the viewer in a static page.

A page that is opened from disk may import no module and fetch no file, so the viewer's code and
each viewer's clips are written into the page itself.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from anytween.viewer.clip import ViewerClip

STATIC_FOLDER = Path(__file__).with_name("static")
_MODULES = "dom", "clock", "marks", "timeline", "stage", "viewer", "embed"  # each after its imports
_MODULE_SYNTAX = re.compile(r"^(import .*\n|export )", re.MULTILINE)


def render_assets() -> str:
    """Return the <style> and <script> that a page with viewers needs once."""
    style = (STATIC_FOLDER / "viewer.css").read_text("utf-8")
    code = "".join((STATIC_FOLDER / f"{name}.js").read_text("utf-8") for name in _MODULES)
    return f'<style>{style}</style><script type="module">{_MODULE_SYNTAX.sub("", code)}</script>'


def render_viewer(label: str, inputs: Sequence[ViewerClip], results: Sequence[ViewerClip]) -> str:
    """Return the HTML of one viewer.

    Args:
        label: Its name for a screen reader.
        inputs: What the results were made from. They take turns in one pane.
        results: One for each further pane, all with the same times. The timeline is the first's.
    """
    scene = {"label": label, "inputs": [*map(vars, inputs)], "results": [*map(vars, results)]}
    text = json.dumps(scene, separators=(",", ":")).replace("<", "\\u003c")
    return f'<div data-viewer><script type="application/json">{text}</script></div>'
