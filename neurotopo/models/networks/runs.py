"""The folder of a training run: its settings, its log and the trained network."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import nn

from neurotopo.models.networks.topographic import TopographicNetwork, resnet18_trunk
from neurotopo.models.networks.weights import load_state, read_weights
from neurotopo.models.sheets.sheet import Sheet
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.store.atomic import drafted

SETTINGS = "settings.json"
CHECKPOINT = "checkpoint.ckpt"
MODEL = "model.pt"
SHEETS = "sheets"
LOGS = "logs"
FORMAT_KEY = "neurotopo_format"


def claim_folder(folder: Path, settings: dict[str, Any], *, defaults: dict[str, Any]) -> None:
    """Start a run in an empty folder, or check that the run in it has these settings.

    A run that does not state one of them has its default.
    """
    path, text = folder / SETTINGS, json.dumps(settings, indent=2)
    if not path.exists():
        if any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise FileExistsError(f"{folder} is neither empty nor a training run. Choose another.")
        with drafted(path) as draft:
            draft.write_text(text)
    earlier = defaults | json.loads(path.read_text())
    changed = [
        f"{name} was {earlier.get(name)!r} and is now {value!r}"
        for name, value in json.loads(text).items()
        if earlier.get(name) != value
    ]
    if changed:
        raise FileExistsError(
            f"{folder} holds a run with other settings: {'; '.join(changed)}. "
            "Repeat its settings to resume it, or choose another folder."
        )


def save_trained(network: TopographicNetwork, head: nn.Module, folder: Path) -> None:
    sheets = {
        name: {"shape": s.shape, "positions": torch.tensor(s.positions), "window": float(s.window)}
        for name, s in network.sheets.items()
    }
    contents = {
        FORMAT_KEY: 1,
        "settings": json.loads((folder / SETTINGS).read_text()),
        "backbone": network.backbone.state_dict(),
        "head": head.state_dict(),
        "sheets": sheets,
    }
    with drafted(folder / MODEL) as draft:
        torch.save(contents, draft)


def load_trained(path: PathLike, *, backbone: nn.Module | None = None) -> TopographicNetwork:
    """The network of a finished run, from its folder or its `model.pt`, in evaluation mode.

    If the run had a backbone other than ResNet-18, pass one of that kind to receive the weights.
    """
    path = local_path(path)
    if (path / SETTINGS).exists() and not (path / MODEL).exists():
        raise FileNotFoundError(
            f"The run in {path} is unfinished. Repeat its command to resume it."
        )
    file = path / MODEL if path.is_dir() else path
    contents = read_weights(file)
    if FORMAT_KEY not in contents:
        raise ValueError(
            f"{file} is not the {MODEL} of a training run. For one of the authors' checkpoints, "
            "also give its positions."
        )
    backbone = resnet18_trunk() if backbone is None else backbone
    load_state(backbone, contents["backbone"], file)
    sheets = {
        name: Sheet(tuple(sheet["shape"]), sheet["positions"].numpy(), sheet["window"])
        for name, sheet in contents["sheets"].items()
    }
    size = contents["settings"]["image_size"]
    return TopographicNetwork(backbone, sheets, image_size=size).eval()


def read_log(folder: PathLike) -> pd.DataFrame:
    """A run's CSV log, with one row for each step however often it was resumed."""
    logs = local_path(folder) / LOGS
    files = sorted(logs.glob("version_*/metrics.csv"), key=lambda f: int(f.parent.name[8:]))
    if not files:
        raise FileNotFoundError(f"There is no CSV log in {logs}.")
    rows = pd.concat(pd.read_csv(file).dropna() for file in files)  # a kill can cut a row short
    return rows.drop_duplicates("step", keep="last").set_index("step").sort_index()
