"""Writing a guided network as two ONNX graphs, which take frames of any size."""

import io
import warnings
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from anytween.engines.npvp.guided.config import NOISE_CHANNELS, GuidedConfig
from anytween.engines.npvp.guided.network import AnchorMemory, GuidedNetwork


class EncodeGraph(nn.Module):
    """The network's work on a context: from an `AlignedContext` to an `AnchorMemory`."""

    def __init__(self, network: GuidedNetwork):
        super().__init__()
        self.network = network

    def forward(self, *aligned: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.network.encode(*aligned))


class PredictGraph(EncodeGraph):
    """Its work on a target: from noise, a `GuidedTarget` and the memory to a prediction."""

    def forward(  # type: ignore[override]
        self, noise: Tensor, texture: Tensor, flows: Tensor, timing: Tensor, *memory: Tensor
    ) -> tuple[Tensor, ...]:
        flows = flows[:, None]
        smooth = self.network.smooth_noise(noise[None, None]) + 0 * flows[:, :, :1]
        made = self.network.predict(
            AnchorMemory(*memory),
            smooth,
            self.network.make_texture(texture[None, None, None]),
            flows,
            timing[None, :, None],
        )
        return made.frames[0, 0], made.shares[0, 0], made.coverage[0]


def export_graphs(network: GuidedNetwork) -> dict[str, bytes]:
    """Return the graphs "encode" and "predict". Their inputs are in the order of the arguments."""
    anchors, count, rows, columns, cell = 2, 3, 5, 7, network.cell
    context = {
        "frames": torch.ones(anchors, count, network.outputs[3] + 1, rows * cell, columns * cell),
        "velocities": torch.ones(anchors, count, 2, rows, columns),
        "offsets": torch.ones(anchors, count),
        "persistence": torch.ones(anchors, 2, rows, columns),
    }
    target = {
        "noise": torch.ones(NOISE_CHANNELS, rows, columns),
        "texture": torch.ones(rows * cell // 2, columns * cell // 2),
        "flows": torch.ones(anchors, 2, rows, columns),
        "timing": torch.full((anchors, 2), 0.5),
    }
    with torch.no_grad():
        memory = network.encode(*context.values())._asdict()
    return {
        "encode": _trace(EncodeGraph(network), context),
        "predict": _trace(PredictGraph(network), target | memory),
    }


def _trace(graph: nn.Module, inputs: Mapping[str, Tensor]) -> bytes:
    file, axes = io.BytesIO(), {name: [*range(x.ndim)] for name, x in inputs.items()}
    with warnings.catch_warnings(action="ignore"):  # the exporter that replaces this takes a minute
        torch.onnx.export(
            graph,
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=[*inputs],
            dynamic_axes=axes,
            opset_version=18,
            dynamo=False,
        )
    return file.getvalue()


class TorchGraphs:
    """The same two graphs run by torch on a device, as an `engine.Graphs`."""

    def __init__(self, config: GuidedConfig, weights: Mapping[str, Tensor], device: torch.device):
        network = GuidedNetwork(config)
        network.load_state_dict(weights)
        self.graphs = {"encode": EncodeGraph(network), "predict": PredictGraph(network)}
        self.device = device
        network.to(device).eval()

    @torch.inference_mode()
    def run(self, name: str, *inputs: object) -> list[object]:
        """Run a graph. The memory stays on the device, and frames come back as arrays."""
        outputs = self.graphs[name](*(torch.as_tensor(x, device=self.device) for x in inputs))
        return [x.cpu().numpy() if name == "predict" else x for x in outputs]
