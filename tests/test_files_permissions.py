import os
import stat
from unittest.mock import Mock

import pytest

from anytween.files import atomic_write

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def _umask():
    usual = os.umask(0o022)
    yield
    os.umask(usual)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def make(path, mode):
    path.touch()
    path.chmod(mode)
    return path


def write(target, *inputs):
    with atomic_write(target, True, inputs=inputs) as made:
        made.touch()
    return target


def write_frames(target, *inputs):
    with atomic_write(target, True, inputs=inputs) as made:
        made.mkdir()
        for number in range(2):
            (made / f"tween_{number:06}.png").touch()
    return [mode_of(path) for path in (target, *sorted(target.iterdir()))]


@pytest.mark.parametrize(
    ("inputs", "old", "expected"),
    [
        ([0o644], None, 0o644),
        ([0o444], None, 0o644),
        ([0o777], None, 0o644),
        ([0o600], None, 0o600),
        ([0o400], None, 0o600),
        ([0o640], None, 0o640),
        ([0o644, 0o600], None, 0o600),
        ([0o644], 0o600, 0o600),
        ([0o644], 0o664, 0o664),
        ([0o600], 0o644, 0o600),
        ([0o640], 0o600, 0o600),
    ],
)
def test_a_file(tmp_path, inputs, old, expected):
    sources = [make(tmp_path / f"in{n}", mode) for n, mode in enumerate(inputs)]
    if old:
        make(tmp_path / "out", old)
    assert mode_of(write(tmp_path / "out", *sources)) == expected


def test_a_replaced_folder_and_its_frames_keep_their_modes(tmp_path):
    target = tmp_path / "out"
    assert write_frames(target) == [0o755, 0o644, 0o644]
    target.chmod(0o750)
    (target / "tween_000000.png").chmod(0o600)
    (target / "tween_000001.png").unlink()
    assert write_frames(target) == [0o750, 0o600, 0o600]


@pytest.mark.parametrize(("folder", "image"), [(0o700, 0o644), (0o755, 0o600)])
def test_a_folder_is_as_private_as_itself_and_its_images(tmp_path, folder, image):
    (source := tmp_path / "in").mkdir(folder)
    make(source / "0.png", image)
    assert write_frames(tmp_path / "out", source) == [0o700, 0o600, 0o600]


@pytest.mark.parametrize("replaces", [False, True])
def test_only_the_same_group_may_read(tmp_path, monkeypatch, replaces):
    groups = {*os.getgroups(), *([1] if os.getuid() == 0 else [])} - {tmp_path.stat().st_gid}
    if not groups:
        pytest.skip("needs a second group")
    model = make(tmp_path / ("out" if replaces else "in"), 0o640)
    os.chown(model, -1, group := min(groups))
    target = write(tmp_path / "out", *([] if replaces else [model]))
    assert (mode_of(target), target.stat().st_gid) == (0o640, group)
    monkeypatch.setattr(os, "chown", Mock(side_effect=PermissionError))
    assert mode_of(write(target, *([] if replaces else [model]))) == 0o600
