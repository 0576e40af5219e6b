"""Every output format holds what it is given, or notes or refuses the loss."""

import re
import weakref
from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageSequence

from anytween.errors import InputError, OptionError, OutputError
from anytween.frame import Frame, PixelFormat
from anytween.media import open_source, write
from anytween.options import SaveOptions
from anytween.timeline import TimedFrame, VideoInfo
from tests.media.footage import (
    RGB,
    RGBA,
    YUV,
    as_frames,
    colours,
    copy,
    error,
    ffmpeg,
    pan,
    read,
    save,
    with_alpha,
)

U16 = np.dtype(np.uint16)
GREY = replace(RGB, colour="grey")
GREY16 = replace(GREY, dtype=U16, depth=16)
RGB16 = replace(RGB, dtype=U16, depth=16)
YUV10 = replace(YUV, dtype=U16, depth=10, subsampling=(2, 1))
VIDEOS = [".mp4", ".mov", ".mkv", ".webm"]
ANIMATIONS = [".gif", ".png", ".webp"]
LOSSLESS = SaveOptions(lossless=True)


@pytest.mark.parametrize("suffix", [*VIDEOS, *ANIMATIONS, ".tif", ".npy", ""])
@pytest.mark.parametrize(("pixel_format", "size"), [(YUV, (64, 48)), (RGB, (65, 47))])
def test_every_output_shows_the_same_pictures(tmp_path, suffix, pixel_format, size):
    notes = save(tmp_path / f"a{suffix}", as_frames(pan(6, *size), pixel_format))
    odd = size[0] % 2 and suffix in VIDEOS[:3]
    assert ['`size="64x46"`' in note for note in notes] == ([True] if odd else [])
    source, frames, _ = read(tmp_path / f"a{suffix}")
    assert (source.info.size, source.info.rate, len(frames)) == (size, 25, 6)
    assert error(frames, pan(6, *size)) < (5 if suffix == ".gif" else 4)


@pytest.mark.parametrize("pixel_format", [YUV, RGB, GREY])
def test_ordinary_video_plays_everywhere(tmp_path, pixel_format):
    path = tmp_path / "a.mp4"
    save(path, as_frames(pan(), pixel_format), Fraction(48000, 1001))
    source, data = open_source(path), path.read_bytes()
    assert (source.facts["codec"], source.facts["pixel_format"]) == ("h264", "yuv420p")
    assert (source.info.format, source.info.rate) == (YUV, Fraction(48000, 1001))
    assert data.index(b"moov") < data.index(b"mdat")
    assert b"crf=18.0" in data and b"sliced_threads=0" in data


@pytest.mark.parametrize(
    ("pixel_format", "usual", "codec", "kept"),
    [
        (replace(YUV, subsampling=(2, 1)), "yuv420p", "h264", "yuv422p"),
        (replace(YUV, subsampling=(1, 1)), "yuv420p", "h264", "yuv444p"),
        (replace(YUV10, subsampling=(1, 1), depth=12), "yuv420p10le", "hevc", "yuv444p12le"),
    ],
)
def test_studio_video_plays_everywhere_unless_a_codec_is_named(
    tmp_path, pixel_format, usual, codec, kept
):
    frames = as_frames(pan(2), pixel_format)
    assert "falls from 4:" in save(tmp_path / "a.mp4", frames)[0]
    assert save(tmp_path / "b.mp4", frames, options=SaveOptions(codec=codec)) == []
    formats = [open_source(tmp_path / name).facts["pixel_format"] for name in ("a.mp4", "b.mp4")]
    assert formats == [usual, kept]


@pytest.mark.parametrize("suffix", [*VIDEOS, *ANIMATIONS])
def test_uneven_times_are_kept(tmp_path, suffix):
    durations = [Fraction(ms, 1000) for ms in (40, 40, 130, 20, 40, 300)]
    save(tmp_path / f"a{suffix}", as_frames(pan(), YUV), durations=durations)
    assert [timed.duration for timed in read(tmp_path / f"a{suffix}")[1]] == durations


@pytest.mark.parametrize(
    ("suffix", "pixel_format"),
    [
        *((suffix, pixel_format) for suffix in VIDEOS for pixel_format in (YUV, RGB)),
        *((suffix, YUV10) for suffix in VIDEOS[:3]),
        *(
            (".mkv", pixel_format)
            for pixel_format in (RGBA, RGB16, GREY16, replace(YUV, subsampling=(4, 1)))
        ),
        *((".mov", pixel_format) for pixel_format in (RGBA, RGB16, GREY16)),
        *(
            (suffix, pixel_format)
            for suffix in (".png", ".tif", "")
            for pixel_format in (RGBA, RGB16, GREY16)
        ),
        (".mp4", replace(YUV, full_range=True)),
        (".png", replace(GREY, alpha=True)),
        (".webp", RGBA),
    ],
)
def test_lossless_is_exact(tmp_path, suffix, pixel_format):
    noise = np.random.default_rng(0).integers(0, 256, (2, 32, 48, 4), np.uint8)
    frames = as_frames(noise, pixel_format)
    assert save(tmp_path / f"a{suffix}", frames, options=LOSSLESS) == []
    for frame, timed in zip(frames, read(tmp_path / f"a{suffix}")[1], strict=True):
        assert timed.frame.format.full_range == pixel_format.full_range
        assert all(map(np.array_equal, frame.planes, timed.frame.planes))
        assert len(frame.planes) == len(timed.frame.planes)


@pytest.mark.parametrize("size", [(16, 64), (32, 32), (64, 64), (64, 24)])
def test_hevc_of_one_coding_tree_unit_is_exact_and_repeatable(tmp_path, size):
    width, height = size
    noise = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    texture = cv2.resize(noise, (128, 128), interpolation=cv2.INTER_CUBIC)
    arrays = [texture[2 * n : 2 * n + height, 3 * n : 3 * n + width] for n in range(10)]
    frames = as_frames(np.stack(arrays), replace(YUV10, subsampling=(2, 2)))
    for run in range(3):
        save(tmp_path / f"{run}.mp4", frames, options=SaveOptions(codec="hevc"))
        save(tmp_path / f"{run}.mkv", frames, options=SaveOptions(lossless=True, codec="hevc"))
        for frame, timed in zip(frames, read(tmp_path / f"{run}.mkv")[1], strict=True):
            assert all(map(np.array_equal, frame.planes, timed.frame.planes))
    assert len({colours(read(tmp_path / f"{run}.mp4")[1]).tobytes() for run in range(3)}) == 1


@pytest.mark.parametrize("suffix", [".tif", ".npy", ""])
@pytest.mark.parametrize(("dtype", "bands"), [("f4", ()), ("f8", (3,)), ("i2", (5,)), ("u1", (4,))])
def test_measurements_are_untouched(tmp_path, suffix, dtype, bands):
    stack = np.random.default_rng(0).integers(-999, 999, (12, 5, 7, *bands)).astype(dtype)
    if stack.dtype.kind == "f":
        stack[1, 2] = np.nan
    path = tmp_path / f"a{suffix}"
    assert save(path, as_frames(stack)) == []
    load = {".tif": tifffile.imread, ".npy": np.load}.get(suffix)
    stored = load(path) if load else np.stack([*map(tifffile.imread, sorted(path.iterdir()))])
    np.testing.assert_array_equal(stored, stack, strict=True)
    axes = "TYXC" if (suffix, bands) == (".npy", (5,)) else None
    again = np.stack([timed.frame.to_array() for timed in read(path, axes)[1]])
    np.testing.assert_array_equal(again.reshape(stack.shape), stack, strict=True)


@pytest.mark.parametrize("suffix", [".mov", ".mkv", ".webm", *ANIMATIONS, ".tif", ""])
def test_alpha_is_kept(tmp_path, suffix):
    arrays = with_alpha(pan())
    arrays[[0, 3], ..., 3] = 255
    save(tmp_path / f"a{suffix}", as_frames(arrays, RGBA))
    found = colours(read(tmp_path / f"a{suffix}")[1], RGBA)
    assert np.abs(found[..., 3] - arrays[..., 3]).mean() < 1
    assert np.abs(found - arrays)[:, :, :32].mean() < 3


@pytest.mark.parametrize(
    ("suffix", "pixel_format", "words"),
    [
        (".mp4", RGBA, "alpha.*mov"),
        (".mp4", GREY16, "16 to 10 bits.*tif"),
        (".gif", replace(YUV10, transfer=16), "HDR.*10 to 8 bits"),
    ],
)
def test_a_loss_is_noted_with_a_way_out(tmp_path, suffix, pixel_format, words):
    assert re.search(words, " ".join(save(tmp_path / f"a{suffix}", as_frames(pan(), pixel_format))))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_hdr_is_kept(tmp_path, suffix):
    args = "-c:v libx265 -pix_fmt yuv420p10le -colorspace bt2020nc -color_primaries bt2020"
    args += " -color_trc smpte2084 -x265-params log-level=none:max-cll=1000,400:master-display="
    args += "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1)"
    source = ffmpeg(tmp_path / "in.mp4", args, pan(2))
    assert copy(source, tmp_path / f"a{suffix}") == []
    info = open_source(tmp_path / f"a{suffix}").info
    assert info == open_source(source).info
    assert (info.format.depth, info.format.transfer, len(info.hdr)) == (10, 16, 2)


@pytest.mark.parametrize("suffix", [*VIDEOS, ".gif", ""])
@pytest.mark.parametrize("lossless", [False, True])
def test_the_displayed_shape_is_kept_or_the_loss_noted(tmp_path, suffix, lossless):
    options = SaveOptions(lossless=lossless and suffix != ".gif")
    path = tmp_path / f"a{suffix}"
    notes = save(path, as_frames(pan(2)), options=options, pixel_aspect=Fraction(3, 2))
    info, held = open_source(path).info, suffix in (".mp4", ".mov", ".mkv")
    assert bool(notes) != held
    assert info.size[0] * info.pixel_aspect == (64 if options.lossless and not held else 96)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *(("a.mp4", codec) for codec in ("hevc", "av1", "vp9", "mpeg4")),
        *(("a.mov", codec) for codec in ("prores", "mjpeg", "qtrle")),
        ("a.mkv", "ffv1"),
        ("a.webm", "vp8"),
    ],
)
def test_a_named_codec_is_used_quietly(tmp_path, capfd, name, codec):
    save(tmp_path / name, as_frames(pan(3, 64, 64), YUV), options=SaveOptions(codec=codec))
    source, frames, _ = read(tmp_path / name)
    assert source.facts["codec"] == codec and error(frames, pan(3, 64, 64)) < 3.5
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", ANIMATIONS)
def test_animations_loop_at_a_rate_that_players_honour(tmp_path, suffix):
    notes = save(tmp_path / f"a{suffix}", as_frames(pan(24)), Fraction(120))
    with Image.open(tmp_path / f"a{suffix}") as image:
        delays = [frame.copy().info["duration"] for frame in ImageSequence.Iterator(image)]
        assert image.info["loop"] == 0
    assert sum(delays) == pytest.approx(200, abs=20)
    if suffix != ".png":
        assert min(delays) >= (20 if suffix == ".gif" else 11) and "left out" in notes[0]


def test_a_gif_of_few_colours_is_exact(tmp_path):
    arrays = pan() // 51 * 51 + np.uint8(1) * (pan() < 100)
    arrays[..., 2] = 7
    save(tmp_path / "a.gif", as_frames(arrays))
    assert error(read(tmp_path / "a.gif")[1], arrays) == 0


def test_floats_are_never_clipped_silently(tmp_path):
    floats = pan(2).astype(np.float32) / 255
    floats[1, 0, 0] = 3
    assert "clipped" in save(tmp_path / "a.png", as_frames(floats))[-1]
    with pytest.raises(OutputError, match="clip most"):
        save(tmp_path / "a.mp4", as_frames(floats * 300))


@pytest.mark.parametrize(
    ("name", "pixel_format", "options", "kind", "words"),
    [
        ("a.xyz", YUV, {}, OutputError, "cannot write .xyz"),
        ("absent/a.mp4", YUV, {}, OutputError, "does not exist"),
        ("a.mp4", YUV, {"codec": "nonesuch"}, OptionError, "not a video codec"),
        ("a.webm", YUV, {"codec": "h264"}, OutputError, "cannot hold libx264"),
        ("a.mp4", YUV, {"crf": 70}, OptionError, "from 0 to 51"),
        ("a.gif", YUV, {"crf": 20}, OptionError, "`crf`"),
        ("a.mp4", RGBA, {"lossless": True}, OutputError, "exactly; .mkv"),
        ("a.gif", RGB, {"lossless": True}, OutputError, "exactly"),
        ("a", YUV, {"lossless": True}, OutputError, "exactly; .mkv"),
        (
            "a.mkv",
            PixelFormat("grey", np.dtype("f4"), 32),
            {"lossless": True},
            OutputError,
            "; .tif",
        ),
        ("a.mp4", PixelFormat("grey", np.dtype("i2"), 16), {}, OutputError, "int16.*npy"),
        ("a.png", replace(RGB, colour="bands"), {}, OutputError, "bands"),
    ],
)
def test_refusals_come_before_any_work(tmp_path, name, pixel_format, options, kind, words):
    frames = map(pytest.fail, ["a frame was asked for"])
    with pytest.raises(kind, match=words):
        write(
            tmp_path / name,
            VideoInfo((64, 48), pixel_format, Fraction(25), 6),
            frames,
            [],
            SaveOptions(**options),
            print,
        )
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".mp4", *ANIMATIONS, ".tif", ".npy", ""])
def test_a_failure_midway_leaves_nothing(tmp_path, suffix):
    def frames():
        yield TimedFrame(as_frames(pan(1))[0], Fraction(0), Fraction(1))
        raise InputError("the source broke")

    info = VideoInfo((64, 48), RGB, Fraction(1), 2)
    with pytest.raises(InputError, match="the source broke"):
        write(tmp_path / f"a{suffix}", info, frames(), [], SaveOptions(), print)
    with pytest.raises(OutputError, match="no frames"):
        write(tmp_path / f"a{suffix}", info, [], [], SaveOptions(), print)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".mp4", *ANIMATIONS, ".tif", ".npy", ""])
def test_frames_are_let_go_whatever_the_count_was_thought_to_be(tmp_path, suffix):
    alive, peak = weakref.WeakSet(), []

    def frames():
        for index, array in enumerate(
            pan(30, 16, 16) + np.arange(30, dtype="u1")[:, None, None, None]
        ):
            alive.add(frame := Frame.from_array(array))
            peak.append(len(alive))
            yield TimedFrame(frame, Fraction(index, 25), Fraction(1, 25))

    write(
        tmp_path / f"a{suffix}",
        VideoInfo((16, 16), RGB, Fraction(25), 7),
        frames(),
        [],
        SaveOptions(),
        print,
    )
    assert max(peak) < 10 and open_source(tmp_path / f"a{suffix}").info.count == 30
