"""Writing MP4, MOV, Matroska and WebM with PyAV.

The frames are encoded one at a time, and the input's audio and subtitles are interleaved with them.
Display metadata that PyAV cannot write is patched into the finished file.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from fractions import Fraction
from functools import cache
from io import BytesIO
from typing import cast

import av
from av.container import OutputContainer

from anytween.conversion import BT601, is_default_matrix
from anytween.errors import OutputError, format_option
from anytween.frame import UNSPECIFIED
from anytween.media import conform, matroska_elements, mp4_boxes
from anytween.media.codec_names import is_editing_codec
from anytween.media.demux import Packet
from anytween.media.encoders import EncoderChoice, choose_encoder, note_compromises
from anytween.media.hardware_encoders import find_crf_range
from anytween.media.mux import add_tracks
from anytween.media.pixels import set_colour_tags, to_av
from anytween.timeline import TimedFrame, VideoInfo

_MAX_STEP_SECONDS = 1000
_FRAME_PACKING = {"left_right": 3, "top_bottom": 4}  # H.264's codes, which 3D televisions read


class VideoEncoder:
    """The encoder and the pixel format that a request's frames get.

    Creating it raises OutputError if the format cannot hold them, and notes what it loses.
    """

    def __init__(self, request: conform.WriteRequest):
        fmt, options, rate = request.fmt, request.options, request.info.rate
        if fmt.max_fps and rate > fmt.max_fps:
            raise OutputError(
                f"{fmt.name} cannot hold over {fmt.max_fps} frames a second; .mp4 and .mov can"
            )
        if 1 / rate > _MAX_STEP_SECONDS:
            raise OutputError(
                f"{fmt.name} cannot hold frames over {_MAX_STEP_SECONDS} seconds apart;"
                " a folder can"
            )
        # Each call of `encode` conforms its frames again, and a note is to be given only once.
        self._request = request = replace(request, note=cache(request.note))
        self._keep_values = (
            options.lossless or choose_encoder(request.info, fmt, options).preserves_input
        )
        self.info = conform.conform_display(request, self._keep_values).info
        self.choice = choose_encoder(
            self.info, fmt, options
        )  # again, as colour tags may differ now
        note_compromises(self.info, self.choice, options, request.note)
        target = replace(self.info, format=self.choice.format)
        if not (fmt.holds_aspect or self.choice.holds_aspect):
            target = conform.make_pixels_square(target, options.lossless)
        if target.format.matrix == UNSPECIFIED and not is_default_matrix(
            target.format, target.size
        ):
            # Untagged SD video that has grown would be taken for BT.709.
            target = replace(target, format=replace(target.format, matrix=BT601))
        self.target = target
        self._unused: av.VideoStream | None = None  # whose encoder has had no frame yet
        self._conform(iter(()))  # for its notes and refusals

    def add_stream(self, container: OutputContainer) -> av.VideoStream:
        """Add the video stream, whose own encoder the next call of `encode` uses."""
        self._unused = _add_video_stream(container, self.target, self.choice, self._request.fmt)
        return self._unused

    def encode(self, frames: Iterator[TimedFrame]) -> Iterator[Packet]:
        """Convert and encode frames, from a keyframe on, and yield all of their packets."""
        # PyAV makes an encoder for a container, which tells it where its headers go. Closing the
        # container frees the encoder, which would otherwise wait for the garbage collector.
        with av.open(BytesIO(), "w", self._request.fmt.muxer) as spare:
            stream, self._unused = self._unused or self.add_stream(spare), None
            yield from self._encode_with(stream, frames)

    def _encode_with(
        self, stream: av.VideoStream, frames: Iterator[TimedFrame]
    ) -> Iterator[Packet]:
        time_base = stream.codec_context.time_base
        durations: dict[int | None, int] = {}  # of the frames still in the encoder, by pts

        def encode_frame(av_frame: av.VideoFrame | None) -> Iterator[Packet]:
            for packet in stream.codec_context.encode(av_frame):
                packet.duration = durations.pop(packet.pts, packet.duration)
                yield packet

        pts = -1
        for timed in self._conform(frames):
            av_frame = to_av(timed.frame, self.choice.pix_fmt)
            pts = max(pts + 1, round(timed.time / time_base))
            av_frame.pts, av_frame.time_base = pts, time_base
            durations[pts] = max(1, round((timed.time + timed.duration) / time_base) - pts)
            yield from encode_frame(av_frame)
        yield from encode_frame(None)

    def _conform(self, frames: Iterator[TimedFrame]) -> Iterator[TimedFrame]:
        request = conform.conform_display(replace(self._request, frames=frames), self._keep_values)
        return conform.conform_frames(request, self.target)


def write_video(request: conform.WriteRequest) -> None:
    """Choose an encoder, and write the frames and the edit list's other tracks to a container."""
    fmt, encoder = request.fmt, VideoEncoder(request)
    target, header_writer = encoder.target, mp4_boxes if fmt.is_mp4_family else matroska_elements
    metadata = header_writer.pack_metadata(target)
    flags = {"movflags": "+faststart"} if fmt.is_mp4_family else {}
    with ExitStack() as stack:
        container = av.open(str(request.path), "w", fmt.muxer, container_options=flags)
        stack.enter_context(closing(container))
        stream = encoder.add_stream(container)
        if target.display.stereo and not fmt.is_mp4_family:
            stream.metadata["stereo_mode"] = target.display.stereo
        if metadata:
            stream.metadata.update(header_writer.reserve_room(metadata))
        tracks = add_tracks(
            container, request.edits, encoder.info, request.options.lossless, request.note
        )
        for track in tracks:
            stack.callback(track.close)
        # Without this flag, tags such as a phone's make and model are left out.
        if fmt.is_mp4_family and any("." in key for key in container.metadata):
            container.container_options["movflags"] += "+use_metadata_tags"
        container.start_encoding()
        end, last_dts = Fraction(0), None

        def read_frames() -> Iterator[TimedFrame]:
            """Pass the frames on, and mux the other tracks as far as each reaches."""
            nonlocal end
            for timed in request.frames:
                yield timed
                end = timed.time + timed.duration
                for track in tracks:
                    container.mux(list(track.iter_packets_until(end)))

        for packet in request.encode_runs(read_frames(), encoder.encode):
            # A run too short to reorder its frames may reach into the lead of the next.
            if last_dts is not None and packet.dts is not None:
                packet.dts = max(packet.dts, last_dts + 1)
            packet.stream, last_dts = stream, packet.dts
            container.mux(packet)
        for track in tracks:
            for packet in track.finish(end):
                container.mux(packet)
    if metadata:
        header_writer.insert_metadata(request.path, metadata)
    if encoder.choice.preserves_input and not fmt.holds_aspect and target.pixel_aspect != 1:
        matroska_elements.record_pixel_aspect(request.path, target.size, target.pixel_aspect)


def _add_video_stream(
    container: OutputContainer, info: VideoInfo, choice: EncoderChoice, fmt: conform.OutputFormat
) -> av.VideoStream:
    """Add the video stream and open its encoder. Raise OutputError if either is refused."""
    rate = info.rate if info.rate.numerator < 2**24 else info.rate.limit_denominator(1001)
    try:
        stream = cast(av.VideoStream, container.add_stream(choice.encoder, rate, choice.settings))
    except ValueError as error:
        better = ".mov" if is_editing_codec(choice.encoder) else ".mkv"
        raise OutputError(f"{fmt.name} cannot hold {choice.encoder} video; {better} can") from error
    encoder = stream.codec_context
    encoder.width, encoder.height = width, height = info.size
    encoder.pix_fmt = choice.pix_fmt
    # A whole number of ticks a frame, and fine enough for uneven steps.
    ticks_per_second = rate.numerator * max(1, 60000 // rate.numerator)
    encoder.time_base = stream.time_base = Fraction(1, ticks_per_second)
    encoder.sample_aspect_ratio = info.pixel_aspect
    encoder.thread_type = "AUTO"
    set_colour_tags(encoder, info.format)
    if "x264-params" in encoder.options and info.display.stereo in _FRAME_PACKING:
        encoder.options["x264-params"] += f":frame-packing={_FRAME_PACKING[info.display.stereo]}"
    if encoder.codec.canonical_name == "hevc" and fmt.is_mp4_family:
        encoder.codec_tag = "hvc1"  # Apple's players refuse the default
    os.environ.setdefault("SVT_LOG", "0")  # or the AV1 encoder prints a page of settings
    try:
        encoder.open()
    except av.FFmpegError as error:
        cause = ", or its hardware or driver is missing" if find_crf_range(choice.encoder) else ""
        raise OutputError(
            f"{choice.encoder} cannot encode {width}x{height} {choice.pix_fmt}{cause};"
            f" try another {format_option('codec')}"
        ) from error
    return stream
