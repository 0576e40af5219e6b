"""The page as a user meets it, in Chromium."""

import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import anytween
from tests.browser import captions, press
from tests.studio.footage import clip, decoded, pictures
from tests.studio.waiting import wait_until

DROP = """(target, [name, bytes, copies = 1]) => {
    const dataTransfer = new DataTransfer();
    while (copies--) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    const options = {dataTransfer, bubbles: true, cancelable: true};
    return ["dragover", "drop"].map((type) => target.dispatchEvent(new DragEvent(type, options)));
}"""


@pytest.fixture
def page(tab, studio, outside):
    """Each test also shows that the page asks only its server, and logs no complaint."""
    urls, lines = [], []
    tab.on("request", lambda request: urls.append(request.url))
    tab.on("console", lambda line: lines.append(line.text))
    tab.goto(studio.address)
    expect(tab.locator(".placeholder")).to_be_visible()
    yield tab
    assert not [url for url in urls if not url.startswith((studio.address, "data:"))]
    assert not [line for line in lines if not line.startswith("Failed to load resource")]
    assert not outside.asked


def drop(page, path, target="#screen", wait=True):
    """Drop a file. The page must take it, or a browser would open the file in the page's place."""
    assert page.locator(target).evaluate(DROP, [path.name, list(path.read_bytes())]) == [False] * 2
    if wait:
        expect(page.locator("#details h2")).to_have_text(path.name)
        page.wait_for_selector("#details .note, #screen .error")


def fill(page, job=None, **values):
    if job:
        page.get_by_label(job, exact=True).check()
    for keyword, value in values.items():
        control = page.locator(f"#field-{keyword}")
        is_choice = control.evaluate("control => control.tagName") == "SELECT"
        control.select_option(value) if is_choice else control.fill(value)


def wait_for_result(page, name):
    expect(page.get_by_role("group", name=name, exact=True)).to_be_visible()
    expect(page.locator("video").last).to_have_js_property("readyState", 4)


def download(page):
    with page.expect_download() as event:
        page.get_by_role("link", name="Download", exact=True).click()
    return event.value.suggested_filename, Path(event.value.path())


@contextmanager
def job_held_still(page, studio):
    """Press Run, and keep the job's process stopped for a while, however fast the machine is."""
    wait_until(lambda: not studio.workers())
    press(page, "Run")
    (worker,) = wait_until(studio.workers)
    worker.suspend()
    expect(page.locator("#status progress")).to_be_visible()
    yield worker
    if worker.is_running():
        worker.resume()


def test_a_chain_from_a_hostile_name_to_a_download_and_its_command(page, tmp_path):
    stem = "-<img src=x onerror=alert(1)> **b** ${1+1} 50% #é"
    frames = pictures()
    frames[4] = 0
    drop(page, clip(tmp_path / f"{stem}.mov", frames, codec="prores"))
    expect(page.locator("#details")).to_contain_text("Damage at frame 4.")
    fill(page, "repair", suffix=".mkv")
    page.get_by_text("More options").click()
    page.get_by_label("Lossless").check()
    page.get_by_label("Lossless").press("Enter")
    wait_for_result(page, f"{stem}-repaired.mkv")
    press(page, "1 faulty")
    expect(captions(page)).to_have_text(["frame 4", re.compile("^frame 4 · made")])

    press(page, "Use as input")
    fill(page, "retime", slow="4", suffix=".npy")
    page.get_by_label("Slow down by").press("Enter")
    wait_for_result(page, f"{stem}-repaired-slow4.npy")
    expect(page.locator(".facts")).to_contain_text(re.compile(r"40 frames.*1.5 MB"))
    page.get_by_label("Timeline").press("Home")
    for _ in range(17):
        page.keyboard.press("ArrowRight")
    expect(captions(page)).to_have_text(["frame 4", re.compile("^frame 17 · made")])
    times = page.locator("video").evaluate_all("videos => videos.map((v) => 25 * v.currentTime)")
    assert times == pytest.approx([4.5, 17.5], abs=0.01)
    expect(page.locator("#list li")).to_have_count(3)
    assert not page.locator("main img").count()

    name, file = download(page)
    assert name.endswith("50% #é-repaired-slow4.npy")  # the browser replaces characters such as <
    assert np.load(file)[16].mean() > 50  # the black frame stayed mended
    press(page, "Copy")
    command = page.evaluate("navigator.clipboard.readText()")
    subprocess.run(command, shell=True, cwd=tmp_path, env={"PATH": ""}, check=True)
    assert np.array_equal(np.load(tmp_path / f"{stem}-repaired-slow4.npy"), np.load(file))


def test_a_job_outlives_a_reload_and_a_lost_connection(page, studio, client, tmp_path):
    drop(page, clip(tmp_path / "a.mp4"))
    fill(page, slow="2")
    with job_held_still(page, studio):
        page.reload()
        expect(page.locator("#status progress")).to_be_visible()
        expect(page.get_by_label("Slow down by")).to_have_value("2")
        page.context.set_offline(True)
        expect(page.locator("#connection")).to_contain_text("Reconnecting")
    wait_until(lambda: client.get("tasks").json()[-1]["status"] == "done")
    page.context.set_offline(False)
    wait_for_result(page, "a-slow2.mp4")
    expect(page.locator("#connection")).to_be_hidden()
    other = page.context.new_page()
    page.close()
    other.goto(studio.address)
    wait_for_result(other, "a-slow2.mp4")
    assert len(decoded(download(other)[1])) == 20


def test_a_result_outlives_a_mistake_a_cancel_and_another_upload(page, studio, tmp_path):
    drop(page, clip(tmp_path / "a.mp4"))
    page.locator("#screen").evaluate(DROP, ["one-of-two.mp4", [0], 2])
    expect(page.locator("#error")).to_contain_text("Add one at a time")
    fill(page, fps="2x")
    press(page, "Run")
    wait_for_result(page, "a-2x.mp4")
    fill(page, fps="<b>6o")
    press(page, "Run")
    error = "\"Frame rate\" takes a rate such as 60, 59.94 or 2x, not '<b>6o'"
    expect(page.get_by_label("Frame rate")).to_have_accessible_description(error)
    expect(page.get_by_label("Frame rate")).to_be_focused()
    fill(page, fps="3x")
    with job_held_still(page, studio) as worker:
        press(page, "Cancel")
        expect(page.locator("#list")).to_contain_text("Cancelled.")
        assert not worker.is_running()
    wait_for_result(page, "a-2x.mp4")

    page.get_by_text("More options").click()
    fill(page, size="48")
    page.get_by_text("More options").click()
    expect(page.locator("summary")).to_contain_text("Size 48")
    fill(page, "repair", frames="3")
    expect(page.get_by_label("Size")).to_have_value("")
    (tmp_path / "notes.mp4").write_text("not a video")
    drop(page, tmp_path / "notes.mp4", ".slot:visible")
    expect(page.locator("#screen .error")).to_have_text(re.compile("^notes.mp4 is not a video"))
    expect(page.get_by_label("Frames to rebuild")).to_have_value("")
    expect(page.get_by_role("link", name="Download")).to_have_count(0)
    press(page, "a-2x.mp4")
    assert len(decoded(download(page)[1])) == 20
    saved = Path(page.get_by_text("Saved as").inner_text().removeprefix("Saved as "))
    row = page.locator("#list li", has_text="a-2x.mp4")
    press(row, "Remove")
    expect(row).to_have_count(0)
    assert len(decoded(saved)) == 20


def test_a_part_and_a_ramp_from_the_timeline_are_previewed_and_make_a_small_gif(page, tmp_path):
    drop(page, clip(tmp_path / "a.mp4", pictures(24)))
    timeline, ramp = page.get_by_label("Timeline"), page.get_by_label("Speed ramp")
    expect(page.locator("video")).to_have_js_property("readyState", 4)
    fill(page, start="1sec")
    press(page, "Preview")
    expect(page.get_by_label("From", exact=True)).to_have_accessible_description(
        "a preview needs a place such as 90f, 1.5s or 1:02.5"
    )
    for key in "ArrowRight", "ArrowRight", "I", "End", "ArrowLeft", "o":
        timeline.press(key)
    box = ramp.bounding_box()
    ramp.click(position={"x": box["width"] * 12.5 / 24, "y": box["height"] * 0.675})
    page.get_by_label("Speed 1/8 at frame 12").press("ArrowDown")
    for label, value in ("From", "2f"), ("To", "23f"), ("Speed", "8f=1,12f=1/12,16f=1"):
        expect(page.get_by_label(label, exact=True)).to_have_value(value)
    press(page, "Preview")
    expect(page.locator("#command")).to_contain_text("--from 11f --to 23f --speed 8f=1,12f=1/12")
    expect(captions(page).first).to_have_text("frame 11")
    expect(page.get_by_label("From", exact=True)).to_have_value("2f")

    press(page, "Small GIF…")
    page.keyboard.press("Enter")
    wait_for_result(page, "a-from11f-to23f-ramp-0_5x.gif")
    gif = anytween.open(download(page)[1]).inspect()
    assert gif["frames"] / gif["duration"] == pytest.approx(12.5, abs=0.2)


def test_run_waits_for_an_upload_and_samples_are_shown_together(page, tmp_path):
    press(page, "Run")
    expect(page.locator("#error")).to_have_text("drop in a clip first")
    np.save(tmp_path / "rain.npy", pictures(6)[..., 0] / np.float32(50))
    held = []
    page.route("**/uploads?*", lambda route: held.append(route))

    def run_during_upload():
        drop(page, tmp_path / "rain.npy", wait=False)
        fill(page, "extend", after="2f", samples="2", model="radar")
        press(page, "Run")
        expect(page.locator("#status")).to_contain_text("when the upload is done")
        wait_until(lambda: page.title() and held)  # Playwright takes events only in its own calls
        return held.pop()

    run_during_upload().abort()
    expect(page.locator("#status")).to_be_empty()
    expect(page.locator("#error")).to_have_text("rain.npy could not be sent; drop it in again")
    run_during_upload().continue_()
    wait_for_result(page, "rain-extended-sample1.npy")
    expect(page.locator(".caption b")).to_have_text(["Original", "Sample 1", "Sample 2"])
    press(page, "rain-extended-sample2.npy")
    name, file = download(page)
    assert (name, len(np.load(file))) == ("rain-extended-sample2.npy", 8)


def test_the_form_stays_put_whatever_the_job(page):
    for width in 390, 1280, 1920:
        page.set_viewport_size({"width": width, "height": 900})
        places = set()
        for job in "retime", "bridge", "generate":
            fill(page, job)
            boxes = [page.locator(part).bounding_box() for part in ("#form", "#screen")]
            places.add(tuple((box["x"], box["width"]) for box in boxes))
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert len(places) == 1
