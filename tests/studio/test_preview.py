import numpy as np
import pytest
import xarray as xr
from PIL import Image

import anytween
from anytween.studio.preview import Preview, make_preview
from anytween.viewer import read_frame_times
from tests.studio.footage import clip, decoded, pictures


def preview_of(path):
    return make_preview(anytween.open(path), path.with_name("copy.mp4"), lambda *_: None)


def facts(preview):
    found = anytween.open(preview.path).sources[0].describe()
    return [found[key] for key in ("codec", "chroma", "depth", "width", "height", "frames")]


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_what_browsers_play_is_not_copied(tmp_path, suffix):
    path = clip(tmp_path / f"a{suffix}")
    assert preview_of(path) == Preview(path)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "hevc"), ("a.mov", "prores"), ("a.mkv", "ffv1"), ("a.tif", None), ("a.gif", None)],
)
def test_other_formats_get_a_playable_copy_and_stay_as_they_are(tmp_path, name, codec):
    path = clip(tmp_path / name, codec=codec)
    before, preview = path.read_bytes(), preview_of(path)
    assert facts(preview) == ["h264", "420", 8, 96, 64, 10]
    assert np.abs(decoded(preview.path) - 1.0 * decoded(clip(tmp_path / "plain.mp4"))).mean() < 4
    assert path.read_bytes() == before
    assert ("8-bit" in preview.remark) == (codec == "prores")


def test_lossless_h264_gets_a_copy_that_browsers_play(tmp_path):
    lossless = anytween.open(clip(tmp_path / "a.mp4")).save(tmp_path / "b.mp4", lossless=True)
    preview = preview_of(lossless.path)
    assert anytween.open(preview.path).sources[0].info.codec.profile == "High"


def test_an_odd_size_is_made_even(tmp_path):
    preview = preview_of(clip(tmp_path / "a.mp4", pictures()[:, :63, :95]))
    assert facts(preview) == ["h264", "420", 8, 94, 62, 10]


def test_a_large_still_is_shrunk(tmp_path):
    Image.fromarray(pictures(1)[0]).resize((2560, 1440)).save(tmp_path / "large.bmp")
    assert facts(preview_of(tmp_path / "large.bmp")) == ["h264", "420", 8, 1920, 1080, 1]


@pytest.mark.parametrize(
    "measure",
    [
        lambda grey: grey.astype(np.uint16) + 1000,
        lambda grey: grey.astype(np.int32) - 500,
        lambda grey: np.concatenate([grey + 273.15, np.full_like(grey[:1], np.nan, float)]),
        lambda grey: np.stack([grey] * 2, axis=-1),
    ],
    ids=["dim", "signed", "missing", "bands"],
)
def test_measurements_fill_the_range_from_black_to_white(tmp_path, measure):
    grey = pictures()[..., 1]
    np.save(tmp_path / "a.npy", measure(grey))
    preview = preview_of(tmp_path / "a.npy")
    luma = decoded(preview.path)[: len(grey), : grey[0].size]
    assert "stretched" in preview.remark
    assert np.ptp(luma) > 200
    assert np.corrcoef(luma.ravel(), grey.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_a_result_on_another_scale_than_its_upload_gets_its_own_range(tmp_path, dtype):
    grey = pictures(2)[..., 1]
    np.save(upload := tmp_path / "a.npy", grey.astype(np.uint16))
    np.save(result := tmp_path / "b.npy", grey.astype(dtype) * 200)
    preview = make_preview(anytween.open(result), tmp_path / "c.mp4", lambda *_: None, [upload])
    assert np.ptp(decoded(preview.path)[:, : grey[0].size]) > 200


def test_a_dataset_too_slow_to_watch_plays_faster_and_says_by_how_much(tmp_path):
    times = np.datetime64("2024-01-01T00:00", "ns") + np.arange(4) * np.timedelta64(5, "m")
    rain = xr.DataArray(pictures(4)[..., 1] / 10, {"time": times}, ("time", "y", "x"), "rain")
    rain.to_netcdf(tmp_path / "a.nc")
    preview = preview_of(tmp_path / "a.nc")
    assert read_frame_times(preview.path) == pytest.approx(np.arange(5) * 300 * preview.pace)
    assert preview.pace == pytest.approx(1 / 3000)
