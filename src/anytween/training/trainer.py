"""The Lightning loop: any recipe, for a budget of time, on one process or many."""

import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import accumulate, count
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor
from torch.optim import Optimizer

from anytween.distributed import Cluster, is_slurm_task
from anytween.engines.model_files import FORMAT_VERSION, check_counts
from anytween.engines.recipe import Recipe
from anytween.errors import AnytweenError, ModelError, OptionError, format_option
from anytween.files import as_output_error
from anytween.progress import Note
from anytween.training.run_dir import (
    CHECKPOINT,
    CURVES,
    begin,
    check_options,
    damaged,
    read_checkpoint,
    write_checkpoint,
)

CHECKPOINT_SECONDS = 120
PICTURE_SECONDS = 60.0
WARM_UP_STEPS = 60
DECAY = 0.7  # the last part of a stage, over which learning rates fall to zero
_COUNTERS = "steps", "elapsed", "stage", "stage_steps"


class TrainingModule(lightning.LightningModule):
    """Runs a recipe. The schedule follows the clock, so a run ends on time on any machine."""

    def __init__(
        self, recipe: Recipe, budget: float, seed: int, report: Callable[[str, float], None]
    ):
        super().__init__()
        self.automatic_optimization = False
        self.recipe, self.network = recipe, recipe.network
        self.budget, self.seed, self.report = budget, seed, report
        self.steps, self.elapsed = 0, 0.0
        self.stage, self.stage_steps = -1, 0
        self.ends = [0.0, *accumulate(stage.share * budget for stage in recipe.stages)]
        self.pictured, self.running = -PICTURE_SECONDS, False

    def configure_optimizers(self) -> list[Optimizer]:
        return list(self.recipe.optimizers())

    def train_dataloader(self) -> Iterator[int]:
        return count()  # batches are drawn in the step, since they depend on the clock

    def on_train_start(self) -> None:
        self.rng = np.random.default_rng([self.seed, self.global_rank, self.steps])
        self.started, self.running = time.monotonic() - self.elapsed, True

    def training_step(self, _: int) -> None:
        if self.stage < 0 or (self._progress() >= 1 and not self._last_stage()):
            self.stage, self.stage_steps = self.stage + 1, 0
            self.recipe.begin(self.recipe.stages[self.stage].name)
        stage, progress = self.recipe.stages[self.stage], self._progress()
        batch = self.recipe.batch(self.rng, stage.name, progress)
        figures = self.recipe.losses({k: v.to(self.device) for k, v in batch.items()}, stage.name)
        self.manual_backward(figures["loss"])
        rate = min(1, (self.stage_steps + 1) / WARM_UP_STEPS, (1 - progress) / DECAY)
        figures["gradient"] = self._descend(stage.rate * rate)
        self._record(stage.name, figures)
        self.steps, self.stage_steps = self.steps + 1, self.stage_steps + 1
        clock = torch.tensor(time.monotonic() - self.started, device=self.device)
        self.elapsed = float(self.trainer.strategy.reduce(clock))  # the same on every rank
        self.trainer.should_stop = self._last_stage() and self._progress() >= 1
        self.report(stage.name, self.elapsed)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= {"format_version": FORMAT_VERSION, "config": self.recipe.config()}
        checkpoint |= {name: getattr(self, name) for name in _COUNTERS}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name in _COUNTERS:
            setattr(self, name, checkpoint[name])
        check_counts(0, 2**63, self.steps, self.stage_steps, round(self.elapsed))
        check_counts(0, len(self.recipe.stages) - 1, self.stage)

    def _progress(self) -> float:
        start, end = self.ends[self.stage : self.stage + 2]
        return min(1, max(0, (self.elapsed - start) / (end - start)))

    def _last_stage(self) -> bool:
        return self.stage == len(self.recipe.stages) - 1

    def _descend(self, rate: float) -> Tensor:
        """One step of every optimiser, at that share of its peak rate. Gives the gradient norm."""
        norm = torch.nn.utils.clip_grad_norm_(self.parameters(), 2.0)
        finite = bool(norm.isfinite())
        optimizers = self.optimizers()  # Lightning unwraps a list of one
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            for group in optimizer.param_groups:
                group["lr"] = group.setdefault("peak_lr", group["lr"]) * rate
            if finite:
                optimizer.step()
            optimizer.zero_grad()
        return norm

    def _record(self, stage: str, figures: dict[str, Tensor]) -> None:
        image = figures.pop("picture")
        self.log_dict({f"{stage}/{k}": v for k, v in figures.items()} | {"step": float(self.steps)})
        if self.elapsed - self.pictured >= PICTURE_SECONDS or not self.stage_steps:
            self.pictured = self.elapsed
            assert isinstance(self.logger, TensorBoardLogger)
            shown = image[..., : 3 if image.shape[2] == 3 else 1].nan_to_num().clamp(0, 1)
            self.logger.experiment.add_image(stage, shown.cpu(), self.steps, dataformats="HWC")


class CheckpointCallback(Checkpoint):
    """Keeps one checkpoint."""

    def __init__(self, path: Path):
        self.path, self.saved = path, 0.0

    def on_train_batch_end(self, trainer: lightning.Trainer, learner: Any, *_: Any) -> None:
        due = learner.elapsed - self.saved >= min(CHECKPOINT_SECONDS, learner.budget / 10)
        if due or trainer.should_stop:
            self.saved = learner.elapsed
            trainer.save_checkpoint(self.path, weights_only=False)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own way writes in the temporary folder, and then copies over the checkpoint."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        write_checkpoint(Path(path), checkpoint)


class CurveLogger(TensorBoardLogger):
    def finalize(self, status: str) -> None:
        with suppress(OSError):  # which would keep Lightning from tidying up
            super().finalize(status)


class SlurmTasks(SLURMEnvironment):
    """SLURM's tasks however they were asked for. Lightning accepts only --ntasks-per-node."""

    @staticmethod
    def _validate_srun_variables() -> None:
        """Accept `srun -n 2`, since `Cluster` finds how many tasks each machine has."""

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Accept machines with different numbers of tasks."""


def fit(
    learner: TrainingModule,
    workshop: Path,
    options: Mapping[str, str],
    device: torch.device,
    note: Note,
) -> None:
    """Train until the budget is spent, going on from the checkpoint in `workshop` if it has one.

    The caller keeps other runs out of `workshop`, with `occupied`.
    """
    cluster = Cluster.current()
    _check_devices(device, cluster.processes)
    if device.type == "cpu":
        _undo_nvml_check()
    alone, checkpoint = cluster.size == 1, workshop / CHECKPOINT
    with as_output_error(workshop), _quiet(), _signals():
        steps = None
        if resumed := checkpoint.exists():
            check_options(workshop, options)
            steps = _steps_in(checkpoint, learner.recipe)
            note(f"Training goes on from {checkpoint}.")
        elif cluster.rank == 0:
            begin(workshop, options)
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=[device.index] if device.index and alone else cluster.processes,
            num_nodes=cluster.machines,
            strategy="auto" if alone else "ddp_find_unused_parameters_true",  # stages leave some
            max_epochs=-1,
            # The purge hides what a stopped run drew after its checkpoint.
            logger=CurveLogger(workshop, "", CURVES, default_hp_metric=False, purge_step=steps),
            log_every_n_steps=5,
            callbacks=[CheckpointCallback(checkpoint)],
            plugins=[AtomicCheckpointIO(), _choose_environment(cluster)],
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(learner, ckpt_path=checkpoint if resumed else None, weights_only=True)
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            restoring = resumed and alone and not learner.running
            if restoring and not isinstance(error, torch.AcceleratorError):
                raise damaged(checkpoint) from error
            if not alone and _is_lost_peer(error):
                raise AnytweenError(
                    f"process {cluster.rank} cannot reach the others, which may have stopped"
                ) from error
            raise


def _choose_environment(cluster: Cluster) -> ClusterEnvironment:
    """Left to itself, Lightning takes any process in a SLURM allocation for one of its tasks."""
    if is_slurm_task():
        return SlurmTasks()
    return LightningEnvironment() if cluster.size == 1 else TorchElasticEnvironment()


def _is_lost_peer(error: Exception) -> bool:
    """Gloo reports a closed connection as a plain RuntimeError."""
    unreachable = torch.distributed.DistNetworkError, torch.distributed.DistStoreError
    return isinstance(error, unreachable) or "by peer" in str(error)


def _undo_nvml_check() -> None:
    """Importing Lightning makes torch call a GPU available even if its driver is too old.

    Adam then tries to reach that GPU, though it trains on the CPU.
    """
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    with warnings.catch_warnings(action="ignore"):  # torch's one warning about the driver
        torch.cuda.is_available()


def _check_devices(device: torch.device, processes: int) -> None:
    if device.type != "cpu" and processes > (gpus := torch.accelerator.device_count()):
        raise OptionError(
            f"{processes} processes on this machine need a GPU each, and it has {gpus};"
            f" start fewer, or use {format_option('device', 'cpu')}"
        )


def _steps_in(checkpoint: Path, recipe: Recipe) -> int:
    stored = read_checkpoint(checkpoint)
    if stored.get("config") != recipe.config():
        raise ModelError(f"{checkpoint} is of another kind of model; delete it to start again")
    if not isinstance(steps := stored.get("steps"), int) or steps < 0:
        raise damaged(checkpoint)
    return steps


@contextmanager
def _signals() -> Iterator[None]:
    """Lightning answers Ctrl-C by ignoring the next and exiting, and SIGTERM by a clean exit."""
    usual = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        raise
    finally:
        if signal.getsignal(signal.SIGINT) != usual:
            signal.signal(signal.SIGINT, usual)


@contextmanager
def _quiet() -> Iterator[None]:
    """The library prints nothing, and Lightning has much to say."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels, usual = [logger.level for logger in loggers], threading.excepthook

    def unless_curves(event: threading.ExceptHookArgs) -> None:
        """TensorBoard's thread prints a failure to write, though it also hands it to us."""
        if not type(event.thread).__module__.startswith("tensorboard"):
            usual(event)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        threading.excepthook = unless_curves
        try:
            yield
        finally:
            threading.excepthook = usual
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
