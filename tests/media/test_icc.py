"""ICC profiles, PNG's colour chunks and untagged video: the colours that a viewer would see."""

import io
import struct
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, PngImagePlugin

import anytween
from anytween.conversion import convert
from anytween.frame import UNSPECIFIED, Frame
from anytween.media import open_source
from anytween.media.icc import build_profile, convert_profile
from anytween.media.side_data import read_icc_profile, read_side_data
from anytween.media.y4m import open_y4m_stream
from tests.media.footage import RGB, YUV, as_frames, colours, copy, ffmpeg, read, save

ADOBE_CHROMATICITIES = (0.3127, 0.329, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06)
ADOBE_RGB = build_profile(ADOBE_CHROMATICITIES, 563 / 256)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_IN_ADOBE, RED_IN_SRGB = (180, 40, 40), (210, 35, 34)  # one colour
GREEN = (30, 200, 40)
UNTAGGED = replace(YUV, matrix=UNSPECIFIED, primaries=UNSPECIFIED, transfer=UNSPECIFIED)


def flat(colour, size=(32, 32), count=2):
    return np.full((count, size[1], size[0], 3), colour, np.uint8)


def write_images(path: Path, suffix: str, *images: tuple[tuple[int, ...], bytes | None]) -> Path:
    """A folder of flat images, each a colour and a profile."""
    path.mkdir()
    for number, (colour, profile) in enumerate(images):
        image = Image.new("RGB", (32, 32), colour)
        image.save(path / f"{number}{suffix}", icc_profile=profile, quality=98)
    return path


def write_animation(path: Path, colour=RED_IN_ADOBE, profile=ADOBE_RGB, **options) -> Path:
    first, second = (Image.new("RGB", (32, 32), colour) for _ in range(2))
    second.putpixel((31, 31), (0, 0, 0))
    options |= {"save_all": True, "append_images": [second], "duration": 40, "quality": 98}
    first.save(path, icc_profile=profile, **options)
    return path


def read_displayed_colours(path: Path) -> np.ndarray:
    """The colour near the top left of each frame, as a colour-managed viewer shows it."""
    values = colours(read(path)[1])[:, 4:5, 4].astype(np.uint8)
    if path.suffix in ("", ".png", ".webp", ".tif"):
        with Image.open(min(path.iterdir()) if path.is_dir() else path) as image:
            if profile := image.info.get("icc_profile"):
                profiles = io.BytesIO(profile), io.BytesIO(SRGB)
                values = np.asarray(ImageCms.profileToProfile(Image.fromarray(values), *profiles))
    return values[:, 0].astype(int)


def assert_shows(path: Path, colour, within=3):
    assert np.abs(read_displayed_colours(path) - colour).max() <= within, read_displayed_colours(
        path
    )


def test_side_data_of_a_png_with_a_profile_can_be_read_again_and_again(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("P", (9, 7)).save(tmp_path / "a.png", icc_profile=ADOBE_RGB, exif=exif)
    with av.open(str(tmp_path / "a.png")) as container:
        av_frame = next(container.decode(video=0))
    for _ in range(20):
        assert "DISPLAYMATRIX" in read_side_data(av_frame)
        assert read_icc_profile(av_frame) == ADOBE_RGB


def test_side_data_is_read_in_one_place():
    package = Path(anytween.__file__).parent
    users = [
        file.name
        for file in package.rglob("*.py")
        if ".side_data" in file.read_text().replace("media.side_data", "")
    ]
    assert users == ["side_data.py"]


@pytest.mark.parametrize("name", ["bayer_rggb8", "yaf32le", "gray32le", "monob", "xyz12le"])
def test_unusual_pixel_formats_have_no_side_data(name):
    av_frame = av.VideoFrame(16, 16, name)
    assert (read_side_data(av_frame), read_icc_profile(av_frame)) == ({}, None)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif"])
def test_a_folder_s_profile_is_applied_in_video(tmp_path, suffix):
    folder = write_images(tmp_path / "in", suffix, *[(RED_IN_ADOBE, ADOBE_RGB)] * 2)
    notes = copy(folder, tmp_path / "out.mp4")
    assert_shows(tmp_path / "out.mp4", RED_IN_SRGB, 4)
    assert any("ICC profile" in note for note in notes)


@pytest.mark.parametrize("name", ["in.png", "in.webp", "in.avif", "in.mov"])
def test_an_animation_s_profile_is_read(tmp_path, name):
    if name == "in.mov":
        ffmpeg(tmp_path / name, f"-i {write_animation(tmp_path / 'a.png').name} -c:v png")
    else:
        write_animation(tmp_path / name)
    assert open_source(tmp_path / name).info.display.icc_profile == ADOBE_RGB


@pytest.mark.parametrize("name", ["out", "out.png", "out.webp", "out.tif"])
def test_a_profile_is_kept_where_it_can_be(tmp_path, name):
    assert copy(write_animation(tmp_path / "in.png"), tmp_path / name) == []
    assert np.abs(colours(read(tmp_path / name)[1])[0, 4, 4] - RED_IN_ADOBE).max() <= 2
    assert_shows(tmp_path / name, RED_IN_SRGB)


@pytest.mark.parametrize("name", ["out.gif", "out.webm", "out.mkv", "out.y4m"])
def test_a_profile_is_applied_elsewhere(tmp_path, name):
    copy(write_animation(tmp_path / "in.png"), tmp_path / name)
    assert_shows(tmp_path / name, RED_IN_SRGB)


def test_a_stack_s_profile_is_kept_or_applied(tmp_path):
    tifffile.imwrite(tmp_path / "in.tif", flat(RED_IN_ADOBE), iccprofile=ADOBE_RGB)
    for name in ("out.tif", "out.gif"):
        copy(tmp_path / "in.tif", tmp_path / name)
        assert_shows(tmp_path / name, RED_IN_SRGB)


def test_an_animated_png_with_a_large_profile_opens(tmp_path):
    profile = ADOBE_RGB + np.random.default_rng(0).bytes(8000)
    assert_shows(write_animation(tmp_path / "in.png", profile=profile), RED_IN_SRGB)


def test_exact_outputs_keep_their_values(tmp_path):
    source = write_animation(tmp_path / "in.png")
    for name in ("out.mp4", "out.mkv", "out.npy"):
        notes = copy(source, tmp_path / name, lossless=True)
        result, frames, _ = read(tmp_path / name)
        assert tuple(colours(frames)[0, 4, 4]) == RED_IN_ADOBE
        kept = result.info.display.icc_profile == ADOBE_RGB
        assert kept == (name == "out.mp4") != any("ICC profile" in note for note in notes)


def test_an_srgb_profile_changes_nothing(tmp_path):
    assert copy(write_animation(tmp_path / "in.png", GREEN, SRGB), tmp_path / "out.gif") == []
    assert_shows(tmp_path / "out.gif", GREEN, 0)


def test_a_damaged_profile_is_named(tmp_path):
    source = write_animation(tmp_path / "in.png", GREEN, ADOBE_RGB[:150])
    (note,) = copy(source, tmp_path / "out.gif")
    assert "ICC profile that is damaged" in note
    assert_shows(tmp_path / "out.gif", GREEN, 0)


@pytest.mark.parametrize("name", ["out", "out.mp4"])
def test_images_with_different_profiles_agree(tmp_path, name):
    images = (RED_IN_SRGB, None), (RED_IN_ADOBE, ADOBE_RGB), (RED_IN_SRGB, SRGB)
    folder = write_images(tmp_path / "in", ".png", *images)
    assert open_source(folder).info.display.icc_profile == ADOBE_RGB
    copy(folder, tmp_path / name)
    assert_shows(tmp_path / name, RED_IN_SRGB)


@pytest.mark.parametrize("order", [1, -1])
def test_a_bridge_converts_to_the_first_profile(tmp_path, order):
    images = (RED_IN_SRGB, None), (RED_IN_ADOBE, ADOBE_RGB)
    stills = sorted(write_images(tmp_path / "in", ".png", *images).iterdir())[::order]
    anytween.bridge(*stills, duration="0.04s").save(tmp_path / "out")
    assert_shows(tmp_path / "out", RED_IN_SRGB)


def test_a_cmyk_jpeg_is_converted_by_its_profile(tmp_path):
    """The profile prints every mixture without black ink as the grey of L* = 50."""
    identity, ramp = (np.eye(3) * 65536).astype(">i4").tobytes(), bytes(range(256))
    table = bytes([128, 128, 128, 0, 128, 128]) * 8
    lut = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + identity + ramp * 4 + table + ramp * 3
    tags = struct.pack(">I4s2I", 1, b"A2B0", 144, len(lut))
    header = (144 + len(lut)).to_bytes(4) + ADOBE_RGB[4:12] + b"prtrCMYKLab " + ADOBE_RGB[24:128]
    image = Image.new("CMYK", (32, 32), (200, 0, 0, 0))
    image.save(tmp_path / "in.jpg", icc_profile=header + tags + lut)
    assert copy(tmp_path / "in.jpg", tmp_path / "out.png") == []
    assert_shows(tmp_path / "out.png", 119)


def test_deep_frames_keep_their_levels_and_alpha():
    ramp = np.linspace(20000, 30000, 2000).astype(np.uint16)[None]
    fmt = replace(RGB, dtype=ramp.dtype, depth=16, alpha=True)
    result = convert_profile(Frame((ramp,) * 4, fmt), build_profile(None, 1.0), None)
    expected = 65535 * (1.055 * (ramp / 65535) ** (1 / 2.4) - 0.055)
    assert np.abs(result.planes[0] - expected).max() < 257
    assert len(np.unique(result.planes[0])) > 250  # 8 bits would give 31
    assert np.array_equal(result.planes[3], ramp)
    deep = convert(as_frames(flat(RED_IN_ADOBE))[0], replace(fmt, alpha=False))
    red = convert_profile(deep, ADOBE_RGB, None).to_array()[0, 0] / 257
    assert np.abs(red - RED_IN_SRGB).max() < 1.5


@pytest.mark.parametrize("name", ["out.png", "out.tif", "out.mp4", "out.gif"])
@pytest.mark.parametrize(
    ("gamma", "chromaticities", "stored", "shown"),
    [
        (1.0, None, (55, 55, 55), (128, 128, 128)),
        (0.45455, ADOBE_CHROMATICITIES, RED_IN_ADOBE, RED_IN_SRGB),
        (0.45455, None, GREEN, GREEN),
    ],
)
def test_png_gamma_and_chromaticities(tmp_path, name, gamma, chromaticities, stored, shown):
    info = PngImagePlugin.PngInfo()
    info.add(b"gAMA", struct.pack(">I", round(gamma * 100000)))
    if chromaticities:
        info.add(b"cHRM", struct.pack(">8I", *(round(n * 100000) for n in chromaticities)))
    copy(write_animation(tmp_path / "in.png", stored, None, pnginfo=info), tmp_path / name)
    assert_shows(tmp_path / name, shown)


@pytest.mark.parametrize("name", ["out.webp", "out.gif", "out.mp4"])
def test_a_grey_profile_is_applied(tmp_path, name):
    Image.new("L", (32, 32), 55).save(tmp_path / "in.png", icc_profile=build_profile(None, 1.0))
    copy(tmp_path / "in.png", tmp_path / name)
    assert_shows(tmp_path / name, 128, 2)


def test_display_p3_tags_are_kept_or_applied(tmp_path):
    info = PngImagePlugin.PngInfo()
    info.add(b"cICP", bytes([12, 13, 0, 1]))
    source = write_animation(tmp_path / "in.png", (200, 60, 50), None, pnginfo=info)
    for name in ("out.png", "out.mp4"):
        copy(source, tmp_path / name)
        assert open_source(tmp_path / name).info.format.primaries == 12
    for name in ("out.gif", "out.webp", "out.tif"):
        copy(source, tmp_path / name)
        assert_shows(tmp_path / name, (217, 42, 39))


@pytest.mark.parametrize("code", range(1, 9))
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_tiff_orientation_is_applied(tmp_path, code, compression):
    stored = np.arange(24, dtype=np.uint8).reshape(4, 6)
    Image.fromarray(stored).save(tmp_path / "in.tif", compression=compression, tiffinfo={274: code})
    with tifffile.TiffFile(tmp_path / "in.tif") as file:
        assert file.pages.first.tags.valueof(274) == code
    mirrors = [stored, stored[:, ::-1], stored[::-1, ::-1], stored[::-1]]
    mirrors += [stored.T, np.rot90(stored, -1), stored[::-1, ::-1].T, np.rot90(stored)]
    assert np.array_equal(read(tmp_path / "in.tif")[1][0].frame.planes[0], mirrors[code - 1])


def write_untagged(path: Path, size: tuple[int, int], matrix: int, args: str = "") -> Path:
    """Green in that matrix, with no tag to say so."""
    frame = as_frames(flat(GREEN, size, 1), replace(YUV, matrix=matrix))[0]
    raw = path.with_suffix(".yuv")
    raw.write_bytes(b"".join(plane.tobytes() for plane in frame.planes) * 2)
    args = args or "-c:v libx264 -preset ultrafast -qp 0"
    return ffmpeg(path, f"-f rawvideo -s {size[0]}x{size[1]} -i {raw.name} {args}")


@pytest.mark.parametrize(
    ("size", "matrix"),
    [((1280, 720), 1), ((720, 1280), 1), ((1280, 536), 1), ((960, 720), 1), ((1024, 576), 6)],
)
def test_untagged_video_is_read_as_players_do(tmp_path, size, matrix):
    source = write_untagged(tmp_path / "in.mp4", size, matrix)
    assert_shows(source, GREEN, 1)
    assert open_source(source).describe()["matrix"] is None


@pytest.mark.parametrize("name", ["out.mp4", "out.y4m"])
@pytest.mark.parametrize(
    ("size", "matrix", "new_size"),
    [((1280, 720), 1, 64), ((64, 36), 6, 1280), ((64, 36), 6, 64), ((1280, 720), 1, 1280)],
)
def test_untagged_video_keeps_its_colours_at_any_size(tmp_path, name, size, matrix, new_size):
    source = write_untagged(tmp_path / "in.mp4", size, matrix)
    assert anytween.open(source, size=new_size).save(tmp_path / name).notes == []
    assert_shows(tmp_path / name, GREEN)


def test_untagged_sd_stays_untagged(tmp_path):
    copy(write_untagged(tmp_path / "in.mp4", (64, 36), 6), tmp_path / "out.mp4")
    assert open_source(tmp_path / "out.mp4").info.format == UNTAGGED


def test_sd_that_is_turned_upright_stays_bt601(tmp_path):
    write_untagged(tmp_path / "flat.mp4", (640, 360), 6)
    with av.open(str(tmp_path / "flat.mp4")) as old, av.open(str(tmp_path / "in.mp4"), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        stream.set_display_rotation(90)
        for packet in old.demux(video=0):
            if packet.size:
                packet.stream = stream
                new.mux(packet)
    copy(tmp_path / "in.mp4", tmp_path / "out.mp4")
    assert open_source(tmp_path / "out.mp4").info.size == (360, 640)
    assert_shows(tmp_path / "out.mp4", GREEN)


def test_hd_in_a_pipe_is_bt709(tmp_path):
    save(tmp_path / "out.y4m", as_frames(flat(GREEN, (1280, 720), 1)))
    with (tmp_path / "out.y4m").open("rb") as file:
        (timed,) = open_y4m_stream(file).frames(print)
    assert [plane[0, 0] for plane in timed.frame.planes] == [147, 75, 60]
    assert np.abs(colours([timed])[0, 0, 0] - GREEN).max() <= 1


def test_a_bridge_from_sd_to_hd_keeps_both_colours(tmp_path):
    sd = write_untagged(tmp_path / "sd.mp4", (64, 36), 6)
    hd = write_untagged(tmp_path / "hd.mp4", (1280, 720), 1)
    anytween.bridge(sd, hd, duration="0.04s").save(tmp_path / "out.mp4")
    assert_shows(tmp_path / "out.mp4", GREEN)
