"""Parts of a clip, and the cuts and loops that a user names."""

import json
import re
from fractions import Fraction

import av
import numpy as np
import pytest

import anytween
from anytween.api import parse
from anytween.cli import main
from anytween.errors import OptionError
from anytween.media import demux, open_input
from anytween.media.y4m import open_y4m_stream
from tests.analysis.footage import shot
from tests.measured import make_rain
from tests.media.footage import ffmpeg, pan, sound, tone


def run(*words):
    with pytest.raises(SystemExit) as stop:
        main([*map(str, words)])
    assert not stop.value.code


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("closed.mp4", "-g 10 -bf 3"),
        ("open.mkv", "-c:v libx264 -x264-params open-gop=1:keyint=10:b-adapt=0:scenecut=0"),
        ("refresh.mp4", "-x264-params intra-refresh=1:keyint=10"),
        ("stream.ts", "-c:v mpeg2video -g 10 -bf 2"),
        ("uneven.mkv", "-g 10 -vf settb=1/1000,setpts=PTS+7*sin(N) -fps_mode passthrough"),
        ("no-times.avi", "-c:v mpeg4 -g 10 -bf 2"),
    ],
)
def test_a_part_has_exactly_its_frames(tmp_path, name, options):
    clip = anytween.open(ffmpeg(tmp_path / name, f"{options} -pix_fmt yuv420p", pan(60)))
    whole = clip.to_array()
    for first in 0, 1, 19, 20, 21, 38, 59:
        part = clip.trim(f"{first}f", f"{first + 4}f").to_array()
        assert np.array_equal(part, whole[first : first + 4]), first


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_late_part_decodes_no_more_than_an_early_one(tmp_path, monkeypatch, suffix):
    path = ffmpeg(tmp_path / f"in.{suffix}", "-f lavfi -i testsrc2=s=64x48:d=40 -g 25")
    clip, decode, decoded = anytween.open(path), demux.decode_video, []

    def count(*arguments):
        for frame in decode(*arguments):
            decoded.append(1)
            yield frame

    monkeypatch.setattr(demux, "decode_video", count)
    counts = []
    for second in 2, 38:
        decoded.clear()
        assert len(clip.trim(f"{second}.5s", f"{second + 1}s").retime("2x").to_array()) == 24
        counts.append(len(decoded))
    assert 12 < counts[1] <= counts[0] < 200


@pytest.mark.parametrize(
    ("start", "end", "numbers"),
    [
        ("0.2s", "8f", range(5, 8)),
        ("0:00.21", "0:00:00.35", range(5, 9)),
        (None, "120ms", range(3)),
        ("0", "1h", range(12)),
        ("11f", None, range(11, 12)),
    ],
)
def test_a_time_means_the_nearest_frame(start, end, numbers):
    frames = shot(12)
    assert np.array_equal(anytween.open(frames).trim(start, end).to_array(), frames[numbers])


def test_clock_times_are_hours_minutes_and_seconds():
    places = [parse.parse_position(text, "start").value for text in ("1:02:03.5", "90:00", "2min")]
    assert places == [Fraction(7447, 2), 5400, 120]


@pytest.mark.parametrize(
    ("start", "end", "words"),
    [
        ("12f", None, r"beyond the end of the clip, which has 12 frames \(0.48 s\)"),
        ("5f", "0.2s", "must lie a frame or more after"),
        ("5", None, "a time or a frame"),
        ("1:75", None, "a time or a frame"),
        ("01:00:03:12", None, "a time or a frame"),
        (None, "2.5f", "whole frames"),
    ],
)
def test_a_wrong_part_is_refused(start, end, words):
    with pytest.raises(OptionError, match=words):
        anytween.open(shot(12)).trim(start, end).to_array()


def test_a_retimed_part_is_that_part_of_the_retimed_whole():
    clip = anytween.open(shot(40))
    whole = clip.retime("2x").to_array()
    assert np.array_equal(clip.trim("20f", "24f").retime("2x").to_array(), whole[40:48])
    assert np.array_equal(clip.trim("20f", "21f").retime("2x").to_array(), whole[40:42])
    assert np.array_equal(clip.retime("2x").trim("41f", "44f").to_array(), whole[41:44])


def test_a_fault_at_the_edge_of_a_part_is_found_and_mended_from_both_sides(tmp_path):
    frames = shot(40)
    stalled = frames.copy()
    stalled[[10, 20, 21, 30]] = frames[[9, 19, 19, 29]]
    clip = anytween.open(ffmpeg(tmp_path / "in.mkv", "-c:v ffv1", stalled)).trim("20f", "28f")
    assert clip.inspect().items() >= {"stalls": [20, 21], "frames": 8, "duration": 0.32}.items()
    for repaired in clip.repair(), clip.repair("20-21"):
        result = repaired.save(tmp_path / "out.npy", overwrite=True)
        assert result.notes[0] == "Rebuilt frames 20-21."
        assert abs(np.load(result.path) - frames[20:28].astype(int)).mean() < 0.5
    for number in 19, 28:
        with pytest.raises(OptionError, match=f"no frame {number}: the clip has frames 20 to"):
            clip.repair([number]).to_array()


def test_a_part_of_film_with_repeats_has_the_film_s_own_frames(tmp_path):
    film = shot(48, speed=4)
    clip = anytween.open(
        ffmpeg(tmp_path / "in.mkv", "-c:v ffv1", film[np.arange(60) * 4 // 5], "30")
    )
    for first in 21, 22, 23:
        part = clip.trim(f"{first}f", f"{first + 10}f").retime(24).to_array()
        assert any(
            np.array_equal(part, film[n : n + 8]) for n in (first * 4 // 5, first * 4 // 5 + 1)
        )


def test_a_part_of_a_dataset_keeps_its_dates():
    rain = make_rain(8)
    part = anytween.open(rain).trim("2f", "5f").retime("2x").to_array()
    assert len(part) == 6 and (part.time[::2].values == rain.time[2:5].values).all()


def test_the_command_line_and_batches_take_parts_and_the_true_rate(tmp_path, capsys):
    path = ffmpeg(tmp_path / "in.mp4", "-pix_fmt yuv420p", pan(30))
    words = "retime", path, "--input-fps", 50, "--from", "0.2s", "--to", "14f", "--speed", "50%"
    run(*words)
    run(*words, "--batch", "-o", tmp_path / "out")
    for folder in tmp_path, tmp_path / "out":
        with av.open(folder / "in-from0_2s-to14f-speed0_5.mp4") as container:
            assert (container.streams[0].frames, container.streams[0].average_rate) == (8, 50)
    run(*words, "--input-fps", 25, "--batch", "-o", tmp_path / "out")
    assert "made again" in capsys.readouterr().err
    run("inspect", path, "--input-fps", 50, "--from", "0.2s", "--json")
    facts = json.loads(capsys.readouterr().out)
    assert (facts["frames"], facts["rate"]) == (20, "50")


@pytest.mark.parametrize("number", [1, 9])
def test_a_frame_outside_the_part_cannot_be_repaired(number):
    with pytest.raises(OptionError, match=f"no frame {number}: the clip has frames 3 to 8"):
        anytween.open(shot(14)).trim("3f", "9f").repair([number]).to_array()


def test_named_cuts_replace_those_that_are_found():
    frames = np.concatenate([shot(6), shot(6, seed=1)])

    def list_held(clip, **keywords):
        made = clip.retime("2x", **keywords).to_array()
        return np.flatnonzero((made[::2] == made[1::2]).all((1, 2, 3))).tolist()

    clip = anytween.open(frames)
    assert list_held(clip) == [5]
    assert list_held(clip, cuts="none") == []
    assert list_held(clip, cuts="3, 9") == [2, 8]
    assert list_held(clip.trim("2f", "11f"), cuts=[1, 9]) == [6]
    with pytest.raises(OptionError, match="no frame 12"):
        list_held(clip, cuts=[12])


def test_a_raised_rate_runs_on_at_the_end_or_leads_back_to_the_start():
    truth = shot(15, speed=2)
    last = anytween.open(truth[:-1:2]).retime("2x").to_array()[-1]
    assert abs(last - truth[13].astype(int)).mean() < abs(truth[12] - last.astype(int)).mean() / 4
    wheel = np.array([np.roll(truth[0, :, :64], 2 * n, 1) for n in range(32)])
    closed = anytween.open(wheel[:-4:2]).retime("2x", looping=True).to_array()[-1]
    assert abs(closed - wheel[29].astype(int)).mean() < abs(closed - wheel[27].astype(int)).mean()


def test_a_part_of_a_pipe_can_be_extended(tmp_path, monkeypatch):
    path = ffmpeg(tmp_path / "in.y4m", "-pix_fmt yuv420p", pan(12))
    with path.open("rb") as pipe:
        monkeypatch.setattr(open_input, "open_stdin", lambda: open_y4m_stream(pipe))
        assert len(anytween.open("-").trim("8f").extend("2f").to_array()) == 6


def test_notes_on_a_part_use_the_input_s_numbers_and_leave_out_its_context(tmp_path):
    frames = shot(40)
    clip = anytween.open(frames).trim("20f", "32f")
    result = clip.loop(duration="2f").save(tmp_path / "loop.npy")
    first, last = map(int, re.findall(r"(\d+)-(\d+) of the part's 12", result.notes[0])[0])
    assert np.array_equal(np.load(result.path)[:-2], frames[first : last + 1])
    frames[[14, 25]], frames[35] = 0, frames[34]
    (note,) = clip.inspect()["notes"]
    assert "solid or garbled in frame 25, since" in note


def test_a_part_lists_only_its_own_share_of_a_freeze(tmp_path):
    frames = shot(40)
    frames[15:25] = frames[14]
    clip = anytween.open(ffmpeg(tmp_path / "in.mkv", "-c:v ffv1", frames))
    assert clip.trim("20f").inspect()["stalls"] == [20, 21, 22, 23, 24]
    assert clip.trim("5f", "18f").inspect()["stalls"] == [15, 16, 17]


@pytest.mark.parametrize("times", [None, [0, 1, 2, 3, 5, 6, 7, 8]])
def test_plates_keep_their_numbers_through_any_job(tmp_path, times):
    anytween.open(shot(8)).save(tmp_path / "in.%04d.png", first_frame=1001)
    clip = anytween.open(tmp_path / "in.%04d.png", times=times)
    part = clip.trim("4f", "7f")
    jobs = {1005: part.retime(slow=2), 999: clip.extend(before="2f"), 1006: part.trim("5f")}
    for first, job in jobs.items():
        job.save(tmp_path / f"{first}.%04d.png")
        assert min(tmp_path.glob(f"{first}.*")).name == f"{first}.{first:04}.png"


def test_a_retimed_loop_takes_an_even_step_across_its_seam():
    tile = shot(1)[0, :, :20]
    turns = np.array([np.roll(np.hstack([tile, tile[:, ::-1]] * 3), n, 1) for n in range(40)])
    made = anytween.open(turns[::5]).retime(30, looping=True).to_array()  # 9.6 frames' time
    shifts = [abs(turns - frame.astype(int)).mean((1, 2, 3)).argmin() for frame in made]
    assert shifts == list(range(0, 40, 4))


@pytest.mark.parametrize(
    ("start", "end", "numbers"),
    [
        ("1.6s", "2.4s", [5] * 16 + [6, 7, 8, 9]),
        ("2s", "2.4s", [5] * 6 + [6, 7, 8, 9]),
        ("0.12s", "0.6s", [3, 4] + [5] * 10),
        ("1s", "1.2s", [5] * 5),
    ],
)
def test_a_time_inside_a_long_frame_shortens_it(tmp_path, start, end, numbers):
    waits = "-vf 'setpts=PTS+gt(N\\,5)*2/TB' -fps_mode passthrough -c:v ffv1 -c:a flac"
    frames = shot(12)
    path = ffmpeg(tmp_path / "in.mkv", f"{tone(2.5)} {waits}", frames)
    part, seconds = anytween.open(path).trim(start, end), len(numbers) / 25
    assert np.array_equal(part.retime("1x").to_array(), frames[numbers])
    result = part.repair().save(tmp_path / "out.mkv", lossless=True)
    assert (result.frames, result.duration) == (len(set(numbers)), pytest.approx(seconds))
    assert len(sound(result.path)) / 48000 == pytest.approx(seconds, abs=0.03)
