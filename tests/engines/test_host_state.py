"""The library leaves process-wide settings as its host program has them."""

import subprocess
import sys

HOST = """
from concurrent.futures import ThreadPoolExecutor
import cv2, numpy as np, torch

def read_state():
    with ThreadPoolExecutor(1) as later:
        threads = torch.get_num_threads(), later.submit(torch.get_num_threads).result()
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.get_default_dtype()
    return threads, cv2.getNumThreads(), modes, hash(torch.get_rng_state().numpy().tobytes())

torch.set_num_threads(4)
before = read_state()
import anytween
from anytween.data.synthetic import SparkShot
np.save("in.npy", frames := SparkShot((2, 0))[:12])
anytween.open("in.npy").retime("2x").save("out.npy")
anytween.synthesize(np.zeros((2, 64, 64), "u1"), [0, 1], [2], "digits")
anytween.synthesize(frames[:2], [0, 1], [2], "sparks")
anytween.evaluate("in.npy", tasks="2+2:1", metrics="psnr,ssim", windows=1)
assert read_state() == before, (before, read_state())
"""


def test_calls_change_no_setting_of_torch_or_opencv(tmp_path):
    command = [sys.executable, "-c", HOST]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
