"""Running as one of several processes under torchrun or SLURM: ranks, sharding and gathering.

torch is imported only when there really are several processes.
"""

import atexit
import math
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, Self, TypeVar

from anytween.errors import AnytweenError

T = TypeVar("T")
# One process may wait out another's longest clip. A dead one is known by its closed connection.
EXCHANGE_TIMEOUT = timedelta(days=21)


@dataclass(frozen=True)
class Cluster:
    """This process's rank and the number of processes, as the launcher's environment gives them."""

    rank: int = 0
    world_size: int = 1  # processes in all
    local_world_size: int = 1  # on this machine
    local_rank: int = 0  # among those on this machine

    @property
    def num_nodes(self) -> int:
        """The number of machines."""
        return self.world_size // self.local_world_size

    @classmethod
    def from_torchrun(cls) -> Self:
        """Read torchrun's variables, or return a single process if they are not set.

        SLURM is ignored, since its tasks are as often given a job each as one job to share.
        """
        if "LOCAL_WORLD_SIZE" not in os.environ:
            return cls()
        names = "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "LOCAL_RANK"
        return cls(*(int(os.environ[name]) for name in names))  # in the order of the fields

    @classmethod
    def from_environment(cls) -> Self:
        """Read the variables of torchrun, or else those of SLURM's srun."""
        if not is_slurm_task():
            return cls.from_torchrun()
        rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
        return cls(rank, size, _count_local_tasks(size), int(os.environ.get("SLURM_LOCALID", 0)))


def count_threads() -> int:
    """Return how many cores this process should keep busy.

    That is OMP_NUM_THREADS, if it is set. Otherwise it is the cores that the process may run on,
    divided among torchrun's processes on this machine.
    """
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # the outermost level
    if asked.isdecimal() and int(asked):
        return int(asked)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, cores // Cluster.from_torchrun().local_world_size)


def is_slurm_task() -> bool:
    """Return whether srun started this process, with no torchrun between them.

    A shell in an allocation and an sbatch script also have SLURM_NTASKS, but run a command once.
    """
    env = os.environ
    is_shell = env.get("SLURM_JOB_NAME") in ("bash", "interactive")
    is_script = env.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in env
    has_rank = "SLURM_NTASKS" in env and "SLURM_PROCID" in env
    return has_rank and not (is_shell or is_script or "LOCAL_WORLD_SIZE" in env)


def _count_local_tasks(size: int) -> int:
    """Return how many of srun's tasks are on this machine. SLURM writes 2, 2, 2, 1 as "2(x3),1"."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, repeats in groups for _ in range(int(repeats or 1))]
    if counts:
        return counts[int(os.environ.get("SLURM_NODEID", 0))]
    return math.ceil(size / int(os.environ.get("SLURM_NNODES", 1)))


class ProcessGroup:
    """The processes that divide one piece of work: torchrun's, or else this one alone.

    Within `with`, an error on any of them is raised on all, at their next `all_gather` or at the
    end of the block. Each of those also merges every process's `notes`, in the order of the ranks.
    """

    def __init__(self, notes: dict[str, None] | None = None):
        cluster = Cluster.from_torchrun()
        self.rank, self.world_size = cluster.rank, cluster.world_size
        self.is_main = cluster.rank == 0
        self._notes = {} if notes is None else notes
        self._has_failed = False

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        """Return this process's contiguous slice of `items`, so `all_gather` restores the order."""
        start = math.ceil(len(items) * self.rank / self.world_size)
        stop = math.ceil(len(items) * (self.rank + 1) / self.world_size)
        return items[start:stop]

    def all_gather(self, items: Sequence[T]) -> list[T]:
        """Return all processes' items, joined in rank order. Each must call this, and waits."""
        gathered, errors = self._exchange(items, None)
        if errors:
            raise errors[0]
        return gathered

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self.all_gather([])
        elif isinstance(error, Exception) and not self._has_failed:
            summary = AnytweenError(f"process {self.rank} failed: {error!r}")
            self._exchange([], error if isinstance(error, AnytweenError) else summary)

    def _exchange(
        self, items: Sequence[T], error: AnytweenError | None
    ) -> tuple[list[T], list[AnytweenError]]:
        """Send items, notes and any error to every process, and return all items and errors."""
        if self.world_size == 1:
            return list(items), []
        from torch import distributed

        parts: list[Any] = [None] * self.world_size
        try:
            distributed.all_gather_object(parts, (items, error, [*self._notes]), _join_gloo_group())
        except RuntimeError as cause:
            self._has_failed = True
            raise AnytweenError("another of torchrun's processes stopped") from cause
        lists, errors, notes = zip(*parts, strict=True)
        self._has_failed = any(errors)
        self._notes.clear()
        self._notes.update((note, None) for each in notes for note in each)
        return [item for each in lists for item in each], [*filter(None, errors)]


@cache
def _join_gloo_group() -> Any:
    """Create a gloo group, beside any that the caller's program has. None is torch's default."""
    from torch import distributed

    def destroy() -> None:
        if distributed.is_initialized():
            distributed.destroy_process_group()

    if distributed.is_initialized():
        return distributed.new_group(backend="gloo", timeout=EXCHANGE_TIMEOUT)
    distributed.init_process_group("gloo", timeout=EXCHANGE_TIMEOUT)
    atexit.register(destroy)
    return None
