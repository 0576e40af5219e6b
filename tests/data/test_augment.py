import cv2
import numpy as np

from anytween.data.augment import draw_synthetic_clip, pack_frame
from anytween.frame import Frame
from tests.analysis.footage import shot


def test_the_true_flow_warps_the_last_frame_onto_the_first():
    frames = (Frame.from_array(shot(1, seed, size=(256, 256))[0]) for seed in range(3))
    shots = [pack_frame(frame)[None, ..., 0] for frame in frames]
    rng, gains = np.random.default_rng(0), []
    for _ in range(10):
        clip = draw_synthetic_clip(shots, rng, 5, 96)
        first, last = (clip.frame(time)[..., 0].astype(np.float32) for time in (0, 4))
        y, x = np.indices(first.shape, np.float32)
        dx, dy = np.nan_to_num(clip.compute_flow(0, 0, 4, 1))
        warped = cv2.remap(last, x + dx, y + dy, cv2.INTER_LINEAR)
        gains.append(np.median(np.abs(warped - first)) / (np.median(np.abs(last - first)) + 1))
    assert np.median(gains) < 0.25
