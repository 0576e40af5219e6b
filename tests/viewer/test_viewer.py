"""The viewer in a page opened from disk, on clips whose pixels give their frames' numbers."""

from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from anytween.viewer import ViewerClip, render_assets, render_viewer
from tests.browser import captions, press

RATE, BITS = 24, 8
# Reads the number in each pane's picture, once no video is seeking.
READ_NUMBERS = """async () => {
    const videos = [...document.querySelectorAll(".pane:not([hidden]) video:not([hidden])")];
    const pen = new OffscreenCanvas(8, 1).getContext("2d", {willReadFrequently: true});
    pen.imageSmoothingEnabled = false;
    do await new Promise(requestAnimationFrame);
    while (videos.some((video) => video.seeking || video.readyState < 2));
    return videos.map((video) => {
        pen.drawImage(video, 0, 0, 8, 1);
        const {data} = pen.getImageData(0, 0, 8, 1);
        return [...Array(8).keys()].reduce((sum, bit) => sum + (data[4 * bit] > 128) * 2 ** bit, 0);
    });
}"""


def numbered(title, count, **facts):
    bits = np.arange(count)[:, None] >> np.arange(BITS) & 1
    rows = (255 * bits).astype(np.uint8).repeat(16, 1)
    images = np.broadcast_to(rows[:, None, :, None], (count, 72, 16 * BITS, 3))
    return replace(ViewerClip.from_images(title, list(images.copy()), RATE), **facts)


def slowed(positions, **facts):
    """A result whose frames show these positions, in frames, of its input."""
    kinds = ["made" if position % 1 else "real" for position in positions]
    origins = [[position / RATE for position in positions]]
    return numbered("Result", len(positions), kinds=kinds, origins=origins, **facts)


@pytest.fixture
def show(tab, tmp_path):
    def open_page(inputs, results):
        page = f'<!doctype html><meta charset="utf-8">{render_assets()}'
        (tmp_path / "a.html").write_text(page + render_viewer("A", inputs, results), "utf-8")
        tab.goto((tmp_path / "a.html").as_uri())
        tab.keyboard.press("Tab")
        expect(tab.locator(".viewer")).to_be_focused()
        return tab

    return open_page


def shows(page, numbers):
    """Whether the pictures come to show these frames. A picture can lag its seek a little."""
    return any(page.evaluate(READ_NUMBERS) == numbers for _ in range(300))


RAMP = np.cumsum([0, *np.geomspace(1, 1 / 16, 30), *np.geomspace(1 / 16, 1, 30)]).tolist()


@pytest.mark.parametrize(
    "positions", [(4 + np.arange(48) / 4).tolist(), RAMP], ids=["part", "ramp"]
)
def test_the_input_keeps_step_through_playing_round_the_end_and_on_a_pause(show, positions):
    page = show([numbered("Input", 30)], [slowed(positions)])
    page.keyboard.press("Space")
    lags, rounds, last = [], 0, 0
    while not rounds or last < 15:
        assert len(lags) < 10_000  # it is not playing
        shown, frame = page.evaluate(READ_NUMBERS)
        lags.append(abs(shown + 0.5 - positions[frame]))
        rounds, last = rounds + (frame < last), frame
    assert np.median(lags) < 1  # playing by itself, it would be ten frames off
    page.keyboard.press("Space")
    frame = int(page.get_by_label("Timeline").get_attribute("aria-valuenow"))
    assert shows(page, [int(positions[frame]), frame])


def test_keys_step_both_clips_by_a_frame(show):
    page = show([numbered("Input", 12)], [slowed(np.arange(24) / 2)])
    steps = "ArrowRight", "ArrowRight", "Shift+ArrowRight", "ArrowLeft", "End", "ArrowRight"
    for key, frame in zip(steps, (1, 2, 12, 11, 23, 0), strict=True):
        page.keyboard.press(key)
        kind = "made" if frame % 2 else "real"
        expect(captions(page)).to_have_text([f"frame {frame // 2}", f"frame {frame} · {kind}"])
        assert shows(page, [frame // 2, frame])


def test_marks_lie_on_the_results_frames_and_a_click_goes_there(show):
    original = numbered("Input", 20, cuts=[5], faults=[12, 17])
    page = show([original], [slowed(np.arange(40) / 2, doubtful=[7], confidence=[0.25] * 40)])
    timeline = page.get_by_label("Timeline")
    for name, frame in ("1 cut", 10), ("4 faulty", 24), ("4 faulty", 34), ("1 doubtful", 7):
        press(page, name)
        expect(timeline).to_have_attribute("aria-valuenow", str(frame))
    expect(captions(page).last).to_have_text("frame 7 · made · confidence 0.25")
    timeline.click(position={"x": timeline.bounding_box()["width"] * 30.5 / 40, "y": 20})
    assert shows(page, [15, 30])


def test_two_inputs_take_turns_and_are_grey_between(show):
    origins = [[0, 1 / RATE, None, None, None], [None, None, None, 0, 1 / RATE]]
    kinds = ["real", "real", "made", "real", "real"]
    inputs = [numbered("First", 2), numbered("</script><i>Second", 2)]
    page = show(inputs, [numbered("Result", 5, kinds=kinds, origins=origins)])
    for text in "Firstframe 1", "Firsthas no frame here", "</script><i>Secondframe 0":
        page.keyboard.press("ArrowRight")
        expect(page.locator(".caption").first).to_have_text(text)
    assert shows(page, [0, 3])


def test_the_slider_and_the_zoom_keep_the_pictures_aligned(show):
    page = show([numbered("Input", 3)], [numbered("One", 3), numbered("Two", 3)])
    press(page, "Slider")
    page.get_by_label("Show").select_option("Two")
    expect(page.locator(".pane:visible b")).to_have_text(["Input", "Two"])
    page.get_by_label("Divider").press("ArrowRight")
    expect(page.locator(".pane.right")).to_have_css("clip-path", "inset(0px 0px 0px 55%)")
    expect(page.get_by_label("Timeline")).to_have_attribute("aria-valuenow", "0")
    fitted = page.locator(".pane").first.bounding_box()
    page.keyboard.press("+")
    page.mouse.move(fitted["x"] + 100, fitted["y"] + 100)
    page.mouse.down()
    page.mouse.move(fitted["x"] + 150, fitted["y"] + 100)
    one, other = (video.bounding_box() for video in page.locator("video:visible").all())
    assert one == other
    assert one["width"] == pytest.approx(2 * fitted["width"])
    assert one["x"] == pytest.approx(fitted["x"] - fitted["width"] / 2 + 50, abs=1)


def test_on_a_phone_each_clip_takes_the_whole_width(show, tab):
    tab.set_viewport_size({"width": 390, "height": 844})
    page = show([numbered("Input", 3)], [numbered("Result", 3)])
    for pane in page.locator(".pane").all():
        expect(pane).to_have_css("width", "374px")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
