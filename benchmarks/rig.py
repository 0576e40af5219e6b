"""Timing whole commands in a scratch folder, on inputs made from one clip. Linux or macOS."""

import os
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import av

X264 = "-c:v libx264 -preset veryfast -crf 18"
FFMPEG = "ffmpeg -v error -y"
PYTHON = shlex.quote(sys.executable)


def list_clips(paths, min_lines=0):
    """The files, and the MP4 files of the folders, whose shorter side is at least `min_lines`."""
    clips = []
    for clip in (c for p in paths for c in (sorted(p.glob("*.mp4")) if p.is_dir() else [p])):
        with av.open(str(clip)) as video:
            stream = video.streams.video[0]
            clips += [clip] * (min(stream.width, stream.height) >= min_lines)
    return clips


def scale_filter(lines):
    """The FFmpeg filter that makes the shorter side `lines`."""
    return f"scale='if(gt(iw,ih),-2,{lines})':'if(gt(iw,ih),{lines},-2)'"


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
        """The name of the source's first `frames`, scaled to `lines`, played `times` over."""
        if times > 1:
            clip = self.clip(lines, frames)
            # Sound that outlasts the picture would push each repeat off the grid of frame times.
            once = self.made(f"silent-{clip}", f"-i {clip} -an -c copy")
            return self.made(f"{times}x-{clip}", f"-stream_loop {times - 1} -i {once} -c copy")
        if not lines:
            return "source.mp4"
        graph = shlex.quote(scale_filter(lines))
        options = f"-i source.mp4 -an -frames:v {frames} -vf {graph} {X264}"
        return self.made(f"{lines}-{frames}.mp4", options)

    def made(self, name, options):
        self.cost(f"{FFMPEG} {options} {name}")
        return name

    def hardware(self):
        lines = self.cost("lscpu || sysctl machdep.cpu.brand_string").said.splitlines()
        name = next(line for line in lines if line.startswith(("Model name", "machdep")))
        engine = f"{os.cpu_count()} cores, onnxruntime {version('onnxruntime')}"
        ffmpeg = self.cost("ffmpeg -version").said.split()[2]
        return f"{name.split(':')[1].strip()}, {platform.system()}, {engine}; FFmpeg {ffmpeg}."
