"""`synthesize` on the bundled model. Only what must hold for any weights is asserted."""

import numpy as np
import pytest

from anytween import InputError, ModelError, OptionError, synthesize
from anytween.data.synthetic import SparkShot
from tests.analysis.footage import shot

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
CLIP = shot(4, speed=1, size=(24, 16))
TIMES, AT = [0, 1, 2, 3], [-1, 1.5, 4]


def test_order_does_not_matter_and_known_times_are_exact():
    plain = synthesize(CLIP, TIMES, AT)
    mixed = synthesize(CLIP[[2, 0, 3, 1]], [2, 0, 3, 1], [4, 1.5, 2, -1, 1.5])
    assert np.array_equal(mixed, [plain[2], plain[1], CLIP[2], plain[0], plain[1]])


def test_no_targets_give_no_frames():
    made = synthesize(CLIP, TIMES, [])
    assert (made.shape, made.dtype) == ((0, 16, 24, 3), np.uint8)


def test_one_frame_is_held():
    assert np.array_equal(synthesize(CLIP[:1], [5], [-1, 7]), CLIP[[0, 0]])


def test_the_unit_of_time_does_not_matter():
    made = synthesize(CLIP, 1e9 + 600 * np.array(TIMES), 1e9 + 600 * np.array(AT))
    assert np.abs(made.astype(int) - synthesize(CLIP, TIMES, AT)).max() <= 1


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 9, 1), (9, 1, 2), (2, 3, 3), (17, 33, 4), (5, 7, 5), (3, 3, 13)]
)
def test_any_size_and_channel_count(shape):
    frames = np.random.default_rng(0).integers(100, 140, (4, *shape), np.uint8)
    made = synthesize(frames, TIMES, AT, axes="TYXC" if shape[2:] > (4,) else None)
    assert (made.shape, made.dtype) == ((3, *shape), np.uint8)
    assert made.min() > 50 and made.max() < 190


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        ("u1", 1, 0),
        ("u2", 257, 0),
        (">u2", 4, 0),
        ("i1", 1, -128),
        ("i2", 200, -30_000),
        ("i4", 8e6, -1e9),
        ("u8", 7e16, 0),
        ("f2", 250, 0),
        ("f4", 1e-20, 0),
        ("f4", 1e36, -1e38),
        ("f8", 1e-3, 280),
        (np.longdouble, 1e-3, 280),
    ],
)
def test_any_type_keeps_its_units(dtype, scale, offset):
    frames = (CLIP[..., 0] * float(scale) + offset).astype(dtype)
    made = synthesize(frames, TIMES, AT)
    assert made.dtype == frames.dtype
    levels = (made.astype(float) - offset) / scale
    assert np.abs(levels - synthesize(CLIP[..., 0], TIMES, AT)).mean() < 3


def test_masks_stay_masks():
    masks = CLIP[..., 0] > np.median(CLIP[..., 0])
    made = synthesize(masks, TIMES, AT)
    assert made.dtype == bool and (made[1] == masks[1]).mean() > 0.7


@pytest.mark.parametrize("value", [np.uint8(0), np.uint16(65535), np.float32(-273.15)])
def test_constant_frames_stay_constant(value):
    assert synthesize(np.full((4, 8, 8), value), TIMES, AT) == pytest.approx(value, rel=1e-6)


def test_a_hole_does_not_spread_and_an_empty_frame_is_missing():
    frames = CLIP.astype(np.float32)
    frames[:, :3, :3], frames[2] = np.nan, np.nan
    made = synthesize(frames, TIMES, [*AT, 2])
    assert np.isfinite(made[:, 9:, 9:]).all()


def test_views_are_read_and_never_written():
    view = np.asfortranarray(CLIP)[::-1, ::-1, ::2, ::-1]
    view.flags.writeable = False
    assert np.array_equal(synthesize(view, TIMES, AT), synthesize(view.copy(), TIMES, AT))


def test_far_and_near_targets_are_finite():
    assert np.isfinite(synthesize(CLIP / 255, TIMES, [-1e12, 1e-300, 1e30])).all()


@pytest.mark.parametrize(
    ("frames", "times", "error", "words"),
    [
        (CLIP, [0, 1], OptionError, "4 frames but 2 times"),
        (CLIP, [0, 1, 1, 2], OptionError, "same time"),
        (CLIP, [0, 1, 2, np.nan], OptionError, "finite"),
        (CLIP, np.arange(4).astype("M8[D]"), OptionError, "numbers"),
        (CLIP[0, 0], [0], InputError, "must be"),
        ([CLIP[0], CLIP[1, :5]], [0, 1], InputError, "one shape"),
        (CLIP * 1j, TIMES, InputError, "complex"),
        (CLIP * np.nan, TIMES, InputError, "no frames"),
    ],
)
def test_bad_arguments(frames, times, error, words):
    with pytest.raises(error, match=words):
        synthesize(frames, times, AT)


SPARKS = SparkShot((2, 0))[:4]
GREY = shot(4, speed=1, size=(64, 64))[..., 0]
FOOTAGE = {"default": CLIP, "digits": GREY, "sparks": SPARKS}


@pytest.mark.parametrize("model", FOOTAGE)
def test_every_engine_gives_the_same_frames_in_any_unit(model):
    known, wanted = np.array([0, 1, 4, 5]), np.array([2, 3])
    in_frames = synthesize(FOOTAGE[model], known, wanted, model)
    for convert in (
        lambda steps: steps * 0.04,
        lambda steps: 1.7e9 + steps / 30,
        lambda steps: (1000 + steps / 30).astype(np.float32),
    ):
        made = synthesize(FOOTAGE[model], convert(known), convert(wanted), model)
        assert np.array_equal(made, in_frames)


def test_step_says_how_far_apart_frames_are():
    made = synthesize(SPARKS[:2], [0, 0.3], [0.1, 0.2], "sparks", step=0.1)
    assert np.array_equal(made, synthesize(SPARKS[:2], [0, 3], [1, 2], "sparks", step=1))
    with pytest.raises(ModelError, match=r"a step is 3 here.*`step`"):
        synthesize(SPARKS[:2], [0, 3], [1, 2], "sparks")


def test_with_one_frame_the_targets_give_the_step():
    still = GREY[:1]
    made = synthesize(still, [7], [7.04, 7.08], "digits")
    assert np.array_equal(made, synthesize(still, [0], [1, 2], "digits", step=1))


def test_a_known_time_is_found_despite_rounding():
    assert np.array_equal(synthesize(CLIP, 0.1 * np.arange(4), [0.3]), CLIP[3:])


@pytest.mark.parametrize("step", [0, -1, np.nan, np.inf, 10**400, "1s", True, 1e9])
def test_bad_steps(step):
    with pytest.raises(OptionError, match="step"):
        synthesize(CLIP, TIMES, AT, step=step)


@pytest.mark.parametrize("dtype", [np.float16, np.longdouble])
@pytest.mark.parametrize("model", FOOTAGE)
def test_every_engine_takes_the_narrowest_and_widest_floats(model, dtype):
    frames = FOOTAGE[model].astype(dtype) / 255
    made = synthesize(frames, TIMES, [1, 4], model)
    assert made.dtype == dtype and np.array_equal(made[0], frames[1])
    assert np.abs(made - synthesize(frames.astype("f4"), TIMES, [1, 4], model)).mean() < 0.01
