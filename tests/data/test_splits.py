import cv2
import numpy as np
import pytest

from anytween.data import splits
from anytween.data.augment import draw_synthetic_clip, pack_frame, stretch_to_uint8
from anytween.data.shots import draw_clip, frame_to_image
from anytween.errors import InputError
from tests.analysis.footage import shot


def load(path, notes=None, preprocess=frame_to_image, stride=1):
    note = ([] if notes is None else notes).append
    return splits.split_footage([path], preprocess, 0, note, stride)


def test_shots_stop_at_cuts_and_gaps_and_other_files_are_skipped(tmp_path):
    np.save(tmp_path / "cut.npy", [*shot(5), *shot(6, seed=1)])
    (tmp_path / "notes.txt").write_text("filmed on a Tuesday")
    (tmp_path / "images").mkdir()
    for number, image in enumerate(shot(8)):
        if number != 3:
            cv2.imwrite(str(tmp_path / "images" / f"{number}.png"), image)
    found = load(tmp_path, notes := [])
    assert [len(one) for one in found.train] == [5, 6, 3, 4]
    assert "notes.txt" in notes[-1]


def test_the_end_of_one_clip_is_held_out(tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "MAX_SHOT_STRIDES", 9)
    np.save(tmp_path / "in.npy", frames := shot(30))
    found = load(tmp_path / "in.npy")
    assert np.array_equal(np.concatenate(found.train), frames[:24])
    assert np.array_equal(np.concatenate(found.val), frames[24:])


def test_of_many_clips_whole_ones_are_held_out(tmp_path):
    for number in range(10):
        np.save(tmp_path / f"{number}.npy", shot(3 + number, number, size=(40, 24)))
    found = load(tmp_path)
    assert len(found.val) == 1
    assert sorted(map(len, [*found.train, *found.val])) == [*range(3, 13)]


def test_long_footage_is_sampled_to_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "MAX_SHOT_STRIDES", 3)
    monkeypatch.setattr(splits, "MAX_MEMORY_BYTES", 2 * 3 * 160 * 96)
    np.save(tmp_path / "in.npy", shot(18))
    assert len(load(tmp_path / "in.npy", preprocess=pack_frame).train) == 2


def test_large_shots_after_many_small_ones_still_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "MAX_SHOT_STRIDES", 3)
    monkeypatch.setattr(splits, "MAX_MEMORY_BYTES", memory := 12 * 3 * 40 * 24)
    np.save(tmp_path / "a.npy", shot(36, speed=1, size=(40, 24)))
    np.save(tmp_path / "b.npy", shot(36))
    found = load(tmp_path, preprocess=pack_frame)
    assert sum(one.nbytes for one in [*found.train, *found.val]) < memory + 3 * 160 * 96


def test_clips_are_strided_crops_of_shots_that_are_long_enough():
    ramp = np.arange(10 * 4 * 6, dtype=np.uint16).reshape(10, 4, 6, 1)
    clip = draw_clip([ramp[:6], ramp], 3, np.random.default_rng(0), 4, (3, 8)) * 65535
    assert clip.shape == (4, 8, 3, 1)
    np.testing.assert_allclose(np.diff(clip, axis=0), 3 * 24, atol=0.01)
    assert np.array_equal(clip[:, 4:], clip[:, 3::-1])


def test_measured_values_fill_the_range_of_a_synthetic_clip(tmp_path):
    np.save(tmp_path / "in.npy", shot(4)[..., 0] * 1e-3 + 280)
    [stretched] = map(stretch_to_uint8, load(tmp_path / "in.npy", preprocess=pack_frame).train)
    assert stretched.dtype == np.uint8 and stretched.min() < 10 and stretched.max() > 245


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [(16, 16), (49, 17)])
def test_the_smallest_footage_makes_synthetic_clips(tmp_path, size):
    np.save(tmp_path / "in.npy", shot(3, speed=1, size=size))
    shots, rng = (
        [*map(stretch_to_uint8, load(tmp_path / "in.npy", preprocess=pack_frame).train)],
        np.random.default_rng(0),
    )
    assert {draw_synthetic_clip(shots, rng, 5, 192).frame(2).shape for _ in range(12)} == {
        (192, 192, 3)
    }


@pytest.mark.parametrize(
    ("frames", "words"), [(shot(2), "no shot of 3 frames"), (shot(4, size=(40, 8)), "16 pixels")]
)
def test_too_little_footage(tmp_path, frames, words):
    np.save(tmp_path / "in.npy", frames)
    with pytest.raises(InputError, match=words):
        load(tmp_path / "in.npy")


def test_shots_are_divided_only_after_as_many_strides(tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "MAX_SHOT_STRIDES", 4)
    np.save(tmp_path / "in.npy", shot(14, size=(40, 24)))
    assert [len(one) for one in load(tmp_path / "in.npy", stride=2).train] == [8, 6]


def test_clips_whose_channels_cannot_be_matched(tmp_path):
    for channels in (1, 2):
        np.save(tmp_path / f"{channels}.npy", shot(4, size=(40, 24))[..., :channels])
    with pytest.raises(InputError, match="different numbers of channels"):
        load(tmp_path)
