import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anytween
from anytween import InputError, ModelError, OptionError, OutputError, files
from anytween.api.batch import SKIP_DUPLICATE, SKIP_FINISHED, SKIP_OUTPUT
from anytween.api.batch_records import RECORDS_FOLDER, casefold_name, choose_stems
from anytween.engines import loading
from tests.jobs.fakes import Dreamer, quick, ramp

LOAD = loading.load_engine


@pytest.fixture(autouse=True)
def engine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "load_engine", lambda *_: dreamer)
    for name, start in ("a.npy", 0), ("b.npy", 100):
        clip(name, start)
    return (dreamer := Dreamer())


def clip(name, start=0):
    Path(name).parent.mkdir(exist_ok=True)
    np.save(name, ramp(range(start, start + 4)))


def doubled(inputs, output="out", seed=0, quality="balanced", **options):
    inputs = inputs.split() if isinstance(inputs, str) else inputs
    job = partial(anytween.Clip.retime, fps="2x", seed=seed, quality=quality)
    return anytween.batch(inputs, job, output, **options)


def states(outcomes):
    return [type(each.error) if each.error else each.skipped or "done" for each in outcomes]


def listing(folder="out"):
    return sorted(path.name for path in Path(folder).iterdir() if path.name != RECORDS_FOLDER)


def first_moment(path):
    return np.load(path)[0, 0, 0]


def test_each_output_is_that_of_a_single_job_and_nothing_is_printed(capfd):
    Path("bad.mp4").write_text("not a video")
    stages, heard = set(), []
    outcomes = doubled(
        "a.npy bad.mp4 absent.mov b.npy",
        progress=lambda stage, done, total: stages.add(stage),
        finished=heard.append,
    )
    assert states(outcomes) == ["done", InputError, InputError, "done"] and heard == outcomes
    assert listing() == ["a-2x.npy", "b-2x.npy"] and capfd.readouterr() == ("", "")
    alone = anytween.open("b.npy").retime("2x").save()
    assert outcomes[3].results[0].path.read_bytes() == alone.path.read_bytes()
    assert "b.npy (4 of 4): Making frames" in stages


def test_the_model_is_read_once_and_a_retrained_one_is_another_setting(monkeypatch):
    shutil.copytree(loading.find_model("default"), "mine")
    reads, read = [], loading.read_export
    monkeypatch.setattr(loading, "load_engine", LOAD)
    monkeypatch.setattr(loading, "read_export", lambda model: reads.append(model) or read(model))

    def run():
        return states(anytween.batch(["a.npy", "b.npy"], lambda c: c.retime("2x", model="mine")))

    assert run() == ["done"] * 2 and len(reads) == 1
    assert run() == [SKIP_FINISHED] * 2
    os.utime("mine/model.safetensors", (1, 1))
    assert run() == ["done"] * 2


def test_a_folder_with_a_bundled_models_name_is_not_that_model():
    assert [states(doubled("a.npy", "default")) for _ in range(2)] == [["done"], [SKIP_FINISHED]]


def test_what_would_fail_every_input_is_raised(monkeypatch):
    for inputs, output in ("a.npy -", "out"), ("a.npy", "-"):
        with pytest.raises(OptionError, match="single clip"):
            doubled(inputs, output)
    for output in "out.mp4", "b.npy":
        with pytest.raises(OutputError, match="writes into a folder"):
            doubled("a.npy", output)
    with pytest.raises(OptionError, match="`fps` takes"):
        anytween.batch(["a.npy"], lambda clip: clip.retime("fast"), "out")
    assert listing(".") == ["a.npy", "b.npy"]
    monkeypatch.setattr(loading, "load_engine", LOAD)
    with pytest.raises(ModelError, match="not found"):
        anytween.batch(["a.npy"], lambda clip: clip.repair(model="nothing"))


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (RuntimeError("CUDA out of memory"), anytween.OutOfMemoryError),
        (KeyError("unforeseen"), anytween.AnytweenError),
    ],
)
def test_any_error_fails_only_that_input(engine, error, kind):
    def once(*_):
        del engine.synthesize
        raise error

    engine.synthesize = once
    assert states(doubled("a.npy b.npy")) == [kind, "done"]
    assert states(doubled(["x" * 300, "a.npy"])) == [InputError, "done"]


def test_a_rerun_skips_what_is_finished_and_overwrite_does_not(engine):
    before = doubled("a.npy b.npy")
    Path("out/b-2x.npy").unlink()
    after = doubled("a.npy b.npy")
    assert states(after) == [SKIP_FINISHED, "done"] and after[0].results == before[0].results
    spelled = anytween.batch(
        [Path("a.npy").absolute()], lambda clip: clip.retime("2x", device="cpu"), "./out/"
    )
    assert states(spelled) == [SKIP_FINISHED]
    assert states(doubled("a.npy b.npy", overwrite=True)) == ["done", "done"]


def test_an_input_that_changed_is_made_again_even_at_the_same_size_and_date():
    doubled("a.npy b.npy")
    old = Path("a.npy").stat()
    clip("a.npy", 50)
    os.utime("a.npy", ns=(old.st_atime_ns, old.st_mtime_ns))
    outcomes = doubled("a.npy b.npy")
    assert states(outcomes) == ["done", SKIP_FINISHED] and first_moment("out/a-2x.npy") == 50
    assert "made again" in outcomes[0].results[0].notes[-1]


def test_other_settings_are_made_again():
    Path("times.txt").write_text("0\n1\n2\n3\n")
    changes = {"seed": 1, "quality": "fast", "size": "8x6", "lossless": True, "times": "times.txt"}
    for name, value in changes.items():
        assert states(doubled("a.npy")) == ["done"]
        assert states(doubled("a.npy", **{name: value})) == ["done"]
        assert states(doubled("a.npy", **{name: value})) == [SKIP_FINISHED]
    Path("times.txt").write_text("0\n1\n2\n4.0\n")
    assert states(doubled("a.npy", times="times.txt")) == ["done"]
    for after in "1f", "2f":
        (outcome,) = anytween.batch(["a.npy"], lambda clip, n=after: clip.extend(n), "out")
    assert len(np.load(outcome.results[0].path)) == 6


def test_only_its_own_untouched_outputs_are_replaced():
    clip("other/a.npy", 7)
    doubled("a.npy b.npy")
    assert states(doubled("other/a.npy")) == [OutputError] and first_moment("out/a-2x.npy") == 0
    Path("out/b-2x.npy").write_text("edited")
    assert states(doubled("b.npy")) == [OutputError]
    assert Path("out/b-2x.npy").read_text() == "edited"
    assert states(doubled("other/a.npy", overwrite=True)) == ["done"]
    assert states(doubled("a.npy")) == [OutputError] and first_moment("out/a-2x.npy") == 7


@pytest.mark.parametrize("damage", ["", "[1]", "{}", '[{"name": 3}]', "[" * 5000])
def test_a_damaged_record_proves_nothing(damage):
    doubled("a.npy")
    (record,) = Path("out", RECORDS_FOLDER).iterdir()
    record.write_text(damage)
    assert states(doubled("a.npy")) == [OutputError]


@pytest.mark.parametrize("moves", range(2))
def test_a_stop_between_the_record_and_its_output_is_mended(monkeypatch, moves):
    doubled("a.npy")
    allowed, move = iter(range(1, moves + 1)), files._move

    def stop(made, place):
        if not next(allowed, None):
            raise KeyboardInterrupt
        move(made, place)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(files, "_move", stop)
        doubled("a.npy", seed=1)
    assert states(doubled("a.npy", seed=1)) == ["done"]


def test_namesakes_are_told_apart_and_keep_their_names():
    clip("day1/a.npy", 1)
    clip("day2/a.npy", 2)
    assert states(doubled("day1/a.npy day2/a.npy day2/../day1/a.npy")) == ["done"] * 2 + [
        SKIP_DUPLICATE
    ]
    assert [first_moment(f"out/day{n}-a-2x.npy") for n in (1, 2)] == [1, 2]
    assert states(doubled("day2/a.npy a.npy")) == [SKIP_FINISHED, "done"]
    assert listing() == ["a-2x.npy", "day1-a-2x.npy", "day2-a-2x.npy"]


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ("x.mp4 x.mov x.gif", "x x x"),
        ("x.avi x.mkv", "x-avi x-mkv"),
        ("a/cam/x.mp4 b/cam/X.mp4 y.mp4", "a-cam-x b-cam-X y"),
        ("a/x.mp4 b/x.mp4 a-x.mp4", "a-x-mp4 b-x a-x"),
    ],
)
def test_stems(inputs, expected):
    paths = [*map(Path, inputs.split())]
    assert [choose_stems(paths, {})[path] for path in paths] == expected.split()


PARTS = st.sampled_from(["", "a/", "A/", "a/b/", "a-b/"]), st.sampled_from(["x", "X", "a-x", "b-x"])
PATHS = st.tuples(*PARTS, st.sampled_from([".mp4", ".MP4", ".avi", ".mkv"])).map("".join).map(Path)


@quick
@given(st.sets(PATHS), st.dictionaries(PATHS, PARTS[1]))
def test_no_two_outputs_share_a_name(paths, earlier):
    chosen = choose_stems(sorted(paths), earlier)
    names = {casefold_name(chosen[path] + path.suffix.replace("avi", "mkv")) for path in paths}
    assert len(names) == len(paths)


@pytest.mark.parametrize("output", [None, "."])
def test_a_glob_that_now_matches_the_outputs(output):
    for expected in ["done"] * 2, [SKIP_OUTPUT, SKIP_FINISHED] * 2:
        assert states(doubled(sorted(Path().glob("*.npy")), output)) == expected
    again = doubled(sorted(Path().glob("*.npy")), output, overwrite=True)
    assert states(again) == [SKIP_OUTPUT, "done"] * 2
    assert listing(".") == ["a-2x.npy", "a.npy", "b-2x.npy", "b.npy"]


def test_the_output_folder_is_no_input_and_an_input_is_never_replaced():
    assert states(doubled("a.npy out")) == ["done", SKIP_OUTPUT]
    clip("b-2x.npy", 9)
    assert states(doubled("b.npy b-2x.npy", None, overwrite=True)) == [OutputError, "done"]
    assert first_moment("b-2x.npy") == 9


def test_a_format_for_all_tells_namesakes_apart_and_leaves_other_formats_finished():
    anytween.open("b.npy").save("a.tif")
    for expected in "done", SKIP_FINISHED:
        for format in None, ".TIFF", "folder":
            assert states(doubled("a.npy a.tif", format=format)) == [expected] * 2
    assert listing() == [
        *("a-2x.npy", "a-2x.tif"),
        *("a-npy-2x", "a-npy-2x.tiff", "a-tif-2x", "a-tif-2x.tiff"),
    ]
    with pytest.raises(OptionError, match="unknown format 'avi'; use mp4"):
        doubled("a.npy", format="avi")


def test_folders_of_images_and_samples():
    anytween.open("a.npy").save("frames")

    def run(samples):
        return anytween.batch(["frames"], lambda clip: clip.extend("1f", samples=samples), "out")

    run(2)
    first = Path("out/frames-extended-sample1/tween_000000.tif").stat()
    assert states(run(2)) == [SKIP_FINISHED] and len(run(3)[0].results) == len(listing()) == 3
    assert Path("out/frames-extended-sample1/tween_000000.tif").stat().st_ino == first.st_ino
    shutil.copy("frames/tween_000003.tif", "frames/tween_000004.tif")
    assert [result.frames for result in run(2)[0].results] == [6, 6]
