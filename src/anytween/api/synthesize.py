"""`synthesize`: new frames from an array of frames, with no files and no analysis."""

from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anytween.analysis.damage import is_missing
from anytween.api.in_memory import to_kind, to_slice
from anytween.api.time_file import FLOAT_NOISE_STEPS
from anytween.api.time_list import count_seconds, to_python
from anytween.engines import loading
from anytween.engines.base import run_engine
from anytween.engines.measurements.engine import adapt_engine
from anytween.errors import InputError, ModelError, OptionError, as_memory_error, format_option
from anytween.limits import MAX_LIST_ITEMS, MAX_SPAN_STEPS, MAX_TIME_VALUE
from anytween.media.array_reader import open_array
from anytween.options import Device, EngineOptions, Quality, ReadOptions
from anytween.progress import Reporter
from anytween.timeline import Clock

_MAX_SNAP_STEPS = 0.02  # the furthest that a time is moved to put it on a whole step


@as_memory_error()
def synthesize(
    frames: Any,
    times: Any,
    at: Any,
    model: str | Path = "default",
    seed: int = 0,
    device: Device = "auto",
    prompt: str | None = None,
    sampler: str | None = None,
    quality: Quality = "balanced",
    *,
    axes: str | None = None,
    step: Any = None,
    nodata: float | str | None = None,
    labels: bool = False,
    **engine_options: Any,
) -> Any:
    """Make the frames at the times `at`, given `frames` at `times`.

    This interpolates, predicts and looks back in one call. Unlike the jobs of a `Clip`, it does not
    look for cuts or repeated frames.

    Args:
        frames: An array, a masked array, a tensor or a DataArray, of integers, floats or booleans.
            A frame with no data in any pixel counts as missing.
        times: A different number or date for each frame, in any order and any unit.
        at: The times to make, before, between or after `times`, in any order.
        model: A bundled model's name, a model's folder or a Hugging Face id.
        seed: The seed of a stochastic model.
        device: "auto", "cpu", "cuda", "cuda:N", "mps" or a `torch.device`.
        prompt: What a text-conditioned diffusion model is to show.
        sampler: A diffusion model's sampler. By default, the best that the model supports.
        quality: "fast", "balanced" or "best": a motion model's speed against its picture.
        axes: The axes of `frames`, such as "TCYX", as in `open`. By default (N, H, W), or
            (N, H, W, C) with up to four channels, of which three are RGB.
        step: The time from one frame of the footage to the next, in the unit of `times`, or for
            dates as a duration. By default the smallest gap between `times`, or with one frame
            between `times` and `at`.
        nodata: The number that means no data, as in `open`.
        labels: The values name objects or classes, and are never mixed.
        **engine_options: Any other option of the engine, as the jobs take it.

    Returns:
        A frame for each of `at`, in the kind of array, axes, dtype and units of `frames`. A time
        that is among `times` gives its own frame exactly.

    Raises:
        InputError: `frames` has the wrong shape or type, is too large, or is all NaN.
        OptionError: The times or an option are malformed or out of range.
        ModelError: The model cannot be loaded, or cannot make these frames.
        OutOfMemoryError: The machine or its GPU has too little memory.

    Example:
        >>> frames = np.load("radar.npy")[[0, 1, 4, 5]]
        >>> made = anytween.synthesize(frames, times=[0, 1, 4, 5], at=[-1, 2, 2.5, 6])
        >>> len(made)
        4
    """
    keywords: dict[str, Any] = {"model": model, "seed": seed, "device": device, "quality": quality}
    keywords |= {"prompt": prompt, "sampler": sampler, **engine_options}
    options = EngineOptions.from_keywords(keywords)
    source = open_array(frames, ReadOptions(axes, nodata, None, labels), in_time_order=False)
    info, stack = source.info, [timed.frame for timed in source.frames(lambda _: None)]
    times, at, step, clock = _count_dates(times, at, step)
    known, wanted = _check_times(times, "times"), _check_times(at, "at")
    if len(known) != len(stack):
        raise OptionError(f"there are {len(stack)} frames but {len(known)} times")
    if len(np.unique(known)) != len(known):
        raise OptionError("two frames have the same time")
    shortest = np.diff(np.sort(known)).min(initial=np.inf)
    if shortest < max(1 / MAX_TIME_VALUE, np.ptp(known) / MAX_SPAN_STEPS):
        raise OptionError("two of `times` are too close together to tell apart")
    moments = [Fraction(str(time)) for time in wanted.tolist()] if info.dataset else []
    step = _choose_step(known, wanted) if step is None else _check_step(step)
    known, wanted = _convert_to_steps(known, wanted, step, _measure_precision(times))
    present = [i for i in np.argsort(known) if not is_missing(stack[i])]
    if not present:
        raise InputError("there are no frames to work from")

    assert info.axes
    like = to_slice(stack[0], info, source.original)
    result = np.empty_like(like, shape=(len(wanted), *like.shape), order="C")
    index_by_time = {known[i]: i for i in present}
    positions: dict[float, list[int]] = {}  # where in the result each new frame goes
    for position, time in enumerate(wanted.tolist()):
        if time in index_by_time:
            result[position] = to_slice(stack[index_by_time[time]], info, source.original)
        else:
            positions.setdefault(time, []).append(position)
    if positions:
        engine = adapt_engine(loading.load_engine(options, Reporter()), info.measurement)
        targets = sorted(positions)
        context = [stack[i] for i in present]
        if engine.spec.grid_steps and any(time % engine.spec.grid_steps for time in targets):
            raise ModelError(
                f"this model makes frames only whole steps apart, and a step is {step:g} here;"
                f" give the time from one frame to the next as {format_option('step')}, or use"
                f" {format_option('model', 'default')}"
            )
        made = run_engine(engine, context, known[present].tolist(), targets, seed)
        for time, frame in zip(targets, made, strict=True):
            result[positions[time]] = to_slice(frame, info, source.original)
    result = result.transpose(np.insert(np.arange(1, result.ndim), info.axes.time, 0))
    return to_kind(result, replace(info, clock=clock), source.original, moments)


def _count_dates(times: Any, at: Any, step: Any) -> tuple[Any, Any, Any, Clock]:
    """Turn any dates or durations into seconds, and return the clock that turns them back."""
    try:
        first = next(iter(np.ravel(times[:1] if isinstance(times, range) else times)), 0)
    except ValueError as error:
        raise OptionError("`times` must be a list of numbers or dates") from error
    if np.asarray(first).dtype.kind in "biufc" or isinstance(first, Real | Decimal):
        return times, at, step, Clock(Fraction, Fraction(1), Fraction(0))
    try:
        known, wanted = (to_python(v, "") if np.size(v) else [] for v in (times, at))
        origin = known[0] - known[0] if isinstance(known[0], timedelta) else known[0]
        seconds = ([float(count_seconds(t - origin)) for t in part] for part in (known, wanted))
        times, at = seconds
        step = None if step is None else float(count_seconds(to_python(step, "")[0]))
    except (InputError, TypeError) as error:
        expected = "all numbers, or else dates of one kind with a duration as `step`"
        raise OptionError(f"`times` and `at` must be {expected}") from error
    origin = Fraction(0) if isinstance(origin, timedelta) else origin
    return times, at, step, Clock(Fraction, Fraction(1), origin, Fraction(1))


def _check_step(step: object) -> float:
    """Return the caller's `step` as a float, or raise OptionError."""
    if isinstance(step, bool) or not isinstance(step, Real):
        raise OptionError("`step` must be a number, in the unit of `times`")
    if step < 1 / MAX_TIME_VALUE or not step <= MAX_TIME_VALUE:  # NaN fails the second test
        raise OptionError(f"`step` must lie between {1 / MAX_TIME_VALUE:g} and {MAX_TIME_VALUE:g}")
    return float(step)


def _choose_step(known: NDArray[np.float64], wanted: NDArray[np.float64]) -> float:
    """Return the default step: the smallest gap between the times.

    If they lie on its grid, it is averaged over their whole range, which cancels rounding.
    """
    times = np.unique(known if len(known) > 1 else np.append(known, wanted))
    gaps = np.diff(times)
    if len(known) == 1:  # a target may differ from another, or from the frame, by rounding alone
        gaps = gaps[gaps > max(4 * np.spacing(abs(times).max()), 1 / MAX_TIME_VALUE)]
    if not gaps.size:
        return 1.0
    counts = np.rint(gaps / gaps.min())
    mean = gaps.sum() / counts.sum()
    return float(mean if abs(gaps / mean - counts).max() < _MAX_SNAP_STEPS else gaps.min())


def _measure_precision(times: ArrayLike) -> float:
    """Return the spacing of floats at the largest of `times`, in the caller's own dtype."""
    given = np.asarray(times)
    floats = given if given.dtype.kind == "f" else given.astype(np.float64)
    return float(np.spacing(abs(floats).max()))


def _convert_to_steps(
    known: NDArray[np.float64], wanted: NDArray[np.float64], step: float, precision: float
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Convert both lists to steps, snapping to whole numbers what only rounding keeps off them."""
    rising = np.sort(known)
    # Counting from the closest pair keeps it apart, however far away the other times are.
    origin = rising[np.diff(rising).argmin()] if len(known) > 1 else rising[0]
    steps = (np.append(known, wanted) - origin) / step
    tolerance = min(max(float(FLOAT_NOISE_STEPS), 4 * precision / step), _MAX_SNAP_STEPS)
    steps = np.where(abs(steps - np.rint(steps)) < tolerance, np.rint(steps), steps)
    if len(np.unique(steps[: len(known)])) < len(known):
        raise OptionError(f"two of `times` are too close together for a step of {step:g}")
    return steps[: len(known)], steps[len(known) :]


def _check_times(values: ArrayLike, name: str) -> NDArray[np.float64]:
    """Return the argument called `name` as a 1-D float64 array, or raise OptionError."""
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
