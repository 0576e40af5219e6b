import re

import anytween
from anytween.api import demo


def test_the_page_plays_every_job(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "FRAME_SIZE", (128, 72))
    page = anytween.demo(tmp_path / "demo")
    text = page.read_text(encoding="utf-8")
    jobs = {"retime", "inspect", "repair", "extend", "loop", "bridge"}
    assert set(re.findall(r">anytween (\w+) ", text)) - {"demo"} == jobs
    assert set(re.findall(r'src="(.+?)"', text)) == {
        path.name for path in page.parent.glob("*.mp4")
    }
    assert "stalls at frames 10, 22, 23, 24, and damage at 36." in text
    assert anytween.open(page.parent / "repaired.mp4").inspect()["stalls"] == []
    assert anytween.open(page.parent / "slow.mp4").inspect()["frames"] == 72
