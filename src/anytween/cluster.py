"""This process's place among those that torchrun or SLURM started."""

import os
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Cluster:
    rank: int = 0
    processes: int = 1  # on each machine
    machines: int = 1
    local_rank: int = 0  # on this machine

    @classmethod
    def of_torchrun(cls) -> Self:
        """For work that also runs in a plain SLURM job, whose tasks each have their own."""
        given = os.environ
        if "LOCAL_WORLD_SIZE" not in given:
            return cls()
        local = int(given["LOCAL_WORLD_SIZE"])
        machines = int(given["WORLD_SIZE"]) // local
        return cls(int(given["RANK"]), local, machines, int(given.get("LOCAL_RANK", 0)))

    @classmethod
    def current(cls) -> Self:
        """Under torchrun, or else among a SLURM job's tasks, unless that is only a shell."""
        given = os.environ
        shell = given.get("SLURM_JOB_NAME") in ("bash", "interactive")
        if "LOCAL_WORLD_SIZE" in given or "SLURM_NTASKS" not in given or shell:
            return cls.of_torchrun()
        machines = int(given.get("SLURM_NNODES", 1))
        processes = int(given["SLURM_NTASKS"]) // machines
        rank, local_rank = (int(given.get(name, 0)) for name in ("SLURM_PROCID", "SLURM_LOCALID"))
        return cls(rank, processes, machines, local_rank)
