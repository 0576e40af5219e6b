"""The time coordinate of a dataset that is written, with its bounds and any lead time."""

from collections.abc import Hashable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from anytween.axes import Axes
from anytween.media.dataset_reader import Gridded
from anytween.months import Months, fit_months
from anytween.timeline import VideoInfo

_STALE_ATTRIBUTES = (  # which sum up the input's values or times
    *("actual_range", "time_coverage_start", "time_coverage_end", "time_coverage_duration"),
    *("time_coverage_resolution", "_ChunkSizes"),
)


def drop_stale(attrs: Any) -> dict[Hashable, Any]:
    """Return attributes without those that new frames make untrue."""
    return {key: value for key, value in attrs.items() if key not in _STALE_ATTRIBUTES}


def build_times(
    info: VideoInfo, gridded: Gridded, axes: Axes, times: Sequence[Fraction]
) -> dict[Hashable, xr.Variable]:
    """Return the time coordinate and any bounds, decoded, for frames at these output seconds."""
    clock, old, dim = info.clock, gridded.time, gridded.dims[axes.time]
    if clock is None or (clock.origin is None and not info.has_timestamps):
        return {}
    origin, attrs = clock.origin or Fraction(0), {} if old is None else drop_stale(old.attrs)
    seconds = [clock.locate(time) for time in times]
    values: NDArray[Any]
    if isinstance(origin, Fraction):
        values = np.array([float((origin + s) / (clock.unit_s or 1)) for s in seconds])
        if old is not None and old.dtype.kind == "m":
            values = np.rint(values * 1e9).astype("m8[ns]")
        elif old is None or old.dtype.kind not in "iuf":
            attrs = {"units": "s"} if clock.unit_s == 1 or clock.origin is None else {}
        elif np.array_equal(values, values.astype(old.dtype)):
            values = values.astype(old.dtype)
    else:
        if isinstance(origin, datetime) and origin.tzinfo:
            origin = origin.astimezone(UTC).replace(tzinfo=None)
        dates = [origin + timedelta(microseconds=round(s * 10**6)) for s in seconds]
        values = np.array(dates, "M8[us]" if isinstance(origin, datetime) else object)
        if old is not None and old.dtype.kind == values.dtype.kind == "M":
            alike = values.astype(old.dtype)
            values = alike if (alike.astype(values.dtype) == values).all() else values
        attrs.pop("units", None)
    attrs.pop("bounds", None)
    coordinates = {gridded.time_name: xr.Variable(dim, values, attrs)}
    kinds = {each.dtype.kind.replace("i", "f") for each in (values, old) if each is not None}
    if gridded.lead is not None and old is not None and len(kinds) == 1:
        coordinates[dim] = _extend_lead(gridded.lead, old.values, values)
    if gridded.bounds and old is not None and len(kinds) == 1:
        name, bounds = gridded.bounds
        coordinates[name] = xr.Variable(
            bounds.dims, _move_bounds(bounds.values, old.values, values)
        )
    return coordinates


def _extend_lead(lead: xr.Variable, old: NDArray[Any], new: NDArray[Any]) -> xr.Variable:
    """Return the lead times at new times, given those at the old ones."""
    first, last = lead.values[[0, -1]].astype(np.float64)
    values = first + (last - first) * ((new - old[0]) / (old[-1] - old[0])).astype(np.float64)
    if lead.dtype.kind == "m" or np.allclose(values, np.rint(values), 0, 1e-9):
        values = np.rint(values).astype(np.int64).astype(lead.dtype)
    return xr.Variable(lead.dims, values, drop_stale(lead.attrs))


def _move_bounds(bounds: NDArray[Any], old: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
    """Return the bounds of new times, which each stand for as long a period as the last old one."""
    latest = (np.searchsorted(old, new, "right") - 1).clip(0)
    moved = np.asarray(new[:, None] + (bounds - old[:, None])[latest])
    if old.dtype.kind in "MO" and (months := fit_months(_list_dates(old))):
        whole = Months(months.like)
        for row, dates in enumerate(zip(_list_dates(old[latest]), _list_dates(new), strict=True)):
            before, after = map(months.to_count, dates)
            ends = _list_dates(bounds[latest[row]])
            shift = 0 if after == before else after - round(before)
            moved[row] = [whole.to_date(whole.to_count(end) + shift) for end in ends]
    return moved


def _list_dates(values: NDArray[Any]) -> list[Any]:
    return list(values if values.dtype.kind == "O" else values.astype("M8[us]").tolist())


def encode_times(
    coordinates: dict[Hashable, xr.Variable], gridded: Gridded
) -> dict[Hashable, xr.Variable]:
    """Store dates in the input's calendar, and in its units and its type if those are exact."""
    old = {} if gridded.time is None else gridded.time.encoding
    kept = {key: old[key] for key in ("units", "calendar") if key in old}
    if np.dtype(old.get("dtype", float)).kind in "iu" and "units" in kept:
        kept["units"] = _refine_units(coordinates.values(), kept)
    encoded = {}
    for name, variable in coordinates.items():
        if variable.dtype.kind in "MO":
            variable.encoding = {**kept, "dtype": np.dtype(np.float64)}
            variable = xr.coders.CFDatetimeCoder().encode(variable)
            kept = kept or {key: variable.attrs[key] for key in ("units", "calendar")}
            variable.attrs |= kept  # as the input spells them
            exact = variable.values.astype(old.get("dtype", np.float64))
            variable = variable.copy(data=exact) if (exact == variable.values).all() else variable
        variable.encoding = {"_FillValue": None}
        variable.attrs.pop("_FillValue", None)
        encoded[name] = variable
    if gridded.bounds and gridded.bounds[0] in encoded:
        encoded[gridded.time_name].attrs["bounds"] = gridded.bounds[0]
    return encoded


def _refine_units(variables: Iterable[xr.Variable], encoding: dict[str, Any]) -> str:
    """Return the units of whole numbers, or else finer ones in which all the dates are whole."""
    own, since, epoch = str(encoding["units"]).partition(" since ")
    dates = [variable.values.ravel() for variable in variables if variable.dtype.kind in "MO"]
    for unit in (own, "hours", "minutes", "seconds", "milliseconds") if dates else ():
        units = unit + since + epoch
        wanted = encoding | {"units": units, "dtype": np.dtype(np.float64)}
        variable = xr.Variable("time", np.concatenate(dates), encoding=wanted)
        if not (xr.coders.CFDatetimeCoder().encode(variable).values % 1).any():
            return units
    return own + since + epoch
