"""This process's place among those that torchrun or SLURM started, and its share of the work."""

import atexit
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, Self, TypeVar

from anytween.errors import AnytweenError

T = TypeVar("T")
# One process may wait out another's longest clip. A dead one is known by its closed connection.
PATIENCE = timedelta(days=21)


@dataclass(frozen=True)
class Cluster:
    rank: int = 0
    size: int = 1  # processes in all
    processes: int = 1  # on this machine
    local_rank: int = 0  # among those

    @property
    def machines(self) -> int:
        return self.size // self.processes

    @classmethod
    def of_torchrun(cls) -> Self:
        """Leaves SLURM out, whose tasks are as often given a job each as one job to share."""
        if "LOCAL_WORLD_SIZE" not in os.environ:
            return cls()
        names = "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "LOCAL_RANK"
        return cls(*(int(os.environ[name]) for name in names))

    @classmethod
    def current(cls) -> Self:
        """Under torchrun, or else among the tasks that srun started."""
        if not is_slurm_task():
            return cls.of_torchrun()
        rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
        return cls(rank, size, _count_local_tasks(size), int(os.environ.get("SLURM_LOCALID", 0)))


def is_slurm_task() -> bool:
    """Whether srun started this process, with no torchrun between them.

    A shell in an allocation and an sbatch script also have SLURM_NTASKS, but run a command once.
    """
    given = os.environ
    shell = given.get("SLURM_JOB_NAME") in ("bash", "interactive")
    script = given.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in given
    has_rank = "SLURM_NTASKS" in given and "SLURM_PROCID" in given
    return has_rank and not (shell or script or "LOCAL_WORLD_SIZE" in given)


def _count_local_tasks(size: int) -> int:
    """How many of srun's tasks are on this machine. SLURM writes 2, 2, 2, 1 as "2(x3),1"."""
    listed = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, repeats in listed for _ in range(int(repeats or 1))]
    if counts:
        return counts[int(os.environ.get("SLURM_NODEID", 0))]
    return math.ceil(size / int(os.environ.get("SLURM_NNODES", 1)))


class ProcessGroup:
    """The processes that divide one piece of work: torchrun's, or else this one alone.

    Within `with`, an error on any of them is raised on all, at their next exchange. Every exchange
    also pools `notes`, in the order of the ranks.
    """

    def __init__(self, notes: dict[str, None] | None = None):
        cluster = Cluster.of_torchrun()
        self.rank, self.size, self.is_main = cluster.rank, cluster.size, cluster.rank == 0
        self._notes = {} if notes is None else notes
        self._broken = False

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        """This process's run of the items, so that `pooled` results come in the items' order."""
        start, stop = (-(-len(items) * rank // self.size) for rank in (self.rank, self.rank + 1))
        return items[start:stop]

    def all_gather(self, own: Sequence[T]) -> list[T]:
        """Every process's items. Each must call this, and waits for the others."""
        items, errors = self._exchange(own, None)
        if errors:
            raise errors[0]
        return items

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self.all_gather([])
        elif isinstance(error, Exception) and not self._broken:
            said = AnytweenError(f"process {self.rank} failed: {error!r}")
            self._exchange([], error if isinstance(error, AnytweenError) else said)

    def _exchange(
        self, own: Sequence[T], error: AnytweenError | None
    ) -> tuple[list[T], list[AnytweenError]]:
        if self.size == 1:
            return list(own), []
        from torch import distributed

        parts: list[Any] = [None] * self.size
        try:
            distributed.all_gather_object(parts, (own, error, list(self._notes)), _group())
        except RuntimeError as lost:
            self._broken = True
            raise AnytweenError("another of torchrun's processes stopped") from lost
        lists, errors, notes = zip(*parts, strict=True)
        self._broken = any(errors)
        self._notes.clear()
        self._notes.update((note, None) for each in notes for note in each)
        return [item for each in lists for item in each], [*filter(None, errors)]


@cache
def _group() -> Any:
    """On gloo, beside any group that the caller's own program has made."""
    from torch import distributed

    if distributed.is_initialized():
        return distributed.new_group(backend="gloo", timeout=PATIENCE)
    distributed.init_process_group("gloo", timeout=PATIENCE)
    atexit.register(_leave_group)
    return None


def _leave_group() -> None:
    from torch import distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()
