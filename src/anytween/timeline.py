"""Frames in time: what readers give, jobs transform and writers take."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import groupby
from pathlib import Path

from anytween.frame import Frame, PixelFormat

# Frames in time: what readers give, jobs transform and writers take.


@dataclass(frozen=True)
class TimedFrame:
    """A frame and when it is on screen, in seconds from the clip's first frame."""

    frame: Frame
    time: Fraction
    duration: Fraction  # until the next frame, or the end of the clip
    made_by: str | None = None  # the model, or "hold" for a repeat; None for a real frame
    broken: bool = False  # the decoder failed here, so `frame` is only a stand-in


@dataclass(frozen=True)
class Calibration:
    """What a TIFF says that its pixels and its frames measure."""

    size: tuple[int, int]  # the frame size that it was given for
    resolution: tuple[float, float]  # pixels to a unit, across and down
    resolution_unit: int  # TIFF's code
    axes: str = ""  # of an ImageJ stack, such as TYX
    imagej: Mapping[str, object] = field(default_factory=dict, hash=False)  # unit, finterval, ...
    ome: bool = False  # the file also has OME metadata, which is not carried

    def denser(self, density: Fraction) -> "Calibration":
        """For that many frames in place of each one."""
        steps = {"finterval", "spacing"} if self.axes.startswith("Z") else {"finterval"}
        scaled = {
            key: float(value / density)
            for key in steps
            if isinstance(value := self.imagej.get(key), int | float)
        }
        return replace(self, imagej={**self.imagej, **scaled})


@dataclass(frozen=True)
class InputCodec:
    """How the input video was encoded, so that the output can stay in the same codec."""

    name: str  # FFmpeg's name for the codec, such as "prores" or "ffv1"
    profile: str | None = None  # FFmpeg's name for the profile, such as "HQ"
    lossless: bool = False


@dataclass(frozen=True)
class Projection:
    """How a 360-degree picture maps to the sphere, in the terms of Spherical Video V2."""

    kind: bytes = b"equi"  # the projection box: equi(rectangular), cbmp (cube map) or mshp (mesh)
    data: bytes = bytes(20)  # that box's body, which is also Matroska's ProjectionPrivate
    pose_degrees: tuple[float, float, float] = (0.0, 0.0, 0.0)  # yaw, pitch and roll


@dataclass(frozen=True)
class DisplayMetadata:
    """What tells a player how to show the pictures, beyond their colour tags."""

    icc_profile: bytes | None = field(default=None, repr=False)
    projection: Projection | None = None
    stereo: str | None = None  # FFmpeg's name for the Matroska stereo mode, such as "left_right"
    dropped: frozenset[str] = frozenset()  # names of the input's metadata that no output keeps


@dataclass(frozen=True)
class VideoInfo:
    """What holds for every frame of a clip, and is known before any is made."""

    size: tuple[int, int]  # width and height in samples, upright
    format: PixelFormat
    rate: Fraction  # frames a second; where steps vary, that of the usual step
    count: int  # frames; an estimate, for progress and limits only
    constant_rate: bool = True  # every step is 1 / rate
    has_timestamps: bool = True  # false for images and stacks, whose rate is nominal
    pixel_aspect: Fraction = Fraction(1)
    loops: bool = False  # the end leads back to the start
    hdr: tuple[tuple[str, bytes], ...] = ()  # static HDR metadata, by side-data name
    count_known: bool = True  # false for a pipe, whose `count` is only of the frames seen so far
    jitter: Fraction = Fraction(0)  # of a step: how far out a nearly regular clock's times may be
    calibration: Calibration | None = None
    measured: bool = False  # from a stack, images or a time file: equal frames are still data
    codec: InputCodec | None = None  # None for stacks, images, pipes and generated clips
    display: DisplayMetadata = DisplayMetadata()


@dataclass(frozen=True)
class Edit:
    """One entry of an edit list: a stretch of a file's sound, subtitles and chapters.

    Spans play one after another. Times are seconds from that file's first frame.
    """

    source: Path | None  # None is silence
    start: Fraction = Fraction(0)
    end: Fraction | None = None  # None, in the last span only, is the end of the file
    slow: Fraction = Fraction(1)  # it lasts this many times as long as in the source


def output_ranges(edits: Sequence[Edit]) -> Iterator[tuple[Edit, Fraction, Fraction | None]]:
    """Each span, with where it starts and ends in the output."""
    at = Fraction(0)
    for span in edits:
        end = None if span.end is None else at + (span.end - span.start) * span.slow
        yield span, at, end
        if end is None:
            return
        at = end


# Frame numbers in words for the user.

MOST_RANGES = 20  # in one sentence


def format_ranges(frames: Iterable[int]) -> list[str]:
    """Rising numbers as --frames takes them: 60-65 and 90."""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(frames), lambda p: p[1] - p[0]))
    return [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]


def format_frames(frames: Sequence[int]) -> str:
    """Such as "frame 4" or "frames 60-65,90", cut short if there are many."""
    parts = format_ranges(frames)
    rest = f",... ({len(frames):,} in all)" if parts[MOST_RANGES:] else ""
    return f"frame{'s' if frames[1:] else ''} {','.join(parts[:MOST_RANGES])}{rest}"
