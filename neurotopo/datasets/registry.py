"""The published datasets. An entry here gives one its `open_stimuli` and its kind of study data."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import xarray as xr
from numpy.typing import ArrayLike

from neurotopo.datasets.algonauts import algonauts_pictures, open_algonauts
from neurotopo.datasets.nsd.responses import open_nsd, raw_bytes
from neurotopo.datasets.nsd.stimuli import nsd_pictures
from neurotopo.datasets.vim1 import open_vim1, vim1_pictures
from neurotopo.runtime.paths import PathLike
from neurotopo.schema.options import require_choice


@dataclass(frozen=True)
class Dataset:
    """Its name is also that of its entry in the catalog, which says where it lies."""

    open_responses: Callable[..., xr.DataArray]  # (subject, *, root, **options)
    open_pictures: Callable[..., xr.DataArray]  # (images, root)
    options: tuple[str, ...]  # those of `open_responses` that a study file may give
    bytes_read: Callable[[xr.DataArray], float] = lambda responses: responses.nbytes


DATASETS = {
    "nsd": Dataset(
        open_nsd,
        nsd_pictures,
        ("hemi", "roi", "atlas", "sessions", "min_repeats", "min_ceiling", "betas"),
        raw_bytes,
    ),
    "algonauts": Dataset(open_algonauts, algonauts_pictures, ("hemi", "roi", "atlas")),
    "vim1": Dataset(open_vim1, vim1_pictures, ("roi", "split")),
}


def open_stimuli(
    dataset: str,
    *,
    images: ArrayLike | None = None,
    root: PathLike | None = None,
    full_resolution: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> xr.DataArray:
    """Lazy uint8 pictures, (image, height, width, rgb); vim-1's are grey and have no `rgb`.

    `dataset` is "nsd", "algonauts" or "vim1". Give `images=responses.image` to get just those, in
    that order: it reads far less than selecting afterwards. `full_resolution` gives vim-1's
    500-pixel versions instead of the 128-pixel ones.
    """
    require_choice("dataset", dataset, DATASETS)
    reader = DATASETS[dataset].open_pictures
    given = {"full_resolution": full_resolution, "storage_options": storage_options}
    options = {key: given[key] for key in inspect.signature(reader).parameters if key in given}
    return reader(images, root, **options).assign_attrs(dataset=dataset)
