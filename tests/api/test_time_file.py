from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anytween.api.time_file import parse_times, read_times, snap_to_grid
from anytween.errors import InputError
from tests.jobs.fakes import quick, ramp, stream_of

PATH = Path("times.txt")


def clock(times):
    return snap_to_grid(parse_times("\n".join(map(str, times)), PATH).seconds)


@pytest.mark.parametrize(
    "content",
    [
        b"0\n1.5\n3",
        b"\xef\xbb\xbf10\r\n11.5\r\n13\r\n\r\n",
        b'Run 4,\n\n"time (s)",\n# a remark\n"-1.5",\n+0,\n15e-1,\n',
        b"2024-05-01 23:59:59\n2024-05-02T00:00:00.5\n2024-05-02t00:00:02\n",
        b"2024/5/1 9:00:00\n2024/05/01 9:00:01.5\n2024-05-01 9:00:03\n",
        b"2024-05-01T12:00Z\n2024-05-01T14:00:01.5+02:00\n2024-05-01T12:00:03Z\n",
        b'Run 4\r\nframe,Time (s),note\r\n0,0,"dim, wet"\r\n,,\r\n1,1.5,\r\n2,3\r\n',
        b"sep=;\ntimestamp;file\n9:00:00;a\n9:00:01.5;b\n9:00:03;c",
        b"Time, in seconds\n0\n1.5\n3",
        b"9:59:59\n10:00:00.5\n10:00:02",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (path := tmp_path / "times.csv").write_bytes(content)
    assert read_times(path).seconds == [0, Fraction(3, 2), 3]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"0\n0,5\n1", "line 2: '0,5' has a decimal comma"),
        (b"a;b\n0;0.0\n1;0.5", "line 2: .* several columns"),
        (b"frame;time\n0;0\n1;0,5", "line 3: '0,5' has a decimal comma"),
        (b"frame,time\n0,0\n1,0,5", "line 3 has more columns than headings"),
        (b"frame,time\n0,0\n1,\n2,1", "line 3 has no time"),
        (b"0\n1\n2\n3e30", "line 4: '3e30' is 3e.30 usual steps"),
        (b"0\n1e-50\n1\n2", "line 2: '1e-50' is 1e-50 usual steps"),
        (b"2024-05-01,12\n2024-05-02,13", "line 1: .* several columns"),
        (b"01/02/2024\n02/02/2024", "line 1: .* its day or its month first"),
        (b"20240131\n20240201", "line 1: 20240131 could be a date or a number"),
        (b'0\n"1,200.75"', "line 2: .* thousands"),
        (b"0\n#N/A\n2", "line 2: '#N/A'"),
        (b"time\n#DIV/0!\n1\n2", "line 2: '#DIV/0!'"),
        (b"NaN\n1\n2", "line 1"),
        (b"0\n2\n2", "line 3: '2' is not later"),
        (b"5\n2024-05-01", "but the first is a number"),
        (b"2024-05-01\n2024-05-02T00:00Z", "time zone"),
        (b"time\n1", "at least two"),
        ("0\n1".encode("utf-16"), "UTF-8"),
    ],
)
def test_unclear_files_name_the_cause(tmp_path, content, words):
    (path := tmp_path / "times.csv").write_bytes(content)
    with pytest.raises(InputError, match=words):
        read_times(path)


@quick
@given(st.lists(st.text("0123456789.-:,eTZ ", max_size=12), max_size=4))
def test_any_text_gives_rising_times_or_a_message(lines):
    try:
        seconds = parse_times("\n".join(lines), PATH).seconds
    except InputError as error:
        assert str(error).startswith("times.txt")
    else:
        assert seconds == sorted(set(seconds))


@pytest.mark.parametrize(
    ("times", "step"),
    [
        ([0.1 * n for n in range(8)], "1/10"),
        ([1.7e9 + n / 30 for n in range(40)], "1/30"),
        ([float(np.float32(n / 25)) for n in range(40)], "1/25"),
        ([0, 0.033, 0.067], "1/30"),
        ([round(n / 60, 3) for n in range(50)], "1/60"),
        ([round(n / 24, 6) for n in range(50)], "1/24"),
        ([n * 0.7 for n in range(4)], "7/10"),
        ([n * 1e-7 for n in range(4)], "1/10000000"),
        ([0, 86400], "86400"),
    ],
)
def test_rounded_times_are_put_on_their_grid(times, step):
    assert clock(times) == (Fraction(step), [n * Fraction(step) for n in range(len(times))])


def test_a_gap_in_rounded_times_is_a_whole_number_of_steps():
    ticks = [0, 1, 2, 3, 7, 8, 9, 10]
    assert clock(round(n / 30, 3) for n in ticks)[1] == [Fraction(n, 30) for n in ticks]


@pytest.mark.parametrize(
    ("times", "step"), [([0, 10, 21, 30], 10), ([0, 298, 603, 900, 2000], 300)]
)
def test_uneven_times_stay_as_they_are(times, step):
    assert clock(times) == (step, times)


@quick
@given(st.lists(st.decimals("0.001", "50", places=3), min_size=1, max_size=8))
def test_no_time_moves_far_or_passes_another(steps):
    times = [Fraction(sum(steps[:n])) for n in range(len(steps) + 1)]
    usual, moved = snap_to_grid(times)
    assert moved == sorted(set(moved))
    assert max(abs(a - b) for a, b in zip(times, moved, strict=True)) <= usual / 8


def test_a_wrong_count_is_refused_before_any_frame_is_read():
    with pytest.raises(InputError, match="has 3 times, but there are 4 frames"):
        parse_times("0\n1\n2", PATH).apply(stream_of(ramp(range(4))))
