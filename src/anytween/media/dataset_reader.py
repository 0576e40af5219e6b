"""Reading NetCDF, Zarr and DataArrays through xarray, by the CF conventions.

One variable is read, a block of frames at a time. Files are opened undecoded, so that every number
and attribute can be written back as it was.
"""

import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from anytween.axes import Axes
from anytween.errors import AnytweenError, InputError
from anytween.frame import Frame
from anytween.media.dataset_layout import (
    choose_variable,
    decode_time,
    find_time,
    list_pictures,
    name_dimensions,
    read_bounds,
    read_lead,
)
from anytween.media.source import Source
from anytween.media.stack_reader import check_stack_shape, make_source, to_native
from anytween.media.values import cast_fill
from anytween.nodata import Encoding
from anytween.options import ReadOptions
from anytween.timeline import Measurement

PACKING_ATTRIBUTES = "_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned"
RANGE_ATTRIBUTES = "valid_range", "valid_min", "valid_max"
_STORAGE_ATTRIBUTES = *PACKING_ATTRIBUTES, *RANGE_ATTRIBUTES
_BLOCK_BYTES = 2**26  # the most that is read at once, where a chunk spans many frames


@dataclass(frozen=True)
class Gridded:
    """A dataset's variable and what surrounds it, for the output to have the same.

    Attributes:
        others: The dataset's attributes, and its variables that do not depend on time.
        name: The variable's name, which only a DataArray may lack.
        dims: Its dimensions, time among them.
        attrs: Its attributes.
        storage: xarray's `encoding` of it, such as its compression.
        time_name: The name of the time coordinate.
        time: That coordinate, decoded, if there is one.
        bounds: The name and the decoded values of its cell bounds, if it has them.
        size: The width and height that `others` describe.
        dropped: The variables that change with time, and so cannot be kept.
        lead: The time dimension's own coordinate, if that is another which keeps pace with the
            clock, as a forecast's lead time does.
        read: Yields the input's frames, as the variable has them.
    """

    others: xr.Dataset
    name: Hashable
    dims: tuple[Hashable, ...]
    attrs: Mapping[Hashable, Any]
    storage: Mapping[Hashable, Any]
    time_name: Hashable
    time: xr.Variable | None
    bounds: tuple[Hashable, xr.Variable] | None
    size: tuple[int, int]
    dropped: tuple[Hashable, ...]
    lead: xr.Variable | None = None
    read: Callable[[], Iterator[Frame]] = lambda: iter(())

    def list_uneven_steps(self) -> set[int]:
        """Return the frames after which the time to the next is not the usual one."""
        if self.time is None or self.time.size < 2:
            return set()
        steps = np.diff(self.time.values)
        usual = np.sort(steps)[(len(steps) - 1) // 2]
        return {n for n, step in enumerate(steps) if abs(step - usual) > usual / 4}


@dataclass(frozen=True)
class _Part:
    """What one file holds of the frames. Scans may each have a file."""

    path: Path
    load: Callable[[], AbstractContextManager[xr.Dataset]]
    gridded: Gridded
    axes: Axes
    count: int
    encoding: Encoding

    def read(self, indices: Sequence[int]) -> Iterator[Frame]:
        """Yield these frames as they are stored."""
        dim, first, block = self.gridded.dims[self.axes.time], -1, np.empty(0)
        with self.load() as dataset:
            variable = dataset.variables[self.gridded.name]
            chunk = variable.encoding.get("preferred_chunks", {}).get(dim, 1)
            chunk = chunk if isinstance(chunk, int) else 1
            length = max(1, min(chunk, _BLOCK_BYTES * self.count // variable.nbytes))
            for index in indices:
                if first != index - index % length:
                    first = index - index % length
                    part = variable.isel({dim: slice(first, first + length)}, "ignore")
                    block = to_native(part.load().set_dims(self.gridded.dims).values, self.path)
                stored = block.take(index - first, self.axes.time)
                yield self.axes.to_frame(stored.view(self.encoding.dtype))


def open_dataset(path: Path, files: Sequence[Path], options: ReadOptions) -> Source:
    """Open a NetCDF file, a Zarr store, or the `files` of a folder, as a source named `path`."""
    parts = [_read_part(files[0], partial(_open_file, files[0]), options)]
    for file in files[1:]:
        part = _read_part(file, partial(_open_file, file), options)
        parts[0] = replace(parts[0], gridded=_keep_shared(parts[0], part))
        parts.append(replace(part, gridded=replace(part.gridded, others=xr.Dataset())))
    return _join_parts(path, "zarr" if files[0].is_dir() else "netcdf", parts)


def open_xarray(
    given: xr.DataArray | xr.Dataset, path: Path, options: ReadOptions, in_time_order: bool
) -> Source:
    """Open a DataArray or a Dataset, which stays lazy if it is, as a source named `path`."""
    if isinstance(given, xr.DataArray):
        options = replace(options, variable=None)
        dataset = given.to_dataset(name=given.name or "values").copy()
    else:
        dataset = given.copy()
    for variable in (dataset.variables[name] for name in list_pictures(dataset)):
        if "dtype" not in variable.encoding:  # a computed result inherits its operand's attributes
            variable.attrs = {k: v for k, v in variable.attrs.items() if k not in RANGE_ATTRIBUTES}
    return _join_parts(
        path, "xarray", [_read_part(path, lambda: nullcontext(dataset), options)], in_time_order
    )


def read_encoding(attrs: Mapping[Hashable, Any], dtype: np.dtype[Any]) -> Encoding:
    """Return how a variable of this type and with these CF attributes is stored."""
    stored = dtype
    if dtype.kind == "i" and str(attrs.get("_Unsigned")).lower() == "true":
        stored = np.dtype(f"u{dtype.itemsize}")

    def read(*names: str) -> list[Any]:
        found = [n for name in names if attrs.get(name) is not None for n in np.ravel(attrs[name])]
        numbers = [n.item() if np.issubdtype(type(n), np.number) else float(n) for n in found]
        return [n % 256**dtype.itemsize for n in numbers] if stored != dtype else numbers

    fills = (cast_fill(fill, stored) for fill in read("_FillValue", "missing_value"))
    low = read("valid_range", "valid_min")[:1] or [-math.inf]
    high = read("valid_max", "valid_range")[-1:] or [math.inf]
    scale, offset = (
        np.ravel(attrs.get(*name))[0] for name in (("scale_factor", 1), ("add_offset", 0))
    )
    valid = low[0], high[0]
    if stored.kind != "f" and any(isinstance(end, float) and math.isfinite(end) for end in valid):
        low[0], high[0] = sorted((end - float(offset)) / float(scale) for end in valid)  # unpacked
        valid = np.round(low[0]), np.round(high[0])
    unique = tuple(dict.fromkeys(fill for fill in fills if fill is not None))
    return Encoding(stored, unique, float(scale), float(offset), valid)


@contextmanager
def _open_file(path: Path) -> Iterator[xr.Dataset]:
    """Open a file undecoded, and raise InputError for any failure while it is in use."""
    engine = "zarr" if path.is_dir() else "netcdf4"
    try:
        with warnings.catch_warnings(action="ignore"):  # such as for unconsolidated Zarr
            dataset = xr.open_dataset(path, engine=engine, decode_cf=False, cache=False)
        with dataset:
            _check_whole(path, dataset)
            yield dataset
    except (AnytweenError, MemoryError):
        raise
    except Exception as error:  # damage surfaces as whatever the library or a codec tripped over
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{path} is truncated, damaged or not for xarray: {cause}") from error


def _check_whole(path: Path, dataset: xr.Dataset) -> None:
    """Raise InputError for a classic NetCDF file that is cut short, which would read as zeros."""
    if path.is_file():
        with path.open("rb") as file:
            is_classic = file.read(3) == b"CDF"
        if is_classic and path.stat().st_size < dataset.nbytes:
            raise InputError(f"{path} is truncated: it ends before its last frame does")


def _read_part(
    path: Path, load: Callable[[], AbstractContextManager[xr.Dataset]], options: ReadOptions
) -> _Part:
    """Read everything about a dataset's variable but its values."""
    with load() as dataset:
        name = choose_variable(dataset, options.variable, path)
        variable = dataset.variables[name]
        time_name = find_time(dataset, variable, options.axes)
        time = None if time_name is None else decode_time(dataset.variables[time_name], path)
        dims, shape = variable.dims, variable.shape
        if time is not None and not set(time.dims) & set(dims):  # the file is one scan
            dims, shape = (time.dims[0] if time.dims else time_name, *dims), (1, *shape)
            time = xr.Variable(dims[:1], time.values.reshape(1), time.attrs, time.encoding)
        names = options.axes or name_dimensions(dataset, dims, shape, time, variable.dtype, path)
        axes = Axes.from_shape(names, shape, path)
        check_stack_shape(axes, shape, path)
        bounds = None if time is None else read_bounds(dataset, time, path)
        lead = None if time_name in dims else read_lead(dataset, time)
        own = {name, time_name, bounds[0] if bounds else None, *(() if lead is None else lead.dims)}
        own &= {*dataset.variables}
        timed = [
            n for n, v in dataset.variables.items() if dims[axes.time] in v.dims and n not in own
        ]
        pictures = [n for n in list_pictures(dataset) if n not in own and dims != variable.dims]
        dropped = tuple(dict.fromkeys(timed + pictures))
        others = dataset.drop_vars([*own, *dropped]).load()
        size = shape[names.index("X")], shape[names.index("Y")]
        gridded = Gridded(
            others,
            name,
            dims,
            variable.attrs,
            variable.encoding,
            dims[axes.time] if time_name is None else time_name,
            time,
            bounds,
            size,
            dropped,
            lead,
        )
        encoding = _find_encoding(variable, path)
    return _Part(path, load, gridded, axes, shape[axes.time], encoding)


def _find_encoding(variable: xr.Variable, path: Path) -> Encoding:
    """Return how a variable's values are stored, of which only a range is left once decoded."""
    dtype, storage = to_native(np.empty(0, variable.dtype), path).dtype, variable.encoding
    if not storage.keys() & {"scale_factor", "add_offset"}:
        return read_encoding(variable.attrs, dtype)
    packed = read_encoding(variable.attrs | storage, np.dtype(storage.get("dtype", dtype)))
    ends = packed.valid[0] - 0.5, packed.valid[1] + 0.5
    low, high = sorted(end * packed.scale + packed.offset for end in ends)
    return Encoding(dtype, valid=(low, high))


def _join_parts(
    path: Path, container: str, parts: Sequence[_Part], in_time_order: bool = True
) -> Source:
    """Return the source of all the parts' frames, in the order of their times."""
    first, gridded, notes = parts[0], parts[0].gridded, []
    order = [(n, index) for n, part in enumerate(parts) for index in range(part.count)]
    if gridded.time is not None and in_time_order:
        time = _concatenate([part.gridded.time for part in parts], path)
        rising = np.argsort(time.values, kind="stable")
        order, gridded = [order[n] for n in rising], replace(gridded, time=time[rising])
        _check_distinct(time.values[rising], [parts[n].path for n, _ in order])
        bounds = [part.gridded.bounds[1] for part in parts if part.gridded.bounds]
        if gridded.bounds and len(bounds) == len(parts):
            gridded = replace(
                gridded, bounds=(gridded.bounds[0], _concatenate(bounds, path)[rising])
            )
        if len(parts) == 1 and (np.diff(rising) < 0).any():
            notes.append(f"The frames of {path.name} were put in the order of their times.")
    is_uniform = all(part.encoding == first.encoding for part in parts)
    if not is_uniform:
        notes.append("The files are packed differently, so the output is not packed.")
        attrs = {k: v for k, v in gridded.attrs.items() if k not in _STORAGE_ATTRIBUTES}
        gridded = replace(gridded, attrs=attrs, storage={"zlib": True})

    def read(skip: int = 0) -> Iterator[Frame]:
        for number, run in groupby(order[skip:], itemgetter(0)):
            for frame in parts[number].read([index for _, index in run]):
                if not is_uniform:
                    values = parts[number].encoding.decode(frame).to_array()
                    frame = Frame.from_array(values.astype(np.float64))
                yield frame

    source = make_source(path, container, first.axes, len(order), read, notes)
    declared = {*first.gridded.attrs} | {k for k, v in gridded.storage.items() if v is not None}
    measurement = Measurement(
        labels="flag_meanings" in gridded.attrs and "units" not in gridded.attrs,
        declares_nodata=bool(declared & {"_FillValue", "missing_value"}),
        units=str(gridded.attrs.get("units", "")),
    )
    is_plain = not is_uniform or first.encoding == Encoding(first.encoding.dtype)
    encoding = None if is_plain else first.encoding
    gridded = replace(gridded, read=read)
    info = replace(source.info, dataset=gridded, encoding=encoding, measurement=measurement)
    return replace(source, info=info, facts={**source.facts, "variable": str(gridded.name)})


def _check_distinct(times: NDArray[Any], paths: Sequence[Path]) -> None:
    """Raise InputError if two of the sorted times are equal. `paths` has each one's file."""
    for number in np.flatnonzero(times[1:] == times[:-1]).tolist():
        files = " and ".join(map(str, dict.fromkeys(paths[number : number + 2])))
        time = str(times[number]).removesuffix(".000000000")
        raise InputError(f"two frames of {files} have the time {time}; remove one of them")


def _concatenate(variables: Sequence[Any], path: Path) -> xr.Variable:
    """Join the times of several files. Raise InputError if they are not of one kind."""
    kinds = {
        (v.dtype.kind in "iuf", v.attrs.get("units"), type(v.values.flat[0])) for v in variables
    }
    if len(kinds) > 1:
        raise InputError(f"the files in {path} count time in different units or calendars")
    joined: xr.Variable = xr.Variable.concat(variables, variables[0].dims[0])
    return joined


def _keep_shared(first: _Part, other: _Part) -> Gridded:
    """Return the first file's metadata, less what is true of that scan alone.

    Raises InputError unless the two hold the same quantity on the same grid, at known times.
    """
    one, two = first.gridded, other.gridded
    if one.time is None or two.time is None:
        path = first.path if one.time is None else other.path
        raise InputError(f"{path} has no time coordinate, so its place in the folder is unknown")
    grids = (
        [each.others.variables.get(dim) for dim in each.dims if dim in each.others.variables]
        for each in (one, two)
    )
    differences = {
        "variable": one.name != two.name,
        "units": one.attrs.get("units") != two.attrs.get("units"),
        "grid": (one.dims, one.size, first.axes) != (two.dims, two.size, other.axes)
        or not all(map(np.array_equal, *grids)),
    }
    for what in filter(differences.get, differences):
        raise InputError(f"{other.path} differs from {first.path.name} in its {what}")
    theirs = two.others.variables
    own = [n for n, v in one.others.variables.items() if n not in theirs or not v.equals(theirs[n])]
    others, attrs = one.others.drop_vars(own), one.others.attrs.items()
    others.attrs = {k: v for k, v in attrs if repr(v) == repr(two.others.attrs.get(k))}
    leads = () if one.lead is None else one.lead.dims
    return replace(one, others=others, dropped=(*one.dropped, *leads, *own), lead=None)
