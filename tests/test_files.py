import errno
from pathlib import Path

import pytest

from anytween.errors import OutputError
from anytween.files import refuse_input, replacing


def names(folder: Path) -> list[str]:
    return sorted(entry.name for entry in folder.iterdir())


def fill(folder: Path, *files: str) -> Path:
    folder.mkdir()
    for name in files:
        (folder / name).write_text(name)
    return folder


def test_a_file_appears_only_at_the_end(tmp_path):
    target = tmp_path / "out.mp4"
    with replacing(target, False) as temporary:
        temporary.write_text("new")
        assert temporary.parent.name.startswith(".") and temporary.suffix == ".mp4"
        assert not target.exists()
    assert names(tmp_path) == ["out.mp4"] and target.read_text() == "new"


def test_replacing_needs_overwrite(tmp_path):
    target = tmp_path / "out.mp4"
    target.write_text("old")
    with pytest.raises(OutputError, match="--overwrite"), replacing(target, False):
        pytest.fail("the work began")
    with replacing(target, True) as temporary:
        temporary.write_text("new")
    assert target.read_text() == "new"


def test_a_file_that_appears_meanwhile_survives(tmp_path):
    target = tmp_path / "out.mp4"
    with pytest.raises(OutputError, match="exists"), replacing(target, False) as temporary:
        temporary.write_text("ours")
        target.write_text("theirs")
    assert target.read_text() == "theirs" and names(tmp_path) == ["out.mp4"]


@pytest.mark.parametrize("make", [Path.touch, lambda path: fill(path, "a")])
def test_an_interruption_leaves_nothing(tmp_path, make):
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "out", False) as temporary:
        make(temporary)
        raise KeyboardInterrupt
    assert names(tmp_path) == []


def test_system_errors_name_their_cause(tmp_path):
    with pytest.raises(OutputError, match="No space"), replacing(tmp_path / "out", False):
        raise OSError(errno.ENOSPC, "No space left on device")
    with pytest.raises(OutputError, match="does not exist"), replacing(tmp_path / "a/b", False):
        pytest.fail("the work began")


def test_an_earlier_outputs_frames_are_all_replaced(tmp_path):
    target = fill(tmp_path / "out", "tween_000000.png", "tween_000001.png", ".DS_Store")
    with replacing(target, True) as temporary:
        fill(temporary, "tween_000000.tif")
    assert names(target) == ["tween_000000.tif"] and names(tmp_path) == ["out"]


def test_a_folder_with_other_files_is_never_replaced(tmp_path):
    target = fill(tmp_path / "out", "tween_000000.png", "0001.png")
    with pytest.raises(OutputError, match=r"holds 0001\.png"), replacing(target, True):
        pytest.fail("the work began")
    with replacing(target, True, ours=["*.png"]) as temporary:
        fill(temporary, "new.png")
    assert names(target) == ["new.png"]


def test_an_empty_folder_needs_no_overwrite(tmp_path):
    with replacing(fill(tmp_path / "out"), False) as temporary:
        fill(temporary, "a")
    assert names(tmp_path / "out") == ["a"]


def test_an_input_is_refused_under_any_name(tmp_path):
    source = fill(tmp_path / "clips", "in.mp4") / "in.mp4"
    (tmp_path / "soft.mp4").symlink_to(source)
    (tmp_path / "hard.mp4").hardlink_to(source)
    for target in ("clips/../clips/in.mp4", "soft.mp4", "hard.mp4", "clips", "."):
        with pytest.raises(OutputError, match="input"):
            refuse_input(tmp_path / target, [source])
    refuse_input(tmp_path / "clips/out.mp4", [source])


def test_only_images_are_refused_inside_an_input_folder(tmp_path):
    with pytest.raises(OutputError, match="frame of the input"):
        refuse_input(tmp_path / "out.PNG", [tmp_path])
    refuse_input(tmp_path / "out.mp4", [tmp_path])
