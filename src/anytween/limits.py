"""Upper limits on inputs and options, so that a typo or a damaged header cannot exhaust memory.

Each limit lies above real use, and docs/limits.md lists them.
"""

import reprlib
from numbers import Integral

from anytween.errors import InputError, OptionError, format_option

MAX_SIDE_PIXELS = 32_000  # OpenCV cannot warp a picture with a side of 32,767
MAX_FRAME_PIXELS = 150_000_000  # in a frame: 16384x8192 has 134 million
MAX_CHANNELS = 4096
MAX_FRAME_VALUES = 4 * MAX_FRAME_PIXELS  # in a frame, over all its channels

MAX_FPS = 1_000_000
MAX_SLOW_FACTOR = 1000  # its inverse is the greatest speed-up
MAX_FRAMES_PER_INPUT_FRAME = 1000  # output frames for each input frame

MAX_INPUT_FRAMES = 100_000_000  # in an input: a day at 1000 frames a second has 86 million
MAX_NEW_FRAMES = 100_000  # new frames at one end of a clip, or in one bridge
MAX_PAUSE_FRAMES = 1_000_000  # output frames for which retiming holds one picture
MAX_REACH_STEPS = 200_000  # steps that an engine which makes every frame on the way will walk

MAX_LIST_ITEMS = 1_000_000  # frames or times named one by one
MAX_TIME_VALUE = 1e30  # in any unit
MAX_SPAN_STEPS = 1e18  # from the first frame to the last, counted in the shortest step between two
MAX_RAMP_KEYS = 200  # speeds in one ramp
MAX_SAMPLES = 1000
MAX_EVAL_WINDOWS = 1_000_000  # for each task of an evaluation
MAX_SEED = 2**63 - 1
MAX_BUDGET_DAYS = 365
MAX_TRAINING_STEPS = 10**9
MAX_STRIDE_FRAMES = 20
MAX_STEP_RATIO = 10**12  # how many times longer or shorter than usual a time file's step may be
MAX_TIME_FILE_BYTES = 100_000_000  # millions of lines

# FFmpeg's option for a decoder, which counts the padding of each row too.
DECODER_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS + 64 * MAX_SIDE_PIXELS)}
FRAME_LIMIT_TEXT = f"{MAX_SIDE_PIXELS:,} pixels a side and {MAX_FRAME_PIXELS:,} in all"


def is_within_frame_limit(size: tuple[int, int]) -> bool:
    """Return whether a width and height are within the limits."""
    return max(size) <= MAX_SIDE_PIXELS and size[0] * size[1] <= MAX_FRAME_PIXELS


def check_frame_size(size: tuple[int, int], source: object, channels: int = 1) -> None:
    """Raise InputError if the header of `source` gives too large a frame. Call before decoding."""
    found = f"{source} has frames of {size[0]}x{size[1]}"
    if not is_within_frame_limit(size):
        raise InputError(f"{found}, and the limit is {FRAME_LIMIT_TEXT}")
    if channels > MAX_CHANNELS or size[0] * size[1] * channels > MAX_FRAME_VALUES:
        raise InputError(
            f"{found} in {channels:,} channels, and the limit is {MAX_CHANNELS:,} channels and"
            f" {MAX_FRAME_VALUES:,} values in all"
        )


def check_frame_count(count: int, source: object) -> None:
    """Raise InputError if `source` claims to have too many frames."""
    if count > MAX_INPUT_FRAMES:
        raise InputError(f"{source} has {count:,} frames, and the limit is {MAX_INPUT_FRAMES:,}")


def check_integer(value: object, option: str, least: int, most: int) -> None:
    """Raise OptionError unless the value of the keyword `option` is an integer in the range."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        given = reprlib.repr(value)
        raise OptionError(f"{format_option(option)} takes a whole number, not {given}")
    if not least <= int(value) <= most:
        raise OptionError(f"{format_option(option)} must be from {least} to {most:,}")
