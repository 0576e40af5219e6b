"""Evaluation of measurements: units, a range that holds still, intervals, CSI and CRPS."""

import numpy as np
import pytest

import anytween
from anytween import OptionError
from anytween.data.shots import list_footage
from anytween.data.splits import split_footage
from anytween.evaluation import physical
from anytween.options import ReadOptions
from tests.measured import draw_spots, make_rain

SPOTS = draw_spots(12, count=30)


def test_one_hot_pixel_does_not_move_psnr(engine):
    def score(frames, **options):
        result = anytween.evaluate(frames, tasks="2:1", metrics="psnr", **options)
        return result.tasks["2:1"].means["hold"]["psnr"]

    hot = SPOTS.copy()
    hot[2, 5, 5] = 40
    assert score(hot) == pytest.approx(score(SPOTS), abs=0.5)
    assert score(SPOTS, data_range="0,100") == pytest.approx(
        score(SPOTS, data_range=(0, 10)) + 20, abs=0.1
    )


def test_scores_are_in_the_unit_of_the_data_with_intervals_and_a_default_row(engine):
    rain = make_rain(12).rain * 1e-7
    rain.attrs["units"] = "m s-1"
    result = anytween.evaluate(rain, "digits", tasks="2:1", metrics="rmse,mae", thresholds=[2e-7])
    task = result.tasks["2:1"]
    assert list(task.means) == ["model", "default", "hold", "blend"]
    assert list(task.means["hold"]) == ["rmse", "mae", "csi@2e-07"]
    assert result.units == "m s-1" and "Errors are in m s-1." in result.footnotes()
    errors = [window.means["hold"]["rmse"] for window in task.windows]
    plain = np.sqrt(np.nanmean((rain.values[2::3] - rain.values[1::3]) ** 2, (1, 2)))
    assert errors == pytest.approx(plain, rel=0.15)  # less the pixels that no forecast has
    assert task.intervals["hold"]["rmse"] == pytest.approx(3.182 * np.std(errors, ddof=1) / 2, 1e-3)
    assert "±" in result.table()[1][3]
    assert task.means["model"]["csi@2e-07"] > task.means["hold"]["csi@2e-07"]


def test_the_metrics_agree_with_their_definitions():
    samples, truth = np.random.default_rng(0).random((5, 200)), np.linspace(0, 1, 200)
    apart = np.abs(samples[:, None] - samples).mean()
    assert physical.crps(samples, truth) == pytest.approx(
        np.abs(samples - truth).mean() - apart / 2
    )
    assert physical.csi(1, np.array([[1, 1, 0, 0]]), np.array([1, 0, 2, 0])) == [1 / 3]
    assert np.isnan(physical.csi(9, samples, truth)).all()
    assert physical.measure_interval([*[-1, 1] * 5, 0]) == pytest.approx(2.228 / 11**0.5, abs=0.002)


@pytest.mark.parametrize(
    "options", [{"metrics": "csi"}, {"thresholds": "a"}, {"data_range": "5,1"}]
)
def test_bad_options(engine, options):
    with pytest.raises(OptionError, match=r"thresholds|data_range"):
        anytween.evaluate(SPOTS, **options)


def test_no_window_or_training_shot_spans_a_missing_scan(engine):
    gappy = make_rain(12).drop_isel(time=4)
    gappy.assign(snow=gappy.rain).to_netcdf("in.nc")
    result = anytween.evaluate("in.nc", tasks="2:1", variable="rain")
    assert [window.first_frame for window in result.tasks["2:1"].windows] == [0, 4, 7]
    footage = list_footage([gappy.rain, SPOTS], ReadOptions())
    splits = split_footage(footage, lambda frame: frame.to_array(), 0, print, 1)
    lengths = [len(shot) for shot in (*splits.train, *splits.val) if np.isnan(shot).any()]
    assert 4 in lengths and max(lengths) <= 7
