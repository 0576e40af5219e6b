"""Reading video files: pixel formats, times, rotation, interlacing, damage and refusals."""

import json
import os
import shutil
import struct
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from anytween.errors import InputError
from anytween.media import choose_default_suffix, open_source
from tests.media.footage import X264, error, ffmpeg, pan, read, tone, with_alpha


@pytest.mark.parametrize(
    ("name", "args", "colour", "depth", "subsampling"),
    [
        ("a.mov", "-c:v prores_ks -pix_fmt yuv422p10le", "yuv", 10, (2, 1)),
        ("a.mpg", "-c:v mpeg2video -q:v 1 -bf 2 -pix_fmt yuv420p", "yuv", 8, (2, 2)),
        ("a.flv", "-q:v 1", "yuv", 8, (2, 2)),
        ("a.wmv", "-q:v 1", "yuv", 8, (2, 2)),
        ("a.h264", X264, "yuv", 8, (2, 2)),
        ("a.ts", f"{X264} -bf 2 -output_ts_offset 10", "yuv", 8, (2, 2)),
        ("a.avi", f"{X264} -bf 2", "yuv", 8, (2, 2)),
        ("a.avi", "-c:v mjpeg -q:v 1 -pix_fmt yuvj422p", "yuv", 8, (2, 1)),
        ("a.avi", "-c:v ffv1 -pix_fmt yuv411p", "yuv", 8, (4, 1)),
        ("a.avi", "-c:v rawvideo -pix_fmt bgr24", "rgb", 8, (1, 1)),
        ("a.mkv", "-c:v ffv1 -pix_fmt yuv444p12le", "yuv", 12, (1, 1)),
        ("a.nut", "-c:v rawvideo -pix_fmt nv12", "yuv", 8, (2, 2)),
    ],
)
def test_formats_come_in_their_own_layout(tmp_path, name, args, colour, depth, subsampling):
    source, frames, notes = read(ffmpeg(tmp_path / name, args, pan(8)))
    fmt = source.info.format
    assert (fmt.colour, fmt.depth, fmt.subsampling) == (colour, depth, subsampling)
    assert (source.info.rate, source.info.count, source.info.constant_rate) == (25, 8, True)
    assert [timed.time * 25 for timed in frames] == list(range(8))
    assert error(frames, pan(8)) < 4 and not notes
    assert choose_default_suffix(source) == (
        ".mov" if name == "a.mov" or "bgr24" in args else ".mkv"
    )


def test_milliseconds_give_an_exact_rate_every_time(tmp_path):
    source = open_source(ffmpeg(tmp_path / "a.mkv", X264, pan(12), rate="24000/1001"))
    for _ in range(2):
        times = [timed.time for timed in source.frames(pytest.fail)]
        assert times == [Fraction(1001 * n, 24000) for n in range(12)]


def test_dropped_frames_are_long_durations(tmp_path):
    args = f"-vf 'select=not(between(n\\,3\\,4))' -vsync passthrough {X264} -bf 2"
    source, frames, _ = read(ffmpeg(tmp_path / "a.mp4", args, pan(8)))
    assert (source.info.rate, source.info.constant_rate) == (25, False)
    assert [timed.duration * 25 for timed in frames] == [1, 1, 3, 1, 1, 1]


def test_joined_broadcast_streams_play_one_after_the_other(tmp_path):
    first = ffmpeg(tmp_path / "a.ts", X264, pan())
    second = ffmpeg(tmp_path / "b.ts", f"{X264} -s 128x96", pan())
    first.write_bytes(first.read_bytes() + second.read_bytes())
    _, frames, notes = read(first)
    assert [timed.time * 25 for timed in frames] == list(range(12))
    assert error(frames, np.concatenate([pan(), pan()])) < 4
    assert notes == ["The size changes to 128x96 at frame 6; every frame is made 64x48."]


@pytest.mark.parametrize(
    ("store", "matrix", "rotation", "mirrored"),
    [
        (lambda f: np.rot90(f, 1, (1, 2)), (0, 1, -1, 0), 90, False),
        (lambda f: np.rot90(f, 2, (1, 2)), (-1, 0, 0, -1), 180, False),
        (lambda f: np.rot90(f, 3, (1, 2)), (0, -1, 1, 0), 270, False),
        (lambda f: f[:, :, ::-1], (-1, 0, 0, 1), 0, True),
        (lambda f: f.swapaxes(1, 2), (0, 1, 1, 0), 90, True),
    ],
)
def test_frames_are_upright(tmp_path, store, matrix, rotation, mirrored):
    path = ffmpeg(tmp_path / "a.mp4", f"{X264} -pix_fmt yuv422p", store(pan(2)))
    data, (a, b, c, d) = bytearray(path.read_bytes()), matrix
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, *(v << 16 for v in (a, b, 0, c, d)))
    path.write_bytes(data)
    source, frames, _ = read(path)
    assert error(frames, pan(2)) < 3
    assert (source.facts["rotation"], source.facts["mirrored"]) == (rotation, mirrored)


def test_interlacing_is_removed(tmp_path):
    fields = pan(12)
    fields[:, 16:] = np.arange(12)[:, None, None, None] * 20
    fields[::2, 1::2] = fields[1::2, 1::2]
    args = "-vf setfield=tff -c:v mpeg2video -q:v 1 -flags +ildct+ilme"
    _, frames, notes = read(ffmpeg(tmp_path / "a.ts", args, fields[::2]))
    luma = frames[3].frame.planes[0][24:40].astype(int)
    assert len(frames) == 6 and np.abs(np.diff(luma, axis=0)).mean() < 4
    assert "interlaced" in notes[0]


@pytest.mark.parametrize(
    ("name", "args"),
    [("a.mkv", "-c:v png"), ("a.avi", "-c:v png"), ("a.mp4", f"{X264} -g 1")],
)
@pytest.mark.parametrize("bad", [2, 6])
def test_a_damaged_frame_keeps_its_place(tmp_path, name, args, bad):
    path = ffmpeg(tmp_path / name, args, pan(8))
    with av.open(str(path)) as container:
        packet = bytes(list(container.demux())[bad])
    ruined = packet[:16] + bytes(8) + packet[24:] if "png" in args else b"\xff" * len(packet)
    path.write_bytes(path.read_bytes().replace(packet, ruined))
    _, frames, notes = read(path)
    assert [timed.broken for timed in frames] == [n == bad for n in range(8)]
    assert error(frames[bad + 1 :], pan(8)[bad + 1 :]) < 3 and frames[7].time == Fraction(7, 25)
    assert len(notes) == 1 and "damaged" in notes[0]


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.avi", "a.flv"])
def test_a_truncated_file_gives_what_is_there(tmp_path, name):
    path = ffmpeg(tmp_path / name, f"{X264} -g 1 -movflags +faststart", pan(24))
    os.truncate(path, path.stat().st_size * 2 // 3)
    _, frames, notes = read(path)
    assert 6 < len(frames) < 20 and error(frames[:6], pan(24)[:6]) < 3
    assert "truncated" in notes[-1]


def test_a_truncated_gif_is_noted(tmp_path):
    path = ffmpeg(tmp_path / "a.gif", "", pan())
    assert read(path)[2] == []
    os.truncate(path, path.stat().st_size * 2 // 3)
    assert "truncated" in read(path)[2][-1]


def test_long_sound_is_not_truncation(tmp_path):
    for name in ("a.mkv", "a.flv"):
        assert read(ffmpeg(tmp_path / name, f"{tone(2)} {X264} -c:a aac", pan()))[2] == []


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
@pytest.mark.parametrize("clear", [False, True])
def test_animations_keep_their_delays_and_only_real_alpha(tmp_path, suffix, clear):
    arrays = with_alpha(pan(4))
    arrays[: (suffix != ".gif") if clear else 4, ..., 3] = 255
    first, *rest = map(Image.fromarray, arrays)
    extra = {"disposal": 2} if suffix == ".gif" else {}
    path = tmp_path / f"a{suffix}"
    first.save(path, save_all=True, append_images=rest, duration=[40, 40, 200, 500], **extra)
    source, frames, _ = read(path)
    assert source.info.format.alpha == clear and len(frames[0].frame.planes) == 3 + clear
    assert [timed.duration * 1000 for timed in frames] == [40, 40, 200, 500]


def test_a_description_is_json(tmp_path):
    args = f"{tone(0.2)} {X264} -c:a aac -metadata:s:a language=jpn -colorspace bt709"
    facts = json.loads(json.dumps(open_source(ffmpeg(tmp_path / "a.mp4", args, pan())).describe()))
    assert (facts["codec"], facts["rate"], facts["duration"]) == ("h264", "25", 0.24)
    assert (facts["pixel_format"], facts["matrix"]) == ("yuv420p", "bt709")
    assert [(track["codec"], track["language"]) for track in facts["tracks"]] == [("aac", "jpn")]


def test_any_name_opens(tmp_path, monkeypatch):
    plain = ffmpeg(tmp_path / "a.mp4", X264, pan())
    monkeypatch.chdir(tmp_path)
    for name in ("take:1.mp4", "100% %03d.avi", "-été"):
        shutil.copy(plain, name)
        assert open_source(type(plain)(name)).info.count == 6


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "not found"),
        (b"", "is empty"),
        (b"<html>Not found</html>", "not a video"),
        (b"#EXTM3U\n#EXTINF:1,\na.ts\n", "playlist"),
        (b"\0\0\0\x14ftypisom\0\0\0\0isom\0\1\0\0mdat" + bytes(99), "truncated"),
    ],
)
def test_a_refusal_names_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        open_source(tmp_path / "a.mp4")


def test_sound_alone_is_refused(tmp_path):
    with pytest.raises(InputError, match="no video"):
        open_source(ffmpeg(tmp_path / "a.wav", tone(0.1)))


def test_media_needs_no_torch():
    code = "import sys, anytween.media; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
