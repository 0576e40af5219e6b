"""Making a full-size frame from the weights of the playbacks, in the source's own pixel format.

Each playback gives a *layer*: a source frame, warped from its own camera to the new frame's, and so
that whatever sways lies in the same place in every layer. The layers are mixed, the detail that
mixing averages away is restored, and the light is set to the new frame's.
"""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from anytween.distributed import count_threads
from anytween.engines.diffusion.footage.bank import (
    CELL_PIXELS,
    Bank,
    Field,
    blur,
    ease,
    enlarge,
    high_pass,
    sample,
    shrink,
)
from anytween.engines.diffusion.footage.fades import Playback
from anytween.frame import Frame, Plane, sample_window
from anytween.stabilize import Pose, to_pixel_affine, warp_plane
from anytween.timeline import iter_with_lookahead

SEAM_CELLS = 0.3  # the Gaussian that softens the border between two cells
MIN_WEIGHT = 0.01  # a layer is left out where it has less
OVERHANG_CELLS = 0.4  # a layer fades out over this distance beyond its source's edge
STRIP_PIXELS = 3 * CELL_PIXELS  # the greatest height of a box that is warped at once, in a field
MAX_THREAD_BYTES, BYTES_PER_SAMPLE = 2e9, 32  # for all the threads, and about what each takes
MAX_DETAIL_GAIN = 1.6
GHOST_CONTRAST = 0.03  # of the clip's range of luma; a ghost this strong halves the confidence...
GHOST_SHARE = 0.01  # ...if it covers this much of the picture
CHURN_ALLOWANCE = 2.0  # layers may differ by this many times the bank's `churn` unseen
_WARPABLE = np.uint8, np.uint16, np.float32, np.float64  # OpenCV's types


@dataclass
class SourceLayer:
    """One source frame's part in a new frame. Its fields are in the new frame's coordinates."""

    index: int  # in the bank
    weight: Field
    shift: Field  # from each pixel to where it lies in the source

    def find_boxes(self) -> Iterator[NDArray[np.int_]]:
        """Yield the corners and sizes of boxes that hold all its weight, and do not overlap."""
        used = cv2.dilate((self.weight > 0).view(np.uint8), np.ones((3, 3), np.uint8))
        for top in range(0, len(used), STRIP_PIXELS):
            strip = used[top : top + STRIP_PIXELS]
            for left, right in np.flatnonzero(
                np.diff(strip.any(0), prepend=False, append=False)
            ).reshape(-1, 2):
                _, y, width, height = cv2.boundingRect(strip[:, left:right])
                yield np.array([[left, top + y], [width, height]])


class Renderer:
    """Renders the frames of one gap."""

    def __init__(self, bank: Bank, count: int):
        self.bank, self.count, self.format = bank, count, bank.frames[0].format
        self._pixels = np.indices(bank.size[::-1], np.float32)[::-1].transpose(1, 2, 0).copy()
        self._ends = [index for index in (bank.last, bank.first) if index is not None]
        self._sources = [_to_working_planes(frame) for frame in bank.frames]
        self._energies: dict[tuple[int, int], list[Field]] = {}

    def render(
        self, wanted: Iterable[tuple[Mapping[Playback, Field], int, Pose]]
    ) -> Iterator[Frame]:
        """Yield a frame for each of `wanted`: its playbacks, its number in the gap, and its pose.

        The work at full size runs on threads, a few frames ahead.
        """
        each_bytes = BYTES_PER_SAMPLE * sum(plane.size for plane in self._sources[0])
        threads = min(count_threads(), max(1, int(MAX_THREAD_BYTES / each_bytes)))
        with ThreadPoolExecutor(threads) as pool:
            futures = (pool.submit(self._paint, *self._plan_layers(*each)) for each in wanted)
            yield from (future.result() for future, _ in iter_with_lookahead(futures, threads))

    def _paint(self, layers: list[SourceLayer], light: NDArray[Any]) -> Frame:
        planes = self._mix(layers)
        colours = len(planes) - self.format.alpha
        for number in range(colours):
            if number == 0 or self.format.colour != "yuv":
                self._restore_detail(planes[number], number, layers)
        offsets = [
            enlarge(enlarge(each, self.bank.size), plane.shape[::-1])
            for each, plane in zip(light[:colours], planes, strict=False)
        ]
        return Frame(self._finish(planes, offsets), self.format, self._rate_confidence(layers))

    def _plan_layers(
        self, playbacks: Mapping[Playback, Field], time: int, pose: Pose
    ) -> tuple[list[SourceLayer], NDArray[Any]]:
        """Return the layers, and what must be added to each plane's light."""
        bank, to_scene, parts = self.bank, np.linalg.inv(pose), []
        for (run, offset), cells in playbacks.items():
            index = min(max(offset + time, run[0]), run[-1])
            blocks = np.kron(
                cells.reshape(bank.grid[::-1]), np.ones((CELL_PIXELS,) * 2, np.float32)
            )
            beyond = offset + time - index
            parts.append(
                (
                    index,
                    blur(blocks, SEAM_CELLS * CELL_PIXELS),
                    bank.carry(run, beyond) if beyond else 0,
                )
            )
        shape = sum(weight[..., None] * bank.shapes[index] for index, weight, _ in parts)
        layers, outside = [], np.zeros(bank.size[::-1], np.float32)
        for index, weight, carried in parts:
            shift = warp_plane(bank.shapes[index] - shape + carried, to_scene)
            layer = self._place(index, warp_plane(weight, to_scene), shift, pose)
            inside = self._measure_cover(layer)
            outside += layer.weight * (1 - inside)
            layer.weight *= inside
            layers.append(layer)
        progress = ease((time + 1) / (self.count + 1))
        if outside.max() > MIN_WEIGHT:  # the frames at the gap's ends show what a pan has left
            shares = [1 - progress, progress] if len(self._ends) == 2 else [1]
            spare = [self._place(index, outside, 0 * self._pixels, pose) for index in self._ends]
            covers = [
                share * (self._measure_cover(layer) + 1e-4)
                for layer, share in zip(spare, shares, strict=True)
            ]
            for layer, cover in zip(spare, covers, strict=True):
                layer.weight = (outside * cover / sum(covers)).astype(np.float32)
            layers += spare
        least = MIN_WEIGHT * np.max([layer.weight for layer in layers], axis=0)
        for layer in layers:
            layer.weight = np.maximum(layer.weight - least, 0)
        total = sum(layer.weight for layer in layers)
        start, end = bank.light[self._ends[0]], bank.light[self._ends[-1]]
        light = start + progress * (end - start)
        for layer in layers:
            layer.weight /= total
            light = light - shrink(layer.weight, bank.grid) * bank.light[layer.index]
        return [layer for layer in layers if layer.weight.any()], light.astype(start.dtype)

    def _place(self, index: int, weight: Field, shift: Field, pose: Pose) -> SourceLayer:
        """Return a layer whose shift also leads from the camera at `pose` to the source's."""
        matrix = to_pixel_affine(self.bank.poses[index] @ np.linalg.inv(pose), self.bank.size)
        places = np.asarray(cv2.transform(self._pixels + shift, matrix), np.float32)
        return SourceLayer(index, weight, places - self._pixels)

    def _measure_cover(self, layer: SourceLayer) -> Field:
        """Return 1 where a layer comes from within its source, falling to 0 beyond the edge."""
        places = self._pixels + layer.shift
        beyond = np.maximum(-places, places - np.array(self.bank.size, np.float32) + 1)
        distance = np.maximum(beyond[..., 0], beyond[..., 1])
        return np.asarray(ease(1 - distance / np.float32(OVERHANG_CELLS * CELL_PIXELS)))

    def _mix(self, layers: list[SourceLayer]) -> list[Plane]:
        """Warp and add up the layers, each only within the boxes where it has weight."""
        planes = [
            np.zeros(plane.shape, np.promote_types(plane.dtype, np.float32))
            for plane in self._sources[0]
        ]
        for layer, box in [(each, box) for each in layers for box in each.find_boxes()]:
            for shape in dict.fromkeys(plane.shape for plane in planes):
                scale = np.divide(shape[::-1], self.bank.size)
                low = (box[0] * scale + 1e-6).astype(int)
                high = (box.sum(0) * scale + 1e-6).astype(int)
                if (high <= low).any():
                    continue
                area = np.s_[low[1] : high[1], low[0] : high[0]]
                weight = _enlarge_part(layer.weight, scale, low, high)
                shift = (layer.shift * scale + low).astype(np.float32)
                is_moved = abs(layer.shift[layer.weight > 0] * scale).max() > 0.02
                maps = (
                    [_enlarge_part(shift[..., axis], scale, low, high) for axis in (0, 1)]
                    if is_moved
                    else []
                )
                for plane, source in zip(planes, self._sources[layer.index], strict=True):
                    if plane.shape == shape:
                        flags = cv2.INTER_CUBIC | cv2.WARP_RELATIVE_MAP
                        part = (
                            cv2.remap(
                                source, maps[0], maps[1], flags, borderMode=cv2.BORDER_REFLECT
                            )
                            if maps
                            else source[area]
                        )
                        plane[area] += weight * part
        return planes

    def _restore_detail(self, plane: Plane, number: int, layers: list[SourceLayer]) -> None:
        """Amplify a mixed plane's bands of detail, in place, to the energy that its layers had."""
        wanted = np.zeros((2, *self.bank.size[::-1]), np.float32)
        for layer in layers:
            if (layer.index, number) not in self._energies:
                bands = _split_bands(self._sources[layer.index][number].astype(plane.dtype))
                self._energies[layer.index, number] = [self._measure_energy(band) for band in bands]
            wanted += [
                layer.weight * sample(energy, layer.shift)
                for energy in self._energies[layer.index, number]
            ]
        for band, target in zip(_split_bands(plane), wanted, strict=True):
            ratio = blur(target, 2) / (blur(self._measure_energy(band), 2) + 1e-30)
            gain = np.sqrt(ratio.clip(1, MAX_DETAIL_GAIN**2)) - 1
            band *= enlarge(gain, plane.shape[::-1])
            plane += band

    def _rate_confidence(self, layers: list[SourceLayer]) -> float:
        """Return less, the more the layers disagree where they are mixed, as with a ghost.

        Where the picture churns or drifts anyway, a mix of two moments passes for a third.
        """
        bank, mean, square = self.bank, 0.0, 0.0
        for layer in layers:
            seen = warp_plane(
                bank.pictures[layer.index, ..., 0], np.linalg.inv(bank.poses[layer.index])
            )
            detail = high_pass(sample(seen, layer.shift), 2)
            mean, square = mean + layer.weight * detail, square + layer.weight * detail**2
        spread = np.sqrt(blur(np.maximum(square - mean**2, 0), 1.5))
        ghost = np.quantile(
            (1 - bank.drift) * (spread - CHURN_ALLOWANCE * bank.churn), 1 - GHOST_SHARE
        )
        return float(0.5 ** (max(ghost, 0) / GHOST_CONTRAST) ** 2)

    def _measure_energy(self, band: Plane) -> Field:
        return shrink(np.square(band, dtype=np.float32), self.bank.size)

    def _finish(self, planes: list[Plane], offsets: list[Plane]) -> tuple[Plane, ...]:
        """Undo `_to_working_planes`, and add each colour plane's offset."""
        fmt, finished = self.format, []
        for number, plane in enumerate(planes):
            if number < len(offsets):
                if fmt.alpha:
                    plane = plane / np.maximum(
                        shrink(planes[-1], plane.shape[::-1]) / fmt.peak, 1e-3
                    )
                plane += offsets[number]
            if fmt.dtype.kind == "f":
                ends = (self.bank.frames[index].planes[number] for index in self._ends)
                plane[np.all([np.isnan(end) for end in ends], axis=0)] = np.nan
            elif fmt.dtype.kind == "b":
                plane = plane > 0.5
            else:
                limits = np.iinfo(fmt.dtype)
                top = np.nextafter(plane.dtype.type(min(limits.max, fmt.peak) + 1), 0)
                plane = np.rint(plane, out=plane).clip(limits.min, top, out=plane)
            finished.append(plane.astype(fmt.dtype))
        return tuple(finished)


def _to_working_planes(frame: Frame) -> list[Plane]:
    """Return planes that can be warped and mixed: finite, and premultiplied by any alpha."""
    planes = []
    for plane in frame.planes:
        if plane.dtype not in _WARPABLE:
            plane = plane.astype(np.promote_types(plane.dtype, np.float32))
        if plane.dtype.kind == "f" and not (finite := np.isfinite(plane)).all():
            plane = np.where(finite, plane, plane[finite].mean() if finite.any() else 0)
        planes.append(plane)
    if frame.format.alpha and planes[-1].min() < frame.format.peak:
        alpha = planes[-1].astype(np.float32) / frame.format.peak
        planes[:-1] = [plane * shrink(alpha, plane.shape[::-1]) for plane in planes[:-1]]
    return planes


def _enlarge_part(
    field: Field, scale: NDArray[Any], low: NDArray[Any], high: NDArray[Any]
) -> Field:
    """Enlarge a field by `scale`, and return only the pixels from `low` to `high`."""
    return sample_window(field, (low + 0.5) / scale - 0.5, (high - low).tolist(), 1 / scale)


def _split_bands(plane: Plane) -> list[Plane]:
    """Return the finest detail of a plane, and that of the next two octaves."""
    smooth = cv2.GaussianBlur(plane, (3, 3), 0)
    return [plane - smooth, smooth - cv2.blur(smooth, (9, 9))]
