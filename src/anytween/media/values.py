"""Deciding what the values of a stack mean: which are missing, and whether they are measurements.

Every reader gives the numbers as they are stored. `interpret` combines what the file declares with
what the user says, and decodes the frames if they are packed or can have no-data.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from anytween.errors import InputError, OptionError, format_option
from anytween.frame import Frame, Plane
from anytween.media.linear_light import is_linear_light
from anytween.media.source import Source
from anytween.nodata import NETCDF_UNSIGNED_FILLS, Encoding, keep_extremes, recognise_fills
from anytween.options import NO_FILL, ReadOptions
from anytween.progress import Note
from anytween.timeline import Measurement, TimedFrame

_SEARCHED_VALUES = 2**24  # at the start of a stack, for a fill value that it does not declare
_FLAT_SEARCH_FACTOR = 16  # times as many, as long as they are all the same


def interpret(source: Source, options: ReadOptions) -> Source:
    """Return the source with its `Measurement`, and with frames in which no-data is NaN."""
    info, fmt = source.info, source.info.format
    if not info.measured or fmt.colour == "yuv" or fmt.alpha:
        refuse_options(source, options, "nodata", "labels")
        return source
    stated = info.measurement or Measurement()
    is_watched = options.nodata is None and not (info.encoding and info.encoding.fills)
    is_watched &= fmt.dtype.kind in "if" or _get_default_fill(source) is not None
    is_watched &= not (is_linear_light(fmt) and fmt.colour == "rgb")  # a plate has no fill value
    extremes = _search_extremes(source) if is_watched else np.empty(0)
    encoding = _choose_encoding(source, options, extremes)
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
    fills = encoding.fills if encoding else ()

    def decode(frames: Iterable[TimedFrame], note: Note) -> Iterator[TimedFrame]:
        if encoding and encoding.guessed:
            note(
                f"The value {' or '.join(f'{fill:g}' for fill in fills)} is taken for no data;"
                f" {format_option('nodata', NO_FILL)} keeps it as a value."
            )
        for timed in frames:
            seen = [extremes, _find_extremes(source, timed.frame)] if is_watched else [extremes]
            for fill in {*recognise_fills(seen, _get_default_fill(source))} - {*fills}:
                number = round(timed.time * info.rate)
                raise InputError(
                    f"frame {number} of {source.path} holds {fill:g}, which looks like a fill"
                    f" value; give {format_option('nodata', fill)}, or"
                    f" {format_option('nodata', NO_FILL)}"
                )
            yield replace(timed, frame=encoding.decode(timed.frame)) if encoding else timed

    fmt = encoding.decode_format(fmt) if encoding else fmt
    facts = {**source.facts, "units": measurement.units or None}
    facts["nodata"] = encoding.fills[0] if encoding and encoding.fills else None
    decoded = replace(info, format=fmt, encoding=encoding, measurement=measurement)
    seek = source.seek
    return replace(
        source,
        info=decoded,
        frames=lambda note: decode(source.frames(note), note),
        seek=(lambda note, start: decode(seek(note, start), note)) if seek else None,
        facts=facts,
    )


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


def _choose_encoding(source: Source, options: ReadOptions, extremes: Plane) -> Encoding | None:
    """Add the user's fill value to those that the file declares, or else any among `extremes`."""
    declared, nodata = source.info.encoding, options.nodata
    encoding = declared or Encoding(source.info.format.dtype)
    if isinstance(nodata, str):
        return declared and Encoding(declared.dtype, (), declared.scale, declared.offset)
    if nodata is None:
        found = recognise_fills([extremes], _get_default_fill(source))
        fills = tuple(n for each in found if (n := cast_fill(each, encoding.dtype)) is not None)
        return replace(encoding, fills=fills, guessed=True) if fills else declared
    if not math.isfinite(nodata) and encoding.dtype.kind == "f":
        return declared
    if (fill := cast_fill(nodata, encoding.dtype)) is None:
        option = format_option("nodata", nodata)
        raise OptionError(
            f"{option} is not a number that {source.path} can hold, in {encoding.dtype}"
        )
    return replace(encoding, fills=tuple(dict.fromkeys((*encoding.fills, fill))))


def _get_default_fill(source: Source) -> float | None:
    """Return what NetCDF leaves in unsigned integers that were never written."""
    is_netcdf = source.facts.get("container") == "netcdf"
    return NETCDF_UNSIGNED_FILLS.get(source.info.format.dtype.name) if is_netcdf else None


def _search_extremes(source: Source) -> Plane:
    """Return the extreme stored numbers of the first frames, and of more if those are flat.

    A frame is never judged alone, since a dry scan may hold nothing but its type's lowest number.
    """
    found: list[Plane] = []
    searched = 0
    for timed in source.frames(lambda _: None):
        found = [keep_extremes([*found, _find_extremes(source, timed.frame)])]
        searched += sum(plane.size for plane in timed.frame.planes)
        if searched >= _SEARCHED_VALUES * (1 if found[0].size > 1 else _FLAT_SEARCH_FACTOR):
            break
    return found[0]


def _find_extremes(source: Source, frame: Frame) -> Plane:
    """Return the extremes of a frame's stored numbers, less those that are masked or not valid."""
    if encoding := source.info.encoding:
        frame = replace(encoding, scale=1, offset=0).decode(frame)
    return keep_extremes(frame.planes)
