"""What the `codec` option takes: short names for encoders, and ProRes and DNxHR profiles."""

import re

from anytween.errors import OptionError
from anytween.timeline import InputCodec

_ENCODERS = {"h264": "libx264", "x264": "libx264", "avc": "libx264", "av1": "libsvtav1"}
_ENCODERS |= {"h265": "libx265", "x265": "libx265", "hevc": "libx265", "prores": "prores_ks"}
_ENCODERS |= {"vp8": "libvpx", "vp9": "libvpx-vp9", "dnxhr": "dnxhd"}
_PROFILES = {
    "prores-proxy": InputCodec("prores", "Proxy"),
    "prores-lt": InputCodec("prores", "LT"),
    "prores-422": InputCodec("prores", "Standard"),
    "prores-hq": InputCodec("prores", "HQ"),
    "prores-4444": InputCodec("prores", "4444"),
    "prores-4444xq": InputCodec("prores", "XQ"),
    **{
        f"dnxhr-{level.lower()}": InputCodec("dnxhd", f"DNXHR {level}")
        for level in ("LB", "SQ", "HQ", "HQX", "444")
    },
}
_SYNONYMS = {"proresstandard": "prores422", "proresxq": "prores4444xq"}


def simplify_name(name: str) -> str:
    """Drop what does not count in a codec's name: "Apple ProRes 422 HQ" becomes "proreshq"."""
    bare = re.sub(r"^apple|^avid|[\s_().-]", "", name.lower())
    return re.sub("^prores422(?=proxy|lt|hq)", "prores", _SYNONYMS.get(bare, bare))


def find_profile(name: str | None) -> InputCodec | None:
    """Return the ProRes or DNxHR profile that a name such as "prores-hq" means, if it does."""
    wanted = simplify_name(name or "")
    return next((codec for key, codec in _PROFILES.items() if simplify_name(key) == wanted), None)


def get_encoder_name(name: str) -> str:
    """Return FFmpeg's name for the encoder of a short name or a profile. Others are kept."""
    name = profile.name if (profile := find_profile(name)) else name
    return _ENCODERS.get(simplify_name(name), name)


def is_editing_codec(name: str | None) -> bool:
    """Return whether a name means ProRes or DNxHR, which editors expect in MOV."""
    return simplify_name(name or "").startswith(("prores", "dnxh"))


def make_unknown_error(name: str) -> OptionError:
    """Return the error for a name that is no codec, with the profiles that it may have meant."""
    if is_editing_codec(name):
        near = (key for key in _PROFILES if key[:4] == simplify_name(name)[:4])
        return OptionError(f"{name} is not a known profile; use {', '.join(near)}")
    return OptionError(f"{name} is not a video codec; try h264, hevc, vp9, av1, prores or ffv1")
