"""A clip reads the files that were opened, as they were, and keeps them as private as they are."""

import os
from pathlib import Path

import numpy as np
import pytest

import anytween
from anytween import InputError, OutputError
from tests.api.test_batch import clip, engine, first_moment, listing  # noqa: F401
from tests.media.footage import X264, ffmpeg, pan, tone

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def test_a_change_of_directory_does_not_change_the_input(tmp_path):
    Path("times.txt").write_text("0\n1\n2\n3\n")
    opened = anytween.open("a.npy", times="times.txt")
    clip("elsewhere/a.npy", 70)
    os.chdir("elsewhere")
    assert opened.inspect()["path"] == str(tmp_path / "a.npy")
    assert opened.retime("2x").save().path == tmp_path / "a-2x.npy"
    assert opened.save("a.npy", overwrite=True).path == Path("a.npy")
    assert first_moment("a.npy") == first_moment(tmp_path / "a-2x.npy") == 0
    for name in "../a.npy", "../times.txt":
        with pytest.raises(OutputError, match="is an input"):
            opened.save(name, overwrite=True)


def test_nor_does_one_during_the_run_change_the_sound_or_the_output(tmp_path):
    ffmpeg(tmp_path / "a.mp4", f"{tone(0.24)} {X264}", pan())
    Path("elsewhere").mkdir()
    ffmpeg(tmp_path / "elsewhere/a.mp4", X264, pan(3))
    opened = anytween.open("a.mp4")
    result = opened.save("out.mp4", progress=lambda *_: os.chdir(tmp_path / "elsewhere"))
    facts = anytween.open(result.path).inspect()
    assert (result.path, facts["frames"], len(facts["tracks"])) == (tmp_path / "out.mp4", 6, 1)


def test_names_stay_as_they_were_given():
    opened = anytween.open("a.npy")
    assert opened.inspect()["path"] == "a.npy" and opened.save().path == Path("a-copy.npy")
    opened.save("frames")
    Path("frames/tween_000002.tif").write_text("spoiled")
    with pytest.raises(InputError, match=r"^frames.tween_000002\.tif is truncated"):
        anytween.open("frames").save()
    with pytest.raises(InputError, match=r"^absent\.mp4 was not found"):
        anytween.open("absent.mp4")
    with pytest.raises(InputError, match=r"^cannot read absent\.txt:"):
        anytween.open("a.npy", times="absent.txt")
    with pytest.raises(OutputError, match=r"^\. holds the input a\.npy;"):
        opened.save(".")


def rewrite_at_the_same_size_and_date():
    old = Path("a.npy").stat()
    clip("a.npy", 50)
    os.utime("a.npy", ns=(old.st_atime_ns, old.st_mtime_ns))


CHANGES = {
    "rewritten": ("a.npy", rewrite_at_the_same_size_and_date),
    "shrunk": ("a.npy", lambda: os.truncate("a.npy", 200)),
    "removed": ("a.npy", lambda: Path("a.npy").unlink(missing_ok=True)),
    "stack shrunk": ("a.tif", lambda: os.truncate("a.tif", 300)),
    "frame added": ("frames", lambda: Path("frames/tween_000004.tif").write_text("new")),
    "frame edited": ("frames", lambda: os.utime("frames/tween_000000.tif", (1, 1))),
    "times edited": ("a.npy", lambda: Path("times.txt").write_text("0\n2\n4\n6\n")),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("after_frames", [0, 1, 4])
def test_an_input_that_changes_leaves_no_output(change, after_frames):
    name, act = CHANGES[change]
    Path("times.txt").write_text("0\n1\n2\n3\n")
    for copy in "a.tif", "frames":
        anytween.open("a.npy").save(copy)
    Path("out").mkdir()
    opened = anytween.open(name, times="times.txt")
    culprit = "times.txt" if "times" in change else name
    with pytest.raises(InputError, match=f"^{culprit} changed after it was opened"):
        opened.save(
            "out/new.npy",
            report="out/new.csv",
            progress=lambda stage, done, total: done == after_frames and act(),
        )
    assert listing() == []
    with pytest.raises(InputError, match="changed"):
        opened.inspect()


def test_either_clip_of_a_bridge_is_watched():
    bridged = anytween.bridge("a.npy", "b.npy", "2f")
    clip("b.npy", 7)
    with pytest.raises(InputError, match=r"^b\.npy changed"):
        bridged.save()


def test_what_leaves_the_frames_alone_is_no_change():
    anytween.open("a.npy").save("frames")
    opened = anytween.bridge("a.npy", "frames", "2f")
    Path("a.npy").chmod(0o600)
    Path("backup.npy").hardlink_to("a.npy")
    assert opened.save("frames/out.npy", report="frames/out.csv").frames == 10


@posix
@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_every_output_of_a_private_input_is_private(mode):
    Path("b.npy").chmod(mode)
    anytween.bridge("a.npy", "b.npy", "2f").save("frames", report="report.csv")
    anytween.batch(["b.npy"], lambda each: each.retime("2x"))
    for path in *Path("frames").iterdir(), Path("report.csv"), Path("b-2x.npy"):
        assert path.stat().st_mode & 0o777 & ~mode == 0


@posix
def test_so_is_its_evaluation():
    pytest.importorskip("torchmetrics")
    Path("clips").mkdir()
    np.save("clips/a.npy", pan())
    Path("clips/a.npy").chmod(0o600)
    anytween.evaluate("clips", tasks="2:1", metrics="psnr", windows=1, json="a.json", output="page")
    for path in "a.json", "page", "page/index.html":
        assert Path(path).stat().st_mode & 0o077 == 0
    anytween.evaluate("clips", tasks="2:1", metrics="psnr", output="page", overwrite=True)
