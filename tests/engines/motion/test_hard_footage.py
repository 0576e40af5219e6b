"""Kinds of footage that break optical flow, each generated with its true frames."""

import cv2
import numpy as np
import pytest

import anytween
from anytween.frame import Frame, PixelFormat
from tests.analysis.footage import shot
from tests.engines.helpers import engine_for
from tests.engines.motion.test_engine import psnr

SIZE = 480, 272


def middle(frames, **options):
    """Rebuild the fourth of seven frames from every second one."""
    return anytween.synthesize(frames[::2], [0, 2, 4, 6], [3], **options)[0]


def fine_detail(image):
    image = image.astype(np.float32)
    return (image - cv2.GaussianBlur(image, (0, 0), 2)).std()


@pytest.mark.parametrize("speed", [0, 4])
@pytest.mark.parametrize("gains", [(1, 1, 1, 1.5, 2, 1.5, 1), (2, 2, 2, 1.25, 0.5, 0.5, 0.5)])
def test_a_change_of_light_leaves_shapes_whole(speed, gains):
    frames = (shot(7, speed=speed, size=SIZE) / 2 * np.reshape(gains, (7, 1, 1, 1))).round()
    assert psnr(middle(frames.astype(np.uint8)), frames[3], margin=8) > 40


@pytest.mark.parametrize("level", [50, 5000])
def test_a_highlight_far_above_white_neither_doubles_the_frame_nor_rings(level):
    frames = (shot(7, speed=5, size=SIZE) / np.float32(255)) ** 2.2
    for step, frame in enumerate(frames):
        cv2.circle(frame, (300 - 5 * step, 80), 14, (level,) * 3, -1)
    made, truth = (255 * image.clip(0, 1) ** (1 / 2.2) for image in (middle(frames), frames[3]))
    assert psnr(made, truth, margin=8) > 42


@pytest.mark.parametrize("pan", [0, 3])
def test_small_fast_balls_are_in_their_places(pan):
    frames = shot(7, speed=pan, size=SIZE) // 2 + 60
    balls = (40, 5, 10, (255, 255, 255)), (130, 6, -15, (0, 0, 0)), (220, 9, 22, (255, 255, 0))
    for y, radius, speed, colour in balls:
        for step, frame in enumerate(frames):
            cv2.circle(frame, (240 + speed * (step - 3), y), radius, colour, -1)
    made = middle(frames).astype(int)
    for *_, colour in balls:
        assert (np.abs(made[(frames[3] == colour).all(2)] - colour).max(1) < 64).mean() > 0.8


def test_a_thing_too_fast_to_follow_is_faded_and_not_deleted():
    frames = shot(1, size=SIZE)[[0] * 7] // 4
    for step, frame in enumerate(frames):
        cv2.circle(frame, (60 + 60 * step, 130), 6, (255, 255, 255), -1)
    background = shot(1, size=SIZE)[0] // 4
    made, truth = (
        (image - background.astype(float)).sum() for image in (middle(frames), frames[3])
    )
    assert made > 0.5 * truth


@pytest.mark.parametrize("quality", ["fast", "balanced", "best"])
def test_a_thin_crosshair_stays_over_a_fast_pan(quality):
    frames = shot(7, speed=10, size=SIZE) // 2
    frames[:, 135:137, 228:252] = frames[:, 124:148, 239:241] = 0, 255, 0
    green = middle(frames, quality=quality)[..., 1] > 190
    assert green[frames[3, ..., 1] == 255].mean() > 0.8 and green.sum() < 2 * 92


@pytest.mark.parametrize("quality", ["fast", "balanced"])
@pytest.mark.parametrize("speed", [1, 4, 11, 19])
def test_a_dense_page_of_text_scrolls_without_jumping_a_line(quality, speed):
    page, rng = np.full((860, 1280), 240, np.uint8), np.random.default_rng(0)
    for y in range(20, 860, 22):
        words = rng.choice(["motion", "frames", "gap", "the", "anchor", "seam", "quick"], 50)
        cv2.putText(page, " ".join(words), (10, y), 0, 0.5, 20, 1, cv2.LINE_AA)
    frames = np.stack([page[top : top + 720, :, None] for top in np.arange(7) * speed])
    assert psnr(middle(frames, quality=quality), frames[3], margin=24) > 32


def test_motion_that_shows_only_in_colour_is_followed():
    pictures = shot(7, speed=3, size=SIZE)
    flat, fmt = np.full(SIZE[::-1], 128, np.uint8), PixelFormat("yuv", np.dtype(np.uint8), 8)
    frames = [Frame((flat, p[..., 0].copy(), p[..., 2].copy()), fmt) for p in pictures[::2]]
    (made,) = engine_for("default", "cpu").synthesize(frames, [0, 2, 4, 6], [3], 0)
    assert psnr(np.dstack(made.planes[1:]), pictures[3, ..., ::2], margin=8) > 38


@pytest.mark.parametrize("speed", [0, 1.3])
def test_new_frames_have_as_much_grain_as_real_ones(speed):
    clean = np.array([cv2.GaussianBlur(f, (0, 0), 2) for f in shot(7, speed=speed, size=SIZE)])
    noise = np.random.default_rng(0).normal(0, 7, (*clean.shape[:3], 1))
    frames = (clean // 2 + 60 + noise).round().astype(np.uint8)
    assert fine_detail(middle(frames)) / fine_detail(frames[3]) == pytest.approx(1, abs=0.1)


def test_confidence_is_high_on_a_pan_and_low_between_unrelated_pictures():
    def confidences(pictures):
        frames = [Frame.from_array(picture) for picture in pictures]
        made = engine_for("default", "cpu").synthesize(frames, range(4), [1.1, 1.5, 4, 9], 0)
        return [frame.confidence for frame in made]

    noise = np.random.default_rng(0).integers(0, 2, (4, 32, 56, 3), np.uint8) * 255
    pan, chaos = confidences(shot(4, speed=3)), confidences(noise.repeat(4, 1).repeat(4, 2))
    assert pan[1] > 0.9 and pan[2] > pan[3] and chaos[0] > chaos[1] and chaos[1] < 0.5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [np.float16(6e4), np.float32(-3.4e38), np.float32(1e20), 1e100])
def test_a_moving_patch_of_a_huge_value_does_no_harm(value):
    frames = (shot(7, speed=2) / 255).astype(type(value))
    for step, frame in enumerate(frames):
        frame[30:50, 20 + 6 * step : 40 + 6 * step] = value
    made = middle(frames)
    assert np.isfinite(made).all() and (np.abs(made[40, 48]) > 1000).all()


def test_rain_that_grows_everywhere_leaves_dry_ground_dry():
    texture = np.array([cv2.GaussianBlur(f[..., 0], (0, 0), 4) for f in shot(7, size=SIZE)])
    texture = (texture - texture.mean()) / texture.std()
    frames = (texture + 0.1 * np.arange(7)[:, None, None]).clip(min=0).astype(np.float32)
    assert (middle(frames)[texture[3] < -0.8] > 0).mean() < 0.05


def test_three_bands_of_sparse_floats_keep_their_total_and_get_no_grain():
    frames, rng = np.zeros((7, 128, 192, 3), np.float32), np.random.default_rng(0)
    for x, y in rng.integers(20, 108, (12, 2)):
        frames[np.arange(7), y, x + 3 * np.arange(7) // 2] = 4000
    frames = np.array([cv2.GaussianBlur(frame, (0, 0), 1.5) for frame in frames])
    made = middle(frames)
    assert made.sum() == pytest.approx(frames[3].sum(), rel=0.06)
    assert np.array_equal(made[..., 0], made[..., 1])
