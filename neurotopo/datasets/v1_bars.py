"""One public fMRI run of V1 under a moving bar, with the film that was shown."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.catalog import catalog_entry
from neurotopo.datasets.roots import local_root, own_copy
from neurotopo.runtime.paths import PathLike, cache_folder
from neurotopo.store.downloads import download, has_checksum

_NAME = "v1_bars"


def open_v1_bars(
    root: PathLike | None = None, *, progress: bool = True
) -> tuple[xr.DataArray, xr.DataArray]:
    """V1's responses to a moving bar (Szinte et al. 2024), and the pictures of the bar.

    The files are downloaded once, unless `root`, `V1_BARS_ROOT` or your catalog names a copy.

    Returns
    -------
    brain
        (voxel, image): 2,365 voxels over 150 frames, which are `brain.t_r` seconds apart. Each
        voxel has its receptive field's `field_x`, `field_y` and `field_sd` in degrees, and the
        `field_r2` of that fit. The fields were fitted to this same run. There are no positions on
        the cortex.
    pictures
        (image, height, width) uint8, for `extract`. The bar is white on black, and `field_x` and
        `field_y` give each pixel's place.
    """
    entry = catalog_entry(_NAME)
    folder = None if own_copy(_NAME, root) is None else local_root(_NAME, root)
    files = {
        part: _file(folder, str(entry.address), **own, progress=progress)
        for part, own in entry.layout["files"].items()
    }
    bold = pd.read_table(files["responses"], index_col="time")
    fields = pd.read_table(files["fields"], index_col="source").loc[bold.columns.astype(int)]
    frames = {"image": np.arange(len(bold)), "serial": True}
    on_voxels = {f"field_{name}": ("voxel", fields[name].values) for name in ("x", "y", "sd", "r2")}
    coords = {"voxel": fields.index.values, "roi": ("voxel", ["V1"] * len(fields)), **on_voxels}
    attrs = {"dataset": _NAME, "t_r": entry.layout["t_r"]}
    values = bold.to_numpy(np.float32).T
    brain = xr.DataArray(values, coords | frames, ("voxel", "image"), "responses", attrs)

    with np.load(files["pictures"]) as archive:
        bars = archive["arr_0"].clip(0, 1).transpose(0, 2, 1)
    grid = pd.read_table(files["grid"])
    places = {"field_x": ("width", grid["x"].unique()), "field_y": ("height", grid["y"].unique())}
    pixels = (255 * bars).round().astype(np.uint8)
    return brain, xr.DataArray(pixels, frames | places, ("image", "height", "width"), attrs=attrs)


def _file(folder: Path | None, origin: str, name: str, checksum: str, *, progress: bool) -> Path:
    if folder is None:
        remedy = "Fetch the dataset's files by hand, and give their folder as root."
        path = cache_folder() / _NAME / name
        return download(f"{origin}/{name}", path, checksum, remedy=remedy, progress=progress)
    if not has_checksum(path := folder / name, checksum):
        raise ValueError(f"{path} is not the published file. Fetch it again from {origin}.")
    return path
