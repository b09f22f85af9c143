"""Finding, reading and identifying weights. A file is never allowed to run code."""

import pickle
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from torchvision.models import DenseNet

from neurotopo.catalog import catalog_entry
from neurotopo.runtime.paths import PathLike, cache_folder, local_path
from neurotopo.schema.options import examples
from neurotopo.store.digests import digest
from neurotopo.store.downloads import download

PRETRAINED = "pretrained"
UNTRAINED = "untrained"
_SAFE_GLOBALS = threading.Lock()  # torch keeps one list of them for all threads
_WRAPPER_KEYS = ("state_dict", "model_state", "model")


def load_weights(
    network: nn.Module, weights: PathLike, *, name: str, progress: bool = True
) -> None:
    """Fill a network from a file, or with "pretrained" from the catalog's entry `name`."""
    layout: dict[str, Any] = {}
    if weights == PRETRAINED:
        entry = catalog_entry(name)
        layout = entry.layout
        weights = entry.path or download_weights(
            name, str(entry.address), entry.checksum, progress=progress
        )
    path = local_path(weights)
    state = read_weights(path)
    for key in (layout.get("key"), *_WRAPPER_KEYS):
        if isinstance(state.get(key), Mapping):
            state = state[key]
            break
    prefix = layout.get("prefix", "module.")  # left by training in several processes
    if all(str(key).startswith(prefix) for key in state):
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    if isinstance(network, DenseNet):  # its published files predate a renaming
        state = {re.sub(r"(norm|conv)\.([12])\.", r"\1\2.", key): v for key, v in state.items()}
    load_state(network, state, path)


def download_weights(name: str, address: str, checksum: str | None, *, progress: bool) -> Path:
    path = cache_folder() / "weights" / f"{name}-{digest([address])[:12]}.pth"
    remedy = f"Fetch the weights of {name} by hand, and pass the file as weights."
    return download(address, path, checksum, remedy=remedy, progress=progress, check=read_weights)


def read_weights(path: Path) -> Mapping[Any, Any]:
    if not path.is_file():
        raise FileNotFoundError(
            f"There is no weights file at {path}. weights must be a file, {PRETRAINED!r} or "
            f"{UNTRAINED!r}."
        )
    # Training checkpoints often keep a NumPy number, such as the best accuracy, beside the weights.
    scalar = np.float64().__reduce__()[0]
    numbers: list[Any] = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype]
    numbers += [type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")]
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with _SAFE_GLOBALS, torch.serialization.safe_globals(numbers):
            contents = torch.load(str(path), map_location="cpu", weights_only=True)
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        LookupError,
        OSError,
        SafetensorError,
    ) as error:
        raise ValueError(
            f"Cannot read {path} as weights: it is damaged, or holds objects besides tensors and "
            "plain data, which could run code. If you trust it, load it yourself and save its "
            "state_dict alone."
        ) from error
    if not isinstance(contents, Mapping):
        raise ValueError(f"{path} must hold a state_dict, but holds a {type(contents).__name__}.")
    return contents


def load_state(network: nn.Module, state: Mapping[str, Any], path: Path) -> None:
    """Every weight must be there: a partly loaded network is a partly random one."""
    try:
        missing, extra = network.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise ValueError(f"{path} does not fit this network: {str(error)[:400]}") from None
    if missing or extra:
        raise ValueError(
            f"{path} does not fit this network: it lacks {len(missing)} entries "
            f"({examples(missing, 3)}) and has {len(extra)} unknown ones ({examples(extra, 3)})."
        )


def state_digest(network: nn.Module) -> str:
    """A hash of every parameter and buffer."""
    state = dict(network.named_buffers()) | network.state_dict()
    return digest(part for name, value in state.items() for part in _as_parts(name, value))


def _as_parts(name: str, value: Any) -> list[str | np.ndarray]:
    if not isinstance(value, torch.Tensor):
        return [f"{name} {value!r}"]
    value = value.dequantize() if value.is_quantized else value.to_dense()
    content = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return [f"{name} {value.dtype} {value.shape}", content]
