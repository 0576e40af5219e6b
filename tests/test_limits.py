"""What lies beyond the limits, or is no value at all, is refused in one line."""

import math
from fractions import Fraction
from itertools import count

import numpy as np
import pytest

import anytween
from anytween import InputError, OptionError
from anytween.api import parse
from anytween.jobs.retime import retime
from anytween.limits import check_frame_size
from tests.analysis.footage import shot
from tests.jobs.fakes import fake_runner, ramp, stream_of
from tests.media import claims

FRAMES = shot(3, size=(16, 16))
NO_NUMBERS = [-1, math.nan, math.inf, -math.inf, "1e999", 10**5000, "", "3 parsecs", [], 2j]
CALLS = {
    "fps": lambda clip, v: clip.retime(fps=v),
    "slow": lambda clip, v: clip.retime(slow=v),
    "frames": lambda clip, v: clip.repair(v),
    "after": lambda clip, v: clip.extend(after=v),
    "before": lambda clip, v: clip.extend(before=v),
    "samples": lambda clip, v: clip.extend("1f", samples=v),
    "duration": lambda clip, v: clip.loop(duration=v),
    "duration of a bridge": lambda clip, v: anytween.bridge(clip, clip, v),
    "duration from nothing": lambda _, v: anytween.generate(v),
    "size": lambda _, v: anytween.open("in.npy", v),
    "size as a pair": lambda _, v: anytween.generate("1f", (v, 8)),
    "crf": lambda clip, v: clip.save("out.mp4", crf=v),
    "seed": lambda clip, v: clip.retime("2x", seed=v).save(),
    "seed for arrays": lambda _, v: anytween.synthesize(FRAMES, range(3), [1], seed=v),
    "seed for training": lambda _, v: anytween.train("in.npy", "model", seed=v),
    "budget": lambda _, v: anytween.train("in.npy", "model", budget=v),
    "stride": lambda _, v: anytween.train("in.npy", "model", stride=v),
    "windows": lambda _, v: anytween.evaluate("in.npy", windows=v),
    "pairs": lambda _, v: anytween.evaluate(pairs=v),
    "samples to score": lambda _, v: anytween.evaluate("in.npy", samples=v),
}


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", FRAMES)
    return anytween.open("in.npy")


@pytest.mark.parametrize("name", CALLS)
def test_what_is_no_value_names_its_option(clip, tmp_path, name):
    option = name.split()[0]
    for value in NO_NUMBERS if option in ("seed", "crf", "frames") else [*NO_NUMBERS, 0]:
        with pytest.raises(OptionError, match=f"^`{option}` .{{,150}}$"):
            CALLS[name](clip, value)
    assert [path.name for path in tmp_path.iterdir()] == ["in.npy"]


def test_numbers_without_end_are_not_written_out(clip):
    with pytest.raises(OptionError, match="at most 1,000,000 numbers"):
        clip.repair(count())
    with pytest.raises(OptionError, match="at most 1,000,000 times"):
        anytween.synthesize(FRAMES, range(3), range(10**15))


@pytest.mark.parametrize("time", [math.nan, math.inf, 1e308, -1e308, 10**400, "1s", None])
def test_times_that_are_none(time):
    for times, at in ([0, 1, time], [0.5]), ([0, 1, 2], [time]):
        with pytest.raises(OptionError, match=r"^`(times|at)`"):
            anytween.synthesize(FRAMES, times, at)


def test_frames_too_close_to_tell_apart():
    with pytest.raises(OptionError, match="too close"):
        anytween.synthesize(FRAMES, [0, 1e-300, 1], [2])


@pytest.mark.parametrize(
    ("times", "at"),
    [([0, 1e-29, 2e-29], [-1e30, 1e30]), ([-1e17, 0, 1], [-1, 2]), ([0, 1e-17, 1], [-1, 0.5, 2])],
)
def test_times_at_the_limits_give_pictures(times, at):
    made = anytween.synthesize(FRAMES.astype(np.float32), times, at)
    assert np.isfinite(made).all() and made.std() > 0


def test_real_use_is_within_the_limits():
    for size in (7680, 4320), (16_384, 8192), (30_000, 2000):
        check_frame_size(parse.parse_size(size), "in.mp4", channels=4)
    assert parse.parse_rate(100_000).value == 100_000
    assert parse.parse_length("1h", "after").count_frames(Fraction(25)) == 90_000


def test_an_array_beyond_the_limits():
    for shape in (2, 20_000, 20_000), (2, 1, 40_000), (2, 1, 1, 5000), (10**9, 1, 1):
        with pytest.raises(InputError, match="the limit is"):
            frames = np.broadcast_to(np.uint8(0), shape)
            anytween.synthesize(frames, [0, 1], [0.5], axes="TYXC"[: len(shape)])


def test_a_leap_in_the_timestamps_is_not_filled_for_ever():
    stream = retime(
        stream_of(ramp(range(4)), [0, 1, 2, 10**9]), fake_runner(), Fraction(48), Fraction(1)
    )
    with pytest.raises(InputError, match="would be held for"):
        list(stream.frames())


@pytest.mark.parametrize("side", [13_000, 16_000])
@pytest.mark.parametrize("kind", ["png", "apng", "gif", "webp", "jpg", "tga", "tif", "y4m"])
def test_a_header_that_claims_a_huge_frame(tmp_path, capfd, recwarn, kind, side):
    with pytest.raises(InputError, match=r"limit is 32,000 pixels a side and 150,000,000 in all$"):
        anytween.open(claims.written(tmp_path, getattr(claims, kind), side))
    assert capfd.readouterr() == ("", "") and not recwarn


@pytest.mark.parametrize(
    ("make", "claim"),
    [
        (claims.npy, [60_000]),
        (claims.npy, [16, 10**12]),
        (claims.npy, [2**40, 2**40]),
        (claims.imagej, [10**9]),
        (claims.shaped, [10**12]),
        (claims.shaped, [3]),
        (claims.ome, [10**9]),
        (claims.ome, [3]),
    ],
)
def test_a_header_that_claims_what_is_not_there(tmp_path, capfd, recwarn, make, claim):
    with pytest.raises(InputError, match=r"^.*(damaged|the limit is).*$"):
        anytween.open(claims.written(tmp_path, make, *claim)).inspect()
    assert capfd.readouterr() == ("", "") and not recwarn
