"""`<file>.json`, beside an exported file: the labels that its format has no place for.

Arrays meet by label, so frames that came back renumbered would meet the wrong images.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from neurotopo.datasets.files.parsing import reading
from neurotopo.schema.responses import image_coords, is_simulated

_KEY = "neurotopo"
_SCALARS = ("simulated", "serial", "surface", "space")


def sidecar_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def describe(values: xr.DataArray, extra: Mapping[str, Any]) -> dict[str, Any]:
    scalars = {name: values[name].item() for name in _SCALARS if name in values.coords}
    if not is_simulated(values):
        scalars.pop("simulated", None)
    frames = {}
    if "image" in values.dims:
        frames = {"image": values["image"].values.tolist()} | {
            str(name): coord.values.tolist()
            for name, coord in image_coords(values).items()
            if coord.dtype.kind in "biufOUT"
        }
        if frames["image"] == list(range(values.sizes["image"])):
            del frames["image"]
    return {"frames": frames, **scalars, **extra}


def format_sidecar(facts: dict[str, Any], shape: tuple[int, int]) -> str:
    return json.dumps({_KEY: facts | {"shape": shape}})


def read_sidecar(path: Path, shape: tuple[int, int] | None = None) -> dict[str, Any]:
    """Nothing if there is none, or if it is another program's."""
    if not (file := sidecar_of(path)).is_file():
        return {}
    with reading(file):
        content = json.loads(file.read_bytes())
    facts = content.get(_KEY, {}) if isinstance(content, dict) else {}
    if facts and shape and tuple(facts["shape"]) != shape:
        raise ValueError(
            f"{file} describes another file than the {path.name} beside it. Delete it."
        )
    return facts | {"frames": {k: np.array(v) for k, v in facts["frames"].items()}} if facts else {}
