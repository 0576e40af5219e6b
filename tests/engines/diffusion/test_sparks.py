"""The bundled model, through the command line and the library."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import anytween
from anytween.cli import main
from anytween.data.synthetic import SparkShot
from anytween.frame import Frame
from tests.engines.helpers import engine_for

CLIP = SparkShot((2, 0))[:40]


def steps(frames):
    return np.abs(np.diff(np.asarray(frames, float), axis=0)).mean((1, 2, 3))


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs a command beside a clip and two stills. Gives its status and its errors."""
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", CLIP)
    for name, picture in (
        ("a.png", CLIP[0]),
        ("b.png", CLIP[39]),
        ("big.png", CLIP[0].repeat(2, 0)),
    ):
        Image.fromarray(picture).save(name)

    def command(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split(" "))
        return stop.value.code, capfd.readouterr().err

    return command


@pytest.mark.parametrize(
    ("job", "layout"),
    [
        ("loop in.npy --keep-all", [*range(40), *[None] * 34]),
        ("loop a.png --duration 20f", [0, *[None] * 20]),
        ("bridge a.png b.png --duration 31f", [0, *[None] * 31, 39]),
        ("extend in.npy --after 3f --before 2f", [None, None, *range(40), None, None, None]),
        ("repair in.npy --frames 10-24", [*range(10), *[None] * 15, *range(25, 40)]),
        ("generate --duration 18f", [None] * 18),
    ],
)
def test_every_job_moves_smoothly_and_leaves_known_frames_alone(run, job, layout):
    assert run(f"{job} --model sparks -o out.npy")[0] == 0
    frames = np.load("out.npy")
    assert frames.shape == (len(layout), 32, 32, 3) and frames.dtype == np.uint8
    assert all(n is None or (f == CLIP[n]).all() for f, n in zip(frames, layout, strict=True))
    changes = steps([*frames, frames[0]] if job.startswith("loop") else frames)
    assert changes.min() > 0.2 * steps(CLIP).mean() and changes.max() < 2 * steps(CLIP).max()


def test_generate_names_its_own_output_and_says_that_the_prompt_is_unused(run):
    status, errors = run("generate --model sparks --prompt rain --duration 0.25s")
    assert status == 0 and "the prompt was not used" in errors
    assert anytween.open("generated.mp4").inspect()["frames"] == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("generate", "such as --model sparks"),
        ("generate --model sparks --size 64x64", "use --size 32x32"),
        ("loop big.png --model sparks", "use --size 32x32"),
        ("loop in.npy --prompt rain", "--prompt needs a diffusion model"),
        ("loop in.npy --model sparks --sampler best", "unknown sampler"),
        ("retime in.npy --fps 2x --model sparks", "use --model default"),
    ],
)
def test_mistakes_end_in_one_line(run, line, message):
    status, errors = run(f"{line} -o out.npy")
    assert status == 1 and message in errors and errors.count("\n") == 1
    assert not Path("out.npy").exists()


def test_the_seed_decides_the_frames():
    first, again, other = (
        anytween.synthesize(CLIP[[0, 9]], [0, 9], [4], "sparks", seed, step=1) for seed in (0, 0, 1)
    )
    assert (first == again).all() and (first != other).any()


@cache
def looped(sampler, seeds):
    """Loops of the paper's length, closed with their first frame, and the evaluations of each."""
    engine, loops = engine_for("sparks", "cpu", sampler=sampler), []
    for seed in range(seeds):
        clip = SparkShot((2, seed))[:16]
        context, times = [*map(Frame.from_array, clip)] * 2, [*range(16), *range(50, 66)]
        new = engine.synthesize(context, times, range(16, 50), seed)
        loops.append([*clip, *(frame.to_array() for frame in new), clip[0]])
    return np.array([steps(frames) for frames in loops]), engine.nfe.evaluations / seeds


def test_cpag_closes_a_loop_and_fifo_does_not():
    """Two loops are too few to hold the seam to the 1.44 steps that fifty average."""
    cpag, fifo = looped("cpag", 2)[0], looped("fifo", 1)[0]
    assert cpag[:, -1].mean() < 1.8 * cpag[:, :15].mean()
    assert cpag[:, -1].max() < 0.5 * fifo[0, -1]


def test_the_default_costs_under_a_third_of_cpag_and_joins_as_smoothly():
    (default, cheap), (cpag, dear) = looped(None, 2), looped("cpag", 2)
    assert cheap <= dear / 3
    assert default[:, [15, -1]].mean() <= cpag[:, [15, -1]].mean()


def test_the_default_rebuilds_hidden_frames_better_than_cpag():
    shown, hidden = [*range(16), *range(24, 40)], range(16, 24)
    default, cpag = (
        np.abs(
            anytween.synthesize(CLIP[shown], shown, hidden, "sparks", sampler=name)
            - CLIP[hidden].astype(float)
        )
        for name in (None, "cpag")
    )
    assert default.mean() < cpag.mean()


def test_the_scene_is_slow_and_cannot_be_reversed():
    shots = np.array([SparkShot((2, seed))[:64] for seed in range(12)], float)
    assert np.abs(np.diff(shots, axis=1)).mean() < 0.15 * np.abs(np.diff(shots, axis=0)).mean()
    change = np.diff(shots, axis=1)
    assert (change**3).mean() > (change**2).mean() ** 1.5  # light comes quickly and goes slowly


@pytest.mark.parametrize(
    ("frames", "at", "words"),
    [
        (CLIP[:2] * 1.0, 2, "far outside the range"),
        (CLIP[:2].astype(int), 2, "far outside the range"),
        (CLIP[:2], 1e9, "reaches at most"),
    ],
)
def test_other_units_and_endless_requests_are_refused(frames, at, words):
    with pytest.raises(anytween.ModelError, match=words):
        anytween.synthesize(frames, [0, 1], [at], "sparks")
