"""Frames that only look like faults are kept, and real faults beside them are still mended."""

from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np
import pytest

from anytween.analysis.faults import find_faults
from anytween.jobs.bridge import bridge
from anytween.jobs.extend import extend
from anytween.jobs.repair import inspect, repair
from anytween.jobs.retime import retime
from benchmarks.detection import decode, timeline
from tests.analysis import screens
from tests.analysis.footage import shot
from tests.analysis.test_faults import DATA, needs_data
from tests.analysis.test_repeats import stalled, through_x264
from tests.jobs.fakes import RATE, fake_runner, made, stream_of

HOLDS = [2, 3, 1, 2, 2, 4, 1, 1, 2, 2]
SWITCHING = [
    (screens.typing, {}),
    (screens.typing, {"caret": True}),
    (screens.typing, {"scale": 0.4, "dark": True}),
    (screens.blinking, {}),
    (screens.counter, {}),
    (screens.clock, {}),
    (screens.subtitles, {}),
    (screens.slides, {}),
    (screens.bullets, {}),
    (screens.checkboxes, {}),
    (screens.terminal, {}),
    (screens.log, {}),
    (screens.typing_and_pointing, {}),
]
MOVING = [
    (screens.pointer, {}),
    (screens.scrolling, {}),
    (screens.waving, {}),
    (screens.ball, {"colour": (250, 30, 30)}),
    (screens.ball, {"speed": 30, "radius": 8}),
    (screens.ball, {"speed": 48, "plain": True}),
]


def encoded(pictures):
    return stream_of(timed.frame for timed in through_x264(pictures, 23))


def with_info(stream, **facts):
    return replace(stream, info=replace(stream.info, **facts))


def retimed(stream, factor=1, repeats="auto", notes=None):
    return list(retime(stream, fake_runner(notes), factor * RATE, Fraction(1), repeats).frames())


def repaired(stream, repeats="auto", notes=None):
    return list(repair(stream, fake_runner(notes), None, repeats).frames())


def assert_left_alone(stream):
    assert repaired(stream) == list(stream.frames())
    faults = inspect(stream.frames(), stream.info)
    assert (faults.stalls, faults.dropped, faults.damaged) == ([], [], [])


def bead():
    """It steps every third frame."""
    black = np.zeros((8, 64, 96), np.uint8)
    return np.stack(
        [cv2.circle(p, (20 + 4 * n, 32), 8, 200, -1) for n, p in enumerate(black)]
    ).repeat(3, 0)


def test_repeated_measurements_are_kept_unless_smoothing_is_asked_for():
    stream, notes = with_info(stream_of(bead()), measured=True), []
    assert retimed(stream, notes=notes) == list(stream.frames())
    assert "Kept 16 repeated frames" in notes[0] and '`repeats="smooth"`' in notes[0]
    assert_left_alone(stream)
    assert len(made(retimed(stream, repeats="smooth"))) == 16
    assert len(made(repaired(stream, "smooth"))) == 16


@pytest.mark.parametrize("rows", [slice(None), slice(48, None)])
@pytest.mark.parametrize("value", [0, 255])
def test_a_stimulus_in_measurements_is_kept_unless_it_is_named(rows, value):
    pictures = shot()
    pictures[5, rows] = value
    stream = with_info(stream_of(pictures), measured=True)
    assert_left_alone(stream)
    assert made(repair(stream, fake_runner(), [range(5, 6)]).frames()) == [5]


def test_a_measurement_that_has_stopped_is_extended_from_where_it_stopped():
    pictures = shot(8, speed=1)[[0, 1, 2, 3, 4, 5, 6, 7, 7]]
    stream = with_info(stream_of(pictures), measured=True)
    *_, new = extend(stream, fake_runner(), 1, 0).frames()
    assert np.array_equal(new.frame.to_array(), pictures[-1])


def test_measurements_stay_measurements_after_a_bridge():
    stack = with_info(stream_of(bead()), measured=True)
    assert bridge(stream_of(bead()), stack, fake_runner(), 2).info.measured


@pytest.mark.slow
@pytest.mark.parametrize(("scene", "options"), SWITCHING)
def test_pictures_that_switch_are_neither_replaced_nor_blended(scene, options):
    stream = encoded(screens.film(scene, HOLDS, **options))
    assert_left_alone(stream)
    doubled = retimed(stream, 2)
    assert [timed.frame for timed in doubled[::2]] == [timed.frame for timed in stream.frames()]
    changes = np.cumsum(HOLDS)[:-1]
    blended = [n for n, at in enumerate(changes, 1) if doubled[2 * at - 1].made_by != "hold"]
    # A typed space changes nothing, or only moves the caret.
    assert all(scene is screens.typing and screens.WORDS[n] == " " for n in blended)


@pytest.mark.slow
@pytest.mark.parametrize(("scene", "options"), MOVING)
def test_drawings_that_move_on_twos_are_smoothed(scene, options):
    frames = retimed(encoded(screens.film(scene, [2] * 6, **options)))
    assert [timed.made_by for timed in frames[:-1]] == [None, "blend"] * 5 + [None]


@pytest.mark.parametrize("scene", [screens.terminal, screens.log, screens.typing_and_pointing])
def test_a_screen_that_changes_at_an_even_beat_is_kept_with_a_note(scene):
    stream, notes = stream_of(screens.film(scene, [3, 3, 3, 3, 1])), []
    assert repaired(stream, notes=notes) == list(stream.frames())
    assert notes[0].startswith("Kept 8 repeated frames") and '`repeats="smooth"`' in notes[0]


@pytest.mark.parametrize("scene", [screens.spinning, screens.progress_bar, screens.counter])
def test_no_step_of_continuous_change_is_held(scene):
    doubled = retimed(stream_of(screens.film(scene, [4] + [1] * 7)), 2)
    assert {timed.made_by for timed in doubled[7:-1:2]} == {"blend"}


@pytest.mark.parametrize(
    ("scene", "frames"), [(screens.spinning, [5]), (screens.scrolling, [5, 6]), (screens.game, [5])]
)
def test_a_stall_in_continuous_motion_is_mended(scene, frames):
    pictures = screens.film(scene, [1] * 11)
    pictures[frames] = pictures[4]
    assert made(repaired(stream_of(pictures))) == frames


def test_thin_letters_behind_a_block_cursor_are_kept():
    assert_left_alone(stream_of(screens.film(screens.terminal, [3] * 6, text="../-.")))


def test_footage_that_no_flow_explains_is_mended():
    ripples = [shot(1, seed)[0] // 4 for seed in range(12)]
    pictures = shot(12, speed=0) // 4 * 3 + np.stack(ripples)
    pictures[5] = pictures[4]
    assert made(repaired(stream_of(pictures))) == [5]


@needs_data
@pytest.mark.slow
@pytest.mark.parametrize("name", ["pedestrians", "fireworks", "waterfall", "rain_puddle"])
def test_footage_from_a_still_camera_is_mended_and_never_held(name):
    pictures = decode(DATA / f"extra/{name}.mp4")[:24]
    stream = stream_of(timed.frame for timed in timeline(pictures))
    assert not any(flags.switch for flags in find_faults(stream.frames(), stream.info))
    pictures[8:10], pictures[17] = [pictures[7]] * 2, pictures[16]
    assert inspect(timeline(pictures), stream.info).stalls == [8, 9, 17]
    on_twos = [picture for picture in pictures[:8] for _ in range(2)][:-1]
    assert inspect(timeline(on_twos), stream.info).stalls == [*range(1, 15, 2)]


def test_a_title_that_fades_in_is_blended():
    titles = [
        screens.write(screens.page(), "Title", 99, 200, 3, (245 - 30 * n,) * 3) for n in range(7)
    ]
    assert {timed.made_by for timed in retimed(stream_of(titles), 2)[3:-1:2]} == {"blend"}


def test_a_wait_between_words_is_no_freeze():
    assert_left_alone(stream_of(screens.film(screens.counter, [1, 1, 1, 1, 12, 1, 1, 1], scale=1)))


@pytest.mark.parametrize("job", [retimed, repaired])
def test_the_choice_of_repeats_overrides_and_is_named_in_the_note(job):
    stall, notes = stream_of(stalled(shot(), [4, 8])), []
    assert made(job(stall, notes=notes)) == [4, 8]
    assert notes[-1] == 'Replaced 2 repeated frames; `repeats="keep"` leaves repeats alone.'
    assert not made(job(stall, repeats="keep"))
    typed = stream_of(screens.film(screens.typing, [2, 2, 1]))
    assert made(job(typed, repeats="smooth")) == [1, 3]


@pytest.mark.slow
@pytest.mark.parametrize("speed", [0, 2])
@pytest.mark.parametrize("beat", ["10", "1100", "1110", "111000", "100000", "111110"])
@pytest.mark.parametrize("gain", [0, 0.15, 8])
def test_a_strobe_is_kept(speed, beat, gain):
    gains = np.array([1 if lit == "1" else gain for lit in beat * 4])
    pictures = shot(len(gains), speed=speed) * gains[:, None, None, None]
    stream = stream_of(pictures.clip(0, 255).astype("u1"))
    assert repaired(stream) == list(stream.frames())


@pytest.mark.parametrize(("colour", "period"), [((255, 0, 0), 8), (0, 12)])
def test_a_slow_strobe_in_a_solid_colour_is_kept(colour, period):
    pictures = shot(2 * period + 8)
    pictures[4::period] = colour
    assert_left_alone(stream_of(pictures))


def test_garbling_at_a_slow_even_beat_is_mended():
    pictures = shot(24)
    pictures[4::8, 48:] = (0, 135, 0)
    assert made(repaired(stream_of(pictures))) == [4, 12, 20]


def test_the_search_for_a_strobe_reads_a_bounded_way_ahead():
    pictures = shot(70, speed=1, size=(64, 32))
    pictures[4] = 0
    stream, read = with_info(stream_of(pictures), rate=Fraction(1000)), []
    flagged = find_faults((read.append(timed) or timed for timed in stream.frames()), stream.info)
    assert next(flags for flags in flagged if flags.damage).timed is read[4]
    assert len(read) < 60


@pytest.mark.parametrize(("length", "level"), [(1, 255), (2, 255), (4, 255), (6, 255), (1, 210)])
def test_a_white_flash_is_kept_and_never_blended(length, level):
    pictures = shot(10 + length)
    pictures[5:-5] = level
    stream = encoded(pictures)
    assert_left_alone(stream)
    doubled = retimed(stream, 2)
    assert doubled[9].made_by == doubled[9 + 2 * length].made_by == "hold"


@pytest.mark.parametrize("length", [1, 2, 3])
@pytest.mark.parametrize(("seed", "speed"), [(1, 0), (2, 2), (3, 2)])
def test_an_insert_is_a_shot_of_its_own(length, seed, speed):
    pictures = shot(10 + length, speed=0.5)
    pictures[5:-5] = shot(length, seed, speed)
    stream = stream_of(pictures)
    assert_left_alone(stream)
    assert inspect(stream.frames(), stream.info).cuts == [5, 5 + length]


def test_an_insert_under_a_banner_is_kept():
    pictures = shot(speed=0.5)
    pictures[5:7] = shot(2, seed=2)
    pictures[:, -21:] = shot(1, seed=3)[0, -21:]
    assert_left_alone(stream_of(pictures))


def test_an_insert_of_two_pictures_is_kept():
    pictures = shot(speed=0.5)
    pictures[5], pictures[6] = shot(1, seed=1)[0], shot(1, seed=2)[0]
    assert_left_alone(stream_of(pictures))


@pytest.mark.parametrize("fill", ["smear", "green", "noise"])
def test_a_frame_that_is_garbled_below_its_top_is_no_insert_under_a_banner(fill):
    pictures = shot(speed=0)
    noise = np.random.default_rng(0).integers(0, 256, (72, 160, 3))
    pictures[5, 24:] = {"smear": pictures[5, 24], "green": (0, 135, 0), "noise": noise}[fill]
    assert made(repaired(stream_of(pictures))) == [5]


@pytest.mark.parametrize("block", [1, 4, 8])
def test_whole_frames_of_noise_and_scattered_black_frames_are_still_mended(block):
    pictures = shot(30)
    noise = np.random.default_rng(0).integers(0, 256, (96 // block, 160 // block, 3))
    pictures[4], pictures[[12, 14, 24]] = noise.repeat(block, 0).repeat(block, 1), 0
    assert made(repaired(stream_of(pictures))) == [4, 12, 14, 24]


def test_a_pause_after_which_the_action_resumes_is_no_drop():
    stream = stream_of(shot(8), [0, 1, 2, 3, 9, 10, 11, 12])
    assert_left_alone(stream)
    assert [timed.made_by for timed in retimed(stream)[3:10]] == [None, *["hold"] * 5, None]


def test_a_gap_across_which_the_action_jumps_is_a_drop_only_in_video():
    ticks = [0, 1, 2, 3, 9, 10, 11, 12]
    stream = stream_of(shot(13)[ticks], ticks)
    assert made(repaired(stream)) == [4, 5, 6, 7, 8]
    assert not made(repair(stream, fake_runner(), None, animated=True).frames())


def test_a_screen_recorded_only_when_it_changes_has_no_drops():
    pictures = screens.film(screens.counter, [1] * 7)
    assert_left_alone(stream_of(pictures, [0, 1, 3, 8, 9, 16, 18]))
