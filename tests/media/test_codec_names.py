"""ProRes and DNxHR profiles by name, and the quality settings of hardware encoders."""

import shutil
import subprocess
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest

import anytween
from anytween.errors import OptionError, OutputError
from anytween.media import hardware_encoders
from anytween.media.encoders import choose_encoder
from anytween.media.output_formats import OUTPUT_FORMATS
from anytween.options import SaveOptions
from anytween.timeline import VideoInfo
from tests.media.footage import RGBA, YUV, as_frames, error, pan, read, save, with_alpha

INFO = VideoInfo((1920, 1080), YUV, Fraction(30), 10)


@pytest.mark.parametrize(
    ("name", "profile", "pix_fmt"),
    [
        ("prores-proxy", "Proxy", "yuv422p10"),
        ("ProRes_LT", "LT", "yuv422p10"),
        ("prores 422", "Standard", "yuv422p10"),
        ("Apple ProRes 422 HQ", "HQ", "yuv422p10"),
        ("prores4444", "4444", "yuv444p1"),
        ("ProRes 4444 XQ", "XQ", "yuv444p1"),
        ("dnxhr-lb", "DNXHR LB", "yuv422p"),
        ("DNxHR SQ", "DNXHR SQ", "yuv422p"),
        ("dnxhr_hq", "DNXHR HQ", "yuv422p"),
        ("dnxhr-hqx", "DNXHR HQX", "yuv422p10"),
        ("dnxhr-444", "DNXHR 444", "yuv444p10"),
    ],
)
def test_a_profile_is_written_by_name(tmp_path, name, profile, pix_fmt):
    truth, path = pan(1, 256, 128), tmp_path / "a.mov"
    as_in_jpeg = replace(YUV, full_range=True, matrix=5)
    save(path, as_frames(truth, as_in_jpeg), options=SaveOptions(codec=name))
    source, frames, _ = read(path)
    assert source.info.codec.profile == profile and error(frames, truth) < 2
    assert source.facts["pixel_format"].startswith(pix_fmt)
    if shutil.which("ffprobe") and name in ("prores-proxy", "dnxhr-hqx"):
        probe = ["ffprobe", "-v", "error", "-show_entries", "stream=profile", str(path)]
        assert f"profile={profile}\n" in subprocess.check_output(probe, text=True)


@pytest.mark.parametrize(("name", "has_alpha"), [("prores-4444", True), ("prores-hq", False)])
def test_only_4444_keeps_alpha(tmp_path, name, has_alpha):
    frames = as_frames(with_alpha(pan(1)), RGBA)
    notes = save(tmp_path / "a.mov", frames, options=SaveOptions(codec=name))
    assert read(tmp_path / "a.mov")[0].info.format.alpha == has_alpha == (not notes)


def test_an_editing_codec_leads_to_mov(tmp_path):
    save(tmp_path / "a.mp4", as_frames(pan(2), YUV))
    clip = anytween.open(tmp_path / "a.mp4")
    assert clip.save(codec="prores-lt").path.name == "a-copy.mov"
    with pytest.raises(OutputError, match=r"\.mov can"):
        clip.save(tmp_path / "b.mp4", codec="prores-lt")
    with pytest.raises(OptionError, match="use dnxhr-lb, dnxhr-sq"):
        clip.save(codec="dnxhr-best", overwrite=True)


@pytest.mark.parametrize(
    ("encoder", "crf", "settings"),
    [
        ("h264_nvenc", None, {"rc": "vbr", "cq": "18", "b": "0"}),
        ("av1_nvenc", 0, {"rc": "vbr", "cq": "1", "b": "0"}),
        ("hevc_qsv", 23.4, {"global_quality": "23"}),
        ("hevc_amf", 20, {"rc": "cqp", "qp_i": "20", "qp_p": "20"}),
        ("av1_amf", 63, {"rc": "cqp", "qp_i": "252", "qp_p": "252", "qp_b": "252"}),
    ],
)
def test_crf_sets_a_hardware_encoders_own_quality(encoder, crf, settings):
    if encoder not in av.codecs_available:
        pytest.skip("this FFmpeg lacks the encoder")
    deep = replace(YUV, dtype=np.dtype(np.uint16), depth=10, subsampling=(2, 1))
    options = SaveOptions(codec=encoder, crf=crf)
    choice = choose_encoder(replace(INFO, format=deep), OUTPUT_FORMATS[".mp4"], options)
    assert choice.settings == settings
    assert choice.pix_fmt == ("yuv420p" if "h264" in encoder else "p010le")
    with pytest.raises(OptionError, match="must be from 0 to"):
        choose_encoder(INFO, OUTPUT_FORMATS[".mp4"], replace(options, crf=64))


def test_videotoolbox_has_constant_quality_only_on_apple_silicon(monkeypatch):
    def build(machine, crf):
        monkeypatch.setattr("platform.machine", lambda: machine)
        return hardware_encoders.build_settings("hevc_videotoolbox", crf, INFO)

    assert build("arm64", 18) == {"flags": "+qscale", "global_quality": str(65 * 118)}
    assert [build("x86_64", crf) for crf in (18, 24)] == [{"b": "12441600"}, {"b": "6220800"}]
