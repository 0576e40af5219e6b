"""The Lightning loop: any recipe, for a budget of time, on one process or many."""

import logging
import os
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import TensorBoardLogger
from torch.optim import Optimizer

from anytween.engines.folder import FORMAT_VERSION, check_version
from anytween.engines.recipe import Batch, Draw, Recipe
from anytween.errors import ModelError, OutputError
from anytween.timeline import Note

CHECKPOINT = "checkpoint.ckpt"
CHECKPOINT_SECONDS = 120
WARM_UP_STEPS = 60
DECAY = 0.7  # the last part of the budget, over which learning rates fall to zero


class Learner(lightning.LightningModule):
    """Runs a recipe. The schedule follows the clock, so a run ends on time on any machine."""

    def __init__(
        self, recipe: Recipe, draw: Draw, budget: float, seed: int, report: Callable[[float], None]
    ):
        super().__init__()
        self.automatic_optimization = False
        self.recipe, self.network = recipe, recipe.network
        self.draw, self.budget, self.seed, self.report = draw, budget, seed, report
        self.steps, self.elapsed = 0, 0.0

    def configure_optimizers(self) -> list[Optimizer]:
        return list(self.recipe.optimizers())

    def train_dataloader(self) -> Iterator[Batch]:
        rng = np.random.default_rng([self.seed, self.global_rank, self.steps])
        return self.recipe.batches(self.draw, rng)

    def on_train_start(self) -> None:
        self.started = time.monotonic() - self.elapsed

    def training_step(self, batch: Batch) -> None:
        figures = self.recipe.losses(batch)
        self.manual_backward(figures["loss"])
        norm = torch.nn.utils.clip_grad_norm_(self.parameters(), 2.0)
        left = max(0.0, 1 - self.elapsed / self.budget)
        rate = min(1, (self.steps + 1) / WARM_UP_STEPS, left / DECAY)
        optimizers = self.optimizers()  # Lightning unwraps a list of one
        for optimizer in optimizers if isinstance(optimizers, list) else [optimizers]:
            for group in optimizer.param_groups:
                group["lr"] = group.setdefault("peak_lr", group["lr"]) * rate
            if norm.isfinite():
                optimizer.step()
            optimizer.zero_grad()
        self.log_dict({**figures, "gradient": norm, "step": float(self.steps)})
        self.steps += 1
        clock = torch.tensor(time.monotonic() - self.started, device=self.device)
        self.elapsed = float(self.trainer.strategy.reduce(clock))  # the same on every rank
        self.trainer.should_stop = self.elapsed >= self.budget
        self.report(self.elapsed)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= {"format_version": FORMAT_VERSION, "config": self.recipe.config()}
        checkpoint |= {"steps": self.steps, "elapsed": self.elapsed}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.steps, self.elapsed = checkpoint["steps"], checkpoint["elapsed"]


class Saver(Checkpoint):
    """Keeps one checkpoint, which Lightning replaces whole."""

    def __init__(self, path: Path):
        self.path, self.saved = path, 0.0

    def on_train_batch_end(self, trainer: lightning.Trainer, learner: Any, *_: Any) -> None:
        if learner.elapsed - self.saved >= CHECKPOINT_SECONDS or trainer.should_stop:
            self.saved = learner.elapsed
            trainer.save_checkpoint(self.path, weights_only=False)


def fit(learner: Learner, workshop: Path, device: torch.device, note: Note) -> None:
    """Train until the budget is spent, going on from the checkpoint in `workshop` if it has one."""
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # set by torchrun
    checkpoint = workshop / CHECKPOINT
    try:
        workshop.mkdir(exist_ok=True)
    except OSError as error:
        raise OutputError(f"cannot write {workshop}: {error.strerror}") from error
    resumed = checkpoint.exists()
    if resumed:
        _check(checkpoint, learner.recipe)
        note(f"Training went on from {checkpoint}.")
    with _quiet():
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=[device.index] if device.index and processes == 1 else processes,
            num_nodes=int(os.environ.get("WORLD_SIZE", 1)) // processes,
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


def _check(checkpoint: Path, recipe: Recipe) -> None:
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
