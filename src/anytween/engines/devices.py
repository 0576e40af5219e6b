"""Choosing the device that a network runs on, and the floating-point type that it computes in."""

import re
import warnings

import torch

from anytween.distributed import Cluster
from anytween.errors import OptionError, format_option
from anytween.options import Device
from anytween.progress import Note


def choose_device(requested: Device, note: Note = lambda sentence: None) -> torch.device:
    """Return the device that the user asked for, after checking that it works.

    "auto" is the accelerator if one works. Otherwise it is the CPU, and `note` is told why. Each
    of torchrun's processes gets its own GPU. Raises OptionError if a named device is absent or
    cannot be used.
    """
    use_cpu = f"use {format_option('device', 'cpu')}"
    with warnings.catch_warnings(action="ignore"):  # torch also warns of what is reported here
        counts = {
            "cuda": torch.cuda.device_count(),
            "mps": int(torch.backends.mps.is_available()),
            "cpu": 1,
        }
        name = str(requested)
        if name == "auto":
            name = next(kind for kind, count in counts.items() if count)
        kind, _, index = name.partition(":")
        if int(index or 0) >= counts[kind]:
            raise OptionError(f"this machine has no {name} device; {use_cpu}")
        if kind == "cpu":
            return torch.device("cpu")
        device = probed = torch.device(name)
        if name == "cuda" and (cluster := Cluster.from_environment()).world_size > 1:
            # Training under SLURM takes the GPU of its rank too, and must leave the others alone.
            probed = torch.device(name, cluster.local_rank % counts[name])
            device = probed if Cluster.from_torchrun().world_size > 1 else device
        try:
            _run_kernel(probed)
        except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
            cause = describe_device_error(error)
            if requested != "auto":
                message = f"the {name} device cannot be used: {cause}; {use_cpu}"
                raise OptionError(message) from error
            note(f"The CPU was used, since the GPU cannot be: {cause}.")
            return torch.device("cpu")
    return device


def _run_kernel(device: torch.device) -> None:
    """Run a tiny kernel to check that `device` works, since torch also lists unusable GPUs."""
    torch.ones(1, device=device).add_(1).item()


def describe_device_error(error: Exception) -> str:
    """Return the cause of a device's failure in one line, with the remedy if one is known."""
    text = str(error).strip()
    if re.search("driver.* (too old|insufficient)", text):
        return (
            f"the NVIDIA driver is too old for this PyTorch's CUDA {torch.version.cuda}"
            " (update the driver, or install a PyTorch built for an older CUDA)"
        )
    if "no kernel image" in text:
        return "this PyTorch has no kernels for the GPU's architecture (install a build that has)"
    return re.split(r"\n|\. ", text)[0].rstrip(".") or type(error).__name__


def choose_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if the device supports it natively, and otherwise float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context that autocasts to bfloat16 where that is native, for float32 weights."""
    is_native = choose_compute_dtype(device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native)


def choose_inference_dtype(device: torch.device) -> torch.dtype:
    """Return `choose_compute_dtype`, but float16 in place of float32 on an accelerator.

    It suits a network that is not being trained, and whose activations cannot overflow float16.
    """
    dtype = choose_compute_dtype(device)
    return torch.float16 if dtype == torch.float32 and device.type != "cpu" else dtype
