"""Running the exported network with onnxruntime, which is all that the base install has."""

from collections.abc import Sequence
from typing import Any

import onnxruntime

from anytween.engines.motion.ops import Field


class ExportedNetwork:
    """The graphs that `export` wrote, as a `refine.Network`. Each call uses its caller's thread."""

    def __init__(self, graphs: Sequence[bytes]):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        providers = ["CPUExecutionProvider"]
        try:
            self.sessions = [
                onnxruntime.InferenceSession(graph, options, providers) for graph in graphs
            ]
        except Exception as error:  # onnxruntime's errors have no common base
            raise ValueError("a graph cannot be loaded") from error

    def run_stage(self, index: int, features: Field, hidden: Any) -> tuple[Field, Any]:
        """Return a stage's outputs, and the hidden state to give to the next one."""
        inputs = {"features": features} | ({"hidden": hidden} if index else {})
        outputs, hidden = self.sessions[index].run(None, inputs)
        return outputs, hidden
