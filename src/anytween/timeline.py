"""Frames in time: what readers give, jobs transform and writers take."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

from anytween.frame import Format, Frame

Note = Callable[[str], None]  # takes one sentence for the user
Progress = Callable[[str, int, int], None]  # takes a stage's name, its frames done and expected
UNKNOWN = 0  # in place of what is expected: the input does not tell its length
WARNING = -1  # in place of what is expected: the name is a sentence to show before a long wait


@dataclass(frozen=True)
class Shown:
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
class Display:
    """What tells a player how to show the pictures, beyond their colour tags."""

    icc_profile: bytes | None = field(default=None, repr=False)
    projection: Projection | None = None
    stereo: str | None = None  # FFmpeg's name for the Matroska stereo mode, such as "left_right"
    dropped: frozenset[str] = frozenset()  # names of the input's metadata that no output keeps


@dataclass(frozen=True)
class Video:
    """What holds for every frame of a clip, and is known before any is made."""

    size: tuple[int, int]  # width and height in samples, upright
    format: Format
    rate: Fraction  # frames a second; where steps vary, that of the usual step
    count: int  # frames; an estimate, for progress and limits only
    steady: bool = True  # every step is 1 / rate
    clocked: bool = True  # false for images and stacks, whose rate is nominal
    pixel_aspect: Fraction = Fraction(1)
    loops: bool = False  # the end leads back to the start
    hdr: tuple[tuple[str, bytes], ...] = ()  # static HDR metadata, by side-data name
    counted: bool = True  # false for a pipe, whose `count` is only of the frames seen so far
    jitter: Fraction = Fraction(0)  # of a step: how far out a nearly regular clock's times may be
    calibration: Calibration | None = None
    measured: bool = False  # from a stack, images or a time file: equal frames are still data
    codec: InputCodec | None = None  # None for stacks, images, pipes and generated clips
    display: Display = Display()


@dataclass(frozen=True)
class Span:
    """One entry of an edit list: a stretch of a file's sound, subtitles and chapters.

    Spans play one after another. Times are seconds from that file's first frame.
    """

    source: Path | None  # None is silence
    start: Fraction = Fraction(0)
    end: Fraction | None = None  # None, in the last span only, is the end of the file
    slow: Fraction = Fraction(1)  # it lasts this many times as long as in the source


def placed(edits: Sequence[Span]) -> Iterator[tuple[Span, Fraction, Fraction | None]]:
    """Each span, with where it starts and ends in the output."""
    at = Fraction(0)
    for span in edits:
        end = None if span.end is None else at + (span.end - span.start) * span.slow
        yield span, at, end
        if end is None:
            return
        at = end
