"""Ingested copies. Their names say which files they came from, so a stale one is never found."""

from pathlib import Path

import numpy as np
import xarray as xr

from neurotopo.datasets.nsd.selection import Part
from neurotopo.runtime.paths import cache_folder
from neurotopo.store import StoreError, load
from neurotopo.store.digests import short_digest
from neurotopo.store.seal import is_store

BLOCK = 2048  # points in a chunk, which holds all their images


def copy_path(part: Part) -> Path:
    keys = part.settings_key(), part.contents_key(), short_digest(part.indices.tobytes())
    return cache_folder() / "nsd" / f"{part.name}.{'.'.join(keys)}.zarr"


def find_copy(part: Part) -> tuple[Path, xr.DataArray] | None:
    """A whole, current (image, point) copy that has all the part's points, cut to them."""
    for path in _copies(part, part.contents_key()):
        try:
            stored = load(path)
        except StoreError:
            continue
        if is_store(path) and np.isin(part.indices, stored["point"].values).all():
            is_exact = stored.sizes["point"] == len(part.indices)
            return path, stored if is_exact else stored.sel(point=part.indices)
    return None


def stale_copies(part: Part) -> set[Path]:
    """Copies of the same files, made before those changed."""
    return set(_copies(part, "*")) - set(_copies(part, part.contents_key()))


def _copies(part: Part, contents_key: str) -> list[Path]:
    pattern = f"{part.name}.{part.settings_key()}.{contents_key}.*.zarr"
    return sorted((cache_folder() / "nsd").glob(pattern))
