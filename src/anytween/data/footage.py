"""The user's footage: its clips, and their shots, none of which spans a cut or a gap."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from anytween.analysis.drops import with_drops
from anytween.analysis.survey import survey
from anytween.conversion import Size, convert
from anytween.errors import InputError
from anytween.files import is_image_name
from anytween.frame import Format, Frame
from anytween.media import PIPE, Source, open_source
from anytween.timeline import Note


def clips_in(path: Path) -> list[Path]:
    """A file or an image folder is one clip; any other folder is searched for clips."""
    if not path.is_dir():
        return [path]
    try:
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    files = [entry for entry in entries if entry.is_file()]
    if 2 * sum(map(is_image_name, files)) > len(files) > 1:
        return [path]
    return [clip for entry in entries for clip in clips_in(entry)]


def read_clips(
    footage: Sequence[Path],
    read: Callable[[Source], None],
    note: Note,
    share: Callable[[Sequence[Path]], Sequence[Path]] = list,
) -> None:
    """Read a share of the clips under `footage`. A folder's other files are skipped."""
    if PIPE in footage:
        raise InputError("footage is read many times, so it cannot come from standard input")
    for clip in share([clip for path in footage for clip in clips_in(path)]):
        try:
            read(open_source(clip))
        except InputError as error:
            if clip in footage:
                raise
            note(f"Skipped: {error}")


def good_frames(source: Source, note: Note) -> Iterator[tuple[int, int, Frame]]:
    """Each frame that is neither damaged nor a repeat, after its shot's number and its own."""
    shot, leap = 0, False
    findings = with_drops(survey(source.frames(note)), source.video.rate)
    for number, (finding, dropped) in enumerate(findings):
        shot += bool(finding.cut or finding.damage or leap)
        leap = dropped > 0
        if not (finding.damage or finding.repeat):
            yield shot, number, finding.shown.frame


def picture(frame: Frame, size: Size | None = None) -> NDArray[Any]:
    """(H, W, C) in RGB, grey or bands, at full range and over black."""
    form = frame.format
    colour = "rgb" if form.colour == "yuv" else form.colour
    return convert(frame, Format(colour, form.dtype, 8 * form.dtype.itemsize), size).to_array()
