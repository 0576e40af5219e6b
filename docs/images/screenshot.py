"""The picture in docs/studio.md: a generated scene, repaired and then given a speed ramp.

    python docs/images/screenshot.py

It needs the `dev` extra and Chromium.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

import anytween
from anytween.data.synthetic import render_meadow

VIEWPORT = {"width": 1280, "height": 730}
TIMEOUT_MS = 120_000


def run_jobs(page: Page, clip: Path) -> None:
    """Repair a clip, ramp the result, and pause on a made frame."""

    def press(name: str) -> None:
        page.get_by_role("button", name=name, exact=True).click()

    with page.expect_file_chooser() as chooser:
        press("Choose a file")
    chooser.value.set_files(clip)
    page.get_by_label("repair").check()
    press("Run")
    page.get_by_role("link", name="Download").wait_for()
    press("Use as input")
    page.get_by_label("retime").check()
    page.get_by_label("Speed", exact=True).fill("10f=1,14f=1/4,20f=1/4,24f=1")
    press("Run")
    page.get_by_label("meadow-repaired-ramp.mp4").wait_for()
    page.get_by_label("Timeline").click()
    page.wait_for_timeout(3000)  # for the pictures, and the list
    page.get_by_text("Saved as").evaluate("line => line.remove()")  # it has a temporary path


def main() -> None:
    frames = np.array([render_meadow(number / 25) for number in range(36)])
    frames[8] = 0
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable, "-m", "anytween", "studio", "--port", "0"]
    with (
        tempfile.TemporaryDirectory() as folder,
        sync_playwright() as playwright,
        subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, env=os.environ | {"PATH": path}
        ) as studio,
    ):
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport=VIEWPORT)
            page.set_default_timeout(TIMEOUT_MS)
            page.goto(studio.stdout.readline().decode().split()[4])
            run_jobs(page, anytween.open(frames).save(Path(folder, "meadow.mp4")).path)
            page.screenshot(path=Path(__file__).with_name("studio.png"))
        finally:
            studio.terminate()


if __name__ == "__main__":
    main()
