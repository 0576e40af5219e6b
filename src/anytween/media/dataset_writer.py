"""Writing NetCDF and Zarr through xarray, and building DataArrays, with the input's metadata.

xarray cannot stream, so it writes the first frame with all the metadata. The other frames are
appended through the format's own library, and the time coordinate comes last, once it is known.
"""

import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from anytween.axes import Axes
from anytween.errors import OutputError, format_option
from anytween.files import mark_own_zarr
from anytween.frame import Frame
from anytween.media.conform import WriteRequest, conform_to_images, extend_line, find_axes
from anytween.media.dataset_reader import (
    PACKING_ATTRIBUTES,
    RANGE_ATTRIBUTES,
    Gridded,
    read_encoding,
)
from anytween.media.dataset_times import build_times, drop_stale, encode_times
from anytween.nodata import Encoding
from anytween.progress import Note
from anytween.timeline import VideoInfo

_DIMENSIONS = {"T": "time", "Z": "z", "C": "channel", "S": "rgb", "Y": "y", "X": "x"}
_KEPT_STORAGE = "dtype", "grid_mapping", *PACKING_ATTRIBUTES  # of xarray's `encoding`
_STORABLE_DTYPES = {"bool": "uint8", "float16": "float32", "float128": "float64"}
_Append = Callable[[int, NDArray[Any]], None]  # takes a frame's index and its slice


def write_dataset(request: WriteRequest) -> None:
    """Write a NetCDF-4 file or a Zarr store, a frame at a time."""
    path, is_zarr = request.path, request.fmt.name == ".zarr"
    info, frames = conform_to_images(request)
    first = next(frames)
    axes = find_axes(info, first.frame)
    gridded = _fit_gridded(info, axes, request.note)
    encoding, attrs, dtype = _choose_storage(info, gridded)
    if gridded.dropped:
        names = ", ".join(map(str, gridded.dropped))
        request.note(f"Left out of the output, which has one variable that changes: {names}.")

    def store(frame: Frame) -> NDArray[Any]:
        if encoding and encoding.fill is None and not np.isfinite(frame.planes).all():
            option = format_option("nodata")
            raise OutputError(f"{dtype} has no value for missing pixels; give one as {option}")
        planes = encoding.encode(frame) if encoding else np.array(frame.planes)
        return np.expand_dims(axes.to_slice(planes).astype(dtype, copy=False), axes.time)

    head = xr.Variable(gridded.dims, store(first.frame), attrs)
    dataset = _add_variable(gridded, head)
    history = [str(dataset.attrs.get("history", "")), "Frames made by anytween"]
    dataset.attrs["history"] = "\n".join(filter(None, history))
    times = []
    with warnings.catch_warnings(action="ignore"):  # of what Zarr's specification lacks
        with (_create_zarr if is_zarr else _create_netcdf)(path, dataset, gridded, axes) as append:
            for index, timed in enumerate(chain([first], frames)):
                append(index, store(timed.frame))
                times.append(timed.time)
        coordinates = build_times(info, gridded, axes, times)
        tail = xr.Dataset(encode_times(coordinates, gridded), attrs=dataset.attrs)
        if is_zarr:
            tail.to_zarr(path, mode="a", consolidated=True)
            mark_own_zarr(path)
        else:
            with _as_os_error():
                tail.to_netcdf(path, mode="a", engine="netcdf4")


def build_data_array(info: VideoInfo, values: NDArray[Any], times: Sequence[Fraction]) -> Any:
    """Return decoded frames of a dataset, at these seconds of the output, as a DataArray."""
    assert info.axes
    gridded = _fit_gridded(info, info.axes, lambda _: None)
    attrs, storage = dict(gridded.attrs), dict(gridded.storage)
    if info.encoding:
        storage |= {key: attrs.pop(key) for key in PACKING_ATTRIBUTES if key in attrs}
    cited = {*attrs.pop("coordinates", "").split(), attrs.get("grid_mapping")}
    others = xr.decode_cf(gridded.others, decode_coords=False, decode_timedelta=False)
    dataset = others.set_coords(cited & {*others.variables})
    dataset[gridded.name] = gridded.dims, values, attrs
    coordinates = build_times(info, gridded, info.axes, times)
    array = dataset[gridded.name]
    if coordinates:
        array = array.assign_coords({n: v for n, v in coordinates.items() if v.ndim == 1})
    array.encoding = {key: value for key, value in storage.items() if key in _KEPT_STORAGE}
    return array


def _fit_gridded(info: VideoInfo, axes: Axes, note: Note) -> Gridded:
    """Return the input's metadata at the frames' size, or the least that frames with none need."""
    gridded: Gridded | None = info.dataset
    if gridded is None:
        dims = tuple(_DIMENSIONS.get(name, f"axis{n}") for n, name in enumerate(axes.names))
        return Gridded(xr.Dataset(), "values", dims, {}, {}, "time", None, None, info.size, ())
    others = gridded.others.copy()
    for name, old, new in zip("XY", gridded.size, info.size, strict=True):
        dim = gridded.dims[axes.names.index(name)]
        if old == new:
            continue
        coordinate = others.variables.get(dim)
        if lost := [str(n) for n, v in others.variables.items() if dim in v.dims and n != dim]:
            note(f"Left out of the output, since its size is another: {', '.join(lost)}.")
        others = others.drop_dims([dim], errors="ignore")
        if coordinate is not None and coordinate.dtype.kind in "iuf":
            centres = (np.arange(new) + 0.5) * old / new - 0.5
            attrs = {key: value for key, value in coordinate.attrs.items() if key != "bounds"}
            others.coords[dim] = dim, extend_line(centres, coordinate.values), attrs
        for variable in others.variables.values():  # GDAL would trust it over the coordinates
            variable.attrs.pop("GeoTransform", None)
    others.attrs = drop_stale(others.attrs)
    return replace(gridded, others=others, attrs=drop_stale(gridded.attrs))


def _add_variable(gridded: Gridded, variable: xr.Variable) -> xr.Dataset:
    """Return the dataset with its variable, which then cites only variables that are there."""
    dataset = gridded.others.copy()
    for key in {"coordinates", "ancillary_variables"} & {*variable.attrs}:
        present = {*dataset.variables, gridded.time_name}
        if names := [name for name in variable.attrs.pop(key).split() if name in present]:
            variable.attrs[key] = " ".join(names)
    if mapping := gridded.storage.get("grid_mapping"):  # where rioxarray keeps it
        variable.attrs.setdefault("grid_mapping", mapping)
    dataset[gridded.name] = variable
    return dataset


def _choose_storage(
    info: VideoInfo, gridded: Gridded
) -> tuple[Encoding | None, dict[Hashable, Any], np.dtype[Any]]:
    """Return the variable's encoding, its attributes, and its type in the file."""
    attrs, encoding, storage = dict(gridded.attrs), info.encoding, gridded.storage
    packing: dict[Hashable, Any] = {
        key: storage[key] for key in PACKING_ATTRIBUTES if storage.get(key) is not None
    }
    if packing:  # xarray had decoded it, and remembers how
        former = read_encoding(attrs | packing, np.dtype(storage.get("dtype", info.format.dtype)))
        is_chosen = not storage.keys() & {"source", "preferred_chunks"}  # and not read from a file
        if all(former.can_hold(frame, is_chosen) for frame in gridded.read()):
            attrs, encoding = attrs | packing, former
        else:  # the values have been changed since
            attrs, encoding = {k: v for k, v in attrs.items() if k not in RANGE_ATTRIBUTES}, None
    elif encoding and encoding.fill is None and not gridded.attrs:  # a masked array of integers
        encoding = None
    dtype = encoding.dtype if encoding else info.format.dtype
    dtype = np.dtype(_STORABLE_DTYPES.get(dtype.name, dtype))
    if dtype.kind == "u" and "_Unsigned" in attrs:
        dtype = np.dtype(f"i{dtype.itemsize}")
    if encoding and encoding.fills and encoding.fills != read_encoding(attrs, dtype).fills:
        fills = np.array(encoding.fills, encoding.dtype).astype(dtype)  # the user has added one
        attrs |= {"_FillValue": fills[0]} | ({"missing_value": fills} if len(fills) > 1 else {})
    if "_FillValue" in attrs:
        attrs["_FillValue"] = np.array(attrs["_FillValue"]).astype(dtype)[()]
    return encoding, attrs, dtype


def _clear_storage(dataset: xr.Dataset) -> None:
    """Forget how the input was chunked and compressed, and let xarray add no fill value."""
    dataset.encoding = {}
    for variable in dataset.variables.values():
        kept = ("units", "calendar", *_KEPT_STORAGE)
        variable.encoding = {
            key: variable.encoding[key] for key in kept if key in variable.encoding
        }
        if "_FillValue" not in variable.attrs:
            variable.encoding.setdefault("_FillValue", None)


@contextmanager
def _create_netcdf(
    path: Path, dataset: xr.Dataset, gridded: Gridded, axes: Axes
) -> Iterator[_Append]:
    """Write a dataset of one frame, and yield the function that adds frames to it."""
    import netCDF4

    _clear_storage(dataset)
    head = dataset.variables[gridded.name]
    level = min(4, gridded.storage.get("complevel") or 4)  # higher ones are slow, and no smaller
    is_plain = gridded.storage.get("zlib") is False and not gridded.storage.get("zstd")
    head.encoding |= {"chunksizes": head.shape, "zlib": not is_plain, "complevel": level}
    with _as_os_error():
        dataset.to_netcdf(path, engine="netcdf4", unlimited_dims=[gridded.dims[axes.time]])
        file = netCDF4.Dataset(path, "a")
    variable = file[str(gridded.name)]
    variable.set_auto_maskandscale(False)

    def append(index: int, values: NDArray[Any]) -> None:
        with _as_os_error():
            variable[(*[slice(None)] * axes.time, slice(index, index + 1))] = values

    try:
        yield append
    finally:
        with _as_os_error():
            file.close()


@contextmanager
def _create_zarr(
    path: Path, dataset: xr.Dataset, gridded: Gridded, axes: Axes
) -> Iterator[_Append]:
    """Write a dataset of one frame, and yield the function that adds frames to it."""
    import zarr

    _clear_storage(dataset)
    head = dataset.variables[gridded.name]
    head.encoding["chunks"] = head.shape
    dataset.to_zarr(path, consolidated=False)
    array = zarr.open_array(path, path=str(gridded.name), mode="r+")

    def append(index: int, values: NDArray[Any]) -> None:
        if index:
            array.append(values, axes.time)

    yield append
    zarr.consolidate_metadata(path)


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Raise the NetCDF library's failures, as on a full disk, as the OSError that they are."""
    try:
        yield
    except RuntimeError as error:
        raise OSError(str(error)) from error
