"""The types that describe a clip (timed frames, metadata, edit list), and helpers for its frames.

Readers produce them, jobs transform them and writers consume them. Times are exact fractions of a
second, and a "step" is the time from one frame to the next.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Literal, TypeVar

from anytween.axes import Axes
from anytween.frame import Frame, PixelFormat
from anytween.nodata import Encoding
from anytween.timemap import TimeMap

T = TypeVar("T")
# At a new speed, sound keeps its pitch, changes it as a tape would, or is left out.
SoundMode = Literal["stretch", "tape", "mute"]
MAX_LISTED_RANGES = 20  # of frame numbers, in one message


@dataclass(frozen=True)
class TimedFrame:
    """A frame with its timestamp and duration, in seconds from the clip's first frame."""

    frame: Frame
    time: Fraction
    duration: Fraction  # until the next frame, or the end of the clip
    made_by: str | None = None  # the model, or "hold" for a repeat; None for a real frame
    broken: bool = False  # the decoder failed here, so `frame` is only a stand-in
    confidence: float | None = None  # the engine's, kept here so that it outlasts conversions
    # For a field or a frame freed from a cadence: the input's time for the frame that stores it.
    stored_time: Fraction | None = None
    shortened: bool = False  # it is what a part holds of a long frame, and so counts as a pause


@dataclass(frozen=True)
class InputCodec:
    """How the input video was encoded, so that the output can stay in the same codec."""

    name: str  # FFmpeg's name for the codec, such as "prores" or "ffv1"
    profile: str | None = None  # FFmpeg's name for the profile, such as "HQ"
    lossless: bool = False


@dataclass(frozen=True)
class Calibration:
    """What a TIFF says of space and time: its resolution, and ImageJ, OME and GeoTIFF metadata."""

    size: tuple[int, int]  # the frame size that it was given for
    resolution: tuple[float, float]  # pixels to a unit, across and down
    resolution_unit: int  # TIFF's code
    axes: str = ""  # of an ImageJ stack, such as TYX
    imagej: Mapping[str, object] = field(default_factory=dict, hash=False)  # unit, finterval, ...
    ome: str = field(default="", repr=False)  # its OME-XML
    tags: tuple[tuple[int, int, int, Any], ...] = ()  # to copy: code, type, count and value
    frame_axis: str = (
        "T"  # what the file calls its frames: time, Z, or S for the bands of one image
    )
    density: Fraction = Fraction(1)  # the frames that there are now for each of the file's

    def with_interval(self, seconds: Fraction) -> "Calibration":
        """Return the calibration of frames that are known to lie that far apart."""
        interval = {"finterval": float(seconds), "tunit": "sec"} if self.axes else {}
        return replace(self, imagej={**self.imagej, **interval})

    def scale_interval(self, density: Fraction) -> "Calibration":
        """Return the calibration for a clip with `density` frames in place of each one."""
        keys = {"finterval", "spacing"} if self.axes.startswith("Z") else {"finterval"}
        scaled = {
            key: float(value / density)
            for key in keys
            if isinstance(value := self.imagej.get(key), int | float)
        }
        return replace(self, imagej={**self.imagej, **scaled}, density=self.density * density)


@dataclass(frozen=True)
class Measurement:
    """How the frames of an array or a stack are to be made, where they are more than a picture."""

    colours: int = 1  # planes in a row that are one picture; each picture has its own motion
    labels: bool = False  # the values name things, and are never mixed
    declares_nodata: bool = False  # even if no pixel is missing
    units: str = ""


@dataclass(frozen=True)
class Clock:
    """What time each frame of an output shows, on the input's own clock."""

    locate: Callable[[Fraction], Fraction]  # from seconds in the output to seconds since `origin`
    step: Fraction  # the input's usual one, in seconds
    origin: Any = None  # a date, in any calendar, or a Fraction of seconds; None with no times
    unit_s: Fraction | None = None  # of times that are numbers; None if it is unknown
    is_in_seconds: bool = False  # they are real ones, and not nominal or of an unknown unit


@dataclass(frozen=True)
class Projection:
    """How a 360-degree picture maps to the sphere, in the terms of Spherical Video V2."""

    kind: bytes = b"equi"  # the projection box: equi(rectangular), cbmp (cube map) or mshp (mesh)
    data: bytes = bytes(20)  # that box's body, which is also Matroska's ProjectionPrivate
    pose_degrees: tuple[float, float, float] = (0.0, 0.0, 0.0)  # yaw, pitch and roll


@dataclass(frozen=True)
class DisplayMetadata:
    """Side data that tells a player how to show the frames: ICC profile, 360 degrees and 3D."""

    icc_profile: bytes | None = field(default=None, repr=False)
    projection: Projection | None = None
    stereo: str | None = None  # FFmpeg's name for the Matroska stereo mode, such as "left_right"
    dropped: frozenset[str] = frozenset()  # names of the input's metadata that no output keeps


@dataclass(frozen=True)
class VideoInfo:
    """The properties of a video stream, which are known before any of its frames is decoded."""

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
    jitter: Fraction = Fraction(0)  # how far the timestamps stray from a regular grid, in steps
    calibration: Calibration | None = None
    measured: bool = False  # from a stack, images or a time file: equal frames are still data
    codec: InputCodec | None = None  # None for stacks, images, pipes and generated clips
    display: DisplayMetadata = DisplayMetadata()
    axes: Axes | None = None  # of an array or a stack
    encoding: Encoding | None = None  # how it is stored, if its frames were decoded to floats
    measurement: Measurement | None = None
    dataset: Any = field(default=None, compare=False)  # a `media.dataset_reader.Gridded`
    clock: Clock | None = field(default=None, compare=False)  # set as a clip is saved
    first_number: int = 0  # of a part: the input's number for its first frame
    first_time: Fraction = Fraction(0)  # and the input's time for that frame
    cuts: tuple[Fraction, ...] | None = None  # when shots start, if the user named the cuts


@dataclass(frozen=True)
class Edit:
    """One entry of an edit list: a time range of a file's audio, subtitles and chapters.

    The edits of a list play one after another. Times are seconds from that file's first frame.
    """

    source: Path | None  # None is silence
    start: Fraction = Fraction(0)
    end: Fraction | None = None  # None, in the last edit only, is the end of the file
    slow: Fraction = Fraction(1)  # it lasts this many times as long as in the source
    ambient: bool = False  # in place of silence, any ambient sound before or beside it goes on
    ramp: TimeMap | None = None  # a varying speed, which applies before `slow`
    sound: SoundMode = "stretch"

    @property
    def is_retimed(self) -> bool:
        """Whether it plays at another speed than in the source."""
        return self.slow != 1 or self.ramp is not None

    def to_output(self, source_time: Fraction) -> Fraction:
        """Return how long after the edit's start a moment of its file is played."""
        if self.ramp is None:
            return (source_time - self.start) * self.slow
        return (self.ramp.to_output(source_time) - self.ramp.to_output(self.start)) * self.slow

    def to_source(self, output_time: Fraction) -> Fraction:
        """Return the moment of its file that is played that long after the edit's start."""
        if self.ramp is None:
            return self.start + output_time / self.slow
        return self.ramp.to_source(self.ramp.to_output(self.start) + output_time / self.slow)


def iter_output_ranges(edits: Sequence[Edit]) -> Iterator[tuple[Edit, Fraction, Fraction | None]]:
    """Yield each edit with its start and end in the output, in seconds. An open end is None."""
    start = Fraction(0)
    for edit in edits:
        end = None if edit.end is None else start + edit.to_output(edit.end)
        yield edit, start, end
        if end is None:
            return
        start = end


def make_locator(edits: Sequence[Edit], source: Path | None) -> Callable[[Fraction], Fraction]:
    """Return the function from seconds in the output to seconds in `source`, by an edit list."""
    ranges = iter_output_ranges([*edits, Edit(None)])
    edit, start = next((e, at) for e, at, end in ranges if e.source == source or end is None)
    return lambda time: edit.to_source(time - start)


def is_inside(timed: TimedFrame, end: Fraction | None) -> bool:
    """Return whether a frame belongs to a part that lasts `end` seconds, and is not its context."""
    return timed.time >= 0 and (end is None or timed.time < end)


def iter_with_lookahead(
    items: Iterable[T], count: int, needs_future: Callable[[T], bool] = lambda item: True
) -> Iterator[tuple[T, list[T]]]:
    """Yield each item with the next `count`, or as many as are left. It reads no further ahead.

    An item for which `needs_future` is false comes with only those that have been read already,
    which keeps fewer frames in memory.
    """
    source = iter(items)
    future = deque(islice(source, 1))
    while future:
        if needs_future(future[0]):
            future.extend(islice(source, count + 1 - len(future)))
        yield future.popleft(), list(future)
        if not future:
            future.extend(islice(source, 1))


def format_ranges(frames: Iterable[int]) -> list[str]:
    """Write rising frame numbers as `repair` takes them, such as ["60-65", "90"]."""
    # Consecutive numbers are all the same distance from their index.
    groups = groupby(enumerate(frames), lambda pair: pair[1] - pair[0])
    runs = ([number for _, number in group] for _, group in groups)
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]


def format_frames(frames: Sequence[int]) -> str:
    """Write frame numbers for a message, as "frame 4" or "frames 60-65,90". Long lists are cut."""
    parts = format_ranges(frames)
    rest = f",... ({len(frames):,} in all)" if len(parts) > MAX_LISTED_RANGES else ""
    return f"frame{'s' if len(frames) > 1 else ''} {','.join(parts[:MAX_LISTED_RANGES])}{rest}"
