"""Finding the parts of a dataset by the CF conventions: its variable, its time and its axes."""

import warnings
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from anytween.axes import name_axes
from anytween.errors import InputError, format_option

_DIMENSION_NAMES = {  # and CF's standard names
    "T": ("t", "time", "times", "frame", "frames", "step", "valid_time"),
    "Y": ("y", "lat", "latitude", "rlat", "row", "south_north", "projection_y_coordinate"),
    "X": ("x", "lon", "longitude", "rlon", "col", "west_east", "projection_x_coordinate"),
    "Z": ("z", "lev", "level", "depth", "altitude"),
    "C": ("c", "channel", "band"),
    "S": ("rgb", "rgba"),
}


def read_bounds(
    dataset: xr.Dataset, time: xr.Variable, path: Path
) -> tuple[Hashable, xr.Variable] | None:
    """Return the name and the decoded values of a time coordinate's bounds, if it has them."""
    name = time.attrs.get("bounds", time.encoding.get("bounds"))
    if name not in dataset.variables:
        return None
    bounds = dataset.variables[name]
    bounds = bounds.set_dims((*time.dims, bounds.dims[-1])).copy()
    if bounds.dtype.kind in "iuf":  # with no units, they have their coordinate's
        shared = {"units", "calendar"} & {*time.encoding}
        bounds.attrs = {key: time.encoding[key] for key in shared} | bounds.attrs
    return name, decode_time(bounds, path)


def read_lead(dataset: xr.Dataset, time: xr.Variable | None) -> xr.Variable | None:
    """Return the coordinate of the time's dimension, if it rises evenly with the time."""
    if time is None or time.size < 2 or (lead := dataset.variables.get(time.dims[0])) is None:
        return None
    if lead.dtype.kind not in "iufm" or not (np.diff(time.values) > 0 * np.diff(time.values)).all():
        return None
    shares = [(v - v[0]) / (v[-1] - v[0]) for v in (time.values, lead.values) if v[-1] != v[0]]
    is_even = len(shares) == 2 and np.allclose(*(share.astype(float) for share in shares))
    return lead.to_base_variable().compute() if is_even else None


def list_pictures(dataset: xr.Dataset) -> list[Hashable]:
    """List the variables that hold pictures, and are not another's coordinates or bounds."""
    cited = {
        word
        for variable in dataset.variables.values()
        for key in ("coordinates", "bounds", "ancillary_variables")
        for word in str(variable.attrs.get(key, "")).split()
    }
    arrays = dataset.data_vars.items()
    return [n for n, v in arrays if v.ndim >= 2 and v.dtype.kind in "buif" and n not in cited]


def choose_variable(dataset: xr.Dataset, wanted: str | None, path: Path) -> Hashable:
    """Return the variable that the user names, or else the only one that can be frames."""
    found = list_pictures(dataset)
    if wanted in dataset.data_vars and dataset[wanted].ndim >= 2:
        return wanted
    found = [name for name in found if _find_role(dataset, name) not in ("Y", "X")]
    found = [name for name in found if dataset[name].ndim > 2] or found
    if not found:
        raise InputError(f"{path} has no variable of frames at its top level")
    if wanted is None and len(found) == 1:
        return found[0]
    problem = "has several variables" if wanted is None else f"has no frames in {wanted!r}"
    choices = ", ".join(map(str, found[:20]))
    raise InputError(f"{path} {problem}; give {format_option('variable')} one of: {choices}")


def _find_role(dataset: xr.Dataset, name: Hashable) -> str | None:
    """Return the letter of the axis that a dimension or a coordinate is, if it says."""
    variable = dataset.variables.get(name)
    attrs = {} if variable is None else variable.attrs
    if attrs.get("axis") in ("T", "Z", "Y", "X"):
        return str(attrs["axis"])
    words = {str(name).lower(), str(attrs.get("standard_name"))}
    return next((role for role, names in _DIMENSION_NAMES.items() if words & {*names}), None)


def find_time(dataset: xr.Dataset, variable: xr.Variable, names: str | None) -> Hashable | None:
    """Return the name of the coordinate that gives the variable's times, if there is one."""
    candidates = []
    for name, each in dataset.variables.items():
        is_date = each.dtype.kind == "M" or " since " in str(each.attrs.get("units"))
        is_date |= isinstance(dataset.indexes.get(name), xr.CFTimeIndex)
        is_named, is_along = _find_role(dataset, name) == "T", {*each.dims} & {*variable.dims}
        if names and len(names) == variable.ndim:
            fits = each.dims == (variable.dims[names.index("T")],)
            is_named |= each.dims == (name,)
        else:
            fits = each.ndim <= 1 and (bool(is_along) or (each.size == 1 and is_date))
        if fits and (is_date or is_named) and (is_date or each.dtype.kind in "iufm"):
            candidates.append(((each.size > 1, is_date, is_named, bool(is_along)), name))
    return max(candidates, key=lambda pair: pair[0])[1] if candidates else None


def decode_time(variable: xr.Variable, path: Path) -> xr.Variable:
    """Return a time coordinate as dates if it counts from one, and otherwise as it is."""
    units = str(variable.attrs.get("units"))
    # Months and years have no one length, so they stay numbers.
    if variable.dtype.kind == "M" or units.startswith(("month", "year")):
        values = np.asarray(variable.data, getattr(variable.dtype, "base", None))  # in UTC
        return xr.Variable(variable.dims, values, variable.attrs, variable.encoding)
    try:
        with warnings.catch_warnings(action="ignore"):
            alone = xr.Dataset({"": variable.to_base_variable()})
            return xr.decode_cf(alone, decode_timedelta=False).variables[""].compute()
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} has times that cannot be read as {units!r}") from error


def name_dimensions(
    dataset: xr.Dataset,
    dims: Sequence[Hashable],
    shape: Sequence[int],
    time: xr.Variable | None,
    dtype: np.dtype[Any],
    path: Path,
) -> str:
    """Name each dimension. A picture's are the last two, by the conventions, unless they say."""
    names = ["Q"] * len(dims)
    if time is not None:
        names[dims.index(time.dims[0])] = "T"
    for index, dim in enumerate(dims):
        if (role := _find_role(dataset, dim)) and role not in names and names[index] == "Q":
            names[index] = role
    if set(names) == {"Q"}:
        return name_axes(shape, dtype, path)
    for role in "XYT":
        free = [n for n, name in enumerate(names) if name == "Q" and shape[n] > 1]
        if role in names:
            continue
        if not free or (role == "T" and len(free) > 1):
            lacks = "time" if role == "T" else "picture"
            raise InputError(
                f"{path} has no {lacks} dimension that is known for one, among"
                f" {', '.join(map(str, dims))}; name them with {format_option('axes')}"
            )
        names[free[-1]] = role
    return "".join(names)
