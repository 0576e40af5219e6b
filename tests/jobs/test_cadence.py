"""Reading real moments: fields, pulldown, regular repeats and twos, against generated truth."""

import io
import re
from fractions import Fraction
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest

import anytween
from anytween.cli.display import print_inspection
from anytween.jobs.cadence import describe_cadence, read_moments
from anytween.media import Source, open_source
from anytween.media.y4m import open_y4m_stream
from anytween.timeline import TimedFrame
from tests.media.footage import ffmpeg

WIDTH, HEIGHT = 160, 96
NTSC, FILM = Fraction(30000, 1001), Fraction(24000, 1001)
MPEG2 = "-c:v mpeg2video -q:v 2 -pix_fmt yuv420p"


@cache
def scene(seed: int) -> np.ndarray:
    noise = np.random.default_rng(seed).integers(40, 216, (HEIGHT // 12, 60), np.uint8)
    return cv2.resize(noise, (720, HEIGHT), interpolation=cv2.INTER_CUBIC)


def pan(count: int, step: int = 3, seed: int = 0) -> np.ndarray:
    """Return luma planes that move `step` pixels a frame."""
    return np.array([scene(seed)[:, step * n :][:, :WIDTH] for n in range(count)])


def store(film: np.ndarray, pictures: int, slots: int, phase: int = 0) -> np.ndarray:
    """Repeat frames so that `pictures` of them fill `slots`, less the first `phase` slots."""
    return film[np.arange(phase, len(film) * slots // pictures) * pictures // slots]


def weave(fields: np.ndarray, order: str = "t") -> np.ndarray:
    """Make a frame of each two pictures."""
    top, bottom = (fields[0:-1:2], fields[1::2])[:: 1 if order == "t" else -1]
    frames = top.copy()
    frames[:, 1::2] = bottom[:, 1::2]
    return frames


def to_y4m(frames: np.ndarray, rate: Fraction | int, flag: str = "p") -> bytes:
    chroma = bytes([128]) * (frames[0].size // 2)
    size, (above, below) = f"W{frames.shape[2]} H{frames.shape[1]}", rate.as_integer_ratio()
    header = f"YUV4MPEG2 {size} F{above}:{below} I{flag} C420mpeg2\n"
    return header.encode() + b"".join(b"FRAME\n" + frame.tobytes() + chroma for frame in frames)


def pipe(frames: np.ndarray, rate: Fraction | int, flag: str = "p") -> Source:
    return open_y4m_stream(io.BufferedReader(io.BytesIO(to_y4m(frames, rate, flag))))


def save(path: Path, frames: np.ndarray, rate: Fraction | int, flag="p", options="") -> Path:
    raw = path.with_suffix(".y4m")
    raw.write_bytes(to_y4m(frames, rate, flag))
    return ffmpeg(path, f"-i {raw.name} {options}") if options else raw


def read(source: Source, repeats: str = "auto") -> tuple[list[TimedFrame], str]:
    notes: list[str] = []
    return list(read_moments(source, repeats, notes.append).frames()), " ".join(notes)


def lumas(moments: list[TimedFrame]) -> np.ndarray:
    return np.array([timed.frame.planes[0] for timed in moments])


def measure_error(moments: list[TimedFrame], truth: np.ndarray) -> float:
    """Return the mean absolute error of the worst frame."""
    return float(np.abs(lumas(moments) - truth.astype(float)).mean(axis=(1, 2)).max())


def is_even(moments: list[TimedFrame], rate: Fraction | int) -> bool:
    return [timed.time * rate for timed in moments] == list(range(len(moments)))


@pytest.mark.parametrize(("order", "flag"), ["tt", "bb", "bt", "tp", "bp"])
def test_each_field_is_a_moment_whatever_the_flag_says(order, flag):
    truth = pan(20)
    moments, notes = read(pipe(weave(truth, order), 25, flag))
    assert is_even(moments, 50) and measure_error(moments, truth) < 1.5
    assert f"interlaced, {'top' if order == 't' else 'bottom'} field first" in notes


def test_progressive_frames_that_are_flagged_as_interlaced_stay_whole(tmp_path):
    source = open_source(save(tmp_path / "psf", pan(12), 25, "t"))
    moments, notes = read(source)
    assert is_even(moments, 25) and measure_error(moments, pan(12)) == 0 and not notes
    assert describe_cadence(source)["cadence"] == "flagged as interlaced, but progressive"


def test_sharp_text_that_scrolls_is_not_taken_for_combing():
    page = np.full((200, WIDTH), 235, np.uint8)
    for row in range(10):
        cv2.putText(page, "the quick brown fox"[row % 4 :], (4, 20 * row + 16), 0, 0.45, (20,))
    frames = np.array([page[2 * n :][:HEIGHT] for n in range(30)])
    moments, notes = read(pipe(frames, 30))
    assert measure_error(moments, frames) == 0 and not notes


@pytest.mark.parametrize(("order", "flag"), ["tt", "bb", "tp"])
@pytest.mark.parametrize("phase", [0, 2, 4, 6, 8])
def test_pulldown_gives_the_film_back(order, flag, phase):
    film = pan(28)
    moments, notes = read(pipe(weave(store(film, 2, 5, phase), order), NTSC, flag))
    truth = film[phase * 2 // 5 :][: len(moments)]
    assert is_even(moments, FILM) and len(moments) >= 27 - phase * 2 // 5
    # The first frame may have only one of its fields.
    assert measure_error(moments[1:], truth[1:]) == 0 and measure_error(moments, truth) < 1.5
    assert "23.976 fps stored at 29.97 by 3:2 pulldown" in notes


def test_pulldown_of_fine_detail_is_not_taken_for_video():
    grain = np.random.default_rng(0).integers(0, 80, scene(0).shape, np.uint8)
    film = np.array([(scene(0) // 2 + grain)[:, n:][:, :WIDTH] for n in range(28)])
    moments, _ = read(pipe(weave(store(film, 2, 5)), NTSC, "t"))
    whole = {frame.tobytes() for frame in lumas(moments)} & {frame.tobytes() for frame in film}
    assert len(whole) >= 24


@pytest.mark.parametrize(
    ("true_rate", "rate"), [(24, 30), (25, 30), (24, 60), (25, 60), (30, 60), (30, 50)]
)
@pytest.mark.parametrize("phase", [0, 3])
def test_regular_repeats_are_undone(true_rate, rate, phase):
    film = pan(26)
    frames = store(film, true_rate, rate, phase)
    moments, notes = read(pipe(frames, rate))
    first = phase * true_rate // rate
    assert is_even(moments, true_rate) and len(moments) >= 25 - first
    assert measure_error(moments, film[first:][: len(moments)]) == 0
    assert moments[-1].time + moments[-1].duration == Fraction(len(frames), rate)
    assert f"{true_rate} fps stored at {rate}" in notes


@pytest.mark.parametrize("phase", range(5))
def test_the_phase_may_change_at_a_cut(phase):
    shots = pan(22), pan(24, seed=1)
    frames = np.concatenate([store(shots[0], 4, 5), store(shots[1], 4, 5, phase)])
    moments, _ = read(pipe(frames, 30))
    numbers = {frame.tobytes(): n for n, frame in enumerate(np.concatenate(shots))}
    shown = np.array([numbers[luma.tobytes()] for luma in lumas(moments)])
    lateness = np.array([timed.time * 24 for timed in moments]) - shown
    assert all((timed.time * 24).denominator == 1 for timed in moments)
    assert len(set(lateness[shown < 22])) == len(set(lateness[shown >= 22])) == 1
    assert len(set(shown)) == len(shown) >= 44 - phase * 4 // 5


def test_a_cadence_goes_on_through_a_still():
    film = pan(30)[np.r_[0:16, [15] * 6, 16:30]]
    moments, _ = read(pipe(store(film, 4, 5), 30))
    assert is_even(moments, 24) and measure_error(moments, film) == 0


def test_film_and_video_in_one_file():
    film, video = pan(24), pan(30, seed=1)
    moments, notes = read(pipe(weave(np.concatenate([store(film, 2, 5), video])), 30, "t"))
    assert is_even(moments[:24], 24) and measure_error(moments[:24], film) == 0
    assert [timed.time * 60 for timed in moments[24:]] == list(range(60, 90))
    assert (
        measure_error(moments[24:], video) < 1.5 and "pulldown" in notes and "each field" in notes
    )


@pytest.mark.parametrize("share", [0.1, 0.2, 0.5])
def test_random_stalls_are_no_cadence(share):
    is_new = np.random.default_rng(0).random(150) > share
    frames = pan(150, 2)[np.maximum.accumulate(np.arange(150) * is_new)]
    moments, notes = read(pipe(frames, 60))
    assert is_even(moments, 60) and len(moments) == 150 and not notes


def test_stalls_at_a_regular_beat_are_no_cadence():
    frames = pan(30, 2)[[n - (n % 5 == 3) for n in range(30)]]
    moments, notes = read(pipe(frames, 30))
    assert is_even(moments, 30) and len(moments) == 30 and not notes


def test_keep_leaves_repeats_and_unflagged_frames_alone():
    frames = weave(store(pan(20), 2, 5))
    assert measure_error(read(pipe(frames, 30), "keep")[0], frames) == 0
    moments, _ = read(pipe(frames, 30, "t"), "keep")
    assert is_even(moments, 30) and measure_error(moments, store(pan(20), 4, 5)) == 0


def test_measurements_are_never_touched(tmp_path):
    frames = store(pan(24), 4, 5)
    np.save(tmp_path / "stack.npy", frames)
    assert measure_error(read(open_source(tmp_path / "stack.npy"), "smooth")[0], frames) == 0


def draw(frames: np.ndarray, places: list[int]) -> np.ndarray:
    for frame, x in zip(frames, places, strict=True):
        cv2.ellipse(frame, (x, 48), (12, 22), 0, 0, 360, (255,), -1)
    return frames


@pytest.mark.slow
@pytest.mark.parametrize("tone_levels", [1, 48])  # a photograph, and a cartoon's flat areas
def test_a_figure_on_twos_over_a_pan_moves_evenly(tmp_path, tone_levels):
    frames = draw(pan(11, 1) // tone_levels * tone_levels, [30 + 8 * (n // 2) for n in range(11)])
    clip = anytween.open(save(tmp_path / "twos", frames, 24)).retime("2x", quality="fast")
    places = [np.nonzero(frame[..., 1] == 255)[1].mean() for frame in clip.to_array()[:21]]
    assert np.abs(np.diff(places) - 2).max() < 1


def test_a_figure_on_ones_over_a_pan_keeps_every_frame():
    moments, notes = read(pipe(draw(pan(12, 2), list(range(30, 126, 8))), 24))
    assert len(moments) == 12 and not notes


def add_pulldown_flags(path: Path) -> None:
    """Make a stream of MPEG-2 film frames, with no B-frames, into 29.97 fps as a DVD does."""
    data, number = bytearray(path.read_bytes()), 0
    for match in re.finditer(rb"\0\0\x01[\xb3\xb5]", bytes(data)):
        at = match.end()
        if data[at - 1] == 0xB3:
            data[at + 3] = data[at + 3] & 0xF0 | 4  # frame_rate_code
        elif data[at] >> 4 == 1:
            data[at + 1] &= ~8  # progressive_sequence
        elif data[at] >> 4 == 8:  # top_field_first and repeat_first_field
            data[at + 3] = data[at + 3] & ~0x82 | (0x82, 0, 2, 0x80)[number % 4]
            number += 1
    path.write_bytes(data)


@pytest.mark.parametrize("name", ["dvd.vob", "dvd.mkv", None])
def test_soft_pulldown_is_evened_out(tmp_path, name):
    path = save(tmp_path / "film.m2v", pan(24), FILM, "p", MPEG2)
    add_pulldown_flags(path)
    if name:
        path = ffmpeg(tmp_path / name, "-fflags +genpts -i film.m2v -c copy")
    source = open_source(path)
    moments, notes = read(source)
    assert is_even(moments[:22], FILM) and measure_error(moments, pan(24)) < 1.5
    assert not name or (source.info.rate == NTSC and "soft 3:2 pulldown" in notes)


def test_a_seek_gives_the_same_moments(tmp_path):
    fields = [store(pan(30), 2, 5), pan(21, seed=1), store(pan(30, seed=2), 2, 5, 4)]
    options = f"{MPEG2} -flags +ilme+ildct -top 1"
    source = open_source(
        save(tmp_path / "in.mkv", weave(np.concatenate(fields)), NTSC, "t", options)
    )
    stream = read_moments(source, "auto", lambda note: None)
    whole = list(stream.frames())
    assert stream.get_time(30) == 30 / NTSC and stream.info.rate == NTSC
    for index in (3, 27, 33, 50, 54, 72):
        part = list(stream.read_from(whole[index].time))
        assert [(t.time, t.duration) for t in part] == [(t.time, t.duration) for t in whole[index:]]
        assert measure_error(part, lumas(whole[index:])) == 0


def test_steady_motion_is_not_read_far_ahead():
    source, count = pipe(pan(60), 30), 0

    def stored(note, start):
        nonlocal count
        for count, frame in enumerate(source.stored(note, start), 1):  # noqa: B007
            yield frame

    counted = Source(source.path, source.info, source.frames, source.facts, stored=stored)
    ahead = [count - n for n, _ in enumerate(read_moments(counted, "auto", print).frames(), 1)]
    assert max(ahead[15:]) <= 3


def test_retime_gives_lossy_film_back_and_doubles_the_nominal_rate(tmp_path):
    options = "-c:v libx264 -preset veryfast -crf 23 -g 7"
    clip = anytween.open(save(tmp_path / "in.mp4", store(pan(24), 4, 5, 2), 30, "p", options))
    result = clip.retime(24).save(tmp_path / "out.mkv")
    assert result.made == 0 and "24 fps stored at 30" in result.notes[0]
    result = anytween.open(save(tmp_path / "i", weave(pan(12)), 25, "t")).retime("2x")
    result = result.save(tmp_path / "fields.mkv")
    assert (result.rate, result.frames, result.made) == (50, 12, 0)


def test_inspect_names_the_cadence(tmp_path, capsys):
    path = save(tmp_path / "dvd", weave(store(pan(20), 2, 5), "b"), NTSC, "b")
    facts = anytween.open(path).inspect()
    assert (facts["interlaced"], facts["field_order"], facts["frames"]) == (True, "bff", 25)
    assert Fraction(facts["true_rate"]) == FILM
    print_inspection(facts, headed=False)
    line = "Cadence: 23.976 fps stored at 29.97 by 3:2 pulldown, bottom field first\n"
    assert line in capsys.readouterr().out


@pytest.mark.parametrize(("rate", "phase", "length"), [(30, 0, 25), (30, 1, 27), (60, 2, 25)])
def test_a_named_cut_in_a_cadence_falls_on_its_own_picture(tmp_path, rate, phase, length):
    film = np.concatenate([pan(length), pan(20, seed=1)])
    cut = np.searchsorted(store(np.arange(len(film)), 24, rate, phase), length)
    (tmp_path / "in.y4m").write_bytes(to_y4m(store(film, 24, rate, phase), rate))
    clip = anytween.open(tmp_path / "in.y4m", fps=2 * rate).trim(f"{cut - 3}f", f"{cut + 3}f")
    assert np.array_equal(clip.retime(96, cuts=[cut]).to_array(), clip.retime(96).to_array())


@pytest.mark.parametrize("cut", [5, 6])
def test_either_frame_names_a_cut_between_two_fields(tmp_path, cut):
    fields = np.concatenate([pan(11), pan(11, seed=1)])
    (tmp_path / "in.y4m").write_bytes(to_y4m(weave(fields), 25, "t"))
    clip = anytween.open(tmp_path / "in.y4m").trim("4f", "7f")
    made = clip.retime(100, cuts=[cut]).to_array()
    assert np.flatnonzero((made[::2] == made[1::2]).all((1, 2, 3))).tolist() == [2]
