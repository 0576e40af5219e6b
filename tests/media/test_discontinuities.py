"""Joined MPEG recordings, whose video, audio and subtitles must stay in sync."""

from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from anytween.media import open_source
from anytween.media.discontinuities import PACKET_DTYPE, SegmentTracker, find_splices
from anytween.timeline import Edit
from tests.media.footage import X264, as_frames, copy, ffmpeg, pan, read, save, sound, tone

WRAP_SECONDS = 2**33 / 90_000
MPEG2 = "-c:v mpeg2video -q:v 2 -pix_fmt yuv420p -bf 2 -g 12"
AAC = f"{X264} -bf 2 -c:a aac"


def join(path, *recordings):
    """Append recordings of one second, each with a flash and a beep from 0.6 to 0.8 s."""
    frames = pan(25) // 2
    frames[15:20] = 255
    with path.open("wb") as file:
        for number, (start, args) in enumerate(recordings):
            args = f"{tone(1, during='0.6,0.8')} {args} -output_ts_offset {start}"
            file.write(ffmpeg(path.with_stem(str(number)), args, frames).read_bytes())
    return path


def find_flashes(path):
    frames = read(path)[1]
    white = [False] + [timed.frame.planes[0].mean() > 200 for timed in frames]
    return [float(timed.time) for n, timed in enumerate(frames) if white[n + 1] > white[n]]


def find_beeps(path):
    loud = np.flatnonzero(np.abs(sound(path)) > 0.1) / 48000
    return list(loud[np.diff(loud, prepend=-1) > 0.1])


JOINS = {
    "forwards": ("ts", (10, AAC), (70, AAC)),
    "a few seconds forwards": ("ts", (10, AAC), (15, AAC)),
    "backwards": ("ts", (70, AAC), (30, AAC)),
    "far backwards": ("ts", (5000, AAC), (0, AAC)),
    "slightly backwards": ("ts", (10, AAC), (10.7, AAC)),
    "the same clock": ("ts", (0, AAC), (0, AAC), (0, AAC)),
    "from a wrap": ("ts", (WRAP_SECONDS - 1.9, AAC), (500, f"{X264} -c:a mp2")),
    "into a wrap": ("ts", (500, AAC), (WRAP_SECONDS - 1.9, f"{X264} -c:a mp2")),
    "other PIDs": ("ts", (0, AAC), (0, f"{AAC} -mpegts_start_pid 800"), (0, AAC)),
    "another program": (
        "ts",
        (0, AAC),
        (0, f"{AAC} -mpegts_start_pid 800 -mpegts_pmt_start_pid 99 -mpegts_service_id 7"),
    ),
    "swapped PIDs": ("ts", (0, AAC), (0, f"-map 1 -map 0 {AAC}")),
    "other codecs": ("ts", (0, AAC), (0, f"{MPEG2} -c:a ac3")),
    "another sample rate": ("ts", (0, f"{AAC} -ar 22050"), (0, AAC)),
    "another layout": ("ts", (0, AAC), (0, f"{AAC} -ac 6")),
    "Blu-ray": ("m2ts", (0, f"{X264} -c:a ac3"), (0, f"{X264} -c:a pcm_bluray")),
    "MPEG-1 program streams": ("mpg", (0, MPEG2), (0, MPEG2)),
    "a program stream that leaps": ("vob", (0, MPEG2), (70, MPEG2)),
    "a program stream that falls back": ("vob", (0.3, MPEG2), (0, MPEG2)),
    "H.264 in program streams": ("vob", *[(0, f"{X264} -bf 2 -c:a ac3")] * 2),
    "VOBs with other codecs": ("vob", (0, f"{MPEG2} -c:a mp2"), (0, f"{MPEG2} -c:a ac3")),
}


@pytest.mark.parametrize("kind", JOINS)
def test_every_track_closes_a_discontinuity_together(tmp_path, kind):
    suffix, *recordings = JOINS[kind]
    output = tmp_path / "a.mp4"
    notes = copy(join(tmp_path / f"in.{suffix}", *recordings), output)
    expected = [0.6 + number for number in range(len(recordings))]
    assert find_flashes(output) == pytest.approx(expected)
    assert find_beeps(output) == pytest.approx(expected, abs=0.005)
    assert open_source(output).info.count == 25 * len(recordings)
    assert len(sound(output)) / 48000 == pytest.approx(len(recordings), abs=0.03)
    assert len(notes) == 1 and "discontinuity" in notes[0] and "1.00 s" in notes[0]
    with av.open(str(output)) as container:
        (track,) = container.streams.audio
        assert (track.rate, track.channels) == (48000, 6 if kind == "another layout" else 1)


def test_a_wrap_of_33_bits_is_no_discontinuity(tmp_path):
    assert copy(join(tmp_path / "in.ts", (WRAP_SECONDS - 1.9, AAC)), tmp_path / "a.mkv") == []
    assert find_flashes(tmp_path / "a.mkv") == [0.6]
    assert find_beeps(tmp_path / "a.mkv") == pytest.approx([0.6], abs=0.005)


@pytest.mark.parametrize(("start", "expected"), [(11, 1.6), (11.48, 2.08)])
def test_sound_stays_with_the_picture_across_a_short_gap(tmp_path, start, expected):
    copy(join(tmp_path / "in.ts", (10, AAC), (start, AAC)), tmp_path / "a.mp4")
    assert find_flashes(tmp_path / "a.mp4") == [0.6, expected]
    assert find_beeps(tmp_path / "a.mp4") == pytest.approx([0.6, expected], abs=0.005)


def test_a_recording_without_sound_is_silent(tmp_path):
    recordings = (0, f"{X264} -an"), (0, AAC), (0, f"{X264} -an"), (0, AAC)
    copy(join(tmp_path / "in.ts", *recordings), tmp_path / "a.mkv")
    assert find_beeps(tmp_path / "a.mkv") == pytest.approx([1.6, 3.6], abs=0.005)


def test_edits_count_time_on_the_closed_clock(tmp_path):
    source = join(tmp_path / "in.ts", (10, AAC), (70, AAC))
    edits = [Edit(source, Fraction(3, 2), Fraction(2)), Edit(source, slow=Fraction(2))]
    save(tmp_path / "a.mkv", as_frames(pan(9)), Fraction(2), edits=edits)
    assert find_beeps(tmp_path / "a.mkv") == pytest.approx([0.1, 1.7, 3.7], abs=0.01)


def test_a_picture_that_waits_while_sound_plays_is_no_discontinuity(tmp_path):
    args = f"{tone(13, during='12.2,12.4')} -vf 'setpts=PTS+gte(N\\,5)*12/TB' -vsync passthrough"
    source = ffmpeg(tmp_path / "in.ts", f"{args} {AAC} -max_interleave_delta 0", pan(25))
    assert copy(source, tmp_path / "a.mkv") == []
    assert float(read(tmp_path / "a.mkv")[1][5].time) == 12.2
    assert find_beeps(tmp_path / "a.mkv") == pytest.approx([12.2], abs=0.005)


def test_subtitles_close_a_discontinuity_with_the_picture(tmp_path):
    def segment(time_ms, kind, body=b""):
        return b"PG" + (time_ms * 90).to_bytes(4) + bytes([0] * 4 + [kind, 0, len(body)]) + body

    composition = bytes([0, 64, 0, 48, 16, 0, 0, 128, 0, 0, 0])
    cues = (segment(time, 22, composition) + segment(time, 128) for time in (0, 600))
    (tmp_path / "s.sup").write_bytes(b"".join(cues))
    args = f"-i s.sup -map 0 -map 2 {X264} -c:s copy"
    copy(join(tmp_path / "in.m2ts", (10, args), (70, args)), tmp_path / "a.mkv")
    with av.open(str(tmp_path / "a.mkv")) as container:
        times = {packet.pts for packet in container.demux(subtitles=0) if packet.size}
    assert times == {0, 600, 1000, 1600}


def test_pictures_alone_get_the_note_too(tmp_path):
    source = join(tmp_path / "in.ts", (0, f"{X264} -an"), (70, f"{X264} -an"))
    (note,) = copy(source, tmp_path / "a.npy")
    assert "discontinuity" in note and len(np.load(tmp_path / "a.npy")) == 50


STEP, AUDIO_STEP = 3600, 1800


def make_table(rows):
    return np.array([(place, pts, dts, STEP, key) for place, pts, dts, key in rows], PACKET_DTYPE)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.integers(0, 2**33),
    st.lists(
        st.tuples(st.integers(25, 60), st.integers(-(2**30), -9000) | st.integers(99_000, 2**30)),
        min_size=1,
        max_size=4,
    ),
    st.integers(-10, 10),
    st.sampled_from([-(2**33), 0, 2**33]),
)
def test_sound_follows_its_picture_however_it_is_interleaved(start, parts, lag_frames, wrap):
    clock = []
    for count, leap in parts:
        clock += range(start, start + count * STEP, STEP)
        start += count * STEP + leap
    video = make_table((100 * (n + 10), time, time, True) for n, time in enumerate(clock))
    audio = make_table(
        (100 * (n + 10 + lag_frames) + 1 + half, time + half * AUDIO_STEP + wrap, 0, True)
        for n, time in enumerate(clock)
        for half in (0, 1)
    )
    whole = range(100 * (len(clock) + 30))
    splices = find_splices(video, audio, [whole])
    video_pts = [time + splices.get_video_shift(n) - clock[0] for n, time in enumerate(clock)]
    assert video_pts == [n * STEP for n in range(len(clock))]
    assert len(splices.discontinuities) == len(parts) - 1
    tracker = SegmentTracker(splices, whole)
    placed = [tracker.place(int(one["position"]), int(one["pts"]), AUDIO_STEP) for one in audio]
    assert [time - clock[0] for _, time in placed] == [n * AUDIO_STEP for n in range(len(audio))]


@pytest.mark.parametrize("leaping", [range(5, 10), range(4, 5)])
def test_a_leap_within_a_group_of_pictures_keeps_their_order(leaping):
    order = [0, 3, 1, 2, 6, 4, 5, 9, 7, 8]
    leaps = [10**7 * (n in leaping) for n in range(10)]
    rows = [(n, order[n] * STEP + leaps[n], (n - 1) * STEP + leaps[n], n == 0) for n in range(10)]
    splices = find_splices(make_table(rows), make_table([]), [range(10)])
    assert [(row[1] + splices.get_video_shift(n)) / STEP for n, row in enumerate(rows)] == order


def test_a_time_lapse_has_no_discontinuities():
    rows = [(n, n * 1_800_000, n * 1_800_000, True) for n in range(5)]
    assert len(find_splices(make_table(rows), make_table([]), [range(5)]).segments) == 1
