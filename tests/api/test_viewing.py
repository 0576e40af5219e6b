import numpy as np
import pytest
import xarray as xr

import anytween
from anytween.api.viewing import save_for_viewer
from tests.studio.footage import clip, pictures


def describe(job, path):
    """A job's kinds of frame by their first letters, and the input's frame that each shows."""
    ((_, shown),) = save_for_viewer(job, path)
    places = [[None if t is None else round(25 * t, 2) for t in each] for each in shown.origins]
    return "".join(kind[0] for kind in shown.kinds), *places


@pytest.fixture
def video(tmp_path):
    return anytween.open(clip(tmp_path / "a.mp4", pictures(6)))


def test_a_slowed_part_points_into_the_whole_input(video, tmp_path):
    job = video.trim("2f", "4f").retime(slow=2)
    assert describe(job, tmp_path / "b.mp4") == ("rmrm", [2, 2.5, 3, 3.5])


def test_frames_before_an_input_and_between_two_have_no_origin(video, tmp_path):
    extended = video.trim(end="3f").extend("1f", "2f")
    assert describe(extended, tmp_path / "b.mp4") == ("mmrrrm", [None, None, 0, 1, 2, None])
    kinds, first, second = describe(anytween.bridge(video, video, "2f"), tmp_path / "c.mp4")
    assert (kinds, first, second) == (
        "r" * 6 + "mm" + "r" * 6,
        [*range(6), *[None] * 8],
        [*[None] * 8, *range(6)],
    )


def test_a_gif_is_described_by_the_frames_that_it_keeps(video, tmp_path):
    kinds, places = describe(video.retime(100), tmp_path / "b.gif")
    assert len(kinds) == anytween.open(tmp_path / "b.gif").inspect()["frames"] == 12
    assert places == pytest.approx(np.arange(12) / 2, abs=0.25)


@pytest.mark.parametrize("name", ["b.nc", "b.gif"])
def test_a_dataset_keeps_its_own_uneven_times(tmp_path, name):
    minutes = np.array([0, 5, 10, 20, 25]) * np.timedelta64(1, "m")
    times = np.datetime64("2024-01-01T00:00", "ns") + minutes
    rain = xr.DataArray(pictures(5)[..., 1] / 10, {"time": times}, ("time", "y", "x"), "rain")
    rain.to_netcdf(tmp_path / "a.nc")
    job = anytween.open(tmp_path / "a.nc").extend("1f")
    ((_, shown),) = save_for_viewer(job, tmp_path / name)
    assert shown.origins == [[0, 300, 600, 1200, 1500, 1800]]
