import os
import shutil
from pathlib import Path

import pytest

from anytween.files import atomic_write
from anytween.scratch import BACKUP_FOLDER, remove_stale, scratch_dir

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX owners and permissions")


@pytest.mark.parametrize("make", [Path.touch, Path.mkdir])
def test_work_is_private_and_the_output_is_not(tmp_path, make):
    with atomic_write(tmp_path / "out", False) as made:
        make(made)
        assert made.parent.stat().st_mode & 0o777 == 0o700
    make(tmp_path / "usual")
    assert (tmp_path / "out").stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.mark.parametrize("theirs", [".lock", ".part"])
def test_another_users_leftover_is_left_alone(tmp_path, monkeypatch, theirs):
    (tmp_path / "live").mkdir()
    with scratch_dir(tmp_path / "live", "out") as scratch:
        (scratch / BACKUP_FOLDER).mkdir()
        (scratch / BACKUP_FOLDER / "moved").touch()
        shared = Path(shutil.copytree(tmp_path / "live", tmp_path / "shared"))
    before, lstat = sorted(shared.rglob("*")), Path.lstat

    def owned(path):
        fields = list(lstat(path))
        fields[4] += path.suffix == theirs  # st_uid
        return os.stat_result(fields)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "lstat", owned)
        remove_stale(shared, "out")
    assert sorted(shared.rglob("*")) == before
    remove_stale(shared, "out")
    assert [path.name for path in shared.iterdir()] == ["moved"]
