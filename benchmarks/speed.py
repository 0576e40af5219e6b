"""Wall time and peak memory of every job and engine, beside FFmpeg in the same run.

    python benchmarks/speed.py CLIP [--only slow,jobs,engines,arrays,others] [--device cuda]

CLIP should be about five seconds of 720p; other sizes and lengths are made from it with ffmpeg.
It prints the tables of docs/performance.md, and takes about ten minutes on two cores. `peer.py`
times many clips beside minterpolate.
"""

import argparse
import shlex
import tempfile
from pathlib import Path

import av
from rig import FFMPEG, PYTHON, X264, Rig

SIZES = {"720p": (None, None), "4K": (2160, 20)}
QUALITIES = "fast", "balanced", "best"
JOBS = {  # each command's words, and its call in the library
    "retime {0} --fps 2x": "open({0!r}).retime('2x', **engine)",
    "repair {0}": "open({0!r}).repair(**engine)",
    "extend {0} --after 8f": "open({0!r}).extend('8f', **engine)",
    "loop {0}": "open({0!r}).loop(**engine)",
    "bridge {0} {0} --duration 8f": "bridge({0!r}, {0!r}, '8f', **engine)",
    "inspect {0}": "open({0!r}).inspect()",
}
ARRAYS = """
import av, time, numpy
frames = numpy.stack([f.to_ndarray(format="rgb24") for f in av.open({clip!r}).decode(video=0)])
times = numpy.arange(len(frames))
for _ in range(2):  # the first run loads the model
    start = time.perf_counter()
    anytween.synthesize(frames, times, times[1:] - 0.5, quality={quality!r}, device={device!r})
print((time.perf_counter() - start) * 1000 / (len(frames) - 1))
"""
LOOP_POINTS = """
from anytween.jobs.loop import find_loop_points
source = anytween.open({!r}).sources[0]
count = source.info.count
find_loop_points((timed.frame for timed in source.frames(print)), count, count // 2)
"""


def slow(rig, rate):
    """Milliseconds for each new frame, on 40 frames of 720p"""
    yield "Job", "minterpolate", *QUALITIES[:2]
    clip = rig.clip(720, 40)
    for words, factor in ("--fps 2x", 2), ("--slow 8", 8):
        costs = [rig.ffmpeg(clip, f"minterpolate=fps={factor * rate}")]
        costs += [rig.command(f"retime {clip} {words} --quality {q}") for q in QUALITIES[:2]]
        yield f"`{words}`", *(round(1000 * cost.seconds / (40 * (factor - 1))) for cost in costs)


def jobs(rig, _):
    """Every job, with the default model"""
    yield "Size", *_COLUMNS, "Re-encoding"
    for name, size in SIZES.items():
        short, long = rig.clip(*size), rig.clip(*size, times=4)
        for words, call in JOBS.items():
            yield name, *_costs(rig, words, call, short, long), rig.ffmpeg(short).seconds


def engines(rig, _):
    """Every job on the other engines, at their models' own sizes"""
    yield "Model", *_COLUMNS
    for model, shape in ("digits", "64:64,format=gray"), ("sparks", "32:32"):
        options = f"-i source.mp4 -an -frames:v 40 -vf scale={shape} -c:v ffv1"
        short = rig.made(f"{model}.mkv", options)
        long = rig.made(f"4x-{model}.mkv", f"-stream_loop 3 -i {short} -c copy")
        for words, call in JOBS.items():
            if "inspect" not in words and (model, words[:6]) != ("sparks", "retime"):
                yield model, *_costs(rig, words, call, short, long, model)
    words, call = "generate --duration {0}", "generate({0!r}, **engine)"
    yield "sparks", *_costs(rig, words, call, "40f", "160f", "sparks")


def arrays(rig, _):
    """`anytween.synthesize` on 9 RGB frames: milliseconds for each new frame"""
    yield "Size", *QUALITIES
    for lines in 144, 360, 720, 1080, 2160:
        given = {"clip": rig.clip(lines, 9), "device": rig.device}
        yield (
            f"{lines}p",
            *(
                round(float(rig.python(ARRAYS.format(quality=quality, **given)).said))
                for quality in QUALITIES
            ),
        )


def others(rig, rate):
    """Starting, batches, pipes and loop points"""
    yield "Task", "Seconds", "Peak MB", "Beside", "Seconds"
    small, whole = rig.clip(144, 25), rig.clip()
    ten = " ".join(rig.made(f"{n}.mp4", f"-i {small} -c copy") for n in range(10))
    ours = f"{PYTHON} -m anytween retime --fps 2x --device {rig.device}"
    pipe = f"{FFMPEG} -i {whole} -f yuv4mpegpipe - | {ours} - | {FFMPEG} -i - {X264} piped.mp4"
    minutes = rig.clip(times=int(300 * rate / 132))
    each = f"for clip in {ten}; do {ours} $clip -o out.mp4 --overwrite || exit; done"
    rows = {
        "`--help`": (rig.command("--help"), None),
        "One second of 144p at twice the rate": (
            rig.command(f"retime {small} --fps 2x"),
            ("minterpolate", f"{FFMPEG} -i {small} -vf minterpolate={2 * rate} {X264} peer.mp4"),
        ),
        "`demo`": (rig.cost(f"{PYTHON} -m anytween demo --device {rig.device}"), None),
        "Ten one-second 144p clips in a batch": (
            rig.cost(f"{ours} {ten} -o batch"),
            ("A command for each", each),
        ),
        "720p at twice the rate, between two FFmpegs": (rig.cost(pipe), None),
        "Loop points in five minutes of 720p": (
            rig.python(LOOP_POINTS.format(minutes)),
            ("Decoding", f"{FFMPEG} -i {minutes} -an -f null -"),
        ),
    }
    for name, (cost, other) in rows.items():
        beside = (other[0], rig.cost(other[1]).seconds) if other else ("", "")
        yield name, cost.seconds, round(cost.megabytes), *beside


_COLUMNS = "Job", "Command, s", "Library, s", "Peak MB", "Four times the length: time", "memory"


def _costs(rig, words, call, short, long, model="default"):
    option = "" if "inspect" in words else f" --model {shlex.quote(model)}"
    first, second = (rig.command(words.format(clip) + option) for clip in (short, long))
    save = "" if "inspect" in words else ".save('out.mp4', overwrite=True)"
    engine = {"model": model, "device": rig.device}
    library = rig.python(f"engine = {engine}; anytween.{call.format(short)}{save}")
    growth = f"{second.seconds / first.seconds:.1f}x", f"{second.megabytes / first.megabytes:.2f}x"
    return f"`{words.split()[0]}`", first.seconds, library.seconds, round(first.megabytes), *growth


def show(title, rows):
    header = next(rows)
    print(f"\n{title}:\n\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        cells = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    tables = {table.__name__: table for table in (slow, jobs, engines, arrays, others)}
    parser = argparse.ArgumentParser(description="Time each job beside FFmpeg.")
    parser.add_argument("clip", type=Path)
    parser.add_argument("--only", default=",".join(tables), help="the tables to make")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    with av.open(str(args.clip)) as video:
        rate = video.streams.video[0].average_rate
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(args.clip, folder, args.device)
        print(rig.hardware())
        for name in args.only.split(","):
            show(tables[name].__doc__, tables[name](rig, rate))


if __name__ == "__main__":
    main()
