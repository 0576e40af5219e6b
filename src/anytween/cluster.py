"""This process's place among those that torchrun or SLURM started, and its share of the work."""

import atexit
import os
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
        """Under torchrun, or else among a SLURM job's tasks, unless that job is only a shell."""
        given = os.environ
        shell = given.get("SLURM_JOB_NAME") in ("bash", "interactive")
        if "LOCAL_WORLD_SIZE" in given or "SLURM_NTASKS" not in given or shell:
            return cls.of_torchrun()
        rank, local_rank = (int(given.get(name, 0)) for name in ("SLURM_PROCID", "SLURM_LOCALID"))
        size = int(given["SLURM_NTASKS"])
        return cls(rank, size, size // int(given.get("SLURM_NNODES", 1)), local_rank)


class Team:
    """The processes that divide one piece of work: torchrun's, or else this one alone.

    Within `with`, an error on any of them is raised on all, at their next exchange. Every exchange
    also pools `notes`, in the order of the ranks.
    """

    def __init__(self, notes: dict[str, None] | None = None):
        cluster = Cluster.of_torchrun()
        self.rank, self.size, self.first = cluster.rank, cluster.size, cluster.rank == 0
        self._notes = {} if notes is None else notes
        self._broken = False

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This process's run of the items, so that `pooled` results come in the items' order."""
        start, stop = (-(-len(items) * rank // self.size) for rank in (self.rank, self.rank + 1))
        return items[start:stop]

    def pooled(self, own: Sequence[T]) -> list[T]:
        """Every process's items. Each must call this, and waits for the others."""
        items, errors = self._exchange(own, None)
        if errors:
            raise errors[0]
        return items

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is None:
            self.pooled([])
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
    atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    return None
