"""The encoder and profile that match a lossless or editing-codec input."""

from dataclasses import dataclass, field

from anytween.timeline import Video

# Lossy codecs made for editing and mastering. FFmpeg's encoders serve only the first three.
EDITING_CODECS = (
    *("prores", "dnxhd", "cfhd"),
    *("aic", "apv", "dirac", "hap", "hq_hqa", "hqx", "jpeg2000", "notchlc", "pixlet", "speedhq"),
)
# Delivery codecs that also have a lossless mode and an RGB mode, with their encoders.
DELIVERY_ENCODERS = {"h264": "libx264", "hevc": "libx265", "vp9": "libvpx-vp9"}
# Codecs that are always lossless, and whose encoder has the codec's name.
LOSSLESS_ENCODERS = (
    *("ffv1", "ffvhuff", "huffyuv", "magicyuv", "png", "qtrle", "rawvideo", "utvideo"),
    *("avrp", "r10k", "r210", "v210", "v308", "v408", "v410", "y41p", "yuv4"),
)
# A muxer accepts other raw pixel formats too, but labels them wrongly.
_RAW_PIXEL_FORMATS = {
    "mov": ("uyvy422", "rgb24", "argb", "rgb48be", "gray16be"),
    "matroska": ("yuv420p", "yuv422p", "yuv411p", "gray", "rgba"),
}
_PRORES_PROFILES = {
    "Proxy": "proxy",
    "LT": "lt",
    "Standard": "standard",
    "HQ": "hq",
    "4444": "4444",
    "XQ": "4444xq",
}
_DNX_PIXEL_FORMATS = {
    **dict.fromkeys(("LB", "SQ", "HQ"), ("yuv422p",)),
    "HQX": ("yuv422p10le",),
    "444": ("yuv444p10le", "gbrp10le"),
}
# DNxHD has only these sizes and levels. The encoder picks one by its nominal bit rate.
_DNXHD_MEGABITS_PER_SECOND = {
    (1920, 1080): {"LB": 36, "SQ": 115, "HQ": 175, "HQX": 175, "444": 350},
    (1440, 1080): {"SQ": 63},
    (1280, 720): {"SQ": 60, "HQ": 90, "HQX": 90},
    (960, 720): {"SQ": 42},
}


@dataclass(frozen=True)
class Match:
    """How to encode in the input's own codec."""

    encoder: str
    settings: dict[str, str] = field(default_factory=dict)
    pixel_formats: tuple[str, ...] = ()  # the only ones that suit; empty for all the encoder's
    note: str | None = None  # what differs from the input


def should_keep_codec(video: Video) -> bool:
    """Whether the input is lossless, RGB or in an editing codec."""
    codec = video.codec
    if codec is None:
        return False
    is_rgb_video = codec.name in DELIVERY_ENCODERS and video.format.colour == "rgb"
    return codec.lossless or is_rgb_video or codec.name in EDITING_CODECS


def match_encoder(video: Video, muxer: str) -> Match | None:
    """The encoder for the input's codec and profile, or None if `muxer` should not get it.

    MP4 and WebM are for playing, so they take only delivery codecs.
    """
    if video.codec is None:
        return None
    name, profile = video.codec.name, video.codec.profile or ""
    if name in DELIVERY_ENCODERS:
        if video.format.colour != "rgb":
            return Match(DELIVERY_ENCODERS[name])
        if name == "h264":
            return Match("libx264rgb")
        return Match(DELIVERY_ENCODERS[name], pixel_formats=("gbrp", "gbrp10le", "gbrp12le"))
    if muxer in ("mp4", "webm"):
        return None
    if name == "prores":
        return _match_prores(video, profile)
    if name == "dnxhd":
        return _match_dnx(video, profile)
    if name == "rawvideo":
        odd_width = video.size[0] % 2  # packed 4:2:2 would lose the last column
        usable = (one for one in _RAW_PIXEL_FORMATS[muxer] if not (odd_width and one == "uyvy422"))
        return Match(name, pixel_formats=tuple(usable))
    return Match(name) if name in (*LOSSLESS_ENCODERS, "cfhd") else None


def _match_prores(video: Video, profile: str) -> Match:
    if profile not in _PRORES_PROFILES:
        return Match("prores_ks")
    pixel_formats: tuple[str, ...] = ("yuv422p10le",)
    if profile in ("4444", "XQ") or video.format.alpha:
        pixel_formats += ("yuv444p10le", "yuva444p10le")
    return Match("prores_ks", {"profile": _PRORES_PROFILES[profile]}, pixel_formats)


def _match_dnx(video: Video, profile: str) -> Match:
    family, _, level = profile.partition(" ")
    if level not in _DNX_PIXEL_FORMATS:
        return Match("dnxhd")
    pixel_formats, note = _DNX_PIXEL_FORMATS[level], None
    if family == "DNXHD":
        if megabits := _DNXHD_MEGABITS_PER_SECOND.get(video.size, {}).get(level):
            return Match("dnxhd", {"profile": "dnxhd", "b": f"{megabits}M"}, pixel_formats)
        note = "DNxHD has no size of {}x{}, so the output is DNxHR {}.".format(*video.size, level)
    return Match("dnxhd", {"profile": f"dnxhr_{level.lower()}"}, pixel_formats, note)
