"""SMPTE timecodes and reel names, by which an editor finds a clip's place in its original."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import av
from av.container import InputContainer, OutputContainer

_PATTERN = re.compile(r"(\d+):(\d\d):(\d\d)([:;])(\d+)")  # a semicolon means drop-frame
_MAX_FPS = 255  # MP4 holds no more
_DROP_FRAME_FPS = Fraction(30000, 1001)
_REEL_TAG = "reel_name"  # FFmpeg's name for it, in MOV's timecode track and in MXF
_APPLE_REEL_TAG = "com.apple.proapps.reel"


@dataclass(frozen=True)
class Timecode:
    """The timecode of a frame, such as 01:02:03:04."""

    frames: int  # since midnight
    fps: int  # the nominal rate: 30 for 29.97
    rate: Fraction  # the frames that it counts in a real second
    is_drop_frame: bool = False

    @classmethod
    def from_tags(cls, container: InputContainer, video: av.VideoStream) -> Self | None:
        """Parse the timecode of a file's first frame, if it has one."""
        if not (match := _PATTERN.fullmatch(_find_tag(container, video, ["timecode"]) or "")):
            return None
        hours, minutes, seconds, frame = map(int, match.group(1, 2, 3, 5))
        average = video.average_rate or 1
        fps, guessed = max(1, round(average)), video.guessed_rate or average
        # Frames that are missing lower the average, and the timecode counts them all the same.
        rate = Fraction(guessed if round(guessed) == fps else average)
        timecode, minutes = cls(0, fps, rate, match[4] == ";"), 60 * hours + minutes
        skipped = timecode._skipped * (minutes - minutes // 10)
        return replace(timecode, frames=(60 * minutes + seconds) * fps + frame - skipped)

    @property
    def _skipped(self) -> int:
        """How many frame numbers are skipped at the start of nine minutes in ten."""
        return 2 * (self.fps // 30) if self.is_drop_frame else 0

    def __str__(self) -> str:
        short_minute = 60 * self.fps - self._skipped
        tens, rest = divmod(self.frames, 10 * short_minute + self._skipped)
        skips = 9 * tens + max(0, rest - self._skipped) // short_minute
        seconds, frame = divmod(self.frames + skips * self._skipped, self.fps)
        clock = f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
        return f"{clock}{';' if self.is_drop_frame else ':'}{frame:02}"

    def with_rate(self, rate: Fraction) -> Self | None:
        """Return the same moment at a whole multiple of its frame rate, or None at any other."""
        fps = round(rate)
        is_multiple = fps in range(self.fps, _MAX_FPS + 1, self.fps)
        if not is_multiple or (self.is_drop_frame and rate % _DROP_FRAME_FPS):
            return None
        times = fps // self.fps
        return replace(self, frames=self.frames * times, fps=fps, rate=self.rate * times)

    def advance(self, seconds: Fraction) -> Self:
        """Return the timecode of the frame that starts that much later."""
        return replace(self, frames=self.frames + round(seconds * self.rate))


def read_reel_name(container: InputContainer, video: av.VideoStream) -> str | None:
    """Return the name of the tape or card that a file came from, if it gives one."""
    return _find_tag(container, video, [_REEL_TAG, _APPLE_REEL_TAG])


def write_reel_name(output: OutputContainer, name: str) -> None:
    """Tag an output with a reel name. Its timecode, if any, must have been set."""
    tags, muxer = output.streams.video[0].metadata, output.format.name
    tags[_REEL_TAG] = name
    # FFmpeg puts that in the timecode track, and only in MOV.
    if muxer == "mp4" or (muxer == "mov" and "timecode" not in tags):
        output.metadata.update({_REEL_TAG: name, _APPLE_REEL_TAG: name})


def _find_tag(
    container: InputContainer, video: av.VideoStream, keys: Collection[str]
) -> str | None:
    """Return the first such tag of the video, the container or any other stream."""
    tags = video.metadata, container.metadata, *(stream.metadata for stream in container.streams)
    found = (text for one in tags for key, text in one.items() if key.lower() in keys and text)
    return next(found, None)
