"""The studio's slow work: describing an upload, and running a job.

Each is a generator that a worker process runs. It writes in the temporary folder, moves each file
into its own folder once that is whole, and yields its clips again whenever it knows more of them.
"""

import json
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import anytween
from anytween import Clip
from anytween.api.viewing import mark_faults, save_for_viewer
from anytween.errors import OutputError
from anytween.files import as_output_error, atomic_write
from anytween.progress import Progress
from anytween.scratch import PRIVATE_MODE
from anytween.studio.preview import make_preview
from anytween.studio.request import (
    InputFile,
    JobRequest,
    Step,
    find_program,
    format_chain,
    make_unique,
)
from anytween.timeline import format_frames
from anytween.viewer import ViewerClip

RESULTS_FOLDER = Path("anytween-results")  # in the working directory; it outlasts the studio


@dataclass(frozen=True)
class ClipInfo:
    """What the page shows of one clip."""

    file: InputFile
    facts: tuple[str, ...] = ()  # short labels, such as "24 fps"
    notes: tuple[str, ...] = ()  # sentences
    preview: Path | None = None
    remark: str = ""  # on how the preview differs from the file
    frames: Path | None = None  # its `ViewerClip`, as JSON
    is_inspected: bool = False  # so `frames` has its cuts and faults
    has_sound: bool = False
    saved_as: str = ""  # the path of a result's copy in `RESULTS_FOLDER`
    command: str = ""
    command_notes: tuple[str, ...] = ()


Clips = tuple[ClipInfo, ...]


def probe_upload(upload: InputFile, folder: Path, progress: Progress) -> Iterator[Clips]:
    """Yield an upload with its preview, and then with what `inspect` finds in it."""
    opened, stem = anytween.open(upload.path), folder / "0"
    clip, shown = _add_preview(ClipInfo(upload), opened, ViewerClip(), stem, progress)
    yield (clip,)
    report = opened.inspect(progress)
    clip = _add_faults(clip, shown, report)
    facts = [f"{report['width']}x{report['height']}", _format_count(report["frames"])]
    if report["rate"]:
        facts += _format_timing(Fraction(report["rate"]), report["duration"])
    if not report["steady"]:
        facts.append("varying rate")
    facts.append(report.get("codec") or report["container"])
    facts.append(f"{report['depth']}-bit {report['colour']}")
    facts += dict.fromkeys(track["kind"] for track in report["tracks"])  # each kind once
    facts.append(format_bytes(upload.path.stat().st_size))
    yield (replace(clip, facts=tuple(facts), notes=(*_format_faults(report), *report["notes"])),)


def run_job(
    request: JobRequest, taken: Collection[str], is_preview: bool, folder: Path, progress: Progress
) -> Iterator[Clips]:
    """Yield a job's samples once they are written, then as each is previewed and inspected.

    Its output gets a name that is not `taken`. Unless it `is_preview`, each sample is also
    copied to `RESULTS_FOLDER`.
    """
    job = request.build_clip()
    step = Step(request, request.choose_name(job, taken))
    command, command_notes = format_chain(step, find_program())
    output = Path(tempfile.gettempdir(), step.output)
    clips, shown = [], []
    for result, frames in save_for_viewer(job, output, progress, **request.save_keywords):
        path = result.path.rename(folder / result.path.name)
        facts = [
            "{}x{}".format(*result.size),
            f"{_format_count(result.frames)}, {result.made:,} new",
        ]
        facts += _format_timing(result.rate, result.duration) if result.clocked else []
        facts.append(format_bytes(path.stat().st_size))
        clip = ClipInfo(InputFile(path, path.name, step), tuple(facts), tuple(result.notes))
        clip = replace(clip, command=command, command_notes=tuple(command_notes))
        clips.append(clip if is_preview else _save_copy(clip))
        shown.append(frames)
    yield tuple(clips)
    opened = [anytween.open(clip.file.path) for clip in clips]
    for n, clip in enumerate(clips):
        clips[n], shown[n] = _add_preview(clip, opened[n], shown[n], folder / str(n), progress)
    yield tuple(clips)
    for n, clip in enumerate(clips):  # for the timeline of a job that takes it as its input
        clips[n] = _add_faults(clip, shown[n], opened[n].inspect(progress))
    yield tuple(clips)


def _save_copy(clip: ClipInfo) -> ClipInfo:
    """Copy a result to `RESULTS_FOLDER`, under a free name. A failure is only a note on it."""
    try:
        with as_output_error(RESULTS_FOLDER):
            RESULTS_FOLDER.mkdir(PRIVATE_MODE, exist_ok=True)
            taken = {path.name for path in RESULTS_FOLDER.iterdir()}
        path = RESULTS_FOLDER / make_unique(clip.file.name, taken)
        with atomic_write(path, overwrite=False) as temporary:
            shutil.copyfile(clip.file.path, temporary)
    except OutputError as error:
        warning = f"Download this before the studio stops: {error}."
        return replace(clip, notes=(warning, *clip.notes))
    return replace(clip, saved_as=str(path.absolute()))


def _add_preview(
    clip: ClipInfo, opened: Clip, shown: ViewerClip, stem: Path, progress: Progress
) -> tuple[ClipInfo, ViewerClip]:
    """Make a clip viewable. Its `ViewerClip` and any copy are stored as `stem` with a suffix."""
    copy = Path(tempfile.gettempdir(), "preview.mp4")
    uploads = [file.path for file in clip.file.step.list_uploads()] if clip.file.step else []
    preview = make_preview(opened, copy, progress, uploads)
    path = copy.rename(stem.with_suffix(".preview.mp4")) if preview.path == copy else preview.path
    (source,) = opened.sources
    size = round(source.info.size[0] * source.info.pixel_aspect), source.info.size[1]
    shown = replace(shown.with_video(path, size), pace=preview.pace)
    facts: dict[str, Any] = source.describe()
    has_sound = any(track["kind"] == "audio" for track in facts["tracks"])
    stored = _store(shown, stem.with_suffix(".json"))
    clip = replace(clip, preview=path, remark=preview.remark, frames=stored, has_sound=has_sound)
    return clip, shown


def _add_faults(clip: ClipInfo, shown: ViewerClip, report: Mapping[str, Any]) -> ClipInfo:
    """Store a viewable clip's `ViewerClip` again, with the marks from a report of `inspect`."""
    assert clip.frames
    stored = _store(mark_faults(shown, report), clip.frames.with_suffix(".inspected.json"))
    return replace(clip, frames=stored, is_inspected=True)


def _store(shown: ViewerClip, path: Path) -> Path:
    path.write_text(json.dumps(vars(shown), separators=(",", ":")), "utf-8")
    return path


def _format_faults(report: Mapping[str, Any]) -> list[str]:
    """Return a sentence for each kind of fault in a report of `inspect`."""
    faults = {
        "Cuts at": report["cuts"],
        "Stalls at": report["stalls"],
        "Frames dropped after": [gap["after"] for gap in report["dropped"]],
        "Damage at": [entry["frame"] for entry in report["damaged"]],
    }
    sentences = [f"{kind} {format_frames(frames)}." for kind, frames in faults.items() if frames]
    return sentences or ["No cuts, stalls, dropped or damaged frames."]


def format_bytes(count: int) -> str:
    """Write a file's size for people, such as "840 kB" or "1.3 MB"."""
    for unit, scale in ("GB", 10**9), ("MB", 10**6), ("kB", 10**3):
        if count >= 0.9995 * scale:
            return f"{count / scale:.{1 if count < 9.95 * scale else 0}f} {unit}"
    return f"{count} bytes"


def _format_count(frames: int) -> str:
    return "1 frame" if frames == 1 else f"{frames:,} frames"


def _format_timing(rate: Fraction, seconds: float) -> list[str]:
    return [f"{float(rate):.5g} fps", f"{seconds:.2f} s"]
