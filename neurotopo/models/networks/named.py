"""Networks by name, each with the preprocessing that its weights expect."""

import difflib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torchvision
from torch import nn

from neurotopo.models.networks.cornet import CORnetS
from neurotopo.models.networks.hooks import seeded
from neurotopo.models.networks.hub import from_hub
from neurotopo.models.networks.preprocessing import Preprocessing
from neurotopo.models.networks.released import load_released, released_checkpoint
from neurotopo.models.networks.runs import load_trained
from neurotopo.models.networks.task_networks import DetectorBody, StillSlowFast
from neurotopo.models.networks.topographic import TopographicNetwork, topographic_resnet18
from neurotopo.models.networks.weights import PRETRAINED, UNTRAINED, download_weights, load_weights
from neurotopo.models.sheets.files import read_sheets
from neurotopo.models.sheets.sheet import Sheet
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.options import examples

Transform = Callable[[Any], Any]
TDANN = "tdann"


@dataclass(frozen=True)
class Network:
    """A module, and what it takes to extract from it."""

    module: nn.Module = field(repr=False)
    preprocessing: Transform
    name: str | None = None
    layers: tuple[str, ...] = ()  # those that the papers use
    batch_size: int = 32
    sheets: Mapping[str, Sheet] = field(default_factory=dict)


_PAPER_NETWORKS: dict[str, tuple[Callable[[], nn.Module], Preprocessing, tuple[str, ...], int]] = {
    "cornet_s": (CORnetS, Preprocessing(), ("V1", "V2", "V4", "IT"), 32),
    "resnet50": (torchvision.models.resnet50, Preprocessing(), ("layer4.1",), 32),
    "slowfast_r50": (
        StillSlowFast,
        Preprocessing(256, (0.45,) * 3, (0.225,) * 3),
        ("blocks.4.multipathway_blocks.0.res_blocks.1",),
        4,
    ),
    "fasterrcnn_resnet50_fpn": (DetectorBody, Preprocessing(800), ("backbone.body.layer4.1",), 4),
}


def load_network(
    model: Network | nn.Module | PathLike,
    weights: PathLike | None = None,
    *,
    positions: PathLike | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Network:
    """The `.module`, `.preprocessing` and default `.layers` of a model; see `nt.extract`."""
    if positions is not None and model != TDANN:
        network = load_network(model, weights, seed=seed, progress=progress)
        return replace(network, sheets=(sheets := read_sheets(positions)), layers=tuple(sheets))
    if isinstance(model, Network | nn.Module):
        if weights is not None:
            raise ValueError("weights is for a model given by name. Load a module's yourself.")
        return model if isinstance(model, Network) else _describe(model)
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"model must be a torch.nn.Module or a name, not a {type(model).__name__}.")
    name, chosen = os.fspath(model), PRETRAINED if weights is None else weights
    if name == TDANN:
        return _describe(_topographic(chosen, positions, seed), name)
    if name in _PAPER_NETWORKS:
        build, preprocessing, layers, batch_size = _PAPER_NETWORKS[name]
        with seeded(seed):
            module = build()
        if chosen != UNTRAINED:
            load_weights(module, chosen, name=name, progress=progress)
        return Network(module.eval(), preprocessing, name, layers, batch_size)
    return _from_library(name, chosen, seed, progress)


def _describe(module: nn.Module, name: str | None = None) -> Network:
    if isinstance(module, TopographicNetwork):
        size = module.image_size  # also the preprocessing that `train` uses
        return Network(
            module, Preprocessing(size), name, tuple(module.sheets)[-1:], sheets=module.sheets
        )
    if hasattr(module, "pretrained_cfg"):
        from timm.data import create_transform, resolve_model_data_config

        return Network(module, create_transform(**resolve_model_data_config(module)), name)
    for build, preprocessing, layers, batch_size in _PAPER_NETWORKS.values():
        if type(module) is build:
            return Network(module, preprocessing, name, layers, batch_size)
    return Network(module, Preprocessing(), name)


def _topographic(weights: PathLike, positions: PathLike | None, seed: int) -> TopographicNetwork:
    if weights == PRETRAINED:
        return load_released(released_checkpoint(), positions)
    if weights == UNTRAINED:
        network = topographic_resnet18(seed=seed)
        if positions is not None:
            sheets = read_sheets(positions, layers=list(network.sheets))
            network = TopographicNetwork(network.backbone, sheets)
        return network.eval()
    if positions is not None or local_path(weights).suffix == ".torch":
        return load_released(weights, positions)
    return load_trained(weights)


def _from_library(name: str, weights: PathLike, seed: int, progress: bool) -> Network:
    library, _, rest = name.rpartition("/")
    in_torchvision = torchvision.models.list_models(torchvision.models)
    architecture, _, tag = rest.partition(".")
    # torchvision's tags are upper case, as in IMAGENET1K_V1, and timm's are lower case.
    if library in ("", "torchvision") and architecture in in_torchvision and tag == tag.upper():
        return _from_torchvision(architecture, tag or "DEFAULT", weights, seed, progress)
    import timm

    if library in ("", "timm") and timm.is_model(rest):
        return _from_timm(rest, weights, seed)
    if library not in ("", "timm", "torchvision") and _is_hub_model(name):
        return Network(*from_hub(name, weights, seed), name)
    known = [TDANN, *_PAPER_NETWORKS, *in_torchvision, *timm.list_models(pretrained=True)]
    close = difflib.get_close_matches(rest, known)
    raise ValueError(
        f"model must be a torch.nn.Module, one of {examples([TDANN, *_PAPER_NETWORKS])}, or a "
        f"timm, torchvision or Hugging Face name, but got {name!r}."
        + (f" The closest are {examples(close)}." if close else "")
        + f" A training run is the model {TDANN!r} with its folder as weights."
    )


def _is_hub_model(name: str) -> bool:
    """A path that is there, such as a training run's, is not sent to the hub as a name."""
    is_saved_model = (local_path(name) / "config.json").is_file()
    return is_saved_model or (name.count("/") == 1 and not local_path(name).exists())


def _from_timm(name: str, weights: PathLike, seed: int) -> Network:
    import timm

    try:
        with seeded(seed):
            module = timm.create_model(name, pretrained=weights == PRETRAINED)
    except (RuntimeError, OSError) as error:
        raise OSError(
            f"timm could not provide {name}: {error} Pass weights=FILE to use your own copy."
        ) from error
    if weights not in (PRETRAINED, UNTRAINED):
        load_weights(module, weights, name=name)
    return _describe(module.eval(), f"timm/{name}")


def _from_torchvision(name: str, tag: str, weights: PathLike, seed: int, progress: bool) -> Network:
    releases = torchvision.models.get_model_weights(name).__members__
    if tag not in releases:
        raise ValueError(f"torchvision's {name} has the weights {examples(releases)}, not {tag!r}.")
    release = releases[tag]
    options: dict[str, Any] = {}
    if name in ("googlenet", "inception_v3"):
        # These two rescale their input, which torchvision turns on only when it does the loading.
        options = {"transform_input": True, "init_weights": weights == UNTRAINED}
    elif name.startswith("vit_"):
        options = {"image_size": release.meta["min_size"][0]}
    with seeded(seed):
        module = torchvision.models.get_model(name, **options)
    if weights == PRETRAINED:
        weights = download_weights(name, release.url, _checksum_in(release.url), progress=progress)
    if weights != UNTRAINED:
        load_weights(module, weights, name=name)
    full_name = f"torchvision/{name}.{release.name}"
    return Network(module.eval(), release.transforms(), full_name)


def _checksum_in(address: str) -> str | None:
    """torchvision ends a file's name with the start of its SHA-256."""
    match = torch.hub.HASH_REGEX.search(address.rpartition("/")[2])
    return f"sha256:{match[1]}" if match else None
