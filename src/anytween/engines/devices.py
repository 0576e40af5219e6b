"""Choosing the device that a network runs on, and the floating-point type that it computes in."""

import re
import warnings

import torch

from anytween.distributed import Cluster
from anytween.errors import OptionError, format_option
from anytween.options import Device
from anytween.progress import Note


def compute_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    """For a network whose weights stay in float32."""
    return torch.autocast(device.type, torch.bfloat16, compute_dtype(device) == torch.bfloat16)


def inference_dtype(device: torch.device) -> torch.dtype:
    """For a network that is not learning, and whose values are small: half on any accelerator."""
    dtype = compute_dtype(device)
    return torch.float16 if dtype == torch.float32 and device.type != "cpu" else dtype


def choose_device(given: Device, note: Note = lambda sentence: None) -> torch.device:
    """`auto` is the accelerator if one works, and otherwise the CPU; `note` then hears the cause.

    Each of torchrun's processes takes its own GPU.
    """
    with warnings.catch_warnings(action="ignore"):  # torch also warns of what is reported here
        present = {
            "cuda": torch.cuda.device_count(),
            "mps": int(torch.backends.mps.is_available()),
            "cpu": 1,
        }
        name = str(given)
        if name == "auto":
            name = next(kind for kind, count in present.items() if count)
        kind, _, index = name.partition(":")
        if int(index or 0) >= present[kind]:
            raise OptionError(
                f"this machine has no {name} device; use {format_option('device', 'cpu')}"
            )
        if kind == "cpu":
            return torch.device("cpu")
        device = tried = torch.device(name)
        if name == "cuda" and (cluster := Cluster.current()).size > 1:
            # Training under SLURM takes the GPU of its rank too, and must leave the others alone.
            tried = torch.device(name, cluster.local_rank % present[name])
            device = tried if Cluster.of_torchrun().size > 1 else device
        try:
            _run_kernel(tried)
        except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
            cause = describe_device_error(error)
            if given != "auto":
                raise OptionError(
                    f"the {name} device cannot be used: {cause}; use {format_option('device', 'cpu')}"
                ) from error
            note(f"The CPU was used, since the GPU cannot be: {cause}.")
            return torch.device("cpu")
    return device


def _run_kernel(device: torch.device) -> None:
    """torch counts GPUs that it cannot use, and only running something on one tells."""
    torch.ones(1, device=device).add_(1).item()


def describe_device_error(error: Exception) -> str:
    """The cause of a device's failure, in one line."""
    text = str(error).strip()
    if re.search("driver.* (too old|insufficient)", text):
        return (
            f"the NVIDIA driver is too old for this PyTorch's CUDA {torch.version.cuda}"
            " (update the driver, or install a PyTorch built for an older CUDA)"
        )
    if "no kernel image" in text:
        return "this PyTorch has no kernels for the GPU's architecture (install a build that has)"
    return re.split(r"\n|\. ", text)[0].rstrip(".") or type(error).__name__
