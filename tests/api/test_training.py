import json
import os
import pkgutil
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import anytween
from anytween import InputError, ModelError, OptionError, OutputError
from anytween.distributed import Cluster
from tests.analysis.footage import shot
from tests.engines.npvp.tiny import model
from tests.training.forking import start_module

events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")


@pytest.fixture
def clip(tmp_path):
    """A 16-bit stack that uses a small part of its range."""
    np.save(tmp_path / "in.npy", shot(25, size=(40, 24))[..., 0] * np.uint16(4) + 9000)
    return tmp_path / "in.npy"


def train(clip, name="model", **options):
    return anytween.train(clip, clip.parent / name, **{"budget": "1ms", "device": "cpu", **options})


@pytest.fixture
def quick(clip, monkeypatch):
    """Options for a run of three cheap steps and no validation, where only its running matters."""
    monkeypatch.setattr("anytween.training.validate.compare_models", lambda *_: {})
    return {"start": model(clip.parent / "start")}


def config_of(trained):
    return json.loads((trained.path / "config.json").read_text())


def test_training_is_silent_and_its_model_runs(clip, capfd, recwarn):
    calls = []
    trained = train(clip, progress=lambda *call: calls.append(call))
    assert capfd.readouterr() == ("", "") and not recwarn
    assert trained.steps == len(calls) == 1
    assert [path.name for path in trained.workshop.iterdir()] == ["curves"]
    assert anytween.open(clip).retime("2x", model=trained.path).save().made == 25


def test_small_npvp_runs_its_three_stages_and_is_set_against_the_default(clip):
    trained = train(clip, preset="small", budget=None, steps=3)
    logs = events.EventAccumulator(str(trained.workshop / "curves")).Reload()
    assert logs.Tags()["images"] == ["autoencoder", "deterministic", "stochastic"]
    assert list(trained.scores) == ["1+1:3", "3:2"]
    assert all(psnr["default"] > psnr["model"] for psnr in trained.scores.values())
    assert "does not beat the default model" in trained.verdict
    assert "Use the default model" in trained.verdict
    made = anytween.synthesize(np.load(clip)[:4], range(4), [4], trained.path)
    assert made.dtype == np.uint16 and made.min() >= 9000 and made.max() <= 9000 + 4 * 255


def test_guided_npvp_is_the_default_and_starts_level_with_the_default_model(clip):
    trained = train(clip, engine="npvp", budget=None, steps=5)
    assert config_of(trained)["dimensions"]["variant"] == "guided" and trained.steps == 5
    assert {path.name for path in trained.path.glob("*.onnx")} == {"encode.onnx", "predict.onnx"}
    assert list(trained.scores) == ["1+1:3", "3:2"]
    assert all(abs(psnr["default"] - psnr["model"]) < 0.3 for psnr in trained.scores.values())
    assert "does not beat the default model: the difference is within the noise" in trained.verdict
    record = json.loads((trained.path / "training.json").read_text())
    assert (record["footage"], record["steps"]) == (["in.npy"], 5)
    assert (record["held_out_psnr"], record["verdict"]) == (trained.scores, trained.verdict)
    tuned = train(clip, "tuned", start=trained.path, budget="1h", steps=2, task="2:1")
    assert config_of(tuned) | {"export": 0} == config_of(trained) | {"export": 0}
    assert tuned.steps == 2


def test_guided_npvp_learns_growth_and_a_spread_that_the_default_lacks(tmp_path):
    """Blobs that swell or fade at random, by a tenth or so each step."""
    rng, (y, x) = np.random.default_rng(0), np.indices((32, 32))
    for number in range(40):
        blob = np.exp(-((x - rng.uniform(10, 22)) ** 2 + (y - rng.uniform(10, 22)) ** 2) / 40)
        heights = np.exp(np.cumsum(rng.normal(0.05, 0.08, 8)))
        np.save(tmp_path / f"{number}.npy", np.float32(heights[:, None, None] * blob))
    options = {"task": "3:4", "steps": 70, "device": "cpu"}
    trained = anytween.train([*tmp_path.iterdir()], tmp_path / "model", **options)
    made = [anytween.synthesize([blob] * 3, range(3), [6], trained.path, n) for n in range(12)]
    growth = np.log(np.sum(made, (1, 2, 3)) / blob.sum())
    assert 0.08 < growth.mean() < 0.35 and 0.04 < growth.std() < 0.3  # truly 0.2 and 0.16


def test_a_stopped_run_of_the_small_preset_resumes_though_it_named_none(clip, monkeypatch):
    def stop(stage, done, total):
        if done == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as earlier, pytest.raises(KeyboardInterrupt):
        setups = "anytween.training.npvp_setup._set_up"
        earlier.setattr(f"{setups}_guided", pkgutil.resolve_name(f"{setups}_unguided"))
        train(clip, engine="npvp", budget=None, steps=3, progress=stop)
    trained = train(clip, engine="npvp", budget=None, steps=3)
    assert config_of(trained)["dimensions"]["variant"] == "quick" and "goes on" in trained.notes[0]


def test_what_is_wrong_with_the_footage_is_said_before_the_first_step(clip, quick):
    (clips := clip.parent / "clips").mkdir()
    np.save(clips / "short.npy", np.load(clip)[:6])
    (clips / "broken.mp4").write_bytes(b"nothing")
    calls = []
    train(clips, progress=lambda *call: calls.append(call), **quick)
    assert calls[0][0].startswith("Skipped: ") and "too little footage" in calls[1][0]
    assert [total for _, _, total in calls[:2]] == [-1, -1] and calls[2][0].startswith("Training")


def test_the_closing_trial_is_bounded_in_area(clip, quick, monkeypatch):
    np.save(clip, shot(25, size=(300, 24)))
    tried = []

    def compare(new, default, setup, seconds):
        tried.append(setup.val_shots[0].shape[1:3])
        return {}

    monkeypatch.setattr("anytween.training.validate.compare_models", compare)
    trained = train(clip, start=model(clip.parent / "colour", channels=3))
    assert tried == [(24, 256)] and "the middle of each frame" in trained.notes[-1]


def test_guided_npvp_on_one_task_as_the_first_ablation(clip):
    config = config_of(train(clip, task="7+2:1", stride=2, ablation="1"))
    assert (config["context"], config["reach"]) == (7, 2)
    assert (
        config["dimensions"] | {"encoders": 0, "fourier": 0, "stochastic": False}
        == config["dimensions"]
    )


def test_one_task_at_a_stride_without_the_context_encoder(clip):
    trained = train(clip, preset="small", task="2:1", stride=2, ablation="4")
    config = config_of(trained)
    assert (config["history"], config["dimensions"]["length"]) == (2, 3)
    assert config["dimensions"]["encoders"] == 0 and trained.steps == 2
    assert list(trained.scores) == ["2:2@2x"]


@pytest.mark.parametrize("variant", ["quick", "paper"])
def test_fine_tuning_starts_from_the_models_weights(clip, variant):
    start = model(clip.parent / "start", low=0.13, span=0.03, variant=variant, dropout=0.1)
    trained = train(clip, start=start)
    before, after = (load_file(path / "model.safetensors") for path in (start, trained.path))
    for name in ("predictor.prior.log_variance.weight", "autoencoder.leave.weight"):
        np.testing.assert_allclose(after[name], before[name], atol=1e-3)
    assert not np.array_equal(after[name], before[name])
    assert config_of(trained) == json.loads((start / "config.json").read_text())


def test_fine_tuning_follows_footage_of_another_size_and_range(clip):
    config = config_of(train(clip, start=model(clip.parent / "start", size=(16, 16))))
    assert config["size"] is None and 9000 <= config["scale"]["low"][0] * 65535 < 9500


def test_fine_tuning_on_a_dataset_takes_its_size_and_range(tmp_path, monkeypatch):
    monkeypatch.setattr("anytween.training.validate.MAX_WINDOWS", 1)
    digits = np.full(40 * 28 * 28, 255, np.uint8).tobytes()
    (tmp_path / "mnist").mkdir()
    (tmp_path / "mnist" / "train-images-idx3-ubyte").write_bytes(bytes(16) + digits)
    start = model(tmp_path / "start", size=(16, 16), low=270, span=20)
    config = config_of(train(tmp_path / "mnist", start=start, dataset="smmnist"))
    assert config["size"] == [64, 64] and config["scale"] == {"low": [0], "span": [1]}


def test_a_model_that_cannot_be_fine_tuned_so(clip):
    start = model(clip.parent / "start")
    with pytest.raises(OptionError, match="spans 11 frames, and the model at most 10"):
        train(clip, start=start, task="5:6")
    with pytest.raises(ModelError, match="not grey; leave out `start`"):
        train(clip, start=model(clip.parent / "bands", channels=2))
    (start / "config.json").write_text('{"format_version": 1, "engine": "npvp"}')
    with pytest.raises(ModelError, match="damaged"):
        train(clip, start=start)


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.parametrize("launcher", ["torchrun", "srun --ntasks-per-node", "srun -n"])
def test_two_processes_write_one_model(clip, launcher):
    np.save(clip, np.load(clip)[:15, :16, :16])
    output, log = clip.parent / "model", clip.parent / "stdout.txt"
    command = ["train", str(clip), "-o", str(output), "--budget", "1ms"]
    command += ["--engine", "npvp", "--device", "cpu"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    env = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    env |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    if launcher == "torchrun":
        torchrun = ["--nproc-per-node", "2", "--master-port", port, "--start-method", "fork"]
        torchrun += ["--run-path", str(Path(anytween.__file__).with_name("__main__.py"))]
        command += ["--preset", "small"]
        processes = [start_module("torch.distributed.run", torchrun + command, env, log)]
    else:
        command += ["--from", str(model(clip.parent / "tiny"))]  # torchrun covers a new model
        env |= {"SLURM_NTASKS": "2", "SLURM_NNODES": "1", "SLURM_NODEID": "0"}
        env |= {"SLURM_NTASKS_PER_NODE": "2"} if "per-node" in launcher else {}
        ranks = ({"SLURM_PROCID": rank, "SLURM_LOCALID": rank} for rank in "01")
        processes = [start_module("anytween", command, env | rank, log) for rank in ranks]
    for process in processes:
        process.join(240)
        process.terminate()
    assert [process.exitcode for process in processes] == [0] * len(processes)
    assert log.read_text().count("Wrote ") == 1 and "3 steps" in log.read_text()
    assert (output / "model.safetensors").is_file()


@pytest.mark.parametrize("given", [{}, {"SLURM_PROCID": "0", "ENVIRONMENT": "BATCH"}])
def test_a_run_in_an_allocation_without_srun_trains_alone(clip, quick, monkeypatch, given):
    for name, value in {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "mine", **given}.items():
        monkeypatch.setenv(name, value)
    assert Cluster.from_environment() == Cluster()
    assert train(clip, **quick).steps == 3


@pytest.mark.parametrize(
    "step", ["training.setup.set_up_training", "engines.model_files.write_model"]
)
def test_a_second_run_is_kept_out_from_the_first_step_to_the_last(clip, quick, monkeypatch, step):
    usual, refused = pkgutil.resolve_name(f"anytween.{step}"), []

    def with_a_rival(*arguments):
        with pytest.raises(OutputError, match="another run is training") as refusal:
            train(clip, overwrite=True)
        refused.append(refusal)
        return usual(*arguments)

    monkeypatch.setattr(f"anytween.{step}", with_a_rival)
    assert train(clip, **quick).steps == 3 and len(refused) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_model_of_private_footage_is_private(clip, quick):
    for path in quick["start"], *quick["start"].iterdir():
        path.chmod(0o755)  # so that only the footage is private
    (clips := clip.parent / "clips").mkdir()
    clip.rename(clips / clip.name).chmod(0o600)
    trained = train(clips, **quick)
    for path in trained.workshop, trained.path, *trained.path.iterdir():
        assert path.stat().st_mode & 0o077 == 0


def test_a_models_exports_are_replaced_with_it_and_a_users_are_not(clip, quick, monkeypatch):
    export = "anytween.engines.npvp.recipe.NpvpRecipe.export_networks"
    for name in "old", "new":
        monkeypatch.setattr(export, lambda self, name=name: {name: b"graph"})
        folder = train(clip, overwrite=True, **quick).path
        assert [path.name for path in folder.glob("*.onnx")] == [f"{name}.onnx"]
    (folder / "mine.onnx").write_bytes(b"graph")
    with pytest.raises(OutputError, match=r"holds mine\.onnx"):
        train(clip, overwrite=True, **quick)


def test_another_programs_model_is_not_replaced(clip):
    (theirs := clip.parent / "model").mkdir()
    (theirs / "config.json").write_text('{"model_type": "bert"}')
    (theirs / "model.safetensors").write_text("weights")
    with pytest.raises(OutputError, match=r"holds config\.json"):
        train(clip, overwrite=True)
    assert (theirs / "model.safetensors").read_text() == "weights"


@pytest.mark.skipif(sys.platform != "linux", reason="needs a disk that takes any bytes as a name")
def test_a_name_that_tensorboard_cannot_write_is_refused(clip):
    with pytest.raises(OutputError, match="not UTF-8"):
        train(clip, os.fsdecode(b"caf\xe9"))


def test_a_refused_run_leaves_no_folder(clip):
    with pytest.raises(OptionError):
        train(clip, engine="other")
    assert [*clip.parent.iterdir()] == [clip]


@pytest.mark.parametrize(
    ("output", "options", "error", "words"),
    [
        ("model", {"budget": "20"}, OptionError, "`budget`"),
        ("model", {"engine": "other"}, OptionError, "unknown engine"),
        ("model", {"seed": 2**64}, OptionError, "`seed`"),
        ("model", {"steps": 0}, OptionError, "`steps`"),
        ("model", {"preset": "radar"}, InputError, "rain rates in mm/h"),
        ("model", {"stride": 0}, OptionError, "`stride`"),
        ("model", {"task": "2:2", "engine": "motion"}, OptionError, "`task` does not go with"),
        ("model", {"task": "5r:5"}, OptionError, "`task` takes one task"),
        ("model", {"task": "3:0"}, OptionError, "`task` takes one task"),
        ("model", {"task": "20:10"}, InputError, "needs 30 frames in a row"),
        ("model", {"stride": 10}, InputError, "3 frames in a row at `stride=10`.* is 2"),
        ("model", {"preset": "huge"}, OptionError, "unknown preset"),
        ("model", {"ablation": "9"}, OptionError, "unknown ablation"),
        ("model", {"start": "default", "engine": "npvp"}, OptionError, "of the motion engine"),
        ("model", {"start": "absent"}, ModelError, "model not found"),
        ("absent/model", {}, OutputError, "does not exist"),
        (".", {}, OutputError, "holds the input"),
        ("taken-training", {"overwrite": True}, OutputError, "is a file"),
        ("taken", {}, OutputError, "cannot write .*taken-training"),
    ],
)
def test_bad_arguments_are_refused_before_training(clip, output, options, error, words):
    (clip.parent / "taken-training").touch()
    with pytest.raises(error, match=words):
        train(clip, output, **options)
