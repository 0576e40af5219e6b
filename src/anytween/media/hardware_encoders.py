"""Constant quality on NVENC, Quick Sync, VideoToolbox and AMF, from one number like x264's CRF.

Left to themselves, FFmpeg's hardware encoders aim at a low bit rate whatever the picture's size.
"""

import platform
import re

from anytween.timeline import VideoInfo

_NAME = re.compile(r"(h264|hevc|av1)_(nvenc|qsv|videotoolbox|amf)")
_DEFAULT_CRF, _MAX_CRF = 18, 51
_AV1_CRF = 20, 63  # the default and the largest
_QP_TO_LAMBDA = 118  # FFmpeg's unit of `global_quality`, with the qscale flag
_BITS_PER_PIXEL = 0.2  # at the default CRF, where there is only a bit rate


def find_crf_range(encoder: str) -> tuple[int, int] | None:
    """Return a hardware encoder's default and largest CRF, or None for any other encoder."""
    if not _NAME.fullmatch(encoder):
        return None
    return _AV1_CRF if encoder in ("av1_nvenc", "av1_amf") else (_DEFAULT_CRF, _MAX_CRF)


def list_pix_fmts(encoder: str) -> tuple[str, ...]:
    """Return the 4:2:0 formats of a hardware encoder. FFmpeg lists more, which few cards take."""
    return ("yuv420p", "nv12") if encoder.startswith("h264") else ("yuv420p", "nv12", "p010le")


def build_settings(encoder: str, crf: float, info: VideoInfo) -> dict[str, str]:
    """Return FFmpeg's options for a hardware encoder at this CRF."""
    codec, _, family = encoder.partition("_")
    if family == "nvenc":  # to this and to Quick Sync, 0 means no constant quality
        return {"rc": "vbr", "cq": f"{max(1, crf):g}", "b": "0"}
    if family == "qsv":
        return {"global_quality": str(max(1, round(crf)))}
    if family == "amf":
        quantiser = str(round(4 * crf if codec == "av1" else crf))  # AV1's runs to 255
        kinds = "ip" if codec == "hevc" else "ipb"
        return {"rc": "cqp"} | {f"qp_{kind}": quantiser for kind in kinds}
    if platform.machine() == "arm64":  # VideoToolbox's quality rises from 1 to 100
        quality = max(1, round(100 * (1 - crf / _MAX_CRF)))
        return {"flags": "+qscale", "global_quality": str(quality * _QP_TO_LAMBDA)}
    # On Intel Macs it has no constant quality. As in x264, 6 more halves the bit rate.
    bits = _BITS_PER_PIXEL * 2 ** ((_DEFAULT_CRF - crf) / 6) * info.size[0] * info.size[1]
    return {"b": str(min(round(bits * info.rate), 2**31 - 1))}
