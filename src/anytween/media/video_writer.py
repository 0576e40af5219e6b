"""MP4, MOV, Matroska and WebM."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, cast

import av
from av.container import OutputContainer

from anytween.conversion import BT601, is_default_matrix
from anytween.errors import OutputError, format_option
from anytween.frame import UNSPECIFIED
from anytween.media import matroska_elements, mp4_boxes
from anytween.media.conform import conform_frames, fit_display, refuse_measured, with_square_pixels
from anytween.media.encoders import EncoderChoice, choose_encoder, note_chroma
from anytween.media.mux import add_tracks
from anytween.media.pixels import tag, to_av
from anytween.options import SaveOptions
from anytween.progress import Note
from anytween.timeline import Edit, TimedFrame, VideoInfo

MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
_FRAME_PACKING = {"left_right": 3, "top_bottom": 4}  # H.264's codes, which 3D televisions read


def write_movie(
    path: Path,
    video: VideoInfo,
    frames: Iterable[TimedFrame],
    edits: Sequence[Edit],
    options: SaveOptions,
    note: Note,
) -> None:
    """Encode the frames, with the edit list's tracks woven between them."""
    holder = path.suffix.lower()
    muxer = MUXERS[holder]
    refuse_measured(video.format, holder)
    if muxer in ("matroska", "webm") and video.rate > 1000:
        raise OutputError(f"{holder} cannot hold over 1000 frames a second; .mp4 and .mov can")
    if video.rate < Fraction(1, 1000):
        raise OutputError(f"{holder} cannot hold frames over 1000 seconds apart; a folder can")
    keep_values = options.lossless or choose_encoder(video, muxer, holder, options).preserves_input
    video, frames = fit_display(video, frames, holder, keep_values, note)
    choice = choose_encoder(video, muxer, holder, options)
    note_chroma(video, choice, options, note)
    target = replace(video, format=choice.format)
    if not choice.holds_aspect:
        target = with_square_pixels(target, resize=not options.lossless)
    if target.format.matrix == UNSPECIFIED and not is_default_matrix(target.format, target.size):
        target = replace(target, format=replace(target.format, matrix=BT601))  # SD that grew
    frames = conform_frames(frames, video, target, holder, options.lossless, note)
    flags = {"movflags": "+faststart"} if muxer in ("mp4", "mov") else {}
    with ExitStack() as stack:
        output = av.open(str(path), "w", muxer, container_options=flags)
        stack.enter_context(closing(output))
        stream = _add_video(output, target, choice, holder)
        complete_header = _reserve_header(stream, target, muxer)
        feeds = add_tracks(output, edits, video, options.lossless, note)
        for feed in feeds:
            stack.callback(feed.close)
        if flags and any("." in key for key in output.metadata):  # such as a phone's make and place
            output.container_options["movflags"] += "+use_metadata_tags"
        output.start_encoding()
        tick = stream.codec_context.time_base
        lengths: dict[int | None, int] = {}  # of the frames still in the encoder, by timestamp

        def mux(packets: Iterable["av.Packet[Any]"]) -> None:
            for packet in packets:
                packet.duration = lengths.pop(packet.pts, packet.duration)
                output.mux(packet)

        stamp, end = -1, Fraction(0)
        for shown in frames:
            picture = to_av(shown.frame, choice.pixel_format)
            end = shown.time + shown.duration
            stamp = max(stamp + 1, round(shown.time / tick))
            picture.pts, picture.time_base = stamp, tick
            lengths[stamp] = max(1, round(end / tick) - stamp)
            mux(stream.encode(picture))
            for feed in feeds:
                output.mux(list(feed.until(end)))
        mux(stream.encode(None))
        for feed in feeds:
            for packet in feed.finish(end):
                output.mux(packet)
    complete_header(path)


def _reserve_header(stream: av.VideoStream, video: VideoInfo, muxer: str) -> Callable[[Path], None]:
    """Make room for the display metadata, and return what puts it into the finished file."""
    if muxer in ("mp4", "mov"):
        additions, reserve, insert = (
            mp4_boxes.build_boxes(video),
            mp4_boxes.reserve_room,
            mp4_boxes.insert_boxes,
        )
    else:
        additions = matroska_elements.build_elements(video)
        reserve, insert = matroska_elements.reserve_room, matroska_elements.insert_elements
        if video.display.stereo:
            stream.metadata["stereo_mode"] = video.display.stereo
    if not additions:
        return lambda path: None
    stream.metadata.update(reserve(additions))
    return lambda path: insert(path, additions)


def _add_video(
    output: OutputContainer, video: VideoInfo, choice: EncoderChoice, holder: str
) -> av.VideoStream:
    rate = video.rate if video.rate.numerator < 2**24 else video.rate.limit_denominator(1001)
    try:
        stream = cast(av.VideoStream, output.add_stream(choice.encoder, rate, choice.settings))
    except ValueError as error:
        raise OutputError(f"{holder} cannot hold {choice.encoder} video; .mkv can") from error
    encoder = stream.codec_context
    encoder.width, encoder.height = video.size
    encoder.pix_fmt = choice.pixel_format
    # A whole number of ticks a frame, and fine enough for uneven steps.
    tick = Fraction(1, rate.numerator * max(1, 60000 // rate.numerator))
    encoder.time_base = stream.time_base = tick
    encoder.sample_aspect_ratio = video.pixel_aspect
    encoder.thread_type = "AUTO"
    tag(encoder, video.format)
    if "x264-params" in encoder.options and video.display.stereo in _FRAME_PACKING:
        encoder.options["x264-params"] += f":frame-packing={_FRAME_PACKING[video.display.stereo]}"
    if encoder.codec.canonical_name == "hevc" and output.format.name in ("mp4", "mov"):
        encoder.codec_tag = "hvc1"  # Apple's players refuse the default
    os.environ.setdefault("SVT_LOG", "0")  # or the AV1 encoder prints a page of settings
    try:
        encoder.open()
    except av.FFmpegError as error:
        kind = "{}x{} {}".format(*video.size, choice.pixel_format)
        raise OutputError(
            f"{choice.encoder} cannot encode {kind}; try another {format_option('codec')}"
        ) from error
    return stream
