"""How the command line and the studio present the options that belong to the jobs."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

from anytween.analysis.faults import RepeatsMode
from anytween.options import SAMPLES_OPTION, Option, SeamMode
from anytween.timeline import SoundMode

_REPEATS = Option(
    "Repeated frames to replace: auto (where they interrupt motion in video), smooth (all) or keep"
    " (none).",
    "WHICH",
    RepeatsMode,
    label="Repeated frames",
)
_CUTS = Option(
    "Each shot's first frame, in place of the cuts found: 120,455, or none.",
    "LIST",
    label="Cuts",
    hint="as found, or 120,455",
)
_SEAM = Option(
    "How two ends that do not lead to each other are joined: auto, morph, wipe or dissolve.",
    "KIND",
    SeamMode,
    label="Seam",
)

RETIME = {
    "fps": Option(
        "The new rate: 60, 59.94, 60000/1001 or 2x.",
        "RATE",
        label="Frame rate",
        hint="60, 59.94 or 2x",
    ),
    "slow": Option(
        "Last this many times as long.", "FACTOR", label="Slow down by", hint="such as 4"
    ),
    "speed": Option(
        "Play at this speed: 0.25, 25% or 1/4. Or a ramp through speeds at the input's times:"
        " 0s=1,0.7s=1/8,1.2s=1.",
        "SPEED",
        label="Speed",
        hint="25%, or a ramp",
    ),
    "shutter": Option(
        "Add motion blur, with this shutter angle: 180 is film's.",
        "DEGREES",
        label="Shutter angle",
        hint="180 is film's",
    ),
    "sound": Option(
        "At a new speed: stretch keeps its pitch, tape changes it, and mute leaves it out.",
        "HOW",
        SoundMode,
        label="Sound",
    ),
    "looping": Option("The input's last frame leads to its first.", label="The input is a loop"),
    "cuts": _CUTS,
    "repeats": _REPEATS,
}
REPAIR = {
    "frames": Option(
        "Rebuild only these, from 0: 60-65,90.",
        "LIST",
        label="Frames to rebuild",
        hint="faulty ones, or 60-65",
    ),
    "seam": _SEAM,
    "cuts": _CUTS,
    "repeats": _REPEATS,
}
EXTEND = {
    "before": Option("To add at the start: 1s, 12f.", "LENGTH", label="Before", hint="1s or 12f"),
    "after": Option("To add at the end.", "LENGTH", label="After", hint="1s or 12f"),
    "samples": SAMPLES_OPTION,
}
LOOP = {
    "duration": Option(
        "Length of the new frames; chosen automatically by default.",
        "LENGTH",
        label="Length of the seam",
        hint="what it takes, or 8f",
    ),
    "keep_all": Option("Do not trim the clip to its best loop points.", label="Keep every frame"),
    "seam": _SEAM,
    "mask": Option("For a cinemagraph: only its white part moves.", "IMAGE", Path),
    "samples": SAMPLES_OPTION,
}
BRIDGE = {
    "duration": Option(
        "Of the new frames: 8f, 1s.", "LENGTH", label="Length of the bridge", hint="0.5s or 8f"
    ),
    "hold": Option(
        "Show each input that is a still for this long: 1s, 12f.",
        "LENGTH",
        label="Hold stills for",
        hint="1s or 12f",
    ),
    "seam": _SEAM,
}
GENERATE = {"duration": Option("Of the clip: 16f, 2s.", "LENGTH", label="Length", hint="2s or 16f")}


def list_changed(job: Callable[..., Any], **values: object) -> list[tuple[str, object]]:
    """Return those of a job's keywords that are not at their defaults, for a batch's digest.

    Leaving the others out keeps stored digests valid when a job gains an option.
    """
    parameters = signature(job).parameters
    return [(name, value) for name, value in values.items() if value != parameters[name].default]
