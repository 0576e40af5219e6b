"""A batch and the user's files: damaged inputs, links, private files and a change of directory."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import anytween
from anytween import InputError, OutputError
from anytween.api.batch import SKIP_FINISHED, SKIP_OUTPUT
from anytween.api.batch_records import RECORDS_FOLDER
from tests.api.test_batch import clip, doubled, engine, first_moment, listing, states  # noqa: F401
from tests.media.footage import ffmpeg, pan

X264 = "-c:v libx264 -preset ultrafast -crf 10 -pix_fmt yuv444p"  # the fake needs whole planes
VIDEOS = {
    "in.mp4": f"{X264} -movflags faststart",
    "fragments.mp4": f"{X264} -g 4 -movflags frag_keyframe+empty_moov",
    "in.mkv": X264,
    "in.ts": X264,
    "in.avi": "-c:v mjpeg",
    "in.y4m": "-pix_fmt yuv444p",
    "in.gif": "",
}


def encode(name, count=16):
    Path(name).unlink(missing_ok=True)
    return ffmpeg(Path(name).absolute(), VIDEOS[name], pan(count))


@pytest.mark.parametrize("name", VIDEOS)
def test_a_truncated_input_does_not_replace_a_good_output(name):
    stored = encode(name).read_bytes()
    output = doubled(name)[0].results[0].path
    good = output.read_bytes()
    last_fragment = stored.rfind(b"moof") - 4
    Path(name).write_bytes(stored[: last_fragment if last_fragment > 0 else len(stored) * 3 // 4])
    for _ in range(2):
        (outcome,) = doubled(name)
        assert isinstance(outcome.error, InputError) and output.read_bytes() == good
        assert str(outcome.error).startswith(name) and f"so {output} is kept" in str(outcome.error)
    assert states(doubled(name, overwrite=True)) == ["done"] and output.read_bytes() != good
    assert states(doubled(name, seed=1)) == ["done"]  # that output was of the same input


def test_nor_does_one_that_is_damaged_in_the_middle():
    stored = bytearray(encode("in.mp4").read_bytes())
    doubled("in.mp4")
    good, middle = Path("out/in-2x.mp4").read_bytes(), len(stored) * 3 // 4
    stored[middle : middle + 300] = bytes(300)
    Path("in.mp4").write_bytes(stored)
    assert states(doubled("in.mp4")) == [InputError]
    assert Path("out/in-2x.mp4").read_bytes() == good


def test_nor_does_a_folder_that_has_lost_frames_after_release_0_2_0_recorded_it():
    anytween.open("a.npy").save("frames")
    doubled("frames")
    (record,) = Path("out", RECORDS_FOLDER).iterdir()
    (entry,) = json.loads(record.read_text())
    del entry["input_stamp"]
    record.write_text(json.dumps([entry]))
    assert states(doubled("frames")) == [SKIP_FINISHED]
    Path("frames/tween_000003.tif").unlink()
    assert states(doubled("frames")) == [InputError] and len(listing("out/frames-2x")) == 8


def test_a_whole_input_that_is_shorter_is_made_again():
    encode("in.mp4")
    doubled("in.mp4 a.npy")
    encode("in.mp4", 8)
    np.save("a.npy", np.load("a.npy")[:3])
    assert [outcome.results[0].frames for outcome in doubled("in.mp4 a.npy")] == [16, 6]


@pytest.mark.parametrize("other", ["links", "link.tif", "out/a-2x/tween_000000.tif"])
def test_an_output_that_another_input_leads_into_is_not_replaced(other):
    doubled("a.npy", format="folder")
    frame = Path("out/a-2x/tween_000000.tif").absolute()
    Path("links").mkdir()
    for link in "links/0.tif", "link.tif":
        Path(link).symlink_to(frame)
    before = frame.read_bytes()
    clip("a.npy", 50)
    for overwrite in False, True:
        outcome = doubled(["a.npy", other], format="folder", overwrite=overwrite)[0]
        assert isinstance(outcome.error, OutputError) and f"input {other}" in str(outcome.error)
    assert frame.read_bytes() == before


def test_nor_is_a_file_that_another_input_links_to():
    doubled("a.npy")
    Path("link.npy").symlink_to("out/a-2x.npy")
    assert states(doubled("a.npy link.npy", overwrite=True)) == [OutputError, SKIP_OUTPUT]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_the_record_of_a_private_input_is_private():
    Path("a.npy").chmod(0o600)
    doubled("a.npy")
    (record,) = Path("out", RECORDS_FOLDER).iterdir()
    assert record.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("output", ["out", None])
def test_a_callback_may_change_the_directory(tmp_path, output):
    Path("times.txt").write_text("0\n1\n2\n3\n")
    clip("elsewhere/b.npy", 7)
    outcomes = doubled(
        "a.npy b.npy",
        output,
        times="times.txt",
        progress=lambda *_: os.chdir(tmp_path / "elsewhere"),
    )
    assert outcomes[1].results[0].path == tmp_path / (output or "") / "b-2x.npy"
    assert first_moment(outcomes[1].results[0].path) == 100 and listing(".") == ["b.npy"]


def test_names_stay_as_they_were_given(tmp_path):
    Path("b-2x.npy").touch()
    outcomes = doubled(["a.npy", "b.npy", "absent.npy", tmp_path / "lost.npy"], None)
    assert (outcomes[0].source, outcomes[0].results[0].path) == (Path("a.npy"), Path("a-2x.npy"))
    assert [str(outcome.error) for outcome in outcomes[1:]] == [
        "b-2x.npy already exists; use `overwrite=True` to replace it",
        "absent.npy was not found",
        f"{tmp_path / 'lost.npy'} was not found",
    ]
