from fractions import Fraction
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anytween.api import parse
from anytween.errors import OptionError
from anytween.timeline import format_ranges
from tests.jobs.fakes import quick

length = partial(parse.parse_length, option="after")
seconds = parse.parse_budget
rate, slow, size, frames = (
    parse.parse_rate,
    parse.parse_slow,
    parse.parse_size,
    parse.parse_frames,
)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (60, "60"),
        (" 60 FPS", "60"),
        (59.94, "60000/1001"),
        ("23.98", "24000/1001"),
        ("2997/100", "2997/100"),
        (Fraction(30000, 1001), "30000/1001"),
        ("2x", "50"),
        (".5x", "25/2"),
    ],
)
def test_rates(given, expected):
    assert rate(given).resolve(Fraction(25)) == Fraction(expected)


def test_lengths_sizes_and_frame_lists():
    counts = [
        length(text).count_frames(Fraction(24)) for text in ("12f", "1.5s", "250ms", "1ms", "1min")
    ]
    assert counts == [12, 36, 6, 1, 1440]
    assert seconds("1.5h") == 5400 and slow("2.5x") == Fraction(5, 2)
    assert size("640 X 360") == size((640, 360)) == (640, 360)
    assert frames("60 \N{EN DASH} 65; 90,\n") == [range(60, 66), range(90, 91)]


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (rate, ["", "0", "-1", "nan", "1/0", "29,97", "1e9", "2000000", True]),
        (slow, ["0", "fast", "5000", "0.0001"]),
        (length, ["12", 12, "1.5f", "0s", "-1s"]),
        (seconds, ["20", "20f", "366d"]),
        (size, ["0", "0p", "-1x-1", "0x10", "99999x1", "16000x16000", (1, 2, 3), 99999, (1.5, 2)]),
        (frames, ["", "5-3", "-1", "1.5", "3-", [-1], range(10**15)]),
    ],
)
def test_bad_values_name_their_option(parse, texts):
    for text in texts:
        with pytest.raises(OptionError, match=r"^`(fps|slow|after|budget|size|frames)` "):
            parse(text)


@quick
@given(st.sets(st.integers(0, 40), min_size=1).map(sorted))
def test_listed_frames_can_be_given_back(numbers):
    assert [n for part in frames(",".join(format_ranges(numbers))) for n in part] == numbers


@pytest.mark.parametrize(
    ("spelled", "short"),
    [("2 sec", "2s"), ("1 Second", "1s"), ("12 frames", "12f"), ("5mins", "5m"), ("2 hrs", "2h")],
)
def test_units_may_be_spelled_out(spelled, short):
    assert length(spelled) == length(short)


@pytest.mark.parametrize(
    ("given", "picture", "expected"),
    [
        (160, [(1920, 1080)], (160, 90)),
        ("160x-1", [(1080, 1920)], (160, 284)),
        ((-1, 90), [(1920, 1080)], (160, 90)),
        ("720p", [(1080, 1920)], (720, 1280)),
        ("480p", [(1920, 1080)], (853, 480)),
        ("-2:480", [(1920, 1080), 1, True], (854, 480)),
        ("640", [(720, 576), Fraction(64, 45)], (640, 360)),
        ("4", [(1000, 2)], (4, 1)),
    ],
)
def test_one_side_keeps_the_shape(given, picture, expected):
    assert size(given)(*picture) == expected and size(str(size(given))) == size(given)


def test_the_other_side_is_within_the_limit_too():
    with pytest.raises(OptionError, match="at most"):
        size("30000")((16, 9))
