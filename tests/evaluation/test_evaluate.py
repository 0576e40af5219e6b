import json
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import anytween
from anytween import hub
from anytween.cli import main
from anytween.data.datasets import DATASETS
from anytween.engines.base import EngineSpec
from anytween.evaluation.run import DATASET_PROTOCOLS
from anytween.evaluation.tasks import parse_tasks
from anytween.frame import Frame
from tests.analysis.footage import shot

SIZE = (48, 32)


@pytest.fixture
def run(engine, capfd):
    np.save("in.npy", shot(14, size=SIZE))

    def command(*words):
        with pytest.raises(SystemExit) as stop:
            main(["eval", *words])
        return stop.value.code, *capfd.readouterr()

    return command


def test_table_json_and_page_all_say_what_is_missing(run):
    name = "<script>&.npy"
    Path("in.npy").rename(name)
    options = "--tasks 2-3:2,9:9 --metrics psnr,lpips,fvd --json out.json -o page"
    status, table, notes = run(name, *options.split())
    assert status == 0 and "9:9 is left out" in notes
    assert table.split("\n")[0].split() == ["task", "windows", "method", "PSNR", "LPIPS", "FVD"]
    stored, page = json.loads(Path("out.json").read_text()), Path("page/index.html").read_text()
    assert list(stored["tasks"]) == ["2:2", "3:2"]
    task = stored["tasks"]["2:2"]
    assert list(task["means"]) == ["model", "hold", "blend"] and task["horizons"] == [1, 2]
    near, far = task["curves"]["hold"]["psnr"]
    assert near > task["means"]["hold"]["psnr"] > far
    for metric in ("lpips", "fvd"):
        assert task["means"]["model"][metric] is None and stored["metrics"][metric]["unavailable"]
        assert all(f"{metric.upper()} is unavailable" in text for text in (table, page))
    assert "<script>" not in page and "&lt;script&gt;&amp;.npy" in page
    assert "By context" in page and page.count('src="') == page.count('src="data:') == 3
    assert page.count("<div data-viewer>") == 4


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("absent.mp4", "was not found"),
        ("in.npy --tasks 5", "--tasks takes"),
        ("in.npy --tasks 9:9", "has 14 frames, and the shortest task needs 18"),
        ("in.npy --metrics vmaf", "unknown metric"),
        ("in.npy --samples 0", "--samples"),
        ("in.npy --windows 0", "--windows"),
        ("in.npy --split val", "--dataset"),
        (". --dataset kth", "does not hold KTH"),
        ("in.npy --i3d absent.pt", "neither a file"),
        ("in.npy --json in.npy --overwrite", "is an input"),
        ("in.npy --json taken", "--overwrite"),
        ("in.npy --json same -o same", "two names"),
        ("in.npy -o absent/page", "does not exist"),
    ],
)
def test_mistakes_get_one_line(run, line, words):
    Path("taken").touch()
    status, table, errors = run(*line.split())
    assert status and not table and words in errors and errors.count("\n") == 1
    assert sorted(path.name for path in Path().iterdir()) == ["in.npy", "taken"]


def test_a_missing_extra_gives_its_install_command(run, monkeypatch):
    monkeypatch.setattr(hub, "find_spec", lambda _: None)
    assert 'pip install ".[eval]"' in run("in.npy")[2]


def test_a_model_of_fixed_size_and_grid(run, engine):
    engine.spec = EngineSpec(2, 3, size=(16, 16), grid_steps=1)
    assert "use --size 16x16" in run("in.npy")[2]
    assert "1 steps apart" in run("in.npy", "--size", "16x16", "--tasks", "2:2@2x")[2]
    result = anytween.evaluate("in.npy", size="16x16", metrics="psnr")
    assert list(result.tasks) == ["4+4:5", "4:5", "0+4:5"]


def test_no_window_spans_a_cut_or_a_missing_frame(engine):
    frames = np.concatenate([shot(11), shot(13, seed=5)]).astype(np.float32) * 2 + 1000
    frames[17] = np.nan
    Path("clips").mkdir()
    Path("clips/notes.txt").write_text("not a video")
    np.save("clips/in.npy", frames)
    result = anytween.evaluate("clips", tasks="2:3", metrics="psnr")
    windows = result.tasks["2:3"].windows
    assert [window.first_frame for window in windows] == [0, 5, 11, 18]
    assert {window.data_range for window in windows} == {(np.nanmin(frames), np.nanmax(frames))}
    assert result.notes[0].startswith("Skipped") and "data range" in result.notes[1]


def test_scores_do_not_depend_on_the_unit_of_a_stack(engine):
    frames = shot(6, size=SIZE)[..., 0].astype(np.uint16)
    scores = []
    for stack in (frames * 4 + 20_000, frames * 1e-7 - 5):
        np.save("in.npy", stack)
        scores.append(anytween.evaluate("in.npy", tasks="2:1", metrics="psnr,ssim"))
    assert scores[0].tasks["2:1"].means["hold"] == pytest.approx(
        scores[1].tasks["2:1"].means["hold"], rel=1e-4
    )


def test_memory_does_not_grow_with_the_length(engine):
    peaks = []
    for count in (10, 60, 180):  # the first warms up
        np.save("in.npy", frames := shot(count, speed=0.5, size=(128, 96)))
        tracemalloc.start()
        anytween.evaluate("in.npy", tasks="2:1", metrics="psnr", windows=4)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < frames.nbytes / 10


def test_the_best_sample_is_kept_apart_from_the_mean(engine):
    np.save("in.npy", np.zeros((4, 16, 16), np.uint8) + shot(1, size=(16, 16))[0, ..., 0] // 2)
    assert "one sample" in anytween.evaluate("in.npy", tasks="2:2", samples=3).notes[0]
    errors, seeds = iter([(4, 4), (1, 5), (2, 9)]), set()

    def synthesize(context, times, at, seed):
        seeds.add(seed)
        return (Frame.from_array(context[0].planes[0] + error) for error in next(errors))

    engine.spec, engine.synthesize = replace(engine.spec, stochastic=True), synthesize
    curves = anytween.evaluate("in.npy", tasks="2:2", metrics="mae", samples=3).tasks["2:2"].curves
    assert curves["model"]["mae"] == pytest.approx([7 / 3, 6], rel=1e-4)
    assert curves["best of 3"]["mae"] == pytest.approx([1, 5], rel=1e-4)
    assert len(seeds) == 3


@pytest.mark.parametrize(
    "names",
    [
        ("frame10", "frame10i11", "frame11", "frame09"),
        ("frame_00", "frame_01_gt", "frame_02", "frame_01_ours"),
        ("im1", "im2", "im3"),
    ],
)
def test_triplets_are_recognised(engine, names):
    for folder in map(Path, ("set/sequences/1/1", "set/sequences/1/2")):
        folder.mkdir(parents=True)
        for name, level in zip(names, (10, 23, 30, 200), strict=False):
            Image.new("RGB", (16, 16), (level,) * 3).save(folder / f"{name}.png")
    (task,) = anytween.evaluate("set").tasks.values()
    assert len(task.windows) == 2
    assert task.means["blend"]["ie"] == pytest.approx(27**0.5, rel=1e-4)
    Path("set/tri_testlist.txt").write_text("1/2\n\n")
    (task,) = anytween.evaluate("set").tasks.values()
    assert [Path(window.clip).name for window in task.windows] == ["2"]


def test_digits_are_set_against_a_black_frame(engine):
    Path("t10k-images-idx3-ubyte").write_bytes(bytes(16) + bytes([200]) * 28 * 28 * 20)
    result = anytween.evaluate(".", dataset="smmnist", windows=1)
    assert list(result.tasks) == ["5+5:5", "5+5:10", "5:10"]
    means = result.tasks["5:10"].means
    assert means["black"]["brightness"] == 0 and means["hold"]["brightness"] > 0.5


def test_every_dataset_has_tasks_that_fit_thirty_frames():
    assert set(DATASET_PROTOCOLS) == set(DATASETS)
    assert all(
        t.length <= 30
        for protocol in DATASET_PROTOCOLS.values()
        for t in parse_tasks(protocol.tasks)
    )
