"""Reading frames that are in memory: arrays, masked arrays, tensors, and xarray's objects.

Neither torch nor xarray is imported for this, since whoever has such an object has done so.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anytween.axes import Axes, name_axes
from anytween.errors import InputError
from anytween.frame import Frame
from anytween.media.source import Source
from anytween.media.stack_reader import check_stack_shape, make_source
from anytween.media.values import interpret, refuse_options
from anytween.nodata import Encoding
from anytween.options import ReadOptions
from anytween.timeline import Measurement

ARRAY_NAME = Path("the array")  # in place of a path, as messages call it


def open_array(
    given: Any, options: ReadOptions, name: Path = ARRAY_NAME, in_time_order: bool = True
) -> Source:
    """Open frames in memory as a source. They are not copied, and never written to.

    With `in_time_order`, a DataArray's frames are sorted by its time coordinate.
    """
    if is_instance(given, "xarray", "DataArray") or is_instance(given, "xarray", "Dataset"):
        from anytween.media.dataset_reader import open_xarray

        source = open_xarray(given, name, options, in_time_order)
        return replace(interpret(source, options), original=given)
    array = _to_numpy(given)
    if array.dtype.kind not in "buif":
        raise InputError(f"frames must be integers or floats, not {array.dtype}")
    axes = Axes.from_shape(
        options.axes or name_axes(array.shape, array.dtype, name), array.shape, name
    )
    check_stack_shape(axes, array.shape, name)
    native, is_masked = array.dtype.newbyteorder("="), np.ma.isMaskedArray(array)

    def read(skip: int) -> Iterator[Frame]:
        slices = np.moveaxis(array, axes.time, 0)[skip:]
        return (axes.to_frame(part.astype(native, copy=False)) for part in slices)

    source = make_source(name, "array", axes, array.shape[axes.time], read)
    refuse_options(source, options, "variable")
    is_decoded = is_masked or native.kind == "b" or native.itemsize > 8  # types that OpenCV lacks
    info = replace(
        source.info,
        encoding=Encoding(native) if is_decoded else None,
        measurement=Measurement(declares_nodata=True) if is_masked else None,
    )
    original = given if is_instance(given, "torch", "Tensor") else array
    return interpret(replace(source, info=info, original=original), options)


def is_instance(value: object, module: str, name: str) -> bool:
    """Return whether a value is of a class in a module, without importing that."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _to_numpy(given: Any) -> NDArray[Any]:
    """Return a tensor, an array or a list of frames as one array, which keeps any mask."""
    if is_instance(given, "torch", "Tensor"):
        is_narrow = given.is_floating_point() and str(given.dtype) == "torch.bfloat16"
        return np.asarray((given.float() if is_narrow else given).numpy(force=True))
    try:
        if isinstance(given, list | tuple) and any(map(np.ma.isMaskedArray, given)):
            given = np.ma.stack(given)
        return given if np.ma.isMaskedArray(given) else np.asarray(given)
    except ValueError as error:
        raise InputError("the frames must all have one shape") from error
