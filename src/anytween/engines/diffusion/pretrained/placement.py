"""Fitting large networks on a device: half precision, CPU offload and batch size."""

import torch
from torch import nn

from anytween.engines.precision import precision

WORKING = 16_000  # bytes that a pass may take for each value of its latents
RESERVE = 8e9  # bytes to leave free for passes and decoding
UNKNOWN = 2e9  # bytes taken to be free where the device does not say


def weight_type(device: torch.device, half: torch.dtype) -> torch.dtype:
    """The `half` that a network prefers, unless only float16 is native."""
    if device.type == "cpu":
        return torch.float32
    return half if precision(device) == torch.bfloat16 else torch.float16


def place(device: torch.device, vae: nn.Module, *others: nn.Module) -> None:
    """Those of `others` that do not fit, in order, stay in RAM and cross a layer at a time."""
    from accelerate import cpu_offload

    vae.to(device)
    for network in others:
        if fits(network, device):
            network.to(device)
        else:
            cpu_offload(network, device)


def fits(network: nn.Module, device: torch.device) -> bool:
    weights = sum(tensor.nbytes for tensor in network.parameters())
    return device.type != "cuda" or weights + RESERVE < _free(device)


def batch_size(values: int, device: torch.device) -> int:
    return int(_free(device) / (WORKING * values))


def _free(device: torch.device) -> float:
    if device.type != "cuda":
        return UNKNOWN
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return float(torch.cuda.mem_get_info(device)[0] + cached)
