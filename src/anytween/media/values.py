"""Deciding what the values of a stack mean: which are missing, and whether they are measurements.

Every reader gives the numbers as they are stored. `interpret` combines what the file declares with
what the user says, and decodes the frames if they are packed or can have no-data.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from anytween.errors import InputError, OptionError, format_option
from anytween.media.source import Source
from anytween.nodata import Encoding, recognise_fill
from anytween.options import NO_FILL, ReadOptions
from anytween.progress import Note
from anytween.timeline import Measurement, TimedFrame

_SEARCHED_VALUES = 2**24  # at the start of a stack, for a fill value that it does not declare


def interpret(source: Source, options: ReadOptions) -> Source:
    """Return the source with its `Measurement`, and with frames in which no-data is NaN."""
    info, fmt = source.info, source.info.format
    if not info.measured or fmt.colour == "yuv" or fmt.alpha:
        refuse_options(source, options, "nodata", "labels")
        return source
    stated = info.measurement or Measurement()
    encoding = _choose_encoding(source, options)
    is_declared = stated.declares_nodata or options.nodata is not None
    is_declared = is_declared and options.nodata != NO_FILL
    measurement = replace(
        stated,
        colours=info.axes.count("S") if info.axes else 3 if fmt.colour == "rgb" else 1,
        labels=stated.labels or options.labels,
        declares_nodata=is_declared or bool(encoding and encoding.fills),
    )
    is_picture = measurement.colours > 1 and fmt.colour != "bands"
    is_picture |= info.axes is None and info.count == 1
    if is_picture and not (encoding or measurement.labels or measurement.declares_nodata):
        return source
    is_watched = options.nodata is None and not (encoding and encoding.fills)

    def read_frames(note: Note) -> Iterator[TimedFrame]:
        if encoding and encoding.guessed:
            note(
                f"The value {encoding.fills[0]:g} is taken for no data;"
                f" {format_option('nodata', NO_FILL)} keeps it as a value."
            )
        for number, timed in enumerate(source.frames(note)):
            frame = encoding.decode(timed.frame) if encoding else timed.frame
            if is_watched and (fill := recognise_fill(frame.planes)) is not None:
                raise InputError(
                    f"frame {number} of {source.path} holds {fill:g}, which looks like a fill"
                    f" value; give {format_option('nodata', fill)}, or"
                    f" {format_option('nodata', NO_FILL)}"
                )
            yield replace(timed, frame=frame)

    fmt = encoding.decode_format(fmt) if encoding else fmt
    facts = {**source.facts, "units": measurement.units or None}
    facts["nodata"] = encoding.fills[0] if encoding and encoding.fills else None
    decoded = replace(info, format=fmt, encoding=encoding, measurement=measurement)
    return replace(source, info=decoded, frames=read_frames, facts=facts)


def refuse_options(source: Source, options: ReadOptions, *keywords: str) -> None:
    """Raise OptionError if one of these options is given, since the source has no use for it."""
    uses = {"variable": "NetCDF and Zarr", "axes": "arrays, stacks, NetCDF and Zarr"}
    for keyword in options.list_given().keys() & keywords:
        use = uses.get(keyword, "measurements with no alpha")
        raise OptionError(f"{format_option(keyword)} is for {use}, and {source.path} is not such")


def declare_fill(source: Source, fill: float) -> Source:
    """Return the source with the fill value that its file declares, if its type can hold that."""
    dtype, measurement = source.info.format.dtype, Measurement(declares_nodata=True)
    if source.info.format.alpha:  # which says the same
        return source
    if math.isnan(fill) and dtype.kind == "f":
        return replace(source, info=replace(source.info, measurement=measurement))
    if (stored := cast_fill(fill, dtype)) is None:
        return source
    return replace(source, info=replace(source.info, encoding=Encoding(dtype, (stored,))))


def cast_fill(fill: float, dtype: np.dtype[np.generic]) -> float | None:
    """Return a fill value as `dtype` stores it, or None if it is not one of that type's numbers."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            stored = float(np.array(fill, dtype))
        return stored if math.isfinite(stored) else None
    least, most = (
        (0, 1) if dtype.kind == "b" else (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)
    )
    return int(fill) if least <= fill <= most and fill == int(fill) else None


def _choose_encoding(source: Source, options: ReadOptions) -> Encoding | None:
    """Add the user's fill value to those that the file declares, or else look for one."""
    declared, nodata = source.info.encoding, options.nodata
    encoding = declared or Encoding(source.info.format.dtype)
    if isinstance(nodata, str):
        return declared and Encoding(declared.dtype, (), declared.scale, declared.offset)
    if nodata is None:
        fill = None if encoding.fills else _search_for_fill(source, encoding)
        fill = None if fill is None else cast_fill(fill, encoding.dtype)
        return declared if fill is None else replace(encoding, fills=(fill,), guessed=True)
    if not math.isfinite(nodata) and encoding.dtype.kind == "f":
        return declared
    if (fill := cast_fill(nodata, encoding.dtype)) is None:
        option = format_option("nodata", nodata)
        raise OptionError(
            f"{option} is not a number that {source.path} can hold, in {encoding.dtype}"
        )
    return replace(encoding, fills=tuple(dict.fromkeys((*encoding.fills, fill))))


def _search_for_fill(source: Source, encoding: Encoding) -> float | None:
    """Return the first fill value that shows among the stored numbers of the first frames."""
    info = source.info
    if info.format.dtype.kind not in "if":
        return None
    values = math.prod(info.size) * (math.prod(info.axes.lengths) if info.axes else 1)
    frames = islice(source.frames(lambda _: None), max(1, _SEARCHED_VALUES // values))
    unpacked = replace(encoding, scale=1, offset=0)
    fills = (recognise_fill(unpacked.decode(timed.frame).planes) for timed in frames)
    return next((fill for fill in fills if fill is not None), None)
