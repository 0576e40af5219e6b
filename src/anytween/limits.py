"""The most that anytween takes. Each limit lies above real use, and docs/limits.md lists them."""

import reprlib
from numbers import Integral

from anytween.errors import InputError, OptionError

WIDEST = 32_000  # pixels on a side; OpenCV warps no picture of 32,767
MOST_PIXELS = 150_000_000  # in a frame: 16384x8192 has 134 million
MOST_CHANNELS = 4096
MOST_VALUES = 4 * MOST_PIXELS  # in a frame, over all its channels

HIGHEST_RATE = 1_000_000  # frames a second
SLOWEST = 1000  # times; the fastest is its inverse
DENSEST = 1000  # output frames for each input frame

MOST_FRAMES = 100_000_000  # in an input: a day at 1000 frames a second has 86 million
LONGEST = 100_000  # new frames at one end of a clip, or in one bridge
LONGEST_PAUSE = 1_000_000  # output frames for which retiming holds one picture
FARTHEST = 200_000  # steps that an engine which makes every frame on the way will walk

MOST_LISTED = 1_000_000  # frames or times named one by one
LARGEST_TIME = 1e30  # in any unit
MOST_STEPS = 1e18  # from the first frame to the last, counted in the shortest step between two
MOST_SAMPLES = 1000
MOST_WINDOWS = 1_000_000  # for each task of an evaluation
LARGEST_SEED = 2**63 - 1
LONGEST_BUDGET = 365  # days
LONGEST_STRIDE = 20  # frames
MOST_UNEVEN = 10**12  # how many times longer or shorter than usual a time file's step may be
LARGEST_TIME_FILE = 100_000_000  # bytes: millions of lines

# FFmpeg's option for a decoder, which counts the padding of each row too.
DECODER_LIMIT = {"max_pixels": str(MOST_PIXELS + 64 * WIDEST)}
FRAME_LIMIT = f"{WIDEST:,} pixels a side and {MOST_PIXELS:,} in all"


def frame_fits(size: tuple[int, int]) -> bool:
    return max(size) <= WIDEST and size[0] * size[1] <= MOST_PIXELS


def check_frame(size: tuple[int, int], source: object, channels: int = 1) -> None:
    """Refuse the width and height that the header of `source` gives, before anything is decoded."""
    has = f"{source} has frames of {size[0]}x{size[1]}"
    if not frame_fits(size):
        raise InputError(f"{has}, and the limit is {FRAME_LIMIT}")
    if channels > MOST_CHANNELS or size[0] * size[1] * channels > MOST_VALUES:
        raise InputError(
            f"{has} in {channels:,} channels, and the limit is {MOST_CHANNELS:,} channels and"
            f" {MOST_VALUES:,} values in all"
        )


def check_frame_count(count: int, source: object) -> None:
    if count > MOST_FRAMES:
        raise InputError(f"{source} has {count:,} frames, and the limit is {MOST_FRAMES:,}")


def check_whole(value: object, option: str, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise OptionError(f"{option} takes a whole number, not {reprlib.repr(value)}")
    if not least <= int(value) <= most:
        raise OptionError(f"{option} must be from {least} to {most:,}")
