"""Saving several samples of one clip."""

from pathlib import Path

import numpy as np
import pytest

import anytween
from anytween.cli import main
from anytween.engines import loading
from tests.jobs.fakes import Dreamer, ramp


@pytest.fixture(autouse=True)
def clip(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "load_engine", lambda *_: Dreamer())
    np.save("in.npy", ramp(range(6)))
    return anytween.open("in.npy")


def stacks(clip, samples, seed=0):
    results = clip.extend("1f", "1f", samples, seed=seed).save_all(overwrite=True)
    return np.stack([np.load(result.path) for result in results])


def names():
    return sorted(path.name for path in Path().iterdir() if path.name != "in.npy")


def test_samples_differ_only_in_the_new_frames_and_can_be_had_again(clip):
    three = stacks(clip, 3)
    assert names() == [f"in-extended-sample{n}.npy" for n in (1, 2, 3)]
    assert (three[:, 1:-1] == ramp(range(6))).all()
    assert np.array_equal(stacks(clip, 2), three[:2]) and np.array_equal(stacks(clip, 1), three[:1])
    offsets = np.concatenate([three, stacks(clip, 3, seed=1)])[:, [0, -1], 0, 0] - [-1, 6]
    assert len(np.unique(offsets.round(9))) == 12


def test_the_command_numbers_outputs_and_reports(capfd):
    with pytest.raises(SystemExit, match="0"):
        main(["extend", "in.npy", "--after=2f", "--samples=10", "-o", "out", "--report=r.csv"])
    numbers = [f"sample{n:02}" for n in range(1, 11)]
    assert names() == [f"out-{n}" for n in numbers] + [f"r-{n}.csv" for n in numbers]
    assert capfd.readouterr().out.count("8 frames, 2 of them new") == 10


def test_samples_last_through_a_chain(clip):
    chain = clip.extend("1f", samples=2).retime("2x")
    assert [result.frames for result in chain.save_all()] == [14, 14]
    with pytest.raises(anytween.OptionError, match="save_all"):
        chain.save()


def test_a_taken_name_is_refused_before_any_sample_is_written(clip):
    Path("out-sample2.npy").touch()
    with pytest.raises(anytween.OutputError, match="already exists"):
        clip.extend("1f", samples=2).save_all("out.npy")
    assert names() == ["out-sample2.npy"]
