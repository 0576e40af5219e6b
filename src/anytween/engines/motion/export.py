"""Exporting the trained network as 8-bit ONNX graphs, which onnxruntime runs without torch.

Each stage is traced with torch.fx and run on sample features, to find the range of every
activation. Each traced operation then becomes one of onnxruntime's quantised, channels-last
operators. Activations get 8 bits. Weights get 7, with a scale for each output channel, because
AVX2's multiplication saturates with 8.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from torch import Tensor, fx, nn

from anytween.engines.motion.network import Conv, MotionNet, PixelShuffle
from anytween.engines.motion.ops import Field

Array = NDArray[Any]

MAX_WEIGHT = 63
CLIPPED_SHARE = 2e-5  # of the sample's activations at each end, so that outliers waste no levels
INPUT_MULTIPLE, OUTPUT_MULTIPLE = 4, 8  # of channels, which the fastest convolution kernel needs
_CONTRIB = "com.microsoft"


def export_stages(network: MotionNet, samples: Sequence[Field]) -> list[bytes]:
    """Return each stage's graph. `samples` has typical features for each, as `run_stage` takes."""
    graphs: list[bytes] = []
    hidden, last = None, None
    for stage, features in zip(network.stages, samples, strict=True):
        exporter = _StageExporter(stage, last)
        with torch.no_grad():
            _, hidden = exporter.run(torch.from_numpy(features).permute(2, 0, 1, 3), hidden)
        graphs.append(exporter.serialize())
        last = exporter.hidden
    return graphs


@dataclass(frozen=True)
class _Quantized:
    """A uint8 tensor in the graph, (tiles, height, width, channels), and how to read its values."""

    name: str
    scale: float
    zero: int
    channel_scales: Array | None = None  # further factors, which the convolution beside it absorbs


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, Conv | PixelShuffle)


class _StageExporter(fx.Interpreter):
    """Runs a stage on sample inputs, and writes an ONNX operator for each operation as it goes."""

    def __init__(self, stage: nn.Module, last_hidden: _Quantized | None):
        super().__init__(stage, garbage_collect_values=False, graph=_Tracer().trace(stage))
        self.hidden = last_hidden
        self.tensors: dict[fx.Node, _Quantized] = {}
        self.operators: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs = [helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, None)]

    def run_node(self, node: fx.Node) -> Any:
        value, given = super().run_node(node), [self.tensors.get(n) for n in node.all_input_nodes]
        module = self.module.get_submodule(str(node.target)) if node.op == "call_module" else None
        inputs = [tensor for tensor in given if tensor]
        if node.op == "output":
            self._write_outputs(*inputs)
        elif node.target == "features":
            self.tensors[node] = self._quantize_features(value)
        elif node.target == "hidden":
            if self.hidden:
                self.inputs.append(
                    helper.make_tensor_value_info("hidden", onnx.TensorProto.UINT8, None)
                )
                self.tensors[node] = replace(self.hidden, name="hidden")
        elif node.target == "relu_":  # the range of its input begins at 0, which clips it already
            self.tensors[node] = inputs[0]
        elif node.target is operator.add:
            result = _choose_range(node, value)
            operands = [part for x in inputs for part in (x.name, *self._scale_and_zero(x))]
            self._write("QLinearAdd", [*operands, *self._scale_and_zero(result)], result.name)
            self.tensors[node] = result
        elif isinstance(module, Conv):
            self.tensors[node] = self._convolve(module, inputs[0], _choose_range(node, value))
        else:
            assert isinstance(module, PixelShuffle), f"{node.target} cannot be exported"
            self.tensors[node] = self._shuffle(inputs[0], inputs[1], value.shape[1])
        return value

    def serialize(self) -> bytes:
        """Return the graph that `run` wrote."""
        outputs = [
            helper.make_tensor_value_info("outputs", onnx.TensorProto.FLOAT, None),
            helper.make_tensor_value_info("next_hidden", onnx.TensorProto.UINT8, None),
        ]
        graph = helper.make_graph(self.operators, "stage", self.inputs, outputs, self.constants)
        versions = [helper.make_opsetid("", 19), helper.make_opsetid(_CONTRIB, 1)]
        return bytes(
            helper.make_model(graph, opset_imports=versions, ir_version=9).SerializeToString()
        )

    def _quantize_features(self, sample: Tensor) -> _Quantized:
        """Quantise (channels, height, tiles, width) by channel, pad the channels, and reorder."""
        scales = _measure_channel_scales(sample)
        zeros = np.full(len(scales), 128, np.uint8)
        name = self._write("QuantizeLinear", ["features", scales, zeros], axis=0)
        padding = np.array([0, 0, 0, 0, -len(scales) % INPUT_MULTIPLE, 0, 0, 0])
        name = self._write("Pad", [name, padding])
        for order in (1, 2, 3, 0), (1, 0, 2, 3):  # moving one axis at a time is far faster
            name = self._write("Transpose", [name], perm=order)
        return _Quantized(name, 1, 128, scales)

    def _write_outputs(self, outputs: _Quantized, hidden: _Quantized) -> None:
        assert outputs.channel_scales is not None
        name, scales = outputs.name, outputs.channel_scales
        for order in (1, 0, 2, 3), (3, 0, 1, 2):
            name = self._write("Transpose", [name], perm=order)
        name = self._write("Slice", [name, np.array([0]), np.array([len(scales)])])
        self._write(
            "DequantizeLinear",
            [name, scales, np.full(len(scales), 128, np.uint8)],
            "outputs",
            axis=0,
        )
        self._write("Identity", [hidden.name], "next_hidden")
        self.hidden = hidden

    def _convolve(self, conv: Conv, x: _Quantized, result: _Quantized) -> _Quantized:
        kernel, bias = conv.kernel.detach().numpy(), conv.bias.detach().numpy()
        if x.channel_scales is not None:
            kernel = kernel * x.channel_scales[:, None, None]
            kernel = np.pad(
                kernel, [(0, 0), (0, -kernel.shape[1] % INPUT_MULTIPLE), (0, 0), (0, 0)]
            )
        if result.channel_scales is not None:
            extra = 0, -len(kernel) % OUTPUT_MULTIPLE
            kernel = np.pad(
                kernel / result.channel_scales[:, None, None, None], [extra, *[(0, 0)] * 3]
            )
            bias = np.pad(bias / result.channel_scales, extra)
        # The floor keeps a dead channel's bias within 32 bits.
        scales = np.maximum(
            np.abs(kernel).max((1, 2, 3)) / MAX_WEIGHT, (np.abs(bias) + 1e-9) / x.scale / 2**30
        )
        weights = np.rint(kernel / scales[:, None, None, None]).astype(np.int8)
        operands: list[str | Array] = [x.name, *self._scale_and_zero(x)]
        operands += [weights, scales.astype(np.float32)]
        operands += [np.zeros(len(scales), np.int8), *self._scale_and_zero(result)]
        operands.append(np.rint(bias / (scales * x.scale)).astype(np.int32))
        layout = {"strides": [conv.stride] * 2, "pads": [conv.size // 2] * 4, "channels_last": 1}
        self._write("QLinearConv", operands, result.name, **layout)
        return result

    def _shuffle(self, x: _Quantized, like: _Quantized, channels: int) -> _Quantized:
        name = self._write("Reshape", [x.name, np.array([0, 0, 0, 2, -1])])
        name = self._write("Transpose", [name], perm=(0, 1, 3, 2, 4))
        name = self._write("Reshape", [name, np.array([0, 0, 2, -1, channels])])
        sides = self._write("Shape", [name], start=3)
        name = self._write(
            "Reshape", [name, self._write("Concat", [np.array([0, -1]), sides], axis=0)]
        )
        size = self._write("Shape", [like.name], start=1, end=3)
        return replace(
            x, name=self._write("Slice", [name, np.array([0, 0]), size, np.array([1, 2])])
        )

    def _scale_and_zero(self, tensor: _Quantized) -> tuple[Array, Array]:
        return np.array(tensor.scale, np.float32), np.array(tensor.zero, np.uint8)

    def _write(
        self, kind: str, operands: Sequence[str | Array], name: str = "", **attributes: Any
    ) -> str:
        """Append an operator, storing any array operands, and return its output's name."""
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.constants.append(numpy_helper.from_array(operand, f"c{len(self.constants)}"))
            names.append(operand if isinstance(operand, str) else self.constants[-1].name)
        name = name or f"{kind}{len(self.operators)}"
        domain = _CONTRIB if kind.startswith("QLinear") else ""
        self.operators.append(helper.make_node(kind, names, [name], domain=domain, **attributes))
        return name


def _choose_range(node: fx.Node, sample: Tensor) -> _Quantized:
    """Choose how to quantise a node's result. The head's channels each get their own scale."""
    if node.target == "head":
        return _Quantized(node.name, 1, 128, _measure_channel_scales(sample))
    low, high = np.quantile(sample.numpy().ravel("K")[::7], (CLIPPED_SHARE, 1 - CLIPPED_SHARE))
    is_rectified = any(user.target == "relu_" for user in node.users)
    low, high = 0 if is_rectified else min(low, 0), max(high, 1e-6)
    scale = float(high - low) / 255
    return _Quantized(node.name, scale, round(-low / scale))


def _measure_channel_scales(sample: Tensor) -> Array:
    """Return the step of each channel, for 127 steps on each side of 0, with room to spare."""
    return np.asarray(sample.abs().amax((0, 2, 3)).clamp(min=1e-6) * (1.1 / 127), np.float32)
