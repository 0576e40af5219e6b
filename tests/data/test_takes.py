import cv2
import numpy as np

from anytween.data.augment import draw_synthetic_clip
from tests.analysis.footage import shot


def test_the_true_travel_of_a_take_leads_to_the_same_picture():
    runs = [shot(1, seed, size=(256, 256))[..., 0] for seed in range(3)]
    rng, gains = np.random.default_rng(0), []
    for _ in range(10):
        take = draw_synthetic_clip(runs, rng, 5, 96)
        first, last = (take.frame(time).astype(np.float32) for time in (0, 4))
        y, x = np.indices(first.shape, np.float32)
        across, down = np.nan_to_num(take.travel(0, 0, 4, 1))
        moved = cv2.remap(last, x + across, y + down, cv2.INTER_LINEAR)
        gains.append(np.median(np.abs(moved - first)) / (np.median(np.abs(last - first)) + 1))
    assert np.median(gains) < 0.25
