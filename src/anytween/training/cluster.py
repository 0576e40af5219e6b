"""This process's place among those that torchrun or SLURM started."""

import os
from dataclasses import dataclass
from typing import Self

from lightning.fabric.plugins.environments.slurm import SLURMEnvironment


@dataclass(frozen=True)
class Cluster:
    rank: int = 0
    processes: int = 1  # on each machine
    machines: int = 1

    @classmethod
    def current(cls) -> Self:
        given = os.environ
        if "LOCAL_WORLD_SIZE" in given:  # torchrun, also inside a SLURM job
            local = int(given["LOCAL_WORLD_SIZE"])
            return cls(int(given["RANK"]), local, int(given["WORLD_SIZE"]) // local)
        if SLURMEnvironment.detect():
            machines = int(given.get("SLURM_NNODES", 1))
            return cls(int(given["SLURM_PROCID"]), int(given["SLURM_NTASKS"]) // machines, machines)
        return cls()
