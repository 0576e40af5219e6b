"""Identifying an input's codec and profile, and finding the encoder that writes the same again.

Lossless, RGB and editing-codec inputs keep their codec by default. FFmpeg does not say whether
H.264, HEVC, VP9 or JPEG 2000 is in its lossless mode, so that is read from the bitstream.
"""

import re
import struct
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import av

from anytween.limits import DECODER_OPTIONS
from anytween.media.demux import Packet, Packets, read_video_packets
from anytween.media.plates import get_plate_codec
from anytween.media.side_data import read_side_data
from anytween.options import SaveOptions
from anytween.timeline import InputCodec, VideoInfo

# These store pictures exactly, but nobody picks them as a codec that the output should keep.
_INTERCHANGE_FORMATS = ("gif", "apng", "yuv4mpegpipe")
_H264_LOSSLESS_PROFILES = ("High 4:4:4 Predictive", "High 4:4:4 Intra", "CAVLC 4:4:4")
_VP9_FRAMES_CHECKED = 50  # a lossy encoder may also store an easy opening exactly
# Avid's quality level for each compression ID of DNxHD. FFmpeg has one profile for them all.
_DNXHD_LEVELS = {
    1253: "LB",
    **dict.fromkeys((1237, 1242, 1244, 1252, 1258, 1259, 1260), "SQ"),
    **dict.fromkeys((1238, 1243, 1251), "HQ"),
    **dict.fromkeys((1235, 1241, 1250), "HQX"),
    1256: "444",
}
_DNXHD_ID_BYTES = slice(0x28, 0x2C)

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
_RAW_PIX_FMTS: dict[str, tuple[str, ...]] = {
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
_DNX_PIX_FMTS = {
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
class EncoderMatch:
    """How to encode in the input's own codec."""

    encoder: str
    settings: dict[str, str] = field(default_factory=dict)
    pix_fmts: tuple[str, ...] = ()  # the only ones that suit; empty for all the encoder's
    note: str | None = None  # what differs from the input


def identify_codec(stream: av.VideoStream, path: Path) -> InputCodec | None:
    """Return the codec of `stream`, which is the main video of the file at `path`.

    GIF, APNG and y4m have none. DNxHD's profile includes its quality level, as in "DNXHD SQ".
    """
    if stream.container.format.name in _INTERCHANGE_FORMATS:
        return None
    name, profile, lossless = stream.codec.canonical_name, stream.profile, False
    damage_errors = av.FFmpegError, IndexError, StopIteration
    with closing(read_video_packets(path)) as packets, suppress(*damage_errors):
        if profile == "DNXHD":
            compression_id = int.from_bytes(bytes(next(packets))[_DNXHD_ID_BYTES])
            profile = f"DNXHD {_DNXHD_LEVELS.get(compression_id, 'HQ')}"
        lossless = _is_lossless(stream, packets)
    return InputCodec(name, profile, lossless)


def should_keep_codec(info: VideoInfo, options: SaveOptions) -> bool:
    """Whether the input is lossless, RGB or in an editing codec, and no codec or CRF is given."""
    codec = info.codec
    if codec is None or get_plate_codec(info) or options.codec or options.crf is not None:
        return False
    return codec.lossless or info.format.colour == "rgb" or codec.name in EDITING_CODECS


def match_encoder(info: VideoInfo, muxer: str) -> EncoderMatch | None:
    """Return the encoder for the input's codec and profile, or None if `muxer` should not get it.

    MP4 and WebM are for playing, so they take only delivery codecs.
    """
    if info.codec is None:
        return None
    name, profile = info.codec.name, info.codec.profile or ""
    if name in DELIVERY_ENCODERS:
        if info.format.colour != "rgb":
            return EncoderMatch(DELIVERY_ENCODERS[name])
        if name == "h264":
            return EncoderMatch("libx264rgb")
        return EncoderMatch(DELIVERY_ENCODERS[name], pix_fmts=("gbrp", "gbrp10le", "gbrp12le"))
    if muxer in ("mp4", "webm"):
        return None
    if name == "prores":
        return _match_prores(info, profile)
    if name == "dnxhd":
        return _match_dnx(info, profile)
    if name == "rawvideo":
        pix_fmts = _RAW_PIX_FMTS[muxer]
        if info.size[0] % 2:  # packed 4:2:2 would lose the last column
            pix_fmts = tuple(pix_fmt for pix_fmt in pix_fmts if pix_fmt != "uyvy422")
        return EncoderMatch(name, pix_fmts=pix_fmts)
    return EncoderMatch(name) if name in (*LOSSLESS_ENCODERS, "cfhd") else None


def match_named_profile(info: VideoInfo, codec: InputCodec) -> EncoderMatch:
    """Return the encoder for a profile of ProRes or DNxHR, with only the profile's own chroma."""
    if codec.name == "dnxhd":
        return _match_dnx(info, codec.profile or "")
    match, is_444 = _match_prores(info, codec.profile or ""), codec.profile in ("4444", "XQ")
    return replace(match, pix_fmts=tuple(p for p in match.pix_fmts if ("444" in p) == is_444))


def _match_prores(info: VideoInfo, profile: str) -> EncoderMatch:
    """Return the settings for ProRes of the same profile, such as "HQ"."""
    if profile not in _PRORES_PROFILES:
        return EncoderMatch("prores_ks")
    pix_fmts: tuple[str, ...] = ("yuv422p10le",)
    if profile in ("4444", "XQ") or info.format.alpha:
        pix_fmts += ("yuv444p10le", "yuva444p10le")
    return EncoderMatch("prores_ks", {"profile": _PRORES_PROFILES[profile]}, pix_fmts)


def _match_dnx(info: VideoInfo, profile: str) -> EncoderMatch:
    """Return the settings for the same level of DNxHD, or of DNxHR if DNxHD lacks the size."""
    family, _, level = profile.partition(" ")
    if level not in _DNX_PIX_FMTS:
        return EncoderMatch("dnxhd")
    pix_fmts, note = _DNX_PIX_FMTS[level], None
    if family == "DNXHD":
        if megabits := _DNXHD_MEGABITS_PER_SECOND.get(info.size, {}).get(level):
            return EncoderMatch("dnxhd", {"profile": "dnxhd", "b": f"{megabits}M"}, pix_fmts)
        width, height = info.size
        note = f"DNxHD has no size of {width}x{height}, so the output is DNxHR {level}."
    return EncoderMatch("dnxhd", {"profile": f"dnxhr_{level.lower()}"}, pix_fmts, note)


def _is_lossless(stream: av.VideoStream, packets: Packets) -> bool:
    """Whether the codec is always lossless, or this stream uses its lossless mode."""
    codec = stream.codec
    match codec.canonical_name:
        case "h264":
            may_be_lossless = stream.profile in _H264_LOSSLESS_PROFILES
            return may_be_lossless and _is_lossless_h264(_read_nal_units(stream, next(packets)))
        case "hevc":
            return _is_lossless_hevc(_read_nal_units(stream, next(packets)))
        case "vp9":
            return _is_lossless_vp9(packets)
        case "jpeg2000":
            # After SOC and SIZ, the coding style (COD) marker may name the reversible 5/3 wavelet.
            codestream = bytes(next(packets)).partition(b"\xff\x4f\xff\x51")[2]
            return codestream.partition(b"\xff\x52")[2][11] == 1
        case "mjpeg":
            return stream.profile == "Lossless"
        case "jpegls":
            return True
    return codec.lossless and not codec.lossy


class _BitReader:
    """Reads the fields of an H.264 or HEVC parameter set. Raises IndexError at its end."""

    def __init__(self, payload: bytes) -> None:
        self._bytes = payload.replace(b"\0\0\3", b"\0\0")  # without emulation prevention
        self._position = 0

    def read(self, bits: int = 1) -> int:
        """Read an unsigned field of that many bits."""
        value = 0
        for _ in range(bits):
            byte, bit = divmod(self._position, 8)
            value = 2 * value + (self._bytes[byte] >> (7 - bit) & 1)
            self._position += 1
        return value

    def read_golomb(self) -> int:
        """Read an unsigned Exp-Golomb field. A signed one has the same length."""
        zeros = 0
        while not self.read():
            zeros += 1
        return (1 << zeros) - 1 + self.read(zeros)


def _is_lossless_h264(nal_units: list[bytes]) -> bool:
    """Read qpprime_y_zero_transform_bypass_flag from the sequence parameter set."""
    sps = next(unit for unit in nal_units if unit[0] & 0x1F == 7)
    fields = _BitReader(sps[4:])  # after the NAL header, profile, constraints and level
    fields.read_golomb()  # seq_parameter_set_id
    if fields.read_golomb() == 3:  # chroma_format_idc
        fields.read()  # separate_colour_plane_flag
    fields.read_golomb()  # bit_depth_luma_minus8
    fields.read_golomb()  # bit_depth_chroma_minus8
    return bool(fields.read())


def _is_lossless_hevc(nal_units: list[bytes]) -> bool:
    """Read transquant_bypass_enabled_flag from the picture parameter set."""
    pps = next(unit for unit in nal_units if unit[0] >> 1 == 34)
    fields = _BitReader(pps[2:])  # after the NAL header
    fields.read_golomb()  # pps_pic_parameter_set_id
    fields.read_golomb()  # pps_seq_parameter_set_id
    fields.read(7)  # dependent_slice_segments_enabled_flag to cabac_init_present_flag
    fields.read_golomb()  # num_ref_idx_l0_default_active_minus1
    fields.read_golomb()  # num_ref_idx_l1_default_active_minus1
    fields.read_golomb()  # init_qp_minus26
    fields.read(2)  # constrained_intra_pred_flag and transform_skip_enabled_flag
    if fields.read():  # cu_qp_delta_enabled_flag
        fields.read_golomb()  # diff_cu_qp_delta_depth
    fields.read_golomb()  # pps_cb_qp_offset
    fields.read_golomb()  # pps_cr_qp_offset
    fields.read(3)  # pps_slice_chroma_qp_offsets_present_flag to weighted_bipred_flag
    return bool(fields.read())


def _is_lossless_vp9(packets: Packets) -> bool:
    """Whether the first frames all have a quantiser of 0, which is VP9's lossless mode."""
    decoder = av.Codec("vp9", "r").create("video")
    decoder.options = {**DECODER_OPTIONS, "export_side_data": "venc_params"}
    for packet in islice(packets, _VP9_FRAMES_CHECKED):
        for av_frame in decoder.decode(av.Packet(bytes(packet))):
            parameters = read_side_data(av_frame).get("VIDEO_ENC_PARAMS")
            # The base quantiser is the fifth field of AVVideoEncParams.
            if parameters is None or struct.unpack_from("INNii", parameters)[4]:
                return False
    return True


def _read_nal_units(stream: av.VideoStream, first_packet: Packet) -> list[bytes]:
    """Return the NAL units of the header and first packet, which include the parameter sets."""
    to_annex_b = av.BitStreamFilterContext(f"{stream.codec.canonical_name}_mp4toannexb", stream)
    data = b"".join(map(bytes, to_annex_b.filter(first_packet)))
    header = stream.codec_context.extradata or b""
    if re.match(b"\0\0\0?\1", header):  # already Annex B, which the filter leaves alone
        data = header + data
    return [unit for unit in data.split(b"\0\0\1")[1:] if unit]
