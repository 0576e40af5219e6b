import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import anytween
from anytween import ModelError
from anytween.engines.loading import load_guide
from anytween.engines.normalization import ValueScale
from anytween.engines.npvp.config import ContextLayout
from anytween.engines.npvp.guided.alignment import TrackedContext
from anytween.engines.npvp.guided.config import GuidedArchitecture, GuidedConfig
from anytween.engines.npvp.guided.examples import SCENE_TARGETS, draw_split
from anytween.engines.npvp.guided.splatting import blur, blur_finely, fill_holes, splat
from tests.engines.npvp.tiny import guided_model


def make_config(context=2, history=3, reach=4):
    return GuidedConfig(GuidedArchitecture(), ValueScale([0], [1]), 0.3, context, history, reach)


def clouds(times, size=(75, 52), speed=(2, 1)):
    """A smooth texture that drifts, as (T, H, W)."""
    noise = cv2.GaussianBlur(np.random.default_rng(0).random((256, 256), np.float32), (0, 0), 2.5)
    noise = (noise - noise.min()) / np.ptp(noise)
    shifts = (np.float32([[1, 0, speed[0] * t - 90], [0, 1, speed[1] * t - 90]]) for t in times)
    return np.array([cv2.warpAffine(noise, shift, size) for shift in shifts])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return guided_model(tmp_path_factory.mktemp("guided"))


@pytest.mark.parametrize("channels", [1, 3])
def test_an_untrained_model_makes_what_the_default_makes(tmp_path, channels):
    frames, times, at = clouds([0, 1, 4, 5]), [0, 1, 4, 5], [-2, 2.5, 6, 8.5]
    frames = np.stack([frames] * 3, -1) * [1, 0.5, 0.2] if channels == 3 else frames
    fresh = guided_model(tmp_path, channels, trained=False, export=False)
    made, default = (anytween.synthesize(frames, times, at, name) for name in (fresh, "default"))
    np.testing.assert_allclose(made, default, atol=1e-4)


def test_the_context_is_aligned_with_each_anchor_and_followed_to_the_target():
    times = [0, 1, 2, 4, 5]
    arrays = [*clouds(times, (96, 96))[..., None]]
    tracked = TrackedContext.from_arrays(load_guide(), make_config(), arrays, times, [2, 3])
    aligned, middle = tracked.align(), (..., slice(24, -24), slice(24, -24))
    assert aligned.offsets.tolist() == [[0, -1, -2, 2, 3], [0, -2, -3, -4, 1]]
    assert abs(aligned.frames - aligned.frames[:, :1])[middle].mean() < 0.005
    assert abs(np.median(aligned.velocities, (-1, -2)) - [2, 1]).max() < 0.1
    target = tracked.follow(2.5)
    np.testing.assert_allclose(np.median(target.flows, (-1, -2)), [[1, 0.5], [-3, -1.5]], atol=0.1)
    assert target.timing.tolist() == [[0.5, 0.25], [-1.5, 0.75]]


def test_a_frame_is_the_same_whichever_others_are_asked_for(model):
    """In one block or beyond it, in the past, and in a gap that takes several blocks."""
    times = [0, 1, 2, 13, 14]
    frames, at = clouds(times), [-6.5, -1, 0.5, 3, 7.25, 12, 15, 18, 18.5, 23]
    together = anytween.synthesize(frames, times, at, model, seed=3)
    for time, frame in zip(at, together, strict=True):
        assert np.array_equal(anytween.synthesize(frames, times, [time], model, seed=3)[0], frame)


def test_a_sample_is_continuous_in_time_and_across_blocks_and_another_seed_differs(model):
    frames, at = clouds(range(3)), [2.01, 5.99, 6, 6.01]  # the first block ends at 6
    one, other = (anytween.synthesize(frames, range(3), at, model, seed) for seed in (0, 1))
    apart = abs(one[2] - other[2]).mean()
    assert apart > 0.02
    for before, after in (frames[-1], one[0]), one[1:3], one[2:]:
        assert abs(before - after).mean() < apart / 10


@pytest.mark.parametrize(
    ("size", "times"), [((75, 52), [0, 1, 3]), ((9, 5), [0, 3]), ((16, 130), [0])]
)
def test_the_export_agrees_with_torch_at_any_size_and_context(model, tmp_path, size, times):
    shutil.copytree(model, tmp_path / "torch", ignore=shutil.ignore_patterns("*.onnx"))
    frames, at = clouds(times, size), [-1, 2, 5]
    exported, eager = (
        anytween.synthesize(frames, times, at, one) for one in (model, tmp_path / "torch")
    )
    assert exported.shape == (3, *size[::-1]) and np.isfinite(exported).all()
    np.testing.assert_allclose(exported, eager, atol=2e-3)


def test_missing_values_stay_missing_and_spread_as_far_as_the_flow_takes_them(tmp_path):
    model = guided_model(tmp_path, trained=False, export=False)  # whose flow is the true one
    frames = clouds(range(3), (96, 64), speed=(4, 0))
    assert np.isfinite(anytween.synthesize(frames, range(3), [6], model)).all()
    frames[:, :, 88:] = np.nan
    between, ahead = anytween.synthesize(frames, range(3), [1.5, 6], model)
    assert np.isnan(between[:, 88:]).all() and np.isfinite(between[:, :88]).all()
    assert np.isnan(ahead[:, 88:]).all() and np.isnan(ahead[:, :11]).all()  # 16 have come in
    assert np.isfinite(ahead[4:-4, 18:80]).all()


@pytest.mark.parametrize("value", [0, 0.5])
def test_nothing_grows_in_a_blank_clip(model, value):
    made = anytween.synthesize(np.full((3, 24, 24), value, np.float32), range(3), [9], model)
    assert (made == value).all()


@pytest.mark.parametrize("damage", [{"knee": 0}, {"reach": 0}, {"knee": "x"}, {"dimensions": 3}])
def test_a_damaged_configuration_is_refused(model, tmp_path, damage):
    path = shutil.copytree(model, tmp_path / "copy") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(ModelError, match="damaged"):
        anytween.synthesize(clouds(range(2)), range(2), [3], path.parent)


def test_splatting_moves_pixels_puts_the_heavier_in_front_and_fills_holes():
    values, weight = torch.full((1, 1, 8, 16), 0.25), torch.ones(1, 1, 8, 16)
    flow = torch.zeros(1, 2, 8, 16)
    values[..., 2, 3], weight[..., 2, 3], flow[0, :, 2, 3] = 1, 99, torch.tensor([9.0, 4.0])
    made = fill_holes(splat(values, weight, flow))[0][0, 0]
    assert made[6, 12] == pytest.approx(0.9925) and made[2, 3] == pytest.approx(0.25, abs=0.01)
    assert splat(values, weight, flow + 1e6).abs().sum() == 0


@pytest.mark.parametrize("smooth", [blur, blur_finely])
def test_smoothed_noise_keeps_its_variance(smooth):
    white = torch.randn(200, 32, 32, generator=torch.Generator().manual_seed(0))
    noise = smooth(white, 1.5, keep_variance=True)[:, 4:-4, 4:-4]
    assert noise.std() == pytest.approx(1, abs=0.03) and noise.diff().std() < 0.5


@given(
    st.integers(0, 999),
    st.integers(3, 70),
    st.integers(1, 6),
    st.integers(2, 20),
    st.booleans(),
    st.integers(1, 3),
)
def test_a_split_has_all_its_targets_in_one_gap_or_beyond_one_end(
    seed, length, most, reach, is_gap, stride
):
    config = make_config(most, max(2, most), reach)
    split = draw_split(np.random.default_rng(seed), length, config, None, is_gap, stride)
    assert len(split.targets) == SCENE_TARGETS and not {*split.targets} & {*split.context}
    assert 0 <= min(split.context + split.targets) <= max(split.context + split.targets) < length
    (place,) = {*np.searchsorted(split.context, split.targets)}
    assert (0 < place < len(split.context)) == is_gap
    assert len(split.context) <= max(config.history, 2 * config.context)
    assert np.abs(np.subtract.outer(split.targets, split.context)).min(1).max() <= reach * stride


def test_a_task_fixes_the_split():
    split = draw_split(np.random.default_rng(0), 7, make_config(), ContextLayout(2, 3, 2), True, 1)
    assert split.context == [0, 1, 5, 6] and {*split.targets} <= {2, 3, 4}


def test_a_forecast_goes_on_after_all_that_was_seen_has_left_the_frame(model):
    frames = clouds(range(3), (32, 32), speed=(5, 0))
    frames[:, :4] = np.nan
    assert np.isnan(anytween.synthesize(frames, range(3), [60], model)).mean() > 0.5
