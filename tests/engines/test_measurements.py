"""No-data, totals, separate channels and labels, with the bundled model."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anytween
from anytween import InputError, ModelError, OptionError, synthesize
from anytween.data.rain import generate_rain
from anytween.engines import loading
from anytween.engines.diffusion.footage.values import WorkingRange
from anytween.engines.measurements.holes import find_inflow
from anytween.engines.measurements.totals import conserve
from anytween.frame import Frame
from anytween.nodata import quantize
from tests.jobs.fakes import Blender, quick
from tests.measured import draw_spots, rmse

SPOTS = draw_spots(9)
SHOWN = [0, 2, 4, 6]


def rebuild(frames, **options):
    return synthesize(frames[SHOWN], SHOWN, [3], **options)[0]


@pytest.mark.parametrize(
    ("dtype", "fill", "options"),
    [
        ("f4", -9999, {}),
        ("i2", -32768, {}),
        ("u2", 65535, {"nodata": 65535}),
        ("f8", 9.969209968386869e36, {}),
    ],
)
def test_a_fill_value_stays_in_place_and_spoils_nothing(dtype, fill, options):
    frames = (1000 * SPOTS).astype(dtype)
    frames[:, :10] = fill
    made = rebuild(frames, **options)
    assert made.dtype == dtype and (made[:10] == fill).all()
    assert rmse(made[10:], frames[3, 10:]) < rmse(frames[[2, 4], 10:].mean(0), frames[3, 10:]) / 3


def test_a_fill_value_that_comes_late_is_named_and_none_is_ever_forced(monkeypatch):
    frames = SPOTS.copy()
    frames[5, :10] = -9999
    assert np.isnan(anytween.open(frames, nodata="none").repair().to_array()).sum() == 0
    assert anytween.open(frames, nodata="none").repair().to_array()[5, 0, 0] == -9999
    assert anytween.open(frames).repair().to_array().min() >= 0
    monkeypatch.setattr("anytween.media.values._SEARCHED_VALUES", 1)
    with pytest.raises(InputError, match=r"frame 5 .* -9999.*nodata"):
        anytween.open(frames).to_array()
    with pytest.raises(OptionError, match="can hold, in uint8"):
        anytween.open(frames.clip(0).astype("u1"), nodata=-9999)


def test_the_model_footage_knows_a_customary_fill_value():
    plane = np.where(SPOTS[0] > 0.5, -9999, 20 + SPOTS[0])
    (entered,) = WorkingRange([frame := Frame.from_array(plane)]).enter(frame).planes
    assert np.array_equal(np.isnan(entered), plane == -9999)


@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_a_masked_array_keeps_its_mask(dtype):
    frames = np.ma.MaskedArray((100 * SPOTS).astype(dtype), False, fill_value=7)
    frames[:, 20:30, 20:30] = 255
    frames[:, 20:30, 20:30] = np.ma.masked
    for made in rebuild(frames), anytween.open(frames[::2]).retime("2x").to_array()[3]:
        assert np.array_equal(made.mask, frames.mask[0]) and made.dtype == dtype
        assert made.fill_value == 7 and np.ma.abs(made - frames[3].astype(float)).mean() < 1


@pytest.mark.parametrize("hole", [np.nan, np.inf])
@pytest.mark.parametrize("numbers", [[4], [3, 4], [0], [8]])
def test_repair_fills_only_the_missing_half_of_a_scan(numbers, hole, tmp_path):
    frames = SPOTS.copy()
    frames[:, :4, :4], frames[numbers, 24:] = np.nan, hole
    clip = anytween.open(frames)
    assert clip.inspect()["damaged"] == [{"frame": n, "kind": "partial"} for n in numbers]
    (note,) = clip.repair().save(tmp_path / "out.npy").notes
    made, known = np.load(tmp_path / "out.npy"), np.isfinite(frames)
    assert note.startswith("Filled in the missing pixels of frame")
    assert np.array_equal(made[known], frames[known]) and np.isnan(made[:, :4, :4]).all()
    assert np.abs(made - SPOTS)[numbers, 24:-3, 5:-5].mean() < 0.015


def test_what_is_missing_for_long_is_no_fault():
    frames = draw_spots(20)
    frames[3:17, 24:] = np.nan
    assert anytween.open(frames).inspect()["damaged"] == []


def test_half_a_scan_does_not_spoil_the_frames_beside_it():
    frames = SPOTS.copy()
    frames[4, 24:] = np.nan
    made = anytween.open(frames[::2]).retime("2x").to_array()
    assert np.isfinite(made[[3, 5]]).all() and np.isnan(made[4, 24:]).all()
    assert rmse(made[[3, 5]], SPOTS[[3, 5]]) < 0.03
    ahead = synthesize(frames[2:5], range(3), [3])[0, 3:, 5:]
    assert np.abs(ahead - SPOTS[5, 3:, 5:]).mean() < 0.02


@pytest.mark.parametrize("engine", [None, Blender()])
def test_a_forecast_has_no_data_where_the_flow_comes_in_only_if_the_input_can(engine, monkeypatch):
    if engine:
        monkeypatch.setattr(loading, "load_engine", lambda *_: engine)
    frames = draw_spots(3, count=80, speed=(3, 0))
    assert np.isfinite(synthesize(frames, range(3), [5])).all()
    future, past = np.isnan(synthesize(frames, range(3), [5, -3], nodata=np.nan))[:, 4:-4]
    assert future[:, :7].all() and not future[:, 12:].any()
    assert past[:, -7:].all() and not past[:, :-12].any()
    frames[:, :, :20] = np.nan
    (future,) = np.isnan(synthesize(frames, range(3), [5]))[:, 4:-4]
    assert future[:, :26].all() and not future[:, 32:].any()


@pytest.mark.parametrize(("sigma", "seed"), [(0.5, 0), (0.5, 1), (0.5, 2), (0.5, 3), (3, 0)])
def test_totals_lie_on_the_line_overall_and_in_each_place(sigma, seed):
    frames = draw_spots(7, 60, sigma, (0, 0), spread=1, size=(160, 128), seed=seed)
    made = synthesize(frames[SHOWN], SHOWN, [2.5, 3]).astype(float)
    for frame, t in zip(made, (0.25, 0.5), strict=True):
        line = (1 - t) * frames[2].astype(float) + t * frames[4]
        assert frame.sum() == pytest.approx(line.sum(), rel=1e-4) and frame.min() >= 0
        near, wanted = (cv2.GaussianBlur(plane, (0, 0), 16) for plane in (frame, line))
        assert np.abs(near - wanted).sum() < 0.025 * wanted.sum()


@pytest.mark.parametrize("period", [32, 64])
@pytest.mark.parametrize("t", [0.125, 0.5])
def test_totals_leave_alone_a_wave_that_moves_by_its_own_period(period, t):
    x = np.tile(np.arange(256, dtype=np.float32), (64, 1))
    first, made = (1 + np.sin(2 * np.pi * (x / period - shift)) for shift in (0, t))
    assert rmse(conserve(made, first, first, np.zeros(x.shape, bool), t), made) < 0.05


def test_single_counts_are_not_rounded_away():
    frames = np.random.default_rng(0).poisson(0.2 * SPOTS + 0.02).astype(np.uint8)
    assert rebuild(frames).sum() == pytest.approx(frames[[2, 4]].sum() / 2, abs=1)


@quick
@given(st.lists(st.floats(0, 255), min_size=1, max_size=40))
def test_rounding_keeps_the_total(values):
    rounded = quantize(np.array([values]), np.dtype("u1"))
    assert abs(int(rounded.sum()) - sum(values)) < 0.501 and np.abs(rounded - values).max() < 1


def test_light_rain_keeps_its_totals_once_it_is_packed(tmp_path):
    import xarray as xr

    scans = generate_rain(np.random.default_rng(0), 7, 128)[::2]
    rain = xr.DataArray(0.02 * scans / scans.mean(), dims=["time", "y", "x"], name="rain")
    rain.encoding = {"dtype": "int16", "scale_factor": 0.05, "_FillValue": -1}
    rain.to_netcdf(tmp_path / "in.nc")
    anytween.open(tmp_path / "in.nc").retime("2x").save(tmp_path / "out.nc")
    made = xr.load_dataarray(tmp_path / "out.nc").values
    totals = made[:, np.isfinite(made).all(0)].sum(1)
    assert totals[1::2] == pytest.approx((totals[:-1:2] + totals[2::2]) / 2, rel=0.002)


@pytest.mark.parametrize("axes", ["TYXC", "TZYX"])
def test_each_channel_and_slice_has_its_own_motion(axes):
    still = np.broadcast_to(1000 * draw_spots(1, 60, seed=1), SPOTS.shape)
    axis = 3 if axes == "TYXC" else 1
    made = rebuild(np.stack([SPOTS, still, still], axis), axes=axes)
    assert np.array_equal(made.take(0, axis - 1), rebuild(SPOTS))
    assert np.array_equal(made.take(1, axis - 1), still[0])


def draw_labels(names):
    rows, columns = np.indices((64, 96))
    frames = np.zeros((7, 64, 96), np.uint16)
    for time, frame in enumerate(frames):
        for name, (x, y, dx, dy) in zip(
            names(time), [(15, 15, 2, 1), (75, 45, -2, 0), (20, 50, 1, 0)], strict=True
        ):
            frame[np.hypot(columns - x - dx * time, rows - y - dy * time) < 6 + time / 2] = name
    return frames


def test_labels_move_and_are_never_mixed():
    frames = draw_labels(lambda time: (3, 40, 900))
    made = synthesize(frames[:5:2], [0, 2, 4], [3, 6], labels=True)
    assert set(np.unique(made)) == {0, 3, 40, 900}
    for frame, truth, least in zip(made, frames[[3, 6]], (0.85, 0.6), strict=True):
        assert ((frame == truth) & (truth > 0)).sum() > least * ((frame > 0) | (truth > 0)).sum()
    small = anytween.open(frames, size=40, labels=True).to_array()
    assert set(np.unique(small)) == {0, 3, 40, 900}


def test_an_object_has_one_label_though_each_frame_numbers_it_anew(monkeypatch):
    frames = draw_labels(lambda time: np.arange(1, 4) + 10 * time)
    assert set(np.unique(rebuild(frames, labels=True))) == {0, 21, 22, 23}
    monkeypatch.setattr(loading, "load_engine", lambda *_: Blender())
    with pytest.raises(ModelError, match="would mix labels"):
        rebuild(frames, labels=True)


@pytest.mark.parametrize("searched", [1, 2**24])
@pytest.mark.parametrize("number", [0, 5])
@pytest.mark.parametrize(("dtype", "low", "span"), [("i2", -32768, 1e3), ("f8", 1e20, 1e20)])
def test_a_flat_frame_is_no_fill_value(dtype, low, span, number, searched, monkeypatch):
    monkeypatch.setattr("anytween.media.values._SEARCHED_VALUES", max(searched, SPOTS[0].size))
    frames = (low + span * SPOTS.astype(float)).astype(dtype)
    frames[number] = low
    assert np.array_equal(anytween.open(frames).repair().to_array(), frames)


def test_two_fill_values_are_both_recognised():
    frames = SPOTS.copy()
    frames[1, :10], frames[5, :10] = -999, -9999
    assert rmse(anytween.open(frames).repair().to_array(), SPOTS) < 0.01


@pytest.mark.parametrize("empty", [np.nan, -np.inf])
def test_no_echo_is_no_hole_and_moves_with_the_rain(empty):
    frames = np.where(SPOTS > 0.1, 10 * np.log10(SPOTS.clip(0.1)), np.float32(empty))
    assert np.array_equal(anytween.open(frames).repair().to_array(), frames, equal_nan=True)
    made = synthesize(frames[[0, 2, 4]], [0, 2, 4], [3, 8])[:, 6:, 10:]
    for seen, true in zip(np.isfinite(made), np.isfinite(frames[[3, 8], 6:, 10:]), strict=True):
        assert (seen & true).sum() > 0.85 * (seen | true).sum()


def test_outages_in_every_frame_of_a_slope_are_still_holes():
    truth = SPOTS / 10 + np.add.outer(np.arange(48), np.arange(64)).astype("f4")
    frames = truth.copy()
    frames[::2, :20, :10], frames[1::2, :10, :20] = np.nan, np.nan
    assert np.isfinite(anytween.open(frames).repair().to_array()[:, 10:]).all()


def test_the_inflow_reaches_as_far_as_the_flow_that_a_mask_does_not_slow():
    missing = np.zeros((1, 8, 100), bool)
    missing[..., :20] = True
    flow = -np.interp(np.indices((8, 100))[1], [45, 55], [2, 30]), np.zeros((8, 100))
    assert np.array_equal(find_inflow(missing, flow)[0, 0], np.arange(100) < 50)
