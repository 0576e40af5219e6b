"""The type in which networks compute."""

import torch


def precision(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    """For a network whose weights stay in float32."""
    return torch.autocast(device.type, torch.bfloat16, precision(device) == torch.bfloat16)


def running_precision(device: torch.device) -> torch.dtype:
    """For a network that is not learning, and whose values are small: half on any accelerator."""
    dtype = precision(device)
    return torch.float16 if dtype == torch.float32 and device.type != "cpu" else dtype
