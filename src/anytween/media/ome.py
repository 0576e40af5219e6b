"""The OME-XML of an output: the input's own, with the new sizes and times, or else a new one."""

import xml.etree.ElementTree as ET
from collections.abc import Mapping, Sequence
from fractions import Fraction

import numpy as np
import tifffile

from anytween.errors import InputError
from anytween.media.conform import extend_line
from anytween.timeline import VideoInfo

_IMAGEJ_LENGTH_UNITS = {"um": "µm", "micron": "µm", "microns": "µm", "\\u00B5m": "µm"}
_IMAGEJ_LENGTH_UNITS |= {unit: unit for unit in ("nm", "µm", "mm", "cm", "m", "km")}
_IMAGEJ_TIME_UNITS = {"sec": "s", "s": "s", "ms": "ms", "min": "min", "hr": "h", "h": "h"}


def build_ome_xml(info: VideoInfo, lengths: Mapping[str, int], times: Sequence[Fraction]) -> str:
    """Describe pages in the order TZC, whose frames lie at these seconds of the output.

    `lengths` has those of Z, C and S.
    """
    calibration = info.calibration
    new = _build_bare(info, lengths, len(times))
    try:
        root = ET.fromstring(calibration.ome) if calibration and calibration.ome else new
    except ET.ParseError as error:
        raise InputError(f"the input's OME-XML is damaged: {error}") from error
    root = new if root.find("{*}Image/{*}Pixels") is None else root
    namespace = root.tag.removesuffix("OME")
    root.attrib.pop("UUID", None)  # which names the input's file
    for other in (
        root.findall("{*}Image")[1:] + root.findall("{*}Plate") + root.findall("{*}Screen")
    ):
        root.remove(other)
    pixels, bare = (next(tree.iterfind("{*}Image/{*}Pixels")) for tree in (root, new))
    planes, channels = pixels.findall("{*}Plane"), pixels.findall("{*}Channel")
    is_same_layout = all(pixels.get(key) == bare.get(key) for key in ("SizeZ", "SizeC"))
    if pixels.get("SizeC") != bare.get("SizeC"):
        channels = [ET.Element(f"{namespace}Channel", c.attrib) for c in bare.findall("{*}Channel")]
    pixels[:] = channels
    _scale_spacing(pixels, info)
    pixels.attrib |= {key: value for key, value in bare.items() if key != "ID"}
    pixels.attrib |= {"BigEndian": "false", "Interleaved": str(lengths["S"] > 1).lower()}
    count = len(times) * lengths["Z"] * lengths["C"]
    ET.SubElement(pixels, f"{namespace}TiffData", IFD="0", PlaneCount=str(count))
    for attributes in _list_planes(planes if is_same_layout else [], info, lengths, times):
        ET.SubElement(pixels, f"{namespace}Plane", attributes)
    for element in root.iter():  # readers expect no prefix
        element.tag = element.tag.removeprefix(namespace)
    root.set("xmlns", namespace.strip("{}"))
    text = ET.tostring(root, "us-ascii", xml_declaration=False).decode()
    return f'<?xml version="1.0" encoding="UTF-8"?>{text}'


def _build_bare(info: VideoInfo, lengths: Mapping[str, int], count: int) -> ET.Element:
    """Return OME-XML that has only the shape and the type of the output."""
    (width, height), (z, c, s) = info.size, (lengths[name] for name in "ZCS")
    is_depth = bool(info.calibration and info.calibration.frame_axis == "Z")
    shape = (1, count) if is_depth else (count, z)
    xml = tifffile.OmeXml(Creator="anytween")
    xml.addimage(
        info.format.dtype,
        (*shape, c, height, width, *[s] * (s > 1)),
        (count * z * c, 1, 1, height, width, s),
        axes="TZCYX" + "S" * (s > 1),
    )
    return ET.fromstring(xml.tostring())


def _scale_spacing(pixels: ET.Element, info: VideoInfo) -> None:
    """Set the size of a pixel and the time between frames, from whatever states them."""
    calibration, clock = info.calibration, info.clock
    if calibration:
        imagej = calibration.imagej
        if unit := _IMAGEJ_LENGTH_UNITS.get(str(imagej.get("unit"))):
            sizes = *(1 / side for side in calibration.resolution), imagej.get("spacing")
            for axis, size in zip("XYZ", sizes, strict=True):
                if size and f"PhysicalSize{axis}" not in pixels.attrib:
                    pixels.attrib |= {
                        f"PhysicalSize{axis}": str(size),
                        f"PhysicalSize{axis}Unit": unit,
                    }
        across, down = np.divide(calibration.size, info.size)
        factors = {"PhysicalSizeX": across, "PhysicalSizeY": down}
        if calibration.ome:  # ImageJ's have been scaled already
            along = "PhysicalSizeZ" if calibration.frame_axis == "Z" else "TimeIncrement"
            factors[along] = 1 / calibration.density
        for key in factors.keys() & pixels.attrib:
            pixels.set(key, str(float(pixels.attrib[key]) * float(factors[key])))
        unit = _IMAGEJ_TIME_UNITS.get(str(imagej.get("tunit", "sec")))
        if unit and imagej.get("finterval"):
            pixels.attrib |= {"TimeIncrement": str(imagej["finterval"]), "TimeIncrementUnit": unit}
    if clock and clock.is_in_seconds:
        step = clock.locate(1 / info.rate) - clock.locate(Fraction(0))
        pixels.attrib |= {"TimeIncrement": str(float(step)), "TimeIncrementUnit": "s"}


def _list_planes(
    old: Sequence[ET.Element],
    info: VideoInfo,
    lengths: Mapping[str, int],
    times: Sequence[Fraction],
) -> list[dict[str, str]]:
    """Return the attributes of each page: those of the last real one, at its own time."""
    clock, planes = info.clock, []
    if clock is None or (info.calibration and info.calibration.frame_axis == "Z"):
        return []
    seconds = [clock.locate(time) for time in times]
    positions = np.array([float(second / clock.step) for second in seconds])
    series: dict[tuple[int, int], list[dict[str, str]]] = {}
    for plane in sorted(old, key=lambda plane: int(plane.get("TheT", 0))):
        place = int(plane.get("TheZ", 0)), int(plane.get("TheC", 0))
        series.setdefault(place, []).append(plane.attrib)
    for z, c in np.ndindex(lengths["Z"], lengths["C"]):
        real = series.get((z, c), [{}])
        delays = [float(each["DeltaT"]) for each in real if "DeltaT" in each]
        own = [dict(real[n]) for n in positions.clip(0, len(real) - 1).astype(int)]
        if clock.is_in_seconds:
            for each, second in zip(own, seconds, strict=True):
                each |= {"DeltaT": str(float(second)), "DeltaTUnit": "s"}
        elif len(delays) == len(real) > 1:
            for each, delay in zip(own, extend_line(positions, np.array(delays)), strict=True):
                each["DeltaT"] = str(float(delay))
        else:
            continue
        planes += [(t, z, c, each) for t, each in enumerate(own)]
    return [
        each | {"TheZ": str(z), "TheT": str(t), "TheC": str(c)}
        for t, z, c, each in sorted(planes, key=lambda plane: plane[:3])
    ]
