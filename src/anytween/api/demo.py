"""Every job on a generated scene, and one page that plays the results."""

from collections.abc import Iterable
from fractions import Fraction
from html import escape
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from anytween import media
from anytween.api.clip import Clip, bridge, open
from anytween.api.save import Result
from anytween.data.synthetic import meadow
from anytween.errors import as_memory_error
from anytween.files import atomic_write
from anytween.frame import Frame
from anytween.options import Device, SaveOptions
from anytween.progress import Progress, pass_progress_errors
from anytween.timeline import TimedFrame, VideoInfo

SIZE, RATE = (480, 270), 24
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
    """Write the clips and their page into the folder `output`, and return the page."""
    device = str(device)
    ours = [PAGE, *(f"{name}.mp4" for name in _INPUTS + _OUTPUTS)]
    with atomic_write(Path(output), overwrite, ours) as folder:
        folder.mkdir()
        pictures = [meadow(number / RATE, SIZE) for number in range(64)]
        damaged = pictures[:48]
        damaged[10], damaged[22:25], damaged[36] = damaged[9], [damaged[21]] * 3, 0 * damaged[36]
        choppy = _film(folder / "choppy.mp4", pictures[:48:2], RATE // 2)
        scene = _film(folder / "scene.mp4", pictures, RATE)
        broken = _film(folder / "damaged.mp4", damaged, RATE)
        short = _film(folder / "short.mp4", pictures[:18], RATE)
        first = _film(folder / "first.mp4", pictures[14:34], RATE)
        second = _film(folder / "second.mp4", pictures[39:59], RATE)
        jobs = {
            "A higher frame rate": ("retime choppy.mp4 --fps 48", choppy.retime(48, device=device)),
            "Slow motion": ("retime short.mp4 --slow 4", short.retime(slow=4, device=device)),
            "Stalls and a black frame, mended": (
                "repair damaged.mp4",
                broken.repair(device=device),
            ),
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
            found = _findings(broken) if name == "repaired" else []
            sections.append(_section(title, command, clip, result, found))
        (folder / PAGE).write_text(
            '<!doctype html><html lang="en"><meta charset="utf-8"><title>anytween demo</title>'
            f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
            "<h1>anytween</h1><p>Each job, run on this machine on a generated scene."
            " Point at a clip for its controls.</p>\n" + "\n".join(sections),
            encoding="utf-8",
        )
    return Path(output) / PAGE


def _film(path: Path, pictures: list[NDArray[np.uint8]], rate: int) -> Clip:
    frames = [Frame.from_array(picture) for picture in pictures]
    shown = (
        TimedFrame(frame, Fraction(i, rate), Fraction(1, rate)) for i, frame in enumerate(frames)
    )
    video = VideoInfo(SIZE, frames[0].format, Fraction(rate), len(frames))
    media.write(path, video, shown, [], SaveOptions(), lambda _: None)
    return open(path)


def _findings(clip: Clip) -> list[str]:
    facts = clip.inspect()
    stalls = ", ".join(map(str, facts["stalls"]))
    damaged = ", ".join(str(entry["frame"]) for entry in facts["damaged"])
    return [f"anytween inspect finds stalls at frames {stalls}, and damage at {damaged}."]


def _section(title: str, command: str, clip: Clip, result: Result, found: Iterable[str]) -> str:
    captions = {s.path.name: ("Input", f"{s.info.count} frames") for s in clip.sources}
    captions[result.path.name] = "Output", f"{result.frames} frames, {result.made} of them new"
    figures = "".join(
        f'<figure><video src="{name}" autoplay loop muted playsinline {_HOVER}></video>'
        f"<figcaption><b>{role}</b> {name}: {caption}</figcaption></figure>"
        for name, (role, caption) in captions.items()
    )
    notes = "".join(f"<p>{escape(note)}</p>" for note in (*found, *result.notes))
    line = f"<p><code>anytween {command} -o {result.path.name}</code></p>"
    return f"<h2>{title}</h2>{line}<div>{figures}</div>{notes}"
