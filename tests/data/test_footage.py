import cv2
import numpy as np
import pytest

from anytween.data import footage
from anytween.data.takes import draw_take
from anytween.errors import InputError
from tests.analysis.footage import shot


def load(path, notes=None):
    return footage.load_runs(
        [path], np.random.default_rng(0), ([] if notes is None else notes).append
    )


def test_runs_stop_at_cuts_and_gaps_and_other_files_are_skipped(tmp_path):
    np.save(tmp_path / "cut.npy", [*shot(5), *shot(6, seed=1)])
    (tmp_path / "notes.txt").write_text("filmed on a Tuesday")
    (tmp_path / "images").mkdir()
    for number, picture in enumerate(shot(8)):
        if number != 3:
            cv2.imwrite(str(tmp_path / "images" / f"{number}.png"), picture)
    runs = load(tmp_path, notes := [])
    assert [len(run) for run in runs] == [5, 6, 3, 4]
    assert "notes.txt" in notes[-1]


def test_measured_values_fill_the_range(tmp_path):
    np.save(tmp_path / "in.npy", shot(4)[..., 0] * 1e-3 + 280)
    [run] = load(tmp_path / "in.npy")
    assert run.dtype == np.uint8 and run.min() < 10 and run.max() > 245


def test_long_footage_is_sampled_to_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(footage, "LONGEST", 3)
    monkeypatch.setattr(footage, "MEMORY", 2 * 3 * 160 * 96)
    np.save(tmp_path / "in.npy", shot(18))
    assert len(load(tmp_path / "in.npy")) == 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(16, 16), (49, 17)])
def test_the_smallest_footage_makes_takes(tmp_path, size):
    np.save(tmp_path / "in.npy", shot(3, speed=1, size=size))
    runs, rng = load(tmp_path / "in.npy"), np.random.default_rng(0)
    assert {draw_take(runs, rng, 5, 192).frame(2).shape for _ in range(12)} == {(192, 192)}


@pytest.mark.parametrize(
    ("pictures", "words"), [(shot(2), "no shot of 3 frames"), (shot(4, size=(40, 8)), "16 pixels")]
)
def test_too_little_footage(tmp_path, pictures, words):
    np.save(tmp_path / "in.npy", pictures)
    with pytest.raises(InputError, match=words):
        load(tmp_path / "in.npy")
