import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import anytween
from anytween import hub
from anytween.cli import main
from anytween.data.synthetic import list_spark_shots
from anytween.engines.diffusion.denoiser import NfeCounter
from anytween.evaluation import generation_features
from anytween.evaluation.generation_metrics import BoundStatistics, measure_middle_peak
from anytween.evaluation.sampler_benchmark import BatchDenoiser, VideoBatch
from anytween.evaluation.tasks import read_default_prompts, read_prompts
from anytween.hub import download_file
from tests.engines.helpers import engine_for

CPU, DATA_RANGE = torch.device("cpu"), (0, 255)
WAVES = torch.linspace(0, 40, 2 * 3 * 24 * 32).sin().abs().view(2, 3, 24, 32)


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def command(line):
        with pytest.raises(SystemExit) as stop:
            main(["eval", *line.split()])
        return stop.value.code, *capfd.readouterr()

    return command


def colours(repository, device):
    """Stands for a network: the mean of each channel."""
    if repository == generation_features.CLIP:
        raise anytween.ModelError("it is not served")
    return partial(torch.mean, dim=(2, 3))


def draw_sparks(batch, length):
    """Stands for generating the source videos, which is slow. Another test does generate them."""
    return [list(list_spark_shots("val")[n][:length]) for n in range(batch.count)]


def test_both_protocols_as_table_json_and_page(run, monkeypatch):
    monkeypatch.setattr(VideoBatch, "generate", draw_sparks)
    for kind in ("VisionTransformer", "Inception"):
        monkeypatch.setattr(generation_features, kind, colours)
    line = "--model sparks --tasks loop:16,two-bound:16 --samplers clean,fast --windows 2"
    status, table, notes = run(f"{line} --json out.json -o page")
    assert status == 0 and "at most 4 frames" in notes
    stored, page = json.loads(Path("out.json").read_text()), Path("page/index.html").read_text()
    loop, bridge = stored["tasks"]["loop:16"], stored["tasks"]["two-bound:16"]
    assert [*loop["means"], "source"] == [*bridge["means"]] == ["clean", "fast", "source"]
    means, steps = bridge["means"]["clean"], bridge["curves"]["clean"]["step"]
    assert (means["start"], means["end"]) == pytest.approx((steps[16], steps[32]), abs=1e-5)
    assert means["flicker"] == pytest.approx(1 - np.mean(steps[17:32]), abs=1e-5)
    assert means["seam"] == pytest.approx(steps[32] / np.mean(steps[1:16] + steps[33:]), rel=1e-3)
    assert loop["curves"]["clean"]["drift"][32] == 0 < bridge["curves"]["clean"]["drift"][32]
    assert 16 < means["evaluations"] < bridge["means"]["fast"]["evaluations"] < 132
    assert means["background"] is means["fvd"] is None
    assert min(means[name] for name in ("background-dinov2", "fvd-inception", "fid-tv")) > 0
    for text in table, page:
        assert "it is not served. background (DINOv2) is given instead" in text
        assert "FVD is unavailable" in text and "FVD (Inception) is given instead" in text
    assert page.count('src="') == page.count('src="data:') == 2
    assert page.count("<div data-viewer>") == 4


def test_with_no_network_the_rest_is_still_measured():
    result = anytween.evaluate(model="sparks", tasks="loop:2", samplers="clean", windows=1)
    cells = dict(zip(*result.table(), strict=True))
    assert [label.split()[0] for label, cell in cells.items() if cell == "unavailable"] == [
        *["background"] * 2,
        *["FVD"] * 2,
        "FID",
    ]
    assert float(cells["seam"]) > 0 and cells["middle"] == "-"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "give footage to score on, or a diffusion model"),
        ("--model sparks --tasks 4:5", "takes loop, two-bound"),
        ("--model sparks --tasks loop:1", "at least 2"),
        ("--model sparks --samplers best", "unknown sampler"),
        ("--model sparks --metrics psnr", "unknown metric"),
        ("--model sparks --prompts absent.txt", "cannot read"),
        ("--model sparks --prompts blank.txt", "holds no prompts"),
        ("--model sparks --prompts blank.txt --json blank.txt --overwrite", "is an input"),
        ("--model sparks --size 64x64", "use --size 32x32"),
        ("--model sparks --pairs 0", "--pairs"),
        ("--model sparks --samples 2", "need footage"),
        ("blank.txt --samplers cpag", "take no footage"),
    ],
)
def test_mistakes_get_one_line(run, line, words):
    Path("blank.txt").write_bytes(b"\xef\xbb\xbf\r\n \r\n")
    status, table, errors = run(line)
    assert status and not table and words in errors and errors.count("\n") == 1


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("p.txt", "a café, at dusk\r\n\r\n  rain \r\n", "utf-8-sig"),
        ("p.txt", "a café, at dusk\r\nrain", "utf-16"),
        ("p.csv", 'Prompt\r\n"a café, at dusk"\r\n,\r\nrain,\r\n', "utf-8-sig"),
        ("p.csv", "a café, at dusk\nrain\n", "utf-8"),
        ("p.csv", "id;prompt\r\n1;a café, at dusk\r\n;\r\n2;rain\r\n", "utf-8-sig"),
        ("p.csv", "sep=;\nRun 4\nid;prompt\n1;a café, at dusk\n2;rain\n", "utf-8"),
    ],
)
def test_prompts_as_people_save_them(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_prompts(tmp_path / name) == ["a café, at dusk", "rain"]
    assert len(set(read_default_prompts())) == 40


def test_motion_and_its_direction_tell_real_from_frozen_and_reversed():
    video = list(list_spark_shots("val")[0][:66])
    bounds, real = BoundStatistics(video[:16], video[50:], DATA_RANGE), video[16:50]
    forwards, backwards, frozen = (bounds.measure(v)[0] for v in (real, real[::-1], real[:1] * 34))
    assert forwards["direction"] > 0.4 > -0.4 > backwards["direction"]
    assert np.isnan(frozen["direction"]) and frozen["flicker"] > forwards["flicker"]
    assert frozen["motion"] < 0.1 * forwards["motion"]
    assert forwards["seam"] < 2 * bounds.references["seam"] < backwards["seam"]
    assert measure_middle_peak(np.r_[9, np.ones(8), 3, np.ones(8)]) == 3


def test_videos_sampled_together_do_not_touch():
    backbone, k = engine_for("sparks", "cpu").backbone, [[5, 9], [40, 30]]
    model = partial(BatchDenoiser, backbone, torch.Generator(), print, NfeCounter())
    noisy = torch.randn(2, 2, 6, 32, 32)
    with torch.inference_mode():
        alone = torch.cat([model().denoise(video, k) for video in noisy.chunk(2, 2)], 2)
        assert model(videos=2).denoise(noisy, k).allclose(alone, atol=0.01)


def test_background_consistency_is_vbenchs():
    frames = np.array([[1, 0], [1, 1], [-1, 1]], np.float32)
    pairs = {generation_features.CLIP: np.stack([frames[:-1], frames[1:]], 1)}
    scores = generation_features.score_background({generation_features.CLIP: frames[:1]}, pairs)
    assert scores == pytest.approx({"background": (0.5**0.5 + 0) / 2})


def test_clip_is_read_from_its_whole_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(generation_features, "choose_compute_dtype", lambda _: torch.float32)
    tower = {"hidden_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    config = transformers.CLIPConfig(text_config=tower, vision_config=tower)
    config.save_pretrained(tmp_path)
    torch.save(
        (clip := transformers.CLIPModel(config)).state_dict(), tmp_path / "pytorch_model.bin"
    )
    monkeypatch.setattr(hub, "download_file", lambda _, name: tmp_path / name)
    frames = torch.rand(1, 3, 224, 300)
    mean, std = torch.tensor(generation_features.CLIP_MEAN_STD)[..., None, None]
    expected = clip.get_image_features((frames[..., 38:262] - mean) / std).pooler_output
    assert (
        torch.cosine_similarity(
            generation_features.VisionTransformer(generation_features.CLIP, CPU)(frames), expected
        )
        > 0.999
    )


def test_inception_gives_the_known_features(monkeypatch):
    monkeypatch.setattr(hub, "download_file", download_file)
    try:
        inception = generation_features.Inception(generation_features.INCEPTION, CPU)
    except anytween.ModelError:
        pytest.skip("needs Inception's weights")
    with torch.inference_mode():
        found = inception(WAVES)
    assert found[0, :4].tolist() == pytest.approx([0.07008, 0.21088, 0.02496, 0.21948], abs=1e-4)
    assert found.sum(1).tolist() == pytest.approx([546.976, 537.965], abs=0.02)
