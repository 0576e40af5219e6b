import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import anytween
from anytween.api import demo
from tests.browser import browser, captions, tab  # noqa: F401


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "FRAME_SIZE", (128, 72))
        patch.setattr(demo, "RAIN_SIDE_PIXELS", 64)
        return anytween.demo(tmp_path_factory.mktemp("demo") / "demo")


def test_the_page_has_every_job_and_both_papers(page):
    text = page.read_text(encoding="utf-8")
    jobs = {"retime", "inspect", "repair", "extend", "loop", "bridge"}
    assert set(re.findall(r">anytween (\w+)", text)) - {"demo"} == jobs
    scenes = [*map(json.loads, re.findall(r'application/json">(.+?)</script>', text))]
    urls = {clip["url"] for scene in scenes for clip in scene["inputs"] + scene["results"]}
    assert {url for url in urls if ":" not in url} == {p.name for p in page.parent.glob("*.mp4")}
    assert "stalls at frames 10, 22, 23, 24, and damage at 36." in text
    assert anytween.open(page.parent / "repaired.mp4").inspect()["stalls"] == []
    assert anytween.open(page.parent / "slow.mp4").inspect()["frames"] == 72
    by_paper = {scene["label"][:4]: scene["results"] for scene in scenes}
    assert by_paper["CPAG"][0]["kinds"] == ["real"] * 40 + ["made"] * 24
    members = [np.load(path) for path in page.parent.glob("forecast-*.npy")]
    assert len(members) == len(by_paper["NPVP"]) == 3
    assert np.std(members, 0)[-1].max() > 0.1


def test_from_disk_the_made_frames_stand_out_from_the_input(page, tab):  # noqa: F811
    tab.goto(page.as_uri())
    for title in "The past and the future", "A bridge":
        viewer = tab.get_by_role("group", name=title)
        viewer.get_by_role("button", name=re.compile(r"\d+ made")).click()
        expect(captions(viewer)).to_have_text(["has no frame here", re.compile("made")])
        for video in viewer.locator("video").all():
            expect(video).to_have_js_property("videoWidth", 128)
