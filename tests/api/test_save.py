"""Saving a chain of jobs: reports, time files, contrast stretching and TIFF calibration."""

import csv
import json
from fractions import Fraction

import numpy as np
import pytest
import tifffile

import anytween
from anytween import InputError, OutputError
from anytween.conversion import convert
from anytween.engines import loading
from anytween.frame import PixelFormat
from tests.analysis.footage import shot
from tests.jobs.fakes import Blender, ramp
from tests.media import footage


@pytest.fixture(autouse=True)
def loaded(monkeypatch, tmp_path):
    """The models that jobs asked for. Each is a Blender."""
    names = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        loading, "load_engine", lambda options, _: names.append(options.model) or Blender()
    )
    return names


def open_stack(tmp_path, values, times=None):
    np.save("in.npy", ramp(values))
    (tmp_path / "times.txt").write_text("\n".join(map(str, times or [])))
    return anytween.open("in.npy", times=times and "times.txt")


def read_rows(path):
    return json.loads(path.read_text())


def test_100_frames_at_25_give_240_at_60(tmp_path):
    footage.save(tmp_path / "in.mp4", footage.as_frames(footage.pan(100)))
    result = anytween.open("in.mp4").retime(fps=60).save()
    source, frames, _ = footage.read(tmp_path / "in-60fps.mp4")
    assert (len(frames), source.info.rate, source.info.constant_rate) == (240, 60, True)
    assert (result.frames, result.made, result.duration, result.notes) == (240, 220, 4, [])


def test_sound_follows_slow_motion_and_a_new_opening(tmp_path):
    tone = footage.tone(0.4, during="0.1,0.3")
    footage.ffmpeg(tmp_path / "in.mkv", f"{tone} {footage.X264} -c:a flac", footage.pan(10))
    result = anytween.open("in.mkv").retime(slow=3).extend(before="5f").save("out.mkv")
    assert (result.frames, result.rate) == (35, 25)
    assert footage.heard(footage.sound(result.path)) == pytest.approx((0.5, 1.1), abs=0.06)


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv"])
def test_lossless_repair_changes_only_the_bad_frame(tmp_path, name):
    images = shot(10)
    images[4] = images[3]
    footage.ffmpeg(tmp_path / "in.mp4", footage.X264, images)
    result = anytween.open("in.mp4").repair().save(name, lossless=True)
    before, after = (footage.read(tmp_path / path)[1] for path in ("in.mp4", name))
    pairs = zip(before, after, strict=True)
    same = [all(map(np.array_equal, a.frame.planes, b.frame.planes)) for a, b in pairs]
    assert same == [n != 4 for n in range(10)] and result.notes[0] == "Rebuilt frame 4."


def test_gaps_in_measured_data_are_filled_in_its_own_units_and_reported(tmp_path):
    dates = [f"2024-05-01T12:{minute:02}:00" for minute in (0, 5, 10, 20, 25, 30)]
    clip = open_stack(tmp_path, [-90, np.nan, -80, -70, -65, -60], dates)
    result = clip.repair().save("out.npy", report="report.csv")
    assert np.load("out.npy") == pytest.approx(ramp(range(-90, -55, 5)))
    assert result.notes == ["Rebuilt frame 1.", "Rebuilt what was dropped after frame 2."]
    table = list(csv.reader((tmp_path / "report.csv").read_text().splitlines()))
    assert table[0] == ["frame", "time", "kind", "model", "confidence"] and len(table) == 8
    assert table[3:5] == [
        ["2", "2024-05-01T12:10:00", "real", "", ""],
        ["3", "2024-05-01T12:15:00", "made", "default", ""],
    ]


@pytest.mark.parametrize("job", ["loop", "extend", "bridge", "repair"])
def test_missing_frames_that_stay_in_the_output_are_named(tmp_path, job):
    clip = open_stack(tmp_path, [0, 1, np.nan, np.nan, 4, 5, 6, 7])
    jobs = {
        "loop": clip.loop(True, "1f"),
        "extend": clip.extend("1f"),
        "bridge": anytween.bridge(clip, clip.repair(), "1f"),
        "repair": clip.repair().loop(True, "1f"),
    }
    notes = jobs[job].save("out.npy").notes
    told = "The output has no values at frames 2-3; repair fills short gaps." in notes
    assert told == (job != "repair")


def test_the_report_lists_only_the_frames_that_a_fast_gif_has(tmp_path):
    np.save("in.npy", footage.pan(6))
    result = anytween.open("in.npy").retime(100).save("out.gif", report="report.json")
    written = footage.read(result.path)[1]
    assert result.frames == len(read_rows(tmp_path / "report.json")) == len(written) < 24
    assert result.duration == float(sum(timed.duration for timed in written)) == 0.24


def test_reported_times_stay_true_through_a_chain(tmp_path):
    clip = open_stack(tmp_path, [10, 12, 14, 16], [10, 12, 14, 16])
    clip.extend(before="1f").retime(slow=2).save("out.npy", report="report.json")
    assert [row["time"] for row in read_rows(tmp_path / "report.json")] == list(range(8, 18))
    assert np.load("out.npy")[:, 0, 0] == pytest.approx(range(8, 18))


def test_rounded_times_keep_every_frame_and_their_own_labels(tmp_path):
    times = [0, 0.033, 0.067, 0.1, 0.133]
    clip = open_stack(tmp_path, range(5), times)
    assert clip.retime("2x").save("out.npy", report="report.json").rate == 60
    real = [row["time"] for row in read_rows(tmp_path / "report.json") if row["kind"] == "real"]
    assert real == times


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.gif"])
@pytest.mark.parametrize(
    ("times", "rate"),
    [([0, 3600, 7200, 10900], 10), ([0, 1e-6, 2e-6, 3e-6], 10), ([0, 0.2, 0.1 * 3, 0.5], 5)],
)
def test_any_clock_gives_a_playable_video(tmp_path, name, times, rate):
    np.save("in.npy", footage.pan(4))
    (tmp_path / "times.txt").write_text("\n".join(map(str, times)))
    result = anytween.open("in.npy", times="times.txt").extend(before="1f").save(name)
    source, frames, _ = footage.read(result.path)
    assert result.rate == rate and len(frames) == 5 and not source.describe()["tracks"]
    assert not any("ound" in note for note in result.notes)


def test_size_comes_before_the_job(tmp_path):
    np.save("in.npy", footage.pan(3))
    result = anytween.open("in.npy", size="21x9").retime("2x").save()
    assert np.load("in-2x.npy").shape == (6, 9, 21, 3) and result.size == (21, 9)


@pytest.mark.parametrize(
    ("output", "report", "words"),
    [
        ("taken.npy", None, "already exists"),
        ("out.npy", "taken.npy", "already exists"),
        ("in.npy", None, "is an input"),
        ("out.npy", "times.txt", "is an input"),
        ("absent/out.npy", None, "does not exist"),
        ("out.npy", "out.npy", "outside the output"),
        ("out.npy", "empty", "is a folder"),
    ],
)
def test_a_bad_output_is_refused_before_a_model_loads(tmp_path, loaded, output, report, words):
    (tmp_path / "taken.npy").touch()
    (tmp_path / "empty").mkdir()
    with pytest.raises(OutputError, match=words):
        open_stack(tmp_path, range(3), [0, 1, 2]).repair().save(output, report=report)
    assert not loaded


def test_a_failed_job_leaves_no_output_and_no_report(tmp_path):
    clip = open_stack(tmp_path, [np.nan] * 3).extend(after="1f")
    with pytest.raises(InputError):
        clip.save("out.npy", report="report.csv")
    assert {path.name for path in tmp_path.iterdir()} == {"in.npy", "times.txt"}


def test_a_rate_too_low_for_video_is_refused(tmp_path):
    np.save("in.npy", footage.pan(3))
    with pytest.raises(OutputError, match="seconds apart"):
        anytween.open("in.npy").retime(Fraction(1, 10**10)).save("out.mp4")


@pytest.mark.parametrize("length", ["15min", "1m", "0.5h", "1d"])
def test_a_long_time_needs_a_clock(tmp_path, length):
    stack = open_stack(tmp_path, range(4))
    jobs = stack.extend(length), stack.extend(before=length), stack.loop(duration=length)
    for job in (*jobs, anytween.bridge(stack, stack, length)):
        with pytest.raises(anytween.OptionError, match=r"3f.*`times`"):
            job.save("out.npy")


def test_seconds_need_no_clock_and_minutes_take_that_of_a_time_file(tmp_path):
    nominal = open_stack(tmp_path, range(4)).extend("0.2s").save("a.npy")
    timed = open_stack(tmp_path, range(4), [0, 300, 600, 900]).extend("15min").save("b.npy")
    assert (nominal.made, nominal.clocked, timed.made, timed.clocked) == (5, False, 3, True)


def make_deep_stack(low, high):
    """16 bits, of which the first frame has the lower half of that range and the last the upper."""
    slope = np.linspace(0, 0.5, 64) + np.linspace(0, 0.5, 4)[:, None, None] + np.zeros((48, 1))
    return np.rint(low + slope * (high - low)).astype(np.uint16)


def find_peaks(path):
    """Return each frame's brightest value, from 0 to 1."""
    grey = PixelFormat("grey", np.dtype(np.float32), 32)
    return [convert(timed.frame, grey).planes[0].max() for timed in footage.read(path)[1]]


@pytest.mark.parametrize("suffix", [".gif", ".mp4", ".webm", ".webp"])
@pytest.mark.parametrize("hot", [False, True])
def test_a_small_range_is_stretched_once_for_the_whole_clip(tmp_path, suffix, hot):
    stack = make_deep_stack(100, 3096)
    stack[:, 5, 5] = 65535 if hot else stack[:, 5, 5]
    np.save("in.npy", stack)
    result = anytween.open("in.npy").save(f"out{suffix}")
    assert "from 100 to 3096" in result.notes[0] and result.clocked
    if not hot:
        assert find_peaks(result.path) == pytest.approx([1 / 2, 2 / 3, 5 / 6, 1], abs=0.04)


@pytest.mark.parametrize(
    ("high", "name", "lossless"),
    [
        (40_000, "a.gif", False),
        (100, "a.gif", False),
        (3096, "a.mkv", False),
        (3096, "a.png", False),
        (3096, "a.mov", True),
    ],
)
def test_a_wide_range_and_exact_outputs_are_not_stretched(high, name, lossless):
    np.save("in.npy", make_deep_stack(100, high))
    result = anytween.open("in.npy").save(name, lossless=lossless)
    assert find_peaks(result.path)[-1] == pytest.approx(high / 65535, abs=0.01)


def test_dark_deep_video_is_not_stretched():
    np.save("in.npy", make_deep_stack(100, 3096))
    clip = anytween.open(anytween.open("in.npy").save("dark.mkv").path)
    assert max(find_peaks(clip.save("out.gif").path)) < 0.06


def write_imagej(axes="TYX", shape=(4, 24, 32), dtype=np.uint16):
    stack = np.random.default_rng(0).uniform(0, 255, shape).astype(dtype)
    metadata = {"axes": axes, "finterval": 300, "unit": "km", "spacing": 3, "xorigin": 8}
    tifffile.imwrite("in.tif", stack, imagej=True, resolution=(2, 2), metadata=metadata)
    return stack


def read_calibration(path):
    with tifffile.TiffFile(path) as file:
        stated = (file.imagej_metadata[key] for key in ("unit", "finterval", "spacing", "xorigin"))
        return file.series[0].axes, file.pages.first.resolution, *stated


@pytest.mark.parametrize(
    ("axes", "shape", "dtype"),
    [
        ("TYX", (4, 24, 32), np.uint16),
        ("ZYX", (3, 24, 32), np.float32),
        ("TCYX", (4, 2, 24, 32), np.uint16),
        ("TCYX", (4, 3, 24, 32), np.uint16),
        ("TYXS", (4, 24, 32, 3), np.uint8),
    ],
)
def test_an_imagej_stack_keeps_its_calibration(axes, shape, dtype):
    stack = write_imagej(axes, shape, dtype)
    result = anytween.open("in.tif").save("out.tif")
    assert read_calibration("out.tif") == read_calibration("in.tif") and not result.notes
    assert np.array_equal(tifffile.imread("out.tif"), stack)
    assert anytween.open("out.tif").sources[0].info == anytween.open("in.tif").sources[0].info


@pytest.mark.parametrize(("axes", "spacing"), [("TYX", 3), ("ZYX", 0.5)])
def test_calibration_follows_the_size_and_the_rate(axes, spacing):
    write_imagej(axes)
    anytween.open("in.tif", size="16x6").retime(fps="3x", slow=2).save("out.tif")
    assert read_calibration("out.tif") == (axes, (1, 0.5), "km", 50, spacing, 4)


def test_dates_replace_the_frame_interval(tmp_path):
    write_imagej()
    (tmp_path / "times.txt").write_text("\n".join(f"2024-05-01T12:0{n}" for n in range(4)))
    anytween.open("in.tif", times="times.txt").retime(fps="2x").save("out.tif")
    assert read_calibration("out.tif")[3] == 30


@pytest.mark.parametrize("name", ["out.npy", "out.mkv", "out"])
def test_a_lost_calibration_is_noted(name):
    write_imagej()
    assert "calibration is not recorded" in anytween.open("in.tif").save(name).notes[0]


def test_a_folder_of_tiffs_keeps_its_resolution_and_its_ome_metadata(tmp_path):
    (tmp_path / "in").mkdir()
    for number, image in enumerate(make_deep_stack(0, 100)):
        tifffile.imwrite(f"in/{number}.tif", image, resolution=(5, 5), ome=True)
    assert "OME" in anytween.open("in").save("out.npy").notes[0]
    assert not anytween.open("in").save("out.tif").notes
    with tifffile.TiffFile("out.tif") as file:
        assert file.is_ome and file.series[0].axes == "TYX"
        assert file.pages.first.resolution == (5, 5)


@pytest.mark.parametrize(
    ("tag", "value"),
    [("XResolution", (0, 0)), ("XResolution", (2**32 - 1, 1)), ("ResolutionUnit", 77)],
)
def test_a_senseless_resolution_does_not_stop_the_job(tag, value):
    tifffile.imwrite("in.tif", make_deep_stack(0, 100), photometric="minisblack", resolution=(2, 2))
    with tifffile.TiffFile("in.tif", mode="r+") as file:
        file.pages.first.tags[tag].overwrite(value)
    assert anytween.open("in.tif", size="128x96").save("out.tif").frames == 4
