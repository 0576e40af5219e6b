"""Cinemagraphs: loops in which only the white part of a mask moves, and the rest is a still."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from anytween import media
from anytween.conversion import convert
from anytween.errors import InputError, format_option
from anytween.frame import Frame, PixelFormat, Plane, resize_plane
from anytween.jobs.stream import VideoStream
from anytween.stabilize import CameraTracker, measure_shift, warp_plane
from anytween.timeline import TimedFrame

MAX_ASPECT_ERROR = 0.03  # between a mask and the clip, as from rounding a smaller size
MASK_TOLERANCE = 0.03  # so near to black or white counts as that, since JPEG leaves such noise
MIN_MASK_WHITE = 1e-5  # under one level of 16 bits
MIN_SHIFT_PIXELS = 0.25  # a frame whose camera has moved less is not resampled


def read_mask_image(path: Path) -> Frame:
    """Read a mask. Raise InputError if it is not one picture in a file."""
    source = None if path == media.PIPE else media.open_source(path)
    frames = list(islice(source.frames(lambda sentence: None), 2)) if source else []
    if len(frames) != 1:
        raise InputError(f"{format_option('mask')} takes one image, and {path} is not that")
    return frames[0].frame


def make_cinemagraph(
    stream: VideoStream, image: Frame, loop: Callable[[VideoStream], VideoStream]
) -> VideoStream:
    """Loop a clip with its first frame held wherever `image` is black. Grey blends the two.

    The clip is masked first, so that loop points and the model are chosen for the moving part, and
    that part is stabilised against the still.
    """
    mask, still = _fit_mask(image, stream), next(stream.frames()).frame

    def masked_frames() -> Iterator[TimedFrame]:
        tracker = CameraTracker(still, still=mask == 0)
        for timed in stream.frames():
            frame, pose = timed.frame, tracker.track(timed.frame)
            if measure_shift(pose) * max(frame.size) > MIN_SHIFT_PIXELS:
                planes = (
                    warp_plane(_to_float(plane), pose, cv2.INTER_CUBIC) for plane in frame.planes
                )
                frame = replace(frame, planes=tuple(planes))
            yield replace(timed, frame=_composite(frame, still, mask))

    looped = loop(VideoStream(stream.info, masked_frames, stream.edits))
    moving = np.ceil(mask)  # the model's frames hold the blend already
    return looped.map_frames(looped.info, lambda frame: _composite(frame, still, moving))


def _fit_mask(image: Frame, stream: VideoStream) -> Plane:
    """Return the mask at the clip's size, from 0 to 1. Raise InputError if it cannot be meant."""
    (width, height), option = stream.info.size, format_option("mask")
    ratio = image.size[0] * height / (image.size[1] * width)
    if min(abs(ratio / aspect - 1) for aspect in (1, stream.info.pixel_aspect)) > MAX_ASPECT_ERROR:
        sizes = "{}x{}, and the clip {}x{}".format(*image.size, width, height)
        raise InputError(f"the {option} image is {sizes}; they need the same shape")
    grey = convert(image, PixelFormat("grey", np.dtype("f4"), 32))
    white = grey.to_grey(grey.size).max()  # so that a mask of ones, or in a colour, moves fully
    if white < MIN_MASK_WHITE:
        raise InputError(f"the {option} image is all black; paint white what is to move")
    mask = (grey.to_grey((width, height)) / white - MASK_TOLERANCE) / (1 - 2 * MASK_TOLERANCE)
    return np.asarray(mask.clip(0, 1), np.float32)


def _composite(frame: Frame, still: Frame, mask: Plane) -> Frame:
    """Lay `frame` over `still`, whose values stay exact where the mask is 0."""
    planes, fmt = [], still.format
    for plane, held in zip(frame.planes, still.planes, strict=True):
        weight = resize_plane(mask, held.shape[::-1]).round(4)
        mixed = np.where(weight < 1, weight * _to_float(plane) + (1 - weight) * held, plane)
        if fmt.dtype.kind != "f":
            mixed = np.rint(mixed).clip(None if fmt.dtype.kind == "i" else 0, fmt.peak)
        planes.append(np.where(weight > 0, mixed.astype(fmt.dtype), held))
    return Frame(tuple(planes), fmt, frame.confidence)


def _to_float(plane: Plane) -> Plane:
    return plane.astype(np.promote_types(plane.dtype, np.float32))
