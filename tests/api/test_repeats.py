"""The choice of which repeats to replace, from the library and the command line."""

import numpy as np
import pytest
from PIL import Image

import anytween
from anytween.cli import main
from anytween.engines import loading
from tests.analysis.footage import shot
from tests.jobs.fakes import Blender

STALLED = shot(9)[[0, 1, 2, 3, 3, 5, 6, 7, 8]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "load_engine", lambda *_: Blender())
    np.save("in.npy", STALLED)


@pytest.mark.parametrize("job", ["repair", "retime --fps 1x"])
@pytest.mark.parametrize(("option", "changed"), [("", []), ("--repeats smooth", [4])])
def test_a_stack_keeps_its_repeats_unless_asked(job, option, changed):
    with pytest.raises(SystemExit, match="0"):
        main(f"{job} in.npy -o out.npy {option}".split())
    assert np.flatnonzero((np.load("out.npy") != STALLED).any((1, 2, 3))).tolist() == changed


@pytest.mark.parametrize("value", ["Smooth", "", None, True, ["keep"]])
def test_a_bad_choice_is_refused_at_the_call(value):
    clip = anytween.open("in.npy")
    with pytest.raises(anytween.OptionError, match="auto, smooth or keep"):
        clip.retime("2x", repeats=value)
    with pytest.raises(anytween.OptionError, match="auto, smooth or keep"):
        clip.repair(repeats=value)


def test_only_a_choice_other_than_the_default_changes_a_batch_s_settings():
    clip = anytween.open("in.npy")
    assert clip.repair(repeats="auto").settings[-1] is None
    assert repr(clip.retime("2x").settings[-1]) == (
        "(Rate(value=Fraction(2, 1), relative=True), Fraction(1, 1))"
    )
    choices = ("auto", "smooth", "keep")
    assert len({repr(clip.repair(repeats=choice).settings) for choice in choices}) == 3
    assert len({repr(clip.retime(60, repeats=choice).settings) for choice in choices}) == 3


@pytest.mark.parametrize("name", ["in.gif", "in.png", "in.webp"])
def test_the_delays_of_an_animation_are_not_dropped_frames(name):
    first, *rest = map(Image.fromarray, shot(9))
    delays = [40, 40, 80, 40, 40, 400, 40, 40, 40]
    first.save(name, save_all=True, append_images=rest, duration=delays, lossless=True)
    assert anytween.open(name).inspect()["dropped"] == []
    result = anytween.open(name).repair().save("out.gif")
    assert result.made == 0 and "No frame needed repair." in result.notes
