"""The footage model, on clips whose motion is known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anytween
from anytween.conversion import convert
from anytween.engines.diffusion.footage import bank
from anytween.engines.diffusion.footage.fades import Playback, weigh_playbacks
from anytween.errors import ModelError
from anytween.frame import Frame, PixelFormat
from anytween.options import SAMPLER_NAMES
from anytween.stabilize import CameraTracker, to_pixel_affine
from tests.engines.diffusion.scenes import HEIGHT, WIDTH, shake, steps, stream, walker
from tests.engines.helpers import engine_for
from tests.jobs.fakes import quick

WATER, BANK = np.s_[..., WIDTH // 2 + 4 :], np.s_[..., 4 : WIDTH // 2 - 12]
CLIP = stream(24)


@pytest.fixture(autouse=True)
def few_cells(monkeypatch):
    monkeypatch.setattr(bank, "CELLS", 24)


def extend(frames, count, **options):
    times = np.arange(len(frames))
    return anytween.synthesize(frames, times, len(frames) + np.arange(count), "footage", **options)


def close(first, count, second, **options):
    times = [*range(-len(first), 0), *range(count, count + len(second))]
    return anytween.synthesize([*first, *second], times, range(count), "footage", **options)


def fall(frames):
    """How much better each frame matches the last moved down than moved up."""
    water = np.asarray(frames, float)[WATER]
    down, up = (abs(water[1:] - np.roll(water[:-1], way, 1)).mean() for way in (2, -2))
    return up / down


@pytest.mark.parametrize("job", ["after", "before", "loop", "bridge"])
def test_water_goes_on_falling_beside_a_bank_that_stays(job):
    other = stream(24, seed=1)
    whole = {
        "after": lambda: [CLIP[-1], *extend(CLIP, 100)],  # which is decoded in two blocks
        "before": lambda: [
            *anytween.synthesize(CLIP, range(24), range(-30, 0), "footage"),
            CLIP[0],
        ],
        "loop": lambda: [CLIP[-1], *close(CLIP, 30, CLIP), CLIP[0]],
        "bridge": lambda: [CLIP[-1], *close(CLIP, 30, other), other[0]],
    }[job]()
    ratios = steps(whole) / steps(CLIP).mean()
    assert 0.85 < ratios.mean() < 1.15 and ratios.min() > 0.5 and ratios.max() < 1.4
    assert fall(whole) > 0.8 * fall(CLIP) > 1.5
    assert abs(np.array(whole, float) - CLIP[0])[BANK].mean() < 1


@pytest.mark.parametrize("sampler", SAMPLER_NAMES)
def test_every_sampler_runs_on_numpy(sampler):
    made = close(CLIP[:14], 8, CLIP[:14], sampler=sampler)
    assert steps([CLIP[13], *made, CLIP[0]]).max() < 1.5 * steps(CLIP).max()


def test_a_seed_fixes_the_frames():
    one, same, other = (extend(CLIP, 20, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(one, same) and abs(one - other.astype(float))[WATER].mean() > 5


def test_a_shaking_camera_is_tracked_and_goes_on_shaking():
    shaken, offsets = shake(CLIP)
    tracker = CameraTracker(Frame.from_array(shaken[0]))
    made = extend(shaken, 12)
    poses = [tracker.track(Frame.from_array(frame)) for frame in [*shaken, *made]]
    centre = WIDTH / 4, HEIGHT / 2, 1
    found = np.array([to_pixel_affine(pose, tracker.size) @ centre for pose in poses]) - centre[:2]
    assert abs(found[:24] - (offsets - offsets[0])).max() < 0.4
    assert 0.6 < found[24:].std(0).mean() / offsets.std(0).mean() < 1.4
    detail = [abs(np.diff(clip[BANK].astype(float))).mean() for clip in (made, shaken)]
    assert detail[0] > 0.93 * detail[1]  # unaligned frames would blur the bank


def test_drifting_light_is_held_or_led_back():
    fading = (CLIP * 0.7 + np.arange(24)[:, None, None] * 2).astype(np.uint8)
    assert abs(extend(fading, 30)[BANK].mean((1, 2)) - fading[-1][BANK].mean()).max() < 2.5
    levels = np.array([fading[-1], *close(fading, 30, fading), fading[0]])[BANK].mean((1, 2))
    assert np.diff(levels).max() < 0.7 and np.diff(levels).min() > -3.5


def test_confidence_falls_for_a_ghost_and_not_for_water():
    def lowest(clip):
        frames = [Frame.from_array(frame) for frame in clip]
        made = engine_for("footage", "cpu").synthesize(frames, range(24), [*range(24, 36)], 0)
        return min(frame.confidence for frame in made)

    assert lowest(walker(24)) < 0.5 < 0.8 < lowest(CLIP)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        ("u2", 200, 0),
        ("i2", 100, -9000),
        ("i4", 10**5, 0),
        ("f2", 1, 0),
        ("f8", 1e-2, 300),
        ("f4", 1e12, 0),
    ],
)
def test_values_keep_their_type_and_units(dtype, scale, offset):
    clip = (CLIP[:14].astype(float) * scale + offset).astype(dtype)
    made = extend(clip, 8)
    levels = (made.astype(float) - offset) / scale
    assert made.dtype == dtype and abs(levels - CLIP[0])[BANK].mean() < 1
    assert 0.7 < steps(levels).mean() / steps(CLIP).mean() < 1.2


@pytest.mark.parametrize(
    "fmt",
    [
        PixelFormat("yuv", np.dtype("u2"), 10, subsampling=(2, 2), full_range=False),
        PixelFormat("yuv", np.dtype("u1"), 8, alpha=True, subsampling=(2, 1)),
        PixelFormat("rgb", np.dtype("u1"), 8, alpha=True),
    ],
)
def test_frames_keep_their_pixel_format_and_an_odd_size(fmt):
    frames = [convert(Frame.from_array(frame[:-1, :-1]), fmt) for frame in CLIP[:14]]
    if fmt.alpha:
        alpha = np.tile(np.linspace(40, 255, WIDTH - 1).astype(np.uint8), (HEIGHT - 1, 1))
        frames = [replace(frame, planes=(*frame.planes[:-1], alpha)) for frame in frames]
    *_, made = engine_for("footage", "cpu").synthesize(frames, range(14), [*range(14, 20)], 0)
    assert made.format == fmt
    for new, old in zip(made.planes, frames[0].planes, strict=True):
        assert (new.shape, new.dtype) == (old.shape, old.dtype) and new.max() <= fmt.peak
        assert abs(new - old.astype(float))[:, :12].mean() < 0.01 * fmt.peak


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (40, 2), (8, 8, 5)])
@pytest.mark.parametrize("value", [np.uint8(7), np.float32(0), np.True_])
def test_a_flat_clip_of_any_shape_stays_flat(shape, value):
    assert (extend(np.full((12, *shape), value), 2, axes="TYXC"[: 1 + len(shape)]) == value).all()


def test_a_mask_of_nan_keeps_its_place():
    clip = CLIP[:14].astype(np.float32)
    clip[:, :9, :9] = np.nan
    assert (np.isnan(extend(clip, 4)) == np.isnan(clip[0])).all()


def test_too_few_frames_are_refused():
    with pytest.raises(ModelError, match="needs 12 frames in a row"):
        extend(CLIP[:11], 4)


@quick
@given(
    st.lists(st.lists(st.integers(0, 19), min_size=2, max_size=2), min_size=1, max_size=50),
    st.booleans(),
    st.booleans(),
    st.floats(0, 30),
)
def test_fades_add_up_to_one_and_start_from_the_ends(paths, opens, closes, distance):
    run = range(20)
    ends = SimpleNamespace(
        last=19 if opens else None, first=0 if closes else None, find_run=lambda _: run
    )
    distances = np.full((2, 20, 20), distance, np.float32)
    weights = list(weigh_playbacks(ends, distances, map(np.array, paths), len(paths)))
    assert len(weights) == len(paths)
    assert all(np.allclose(sum(each.values()), 1, atol=1e-5) for each in weights)
    assert not opens or (weights[0][Playback(run, 20)] > 0).all()
    assert not closes or (weights[-1][Playback(run, -len(paths))] > 0).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("scale", "fill"), [(1, 9.97e36), (1, -1e20), (1e20, np.nan), (1e-25, np.nan)]
)
def test_fill_values_stay_in_place_and_extreme_values_keep_their_range(scale, fill):
    frames = CLIP.astype(np.float32) * np.float32(scale)
    frames[:, :10] = fill
    made = np.array(extend(frames, 6))
    assert np.array_equal(made[:, :10], frames[:6, :10], equal_nan=True)
    rest = made[:, 10:].astype(float) / scale
    assert abs(rest - 128).max() < 180 and abs(rest.std() / CLIP.std() - 1) < 0.1
