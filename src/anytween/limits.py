"""The most that anytween takes. Each limit lies above real use, and docs/limits.md lists them."""

import reprlib
from numbers import Integral

from anytween.errors import InputError, OptionError, format_option

MAX_SIDE_PIXELS = 32_000  # pixels on a side; OpenCV warps no picture of 32,767
MAX_FRAME_PIXELS = 150_000_000  # in a frame: 16384x8192 has 134 million
MAX_CHANNELS = 4096
MAX_FRAME_VALUES = 4 * MAX_FRAME_PIXELS  # in a frame, over all its channels

MAX_FPS = 1_000_000  # frames a second
MAX_SLOW_FACTOR = 1000  # times; the fastest is its inverse
MAX_FRAMES_PER_INPUT_FRAME = 1000  # output frames for each input frame

MAX_INPUT_FRAMES = 100_000_000  # in an input: a day at 1000 frames a second has 86 million
MAX_NEW_FRAMES = 100_000  # new frames at one end of a clip, or in one bridge
MAX_PAUSE_FRAMES = 1_000_000  # output frames for which retiming holds one picture
MAX_REACH_STEPS = 200_000  # steps that an engine which makes every frame on the way will walk

MAX_LIST_ITEMS = 1_000_000  # frames or times named one by one
MAX_TIME_VALUE = 1e30  # in any unit
MAX_SPAN_STEPS = 1e18  # from the first frame to the last, counted in the shortest step between two
MAX_SAMPLES = 1000
MAX_EVAL_WINDOWS = 1_000_000  # for each task of an evaluation
MAX_SEED = 2**63 - 1
MAX_BUDGET_DAYS = 365  # days
MAX_STRIDE_FRAMES = 20  # frames
MAX_STEP_RATIO = 10**12  # how many times longer or shorter than usual a time file's step may be
MAX_TIME_FILE_BYTES = 100_000_000  # bytes: millions of lines

# FFmpeg's option for a decoder, which counts the padding of each row too.
DECODER_LIMIT = {"max_pixels": str(MAX_FRAME_PIXELS + 64 * MAX_SIDE_PIXELS)}
FRAME_LIMIT = f"{MAX_SIDE_PIXELS:,} pixels a side and {MAX_FRAME_PIXELS:,} in all"


def frame_fits(size: tuple[int, int]) -> bool:
    return max(size) <= MAX_SIDE_PIXELS and size[0] * size[1] <= MAX_FRAME_PIXELS


def check_frame(size: tuple[int, int], source: object, channels: int = 1) -> None:
    """Refuse the width and height that the header of `source` gives, before anything is decoded."""
    has = f"{source} has frames of {size[0]}x{size[1]}"
    if not frame_fits(size):
        raise InputError(f"{has}, and the limit is {FRAME_LIMIT}")
    if channels > MAX_CHANNELS or size[0] * size[1] * channels > MAX_FRAME_VALUES:
        raise InputError(
            f"{has} in {channels:,} channels, and the limit is {MAX_CHANNELS:,} channels and"
            f" {MAX_FRAME_VALUES:,} values in all"
        )


def check_frame_count(count: int, source: object) -> None:
    if count > MAX_INPUT_FRAMES:
        raise InputError(f"{source} has {count:,} frames, and the limit is {MAX_INPUT_FRAMES:,}")


def check_integer(value: object, option: str, least: int, most: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise OptionError(
            f"{format_option(option)} takes a whole number, not {reprlib.repr(value)}"
        )
    if not least <= int(value) <= most:
        raise OptionError(f"{format_option(option)} must be from {least} to {most:,}")
