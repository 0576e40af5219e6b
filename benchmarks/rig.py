"""Timing whole commands in a scratch folder, on inputs made from one clip. Linux or macOS."""

import os
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

X264 = "-c:v libx264 -preset veryfast -crf 18"
FFMPEG = "ffmpeg -v error -y"
PYTHON = shlex.quote(sys.executable)
_HARDWARE = """
import torch
from anytween.engines.devices import choose_device, choose_inference_dtype
device = choose_device(%r)
name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
print(f"{torch.get_num_threads()} threads; PyTorch {torch.__version__} on {name},",
      f"in {str(choose_inference_dtype(device))[6:]}")
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # resident, at the peak
    said: str


class Rig:
    def __init__(self, clip, folder, device):
        self.folder, self.device, self.costs = Path(folder), device, {}
        (self.folder / "source.mp4").symlink_to(clip.resolve())

    def cost(self, command):
        """Of a shell command. It runs once, however often it is asked for."""
        if command not in self.costs:
            with tempfile.TemporaryFile() as said:
                start = time.perf_counter()
                child = subprocess.Popen(
                    command, shell=True, cwd=self.folder, stdout=said, stderr=said
                )
                _, status, usage = os.wait4(child.pid, 0)
                seconds = time.perf_counter() - start
                said.seek(0)
                text = said.read().decode()
            if status:
                sys.exit(f"{command} failed:\n{text}")
            unit = 1 if sys.platform == "darwin" else 1024
            self.costs[command] = Cost(seconds, usage.ru_maxrss * unit / 1e6, text)
        return self.costs[command]

    def command(self, words):
        engine = f"--device {self.device} -o out.mp4 --overwrite"
        plain = words.startswith(("inspect", "--help"))
        return self.cost(f"{PYTHON} -m anytween {words} {'' if plain else engine}")

    def python(self, code):
        return self.cost(f"{PYTHON} -c {shlex.quote('import anytween; ' + code)}")

    def ffmpeg(self, clip, graph="null"):
        return self.cost(f"{FFMPEG} -i {clip} -vf {graph} {X264} -c:a copy peer.mp4")

    def clip(self, lines=None, frames=None, times=1):
        """The name of the source's first `frames`, at a height of `lines`, played `times` over."""
        if times > 1:
            clip = self.clip(lines, frames)
            # Sound that outlasts the picture would push each repeat off the grid of frame times.
            once = self.made(f"silent-{clip}", f"-i {clip} -an -c copy")
            return self.made(f"{times}x-{clip}", f"-stream_loop {times - 1} -i {once} -c copy")
        if not lines:
            return "source.mp4"
        options = f"-i source.mp4 -an -frames:v {frames} -vf scale=-2:{lines} {X264}"
        return self.made(f"{lines}-{frames}.mp4", options)

    def made(self, name, options):
        self.cost(f"{FFMPEG} {options} {name}")
        return name

    def hardware(self):
        lines = self.cost("lscpu || sysctl machdep.cpu.brand_string").said.splitlines()
        name = next(line for line in lines if line.startswith(("Model name", "machdep")))
        torch = self.python(_HARDWARE % self.device).said.strip()
        ffmpeg = self.cost("ffmpeg -version").said.split()[2]
        return f"{name.split(':')[1].strip()}, {platform.system()}, {torch}; FFmpeg {ffmpeg}."
