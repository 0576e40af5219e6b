"""`demo`: runs the jobs on a generated scene, and writes a web page that plays the results."""

from fractions import Fraction
from html import escape
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from anytween import media
from anytween.api.clip import Clip
from anytween.api.create import bridge, open
from anytween.api.save import Result
from anytween.data.synthetic import render_meadow
from anytween.errors import as_memory_error
from anytween.files import atomic_write
from anytween.frame import Frame
from anytween.options import Device, SaveOptions
from anytween.progress import Progress, pass_progress_errors
from anytween.timeline import TimedFrame, VideoInfo

FRAME_SIZE, FPS = (480, 270), 24
PAGE = "index.html"
_INPUTS = ("choppy", "scene", "damaged", "short", "first", "second")
_OUTPUTS = ("smooth", "slow", "repaired", "extended", "loop", "bridged")
# Controls would hide the bottom third of a picture this small.
_HOVER = 'onmouseenter="controls = true" onmouseleave="controls = false"'
_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.5rem 0 .25rem } p { margin: .25rem 0 }
div { display: flex; gap: 1rem; margin-top: .5rem } figure { flex: 1; margin: 0 }
video { width: 100%; border-radius: 6px } figcaption { opacity: .7; font-size: .9rem }
"""


@pass_progress_errors
@as_memory_error()
def demo(
    output: str | Path = "anytween-demo",
    *,
    overwrite: bool = False,
    device: Device = "auto",
    progress: Progress | None = None,
) -> Path:
    """Run retime, repair, extend, loop and bridge on a generated scene, and write a page of them.

    It uses the bundled model, and needs no input and no connection.

    Args:
        output: The folder for the clips and the page.
        overwrite: Whether to replace an earlier demo in that folder.
        device: "auto", "cpu", "cuda", "cuda:N", "mps" or a `torch.device`.
        progress: Called with a stage's name, its frames done and its total, as in `Clip.save`.

    Returns:
        The path of the page, index.html in `output`.

    Raises:
        OutputError: The folder cannot be written, holds other files, or needs `overwrite`.
        OptionError: There is no such device.
        OutOfMemoryError: The machine or its GPU has too little memory.

    Example:
        >>> page = anytween.demo("anytween-demo")
        >>> webbrowser.open(page.absolute().as_uri())
    """
    device = str(device)
    ours = [PAGE, *(f"{name}.mp4" for name in _INPUTS + _OUTPUTS)]
    with atomic_write(Path(output), overwrite, ours) as folder:
        folder.mkdir()
        images = [render_meadow(number / FPS, FRAME_SIZE) for number in range(64)]
        damaged = images[:48]
        damaged[10] = damaged[9]  # a stall
        damaged[22:25] = [damaged[21]] * 3  # a longer one
        damaged[36] = np.zeros_like(damaged[36])
        choppy = _write_clip(folder / "choppy.mp4", images[:48:2], FPS // 2)
        scene = _write_clip(folder / "scene.mp4", images, FPS)
        broken = _write_clip(folder / "damaged.mp4", damaged, FPS)
        short = _write_clip(folder / "short.mp4", images[:18], FPS)
        first = _write_clip(folder / "first.mp4", images[14:34], FPS)
        second = _write_clip(folder / "second.mp4", images[39:59], FPS)
        repaired = broken.repair(device=device)
        jobs = {  # by title: the command line, and the same job in Python
            "A higher frame rate": ("retime choppy.mp4 --fps 48", choppy.retime(48, device=device)),
            "Slow motion": ("retime short.mp4 --slow 4", short.retime(slow=4, device=device)),
            "Stalls and a black frame, mended": ("repair damaged.mp4", repaired),
            "The past and the future": (
                "extend short.mp4 --before 4f --after 4f",
                short.extend("4f", "4f", device=device),
            ),
            "A loop": ("loop scene.mp4", scene.loop(device=device)),
            "A bridge": (
                "bridge first.mp4 second.mp4 --duration 5f",
                bridge(first, second, "5f", device=device),
            ),
        }
        sections = []
        for name, (title, (command, clip)) in zip(_OUTPUTS, jobs.items(), strict=True):
            result = clip.save(folder / f"{name}.mp4", progress=progress)
            if clip is repaired:
                result.notes.insert(0, _describe_faults(broken))
            sections.append(_render_section(title, command, clip, result))
        (folder / PAGE).write_text(
            '<!doctype html><html lang="en"><meta charset="utf-8"><title>anytween demo</title>'
            f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
            "<h1>anytween</h1><p>Each job, run on this machine on a generated scene."
            " Point at a clip for its controls.</p>\n" + "\n".join(sections),
            encoding="utf-8",
        )
    return Path(output) / PAGE


def _write_clip(path: Path, images: list[NDArray[np.uint8]], rate: int) -> Clip:
    """Encode (H, W, 3) RGB images as a video of `rate` frames a second, and open it."""
    frames = [Frame.from_array(image) for image in images]
    step = Fraction(1, rate)
    timed = (TimedFrame(frame, number * step, step) for number, frame in enumerate(frames))
    info = VideoInfo(FRAME_SIZE, frames[0].format, Fraction(rate), len(frames))
    media.write(path, info, timed, [], SaveOptions(), lambda _: None)
    return open(path)


def _describe_faults(clip: Clip) -> str:
    """Return the page's sentence on what `inspect` finds in a clip."""
    facts = clip.inspect()
    stalls = ", ".join(map(str, facts["stalls"]))
    damaged = ", ".join(str(entry["frame"]) for entry in facts["damaged"])
    return f"anytween inspect finds stalls at frames {stalls}, and damage at {damaged}."


def _render_section(title: str, command: str, clip: Clip, result: Result) -> str:
    """Return one job's HTML: its command, its inputs beside its output, and its notes."""
    captions = {s.path.name: ("Input", f"{s.info.count} frames") for s in clip.sources}
    captions[result.path.name] = "Output", f"{result.frames} frames, {result.made} of them new"
    figures = "".join(
        f'<figure><video src="{name}" autoplay loop muted playsinline {_HOVER}></video>'
        f"<figcaption><b>{role}</b> {name}: {caption}</figcaption></figure>"
        for name, (role, caption) in captions.items()
    )
    notes = "".join(f"<p>{escape(note)}</p>" for note in result.notes)
    line = f"<p><code>anytween {command} -o {result.path.name}</code></p>"
    return f"<h2>{title}</h2>{line}<div>{figures}</div>{notes}"
