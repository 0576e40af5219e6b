import os
import sys

import pytest

from anytween.distributed import count_threads

RANKS = {"RANK": "0", "WORLD_SIZE": "8", "LOCAL_RANK": "0"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has CPU affinity")
@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({}, 6),
        ({"OMP_NUM_THREADS": "9"}, 9),
        ({"OMP_NUM_THREADS": "4,2"}, 4),
        ({"OMP_NUM_THREADS": "0"}, 6),
        ({"OMP_NUM_THREADS": "many"}, 6),
        (RANKS | {"LOCAL_WORLD_SIZE": "2"}, 3),
        (RANKS | {"LOCAL_WORLD_SIZE": "8"}, 1),
        (RANKS | {"LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "5"}, 5),
    ],
)
def test_counting_threads(monkeypatch, variables, threads):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(6)))
    assert count_threads() == threads
