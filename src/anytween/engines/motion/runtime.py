"""Running the exported network with onnxruntime."""

from collections.abc import Sequence
from typing import Any

from anytween.engines.motion.ops import Field
from anytween.engines.runtime import open_session


class ExportedNetwork:
    """The graphs that `export` wrote, as a `refine.Network`. Each call uses its caller's thread."""

    survives_fork = True

    def __init__(self, graphs: Sequence[bytes]):
        self.sessions = [open_session(graph, 1, optimize=False) for graph in graphs]

    def run_stage(self, index: int, features: Field, hidden: Any) -> tuple[Field, Any]:
        """Return a stage's outputs, and the hidden state to give to the next one."""
        inputs = {"features": features} | ({"hidden": hidden} if index else {})
        outputs, hidden = self.sessions[index].run(None, inputs)
        return outputs, hidden
