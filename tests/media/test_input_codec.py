"""Lossless, RGB and editing-codec inputs stay in their codec, or the output says what is lost."""

import json
import subprocess
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from av.codec.codec import UnknownCodecError
from PIL import ImageCms

import anytween
from anytween.engines import loading
from anytween.errors import OutputError
from anytween.media import open_source
from anytween.options import SaveOptions
from anytween.timeline import DisplayMetadata, InputCodec
from tests.jobs.fakes import Blender
from tests.media.footage import (
    RGBA,
    YUV,
    as_frames,
    colours,
    error,
    ffmpeg,
    pan,
    read,
    save,
    tone,
    with_alpha,
)

X265 = "libx265 -x265-params log-level=none"
DNXHR = "dnxhd -s 256x128 -profile:v dnxhr_"


def make(tmp_path, suffix, args, size=(64, 48)):
    """Two frames, with transparency if the pixel format has it."""
    return ffmpeg(tmp_path / f"in{suffix}", f"-c:v {args}", with_alpha(pan(2, *size)))


def probe(path):
    """The video stream, as the ffprobe command sees it."""
    command = ["ffprobe", "-v", "error", "-show_streams", "-of", "json", path]
    done = subprocess.run(command, capture_output=True, check=True)
    assert not done.stderr
    return json.loads(done.stdout)["streams"][0]


def is_bit_exact(source, output):
    pairs = zip(read(source)[1], read(output)[1], strict=True)
    planes = (p for a, b in pairs for p in zip(a.frame.planes, b.frame.planes, strict=True))
    return all(np.array_equal(old, new) for old, new in planes)


@pytest.mark.parametrize(
    ("suffix", "args", "default"),
    [
        *(
            (".mkv", f"ffv1 -pix_fmt {pix_fmt}", ".mkv")
            for pix_fmt in ("yuv420p", "yuv422p10le", "bgr0", "bgra", "gbrp16le", "gray16le")
        ),
        (".avi", "ffv1 -pix_fmt yuv420p -s 65x47", ".mkv"),
        (".avi", "magicyuv -pix_fmt yuv422p", ".mov"),
        (".mov", "qtrle -pix_fmt argb", ".mov"),
        (".mov", "png -pix_fmt rgb48be", ".mov"),
        (".avi", "png -pix_fmt rgba", ".mov"),
        (".avi", "rawvideo -pix_fmt bgr24", ".mov"),
        (".avi", "rawvideo -pix_fmt yuv420p", ".mkv"),
        (".mov", "rawvideo -pix_fmt uyvy422", ".mov"),
        (".mov", "v210", ".mov"),
        (".avi", "v210", ".mov"),
        (".mov", "r210", ".mov"),
        (".mp4", "libx264 -qp 0 -pix_fmt yuv420p", ".mp4"),
        (".mkv", "libx264 -qp 0 -pix_fmt yuv444p10le", ".mkv"),
        (".ts", "libx264 -qp 0 -pix_fmt yuv422p", ".mkv"),
        (".avi", "libx264rgb -qp 0", ".mkv"),
        (".mp4", f"{X265}:lossless=1 -pix_fmt yuv420p", ".mp4"),
        (".mkv", f"{X265}:lossless=1:info=0 -pix_fmt gbrp", ".mkv"),
        (".webm", "libvpx-vp9 -lossless 1 -pix_fmt yuv444p", ".webm"),
        (".webm", "libvpx-vp9 -lossless 1 -pix_fmt yuva420p", ".webm"),
    ],
)
def test_a_lossless_input_keeps_its_codec_and_every_value(tmp_path, suffix, args, default):
    source = make(tmp_path, suffix, args)
    result = anytween.open(source).save()
    assert (result.path.suffix, result.notes) == (default, [])
    assert probe(result.path)["codec_name"] == probe(source)["codec_name"]
    assert is_bit_exact(source, result.path)


@pytest.mark.parametrize(
    ("suffix", "args", "name", "codec"),
    [
        (".avi", "huffyuv -pix_fmt yuv422p", None, "ffv1"),
        (".mkv", "ffvhuff -pix_fmt yuv420p10le", None, "ffv1"),
        (".avi", "utvideo -pix_fmt gbrap", None, "ffv1"),
        (".avi", "jpegls -pix_fmt rgb24", None, "ffv1"),
        (".mxf", "jpeg2000 -pred dwt53 -pix_fmt yuv422p10le", None, "ffv1"),
        (".mov", "targa -pix_fmt bgr24", None, "png"),
        (".mov", "qtrle -pix_fmt argb", "out.mkv", "ffv1"),
        (".mkv", "ffv1 -pix_fmt yuv422p10le", "out.mov", "h264"),
        (".mkv", f"{DNXHR}sq -pix_fmt yuv422p", None, "ffv1"),
    ],
)
def test_a_codec_that_cannot_be_kept_gives_way_to_a_lossless_one(
    tmp_path, suffix, args, name, codec
):
    source = make(tmp_path, suffix, args)
    result = anytween.open(source).save(name and tmp_path / name)
    assert probe(result.path)["codec_name"] == codec and is_bit_exact(source, result.path)
    (note,) = result.notes
    assert f"becomes lossless {codec}, which loses nothing" in note


@pytest.mark.parametrize(
    ("suffix", "args"),
    [
        *((".mov", f"prores_ks -profile:v {n} -pix_fmt yuv422p10le") for n in range(4)),
        (".mov", "prores_ks -profile:v 4 -pix_fmt yuva444p10le"),
        (".mov", "prores_ks -profile:v 5 -pix_fmt yuv444p10le"),
        (".mov", "prores_ks -profile:v 1 -pix_fmt yuv422p10le -s 65x47"),
        (".mkv", "prores_ks -profile:v 0 -pix_fmt yuv422p10le"),
        *((".mov", f"{DNXHR}{level} -pix_fmt yuv422p") for level in ("lb", "sq", "hq")),
        (".mxf", f"{DNXHR}hqx -pix_fmt yuv422p10le"),
        (".mov", f"{DNXHR}444 -pix_fmt yuv444p10le"),
        (".mov", f"{DNXHR}444 -pix_fmt gbrp10le"),
        (".mxf", "dnxhd -s 1280x720 -b:v 60M -pix_fmt yuv422p"),
        (".mov", "dnxhd -s 1280x720 -b:v 90M -pix_fmt yuv422p10le"),
        (".avi", "cfhd -pix_fmt yuv422p10le"),
        (".mov", "cfhd -pix_fmt gbrap12le"),
        (".mp4", "libx264rgb -crf 20"),
        (".mkv", f"{X265} -pix_fmt gbrp"),
    ],
)
def test_an_editing_codec_keeps_its_profile(tmp_path, suffix, args):
    source = make(tmp_path, suffix, args)
    result = anytween.open(source).save()
    assert result.path.suffix == (".mov" if suffix in (".mxf", ".avi") else suffix)
    old, new = probe(source), probe(result.path)
    for key in ("codec_name", "profile", "pix_fmt", "width", "height"):
        assert new.get(key) == old.get(key)
    (before, originals, _), (after, frames, _) = read(source), read(result.path)
    assert after.info.codec == before.info.codec
    assert np.abs(colours(frames, RGBA) - colours(originals, RGBA)).mean() < 3
    assert all("12 to 10 bits" in note for note in result.notes)


@pytest.mark.parametrize(
    ("args", "size", "codec", "words"),
    [
        (
            "dnxhd -s 1280x720 -b:v 60M -pix_fmt yuv422p",
            "640x360",
            InputCodec("dnxhd", "DNXHR SQ"),
            "DNxHR SQ",
        ),
        (
            f"{DNXHR}hq -pix_fmt yuv422p",
            "64x32",
            InputCodec("prores", "HQ"),
            "becomes lossy prores",
        ),
        ("cfhd -pix_fmt yuv422p10le", "70x48", InputCodec("prores", "HQ"), "becomes lossy prores"),
    ],
)
def test_a_size_that_the_codec_lacks_gets_the_nearest_one(tmp_path, args, size, codec, words):
    source = make(tmp_path, ".mov", args)
    result = anytween.open(source, size=size).save()
    assert open_source(result.path).info.codec == codec and words in result.notes[-1]


@pytest.mark.parametrize(
    ("suffix", "args", "keeper"),
    [(".mkv", "ffv1 -pix_fmt bgr0", ".mkv"), (".mov", "prores_ks -pix_fmt yuv422p10le", ".mov")],
)
@pytest.mark.parametrize("name", ["out.mp4", "out.webm"])
def test_mp4_and_webm_still_play_everywhere(tmp_path, suffix, args, keeper, name):
    result = anytween.open(make(tmp_path, suffix, args)).save(tmp_path / name)
    info = open_source(result.path).info
    assert info.codec.name in ("h264", "hevc", "vp9") and not info.codec.lossless
    assert info.format.subsampling == (2, 2)
    assert "becomes lossy" in result.notes[0] and f"; {keeper} " in result.notes[0]


@pytest.mark.parametrize(
    ("suffix", "args"),
    [
        (".mp4", "libx264 -crf 1 -pix_fmt yuv444p"),
        (".mp4", f"{X265}:crf=0 -pix_fmt yuv420p"),
        (".webm", "libvpx-vp9 -crf 10 -b:v 0 -pix_fmt yuv420p"),
        (".avi", "mjpeg"),
        (".gif", "gif"),
        (".apng", "apng -pix_fmt rgb24"),
        (".y4m", "wrapped_avframe -pix_fmt yuv420p"),
    ],
)
def test_other_inputs_become_ordinary_video(tmp_path, suffix, args):
    source = make(tmp_path, suffix, args)
    result = anytween.open(source).save(tmp_path / "out.mp4")
    assert probe(result.path)["profile"] == "High"
    assert not any("not kept" in note for note in result.notes)


@pytest.mark.parametrize("options", [{"codec": "h264"}, {"crf": 20}])
def test_a_named_codec_or_crf_overrides_the_input(tmp_path, options):
    source = make(tmp_path, ".mkv", "ffv1 -pix_fmt yuv420p")
    result = anytween.open(source).save(**options)
    assert (probe(result.path)["profile"], result.notes) == ("High", [])


@pytest.mark.parametrize("options", [{"codec": "ffv1"}, {"lossless": True}])
def test_the_default_suffix_holds_what_the_options_ask_for(tmp_path, options):
    source = make(tmp_path, ".mxf", f"{DNXHR}hq -pix_fmt yuv422p")
    assert anytween.open(source).save(**options).path.suffix == ".mkv"
    (outcome,) = anytween.batch([source], lambda clip: clip, tmp_path / "out", **options)
    assert outcome.results[0].path.suffix == ".mkv"


@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
def test_an_icc_profile_does_not_change_a_lossless_inputs_values(tmp_path, suffix):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"____").replace(b"gXYZ", b"rXYZ").replace(b"____", b"gXYZ")
    facts = {
        "codec": InputCodec("png", lossless=True),
        "display": DisplayMetadata(icc_profile=swapped),
    }
    save(tmp_path / f"a{suffix}", as_frames(pan(2)), **facts)
    assert error(read(tmp_path / f"a{suffix}")[1], pan(2)) == 0


def test_alpha_that_no_decoder_can_read_is_refused(tmp_path, monkeypatch):
    source = make(tmp_path, ".webm", "libvpx-vp9 -pix_fmt yuva420p")
    remove_encoders(monkeypatch, "libvpx-vp9")
    with pytest.raises(anytween.InputError, match="this FFmpeg has no libvpx-vp9"):
        anytween.open(source)


@pytest.mark.parametrize(
    ("suffix", "args", "aspect"),
    [
        (".mkv", "ffv1 -pix_fmt yuv422p10le", "32/27"),
        (".mkv", "prores_ks", "4/3"),
        (".mkv", "libx264 -qp 0 -pix_fmt yuv420p", "10/11"),
        (".avi", "huffyuv -pix_fmt yuv422p", "16/15"),
        (".mov", "v210", "16/15"),
        (".webm", "libvpx-vp9 -lossless 1 -pix_fmt yuv420p", "9/2"),
    ],
)
def test_a_kept_codec_keeps_its_pixel_aspect_and_sound(tmp_path, suffix, args, aspect):
    args = f"{tone(0.08)} -c:v {args} -vf setsar={aspect}"
    source = ffmpeg(tmp_path / f"in{suffix}", args, pan(2))
    result = anytween.open(source).save()
    found = probe(result.path)
    assert found["sample_aspect_ratio"] == aspect.replace("/", ":")
    assert (found["width"], found["height"]) == result.size == (64, 48)
    assert "prores" in args or is_bit_exact(source, result.path)
    assert len(open_source(result.path).facts["tracks"]) == 1


@pytest.mark.parametrize("size", [(65, 47), (17, 19), (34, 50), (7, 5)])
def test_ffv1_is_exact_at_any_size(tmp_path, size):
    frames = as_frames(np.random.default_rng(0).integers(0, 256, (2, *size, 3), np.uint8), YUV)
    assert save(tmp_path / "a.mkv", frames, codec=InputCodec("ffv1", lossless=True)) == []
    for frame, timed in zip(frames, read(tmp_path / "a.mkv")[1], strict=True):
        assert all(map(np.array_equal, frame.planes, timed.frame.planes))


@pytest.mark.parametrize("job", ["retime", "repair", "extend", "loop", "bridge"])
def test_every_job_leaves_a_lossless_input_exact(tmp_path, monkeypatch, job):
    monkeypatch.setattr(loading, "load_engine", lambda *_: Blender())
    source = ffmpeg(tmp_path / "in.mkv", "-c:v ffv1 -pix_fmt yuv422p10le", pan(8))
    clip = anytween.open(source)
    jobs = {
        "retime": clip.retime("2x"),
        "repair": clip.repair(),
        "extend": clip.extend("2f"),
        "loop": clip.loop(keep_all=True, duration="2f"),
        "bridge": anytween.bridge(clip, clip, "2f"),
    }
    output, frames, _ = read(jobs[job].save().path)
    assert output.info.codec.name == "ffv1"
    step = 2 if job == "retime" else 1
    for old, new in zip(read(source)[1], frames[::step][:8], strict=True):
        assert all(map(np.array_equal, old.frame.planes, new.frame.planes))


def test_portrait_prores_keeps_its_profile_and_says_what_turning_it_costs(tmp_path):
    make(tmp_path, ".mov", "prores_ks -profile:v 3 -pix_fmt yuv422p10le")
    source = ffmpeg(tmp_path / "turned.mov", "-i in.mov -c copy -metadata:s:v rotate=90")
    if not open_source(source).facts["rotation"]:
        source = ffmpeg(tmp_path / "turned2.mov", "-display_rotation 90 -i in.mov -c copy")
    result = anytween.open(source).save()
    assert (probe(result.path)["profile"], result.size) == ("HQ", (48, 64))
    assert "halves its colour detail" in result.notes[0]


def remove_encoders(monkeypatch, *names):
    """Make PyAV behave like a build without those encoders."""
    real = av.Codec

    def find_codec(name, mode="r"):
        if name in names:
            raise UnknownCodecError(name)
        return real(name, mode)

    monkeypatch.setattr(av, "Codec", find_codec)


@pytest.mark.parametrize(
    ("missing", "suffix", "depth", "codec", "noted"),
    [
        *(("libx265", suffix, 8, "h264", False) for suffix in (".mp4", ".mov", ".mkv")),
        ("libx265", ".mp4", 10, "h264", True),
        ("libx264", ".mp4", 8, "hevc", True),
        ("libx264 libx265", ".mp4", 8, "vp9", True),
        ("libx264 libx265", ".mov", 8, "prores", True),
        ("libx264 libx265 libvpx-vp9", ".mkv", 8, "ffv1", True),
        ("libx264 libx265 libvpx-vp9 libsvtav1", ".mp4", 8, "mpeg4", True),
        ("libvpx-vp9", ".webm", 8, "av1", True),
    ],
)
def test_a_missing_encoder_gives_way_to_one_that_is_there(
    tmp_path, monkeypatch, missing, suffix, depth, codec, noted
):
    remove_encoders(monkeypatch, *missing.split())
    pixel_format = replace(YUV, depth=depth, dtype=np.dtype("u1" if depth == 8 else "u2"))
    notes = save(tmp_path / f"a{suffix}", as_frames(pan(2, 64, 64), pixel_format), Fraction(25))
    source, frames, _ = read(tmp_path / f"a{suffix}")
    assert (source.facts["codec"], source.info.format.depth >= depth) == (codec, True)
    assert ["This FFmpeg has no" in note for note in notes] == [True] * noted
    assert error(frames, pan(2, 64, 64)) < 4


@pytest.mark.parametrize(
    ("missing", "name", "options"),
    [
        ("libx265", "a.mp4", {"codec": "hevc"}),
        ("libvpx-vp9 libvpx libsvtav1", "a.webm", {}),
        ("libx264 libx264rgb libx265 libvpx-vp9", "a.mp4", {"lossless": True}),
        ("png", "a.png", {}),
    ],
)
def test_with_no_encoder_left_the_error_names_it(tmp_path, monkeypatch, missing, name, options):
    remove_encoders(monkeypatch, *missing.split())
    with pytest.raises(OutputError, match=f"this FFmpeg has no {missing.split()[0]}"):
        save(tmp_path / name, as_frames(pan(2), YUV), options=SaveOptions(**options))
    assert not any(tmp_path.iterdir())


def test_rgb_video_in_a_codec_with_no_rgb_encoder_loses_nothing(tmp_path):
    source = make(tmp_path, ".mkv", "libaom-av1 -cpu-used 8 -pix_fmt gbrp -colorspace rgb")
    result = anytween.open(source).save()
    assert probe(result.path)["codec_name"] == "ffv1" and is_bit_exact(source, result.path)
    assert "av1 is not kept" in result.notes[0]
