"""The Lightning loop: any recipe, for a budget of time, on one process or many."""

import json
import logging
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
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor
from torch.optim import Optimizer

from anytween.cluster import Cluster
from anytween.engines.folder import FORMAT_VERSION, check_version
from anytween.engines.recipe import Recipe
from anytween.errors import ModelError, OptionError, OutputError
from anytween.timeline import Note

CHECKPOINT, OPTIONS = "checkpoint.ckpt", "options.json"
CHECKPOINT_SECONDS = 120
PICTURE_SECONDS = 60.0
WARM_UP_STEPS = 60
DECAY = 0.7  # the last part of a stage, over which learning rates fall to zero
_COUNTERS = "steps", "elapsed", "stage", "stage_steps"


class Learner(lightning.LightningModule):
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
        self.pictured = -PICTURE_SECONDS

    def configure_optimizers(self) -> list[Optimizer]:
        return list(self.recipe.optimizers())

    def train_dataloader(self) -> Iterator[int]:
        return count()  # batches are drawn in the step, since they depend on the clock

    def on_train_start(self) -> None:
        self.rng = np.random.default_rng([self.seed, self.global_rank, self.steps])
        self.started = time.monotonic() - self.elapsed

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

    def _progress(self) -> float:
        start, end = self.ends[self.stage : self.stage + 2]
        return min(1, max(0, (self.elapsed - start) / (end - start)))

    def _last_stage(self) -> bool:
        return self.stage == len(self.recipe.stages) - 1

    def _descend(self, rate: float) -> Tensor:
        """One step of every optimiser, at that share of its peak rate. Gives the gradient norm."""
        norm = torch.nn.utils.clip_grad_norm_(self.parameters(), 2.0)
        optimizers = self.optimizers()  # Lightning unwraps a list of one
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            for group in optimizer.param_groups:
                group["lr"] = group.setdefault("peak_lr", group["lr"]) * rate
            if norm.isfinite():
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


class Saver(Checkpoint):
    """Keeps one checkpoint, which Lightning replaces whole."""

    def __init__(self, path: Path):
        self.path, self.saved = path, 0.0

    def on_train_batch_end(self, trainer: lightning.Trainer, learner: Any, *_: Any) -> None:
        due = learner.elapsed - self.saved >= min(CHECKPOINT_SECONDS, learner.budget / 10)
        if due or trainer.should_stop:
            self.saved = learner.elapsed
            trainer.save_checkpoint(self.path, weights_only=False)


def fit(
    learner: Learner, workshop: Path, options: Mapping[str, str], device: torch.device, note: Note
) -> None:
    """Train until the budget is spent, going on from the checkpoint in `workshop` if it has one."""
    cluster = Cluster.current()
    alone = cluster.processes == cluster.machines == 1
    checkpoint = workshop / CHECKPOINT
    try:
        workshop.mkdir(exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write {workshop}: {error.strerror}") from error
    resumed = checkpoint.exists()
    if resumed:
        _check(checkpoint, learner.recipe, options)
        note(f"Training goes on from {checkpoint}.")
    elif cluster.rank == 0:
        (workshop / OPTIONS).write_text(json.dumps(options), encoding="utf-8")
    with _quiet():
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=[device.index] if device.index and alone else cluster.processes,
            num_nodes=cluster.machines,
            strategy="auto" if alone else "ddp_find_unused_parameters_true",  # stages leave some
            max_epochs=-1,
            logger=TensorBoardLogger(workshop, name="", version="curves", default_hp_metric=False),
            log_every_n_steps=5,
            callbacks=[Saver(checkpoint)],
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(learner, ckpt_path=checkpoint if resumed else None, weights_only=True)
        except SystemExit as stop:  # Lightning answers Ctrl-C by ending the caller's program
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise stop.__context__ from None
            raise


def _check(checkpoint: Path, recipe: Recipe, options: Mapping[str, str]) -> None:
    begun = dict(options)
    with suppress(OSError, ValueError, TypeError):  # a checkpoint is of use without them
        begun |= json.loads(checkpoint.with_name(OPTIONS).read_bytes())
    if changed := [name for name in options if begun[name] != options[name]]:
        raise OptionError(
            f"the stopped run differs in its {' and '.join(changed)};"
            f" give the same, or delete {checkpoint} to start again"
        )
    try:
        stored = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except Exception as error:  # torch has no common base for the ways in which a file can be bad
        raise ModelError(f"{checkpoint} is damaged; delete it to start again") from error
    check_version(stored, checkpoint)
    if stored.get("config") != recipe.config():
        raise ModelError(f"{checkpoint} is of another kind of model; delete it to start again")


@contextmanager
def _quiet() -> Iterator[None]:
    """The library prints nothing, and Lightning has much to say."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
