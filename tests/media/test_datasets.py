"""NetCDF and Zarr, in and out, as their users save them."""

import os
import tracemalloc
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

import anytween
from anytween import AnytweenError, InputError, OutputError, hub
from anytween.cli import main
from tests.measured import MINUTE, START, draw_spots, make_rain, rmse

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
RAIN = make_rain()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mend(path, output="out.nc", **options):
    anytween.open(path, **options).repair().save(output)
    return xr.load_dataset(output)


@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
@pytest.mark.parametrize("name", ["in.nc", "in.zarr"])
def test_a_missing_scan_is_filled_and_all_else_is_kept(name, output):
    gappy = RAIN.drop_isel(time=3)
    gappy.to_netcdf(name) if name == "in.nc" else gappy.to_zarr(name)
    made, given = mend(name, output), xr.load_dataset(name)
    assert made.attrs.pop("history") == "Measured\nFrames made by anytween"
    del given.attrs["history"]
    xr.testing.assert_identical(made.drop_isel(time=3), given)
    xr.testing.assert_equal(made.drop_vars("rain"), RAIN.drop_vars("rain"))
    assert rmse(made.rain[3], RAIN.rain[3].values) < 0.15
    assert (made.rain[3].isnull() == RAIN.rain[3].isnull()).all()
    kept = {key: made.rain.encoding[key] for key in ("dtype", "scale_factor", "_FillValue")}
    assert kept == RAIN.rain.encoding
    assert (made.time.encoding["units"], made.time.encoding["dtype"]) == (
        given.time.encoding["units"],
        "int32",
    )


def test_new_times_lie_on_the_clock_and_no_copy_is_dated_later():
    RAIN.isel(time=slice(3)).to_netcdf("in.nc")
    clip = anytween.open("in.nc").retime("2x").extend(before="5min")
    assert clip.save().path == Path("in-2x-extended.nc")
    expected = START + np.timedelta64(150, "s") * np.arange(-2, 5)
    assert (xr.load_dataset("in-2x-extended.nc").time == expected).all()
    assert (clip.to_array().time == expected).all()


def test_a_long_outage_has_no_data_and_a_dry_scan_is_no_cut():
    rain = RAIN.rain.copy()
    rain[1] *= 0
    minutes = [0, 5, 10, 15, 115, 120]
    made = (
        anytween.open(rain.assign_coords(time=START + MINUTE * np.array(minutes)))
        .retime("2x")
        .to_array()
    )
    assert np.array_equal(made.isnull().all(["y", "x"]).values.nonzero()[0], range(7, 46))
    assert float(made[1].sum()) == pytest.approx(float(rain[0].sum()) / 2, rel=0.01)


def test_a_valid_range_means_the_same_once_xarray_has_unpacked_the_values():
    stored = np.rint(100 * draw_spots(3)).astype("i2")
    attrs = {"scale_factor": 0.5, "add_offset": -32, "valid_range": np.int16([0, 90])}
    xr.DataArray(stored, dims=("time", "y", "x"), name="dbz", attrs=attrs).to_netcdf("in.nc")
    for given in "in.nc", xr.load_dataarray("in.nc"):
        assert np.array_equal(anytween.open(given).to_array().isnull(), stored > 90)


def test_a_time_coordinate_with_a_zone_comes_out_in_utc():
    time = RAIN.indexes["time"].tz_localize("UTC").tz_convert("Europe/Paris")
    made = anytween.open(RAIN.rain.assign_coords(time=time)).to_array()
    assert np.array_equal(made.time, RAIN.time)


def as_360_days(dataset):
    time = xr.date_range("2000-02-28", periods=6, calendar="360_day", use_cftime=True)
    return dataset.drop_vars("time_bnds").assign_coords(time=time)


VARIANTS = {
    "time last": lambda d: d.transpose("x", "y", "time", "nv"),
    "newest first": lambda d: d.isel(time=slice(None, None, -1)),
    "a level and a member": lambda d: d.assign(rain=d.rain.expand_dims(["z", "member"], (1, 4))),
    "other names": lambda d: d.rename(time="obs", y="j", x="i"),
    "time beside its dimension": lambda d: d.rename_dims(time="scan").reset_index("time"),
    "another calendar": as_360_days,
    "numbers": lambda d: d.drop_vars("time_bnds").assign_coords(time=np.arange(6) / 10),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_any_layout_gives_the_same_frames(variant):
    whole = VARIANTS[variant](RAIN)
    whole.rain.encoding = RAIN.rain.encoding
    (dim,) = (name for name in whole.rain.dims if whole.sizes[name] == 6)
    whole.drop_isel({dim: 2 if variant == "newest first" else 3}).to_netcdf("in.nc")
    RAIN.drop_isel(time=3).to_netcdf("clean.nc")
    made, time = mend("in.nc"), "obs" if dim == "obs" else "time"
    assert made.rain.dims == whole.rain.dims
    assert sorted(made[time].values) == sorted(whole[time].values)
    values = made.rain.squeeze().transpose(
        dim, *sorted(set(made.rain.squeeze().dims) - {dim})[::-1]
    )
    np.testing.assert_array_equal(values, mend("clean.nc", "expected.nc").rain)


@pytest.mark.parametrize(
    ("dtype", "hole", "attrs"),
    [
        ("f4", -9999, {"missing_value": np.float32(-9999)}),
        ("f4", netCDF4.default_fillvals["f4"], {}),
        ("i2", 30_000, {"valid_range": np.int16([0, 1000])}),
        ("i2", -2, {"_FillValue": np.int16(-1), "missing_value": np.int16(-2)}),
        ("i1", -1, {"_Unsigned": "true", "_FillValue": np.int8(-1), "add_offset": -32.0}),
    ],
)
@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_every_way_to_mark_no_data(dtype, hole, attrs, kind):
    truth = np.rint(200 * draw_spots(5).clip(0, 1))
    stored = truth.astype("u1").astype(dtype)
    stored[:, :6] = hole
    with netCDF4.Dataset("in.nc", "w", format=kind) as file:
        for name, length in zip("tyx", (3, 48, 64), strict=True):
            file.createDimension(name, length)
        variable = file.createVariable("v", dtype, tuple("tyx"), fill_value=attrs.get("_FillValue"))
        variable.set_auto_maskandscale(False)
        variable.setncatts({key: value for key, value in attrs.items() if key != "_FillValue"})
        variable[:] = stored[::2]
    anytween.open("in.nc").retime("2x").save("out.nc")
    with netCDF4.Dataset("out.nc") as file:
        made = file["v"][1] - attrs.get("add_offset", 0)
        file.set_auto_maskandscale(False)
        assert np.array_equal(file["v"][::2], stored[::2]) and file["v"].dtype == dtype
    assert made.mask[:6].all() and not made.mask[6:].any() and rmse(made[6:], truth[1, 6:]) < 5


@pytest.mark.parametrize("is_scalar", [False, True])
def test_a_file_for_each_scan_with_its_own_units_and_packing(is_scalar):
    Path("scans").mkdir()
    for name, index in zip("edcba", (0, 1, 2, 4, 5), strict=True):
        scan = RAIN.isel(time=index if is_scalar else [index]).copy()
        scan.time.encoding = {"units": f"seconds since 2024-05-01 12:{5 * index:02}"}
        scan.rain.encoding = RAIN.rain.encoding | {"scale_factor": 0.01 / (1 + is_scalar * index)}
        scan.to_netcdf(f"scans/{name}.nc")
    made = xr.load_dataset(anytween.open("scans").repair().save().path)
    assert (made.time == RAIN.time).all() and (made.time_bnds == RAIN.time_bnds).all()
    assert rmse(made.rain, RAIN.rain.values) < 0.07
    with pytest.raises(OutputError, match="would become a scan"):
        anytween.open("scans").save("scans/all.nc")
    RAIN.isel(time=[3]).assign_coords(x=RAIN.x + 1).to_netcdf("scans/moved.nc")
    with pytest.raises(InputError, match=r"moved\.nc differs from a\.nc in its grid"):
        anytween.open("scans")


def test_one_of_several_variables_is_chosen_in_a_batch_too(capsys):
    RAIN.assign(snow=RAIN.rain / 2).to_netcdf("in.nc")
    for options, status in ("", 1), ("--variable hail", 1), ("--variable snow --batch", 0):
        with pytest.raises(SystemExit) as stop:
            main(f"extend in.nc --after 5min {options}".split())
        assert stop.value.code == status
    said = capsys.readouterr().err
    assert said.count("give --variable one of: rain, snow") == 2 and "that changes: rain" in said
    assert "rain" not in (made := xr.load_dataset("in-extended.nc")) and len(made.snow) == 7
    (again,) = anytween.batch(["in.nc"], lambda clip: clip.extend("5min"), variable="rain")
    assert not again.skipped and "rain" in xr.load_dataset("in-extended.nc")


def test_a_new_size_moves_the_coordinates():
    RAIN.to_netcdf("in.nc")
    assert "lat" in anytween.open("in.nc", size=32).save("out.nc").notes[0]
    made = xr.load_dataset("out.nc")
    assert (made.x == 1 + 2 * np.arange(32)).all() and (made.y == 47 - 2 * np.arange(24)).all()


def test_other_formats_get_the_physical_values_or_a_picture_of_them():
    RAIN.to_netcdf("in.nc")
    assert "Coordinates" in anytween.open("in.nc").save("out.npy").notes[0]
    np.testing.assert_allclose(np.load("out.npy"), RAIN.rain, atol=0.0101)
    assert "stretched from black to white" in anytween.open("in.nc").save("out.mp4").notes[-1]
    anytween.open("out.npy", times=RAIN.time).save("back.nc")
    assert (xr.load_dataarray("back.nc").time == RAIN.time).all()


def test_only_our_own_store_is_replaced():
    RAIN.to_zarr("in.zarr")
    RAIN.to_zarr("theirs.zarr")
    clip = anytween.open("in.zarr")
    assert clip.save().path == clip.save(overwrite=True).path == Path("in-copy.zarr")
    for name, words in ("theirs.zarr", "not part of an earlier"), ("in.zarr/a.nc", "inside"):
        with pytest.raises(OutputError, match=words):
            clip.save(name, overwrite=True)
    ours = xr.load_dataset("in-copy.zarr")
    ours.to_zarr("derived.zarr")
    ours.rename(rain="snow")[["snow"]].to_zarr("in-copy.zarr", mode="a")
    for name in "derived.zarr", "in-copy.zarr":
        with pytest.raises(OutputError, match="not part of an earlier"):
            clip.save(name, overwrite=True)


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_bad_files_get_one_line(kind, monkeypatch):
    RAIN.isel(time=[0, 1, 1]).to_netcdf("twice.nc", format=kind)
    with pytest.raises(
        InputError, match=r"two frames of twice\.nc have the time 2024-05-01T12:05:00;"
    ):
        anytween.open("twice.nc")
    RAIN.to_netcdf("in.nc", format=kind)
    os.truncate("in.nc", Path("in.nc").stat().st_size * 3 // 4)
    with pytest.raises(InputError, match="truncated"):
        anytween.open("in.nc").save("out.nc")
    monkeypatch.setattr(hub, "find_spec", lambda _: None)
    with pytest.raises(AnytweenError, match=r'pip install "\.\[science\]".* MB'):
        anytween.open("twice.nc")


@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
def test_memory_does_not_grow_with_the_length(output):
    peaks = []
    for count in 4, 10, 50:  # the first warms up
        stack = np.ones((count, 200, 200), "f4")
        xr.DataArray(stack, {"time": range(count)}, ("time", "y", "x")).to_netcdf("in.nc")
        tracemalloc.start()
        anytween.open("in.nc").save(output, overwrite=True)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < stack.nbytes / 10


def test_a_data_array_comes_back_as_one():
    given = RAIN.rain.drop_isel(time=3).copy()
    del given.time.attrs["bounds"]  # which a DataArray cannot hold
    made = anytween.open(given).repair().to_array()
    xr.testing.assert_identical(made.drop_isel(time=3), given)
    assert made.time[3] == START + 15 * MINUTE
    anytween.open(given).save("out.nc")
    assert xr.load_dataarray("out.nc").encoding["scale_factor"] == 0.01
    asked = anytween.synthesize(given[::-1], given.time[::-1], RAIN.time[[3, 0]])
    xr.testing.assert_allclose(asked, made[[3, 0]], atol=1e-4)
    assert [frame.time.values for frame in anytween.open(given)] == list(given.time.values)


@pytest.mark.parametrize("factor", [100, 0.001, -1])
def test_values_that_have_left_their_packing_are_saved_as_they_are(factor):
    RAIN.to_netcdf("in.nc")
    rain = xr.load_dataset("in.nc").rain
    rain.values *= factor
    anytween.open(rain).save("out.nc")
    np.testing.assert_array_equal(xr.load_dataarray("out.nc"), rain)


def test_a_valid_range_does_not_outlive_a_change_of_units():
    RAIN.assign(rain=RAIN.rain.assign_attrs(valid_max=np.int16(3000))).to_netcdf("in.nc")
    rain = xr.load_dataset("in.nc").rain
    scaled = (1000 * rain).assign_attrs(rain.attrs)
    anytween.open(scaled).save("out.nc")
    with netCDF4.Dataset("out.nc") as file:
        np.testing.assert_array_equal(file["rain"][:].filled(np.nan), scaled)
    assert scaled.attrs["valid_max"] == 3000


@pytest.mark.parametrize("dtype", ["f4", "i2", "u2", "i4", "u4"])
def test_a_scan_that_was_never_written_is_missing(dtype):
    truth = np.rint(200 * draw_spots(5))
    with netCDF4.Dataset("in.nc", "w") as file:
        for name, length in zip("tyx", truth.shape, strict=True):
            file.createDimension(name, length)
        file.createVariable("v", dtype, tuple("tyx"))[[0, 1, 3, 4]] = truth[[0, 1, 3, 4]]
    assert rmse(mend("in.nc").v, truth) < 2


def test_filling_a_hole_keeps_the_flags_elsewhere_in_that_scan():
    stored = np.rint(100 * draw_spots(5)).astype("i2")
    stored[:, :4], stored[:, -4:], stored[2, 20:30] = -2, -3, -1
    attrs = {"_FillValue": np.int16(-1), "valid_min": np.int16(0)}
    xr.DataArray(stored, dims=("time", "y", "x"), name="v", attrs=attrs).to_netcdf("in.nc")
    mend("in.nc")
    made = xr.load_dataarray("out.nc", decode_cf=False).values
    assert np.array_equal(made != stored, stored == -1)


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize(("period", "share"), [("MS", 0), ("MS", 0.5), ("MS", 1), ("YS", 0)])
def test_months_and_years_step_by_the_calendar(period, share, calendar):
    edges = xr.date_range("2020-01-01", periods=7, freq=period, calendar=calendar).values
    time = edges[:-1] + np.diff(edges) * share
    whole = RAIN.assign_coords(time=("time", time, RAIN.time.attrs))
    whole["time_bnds"] = ("time", "nv"), np.stack([edges[:-1], edges[1:]], 1)
    whole.time.encoding = {"units": "days since 1950-01-01", "dtype": "f8"}
    whole.isel(time=[0, 1, 3, 4]).to_netcdf("in.nc")
    anytween.open("in.nc").repair().extend("1f").save("out.nc")
    xr.testing.assert_equal(xr.load_dataset("out.nc").time_bnds, whole.time_bnds)


def test_thirty_days_are_no_month():
    time = START + np.timedelta64(30, "D") * np.arange(6)
    made = anytween.open(RAIN.rain.assign_coords(time=time)[:4]).extend("2f").to_array()
    assert np.array_equal(made.time, time)


def test_whole_hours_become_minutes_rather_than_inexact():
    hourly = RAIN.rain[:2].assign_coords(time=START + 60 * MINUTE * np.arange(2))
    hourly.to_netcdf("in.nc", encoding={"time": {"units": "hours since 1900-01-01", "dtype": "i4"}})
    anytween.open("in.nc").retime("3x").save("out.nc")
    assert np.array_equal(xr.load_dataset("out.nc").time, START + 20 * MINUTE * np.arange(4))


def test_a_forecast_keeps_its_lead_time_beside_its_valid_time():
    rain = RAIN.rain.rename(time="step").assign_coords(step=RAIN.time.values - START)
    rain = rain.assign_coords(valid_time=START + rain.step)
    rain[[0, 1, 3, 4]].to_netcdf("in.nc")
    anytween.open("in.nc").repair().extend("5min").save("out.nc")
    unnamed = anytween.open(rain[[0, 1, 3, 4]].rename(None)).repair().extend("5min").to_array()
    assert unnamed.name is None
    for made in xr.load_dataset("out.nc", decode_timedelta=True), unnamed:
        xr.testing.assert_equal(made.step, rain.step)


def test_a_projection_that_xarray_has_decoded_is_kept():
    RAIN.to_netcdf("in.nc")
    clip = anytween.open(xr.load_dataset("in.nc", decode_coords="all").rain)
    assert clip.to_array().encoding["grid_mapping"] == "crs"
    assert xr.load_dataset(clip.save("out.nc").path).rain.attrs["grid_mapping"] == "crs"
