"""EXR and DPX sequences keep their values, and convert sensibly to and from video."""

import struct
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

import anytween
from anytween.errors import InputError, OptionError, OutputError
from anytween.frame import Frame, PixelFormat
from anytween.media.plates import PlateCodec, read_plate_codec
from anytween.options import SaveOptions
from tests.media.footage import RGB, RGBA, YUV, as_frames, error, ffmpeg, pan, read, save

LINEAR = PixelFormat("rgb", np.dtype(np.float32), 32, transfer=8)
ACES = (0.32168, 0.33767, 0.7347, 0.2653, 0, 1, 0.0001, -0.077)


def read_values(path) -> np.ndarray:
    return np.stack([timed.frame.to_array() for timed in read(path)[1]])


def wrap(arrays: np.ndarray, fmt: PixelFormat) -> list[Frame]:
    return [Frame(Frame.from_array(array).planes, fmt) for array in arrays]


@pytest.mark.parametrize("kind", ["half", "float"])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_linear_values_and_their_header_come_through_unharmed(tmp_path, kind, channels):
    values = np.random.default_rng(0).lognormal(0, 2, (2, 21, 33, channels)).astype("f4") - 0.1
    values[:, :17] = values[:, :1, :1]  # a block that compresses, above one that does not
    values[0, 0, :2, 0] = -9999, np.inf
    fmt = replace(LINEAR, colour="grey" if channels == 1 else "rgb", alpha=channels == 4)
    header = {"codec": PlateCodec("exr", kind, chromaticities=ACES), "pixel_aspect": Fraction(2)}
    assert save(tmp_path / "a%d.exr", wrap(values, fmt), **header) == []
    result = anytween.open(tmp_path / "a%d.exr", nodata=None if fmt.alpha else "none").save()
    codec = read_plate_codec(tmp_path / "a-copy.1.exr")
    assert (codec.profile, codec.pixel_aspect, result.notes) == (kind, 2, [])
    assert codec.chromaticities == pytest.approx(ACES)
    assert (tmp_path / "a-copy.0.exr").read_bytes() == (tmp_path / "a0.exr").read_bytes()
    expected = values.astype("f2" if kind == "half" else "f4")
    assert np.array_equal(read_values(result.path)[1], expected[1])


def test_a_long_header_is_read_and_its_metadata_is_named_as_lost(tmp_path):
    save(tmp_path / "%d.exr", as_frames(pan(1), RGB))
    data = (tmp_path / "0.exr").read_bytes()
    manifest = b"manifest\0string\0" + struct.pack("<i", 10**5) + b"x" * 10**5
    (tmp_path / "0.exr").write_bytes(data[:8] + manifest + data[8:])
    codec = read_plate_codec(tmp_path / "0.exr")
    assert (codec.profile, codec.dropped) == ("half", {"the EXR's metadata"})


@pytest.mark.parametrize("suffix", [".exr", ".dpx"])
def test_a_half_written_frame_is_named(tmp_path, suffix):
    save(tmp_path / f"%d{suffix}", as_frames(pan(2), RGB))
    last = tmp_path / f"1{suffix}"
    last.write_bytes(last.read_bytes()[:-100])
    with pytest.raises(InputError, match=f"1{suffix} is truncated"):
        read(tmp_path)


def test_half_floats_clip_and_never_become_infinite(tmp_path):
    frames = wrap(np.full((1, 4, 4, 3), 1e6, "f4"), LINEAR)
    notes = save(tmp_path / "%d.exr", frames, options=SaveOptions(codec="EXR_half"))
    assert "exr-float" in notes[0] and (read_values(tmp_path) == 65504).all()
    with pytest.raises(OutputError, match="exactly"):
        save(tmp_path / "a%d.exr", frames, options=SaveOptions(True, "exr-half"))
    with pytest.raises(OptionError, match="exr-half or exr-float"):
        save(tmp_path / "a%d.exr", frames, options=SaveOptions(codec="h264"))


@pytest.mark.parametrize(
    ("transfer", "signal", "light"), [(1, 0.4614, 0.18), (16, 0.5807, 1), (18, 0.75, 1)]
)
def test_video_becomes_linear_light(tmp_path, transfer, signal, light):
    fmt = PixelFormat("rgb", np.dtype("u2"), 16, primaries=9, transfer=transfer)
    notes = save(tmp_path / "%d.exr", wrap(np.full((1, 4, 4, 3), signal * 65535, "u2"), fmt))
    assert read_values(tmp_path) == pytest.approx(light, rel=0.002) and len(notes) == 1
    assert read(tmp_path)[0].info.format.primaries == 9


@pytest.mark.parametrize("name", ["b.mp4", "b.gif", "b%d.png", "b%d.dpx"])
def test_video_comes_back_from_exr_looking_the_same(tmp_path, name):
    save(tmp_path / "a%d.exr", as_frames(pan(2), YUV))
    result = anytween.open(tmp_path / "a%d.exr").save(tmp_path / name)
    source, frames, _ = read(result.path)
    assert error(frames, pan(2)) < 5 and source.info.format.transfer != 8


def test_alpha_is_premultiplied_in_exr_only(tmp_path):
    pixels = np.tile(np.uint8([255, 128, 0, 51]), (1, 4, 4, 1))
    save(tmp_path / "a%d.exr", wrap(pixels, RGBA))
    assert read_values(tmp_path)[0, 0, 0] == pytest.approx([0.2, 0.04317, 0, 0.2], rel=0.001)
    anytween.open(tmp_path / "a%d.exr").save(tmp_path / "b%d.png")
    assert read_values(tmp_path / "b%d.png") / 257 == pytest.approx(pixels, abs=0.2)


@pytest.mark.parametrize(("depth", "alpha"), [(10, False), (12, False), (16, False), (16, True)])
def test_dpx_keeps_its_depth_and_its_codes(tmp_path, depth, alpha):
    values = np.random.default_rng(0).integers(0, 2**depth, (2, 9, 13, 3 + alpha), np.uint16)
    fmt = PixelFormat("rgb", np.dtype("u2"), depth, alpha)
    save(tmp_path / "a%d.dpx", wrap(values, fmt), codec=PlateCodec("dpx", dpx_colour=b"\1\1"))
    result = anytween.open(tmp_path / "a%d.dpx").save(lossless=True)
    assert np.array_equal(read_values(result.path), values) and result.notes == []
    header = (tmp_path / "a-copy.0.dpx").read_bytes()
    assert struct.unpack_from("3B", header, 801) == (1, 1, depth)


def test_dpx_has_ten_bits_unless_more_are_named(tmp_path):
    for codec, depth in (None, 10), ("dpx-12", 12):
        save(tmp_path / f"{depth}_%d.dpx", as_frames(pan(1), RGB), options=SaveOptions(codec=codec))
        source, frames, _ = read(tmp_path / f"{depth}_%d.dpx")
        assert source.info.format.depth == depth and error(frames, pan(1)) == 0


def test_a_dark_dpx_is_neither_stretched_nor_taken_for_linear_light(tmp_path):
    ffmpeg(tmp_path / "a%d.dpx", "-pix_fmt gbrp10le", pan(2) // 5)
    for name in "b.mp4", "b%d.png":
        source, frames, _ = read(anytween.open(tmp_path / "a%d.dpx").save(tmp_path / name).path)
        assert error(frames, pan(2) // 5) < 3 and source.info.display.icc_profile is None
        assert source.info.format.transfer != 8
