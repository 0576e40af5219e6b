import numpy as np

from anytween.data.rain import MIN_RAIN, draw_rain, generate_rain


def test_generated_rain_is_patchy_and_forgets_itself_gradually():
    clips = [generate_rain(np.random.default_rng(seed), 12, 96) for seed in range(8)]
    assert 0.1 < np.mean([clip > 0 for clip in clips]) < 0.6
    near, far = (np.mean([abs(clip[lag] - clip[0]).mean() for clip in clips]) for lag in (1, 11))
    assert 0 < near < 0.6 * far


def test_drawn_rain_has_no_drizzle_and_keeps_what_is_out_of_range_missing():
    shot = np.full((9, 40, 40, 1), np.nan, np.float32)
    shot[:, :, 20:] = np.linspace(0, 5, 20)[:, None]
    rng = np.random.default_rng(0)
    clips = [draw_rain([shot], rng, 12, 32) for _ in range(12)]
    assert {clip.shape for clip in clips} == {(9, 32, 32, 1), (12, 32, 32, 1)}  # real, generated
    assert all(np.isnan(clip).any() == (len(clip) == 9) for clip in clips)
    assert not any(((clip != 0) & (clip < MIN_RAIN)).any() for clip in clips)
