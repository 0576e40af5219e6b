import tempfile
from pathlib import Path

import numpy as np
import pytest

from anytween.studio.request import InputFile, JobRequest
from anytween.studio.work import RESULTS_FOLDER, probe_upload, run_job
from tests.studio.footage import clip, decoded, pictures


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a job in this process, as a worker would, and returns its one clip."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def run_retime(file, is_preview=False, **options):
        request = JobRequest("retime", (file,), {"fps": "1x", **options})
        *_, (last,) = run_job(request, (), is_preview, Path(tempfile.mkdtemp()), lambda *_: None)
        return last

    return run_retime


@pytest.fixture
def upload(tmp_path):
    return InputFile(clip(tmp_path / "a.mp4"), "a.mp4")


def test_results_are_saved_privately_beside_earlier_ones_and_previews_are_not(run, upload):
    assert not run(upload, is_preview=True).saved_as
    assert not RESULTS_FOLDER.exists()
    for name, size in ("a-1x.mp4", "48"), ("a-1x-2.mp4", "32"):
        result = run(upload, size=size)
        assert result.saved_as == str(RESULTS_FOLDER.absolute() / name)
        assert Path(result.saved_as).read_bytes() == result.file.path.read_bytes()
    assert len([*RESULTS_FOLDER.iterdir()]) == 2
    assert RESULTS_FOLDER.stat().st_mode & 0o777 == 0o700


def test_a_result_that_cannot_be_saved_can_still_be_downloaded(run, upload):
    RESULTS_FOLDER.touch()
    result = run(upload)
    assert result.notes[0].startswith("Download this before the studio stops: cannot write")
    assert result.preview.exists()
    assert not result.saved_as


def test_measurements_look_the_same_all_along_a_chain(run, tmp_path):
    values = pictures(4)[..., 1] / np.float32(50)
    values[0] *= 3  # only the upload has this frame, which sets the range
    np.save(tmp_path / "a.npy", values)
    upload = InputFile(tmp_path / "a.npy", "a.npy")
    *_, (original,) = probe_upload(upload, Path(tempfile.mkdtemp()), lambda *_: None)
    first = run(upload, start="1f")
    for result in first, run(first.file, start="1f"):
        difference = decoded(result.preview)[-1] - 1.0 * decoded(original.preview)[-1]
        assert np.abs(difference).mean() < 3
