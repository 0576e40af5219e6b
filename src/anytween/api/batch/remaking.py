"""Whether a finished output may be made again, without --overwrite, from an input that changed.

A copy that was cut short also counts as a change, and must not cost the user a good output.
"""

from pathlib import Path

from anytween import media
from anytween.api.batch.records import Entry
from anytween.api.saving import Result
from anytween.errors import InputError
from anytween.jobs.reel import Reel
from anytween.timeline import Progress

_WAY_OUT = "use --overwrite to replace it"


def refuse_damaged(source: media.Source, output: Path, progress: Progress | None) -> None:
    """Decode the whole input, and raise InputError if it is truncated or has a broken frame."""
    reel = Reel(source.video, lambda: source.frames(lambda note: None), [])
    frames = reel.play("Checking for damage", progress or (lambda stage, done, total: None))
    if source.facts.get("truncated") or sum(not f.broken for f in frames) < source.video.count:
        raise InputError(f"{source.path} is truncated or damaged, so {output} is kept; {_WAY_OUT}")


def refuse_shorter(source: media.Source, earlier: Entry, result: Result) -> None:
    """Raise InputError if the result has lost frames, and its input could be truncated unnoticed.

    A folder, an MPEG-TS or a fragmented MP4 that was cut short looks like a whole, shorter clip.
    """
    if result.frames < earlier.frames and not _states_length(source):
        raise InputError(
            f"{source.path} may be truncated: it gives {result.frames:,} frames, so {result.path}"
            f" is kept with its {earlier.frames:,}; {_WAY_OUT}"
        )


def _states_length(source: media.Source) -> bool:
    """Whether the file's header says how long it is, so that a truncated copy is known for one."""
    container = source.facts.get("container")
    if container == "mov":
        return not _is_fragmented(source.path)
    return container in ("npy", "webp")


def _is_fragmented(path: Path) -> bool:
    """Whether an MP4 has a movie fragment among its top-level boxes."""
    with path.open("rb") as file:
        while len(header := file.read(8)) == 8:
            size, kind = int.from_bytes(header[:4]), header[4:]
            if kind == b"moof":
                return True
            remaining = int.from_bytes(file.read(8)) - 16 if size == 1 else size - 8
            if remaining < 0:  # the box runs to the end of the file
                break
            file.seek(remaining, 1)
    return False
