"""Defaults that suit the machine."""

import sys

import torch

from neurotopo.runtime.threads import n_threads

CAN_FORK = sys.platform == "linux"  # elsewhere, a loader process runs the user's script again
_MAX_WORKERS = 16
_CORES_PER_CPU_WORKER = 8


def default_workers(device: torch.device, n_sharing: int) -> int:
    """Loader processes for each of the `n_sharing` trainers that have these cores between them."""
    cores = n_threads() // n_sharing * CAN_FORK
    wanted = cores // _CORES_PER_CPU_WORKER if device.type == "cpu" else cores - 1
    return min(max(wanted, 0), _MAX_WORKERS)


def default_precision(accelerator: str) -> str:
    """Mixed, on a GPU that computes it natively."""
    if accelerator not in ("auto", "gpu", "cuda") or not torch.cuda.is_available():
        return "32-true"
    generation = torch.cuda.get_device_capability()[0]
    return "bf16-mixed" if generation >= 8 else "16-mixed" if generation == 7 else "32-true"
