"""This process's place among those that torchrun or SLURM started."""

import os
from dataclasses import dataclass
from typing import Self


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
