"""A seeded sample of each layer's units, extracted into a store, for layers too large to keep."""

from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

from neurotopo.models.extraction.extractor import Extractor
from neurotopo.store import resumable_store

_IMAGES_PER_CHUNK = 256
_VALUES_PER_BLOCK = 2**26
_UNITS_PER_CHUNK = 16_384


def sample_template(extractor: Extractor, max_units: int | None, seed: int) -> xr.DataArray:
    """(image, unit) labels without values, with at most `max_units` of each layer."""
    shape = len(extractor.images), extractor.n_units
    whole = extractor.labelled(da.empty(shape, chunks=-1, dtype=np.float32))
    rng, kept = np.random.default_rng(seed), []
    for layer in extractor.shapes:
        kept.append(rng.permutation(np.flatnonzero(whole["layer"].values == layer))[:max_units])
    units = np.sort(np.concatenate(kept))
    n_rows = int(np.clip(_VALUES_PER_BLOCK // len(units), 1, _IMAGES_PER_CHUNK))
    values = da.empty((shape[0], len(units)), chunks=(n_rows, _UNITS_PER_CHUNK), dtype=np.float32)
    coords = whole.coords.to_dataset().isel(unit=units).coords
    return xr.DataArray(values, coords, whole.dims, whole.name, whole.attrs)


def extract_sample(extractor: Extractor, template: xr.DataArray, path: Path) -> None:
    """Fill a store like `template`. It resumes by name, so that must identify the inputs."""
    units = template["unit"].values
    with resumable_store(template, path, fingerprint=path.name) as target:
        n_images, n_rows = target.shape[0], target.chunks[0]
        for start in range(0, n_images, n_rows):
            span = start, min(start + n_rows, n_images)
            if not target.is_written(region := (slice(*span), slice(None))):
                target.write(
                    region, np.vstack([rows[:, units] for _, rows in extractor.batches([span])])
                )
