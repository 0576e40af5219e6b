"""The order of a folder's images, and the gaps that their names show."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anytween.errors import InputError
from anytween.media.file_numbering import find_frame_steps, sort_frames
from tests.jobs.fakes import quick


def name_files(stems):
    return [Path(f"{stem}.png") for stem in stems.split()]


@pytest.mark.parametrize(
    "stems",
    [
        "t_0 t_0.25 t_0.5 t_0.75 t_1",
        "t_1.25s t_1.5s t_1.75s",
        "t_0,25 t_0,5 t_0,75",
        "t_1.18 t_1.19 t_1.2 t_1.21",
        "t_0.1 t_0.2 t_0.30000000000000004 t_0.4",
        "t_-10 t_-9 t_-8",
        "t-2 t-1 t0 t+1",
        "t=-0.50 t=-0.25 t=0.00 t=0.25",
        "z_-002 z_-001 z_0000",
        "-1.5 -1 -0.5",
        "t_5e-05 t_0.0001 t_0.00015",
        "t9.0e-01 t1.0e+00 t1.1e+00",
        "frame-8 frame-9 frame-10",
        "frame-0.25 frame-0.5 frame-0.75",
        "out_-001 out_-002 out_-003",
        "shot.0009 shot.0010 shot.0011",
        "shot1.9999 shot1.10000",
        "v1.9_010 v1.10_001 v1.10_002",
        "v1.5_001 v1.25_001",
        "1.9 1.10 1.11 2.1",
        "1.08 1.09 2.01",
        "2024.5.9 2024.5.10 2024.10.1",
        "2024-05-31 2024-06-01",
        "s1e9 s1e10 s2e1",
        "a9 a10 b1",
        "t_0 t_0p25 t_0p5 t_0p75 t_1",
        "t_m0p5 t_m0p25 t_0",
        "plot1p5 plot1p23 plot2p7",
        "1080p30_9 1080p30_10",
        "11am 12pm 1pm",
        "2024-05-01-11-59-PM 2024-05-02-12-00-AM 2024-05-02-01-00-AM",
        "20240501_1159AM 20240501_0100PM",
        "jan feb march april",
        "Nov Dec Jan Feb",
        "01_apr 02_may 03_jun 04_jul 05_aug 06_sep 07_oct 08_nov 09_dec 10_jan",
        "sst_Dec_2023 sst_Jan_2024 sst_Feb_2024",
        "2024-Jan-31 2024-Feb-01",
        "31Jan2024_12-00 01Feb2024_11-00",
        "Wed_Jan_31st_2024 Thu_Feb_1st_2024",
        "31-Dec-23 01-Jan-24",
        "30.01.2024 31.01.2024 1.2.2024",
        "cam1_12-31-2023 cam1_01-01-2024",
        "31012024 01022024",
        "31-01-24 01-02-24",
        "23-12-15 24-01-15",
        "12-15-21 12-16-20",
        "2024-05-01_2000 2024-05-02_1930",
        "31-01-2024_11.00PM 01-02-2024_11.30AM 01-02-2024_1.00PM",
    ],
)
def test_order_without_gaps(stems):
    files = name_files(stems)
    assert sort_frames(files[::-1]) == files
    assert set(find_frame_steps(files)) == {1}


@pytest.mark.parametrize(
    "stems", ["t_0.25 t_0.5 t_1", "t_-2 t_-1 t_1", "f-1 f-2 f-4", "1.8 1.9 1.11", "a.01 a.02 a.04"]
)
def test_a_skipped_number_is_a_gap(stems):
    files = name_files(stems)
    assert sort_frames(files[::-1]) == files and find_frame_steps(files) == [1, 2]


@pytest.mark.parametrize("space", [" ", "\N{NARROW NO-BREAK SPACE}"])
def test_screenshots_follow_the_twelve_hour_clock(space):
    clocks = ["12.30.00 AM", "9.05.00 AM", "11.59.00 AM", "12.59.00 PM", "1.00.00 PM"]
    files = [Path(f"Screenshot 2024-05-01 at {c.replace(' ', space)}.png") for c in clocks]
    assert sort_frames(files[::-1]) == files and set(find_frame_steps(files)) == {1}


def test_dates_with_two_orders_are_refused():
    with pytest.raises(InputError, match="day or the month first"):
        sort_frames(name_files("01-01-2024 01-02-2024 02-01-2024"))


@quick
@given(
    st.integers(-50, 50),
    st.sampled_from([1e-6, 0.01, 0.04, 0.1, 0.125, 0.25, 2.5, 1e6]),
    st.sampled_from(["{:g}", "{!r}", "{:.7f}", "{:.4e}"]),
    st.permutations(range(12)),
)
def test_printed_floats_sort_by_value(first, step, template, order):
    files = [Path(f"t_{template.format((first + n) * step)}.png") for n in range(12)]
    assert sort_frames([files[n] for n in order]) == files
