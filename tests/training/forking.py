"""`python -m MODULE` in a new process, without paying again for the import of torch.

Lightning itself is left for each process to import, since it reads its rank as it is imported.
"""

import multiprocessing
import os
import runpy
import sys

PRELOADED = ["torch", "torch._dynamo", "torchmetrics", "torch.utils.tensorboard"]


def start_module(module, arguments, env, log):
    """Start the process with the environment `env`, appending its standard output to `log`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    process = context.Process(target=run_module, args=(module, arguments, env, log))
    process.start()
    return process


def run_module(module, arguments, env, log):
    import torch

    torch.set_num_threads(1)
    os.environ.clear()
    os.environ.update(env)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)
