import errno
from pathlib import Path

import pytest

from anytween.errors import OutputError
from anytween.files import atomic_write, check_not_input, check_writable


def names(folder: Path) -> list[str]:
    return sorted(entry.name for entry in folder.iterdir())


def fill(folder: Path, *files: str) -> Path:
    folder.mkdir()
    for name in files:
        (folder / name).write_text(name)
    return folder


def test_a_file_appears_only_at_the_end(tmp_path):
    target = tmp_path / "out.mp4"
    with atomic_write(target, False) as temporary:
        temporary.write_text("new")
        assert temporary.parent.name.startswith(".") and temporary.suffix == ".mp4"
        assert not target.exists()
    assert names(tmp_path) == ["out.mp4"] and target.read_text() == "new"


def test_replacing_needs_overwrite(tmp_path):
    target = tmp_path / "out.mp4"
    target.write_text("old")
    with pytest.raises(OutputError, match="`overwrite=True`"), atomic_write(target, False):
        pytest.fail("the work began")
    with atomic_write(target, True) as temporary:
        temporary.write_text("new")
    assert target.read_text() == "new"


def test_a_file_that_appears_meanwhile_survives(tmp_path):
    target = tmp_path / "out.mp4"
    with pytest.raises(OutputError, match="exists"), atomic_write(target, False) as temporary:
        temporary.write_text("ours")
        target.write_text("theirs")
    assert target.read_text() == "theirs" and names(tmp_path) == ["out.mp4"]


@pytest.mark.parametrize("make", [Path.touch, lambda path: fill(path, "a")])
def test_an_interruption_leaves_nothing(tmp_path, make):
    with pytest.raises(KeyboardInterrupt), atomic_write(tmp_path / "out", False) as temporary:
        make(temporary)
        raise KeyboardInterrupt
    assert names(tmp_path) == []


def test_system_errors_name_their_cause(tmp_path):
    with pytest.raises(OutputError, match="No space"), atomic_write(tmp_path / "out", False):
        raise OSError(errno.ENOSPC, "No space left on device")
    with pytest.raises(OutputError, match="does not exist"), atomic_write(tmp_path / "a/b", False):
        pytest.fail("the work began")


def test_an_earlier_outputs_frames_are_all_replaced(tmp_path):
    target = fill(tmp_path / "out", "tween_000000.png", "tween_000001.png", ".DS_Store")
    with atomic_write(target, True) as temporary:
        fill(temporary, "tween_000000.tif")
    assert names(target) == ["tween_000000.tif"] and names(tmp_path) == ["out"]


def test_a_folder_with_other_files_is_never_replaced(tmp_path):
    target = fill(tmp_path / "out", "tween_000000.png", "0001.png")
    with pytest.raises(OutputError, match=r"holds 0001\.png"), atomic_write(target, True):
        pytest.fail("the work began")
    with atomic_write(target, True, ours=["*.png"]) as temporary:
        fill(temporary, "new.png")
    assert names(target) == ["new.png"]


def test_an_empty_folder_needs_no_overwrite(tmp_path):
    with atomic_write(fill(tmp_path / "out"), False) as temporary:
        fill(temporary, "a")
    assert names(tmp_path / "out") == ["a"]


def test_an_input_is_refused_under_any_name(tmp_path):
    source = fill(tmp_path / "clips", "in.mp4") / "in.mp4"
    (tmp_path / "soft.mp4").symlink_to(source)
    (tmp_path / "hard.mp4").hardlink_to(source)
    for target in ("clips/../clips/in.mp4", "soft.mp4", "hard.mp4", "clips", "."):
        with pytest.raises(OutputError, match="input"):
            check_not_input(tmp_path / target, [source])
    check_not_input(tmp_path / "clips/out.mp4", [source])


def test_only_images_are_refused_inside_an_input_folder(tmp_path):
    with pytest.raises(OutputError, match="frame of the input"):
        check_not_input(tmp_path / "out.PNG", [tmp_path])
    check_not_input(tmp_path / "out.mp4", [tmp_path])


@pytest.mark.parametrize(
    "name",
    [
        *("tween_000003_final.png", "tween_000003 copy.png", "tween_000003.bak.png"),
        *("tween_3.png", "tween_0000003.png", "tween_20240501.png", "tween_000003.tif"),
    ],
)
def test_a_name_that_only_resembles_a_frames_is_the_users(tmp_path, name):
    target = fill(tmp_path / "out", "tween_000000.png", "tween_000003.png", name)
    with pytest.raises(OutputError, match=f"holds {name}"), atomic_write(target, True):
        pytest.fail("the work began")
    assert len(names(target)) == 3


def test_a_link_is_no_earlier_output(tmp_path):
    target = fill(tmp_path / "out", "tween_000000.png")
    (target / "tween_000001.png").symlink_to("tween_000000.png")
    with pytest.raises(OutputError, match="holds tween_000001"):
        check_writable(target, True)


@pytest.mark.parametrize(
    ("name", "ours", "theirs"),
    [
        ("index.html", "<title>anytween demo</title>", "<title>My anytween page</title>"),
        ("index.html", "<title>anytween eval: default, fast</title>", "<title>Home</title>"),
        ("config.json", '{"format_version": 1, "engine": "npvp"}', '{"format_version": 1}'),
    ],
)
def test_a_common_name_is_ours_only_by_its_content(tmp_path, name, ours, theirs):
    target, expected = fill(tmp_path / "out", "scene.mp4"), [name, "scene.mp4"]
    with pytest.raises(OutputError, match=r"holds scene\.mp4"):
        check_writable(target, True, expected)
    (target / name).write_text(theirs)
    with pytest.raises(OutputError, match=f"holds {name}"):
        check_writable(target, True, expected)
    (target / name).write_text(ours)
    check_writable(target, True, expected)


def test_what_an_input_folder_links_to_is_refused(tmp_path):
    frame = fill(tmp_path / "out", "tween_000000.png") / "tween_000000.png"
    (tmp_path / "between.png").symlink_to(frame)
    (fill(tmp_path / "links") / "0.png").symlink_to("../between.png")
    for target in frame, frame.parent:
        with pytest.raises(OutputError, match="links to"):
            check_not_input(target, [tmp_path / "links"])
    check_not_input(fill(tmp_path / "other"), [tmp_path / "links"])


def test_the_output_goes_where_it_was_begun(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with atomic_write(Path("out.mp4"), False) as temporary:
        temporary.write_text("new")
        monkeypatch.chdir(fill(tmp_path / "elsewhere", "out.mp4"))
    assert (tmp_path / "out.mp4").read_text() == "new" and Path("out.mp4").read_text() == "out.mp4"
