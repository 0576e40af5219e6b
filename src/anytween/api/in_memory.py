"""A clip's frames in memory: as the kind of array that came in, and as a notebook's player."""

import io
from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from anytween.api.input_guard import check_unchanged, guard_inputs
from anytween.api.run_context import RunContext
from anytween.api.save import FALLBACK_FPS, set_clock, stretch_measurements
from anytween.conversion import convert
from anytween.errors import AnytweenError, OptionError, as_memory_error
from anytween.frame import Frame, PixelFormat
from anytween.jobs.stream import VideoStream
from anytween.media.array_reader import is_instance
from anytween.media.conform import find_axes
from anytween.progress import Progress, Reporter
from anytween.timeline import VideoInfo

if TYPE_CHECKING:
    from anytween.api.chain import JobChain

PLAYED_FRAMES = 100  # the most that a notebook shows
PLAYER_AREA_PIXELS = 640 * 360
MAX_PLAYER_FPS = 60


def describe(clip: "JobChain") -> str:
    """Return a clip's inputs and jobs in one line. No frame is read."""
    inputs = [
        "{}: {:,} frames of {}x{}".format(source.path.name, source.info.count, *source.info.size)
        for source in clip.sources
    ]
    return f"<Clip {'; '.join([*inputs, *clip.job_names])}>"


@as_memory_error()
def gather(clip: "JobChain", progress: Progress | None) -> Any:
    """Make every frame of every sample, and return them as `Clip.to_array` does."""
    samples, reporter = [], Reporter(progress)
    original = clip.sources[0].original if clip.sources else None
    with guard_inputs(clip.opened):
        for sample in range(clip.samples):
            stream, slices, times = _start(clip, reporter, sample), [], []
            for timed in stream.iter_with_progress("Making frames", reporter.progress):
                slices.append(to_slice(timed.frame, stream.info, original))
                times.append(timed.time)
            samples.append(_stack(slices, find_axes(stream.info, timed.frame).time))
    check_unchanged(clip.opened)
    if not samples[1:]:
        return to_kind(samples[0], stream.info, original, times)
    if not stream.info.dataset:
        return to_kind(_stack(samples, 0), stream.info, original, times)
    import xarray as xr

    return xr.concat([to_kind(each, stream.info, original, times) for each in samples], "sample")


def iter_frames(clip: "JobChain") -> Iterator[Any]:
    """Make the frames one by one, each as `gather` would have it, less the time axis."""
    if clip.samples > 1:
        raise OptionError(f"this clip has {clip.samples} samples; get them with to_array()")
    original = clip.sources[0].original if clip.sources else None
    with guard_inputs(clip.opened), as_memory_error():
        stream = _start(clip, Reporter(), 0)
        for timed in stream.frames():
            axis = find_axes(stream.info, timed.frame).time
            one = _stack([to_slice(timed.frame, stream.info, original)], axis)
            yield to_kind(one, stream.info, original, [timed.time])[(*[slice(None)] * axis, 0)]
    check_unchanged(clip.opened)


def to_slice(frame: Frame, info: VideoInfo, original: Any) -> NDArray[Any]:
    """Return a frame in the input's axes, with no-data marked as the input marks it.

    `original` is the input, if it was in memory. A dataset's values stay decoded.
    """
    fmt, encoding = frame.format, info.encoding
    if fmt.colour == "yuv":
        frame = convert(frame, PixelFormat("rgb", fmt.dtype, 8 * fmt.dtype.itemsize, fmt.alpha))
    planes = np.array(frame.planes)
    if encoding and not info.dataset:
        missing, planes = ~np.isfinite(planes), encoding.encode(frame)
        if np.ma.isMaskedArray(original):
            planes = np.ma.MaskedArray(planes, missing, fill_value=original.fill_value)
    return find_axes(info, frame).to_slice(planes)


def to_kind(values: NDArray[Any], info: VideoInfo, original: Any, times: Sequence[Fraction]) -> Any:
    """Return an array as the kind of thing that the input was. `times` are the output's seconds."""
    if info.dataset:
        from anytween.media.dataset_writer import build_data_array

        array = build_data_array(info, values, times)
        return (
            array.rename(original.name) if is_instance(original, "xarray", "DataArray") else array
        )
    if is_instance(original, "torch", "Tensor"):
        return original.new_tensor(np.ascontiguousarray(values))
    if np.ma.isMaskedArray(original):
        values = np.ma.MaskedArray(values, fill_value=original.fill_value)
    return values if original is None else values.astype(original.dtype, copy=False)


def _stack(arrays: Sequence[NDArray[Any]], axis: int) -> NDArray[Any]:
    return np.ma.stack(arrays, axis) if np.ma.isMaskedArray(arrays[0]) else np.stack(arrays, axis)


def render_player(clip: "JobChain") -> str:
    """Return HTML that plays the start of the clip's first sample, or says why it cannot."""
    import html

    caption = html.escape(describe(clip))
    try:
        with guard_inputs(clip.opened), as_memory_error():
            data = b64encode(_encode_animation(clip)).decode()
    except AnytweenError as error:
        return f"<pre>{caption}\n{html.escape(str(error))}</pre>"
    image = f'<img src="data:image/webp;base64,{data}" alt="{caption}">'
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"


def _encode_animation(clip: "JobChain") -> bytes:
    """Return the first frames as a small animated WebP. Measurements are stretched to show."""
    from PIL import Image

    stream = _start(clip, Reporter(), 0)
    if stream.info.measurement:
        stream = stretch_measurements(stream, clip.sources, Reporter())
    rgb, images = PixelFormat("rgb", np.dtype(np.uint8), 8), []
    for timed in islice(stream.frames(), PLAYED_FRAMES):
        frame = timed.frame
        if frame.format.colour == "bands":
            frame = Frame(frame.planes[:3], replace(frame.format, colour="rgb"))
        shown = convert(frame, rgb, frame.size_within_area(PLAYER_AREA_PIXELS))
        images.append(Image.fromarray(shown.to_array()))
    rate = stream.info.rate if 1 <= stream.info.rate <= MAX_PLAYER_FPS else FALLBACK_FPS
    file = io.BytesIO()
    images[0].save(file, "webp", append_images=images[1:], duration=round(1000 / rate), quality=90)
    return file.getvalue()


def _start(clip: "JobChain", reporter: Reporter, sample: int) -> VideoStream:
    """Build the chain of jobs for one sample."""
    run = RunContext(reporter, sample, clip.rereads or clip.samples > 1)
    return set_clock(clip.build(run), clip.sources, clip.times)
