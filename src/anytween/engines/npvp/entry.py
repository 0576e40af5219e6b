"""The functions by which the registry loads an NPVP model of either kind. Needs no torch."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from anytween.engines.base import Engine, Guide
from anytween.engines.npvp.guided.config import GuidedConfig, is_guided
from anytween.engines.npvp.guided.engine import GuidedEngine, GuidedModel
from anytween.engines.runtime import open_session
from anytween.options import EngineOptions
from anytween.progress import Reporter

if TYPE_CHECKING:
    import torch


class ExportedGraphs:
    """A guided model's ONNX graphs, as a `guided.engine.Graphs`. Each call uses its own thread."""

    def __init__(self, networks: Mapping[str, bytes]):
        names = "encode", "predict"
        self.sessions = {name: open_session(networks[name], 1, optimize=True) for name in names}

    def run(self, name: str, *inputs: Any) -> Sequence[Any]:
        """Return a graph's outputs, given its inputs in order."""
        session = self.sessions[name]
        names = (node.name for node in session.get_inputs())
        return session.run(None, dict(zip(names, inputs, strict=True)))  # type: ignore[no-any-return]


def load_exported(config: Mapping[str, Any], networks: Mapping[str, bytes]) -> GuidedModel:
    """Load the ONNX graphs of a guided model. No other kind has any."""
    return GuidedModel(GuidedConfig.from_dict(config), ExportedGraphs(networks))


def load_model(
    config: Mapping[str, Any], weights: Mapping[str, "torch.Tensor"], device: "torch.device"
) -> GuidedModel | Engine:
    """Build the network that a model's folder describes in torch, on `device`."""
    from anytween.engines.npvp.engine import NpvpEngine
    from anytween.engines.npvp.guided.export import TorchGraphs

    if not is_guided(config):
        return NpvpEngine(config, weights, device)
    parsed = GuidedConfig.from_dict(config)
    return GuidedModel(parsed, TorchGraphs(parsed, weights, device))


def create_engine(
    model: GuidedModel | Engine,
    options: EngineOptions,
    reporter: Reporter,
    load_guide: Callable[[], Guide],
) -> Engine:
    """Join a guided model to its guide. A model of the paper's kind is an engine by itself."""
    return GuidedEngine(model, load_guide()) if isinstance(model, GuidedModel) else model
