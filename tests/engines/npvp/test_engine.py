import subprocess
import sys
import weakref
from unittest.mock import create_autospec

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import anytween
from anytween import ModelError
from anytween.engines.measurements.holes import inpaint
from anytween.engines.npvp.autoencoder import Autoencoder
from anytween.engines.npvp.engine import PredictionBlock, plan_blocks
from tests.analysis.footage import shot
from tests.engines.helpers import engine_for
from tests.engines.npvp.tiny import model

GREY = shot(4, size=(40, 24))[..., :1]
COLOUR = np.concatenate([GREY, GREY, 255 - GREY], 3)


def test_any_times_at_any_size_and_the_seed_decides_the_sample(tmp_path):
    folder, at = model(tmp_path), [30, -12.5, 1.25, 1.5, 11]
    first, again, other = (
        anytween.synthesize(GREY, [0, 1, 2, 20], at, folder, seed) for seed in (0, 0, 1)
    )
    assert first.shape == (5, 24, 40, 1) and first.dtype == np.uint8
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert len({frame.tobytes() for frame in first}) == len(at)


def test_a_deterministic_model_ignores_the_seed(tmp_path):
    folder = model(tmp_path, stochastic=False)
    assert np.array_equal(*(anytween.synthesize(GREY, range(4), [5], folder, n) for n in (0, 1)))


def test_measured_values_keep_their_units_and_their_mask(tmp_path):
    kelvin = 270 + GREY / 10.0
    kelvin[:, :3] = np.nan
    made = anytween.synthesize(kelvin, range(4), [4], model(tmp_path, low=270, span=25.5))
    painted = np.array([inpaint(frame[..., 0]) for frame in kelvin])[..., None]
    plain = anytween.synthesize(painted - 270, range(4), [4], model(tmp_path / "b", span=25.5))
    assert made.dtype == np.float64 and np.isnan(made[:, :3]).all()
    known = np.isfinite(made)  # a forecast lacks what comes in from outside
    assert known[:, 6:-3, 3:-3].all()
    np.testing.assert_allclose(made[known] - 270, plain[known], atol=0.2)


def test_masks_are_black_and_white(tmp_path):
    masks, folder = GREY > 128, model(tmp_path)
    made, plain = (anytween.synthesize(x, range(4), [4], folder) for x in (masks, masks * 1.0))
    assert made.dtype == bool and np.array_equal(made, plain > 0.5)


def test_the_past_waits_on_disk_and_comes_back_in_order(tmp_path, monkeypatch):
    engine, blocks, alive = engine_for(model(tmp_path), "cpu"), [], []

    def predict(planned, context, generator):
        alive.append(sum(block() is not None for block in blocks))
        block = np.array(planned.targets, np.float32).reshape(-1, 1, 1, 1)
        blocks.append(weakref.ref(block))
        return torch.from_numpy(block)

    monkeypatch.setattr(engine, "_predict_block", predict)
    made = anytween.synthesize(np.zeros((2, 1, 1)), [0, 1], range(-200, 0), tmp_path, device="cpu")
    assert made.ravel().tolist() == [*range(-200, 0)] and len(alive) > 20 and max(alive) <= 3


def test_very_many_targets_are_made_in_parts_with_one_event(tmp_path, monkeypatch):
    monkeypatch.setattr("anytween.engines.npvp.model.MAX_TARGETS_PER_PASS", 2)
    encode = create_autospec(Autoencoder.encode, side_effect=Autoencoder.encode)
    monkeypatch.setattr(Autoencoder, "encode", encode)
    frames, at = GREY[:, :16, :16], [0.2, 0.4, 0.6, 0.8]
    whole, part = (anytween.synthesize(frames, range(4), t, model(tmp_path)) for t in (at, at[2:]))
    assert np.array_equal(whole[2:], part) and encode.call_count == 2  # once for each request


def test_a_grey_model_takes_a_grey_video(tmp_path):
    np.save(tmp_path / "in.npy", GREY.repeat(3, 3))
    video = anytween.open(tmp_path / "in.npy").save(tmp_path / "in.mp4").path
    clip = anytween.open(video).extend("2f", model=model(tmp_path / "model"))
    made = np.load(clip.save(tmp_path / "out.npy").path)
    assert made.shape == (6, 24, 40, 3) and np.ptp(made[4:], axis=3).max() <= 1


@pytest.mark.parametrize(
    ("frames", "options", "at", "words"),
    [
        (GREY, {"size": (16, 16)}, 5, 'takes 16x16 frames; use `size="16x16"`'),
        (COLOUR, {}, 5, "takes grey frames, not colour"),
        (GREY.repeat(2, 3), {"channels": 3}, 5, "not 2-channel"),
        (GREY * 1.0, {}, 5, "far outside the range"),
        (GREY.astype(int), {}, 5, "far outside the range"),
        (COLOUR / 1e5, {}, 5, "not colour"),
        (np.where(GREY > 128, np.nan, COLOUR / 255), {}, 5, "not colour"),
        (GREY, {}, 1e9, "reaches at most"),
    ],
)
def test_what_a_model_cannot_answer(tmp_path, frames, options, at, words):
    with pytest.raises(ModelError, match=words):
        anytween.synthesize(frames, range(4), [at], model(tmp_path, **options))


def test_a_file_that_is_no_checkpoint(tmp_path):
    (tmp_path / "notes.txt").write_text("not weights")
    with pytest.raises(ModelError, match="nor an NPVP checkpoint"):
        anytween.synthesize(GREY, range(4), [5], tmp_path / "notes.txt")


def test_running_a_model_does_not_import_torchs_compiler():
    program = (
        "import sys, numpy, anytween;"
        "anytween.synthesize(numpy.zeros((2, 64, 64)), [0, 1], [2], 'digits', device='cpu');"
        "print('torch._dynamo' in sys.modules, 'sympy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False False\n"


time_lists = st.lists(
    st.integers(-400, 400).map(lambda n: n / 10), min_size=1, max_size=12, unique=True
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(time_lists, time_lists, st.integers(2, 19), st.integers(1, 10))
def test_every_target_is_made_from_what_is_known_within_the_span(times, at, span, history):
    times, at = sorted(times), [time for time in at if time not in times] or [50.0]
    made, last = set(), set()
    for block in plan_blocks(times, at, span, history):
        assert block.context and block.targets and set(block.context) <= {*times, *last}
        assert np.ptp(block.context + block.targets) <= span + 1e-5
        assert not set(block.targets) & set(times)
        made, last = made | set(block.targets), {*block.context, *block.targets}
    assert made >= set(at)


def test_kth_10_to_20_is_two_blocks_of_ten():
    tens = [list(range(n, n + 10)) for n in (0, 10, 20)]
    blocks = list(plan_blocks(tens[0], tens[1] + tens[2], 19, 10))
    assert blocks == [PredictionBlock(tens[0], tens[1]), PredictionBlock(tens[1], tens[2])]


def test_a_request_that_fits_is_one_block():
    assert list(plan_blocks([1, 4], [6, 0, 2.5], 9, 2)) == [PredictionBlock([1, 4], [0, 2.5, 6])]
