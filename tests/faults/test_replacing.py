"""A folder that is being replaced, cut short at each step in turn."""

import errno
import os
import shutil
from itertools import count
from pathlib import Path

import pytest

from anytween import OutputError, scratch
from anytween.files import atomic_write, check_writable

OLD, NEW = {"a": "old", "b": "old", "c": "old"}, {"b": "new", "c": "new", "d": "new"}


def fill(folder, files):
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text)


def held(folder):
    return {file.name: file.is_file() and file.read_text() for file in folder.glob("*")}


def replace(target, monkeypatch, step, mounted):
    """Calls `step` before each change to the disk."""

    def watched(change):
        def call(path, *rest, **options):
            step()
            if mounted and change is rename and Path(path) == target:
                raise OSError(errno.EBUSY, "Device or resource busy")
            return change(path, *rest, **options)

        return call

    rename = os.rename
    with monkeypatch.context() as patch, atomic_write(target, True, ["?"]) as made:
        fill(made, NEW)
        for name in ("rename", "replace", "unlink", "mkdir", "rmdir"):
            patch.setattr(os, name, watched(getattr(os, name)))


@pytest.mark.parametrize("mounted", [False, True])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
def test_an_error_at_any_step_leaves_one_whole_folder(tmp_path, monkeypatch, error, mounted):
    outcomes = []
    for failing in count():
        fill(target := tmp_path / str(failing) / "out", OLD)
        steps = count()

        def step(steps=steps, failing=failing):
            if next(steps) == failing:
                raise error

        try:
            replace(target, monkeypatch, step, mounted)
        except (KeyboardInterrupt, OutputError):
            shown = {name: text for name, text in held(target).items() if name[0] != "."}
            assert shown in (OLD, NEW) or shown == NEW | {scratch.UNFINISHED_MARKER: ""}
        check_writable(target, True, ["?"])
        outcomes.append(held(target))
        assert outcomes[-1] in (OLD, NEW) and [*target.parent.iterdir()] == [target]
        if next(steps) <= failing:
            break
    assert outcomes[0] == OLD and outcomes[-1] == NEW


@pytest.mark.skipif(os.name != "posix", reason="Windows does not let a held lock be copied")
@pytest.mark.parametrize("mounted", [False, True])
def test_a_kill_at_any_step_looks_unfinished_and_is_undone(tmp_path, monkeypatch, mounted):
    """A copy of the disk is what a kill would leave, since its locks are free."""
    fill(target := tmp_path / "live" / "out", OLD)
    copies, copying = [], []

    def step():
        if not copying:
            copying.append(True)
            copies.append(Path(shutil.copytree(target.parent, tmp_path / str(len(copies)))) / "out")
            copying.clear()

    replace(target, monkeypatch, step, mounted)
    assert len(copies) > 5 and held(target) == NEW
    for copy in copies:
        shown = {name: text for name, text in held(copy).items() if name[0] != "."}
        assert shown in (OLD, NEW) or scratch.UNFINISHED_MARKER in shown or not copy.exists()
        check_writable(copy, True, ["?"])
        assert held(copy) in (OLD, NEW) and [*copy.parent.iterdir()] == [copy]


def test_the_working_directory_stays_where_it_is(tmp_path, monkeypatch):
    fill(tmp_path / "out", OLD)
    monkeypatch.chdir(tmp_path / "out")
    with atomic_write(Path(), True, ["?"]) as made:
        fill(made, NEW)
    assert held(Path()) == NEW


@pytest.mark.skipif(os.name != "posix", reason="Windows does not let a held lock be copied")
def test_another_machines_work_is_cleared_only_for_the_same_output(tmp_path, monkeypatch):
    (tmp_path / "live").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr("platform.node", lambda: "another")
        with atomic_write(tmp_path / "live" / "out.mp4", False) as made:
            made.touch()
            shared = shutil.copytree(tmp_path / "live", tmp_path / "shared")
    check_writable(shared / "other.mp4", False)
    assert len(held(shared)) == 2
    check_writable(shared / "out.mp4", False)
    assert not held(shared)
