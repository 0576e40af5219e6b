"""The Lightning training loop, which runs any engine's `Recipe` in one process or under DDP.

A run is measured in seconds or in steps, not in epochs. Stages and learning rates follow that
measure, so a run with a budget ends on time on any machine. The rest of this file makes Lightning
behave as a library should, by printing nothing, leaving signals to the caller and saving
checkpoints atomically.
"""

import logging
import math
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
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
    CHECKPOINT_FILE,
    LOG_DIR,
    check_same_options,
    make_damage_error,
    read_checkpoint,
    start_run,
    write_checkpoint,
)

CHECKPOINT_SECONDS = 120
IMAGE_LOG_SECONDS = 60.0
WARM_UP_STEPS = 60  # of the optimisers, at the start of each stage
DECAY_FRACTION = 0.7  # the last part of a stage, over which learning rates fall linearly to zero
MAX_GRADIENT_NORM = 2.0
_COUNTERS = "steps", "elapsed", "stage", "stage_steps"  # attributes that a checkpoint stores


class TrainingModule(lightning.LightningModule):
    """Runs a recipe's stages in turn, each for its share of `budget` seconds or of `max_steps`.

    The run follows whichever of the two is further spent. `on_step` is called after each step, with
    the stage's name and the seconds spent so far.
    """

    def __init__(
        self,
        recipe: Recipe,
        budget: float,
        seed: int,
        on_step: Callable[[str, float], None],
        max_steps: float = math.inf,
    ):
        super().__init__()
        self.automatic_optimization = False
        self.recipe, self.network = recipe, recipe.network
        self.budget, self.seed, self.on_step = budget, seed, on_step
        self.steps, self.max_steps, self.elapsed = 0, max_steps, 0.0
        self.stage, self.stage_steps = -1, 0
        self.stage_bounds = [0, *accumulate(stage.budget_share for stage in recipe.stages[:-1]), 1]
        self.image_logged_at, self.has_started = -IMAGE_LOG_SECONDS, False

    def configure_optimizers(self) -> list[Optimizer]:
        return list(self.recipe.build_optimizers())

    def train_dataloader(self) -> Iterator[int]:
        return count()  # batches are drawn in the step, since they depend on the clock

    def on_train_start(self) -> None:
        self.rng = np.random.default_rng([self.seed, self.global_rank, self.steps])
        self.start_time, self.has_started = time.monotonic() - self.elapsed, True

    def training_step(self, _: int) -> None:
        """Begin the next stage if it is due, and learn from one batch. Every stage gets a step."""
        if self.stage < 0 or (self._stage_progress >= 1 and not self._is_last_stage):
            self.stage, self.stage_steps = self.stage + 1, 0
            self.recipe.begin_stage(self.recipe.stages[self.stage].name)
        stage, progress = self.recipe.stages[self.stage], self._stage_progress
        batch = self.recipe.draw_batch(self.rng, stage.name, progress)
        batch = {name: tensor.to(self.device) for name, tensor in batch.items()}
        metrics = self.recipe.compute_losses(batch, stage.name)
        self.manual_backward(metrics["loss"])
        lr_scale = min(1, (self.stage_steps + 1) / WARM_UP_STEPS, (1 - progress) / DECAY_FRACTION)
        metrics["gradient"] = self._step_optimizers(stage.lr_scale * lr_scale)
        self._log_metrics(stage.name, metrics)
        self.steps, self.stage_steps = self.steps + 1, self.stage_steps + 1
        elapsed = torch.tensor(time.monotonic() - self.start_time, device=self.device)
        self.elapsed = float(self.trainer.strategy.reduce(elapsed))  # the same on every rank
        self.trainer.should_stop = self._is_last_stage and self._stage_progress >= 1
        self.on_step(stage.name, self.elapsed)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= {"format_version": FORMAT_VERSION, "config": self.recipe.get_config()}
        checkpoint |= {name: getattr(self, name) for name in _COUNTERS}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name in _COUNTERS:
            setattr(self, name, checkpoint[name])
        check_counts(0, 2**63, self.steps, self.stage_steps, round(self.elapsed))
        check_counts(0, len(self.recipe.stages) - 1, self.stage)

    @property
    def spent(self) -> float:
        """The part of the run that is done, which reaches 1 at its end."""
        return max(self.elapsed / self.budget, self.steps / self.max_steps)

    @property
    def _stage_progress(self) -> float:
        """How much of the current stage is spent, from 0 to 1."""
        start, end = self.stage_bounds[self.stage : self.stage + 2]
        return min(1, max(0, (self.spent - start) / (end - start)))

    @property
    def _is_last_stage(self) -> bool:
        return self.stage == len(self.recipe.stages) - 1

    def _step_optimizers(self, lr_scale: float) -> Tensor:
        """Step every optimiser at `lr_scale` times its peak rate, and return the gradient's norm.

        The gradient is clipped first, and the step is skipped if it is not finite.
        """
        norm = torch.nn.utils.clip_grad_norm_(self.parameters(), MAX_GRADIENT_NORM)
        is_finite = bool(norm.isfinite())
        optimizers = self.optimizers()  # Lightning unwraps a list of one
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            for group in optimizer.param_groups:
                group["lr"] = group.setdefault("peak_lr", group["lr"]) * lr_scale
            if is_finite:
                optimizer.step()
            optimizer.zero_grad()
        return norm

    def _log_metrics(self, stage: str, metrics: dict[str, Tensor]) -> None:
        """Log a step's scalars to TensorBoard, and now and then its (H, W, C) sample image."""
        image = metrics.pop("picture")
        self.log_dict({f"{stage}/{k}": v for k, v in metrics.items()} | {"step": float(self.steps)})
        if self.elapsed - self.image_logged_at >= IMAGE_LOG_SECONDS or not self.stage_steps:
            self.image_logged_at = self.elapsed
            assert isinstance(self.logger, TensorBoardLogger)
            image = (image if image.shape[2] == 3 else image[..., :1]).nan_to_num().clamp(0, 1)
            self.logger.experiment.add_image(stage, image.cpu(), self.steps, dataformats="HWC")


def fit(
    module: TrainingModule,
    run_dir: Path,
    options: Mapping[str, str],
    device: torch.device,
    note: Note,
) -> None:
    """Train until the budget is spent, resuming from the checkpoint in `run_dir` if it has one.

    `options` are those that must match on resume. The caller holds `lock_run_dir`.
    """
    cluster = Cluster.from_environment()
    _check_gpu_count(device, cluster.local_world_size)
    if device.type == "cpu":
        _undo_nvml_check()
    is_alone, checkpoint = cluster.world_size == 1, run_dir / CHECKPOINT_FILE
    with as_output_error(run_dir), _silence_lightning(), _restore_signals():
        is_resuming, steps = checkpoint.exists(), None
        if is_resuming:
            check_same_options(run_dir, options)
            steps = _check_checkpoint(checkpoint, module.recipe)
            note(f"Training goes on from {checkpoint}.")
        elif cluster.rank == 0:
            start_run(run_dir, options)
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=[device.index] if device.index and is_alone else cluster.local_world_size,
            num_nodes=cluster.num_nodes,
            strategy="auto" if is_alone else "ddp_find_unused_parameters_true",  # stages leave some
            max_epochs=-1,
            # The purge hides what a stopped run logged after its checkpoint.
            logger=TolerantLogger(run_dir, "", LOG_DIR, default_hp_metric=False, purge_step=steps),
            log_every_n_steps=5,
            callbacks=[CheckpointCallback(checkpoint)],
            plugins=[AtomicCheckpointIO(), _choose_environment(cluster)],
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(module, ckpt_path=checkpoint if is_resuming else None, weights_only=True)
        except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            was_restoring = is_resuming and is_alone and not module.has_started
            if was_restoring and not isinstance(error, torch.AcceleratorError):
                raise make_damage_error(checkpoint) from error
            if not is_alone and _is_lost_peer(error):
                raise AnytweenError(
                    f"process {cluster.rank} cannot reach the others, which may have stopped"
                ) from error
            raise


class CheckpointCallback(Checkpoint):
    """Replaces the one checkpoint every `CHECKPOINT_SECONDS`, or ten times in a short run."""

    def __init__(self, path: Path):
        self.path, self.saved_at, self.saved_part = path, 0.0, 0.0

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        is_due = module.elapsed - self.saved_at >= CHECKPOINT_SECONDS
        if is_due or module.spent - self.saved_part >= 0.1 or trainer.should_stop:
            self.saved_at, self.saved_part = module.elapsed, module.spent
            trainer.save_checkpoint(self.path, weights_only=False)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Saves by renaming. Lightning writes in the temporary folder and copies over the old file."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        write_checkpoint(Path(path), checkpoint)


class TolerantLogger(TensorBoardLogger):
    """A TensorBoard logger that ignores a failed last flush, so that Lightning still tidies up."""

    def finalize(self, status: str) -> None:
        with suppress(OSError):
            super().finalize(status)


class AnySlurmEnvironment(SLURMEnvironment):
    """Accepts SLURM's tasks however they were asked for. Lightning needs --ntasks-per-node."""

    @staticmethod
    def _validate_srun_variables() -> None:
        """Accept `srun -n 2`, since `Cluster` finds how many tasks each machine has."""

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """Accept machines with different numbers of tasks."""


def _choose_environment(cluster: Cluster) -> ClusterEnvironment:
    """Tell Lightning who launched us. It would take any process in an allocation for a task."""
    if is_slurm_task():
        return AnySlurmEnvironment()
    return LightningEnvironment() if cluster.world_size == 1 else TorchElasticEnvironment()


def _is_lost_peer(error: Exception) -> bool:
    """Return whether an error means that another process is gone. Gloo's has no special type."""
    unreachable = torch.distributed.DistNetworkError, torch.distributed.DistStoreError
    return isinstance(error, unreachable) or "by peer" in str(error)


def _undo_nvml_check() -> None:
    """Make torch ask CUDA itself whether a GPU is available, as before Lightning was imported.

    NVML, which Lightning switches to, reports a GPU even if its driver is too old. Adam then tries
    to reach that GPU, though it trains on the CPU.
    """
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    with warnings.catch_warnings(action="ignore"):  # torch's one warning about the driver
        torch.cuda.is_available()


def _check_gpu_count(device: torch.device, processes: int) -> None:
    """Raise OptionError if this machine has fewer GPUs than training processes."""
    if device.type != "cpu" and processes > (gpus := torch.accelerator.device_count()):
        raise OptionError(
            f"{processes} processes on this machine need a GPU each, and it has {gpus};"
            f" start fewer, or use {format_option('device', 'cpu')}"
        )


def _check_checkpoint(checkpoint: Path, recipe: Recipe) -> int:
    """Return a checkpoint's step count. Raise ModelError if `recipe` cannot resume from it."""
    stored = read_checkpoint(checkpoint)
    if stored.get("config") != recipe.get_config():
        raise ModelError(f"{checkpoint} is of another kind of model; delete it to start again")
    steps = stored.get("steps")
    if not isinstance(steps, int) or steps < 0:
        raise make_damage_error(checkpoint)
    return steps


@contextmanager
def _restore_signals() -> Iterator[None]:
    """Let Ctrl-C raise KeyboardInterrupt, and SIGTERM exit with status 143.

    Lightning answers Ctrl-C by ignoring the next one and exiting, and SIGTERM by a clean exit.
    """
    original = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            raise stop.__context__ from None
        raise
    finally:
        if signal.getsignal(signal.SIGINT) != original:
            signal.signal(signal.SIGINT, original)


@contextmanager
def _silence_lightning() -> Iterator[None]:
    """Suppress Lightning's logs and warnings, since the library prints nothing."""
    original = threading.excepthook

    def excepthook(event: threading.ExceptHookArgs) -> None:
        """Drop the traceback of TensorBoard's writer thread, whose error reaches us anyway."""
        if not type(event.thread).__module__.startswith("tensorboard"):
            original(event)

    with warnings.catch_warnings(), ExitStack() as restore:
        warnings.filterwarnings("ignore", module="lightning")
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        restore.callback(setattr, threading, "excepthook", original)
        threading.excepthook = excepthook
        yield
