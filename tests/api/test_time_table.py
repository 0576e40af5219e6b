"""Time files as loggers, spreadsheets, pandas and R write them are read right, or refused."""

from datetime import UTC, datetime, timedelta
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytween.api.time_file import parse_times
from anytween.errors import InputError
from tests.jobs.fakes import quick, ramp, stream_of

START = datetime(2024, 5, 13, 23, 55)
MOMENTS = [START + timedelta(minutes=minutes) for minutes in (0, 5, 15)]
EXIF = "2024:05:01 12:00:0"
LAYOUTS = [
    ("", "%Y-%m-%d_%H-%M"),
    ("", "%Y-%m-%dT%H-%M-%S"),
    ("", "%Y-%m-%d-%H:%M"),
    ("", "%Y-%m-%d at %H.%M.%S"),
    ("", "%Y%m%d_%H%M%S"),
    ("", "%Y%m%dT%H%M"),
    ("", "%G-W%V-%uT%H:%M"),
    ("DateTimeOriginal", "%Y:%m:%d %H:%M:%S"),
    ("", "%Y/%m/%d %I:%M:%S %p"),
    ("", "%B %d, %Y %I:%M %p"),
    ("", "%d-%b-%Y %H:%M:%S"),
    ("", "%a %b %d %H:%M:%S %Y"),
    ("", "%Y-%m-%d,%H:%M"),
    ("Datum;Uhrzeit", "%Y-%m-%d;%H:%M"),
    ("date (dd/mm/yyyy)", "%d/%m/%Y %H:%M"),
    ("Date,Time", "%Y-%m-%d,%H:%M"),
    ("day,time", "%Y-%m-%d,%H:%M"),
    ("time\tday\tfile", "%I:%M %p\t%Y-%m-%d\ta.png"),
    ("date,hour", "%Y-%m-%d,%H:%M"),
    ("date,hour,minute", "%Y%m%d,%H,%M"),
    ("date,day,local_time", "%Y-%m-%d,%a,%H:%M"),
    ("date,time,half", "%Y-%m-%d,%I:%M,%p"),
    ("date,hour,minute,ampm", "%Y-%m-%d,%I,%M,%p"),
    ("year,month,day,hour,minute", "%Y,%m,%d,%H,%M"),
    ("Year;Month;Day;Time", "%Y;%b;%d;%H:%M"),
    ("year,doy,hour,min", "%Y,%j,%H,%M"),
    ("timestamp,year,hour,min,max", "%Y-%m-%d %H:%M,%Y,%H,3,9"),
    ("time,remarks", "%Y-%m-%dT%H:%M,checked"),
    (",rain", "%Y-%m-%d %H:%M:%S,0.5"),
]


def parse(text):
    return parse_times(text, Path("times.csv"))


def write(layout, moments):
    return "\n".join([layout[0], *(moment.strftime(layout[1]) for moment in moments)])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_dates_across_midnight(layout):
    times = parse(write(layout, MOMENTS))
    assert (times.origin, times.seconds) == (START, [0, 300, 900])


@settings(quick, max_examples=200)
@given(
    st.sampled_from(LAYOUTS),
    st.datetimes(datetime(1971, 1, 1), datetime(2099, 1, 1)),
    st.lists(st.integers(1, 100_000), min_size=1, max_size=3),
)
def test_any_dates_come_back_as_written(layout, start, steps):
    start, minutes = start.replace(second=0, microsecond=0), [0, *accumulate(steps)]
    try:
        times = parse(write(layout, [start + timedelta(minutes=n) for n in minutes]))
    except InputError as error:
        assert "daylight saving" in str(error)
    else:
        assert (times.origin, times.seconds) == (start, [60 * n for n in minutes])


@pytest.mark.parametrize(
    ("zone", "hours"),
    [(" UTC", 0), ("Z", 0), (" GMT", 0), (" UTC+2", 2), (" -0530", -5.5), (" +0000 UTC", 0)],
)
def test_zones(zone, hours):
    times = parse(write(("", f"%Y-%m-%d %H:%M:%S{zone}"), MOMENTS))
    assert times.origin == START.replace(tzinfo=UTC) - timedelta(hours=hours)
    assert times.seconds == [0, 300, 900]


@pytest.mark.parametrize(
    ("text", "step"),
    [
        ("9:55|10:00", 300),
        ("11:55 AM|12:00 PM", 300),
        ("12:55 a.m.|1:00 a.m.", 300),
        ("12:00 UTC|12:05 UTC", 300),
        ("time (mm:ss)|59:58|60:03", 5),
        ("00:59.5|01:00.0", "1/2"),
        ("0 days 23:00:00|1 days 01:00:00", 7200),
        ("30 s|2 min", 90),
        ("time (ms)|0|40", "1/25"),
        ("t [min]|0|1.5", 90),
        ("time_s|0|2", 2),
        ("Time/h|0|2", 7200),
        ("Time, in hours|0|2", 7200),
        ("Zeit (min)|0|2", 120),
        ("time (\N{MICRO SIGN}s)|0|2", "2/1000000"),
        ("hours since 2024-05-01|0|2", 7200),
        ("frame,ElapsedTime-ms|0,0|1,40", "1/25"),
        ("frame,timestamp_ns|0,1714564800000000001|1,1714564800000000003", "2/1000000000"),
        ("# time (ms)|0|40", "1/25"),
        ("time|ms|0|40", "1/25"),
        ("time,level|ms,V|0,1|40,2", "1/25"),
        ("frame,time|-,ms|0,0|1,40", "1/25"),
        ("file,time|t_0.png,0|t_1.png,2|t_2.png,3", 2),
        ("time,unit|0,min|2,min", 120),
        ("Taken every 5 min|0|2", 2),
        ("Time lapse, run 4|frame,time|0,0|1,2", 2),
        ("time,exposure time (ms),w,h,min,max|0,5,4,3,0,9|2,6,4,4,1,9", 2),
        ("t,x,y,T (K)|0,1,1,280|2,1,1,281", 2),
        ("day,time|1,23:00|2,23:30", 88_200),
        ("day,hour|1,23|2,1", 7200),
        ("date,hour|2024-05-01,23|2024-05-02,6", 25_200),
        ("date,hour|2024-05-01,11 PM|2024-05-02,6 AM", 25_200),
        ("date,hour|2024-05-01 00:00:00,23|2024-05-02 00:00:00,6", 25_200),
        ("time,ms|12:00:00,900|12:00:01,100", "1/5"),
        ("sec,nsec|5,900000000|6,0", "1/10"),
        ("time,zone|2024-10-27 02:30,+02:00|2024-10-27 02:00,+01:00", 1800),
        ("time (UTC)|2024-03-31 01:30|2024-03-31 03:00|2024-03-31 03:30", 5400),
        ("12/05/2024|13/05/2024", 86_400),
        ("5/12/2024 1:00 PM|5/13/2024 1:00 PM", 86_400),
        ("weekday,time|Mon,08:00|Mon,09:00", 3600),
        ("weekday,date,time|Mon,20240513,08:00|Tue,20240514,09:00", 90_000),
        ("time,site|08:00,Marburg|09:00,Junction", 3600),
        (f"SourceFile,DateTimeOriginal,SubSecTimeOriginal|a,{EXIF}0,05|b,{EXIF}1,5", "1.45"),
        (f"CreateDate,SubSecTime,SubSecTimeDigitized|{EXIF}0,100,100|{EXIF}0,35,35", "1/4"),
        (f"DATETIMEORIGINAL,SUBSECTIMEORIGINAL|{EXIF}0,05|{EXIF}1,5", "1.45"),
        (f"Date Time Original,Sub Sec Time Original|{EXIF}0,05|{EXIF}1,5", "1.45"),
        (f"SourceFile,SubSecDateTimeOriginal|a,{EXIF}0.05|b,{EXIF}1.5", "1.45"),
        ("date,hour|2024-05-01,12.5|2024-05-01,13", 1800),
        ("date,hour|2024-05-01,12.50|2024-05-01,12.75", 900),
        ("date,hour|2024-05-01,12.100|2024-05-01,12.200", 360),
        (",time|0,0.0|1,2.5", "5/2"),
        (",0|0,0.0|1,2.5", "5/2"),
        (",0|0,2024-05-01 12:00:00|1,2024-05-01 12:05:00", 300),
        ("Unnamed: 0,time|3,0.0|7,2.5", "5/2"),
        ('"","x"|"1",0|"2",2.5', "5/2"),
        ('"time"|"1",0|"2",2.5', "5/2"),
    ],
)
def test_the_first_step_in_seconds(text, step):
    assert parse(text.replace("|", "\n")).seconds[:2] == [0, Fraction(step)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("2024-05-01 12.05|2024-05-01 12.10", "fraction of an hour"),
        ("2024-05-01T12-05|2024-05-01T12-10", "UTC offset"),
        ("2024-05-01 12:05.5|2024-05-01 12:06.5", "part of a minute"),
        ("2024-05-01 12:00-12:05|2024-05-01 12:05-12:10", "no time zone"),
        ("2024-05-01 09:00-10:00|2024-05-01 10:00-11:00|2024-05-01 11:00-12:00", "span"),
        ("2024-05-01+02:00|2024-05-02+02:00", "not one number"),
        ("2024-05-01 12:00 IST|2024-05-01 12:05 IST", "names a time zone"),
        ("date,time|01/02/2024,12:00|01/02/2024,12:05", "day or its month first"),
        ("13/05/24|14/05/24", "day or its month first"),
        ("13/05/2024|05/14/2024", "not a date in the calendar"),
        ("2024-13-01|2024-14-01", "not a date in the calendar"),
        ("time|1 May 12:00|2 May 12:00", "year of four digits"),
        ("23:55|00:00", "midnight"),
        ("30:00|31:00", "hours or minutes"),
        ("1150|1155|1200", "clock time or a number"),
        ("2024-03-31 01:30|2024-03-31 03:00|2024-03-31 03:30", "line 2: .* daylight saving"),
        ("2024-11-03 00:00|2024-11-03 01:00|2024-11-03 01:00|2024-11-03 02:00", "daylight"),
        ("time (m)|0|1", "one clear unit"),
        ("time (10 ms)|0|1", "one clear unit"),
        ("date,time|2024-05-01,1200|2024-05-02,1300", "'date' and 'time' both bear"),
        ("date,hour|2024-05-01,1200|2024-05-01,1300", "both bear"),
        ("date,heure|2024-05-01,12:00|2024-05-02,13:00", "'date' and 'heure' both bear"),
        ("date,forecast hour|2024-05-01,3|2024-05-02,6", "both bear"),
        ("day,time|Mon,12:00|Tue,13:00", "both bear"),
        ("weekday,time|Mon,08:00|Tue,09:00|Wed,10:00|Fri,11:00", "'time' and 'weekday' both bear"),
        ("weekday,time|1,08:00|2,09:00", "both bear"),
        ("x,time (h)|Monday,8|Tuesday,9", "both bear"),
        ("Tag,time|Mo,08:00|Di,09:00", "both bear"),
        ("when,time|1 May,08:00|2 May,09:00", "both bear"),
        ("when,time|05/01,08:00|05/02,09:00", "both bear"),
        ("Datum,time|20240501,08:00|20240502,09:00", "both bear"),
        ("Datum,time|2024-05-01,8|2024-05-02,9", "both bear"),
        ("time,hundredths|12:00:00,5|12:00:01,50", "both bear"),
        (f"DateTimeOriginal,SubSecDateTimeOriginal|{EXIF}0,{EXIF}0.1|{EXIF}1,{EXIF}1.9", "both"),
        ("date|240130|240131|240201|240202", "a date or a number"),
        ("date|240131|240201", "a date or a number"),
        ("month|202311|202312|202401|202402", "a date or a number"),
        ("202311|202312|202401", "a date or a number"),
        ("week|202351|202352|202401", "a date or a number"),
        ("day|2023364|2023365|2024001", "a date or a number"),
        ("23364|23365|24001", "a date or a number"),
        ("2401312350|2401312355|2402010000", "a date or a number"),
        ("1150|1158|1203|1210", "clock time or a number"),
        ("950|955|1000", "clock time or a number"),
        ("95958|95959|100001", "clock time or a number"),
        ("125959.0|125959.5|130000.0", "clock time or a number"),
        ("12.50|12.55|13.00", "clock time or a number"),
        ("date,hour|2024-05-01,12.50|2024-05-01,12.55|2024-05-01,13.00", "clock time or a number"),
        ("date,hour|2024-05-01,12.10|2024-05-01,12.20", "line 2: '12.10' .* fraction of an hour"),
        ("day,time|1,0.5|2,0.75", "both bear"),
        ("month,day,time|5,1,12:00|6,2,12:00", "both bear"),
        ("time,tz|2024-05-01 12:00,2|2024-05-01 13:00,1", "both bear"),
        ("time (s),time (ms)|0,0|1,1000", "both bear"),
        ("date,time|2024-05-01,12:00|,12:05", "line 3 has no time"),
    ],
)
def test_what_has_two_readings_is_refused(text, words):
    with pytest.raises(InputError, match=words):
        parse(text.replace("|", "\n"))


@pytest.mark.parametrize("first", [0, 98, 1158, 45_290, 200_001, 240_129, 2_023_363, 1_701_011_258])
@pytest.mark.parametrize("steps", [(1, 1, 1, 1), (1, 1, 2, 1), (50, 50, 50), (40, 40, 80, 40)])
def test_counters_and_unix_times_stay_numbers(first, steps):
    seconds = [0, *accumulate(steps)]
    assert parse("\n".join(str(first + n) for n in seconds)).seconds == seconds


HEADINGS = [
    "time",
    "date",
    "day",
    "hour",
    "min",
    "ms",
    "year",
    "month",
    "doy",
    "zone",
    "unit",
    "x",
    "",
    "t (h)",
]
CELLS = [
    "1",
    "2",
    "60",
    "2024",
    "1e99",
    "-1",
    "9:30",
    "23:59:59",
    "PM",
    "UTC",
    "+02:00",
    "May",
    "Mon",
    "2024-05-01",
    "20240501",
    "ms",
]
CELLS += ["", "0001-01-01 00:00", "9999-12-31 24:00", "1 May 2024", "13/05/2024"]


@pytest.mark.parametrize("width", [1, 2, 3, 4])
@quick
@given(st.data())
def test_any_table_gives_rising_times_or_one_line(width, data):
    rows = [
        data.draw(st.lists(st.sampled_from(words), min_size=width, max_size=width))
        for words in (HEADINGS, CELLS, CELLS)
    ]
    try:
        seconds = parse("\n".join(map(",".join, rows))).seconds
    except InputError as error:
        assert str(error).startswith("times.csv") and "\n" not in str(error)
    else:
        assert seconds == sorted(set(seconds))


def test_rounding_and_reports_follow_the_unit_of_the_file():
    times = parse("time (min)\n1\n1.0167\n1.0333\n1.05")
    stream = times.apply(stream_of(ramp(range(4))))
    assert [timed.time for timed in stream.frames()] == [0, 1, 2, 3]
    label = times.make_labeller(stream.edits)
    assert [label(Fraction(seconds)) for seconds in (1, 6)] == [1.0167, 1.1]
