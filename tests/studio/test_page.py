"""The page as a user meets it, in Chromium."""

import os
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from anytween.cli import main
from tests.studio.footage import clip, decoded, pictures

CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def tab(browser):
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(30_000)
        yield context.new_page()


@pytest.fixture
def page(tab, studio, outside):
    """Every test also shows that the page asks only its server, and that nothing fails in it."""
    urls, faults = [], []
    tab.on("request", lambda request: urls.append(request.url))
    tab.on("console", lambda line: line.type == "error" and faults.append(line.text))
    tab.on("pageerror", lambda error: faults.append(error))
    tab.goto(studio.address)
    yield tab
    assert not [url for url in urls if not url.startswith((f"{studio.address}/", "data:"))]
    assert not faults
    assert not outside.asked


def drop(page, path, place=0):
    page.locator(f"#drop{place} input[type=file]").set_input_files(path)
    page.wait_for_selector(f"#clip{place} :is(.note, .error)")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def played(page, panel):
    """The width of a panel's video, once it has played to its end and begun again."""
    video = page.wait_for_selector(f"{panel} video")
    looped = "v => !v.paused && v.played.length && v.played.end(0) > v.currentTime"
    page.wait_for_function(looped, arg=video)
    return video.evaluate("v => v.videoWidth")


def downloaded(page):
    with page.expect_download() as event:
        page.get_by_role("link", name="Download", exact=True).click()
    return event.value.suggested_filename, Path(event.value.path())


def start_a_long_job(page, tmp_path):
    drop(page, clip(tmp_path / "a.mp4"))
    page.get_by_label("Slow down by").fill("500")
    press(page, "Run")
    page.wait_for_function("document.querySelector('#result progress')?.value > 0")


def test_from_a_hostile_name_to_a_download_and_its_command(page, tmp_path, monkeypatch):
    stem = "-<img src=x onerror=alert(1)> **b** ${1+1} 50% #é"
    frames = pictures()
    frames[4] = 0
    drop(page, clip(tmp_path / f"{stem}.mov", frames, codec="prores"))
    expect(page.locator("#clip0 h2")).to_have_text(f"Original {stem}.mov")
    expect(page.locator("#clip0")).to_contain_text("Damage at frame 4.")
    page.get_by_label("repair", exact=True).check()
    expect(page.get_by_label("Frames to rebuild")).to_be_visible()
    expect(page.get_by_label("Frame rate")).to_be_hidden()
    page.get_by_label("Format").click()
    page.get_by_role("option", name=".mp4").click()
    press(page, "Run")
    assert played(page, "#clip0") == played(page, "#result") == 96
    expect(page.locator("#result")).to_contain_text("frame 4")
    assert not page.locator("#panels img, #panels strong").count()

    name, file = downloaded(page)
    assert name.endswith("50% #é-repaired.mp4")  # the browser replaces characters such as <
    page.locator("#command").get_by_label("Copy").click()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(shlex.split(page.evaluate("navigator.clipboard.readText()"))[1:])
    assert np.array_equal(decoded(tmp_path / f"{stem}-repaired.mp4"), decoded(file))


def test_cancel_leaves_nothing_and_the_next_job_works(page, studio, tmp_path):
    before = set(studio.scratch.rglob("*"))
    start_a_long_job(page, tmp_path)
    (worker,) = studio.workers()
    press(page, "Cancel")
    expect(page.locator("#result")).to_contain_text("Cancelled.")
    assert not worker.is_running()
    new = set(studio.scratch.rglob("*")) - before
    assert [path.name for path in new if path.is_file()] == ["a.mp4"]

    stack = pictures(4)[..., 1].astype(np.uint16) + 1000
    np.save(tmp_path / "stack.npy", stack)
    np.save(tmp_path / "still.npy", stack[:1])
    page.get_by_label("bridge", exact=True).check()
    expect(page.locator("#drop1")).to_be_visible()
    page.locator("#drop0").get_by_label("Clear").click()
    expect(page.locator("#clip0 video")).to_have_count(0)
    drop(page, tmp_path / "stack.npy")
    drop(page, tmp_path / "still.npy", place=1)
    page.get_by_label("Length of the bridge").fill("2f")
    press(page, "Run")
    assert played(page, "#result") == 96
    name, file = downloaded(page)
    assert (name, len(np.load(file))) == ("stack-bridged.npy", 7)
    assert np.array_equal(np.load(file)[:4], stack)


def test_errors_are_one_line_of_text(page, tmp_path):
    error = page.locator("#result .error")
    press(page, "Run")
    expect(error).to_have_text("drop in a clip first")
    (tmp_path / "notes.mp4").write_text("not a video")
    drop(page, tmp_path / "notes.mp4")
    assert page.locator("#clip0 .error").inner_text().startswith("notes.mp4 is not a video")
    page.locator("#drop0").get_by_label("Clear").click()
    drop(page, clip(tmp_path / "a.mp4"))
    page.get_by_label("Frame rate").fill("<b>fast</b>")
    press(page, "Run")
    expect(error).to_contain_text("not '<b>fast</b>'")
    assert error.inner_text().startswith('"Frame rate" takes') and "fps" not in error.inner_text()
    expect(page.get_by_role("button", name="Run", exact=True)).to_be_enabled()


def test_closing_the_tab_stops_its_job(page, studio, tmp_path):
    start_a_long_job(page, tmp_path)
    (worker,) = studio.workers()
    page.close()
    worker.wait(timeout=30)
    assert not studio.workers()


def test_ctrl_c_in_the_middle_of_a_job_leaves_nothing(tab, launch, tmp_path):
    with launch() as studio:
        tab.goto(studio.address)
        start_a_long_job(tab, tmp_path)
        (worker,) = studio.workers()
        os.killpg(studio.process.pid, signal.SIGINT)
        assert studio.process.communicate(timeout=30) == ("", "anytween: interrupted\n")
        assert not worker.is_running()
        assert not list(studio.home.rglob("anytween*"))
