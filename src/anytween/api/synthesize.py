"""Frames from frames, as arrays."""

from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anytween.api.time_file import NOISE
from anytween.engines import loading
from anytween.engines.base import run_engine
from anytween.errors import InputError, ModelError, OptionError, as_memory_error
from anytween.frame import Frame
from anytween.limits import MAX_LIST_ITEMS, MAX_SPAN_STEPS, MAX_TIME_VALUE
from anytween.media.stack_reader import check_shape
from anytween.options import Device, EngineOptions, Quality
from anytween.progress import Reporter

_MOST_NOISE_STEPS = 0.02  # the furthest that a time is moved to put it on a whole step


@as_memory_error()
def synthesize(
    frames: ArrayLike,
    times: ArrayLike,
    at: ArrayLike,
    model: str | Path = "default",
    seed: int = 0,
    device: Device = "auto",
    prompt: str | None = None,
    sampler: str | None = None,
    quality: Quality = "balanced",
    *,
    step: float | None = None,
    **engine_options: Any,
) -> NDArray[Any]:
    """The frames at the times `at`, given `frames` at `times`, in the same layout and dtype.

    `frames` is (N, H, W, C) or (N, H, W). Times are real numbers in any order, and targets may lie
    before, between or after them. A frame that is all NaN counts as missing.

    Times may be in any unit. `step` is the time from one frame of the footage to the next, by
    default the smallest gap between `times`, or with a single frame between `times` and `at`.
    """
    keywords: dict[str, Any] = {"model": model, "seed": seed, "device": device, "quality": quality}
    keywords |= {"prompt": prompt, "sampler": sampler, **engine_options}
    options = EngineOptions.from_keywords(keywords)
    stack = _stack(frames)
    known, wanted = _times(times, "times"), _times(at, "at")
    if len(known) != len(stack):
        raise OptionError(f"there are {len(stack)} frames but {len(known)} times")
    if len(np.unique(known)) != len(known):
        raise OptionError("two frames have the same time")
    shortest = np.diff(np.sort(known)).min(initial=np.inf)
    if shortest < max(1 / MAX_TIME_VALUE, np.ptp(known) / MAX_SPAN_STEPS):
        raise OptionError("two of `times` are too close together to tell apart")
    step = _choose_step(known, wanted) if step is None else _check_step(step)
    known, wanted = _count_steps(known, wanted, step, _measure_precision(times))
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
        engine = loading.load_engine(options, Reporter())
        targets = sorted(places)
        # Neither torch nor OpenCV has a type wider than float64.
        native = stack.dtype.newbyteorder("=") if stack.itemsize <= 8 else np.dtype(np.float64)
        context = [Frame.from_array(stack[i].astype(native, copy=False)) for i in present]
        if engine.spec.grid and any(time % engine.spec.grid for time in targets):
            raise ModelError(
                f"this model makes frames only whole steps apart, and a step is {step:g} here;"
                ' give the time from one frame to the next as `step`, or use `model="default"`'
            )
        made = run_engine(engine, context, known[present].tolist(), targets, seed)
        for time, frame in zip(targets, made, strict=True):
            result[places[time]] = frame.to_array().reshape(stack.shape[1:])
    return result


def _check_step(step: object) -> float:
    if isinstance(step, bool) or not isinstance(step, Real):
        raise OptionError("`step` must be a number, in the unit of `times`")
    if step < 1 / MAX_TIME_VALUE or not step <= MAX_TIME_VALUE:  # NaN fails the second test
        raise OptionError(f"`step` must lie between {1 / MAX_TIME_VALUE:g} and {MAX_TIME_VALUE:g}")
    return float(step)


def _choose_step(known: NDArray[np.float64], wanted: NDArray[np.float64]) -> float:
    """The smallest gap, measured over the whole range if the times lie on its grid."""
    times = np.unique(known if len(known) > 1 else np.append(known, wanted))
    gaps = np.diff(times)
    if len(known) == 1:  # a target may differ from another, or from the frame, by rounding alone
        gaps = gaps[gaps > max(4 * np.spacing(abs(times).max()), 1 / MAX_TIME_VALUE)]
    if not gaps.size:
        return 1.0
    counts = np.rint(gaps / gaps.min())
    mean = gaps.sum() / counts.sum()
    return float(mean if abs(gaps / mean - counts).max() < _MOST_NOISE_STEPS else gaps.min())


def _measure_precision(times: ArrayLike) -> float:
    """The distance between neighbouring floats at the largest of `times`, in their own type."""
    given = np.asarray(times)
    floats = given if given.dtype.kind == "f" else given.astype(np.float64)
    return float(np.spacing(abs(floats).max()))


def _count_steps(
    known: NDArray[np.float64], wanted: NDArray[np.float64], step: float, precision: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Both lists in steps, which are whole numbers where only rounding kept them from being so."""
    rising = np.sort(known)
    # Counting from the closest pair keeps it apart, however far away the other times are.
    origin = rising[np.diff(rising).argmin()] if len(known) > 1 else rising[0]
    steps = (np.append(known, wanted) - origin) / step
    noise = min(max(float(NOISE), 4 * precision / step), _MOST_NOISE_STEPS)
    steps = np.where(abs(steps - np.rint(steps)) < noise, np.rint(steps), steps)
    if len(np.unique(steps[: len(known)])) < len(known):
        raise OptionError(f"two of `times` are too close together for a step of {step:g}")
    return steps[: len(known)], steps[len(known) :]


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
        values = values[: MAX_LIST_ITEMS + 1]
    try:
        if np.asarray(values).dtype.kind in "cmM":  # dates would be cast, each in its own unit
            raise TypeError
        times = np.atleast_1d(np.asarray(values, np.float64))
    except (TypeError, ValueError, OverflowError) as error:
        raise OptionError(f"`{name}` must be a list of numbers") from error
    if times.size > MAX_LIST_ITEMS:
        raise OptionError(f"`{name}` can hold at most {MAX_LIST_ITEMS:,} times")
    if times.ndim != 1 or not np.isfinite(times).all():
        raise OptionError(f"`{name}` must be a list of finite numbers")
    if abs(times).max(initial=0) > MAX_TIME_VALUE:
        raise OptionError(f"`{name}` must lie between -{MAX_TIME_VALUE:g} and {MAX_TIME_VALUE:g}")
    return times
