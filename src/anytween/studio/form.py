"""The jobs that the page offers, and the options of each."""

from dataclasses import dataclass
from typing import get_args

from anytween.engines.bundled import BUNDLED
from anytween.engines.contract import Quality

Value = str | int | bool


@dataclass(frozen=True)
class Job:
    summary: str
    clips: int = 1


@dataclass(frozen=True)
class Field:
    name: str  # the library's keyword, and the command line's option
    label: str
    jobs: tuple[str, ...]
    value: Value = ""  # at first
    hint: str = ""
    choices: tuple[str, ...] = ()
    implied: bool = False  # `value` is the library's default too, so a command can leave it out


JOBS = {
    "retime": Job("Change the frame rate, or make slow motion."),
    "repair": Job("Rebuild stalled, dropped and damaged frames."),
    "extend": Job("Predict what comes after a clip, or what came before it."),
    "loop": Job("Make a clip's end lead back to its start."),
    "bridge": Job("Join two clips or stills with new frames.", clips=2),
    "generate": Job("Make a clip from nothing, with a diffusion model.", clips=0),
}
_ALL = tuple(JOBS)
_ON_CLIPS = tuple(name for name, job in JOBS.items() if job.clips)
_DIFFUSION = tuple(name for name, engine in BUNDLED.items() if engine == "diffusion")
_SUFFIXES = ".mp4", ".mov", ".mkv", ".webm", ".gif", ".webp", ".png", ".tif", ".npy"

OWN = (
    Field("fps", "Frame rate", ("retime",), "2x", "60, 59.94 or 2x"),
    Field("slow", "Slow down by", ("retime",), hint="such as 4"),
    Field("frames", "Frames to rebuild", ("repair",), hint="the faulty ones, or 60-65,90"),
    Field("before", "Before", ("extend",), hint="1s or 12f"),
    Field("after", "After", ("extend",), "8f", "1s or 12f"),
    Field("duration", "Length of the seam", ("loop",), hint="what it takes, or 8f"),
    Field("keep_all", "Keep every frame", ("loop",), False, implied=True),
    Field("duration", "Length of the bridge", ("bridge",), "0.5s", "0.5s or 8f"),
    Field("duration", "Length", ("generate",), "16f", "2s or 16f"),
)
COMMON = (
    Field("model", "Model", _ON_CLIPS, "default", choices=tuple(BUNDLED), implied=True),
    Field("model", "Diffusion model", ("generate",), _DIFFUSION[0], choices=_DIFFUSION),
    Field("quality", "Quality", _ON_CLIPS, "balanced", choices=get_args(Quality), implied=True),
    Field("suffix", "Format", _ALL, "auto", choices=("auto", *_SUFFIXES), implied=True),
)
MORE = (
    Field("size", "Size", _ALL, hint="such as 640x360"),
    Field("seed", "Seed", _ALL, 0, implied=True),
    Field("prompt", "Prompt", _ALL, hint="for a diffusion model"),
    Field("lossless", "Lossless", _ALL, False, implied=True),
)
FIELDS = OWN + COMMON + MORE


def chosen(job: str, values: tuple[Value | None, ...]) -> dict[str, Value]:
    """A job's options, from a value for each of `FIELDS`. Blanks and defaults are left out."""
    options = {}
    for field, given in zip(FIELDS, values, strict=True):
        value = given.strip() if isinstance(given, str) else given
        unsaid = value == "" or (field.implied and value == field.value)
        if job in field.jobs and value is not None and not unsaid:
            options[field.name] = value
    return options
