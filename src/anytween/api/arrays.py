"""Frames from frames, as arrays."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anytween.api.run import Run
from anytween.api.values import check_seed
from anytween.engines.contract import Quality, check
from anytween.errors import InputError, OptionError, memory_errors
from anytween.frame import Frame
from anytween.limits import LARGEST_TIME, MOST_LISTED, MOST_STEPS
from anytween.media.readers.arrays import check_shape


@memory_errors()
def synthesize(
    frames: ArrayLike,
    times: ArrayLike,
    at: ArrayLike,
    model: str | Path = "default",
    seed: int = 0,
    device: str = "auto",
    prompt: str | None = None,
    sampler: str | None = None,
    quality: Quality = "balanced",
) -> NDArray[Any]:
    """The frames at the times `at`, given `frames` at `times`, in the same layout and dtype.

    `frames` is (N, H, W, C) or (N, H, W). Times are real numbers in any order, and targets may lie
    before, between or after them. A frame that is all NaN counts as missing.
    """
    check_seed(seed)
    stack = _stack(frames)
    known, wanted = _times(times, "times"), _times(at, "at")
    if len(known) != len(stack):
        raise OptionError(f"there are {len(stack)} frames but {len(known)} times")
    if len(np.unique(known)) != len(known):
        raise OptionError("two frames have the same time")
    shortest = np.diff(np.sort(known)).min(initial=np.inf)
    if shortest < max(1 / LARGEST_TIME, np.ptp(known) / MOST_STEPS):
        raise OptionError("two of `times` are too close together to tell apart")
    present = [
        i for i in np.argsort(known) if stack.dtype.kind != "f" or not np.isnan(stack[i]).all()
    ]
    if not present:
        raise InputError("there are no frames to work from")

    result = np.empty((len(wanted), *stack.shape[1:]), stack.dtype)
    given = {known[i]: i for i in present}
    places: dict[float, list[int]] = {}
    for place, time in enumerate(wanted.tolist()):
        if time in given:
            result[place] = stack[given[time]]
        else:
            places.setdefault(time, []).append(place)
    if places:
        engine = Run(None).maker(model, device, seed, prompt, sampler, quality=quality).engine
        targets = sorted(places)
        native = stack.dtype.newbyteorder("=")
        context = [Frame.from_array(stack[i].astype(native, copy=False)) for i in present]
        check(engine.needs, context, targets)
        made = engine.synthesize(context, known[present].tolist(), targets, seed)
        for time, frame in zip(targets, made, strict=True):
            result[places[time]] = frame.to_array().reshape(stack.shape[1:])
    return result


def _stack(frames: ArrayLike) -> NDArray[Any]:
    try:
        stack = np.asarray(frames)
    except ValueError as error:
        raise InputError("the frames must all have one shape") from error
    if stack.ndim not in (3, 4) or 0 in stack.shape:
        raise InputError(f"frames must be (N, H, W, C) or (N, H, W), not {stack.shape}")
    if stack.dtype.kind not in "buif":
        raise InputError(f"frames must be integers or floats, not {stack.dtype}")
    check_shape(stack.shape, "the array")
    return stack


def _times(values: ArrayLike, name: str) -> NDArray[np.float64]:
    if isinstance(values, range):  # which may be far too long to write out
        values = values[: MOST_LISTED + 1]
    try:
        if np.asarray(values).dtype.kind in "cmM":  # dates would be cast, each in its own unit
            raise TypeError
        times = np.atleast_1d(np.asarray(values, np.float64))
    except (TypeError, ValueError, OverflowError) as error:
        raise OptionError(f"`{name}` must be a list of numbers") from error
    if times.size > MOST_LISTED:
        raise OptionError(f"`{name}` can hold at most {MOST_LISTED:,} times")
    if times.ndim != 1 or not np.isfinite(times).all():
        raise OptionError(f"`{name}` must be a list of finite numbers")
    if abs(times).max(initial=0) > LARGEST_TIME:
        raise OptionError(f"`{name}` must lie between -{LARGEST_TIME:g} and {LARGEST_TIME:g}")
    return times
