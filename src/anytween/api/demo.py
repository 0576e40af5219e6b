"""`demo`: runs the jobs on generated scenes, and writes a web page that plays the results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from html import escape
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from anytween import media
from anytween.api.clip import Clip
from anytween.api.create import bridge, open
from anytween.api.viewing import mark_faults, save_for_viewer
from anytween.data.fire import render_fire
from anytween.data.rain import MIN_RAIN, generate_rain
from anytween.data.synthetic import render_meadow
from anytween.errors import as_memory_error
from anytween.files import atomic_write
from anytween.frame import Frame
from anytween.options import Device, SaveOptions
from anytween.progress import Progress, pass_progress_errors
from anytween.timeline import TimedFrame, VideoInfo
from anytween.viewer import ViewerClip, render_assets, render_viewer

FRAME_SIZE, FPS = (480, 270), 24
RAIN_SIDE_PIXELS, RAIN_SEED, RAIN_FPS = 160, 3, 4
WIND_PIXELS = 2  # by which the rain is blown from one scan to the next
SEEN_SCANS, FORECAST_SCANS, MEMBERS = 10, 10, 3
PAGE = "index.html"
_INPUTS = ("choppy", "scene", "damaged", "short", "first", "second", "fire")
_OUTPUTS = ("smooth", "slow", "repaired", "extended", "loop", "bridged", "fire-loop")
_STACKS = ("rain.npy", "forecast-sample[0-9].npy")
# The colour of each rain rate in mm/h, on a scale like a weather map's.
_RAIN_RATES = MIN_RAIN, 0.3, 1, 3, 8, 20, 50
_RAIN_COLOURS = 0x10141F, 0x1F3F7A, 0x2A7FC9, 0x35C4A0, 0xE8DC4A, 0xF0762B, 0xE0245E
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8"><title>anytween demo</title>
<meta name="viewport" content="width=device-width"><style>
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 66rem; margin: 2rem auto; padding: 0 .75rem }
h2 { margin: 3rem 0 .25rem; line-height: 1.25 } p { margin: .5rem 0; overflow-wrap: anywhere }
code, .note { font-size: .9rem } .note { opacity: .75 }
</style>"""
_INTRODUCTION = """<h1>anytween</h1><p>Each job, run on this machine on generated scenes. The input
and the result share a clock, and made frames are blue on the timeline.</p><p class="note">Click a
viewer or tab to it. Then Space pauses, ← and → step by a frame, + and − zoom, and C changes the
comparison.</p>"""  # noqa: RUF001


@dataclass(frozen=True)
class _Section:
    """One job on the page."""

    title: str
    text: str  # what to look for
    command: str  # the same job on the command line, without the program's name
    inputs: Sequence[ViewerClip]
    results: Sequence[ViewerClip]
    notes: Sequence[str]

    def render(self) -> str:
        """Return its HTML."""
        viewer = render_viewer(self.title, self.inputs, self.results)
        notes = "".join(f'<p class="note">{escape(note)}</p>' for note in self.notes)
        command = f"<p><code>anytween {self.command}</code></p>"
        return f"<h2>{self.title}</h2><p>{self.text}</p>{viewer}{command}{notes}"


@pass_progress_errors
@as_memory_error()
def demo(
    output: str | Path = "anytween-demo",
    *,
    overwrite: bool = False,
    device: Device = "auto",
    progress: Progress | None = None,
) -> Path:
    """Run retime, repair, extend, loop and bridge on generated scenes, and write a page of them.

    Two of them show the papers at work: a loop by CPAG, and an ensemble of rain forecasts by NPVP.
    It uses bundled models, and needs no input and no connection.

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
    ours = [PAGE, *_STACKS, *(f"{name}.mp4" for name in _INPUTS + _OUTPUTS)]
    with atomic_write(Path(output), overwrite, ours) as folder:
        folder.mkdir()
        slow, *others = _run_on_meadow(folder, str(device), progress)
        papers = _loop_fire(folder, progress), _forecast_rain(folder, str(device), progress)
        sections = (section.render() for section in (slow, *papers, *others))
        page = "\n".join([_HEAD, render_assets(), _INTRODUCTION, *sections])
        (folder / PAGE).write_text(page, encoding="utf-8")
    return Path(output) / PAGE


def _run_on_meadow(folder: Path, device: str, progress: Progress | None) -> Iterator[_Section]:
    """Run each job with the default model, slow motion first."""
    images = [render_meadow(number / FPS, FRAME_SIZE) for number in range(64)]
    damaged = images[:48]
    damaged[10] = damaged[9]  # a stall
    damaged[22:25] = [damaged[21]] * 3  # a longer one
    damaged[36] = np.zeros_like(damaged[36])
    choppy = _write_clip(folder / "choppy.mp4", images[:48:2], FPS // 2)
    scene = _write_clip(folder / "scene.mp4", images, FPS)
    broken = _write_clip(folder / "damaged.mp4", damaged, FPS)
    short = _write_clip(folder / "short.mp4", images[:18], FPS)
    first = _write_clip(folder / "first.mp4", images[22:34], FPS)
    second = _write_clip(folder / "second.mp4", images[39:51], FPS)

    def run(title: str, text: str, command: str, clip: Clip, name: str) -> _Section:
        return _run_job(title, text, command, clip, folder / f"{name}.mp4", progress)

    yield run(
        "Slow motion",
        "The input, slowed down as much, can only jump from frame to frame.",
        "retime short.mp4 --slow 4",
        short.retime(slow=4, device=device),
        "slow",
    )
    yield run(
        "A higher frame rate",
        "From 12 frames a second to 48, at the same speed.",
        "retime choppy.mp4 --fps 48",
        choppy.retime(48, device=device),
        "smooth",
    )
    faults = broken.inspect()
    stalls = ", ".join(map(str, faults["stalls"]))
    damage = ", ".join(str(entry["frame"]) for entry in faults["damaged"])
    repaired = run(
        "Stalls and a black frame, mended",
        f"<code>anytween inspect</code> finds stalls at frames {stalls}, and damage at {damage}.",
        "repair damaged.mp4",
        broken.repair(device=device),
        "repaired",
    )
    yield replace(repaired, inputs=[mark_faults(each, faults) for each in repaired.inputs])
    yield run(
        "The past and the future",
        "The result starts earlier and ends later. The input is grey where it has no frame.",
        "extend short.mp4 --before 4f --after 4f",
        short.extend("4f", "4f", device=device),
        "extended",
    )
    yield run(
        "A loop",
        "The clip is trimmed to two moments that match, and a few new frames join them.",
        "loop scene.mp4",
        scene.loop(device=device),
        "loop",
    )
    yield run(
        "A bridge",
        "Five frames are missing between two clips, and the result fills them in.",
        "bridge first.mp4 second.mp4 --duration 5f",
        bridge(first, second, "5f", device=device),
        "bridged",
    )


def _loop_fire(folder: Path, progress: Progress | None) -> _Section:
    """Close a loop with CPAG's sampler, on the model that has no weights."""
    fire = _write_clip(folder / "fire.mp4", render_fire(40, FRAME_SIZE), FPS)
    return _run_job(
        "CPAG: a loop of what never repeats",
        "No two moments of a fire match. CPAG's diffusion sampler makes a second of new flames that"
        " leave the clip's end and arrive at its start.",
        "loop fire.mp4 --keep-all --duration 1s --model footage --sampler cpag",
        fire.loop(keep_all=True, duration="1s", model="footage", sampler="cpag"),
        folder / "fire-loop.mp4",
        progress,
    )


def _forecast_rain(folder: Path, device: str, progress: Progress | None) -> _Section:
    """Forecast generated rain with NPVP, and show each member beside what really followed."""
    scans, side = SEEN_SCANS + FORECAST_SCANS, RAIN_SIDE_PIXELS
    field = generate_rain(np.random.default_rng(RAIN_SEED), scans, side + WIND_PIXELS * scans)
    rain = np.array([scan[-side:, WIND_PIXELS * n :][:, :side] for n, scan in enumerate(field)])
    np.save(folder / "rain.npy", rain[:SEEN_SCANS])
    after = f"{FORECAST_SCANS}f"
    clip = open(folder / "rain.npy").extend(after, samples=MEMBERS, model="radar", device=device)
    members: list[ViewerClip] = []
    notes: list[str] = []
    for result, shown in save_for_viewer(clip, folder / "forecast.npy", progress):
        video = _paint_rain(f"Member {len(members) + 1}", np.load(result.path))
        members.append(replace(video, kinds=shown.kinds))
        notes = notes or result.notes
    return _Section(
        "NPVP: an ensemble of rain forecasts",
        f"From {SEEN_SCANS} radar scans, NPVP draws {MEMBERS} futures in which the rain moves,"
        " grows and fades. Where they differ, the forecast is unsure. Blue is drizzle, and red a"
        " downpour.",
        f"extend rain.npy --after {after} --model radar --samples {MEMBERS} -o forecast.npy",
        [_paint_rain("Truth", rain)],
        members,
        notes,
    )


def _run_job(
    title: str, text: str, command: str, clip: Clip, output: Path, progress: Progress | None
) -> _Section:
    """Save a job on videos, and describe it and its inputs to the viewer."""
    ((result, shown),) = save_for_viewer(clip, output, progress)
    inputs = [ViewerClip(each.path.name).with_video(each.path, FRAME_SIZE) for each in clip.sources]
    shown = replace(shown, title=output.name).with_video(output, FRAME_SIZE)
    return _Section(title, text, f"{command} -o {output.name}", inputs, [shown], result.notes)


def _paint_rain(title: str, rain: NDArray[np.float32]) -> ViewerClip:
    """Return a video of (T, H, W) rain rates, in colour and at twice the size."""
    levels = np.log(np.nan_to_num(rain).clip(MIN_RAIN)).repeat(2, 1).repeat(2, 2)
    colours = np.array([list(colour.to_bytes(3)) for colour in _RAIN_COLOURS])
    images = np.stack([np.interp(levels, np.log(_RAIN_RATES), each) for each in colours.T], -1)
    return ViewerClip.from_images(title, list(images.astype(np.uint8)), RAIN_FPS)


def _write_clip(path: Path, images: list[NDArray[np.uint8]], rate: int) -> Clip:
    """Encode (H, W, 3) RGB images as a video of `rate` frames a second, and open it."""
    frames = [Frame.from_array(image) for image in images]
    step = Fraction(1, rate)
    timed = (TimedFrame(frame, number * step, step) for number, frame in enumerate(frames))
    info = VideoInfo(FRAME_SIZE, frames[0].format, Fraction(rate), len(frames))
    media.write(path, info, timed, [], SaveOptions(), lambda _: None)
    return open(path)
