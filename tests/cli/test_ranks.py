import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

import anytween
from anytween import ModelError
from anytween.distributed import Cluster
from anytween.engines.devices import choose_device
from anytween.evaluation.results import MetricSource, merge_sources
from tests.analysis.footage import shot
from tests.cli import faked, ranked
from tests.media.footage import pan

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")

BATCH = "retime clips/a.npy clips/b.npy clips/notes.txt clips/c.npy --fps 2x -o out"
RERUN = BATCH + " --batch"
SINGLE = "extend clips/a.npy --after 1f -o single.npy"
DIVIDED = (
    "retime in.mkv --slow 2 --lossless -o divided.mkv",
    "retime clips/c.npy --fps 2x -o 2x.npy",
)
FOOTAGE = "eval clips --tasks 2:9,1+1:1 --metrics psnr,fvd --windows 5 --json clips.json -o page"
DATASET = "eval mnist --dataset smmnist --tasks 2:1 --metrics mae --windows 3 --json mnist.json"
IDLE = "eval clips/a.npy --tasks 2:1 --metrics psnr --windows 1 --quality fast --json one.json"
OWN = (
    "eval --model sparks --tasks loop:8 --samplers clean --metrics seam,fid-tv --windows 2"
    " --json own.json"
)
FAILING = "eval clips/a.npy narrow.npy --tasks 2:1 --metrics psnr --windows 2 --json none.json"
REFUSED = "eval clips --json clips.json"
LINES = BATCH, RERUN, FAILING, SINGLE, *DIVIDED, FOOTAGE, REFUSED, DATASET, IDLE, OWN


def write_inputs(folder):
    for name in "clips", "mnist":
        (folder / name).mkdir()
    for number, name in enumerate("abc"):
        np.save(folder / "clips" / name, shot(12 + 6 * number)[:, number:])
    (folder / "clips/notes.txt").write_text("not a clip")
    anytween.open(shot(40)).save(folder / "in.mkv")
    np.save(folder / "narrow.npy", pan(12, 40))
    digits = np.random.default_rng(0).integers(0, 256, 20 * 28 * 28, np.uint8).tobytes()
    head = np.array([2051, 20, 28, 28], ">u4").tobytes()
    for split in "train", "t10k":
        (folder / f"mnist/{split}-images-idx3-ubyte").write_bytes(head + digits)
    return folder


def loopback():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    return faked.ENVIRONMENT | meeting


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The folder and answers of one process, then the folder and each rank's answers of two."""
    alone, shared = (write_inputs(tmp_path_factory.mktemp(name)) for name in ("alone", "shared"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(alone)
        for stand_in in ranked.STAND_INS:
            patch.setattr(*stand_in)
        answers = {line: ranked.run_command(line) for line in LINES}
    environment = loopback()
    options = (
        f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {environment['MASTER_PORT']}"
    )
    command = [sys.executable, "-m", "torch.distributed.run", *options.split()]
    command += ["-m", "tests.cli.ranked", *LINES]
    subprocess.run(command, cwd=shared, env=environment, check=True, timeout=600)
    ranks = [json.loads((shared / f"results-{rank}.json").read_text()) for rank in range(2)]
    return alone, answers, shared, *ranks


def test_a_batch_is_divided(runs):
    alone, answers, shared, first, second = runs
    for name in "abc":
        path = f"out/{name}-2x.npy"
        assert (shared / path).read_bytes() == (alone / path).read_bytes()
    assert (first[BATCH][0], second[BATCH][0]) == (1, 0)
    assert first[BATCH][1].endswith("3 done, 0 skipped, 1 failed.\n")
    assert second[BATCH][1].count("Wrote") == second[BATCH][1].count("\n") == 2
    assert first[RERUN] == answers[RERUN] and second[RERUN] == [0, "", ""]


def test_a_single_job_is_the_first_ranks(runs):
    _, answers, _, first, second = runs
    assert first[SINGLE][:2] == answers[SINGLE][:2] and second[SINGLE] == [0, "", ""]


@pytest.mark.parametrize("line", DIVIDED)
def test_one_retime_is_divided(runs, line):
    alone, answers, shared, first, second = runs
    assert first[line] == answers[line] and second[line] == [0, "", ""]
    made = [anytween.open(folder / line.split()[-1]).to_array() for folder in (alone, shared)]
    assert np.array_equal(*made) and not [*shared.glob(".anytween-*-*")]


@pytest.mark.parametrize("line", [FOOTAGE, DATASET, IDLE, OWN])
def test_eval_gives_what_one_process_gives(runs, line):
    alone, answers, shared, first, second = runs
    assert answers[line][0] == 0 and first[line] == answers[line] and second[line] == [0, "", ""]
    name = line.split("--json ")[1].split()[0]
    assert (shared / name).read_text() == (alone / name).read_text()


def test_the_scores_compared_are_real_ones_and_name_their_quality(runs):
    shared = runs[2]
    found = json.loads((shared / "clips.json").read_text())
    assert found["tasks"]["2:9"]["means"]["hold"]["fvd"] > 0 and "notes.txt" in found["notes"][0]
    assert json.loads((shared / "one.json").read_text())["quality"] == "fast"
    page = (shared / "page/index.html").read_text()
    assert "default, at balanced quality" in page and page.count("<div data-viewer>") == 4


@pytest.mark.parametrize(("line", "words"), [(FAILING, "too narrow"), (REFUSED, "already exists")])
def test_a_failure_on_either_rank_ends_both_in_one_line(runs, line, words):
    _, answers, _, first, second = runs
    assert first[line] == answers[line] and words in first[line][2] and second[line] == [0, "", ""]


def test_a_dead_rank_does_not_hang_the_other():
    script = """
import os
from anytween import AnytweenError
from anytween.distributed import ProcessGroup
try:
    with ProcessGroup() as group:
        group.all_gather([])
        group.is_main or os._exit(9)
except AnytweenError as error:
    print(error)
"""
    environment = loopback() | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    first, second = (
        subprocess.Popen(
            [sys.executable, "-c", script],
            env=environment | {"RANK": rank, "LOCAL_RANK": rank},
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    )
    with first, second:
        assert b"stopped" in first.communicate(timeout=600)[0] and second.wait() == 9


def test_processes_must_have_had_the_same_networks():
    had, lacked = ({"lpips": MetricSource("vgg", why)} for why in (None, "not served"))
    assert merge_sources([lacked, lacked]) == lacked
    with pytest.raises(ModelError, match="lpips"):
        merge_sources([had, lacked])


def test_each_rank_takes_its_own_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr("anytween.engines.devices._run_kernel", lambda device: None)
    assert choose_device("auto") == torch.device("cuda")
    given = {"RANK": "7", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4", "LOCAL_RANK": "3"}
    monkeypatch.setattr(os, "environ", given)
    chosen = [str(choose_device(name)) for name in ("auto", "cuda", "cuda:0", "cpu")]
    assert chosen == ["cuda:3", "cuda:3", "cuda:0", "cpu"]


def test_slurm_alone_counts_only_for_training(monkeypatch):
    given = {"SLURM_PROCID": "5", "SLURM_NTASKS": "8", "SLURM_NNODES": "2", "SLURM_LOCALID": "1"}
    monkeypatch.setattr(os, "environ", given)
    assert (Cluster.from_environment(), Cluster.from_torchrun()) == (Cluster(5, 8, 4, 1), Cluster())
    assert Cluster.from_environment().num_nodes == 2
    given["SLURM_JOB_NAME"] = "bash"
    assert Cluster.from_environment() == Cluster()


def test_srun_may_give_machines_different_numbers_of_tasks(monkeypatch):
    given = {"SLURM_PROCID": "0", "SLURM_NTASKS": "7", "SLURM_STEP_TASKS_PER_NODE": "2(x3),1"}
    monkeypatch.setattr(os, "environ", given | {"ENVIRONMENT": "BATCH", "SLURM_STEP_ID": "0"})
    for node, tasks in enumerate([2, 2, 2, 1]):
        os.environ["SLURM_NODEID"] = str(node)
        assert (
            Cluster.from_environment().world_size,
            Cluster.from_environment().local_world_size,
        ) == (7, tasks)
