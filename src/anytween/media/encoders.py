"""Choosing a video encoder, its pixel format and its settings."""

import io
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import av

from anytween.errors import OptionError, OutputError, format_option
from anytween.frame import UNSPECIFIED, PixelFormat
from anytween.media.conform import inexact, is_exact
from anytween.media.input_codec import (
    DELIVERY_ENCODERS,
    LOSSLESS_ENCODERS,
    match_encoder,
    should_keep_codec,
)
from anytween.media.pixels import CHROMA, layout_of, planar_name
from anytween.options import SaveOptions
from anytween.progress import Note
from anytween.timeline import InputCodec, VideoInfo

Settings = dict[str, str]
STUDIO = (1, 1), (2, 1)  # subsampling that phones, televisions and most browsers cannot play


@dataclass(frozen=True)
class Codec:
    """An encoder, and how it is told to look lossless or to be so."""

    settings: Settings = field(default_factory=dict)
    crf: tuple[int, int] | None = None  # the default and the largest
    exact: Settings | None = None  # None if it cannot be lossless
    whole_chroma: bool = False  # the size must be a multiple of the subsampling
    smallest: int = 1
    holds_aspect: bool = False  # in its own stream, so that Matroska need not


_X264 = Codec({"preset": "veryfast"}, (18, 51), {"qp": "0"}, whole_chroma=True, holds_aspect=True)
_VPX = {"b": "0", "deadline": "good", "cpu-used": "4", "row-mt": "1"}
_FINE = {"flags": "+qscale", "global_quality": "236", "qmin": "2", "qmax": "2"}
CODECS = {
    **dict.fromkeys(LOSSLESS_ENCODERS, Codec(exact={})),
    "libx264": _X264,
    "libx264rgb": _X264,
    "libx265": replace(_X264, exact={}, smallest=16),
    "libvpx-vp9": Codec(_VPX, (18, 63), {"lossless": "1"}),
    "libvpx": Codec({"b": "50M", "auto-alt-ref": "0"}, (8, 63)),
    "libsvtav1": Codec({"preset": "8"}, (20, 63), whole_chroma=True),
    "prores_ks": Codec(whole_chroma=True),
    "dnxhd": Codec(whole_chroma=True),
    "ffv1": Codec({"level": "3", "g": "1"}, exact={}),
    "mjpeg": Codec(_FINE),
    "mpeg4": Codec(_FINE, holds_aspect=True),
}
ALIASES = {"h264": "libx264", "x264": "libx264", "avc": "libx264", "av1": "libsvtav1"}
ALIASES |= {"h265": "libx265", "x265": "libx265", "hevc": "libx265", "prores": "prores_ks"}
ALIASES |= {"vp8": "libvpx", "vp9": "libvpx-vp9", "dnxhr": "dnxhd"}

# Encoders by muxer, in order of preference.
_LOSSY = {
    "mp4": ("libx264", "libx265"),
    "mov": ("libx264", "libx265", "prores_ks"),
    "matroska": ("libx264", "libx265", "libvpx-vp9", "ffv1"),
    "webm": ("libvpx-vp9",),
}
_LOSSLESS = {
    "mp4": ("libx264", "libx264rgb", "libx265"),
    "mov": ("libx264", "png", "libx265"),
    "matroska": ("ffv1", "libx264", "libx264rgb", "libx265"),
    "webm": ("libvpx-vp9",),
}
# For an FFmpeg that was built without the usual encoders.
_LAST_RESORTS = {"mp4": ("libvpx-vp9", "libsvtav1", "mpeg4"), "webm": ("libsvtav1", "libvpx")}


@dataclass(frozen=True)
class EncoderChoice:
    """How a video stream will be encoded."""

    encoder: str
    pixel_format: str
    format: PixelFormat
    settings: Settings
    holds_aspect: bool
    preserves_input: bool = False  # chosen for the input's codec, and not to play everywhere
    note: str | None = None  # why this is not the codec that the user would expect


def choose_encoder(
    video: VideoInfo, muxer: str, holder: str, options: SaveOptions
) -> EncoderChoice:
    """The encoder for a video.

    Unless the options name a codec or a CRF, a lossless, RGB or editing-codec input keeps its
    codec and profile, or gets the nearest that the container holds. Other inputs become ordinary
    video.
    """
    source = video.codec
    if source and should_keep_codec(video) and not options.codec and options.crf is None:
        if (source.lossless or not options.lossless) and (kept := keep_codec(video, muxer)):
            return kept
        if not options.lossless:
            return _substitute_codec(video, source, muxer, holder)
    return _choose_by_options(video, muxer, holder, options)


def keep_codec(video: VideoInfo, muxer: str) -> EncoderChoice | None:
    """The input's own codec and profile, or None if this video cannot be written in them."""
    match = match_encoder(video, muxer)
    if not (match and video.codec and _is_installed(match.encoder)):
        return None
    options = SaveOptions(lossless=video.codec.lossless, codec=match.encoder)
    choice = _choice(match.encoder, video, muxer, options, match.pixel_formats)
    if choice is None or choice.format.alpha != video.format.alpha:
        return None
    if options.lossless and not is_exact(video.format, choice.format):
        return None
    note = match.note
    if video.format.subsampling == (1, 2) and choice.format.subsampling == (2, 1):
        note = f"Turning 4:2:2 video upright halves its colour detail; {format_option('codec', 'ffv1')} keeps it."
    choice = replace(_preserving(choice), settings=choice.settings | match.settings, note=note)
    return choice if _can_write(choice, video, muxer) else None


def _substitute_codec(
    video: VideoInfo, source: InputCodec, muxer: str, holder: str
) -> EncoderChoice:
    """The nearest codec to one that cannot be kept, with a note that says what is lost.

    MP4 and WebM get video that plays everywhere, unless the input was MP4's own lossless kind.
    """
    exact = prores = None
    if muxer in ("mov", "matroska") or (muxer == "mp4" and source.name in DELIVERY_ENCODERS):
        choices = _choices(_LOSSLESS[muxer], video, muxer, SaveOptions(lossless=True))
        exact = next(iter(choices), None)
    if muxer == "mov":
        prores = next(iter(_choices(["prores_ks"], video, muxer, SaveOptions())), None)
    if prores and not source.lossless and is_exact(video.format, prores.format):
        exact = None  # editors open ProRes, and few of them open lossless H.264
    if nearest := exact or prores:
        choice = _preserving(nearest)
    else:
        choice = _choose_by_options(video, muxer, holder, SaveOptions())
    old = f"lossless {source.name}" if source.lossless else source.name
    new = av.Codec(choice.encoder, "w").canonical_name
    if exact:
        outcome = f"lossless {new}, which loses nothing"
    elif muxer != "mov" and not source.lossless and keep_codec(video, "mov"):
        outcome = f"lossy {new}; .mov keeps it"
    elif muxer != "matroska":
        outcome = f"lossy {new}; .mkv loses nothing"
    else:
        outcome = f"lossy {new}"
    return replace(
        choice, note=f"The input's {old} is not kept in {holder}, and becomes {outcome}."
    )


def _preserving(choice: EncoderChoice) -> EncoderChoice:
    """Mark a choice as made for the input's sake. Its pixels are never made square."""
    return replace(choice, preserves_input=True, holds_aspect=True)


def _can_write(choice: EncoderChoice, video: VideoInfo, muxer: str) -> bool:
    """Whether the muxer takes the codec, and the encoder takes the size. Tried in memory."""
    try:
        with av.open(io.BytesIO(), "w", muxer) as output:
            stream = cast(av.VideoStream, output.add_stream(choice.encoder, 25, choice.settings))
            stream.width, stream.height = video.size
            stream.pix_fmt = choice.pixel_format
            output.start_encoding()
    except (ValueError, av.FFmpegError):
        return False
    return True


def _choose_by_options(
    video: VideoInfo, muxer: str, holder: str, options: SaveOptions
) -> EncoderChoice:
    """The first installed encoder that loses least of the video."""
    old = video.format
    names = list((_LOSSLESS if options.lossless else _LOSSY)[muxer])
    if options.codec:
        names = [_encoder(options.codec)]
        if names == ["libx264"] and options.lossless:
            names.append("libx264rgb")
    elif old.depth > 8 and not options.lossless:  # hardware plays 10-bit HEVC, but not H.264
        names.sort(key=lambda name: name != "libx265")
    if options.crf is not None and not options.codec:
        names = [name for name in names if CODECS[name].crf]
    missing = [name for name in names if not _is_installed(name)]
    choices = _choices(names, video, muxer, options)
    if missing and not choices and not options.codec:
        choices = _choices(_LAST_RESORTS.get(muxer, ()), video, muxer, options)
    if not choices:
        if missing:
            raise OutputError(
                f"this FFmpeg has no {' or '.join(missing)} encoder for these frames in {holder};"
                f" write .mkv with {format_option('codec', 'ffv1')}, or install PyAV's own wheel"
            )
        if options.lossless:
            raise inexact(old, f"{options.codec} in {holder}" if options.codec else holder)
        raise OutputError("{} cannot encode frames of {}x{}".format(names[0], *video.size))
    depth = 10 if old.dtype.kind == "f" else old.depth
    best = min(
        choices,
        key=lambda choice: (
            choice.format.alpha < old.alpha,
            max(0, depth - choice.format.depth),
            video.pixel_aspect != 1 and not choice.holds_aspect,
        ),
    )
    if names[0] in missing and not best.format.alpha:
        return replace(best, note=f"This FFmpeg has no {names[0]}, so {best.encoder} is used.")
    return best


def _choices(
    names: Sequence[str], video: VideoInfo, muxer: str, options: SaveOptions
) -> list[EncoderChoice]:
    """A choice for each of those encoders that is installed and suits the video and options."""
    choices = (_choice(name, video, muxer, options) for name in names if _is_installed(name))
    return [
        choice
        for choice in choices
        if choice and (not options.lossless or is_exact(video.format, choice.format))
    ]


def _is_installed(encoder: str) -> bool:
    try:
        av.Codec(encoder, "w")
    except ValueError:
        return False
    return True


def note_chroma(video: VideoInfo, choice: EncoderChoice, options: SaveOptions, note: Note) -> None:
    """Say what playing everywhere costs by default, or why it cannot be had."""
    if choice.note:
        note(choice.note)
    if options.codec or options.lossless or choice.preserves_input:
        return
    old, new = video.format, choice.format
    if CODECS[choice.encoder].whole_chroma and any(side % 2 for side in video.size):
        width, height = (max(2, side // 2 * 2) for side in video.size)
        note(
            "An odd size needs a kind of video that many players cannot show;"
            f" {format_option('size', f'{width}x{height}')} plays everywhere."
        )
    elif old.colour == "yuv" and old.subsampling in STUDIO and new.subsampling == (2, 2):
        note(
            f"Colour detail falls from {':'.join(CHROMA[old.subsampling])} to 4:2:0, which plays"
            f" everywhere; naming a {format_option('codec')}, such as hevc or prores, keeps it."
        )


def _encoder(name: str) -> str:
    encoder = ALIASES.get(name.lower(), name)
    if _is_installed(encoder):
        codec = av.Codec(encoder, "w")
        if codec.type == "video" and codec.video_formats:
            return codec.name
    elif encoder in CODECS:
        raise OutputError(
            f"this FFmpeg has no {encoder} encoder; choose another {format_option('codec')}, or none"
        )
    raise OptionError(f"{name} is not a video codec; try h264, hevc, vp9, av1, prores or ffv1")


def _choice(
    name: str, video: VideoInfo, muxer: str, options: SaveOptions, pixel_formats: Sequence[str] = ()
) -> EncoderChoice | None:
    """The encoder's nearest pixel format, from `pixel_formats` if any are given."""
    codec = CODECS.get(name, Codec())
    offered = av.Codec(name, "w").video_formats or [av.VideoFormat(one) for one in pixel_formats]
    if pixel_formats:
        offered = [pixels for pixels in offered if pixels.name in pixel_formats]
        codec = replace(codec, whole_chroma=False)
    if min(video.size) < codec.smallest or (options.lossless and codec.exact is None):
        return None
    held = {
        pixels.name: layout
        for pixels in offered
        if pixels.components and not pixels.has_palette and pixels.components[0].bits >= 8
        if (layout := layout_of(pixels.name)).dtype.kind != "f"
        if not (layout.alpha and not _holds_alpha(name, muxer, layout))
        if not codec.whole_chroma
        or not any(n % step for n, step in zip(video.size, layout.subsampling, strict=True))
        if name != "mjpeg" or pixels.name.startswith("yuvj")
    }
    if not held:
        return None
    wanted = video.format if options.lossless else _playable(video.format, codec, options)
    pixels = min(
        held, key=lambda one: (*_distance(wanted, held[one]), one != planar_name(held[one]))
    )
    form = _tagged(held[pixels], video.format, name)
    settings = (
        codec.settings | _quality(name, codec, options) | _particular(name, video, form, options)
    )
    aspect = codec.holds_aspect or muxer in ("mp4", "mov")
    return EncoderChoice(name, pixels, form, settings, aspect)


def _holds_alpha(name: str, muxer: str, layout: PixelFormat) -> bool:
    if name.startswith("libvpx"):
        return muxer in ("matroska", "webm") and planar_name(layout) == "yuva420p"
    return name != "libx265"  # few decoders read its alpha layer


def _playable(form: PixelFormat, codec: Codec, options: SaveOptions) -> PixelFormat:
    """What to ask a lossy encoder for: ordinary video, unless the user chose the encoder."""
    if codec.crf is None:  # one for editing or archiving
        return form
    if form.depth > (12 if options.codec else 10):
        form = replace(form, depth=10)
    if options.codec and form.colour == "yuv" and form.subsampling in STUDIO:
        return form
    return replace(form, colour="yuv", subsampling=(2, 2))


def _distance(wanted: PixelFormat, held: PixelFormat) -> tuple[int, ...]:
    """What is lost, the gravest first, and then what is wasted."""
    steps = list(zip(wanted.subsampling, held.subsampling, strict=True))
    return (
        held.colour == "grey" and wanted.colour != "grey",
        held.alpha < wanted.alpha,
        max(0, wanted.depth - held.depth),
        held.colour != wanted.colour,
        held.colour != "rgb" and wanted.colour == "grey",
        sum(theirs > ours for ours, theirs in steps),
        held.alpha > wanted.alpha,
        held.depth,
        held.subsampling not in (wanted.subsampling, (1, 1), (2, 1)),
        sum(ours // theirs for ours, theirs in steps),
    )


def _tagged(layout: PixelFormat, old: PixelFormat, name: str) -> PixelFormat:
    """A layout with the source's colour tags, or with the usual ones for new YUV."""
    form = replace(layout, primaries=old.primaries, transfer=old.transfer)
    if layout.colour == old.colour:
        form = replace(form, matrix=old.matrix, full_range=old.full_range)
    elif layout.colour == "yuv":
        primaries, transfer = (1 if t == UNSPECIFIED else t for t in (old.primaries, old.transfer))
        form = replace(
            form, matrix=9 if primaries == 9 else 1, primaries=primaries, transfer=transfer
        )
    if name in ("mjpeg", "libvpx"):  # JPEG and VP8 each know only one kind of YUV
        form = replace(form, matrix=5, full_range=name == "mjpeg")
    return form


def _quality(name: str, codec: Codec, options: SaveOptions) -> Settings:
    if options.lossless:
        return codec.exact or {}
    if codec.crf is None:
        if options.crf is not None:
            raise OptionError(
                f"{format_option('crf')} does not apply to {name}; choose h264, hevc, vp9 or av1"
            )
        return {}
    usual, largest = codec.crf
    crf = usual if options.crf is None else options.crf
    if not 0 <= crf <= largest:
        raise OptionError(
            f"{format_option('crf')} must be from 0 to {largest} for {name}, not {crf:g}"
        )
    return {"crf": f"{crf:g}"}


def _particular(name: str, video: VideoInfo, form: PixelFormat, options: SaveOptions) -> Settings:
    """The settings that depend on the video."""
    chroma = CHROMA[form.subsampling]
    # Reordered frames make MP4 lose the last one's duration, and x265 fail on very short clips.
    in_order = not video.constant_rate or video.count < 4
    if name == "libx265":
        words = ["log-level=none", *_light_levels(video, "master-display", "max-cll")]
        words += ["lossless=1"] * options.lossless + ["bframes=0"] * in_order
        return {"x265-params": ":".join(words)}
    if name.startswith("libx264"):
        words = _light_levels(video, "mastering-display", "cll") + ["bframes=0"] * in_order
        # Its AVX-512 rate control gives other files from run to run, and is no faster.
        return {"x264-params": ":".join([*words, "cpu-independent=1"])}
    if name == "prores_ks":
        return {"profile": "4444" if chroma == "444" else "hq"}
    if name == "dnxhd":
        return {
            "profile": "dnxhr_" + ("444" if chroma == "444" else "hqx" if form.depth > 8 else "hq")
        }
    if name == "ffv1" and min(video.size) < 16:  # too small to cut into slices
        return {"level": "1"}
    return {}


def _light_levels(video: VideoInfo, display_key: str, content_key: str) -> list[str]:
    """HDR10 side data, which is FFmpeg's structures as bytes, in x264's and x265's words."""
    words, hdr = [], dict(video.hdr)
    if display := hdr.get("MASTERING_DISPLAY_METADATA"):
        numbers = struct.unpack_from("20i", display)
        values = [n / (d or 1) for n, d in zip(numbers[::2], numbers[1::2], strict=True)]
        rx, ry, gx, gy, bx, by, wx, wy = (round(50000 * value) for value in values[:8])
        darkest, brightest = (round(10000 * value) for value in values[8:])
        corners = f"G({gx},{gy})B({bx},{by})R({rx},{ry})WP({wx},{wy})"
        words.append(f"{display_key}={corners}L({brightest},{darkest})")
    if content := hdr.get("CONTENT_LIGHT_LEVEL"):
        words.append("{}={},{}".format(content_key, *struct.unpack_from("2I", content)))
    return words
