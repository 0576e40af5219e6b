"""Patterns such as shot.%04d.png, as inputs and as outputs among other files."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import anytween
from anytween.errors import InputError, OptionError, OutputError
from anytween.files import atomic_write, check_writable
from anytween.patterns import find_pattern


def write_frames(pattern: Path, numbers) -> Path:
    """Write flat grey images whose level is the last two digits of their number."""
    pattern.parent.mkdir(exist_ok=True)
    for number in numbers:
        Image.new("L", (16, 16), number % 100).save(pattern.with_name(pattern.name % number))
    return pattern


def read_folder(folder: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def read_levels(path: Path) -> list[int]:
    return [int(frame.flat[0]) for frame in anytween.open(path)]


def list_numbers(path: Path) -> list[int]:
    pattern = find_pattern(path)
    return [pattern.find_number(file.name) for file in pattern.list_files()]


@pytest.fixture
def shot(tmp_path) -> Path:
    return write_frames(tmp_path / "shot.%04d.png", range(1001, 1006))


@pytest.mark.parametrize("name", ["100%done.png", "my%20dog.png", "a%04d.mp4", "a%d_%d.png"])
def test_other_names_with_a_percent_sign_are_no_patterns(tmp_path, name):
    assert find_pattern(tmp_path / name) is None


def test_a_pattern_reads_only_its_own_names_in_order(tmp_path):
    write_frames(tmp_path / "a[1].%d.png", [11, 9, 10])
    for other in "a[1].%03d.png", "b.%d.png", "a[1].%d.matte.png":
        write_frames(tmp_path / other, [12])
    assert read_levels(tmp_path / "a[1].%d.png") == [9, 10, 11]
    facts = anytween.open(tmp_path / "a[1].%d.png").inspect()
    assert (facts["container"], facts["frames"], facts["first_frame"]) == ("sequence", 3, 9)
    with pytest.raises(InputError, match=r"no file has a name such as b\.0001\.png"):
        anytween.open(tmp_path / "b.%04d.png")


def test_a_path_that_exists_is_no_pattern(shot):
    Image.new("L", (16, 16), 77).save(shot)
    assert read_levels(shot) == [77]
    np.save(stack := shot.with_name("x%04d.npy"), np.zeros((2, 16, 16), np.uint8))
    assert anytween.batch([stack], lambda clip: clip, format="tif")[0].results[0].path.is_file()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("shot.%04d.png", "shot-copy.%04d.png"),
        ("f%d.tif", "f-copy.%d.tif"),
        ("a_%03d_left.jpg", "a-copy_%03d_left.png"),
        ("%04d.png", "take-copy.%04d.png"),
    ],
)
def test_the_default_output_is_a_pattern_with_the_same_numbers(tmp_path, name, expected):
    result = anytween.open(write_frames(tmp_path / "take" / name, [7, 8])).save()
    assert result.path == tmp_path / "take" / expected and list_numbers(result.path) == [7, 8]


def test_frames_are_numbered_as_asked_or_as_in_the_input(shot, tmp_path):
    def save(clip, name, **options):
        return list_numbers(clip.save(tmp_path / f"{name}%d.png", **options).path)

    clip = anytween.open(shot)
    plates = write_frames(tmp_path / "plates" / "v02_%04d.png", [1001, 1002]).parent
    assert save(anytween.open(plates), "folder") == [1001, 1002]
    assert save(clip.trim("3f"), "asked", first_frame=0) == [0, 1]
    assert save(anytween.open(np.zeros((2, 16, 16), np.uint8)), "array") == [0, 1]
    (tmp_path / "shot.1002.png").unlink()
    clip = anytween.open(shot, fps=24)
    assert save(clip.trim("2f"), "part") == [1004, 1005]
    assert read_levels(tmp_path / "part%d.png") == [4, 5]
    for name, first in ("a", None), ("b", 1001):
        folder = clip.save(tmp_path / name, first_frame=first).path
        assert min(folder.iterdir()).name == f"tween_{first or 0:06}.png"
    for name, first in ("a.mp4", 1), ("c%d.png", -1), ("c%d.png", "1"):
        with pytest.raises(OptionError, match="first_frame"):
            clip.save(tmp_path / name, first_frame=first)


def test_overwriting_replaces_the_whole_sequence_and_nothing_else(shot, tmp_path):
    (tmp_path / "UNFINISHED").write_text("the user's")
    others = read_folder(tmp_path)
    output = write_frames(tmp_path / "out.%04d.png", range(1004, 1009))
    before = read_folder(tmp_path)
    with pytest.raises(OutputError, match=r"out\.1004\.png to out\.1008\.png; use `overwrite"):
        anytween.open(shot).save(output, first_frame=1)
    assert read_folder(tmp_path) == before
    result = anytween.open(shot).save(output, overwrite=True)
    assert read_levels(output) == [1, 2, 3, 4, 5] and "removed: 3" in result.notes[-1]
    assert {k: v for k, v in read_folder(tmp_path).items() if "out" not in k} == others


def test_no_output_replaces_or_joins_an_input(shot, tmp_path):
    write_frames(tmp_path / "low.%04d.png", [1, 2])
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "1.png").symlink_to(tmp_path / "shot.1003.png")
    for source, output in [
        ("shot.%04d.png", "shot.%04d.png"),
        ("shot.%04d.png", "shot.1%03d.png"),
        ("shot.%04d.png", "shot.1002.png"),
        ("shot.%04d.png", "shot.2000.png"),
        ("shot.1002.png", "shot.%d.png"),
        ("low.%04d.png", "low.%d.png"),
        ("links/%d.png", "shot.%04d.png"),
        ("links", "links/new%d.png"),
    ]:
        with pytest.raises(OutputError, match="input"):
            anytween.open(tmp_path / source).save(tmp_path / output, overwrite=True)
    assert read_levels(shot) == [1, 2, 3, 4, 5]


def test_a_failure_leaves_the_old_frames(shot, tmp_path):
    output = write_frames(tmp_path / "out%d.png", [1002])
    before = read_folder(tmp_path)

    def add_a_frame(stage, done, total):
        if done == 4:
            write_frames(shot, [1006])

    with pytest.raises(InputError, match="changed after it was opened"):
        anytween.open(shot).save(output, overwrite=True, progress=add_a_frame)
    (tmp_path / "shot.1006.png").unlink()
    assert read_folder(tmp_path) == before


def test_a_kill_during_the_exchange_is_marked_and_undone(shot, tmp_path):
    before = read_folder(tmp_path)
    script = f"""
import os, pathlib
from anytween.files import atomic_write
rename = pathlib.Path.rename
def rename_or_die(old, new):
    return os._exit(9) if new.name == "shot.0002.png" else rename(old, new)
pathlib.Path.rename = rename_or_die
with atomic_write(pathlib.Path({str(shot)!r}), True) as new:
    for number in range(5):
        new.with_name(new.name % number).touch()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    assert (tmp_path / "shot.%04d.png.UNFINISHED").exists()
    check_writable(shot, overwrite=True)
    assert read_folder(tmp_path) == before


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_frames_are_as_private_as_the_input_and_their_folder_stays(shot, tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "shot.1003.png").chmod(0o600)
    with atomic_write(tmp_path / "out%d.png", False, inputs=[shot]) as new:
        new.with_name("out1.png").touch()
    modes = [path.stat().st_mode & 0o777 for path in (tmp_path, tmp_path / "out1.png")]
    assert modes == [0o755, 0o600]


def test_each_sample_has_its_own_pattern(shot, tmp_path):
    results = replace(anytween.open(shot), samples=2).save_all(tmp_path / "out%04d.png")
    assert [each.path.name for each in results] == [f"out-sample{n}.%04d.png" for n in (1, 2)]
    assert [read_levels(each.path) for each in results] == [[1, 2, 3, 4, 5]] * 2


def test_a_batch_of_patterns_is_resumed_and_redone(shot, tmp_path):
    other = write_frames(tmp_path / "other_%d.png", [1, 2])

    def run(*inputs, **options):
        outcomes = anytween.batch([shot, other, *inputs], lambda clip: clip, **options)
        return [each.error or each.skipped or each.results[0].path.name for each in outcomes]

    assert run() == ["shot-copy.%04d.png", "other-copy_%d.png"]
    write_frames(other, [3])
    assert run(tmp_path / "shot-copy.%04d.png") == [
        *("finished already", "other-copy_%d.png", "an output of this batch")
    ]
    assert read_levels(tmp_path / "other-copy_%d.png") == [1, 2, 3]
    assert run(first_frame=50)[0] == "shot-copy.%04d.png"
    assert list_numbers(tmp_path / "shot-copy.%04d.png") == [50, 51, 52, 53, 54]
    assert "input" in str(run(tmp_path / "shot-copy.0050.png", overwrite=True)[0])
    assert run(output=tmp_path / "out", format="dpx")[1] == "other-copy.%04d.dpx"
    assert run(output=tmp_path / "out", format="%d.tif")[1] == "other-copy.%d.tif"
    with pytest.raises(OutputError, match="a batch writes into a folder"):
        run(output=tmp_path / "x%d.exr")


@pytest.mark.parametrize(
    ("name", "words"), [("a%d.jpg", r"use \.exr, \.dpx"), ("a.exr", r"as in shot\.%04d\.exr")]
)
def test_a_name_that_cannot_be_written_gives_the_way_out(shot, name, words):
    with pytest.raises(OutputError, match=words):
        anytween.open(shot).save(shot.with_name(name))
