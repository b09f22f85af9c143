"""pycortex's WebGL viewer, exported as a folder."""

import json
import re
import shutil
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr

from neurotopo.fsaverage import HEMISPHERES, Template
from neurotopo.plot.colouring import Coloring, color_points, default_colors
from neurotopo.plot.cortex.subject import (
    drawing_template,
    point_at_vertices,
    pycortex_workspace,
    run_pycortex,
)
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.mappings import Side, is_mapping, surface_side
from neurotopo.schema.responses import is_simulated
from neurotopo.store.atomic import drafted

_MARK = "neurotopo-viewer.json"


def export_viewer(
    data: xr.Dataset | xr.DataArray,
    path: PathLike,
    *,
    maps: Mapping[str, xr.DataArray] | None = None,
    side: Side | None = None,
    title: str = "",
    geometry: PathLike | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a folder with an interactive brain; show it with `neurotopo view FOLDER`.

    A mapping gets a layer each for its partners' region and y, where it has them, and for r. An
    array on `voxel` gets one layer. `maps` adds more by name: arrays on `voxel`, or on `pair`.
    `side` and `geometry` are as for `plot_flatmap`.
    """
    path = local_path(path)
    is_taken = path.exists() and (path.is_file() or any(path.iterdir()))
    if is_taken and not (overwrite and (path / _MARK).exists()):
        way_out = " or give overwrite=True" if (path / _MARK).exists() else ""
        raise FileExistsError(f"{path} exists. Choose another folder{way_out}.")
    layers = _layers(data, side or surface_side(data), maps or {})
    template = drawing_template(layers[0][1].points, geometry)
    description = {
        "title": title,
        "simulated": is_simulated(data, *(maps or {}).values()),
        "layers": [_legend(f"layer{k}", *layer) for k, layer in enumerate(layers)],
    }
    with pycortex_workspace(template, purpose="The viewer", for_webgl=True) as workspace:
        # pycortex pastes layer names into its page unescaped, so it only sees names of ours.
        ids = [f"layer{k}" for k in range(len(layers))]
        for name, (_, coloring) in zip(ids, layers, strict=True):
            np.save(workspace / f"{name}.npy", _vertex_colors(coloring, template))
        run_pycortex(workspace, "static_viewer", layers=ids)
        page = workspace / "viewer" / "index.html"
        page.write_text(_finished(page.read_text("utf-8"), description), "utf-8")
        (page.parent / _MARK).write_text(json.dumps(description))
        with drafted(path, replace_folder=overwrite) as draft:
            shutil.copytree(page.parent, draft)
    return path


def _layers(
    data: xr.Dataset | xr.DataArray, side: Side, maps: Mapping[str, xr.DataArray]
) -> list[tuple[str, Coloring]]:
    colors = default_colors(data, side) if is_mapping(data) else [None]
    colorings = [color_points(data, side, color, True) for color in colors]
    layers = [(coloring.title or "Values", coloring) for coloring in colorings]
    for name, values in maps.items():
        stands_alone = "vertex" in values.coords or not is_mapping(data)
        shown, color = (values, None) if stands_alone else (data, values)
        layers.append((str(name), color_points(shown, side, color, False)))
    return layers


def _vertex_colors(coloring: Coloring, template: Template) -> np.ndarray:
    points = np.concatenate([point_at_vertices(coloring.points, template, h) for h in HEMISPHERES])
    return (np.vstack([coloring.rgba, np.zeros(4)])[points] * 255).round().astype(np.uint8)


def _legend(identifier: str, name: str, coloring: Coloring) -> dict[str, Any]:
    legend: dict[str, Any] = {"id": identifier, "name": name, "opaqueAt": coloring.opaque_at}
    if isinstance(coloring.key, dict):
        return legend | {"categories": list(coloring.key.items())}
    ramp = [mpl.colors.to_hex(color) for color in coloring.key.cmap(np.linspace(0, 1, 16))]
    return legend | {"ramp": ramp, "limits": [f"{limit:.3g}" for limit in coloring.key.get_clim()]}


def _finished(page: str, description: dict[str, Any]) -> str:
    # The page would otherwise keep dialling a Leap Motion controller on a local port.
    page, n_calls = re.subn(r"(?m)^(\s*(?:var \w+ = )?)Leap\.loop\(", r"\1(function () {})(", page)
    if n_calls != 1:
        raise RuntimeError("This pycortex's page is not as expected. Install pycortex 1.4.")
    panel = resources.files(__package__).joinpath("viewer_panel.html").read_text("utf-8")
    as_script = json.dumps(description).replace("<", "\\u003c")
    # pycortex declares no encoding, and its scripts do not parse in a browser's default one.
    page = page.replace("<!DOCTYPE html>", "", 1)
    return '<!DOCTYPE html><meta charset="utf-8">' + page + panel.replace("DESCRIPTION", as_script)
