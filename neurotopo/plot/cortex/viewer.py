"""pycortex's WebGL viewer, exported as a folder."""

import gzip
import json
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata, resources
from pathlib import Path
from typing import Any

import xarray as xr

from neurotopo.fsaverage import HEMISPHERES, Template
from neurotopo.plot.cortex.layers import View
from neurotopo.plot.cortex.subject import drawing_template, pycortex_workspace, run_pycortex
from neurotopo.runtime.extras import require_extra
from neurotopo.runtime.paths import PathLike, cache_folder, local_path
from neurotopo.schema.mappings import Side
from neurotopo.store.atomic import drafted
from neurotopo.store.digests import digest, files_digest

_MARK = "neurotopo-viewer.json"
_MESH_FILES = ("neurotopo_fsaverage*", "data/*")


def export_viewer(
    data: xr.Dataset | xr.DataArray | Mapping[str, xr.Dataset | xr.DataArray],
    path: PathLike,
    *,
    maps: Mapping[str, Any] | None = None,
    side: Side | None = None,
    title: str = "",
    geometry: PathLike | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a folder with an interactive brain; show it with `neurotopo view FOLDER`.

    A mapping gets a layer each for its partners' region and y, where it has them, and for r. An
    array on `voxel` gets one layer. `maps` adds more by name: arrays on `voxel`, or on `pair`. The
    `r` of `score` shares the fitted r's scale. `side` and `geometry` are as for `plot_flatmap`.

    `data` may be a dict of several to choose from. `maps` then has a dict for each of their names.
    """
    maps = maps or {}
    if isinstance(data, xr.Dataset | xr.DataArray):
        views = [View("", data, maps, side)]
    elif not isinstance(data, Mapping) or not data or maps.keys() - data.keys():
        raise TypeError(
            "data must be a mapping, a map or a dict of them. With a dict, maps is "
            "{a name in data: {a layer's name: its values}}."
        )
    else:
        views = [View(str(name), own, maps.get(str(name), {}), side) for name, own in data.items()]
    return write_viewer(views, path, title=title, geometry=geometry, overwrite=overwrite)


def write_viewer(
    views: Iterable[View],
    path: PathLike,
    *,
    title: str,
    geometry: PathLike | None = None,
    back: str | None = None,
    overwrite: bool = False,
) -> Path:
    """The views are read one at a time, and share the first one's meshes."""
    path = local_path(path)
    is_taken = path.exists() and (path.is_file() or any(path.iterdir()))
    if is_taken and not (overwrite and (path / _MARK).exists()):
        way_out = " or give overwrite=True" if (path / _MARK).exists() else ""
        raise FileExistsError(f"{path} exists. Choose another folder{way_out}.")
    require_extra("viewer", "cortex", purpose="The viewer")
    with drafted(path, replace_folder=overwrite) as draft:
        (draft / "views").mkdir(parents=True)
        names: list[str] = []
        for view in views:
            layers = view.layers()
            if not names:
                template = drawing_template(next(iter(layers.values())).points, geometry)
            content = json.dumps(view.described(layers, template)).encode()
            (draft / f"views/{len(names)}.bin").write_bytes(gzip.compress(content, 3, mtime=0))
            names.append(view.name)
        _copy_brain(template, draft)
        meshes = [file for pattern in _MESH_FILES for file in draft.glob(pattern)]
        sizes = {file.relative_to(draft).as_posix(): file.stat().st_size for file in meshes}
        description = {"title": title, "views": names, "back": back, "files": sizes}
        page = draft / "index.html"
        page.write_text(_finished(page.read_text("utf-8"), description), "utf-8")
        (draft / _MARK).write_text(json.dumps(description))
    return path


def _copy_brain(template: Template, folder: Path) -> None:
    """pycortex's page and meshes hold none of the data, so they are made once."""
    meshes = sorted(path for path in template.folder.iterdir() if path.is_file())
    key = digest([metadata.version("pycortex"), files_digest(meshes, template.folder)])
    cached = cache_folder() / "viewers" / key[:16]
    if cached.exists():
        shutil.copytree(cached, folder, dirs_exist_ok=True)
        return
    with pycortex_workspace(template, purpose="The viewer", for_webgl=True) as workspace:
        count = sum(template.n_vertices(hemi) for hemi in HEMISPHERES)
        run_pycortex(workspace, "static_viewer", n_vertices=count)
        shutil.copytree(workspace / "viewer", folder, dirs_exist_ok=True)
        with suppress(OSError), drafted(cached) as draft:  # a home may be read-only
            shutil.copytree(workspace / "viewer", draft)


def _finished(page: str, description: dict[str, Any]) -> str:
    # The page would otherwise keep dialling a Leap Motion controller on a local port.
    page, n_calls = re.subn(r"(?m)^(\s*(?:var \w+ = )?)Leap\.loop\(", r"\1(function () {})(", page)
    if n_calls != 1:
        raise RuntimeError("This pycortex's page is not as expected. Install pycortex 1.4.0.")
    own = resources.files(__package__)
    panel, script = ((own / f"viewer_panel.{kind}").read_text("utf-8") for kind in ("html", "js"))
    as_script = json.dumps(description).replace("<", "\\u003c")
    # pycortex's scripts do not parse in a browser's default encoding.
    page = page.replace("<!DOCTYPE html>", "", 1)
    start = f"<script>({script})({as_script})</script>"
    return f'<!DOCTYPE html><meta charset="utf-8">{page}{panel}{start}'
