"""Choosing a video encoder, its pixel format and its settings.

By default the output plays everywhere and looks lossless. A lossless, RGB or editing-codec input
keeps its codec instead (see `input_codec`). `choose_encoder` is the entry point.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import av

from anytween.distributed import count_threads
from anytween.errors import OptionError, OutputError, format_option
from anytween.frame import UNSPECIFIED, PixelFormat
from anytween.media import codec_names, hardware_encoders, input_codec
from anytween.media.conform import OutputFormat, choose_pix_fmt, is_exact, make_lossless_error
from anytween.media.pixels import (
    CHROMA_NAMES,
    get_planar_name,
    inherit_colour_tags,
    parse_pixel_format,
)
from anytween.media.side_data import MASTERING_DISPLAY, LightLevels
from anytween.options import SaveOptions
from anytween.progress import Note
from anytween.timeline import InputCodec, VideoInfo

EncoderSettings = dict[str, str]  # FFmpeg's options for an encoder
_STUDIO_SUBSAMPLING = (1, 1), (2, 1)  # 4:4:4 and 4:2:2, which phones and most browsers cannot play
_BT709, _BT470BG, _BT2020 = 1, 5, 9  # H.273 codes


@dataclass(frozen=True)
class EncoderConfig:
    """An encoder's limits, and the settings that make it look lossless or be so."""

    settings: EncoderSettings = field(default_factory=dict)
    crf: tuple[int, int] | None = None  # the default and the largest; None if it has no CRF
    lossless_settings: EncoderSettings | None = None  # None if it cannot be lossless
    needs_whole_chroma: bool = False  # the size must be a multiple of the subsampling
    min_side_pixels: int = 1
    holds_aspect: bool = False  # in its own bitstream, so that the container need not
    pix_fmts: tuple[str, ...] = ()  # the only ones to use, if it lists others that seldom work


@dataclass(frozen=True)
class EncoderChoice:
    """How a video stream will be encoded."""

    encoder: str
    pix_fmt: str
    format: PixelFormat  # the same as `pix_fmt`, with colour tags
    settings: EncoderSettings
    preserves_input: bool = False  # chosen for the input's codec, and not to play everywhere
    note: str | None = None  # why this is not the codec that the user would expect

    @property
    def holds_aspect(self) -> bool:
        """Whether the pixel aspect is kept even in a container that does not hold it."""
        return self.preserves_input or _get_config(self.encoder).holds_aspect


_X264 = EncoderConfig(
    {"preset": "veryfast"}, (18, 51), {"qp": "0"}, needs_whole_chroma=True, holds_aspect=True
)
_VP9_SETTINGS = {"b": "0", "deadline": "good", "cpu-used": "4", "row-mt": "1"}
_QSCALE_2 = {"flags": "+qscale", "global_quality": "236", "qmin": "2", "qmax": "2"}
_ENCODERS = {
    **dict.fromkeys(input_codec.LOSSLESS_ENCODERS, EncoderConfig(lossless_settings={})),
    "libx264": _X264,
    "libx264rgb": _X264,
    "libx265": replace(_X264, lossless_settings={}, min_side_pixels=16),
    "libvpx-vp9": EncoderConfig(_VP9_SETTINGS, (18, 63), {"lossless": "1"}),
    "libvpx": EncoderConfig({"b": "50M", "auto-alt-ref": "0"}, (8, 63)),
    "libsvtav1": EncoderConfig({"preset": "8"}, (20, 63), needs_whole_chroma=True),
    "prores_ks": EncoderConfig(needs_whole_chroma=True),
    "dnxhd": EncoderConfig(needs_whole_chroma=True),
    "ffv1": EncoderConfig({"level": "3", "g": "1"}, lossless_settings={}),
    "mjpeg": EncoderConfig(_QSCALE_2),
    "mpeg4": EncoderConfig(_QSCALE_2, holds_aspect=True),
}


def choose_encoder(info: VideoInfo, fmt: OutputFormat, options: SaveOptions) -> EncoderChoice:
    """Return the encoder for a video in a container. Raise if the options cannot be met.

    Unless the options name a codec or a CRF, a lossless, RGB or editing-codec input keeps its
    codec and profile, or gets the nearest that the container holds. Other inputs become ordinary
    video.
    """
    if info.codec and input_codec.should_keep_codec(info, options):
        may_keep = info.codec.lossless or not options.lossless
        if may_keep and (choice := choose_input_encoder(info, fmt.muxer)):
            return choice
        if not options.lossless:
            return _choose_substitute(info, info.codec, fmt)
    choice = _choose_by_options(info, fmt, options)
    profile = codec_names.find_profile(options.codec)
    return _apply_profile(choice, profile, info, fmt.muxer) if profile else choice


def choose_input_encoder(info: VideoInfo, muxer: str) -> EncoderChoice | None:
    """Return the input's own codec and profile, or None if this video cannot be written in them."""
    match = input_codec.match_encoder(info, muxer)
    if not (match and info.codec):
        return None
    options = SaveOptions(lossless=info.codec.lossless, codec=match.encoder)
    choice = _configure(match.encoder, info, muxer, options, match.pix_fmts)
    if choice is None or choice.format.alpha != info.format.alpha:
        return None
    note = match.note
    if info.format.subsampling == (1, 2) and choice.format.subsampling == (2, 1):
        note = (
            "Turning 4:2:2 video upright halves its colour detail;"
            f" {format_option('codec', 'ffv1')} keeps it."
        )
    choice = replace(choice, settings=choice.settings | match.settings, preserves_input=True)
    return replace(choice, note=note) if _can_write(choice, info.size, muxer) else None


def note_compromises(
    info: VideoInfo, choice: EncoderChoice, options: SaveOptions, note: Note
) -> None:
    """Note an unexpected codec, and what playing everywhere costs or why it cannot be had."""
    if choice.note:
        note(choice.note)
    old, new = info.format.subsampling, choice.format.subsampling
    loses_chroma = info.format.colour == "yuv" and old in _STUDIO_SUBSAMPLING and new == (2, 2)
    if loses_chroma and hardware_encoders.find_crf_range(choice.encoder):
        note(
            f"Colour detail falls from {':'.join(CHROMA_NAMES[old])} to 4:2:0 in {choice.encoder}."
        )
    if options.codec or options.lossless or choice.preserves_input:
        return
    if _ENCODERS[choice.encoder].needs_whole_chroma and any(side % 2 for side in info.size):
        width, height = (max(2, side // 2 * 2) for side in info.size)
        note(
            "An odd size needs a kind of video that many players cannot show;"
            f" {format_option('size', f'{width}x{height}')} plays everywhere."
        )
    elif loses_chroma:
        note(
            f"Colour detail falls from {':'.join(CHROMA_NAMES[old])} to 4:2:0, which plays"
            f" everywhere; naming a {format_option('codec')}, such as hevc or prores, keeps it."
        )


def _apply_profile(
    choice: EncoderChoice, profile: InputCodec, info: VideoInfo, muxer: str
) -> EncoderChoice:
    """Return a choice of ProRes or DNxHR in the profile that the user named, with its chroma."""
    match = input_codec.match_named_profile(info, profile)
    named = _configure(choice.encoder, info, muxer, SaveOptions(), match.pix_fmts)
    if named is None:
        raise OutputError(
            f"this FFmpeg's {choice.encoder} encoder has no {profile.profile} profile"
        )
    return replace(named, settings=named.settings | match.settings)


def _choose_substitute(info: VideoInfo, codec: InputCodec, fmt: OutputFormat) -> EncoderChoice:
    """Return the nearest codec to one that cannot be kept, with a note that says what is lost.

    MP4 and WebM get video that plays everywhere, unless the input was MP4's own lossless kind.
    """
    muxer, lossless, prores = fmt.muxer, None, None
    is_mp4_codec = muxer == "mp4" and codec.name in input_codec.DELIVERY_ENCODERS
    if muxer in ("mov", "matroska") or is_mp4_codec:
        choices = _configure_all(fmt.lossless_encoders, info, muxer, SaveOptions(lossless=True))
        lossless = choices[0] if choices else None
    if muxer == "mov":
        prores = _configure("prores_ks", info, muxer, SaveOptions())
    if prores and not codec.lossless and is_exact(info.format, prores.format):
        lossless = None  # editors open ProRes, and few of them open lossless H.264
    nearest = lossless or prores
    choice = nearest or _choose_by_options(info, fmt, SaveOptions())
    old = f"lossless {codec.name}" if codec.lossless else codec.name
    new = av.Codec(choice.encoder, "w").canonical_name
    if lossless:
        outcome = f"lossless {new}, which loses nothing"
    elif muxer != "mov" and not codec.lossless and choose_input_encoder(info, "mov"):
        outcome = f"lossy {new}; .mov keeps it"
    elif muxer != "matroska":
        outcome = f"lossy {new}; .mkv loses nothing"
    else:
        outcome = f"lossy {new}"
    note = f"The input's {old} is not kept in {fmt.name}, and becomes {outcome}."
    return replace(choice, preserves_input=nearest is not None, note=note)


def _choose_by_options(info: VideoInfo, fmt: OutputFormat, options: SaveOptions) -> EncoderChoice:
    """Return the encoder that the options name, or the first of the format's that loses least."""
    old = info.format
    names = list(fmt.lossless_encoders if options.lossless else fmt.encoders)
    if options.codec:
        names = [_resolve_encoder_name(options.codec)]
        if names == ["libx264"] and options.lossless:
            names.append("libx264rgb")
    elif old.depth > 8 and not options.lossless:  # hardware plays 10-bit HEVC, but not H.264
        names.sort(key=lambda name: name != "libx265")
    if options.crf is not None and not options.codec:
        names = [name for name in names if _ENCODERS[name].crf]
    missing = [name for name in names if not _is_installed(name)]
    choices = _configure_all(names, info, fmt.muxer, options)
    if missing and not choices and not options.codec:
        choices = _configure_all(fmt.fallback_encoders, info, fmt.muxer, options)
    if not choices:
        if missing:
            raise OutputError(
                f"this FFmpeg has no {' or '.join(missing)} encoder for these frames in {fmt.name};"
                f" write .mkv with {format_option('codec', 'ffv1')}, or install PyAV's own wheel"
            )
        if options.lossless:
            output = f"{options.codec} in {fmt.name}" if options.codec else fmt.name
            raise make_lossless_error(old, output)
        raise OutputError(f"{names[0]} cannot encode frames of {info.size[0]}x{info.size[1]}")
    depth = 10 if old.dtype.kind == "f" else old.depth

    def list_losses(choice: EncoderChoice) -> tuple[int, ...]:
        loses_aspect = info.pixel_aspect != 1 and not (fmt.holds_aspect or choice.holds_aspect)
        return choice.format.alpha < old.alpha, max(0, depth - choice.format.depth), loses_aspect

    best = min(choices, key=list_losses)
    if names[0] in missing and not best.format.alpha:
        return replace(best, note=f"This FFmpeg has no {names[0]}, so {best.encoder} is used.")
    return best


def _resolve_encoder_name(name: str) -> str:
    """Return FFmpeg's name for the codec that the user named. Raise if it is not installed."""
    encoder = codec_names.get_encoder_name(name)
    if _is_installed(encoder):
        codec = av.Codec(encoder, "w")
        if codec.type == "video" and codec.video_formats:
            return codec.name
    elif encoder in _ENCODERS or hardware_encoders.find_crf_range(encoder):
        option = format_option("codec")
        raise OutputError(f"this FFmpeg has no {encoder} encoder; choose another {option}, or none")
    raise codec_names.make_unknown_error(name)


def _get_config(encoder: str) -> EncoderConfig:
    if crf := hardware_encoders.find_crf_range(encoder):
        pix_fmts = hardware_encoders.list_pix_fmts(encoder)
        return EncoderConfig(crf=crf, needs_whole_chroma=True, pix_fmts=pix_fmts)
    return _ENCODERS.get(encoder, EncoderConfig())


def _is_installed(encoder: str) -> bool:
    try:
        av.Codec(encoder, "w")
    except ValueError:
        return False
    return True


def _can_write(choice: EncoderChoice, size: tuple[int, int], muxer: str) -> bool:
    """Whether the muxer takes the codec, and the encoder takes the size. Tried in memory."""
    try:
        with av.open(io.BytesIO(), "w", muxer) as container:
            stream = cast(av.VideoStream, container.add_stream(choice.encoder, 25, choice.settings))
            stream.width, stream.height = size
            stream.pix_fmt = choice.pix_fmt
            container.start_encoding()
    except (ValueError, av.FFmpegError):
        return False
    return True


def _configure_all(
    names: Sequence[str], info: VideoInfo, muxer: str, options: SaveOptions
) -> list[EncoderChoice]:
    """Return a choice for each of the encoders that can be used."""
    return [choice for name in names if (choice := _configure(name, info, muxer, options))]


def _configure(
    name: str, info: VideoInfo, muxer: str, options: SaveOptions, pix_fmts: Sequence[str] = ()
) -> EncoderChoice | None:
    """Return an encoder's best pixel format, out of any `pix_fmts` given, and its settings.

    Return None if it is not installed, cannot take the size, or is not as exact as it must be.
    """
    config = _get_config(name)
    if not _is_installed(name) or min(info.size) < config.min_side_pixels:
        return None
    if options.lossless and config.lossless_settings is None:
        return None
    offered = av.Codec(name, "w").video_formats or [av.VideoFormat(each) for each in pix_fmts]
    usable = [each.name for each in offered if _is_usable(each, name, muxer)]
    if allowed := pix_fmts or config.pix_fmts:
        usable = [pix_fmt for pix_fmt in usable if pix_fmt in allowed]
    if not pix_fmts and config.needs_whole_chroma:
        usable = [pix_fmt for pix_fmt in usable if _has_whole_chroma(pix_fmt, info.size)]
    if not usable:
        return None
    wanted = info.format
    if config.crf and not options.lossless:  # encoders with no CRF are for editing or archiving
        wanted = _to_playable_format(wanted, is_named=bool(options.codec))
    pix_fmt = choose_pix_fmt(wanted, usable)
    pixel_format = _add_colour_tags(parse_pixel_format(pix_fmt), info.format, name)
    if options.lossless and not is_exact(info.format, pixel_format):
        return None
    settings = config.settings | _build_quality_settings(name, config, info, options)
    settings |= _build_video_settings(name, info, pixel_format, options.lossless)
    return EncoderChoice(name, pix_fmt, pixel_format, settings)


def _is_usable(av_format: av.VideoFormat, encoder: str, muxer: str) -> bool:
    """Whether a pixel format has integer samples of 8 bits or more, which players get back."""
    if not av_format.components or av_format.has_palette or av_format.components[0].bits < 8:
        return False
    pixel_format = parse_pixel_format(av_format.name)
    if pixel_format.dtype.kind == "f":
        return False
    if encoder == "mjpeg":
        return av_format.name.startswith("yuvj")
    if pixel_format.alpha and encoder.startswith("libvpx"):
        return muxer in ("matroska", "webm") and get_planar_name(pixel_format) == "yuva420p"
    return not (pixel_format.alpha and encoder == "libx265")  # few decoders read its alpha layer


def _has_whole_chroma(pix_fmt: str, size: tuple[int, int]) -> bool:
    """Whether the size is a multiple of the pixel format's chroma subsampling."""
    across, down = parse_pixel_format(pix_fmt).subsampling
    return size[0] % across == 0 and size[1] % down == 0


def _to_playable_format(pixel_format: PixelFormat, is_named: bool) -> PixelFormat:
    """Return 4:2:0 of up to 10 bits. A codec that the user named keeps its chroma and 12 bits."""
    if pixel_format.depth > (12 if is_named else 10):
        pixel_format = replace(pixel_format, depth=10)
    is_studio = pixel_format.colour == "yuv" and pixel_format.subsampling in _STUDIO_SUBSAMPLING
    if is_named and is_studio:
        return pixel_format
    return replace(pixel_format, colour="yuv", subsampling=(2, 2))


def _add_colour_tags(new: PixelFormat, old: PixelFormat, encoder: str) -> PixelFormat:
    """Return `new` with the input's colour tags, or with the usual ones if it becomes YUV."""
    new = inherit_colour_tags(new, old)
    if new.colour == "yuv" and old.colour != "yuv":
        new = replace(
            new,
            matrix=_BT2020 if old.primaries == _BT2020 else _BT709,
            primaries=_BT709 if old.primaries == UNSPECIFIED else old.primaries,
            transfer=_BT709 if old.transfer == UNSPECIFIED else old.transfer,
        )
    if encoder in ("mjpeg", "libvpx"):  # JPEG and VP8 each know only one kind of YUV
        new = replace(new, matrix=_BT470BG, full_range=encoder == "mjpeg")
    if codec_names.is_editing_codec(encoder) and new.colour == "yuv":  # they cannot tag the range
        new = replace(new, full_range=False)
    if encoder == "dnxhd" and new.colour == "yuv" and new.matrix != _BT2020:  # it has no BT.601
        new = replace(new, matrix=_BT709)
    return new


def _build_quality_settings(
    name: str, config: EncoderConfig, info: VideoInfo, options: SaveOptions
) -> EncoderSettings:
    """Return the CRF or the lossless settings. Raise OptionError for a CRF that does not suit."""
    option = format_option("crf")
    if options.lossless:
        return config.lossless_settings or {}
    if config.crf is None:
        if options.crf is not None:
            raise OptionError(f"{option} does not apply to {name}; choose h264, hevc, vp9 or av1")
        return {}
    default, largest = config.crf
    crf = default if options.crf is None else options.crf
    if not 0 <= crf <= largest:
        raise OptionError(f"{option} must be from 0 to {largest} for {name}, not {crf:g}")
    if hardware_encoders.find_crf_range(name):
        return hardware_encoders.build_settings(name, crf, info)
    return {"crf": f"{crf:g}"}


def _build_video_settings(
    name: str, info: VideoInfo, pixel_format: PixelFormat, lossless: bool
) -> EncoderSettings:
    """Return the settings that depend on the video's size, timing, depth and HDR metadata."""
    (width, height), is_444 = info.size, pixel_format.subsampling == (1, 1)
    # Reordered frames make MP4 lose the last one's duration, and x265 fail on very short clips.
    params = ["bframes=0"] if not info.constant_rate or info.count < 4 else []
    if name == "libx265":
        params += ["log-level=none", *_build_hdr_params(info, "master-display", "max-cll")]
        if lossless:
            params.append("lossless=1")
        # If a picture is exactly one coding tree unit wide, x265 predicts from memory that it has
        # not written. The output then varies from run to run, and lossless output is not exact.
        if width == 16:  # no unit is smaller, so predict from no other frame
            params.append("keyint=1")
        elif width in (32, 64) and height >= width:  # FFmpeg halves the unit of a lower picture
            params.append(f"ctu={width // 2}")
        return {"x265-params": ":".join(params)}
    if name.startswith("libx264"):
        params += _build_hdr_params(info, "mastering-display", "cll")
        # Its AVX-512 rate control gives other files from run to run, and is no faster.
        params.append("cpu-independent=1")
        # By default it runs three threads on every two cores, and queues more frames for them. That
        # takes a fifth of its memory, and gains nothing while the engine fills the cores.
        params += [f"threads={max(2, count_threads())}", "sync-lookahead=1"]
        return {"x264-params": ":".join(params)}
    if name == "prores_ks":
        return {"profile": "4444" if is_444 else "hq"}
    if name == "dnxhd":
        level_for_422 = "hqx" if pixel_format.depth > 8 else "hq"
        return {"profile": f"dnxhr_{'444' if is_444 else level_for_422}"}
    if name == "ffv1" and min(info.size) < 16:  # too small to cut into slices
        return {"level": "1"}
    return {}


def _build_hdr_params(info: VideoInfo, display_key: str, content_key: str) -> list[str]:
    """Return the static HDR10 metadata as x264 or x265 params."""
    params, levels = [], LightLevels.from_info(info)
    if MASTERING_DISPLAY in dict(info.hdr):
        rx, ry, gx, gy, bx, by, wx, wy = (
            round(50000 * xy) for xy in levels.chromaticities or [0] * 8
        )
        darkest, brightest = (round(10000 * value) for value in levels.luminance_nits or (0, 0))
        primaries = f"G({gx},{gy})B({bx},{by})R({rx},{ry})WP({wx},{wy})"
        params.append(f"{display_key}={primaries}L({brightest},{darkest})")
    if levels.content_nits:
        max_cll, max_fall = levels.content_nits
        params.append(f"{content_key}={max_cll},{max_fall}")
    return params
