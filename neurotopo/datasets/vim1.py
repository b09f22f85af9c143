"""Kay et al.'s vim-1, from CRCNS's files or from Neuromatch's extract of subject 1."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from neurotopo.catalog import catalog_entry
from neurotopo.datasets.files.formats.arrays import read_array
from neurotopo.datasets.files.regions import in_regions, name_codes
from neurotopo.datasets.lazy import as_pictures, chosen_images
from neurotopo.datasets.roots import local_root
from neurotopo.runtime.paths import PathLike
from neurotopo.schema.options import examples, require_choice

SPLITS = ("train", "validation")


def open_vim1(
    subject: int = 1,
    *,
    root: PathLike | None = None,
    roi: str | Sequence[str] | None = None,
    split: str = "all",
) -> xr.DataArray:
    """vim-1 as (voxel, image) responses, which come z-scored and averaged over repeats.

    `image` counts from 0 through the training images (1,750) and on through the validation images
    (120); `split` is "train", "validation" or "all". Voxels with a missing value in either split
    are dropped and listed in the attribute `dropped_voxels`, so the values are read at once.

    `root` is the folder with EstimatedResponses.mat or kay_images.npz, or that file; by default
    `VIM1_ROOT`, or the catalog's. `roi` is among V1, V2, V3, V3A, V3B, V4 and LatOcc.
    """
    layout, path = catalog_entry("vim1").layout, _data_file(root, "responses")
    subjects = (1,) if path.suffix == ".npz" else (1, 2)
    if subject not in subjects:
        raise ValueError(f"{path.name} holds subject {examples(subjects)}, but got {subject!r}.")
    require_choice("split", split, (*SPLITS, "all"))
    if path.suffix == ".npz":
        parts = [read_array(path, key).T for key in ("responses", "responses_test")]
        codes, names = (
            read_array(path, "roi"),
            read_array(path, "roi_names").astype(str)[1:].tolist(),
        )
    else:
        parts = [read_array(path, f"data{key}S{subject}") for key in ("Trn", "Val")]
        codes, names = read_array(path, f"roiS{subject}").ravel(), layout["regions"]
    if any(part.ndim != 2 or len(part) != len(codes) for part in parts):
        raise ValueError(
            f"{path} labels {len(codes):,} voxels, but its responses are (voxel, image) "
            f"{parts[0].shape} and {parts[1].shape}."
        )

    regions = name_codes(codes, dict(enumerate(names, start=1)), path)
    splits = np.repeat(SPLITS, [part.shape[1] for part in parts])
    coords = {
        "voxel": np.arange(len(codes)),
        "roi": ("voxel", regions),
        "image": np.arange(len(splits)),
        "split": ("image", splits),
        "n_repeats": ("image", [layout["repeats"][name] for name in splits]),
        "subject": subject,
    }
    responses = xr.DataArray(
        np.hstack(parts, dtype=np.float32), coords, ("voxel", "image"), "responses"
    )
    if roi is not None:
        responses = responses[in_regions(regions, roi, names)]
    is_complete = np.isfinite(responses.values).all(axis=1)
    responses.attrs = {
        "made_by": "open_vim1",
        "file": path.name,
        "dropped_voxels": responses["voxel"].values[~is_complete].tolist(),
    }
    return responses[is_complete, (splits == split) | (split == "all")]


def vim1_pictures(
    images: ArrayLike | None, root: PathLike | None, full_resolution: bool = False
) -> xr.DataArray:
    pixels = _pixels(root, full_resolution)
    labels = chosen_images(images, np.arange(len(pixels)))
    return as_pictures(pixels[labels], labels)


def _pixels(root: PathLike | None, full_resolution: bool) -> np.ndarray:
    """(image, height, width) uint8. The files' own range, over all images, becomes 0 to 255."""
    if full_resolution:
        folder = local_root("vim1", root)
        folder = folder if folder.is_dir() else folder.parent
        parts: list[np.ndarray] = []
        for pattern in catalog_entry("vim1").layout["full_resolution"].values():
            if not (files := sorted(folder.glob(pattern))):
                raise FileNotFoundError(f"{folder / pattern} is missing.")
            parts += map(read_array, files)
        # A missing file would shift the label of every later image.
        if (found := sum(map(len, parts))) != (expected := len(_pixels(root, False))):
            raise FileNotFoundError(f"The full-resolution files hold {found} of {expected} images.")
    else:
        path = _data_file(root, "stimuli")
        keys = ("stimuli", "stimuli_test") if path.suffix == ".npz" else ("stimTrn", "stimVal")
        parts = [read_array(path, key) for key in keys]
    if all(part.dtype == np.uint8 for part in parts):
        return np.concatenate(parts)
    low, high = float(min(part.min() for part in parts)), float(max(part.max() for part in parts))
    return np.concatenate(
        [np.rint((p - low) * (255 / (high - low))).astype(np.uint8) for p in parts]
    )


def _data_file(root: PathLike | None, kind: str) -> Path:
    place, layout = local_root("vim1", root), catalog_entry("vim1").layout
    if place.suffix == ".npz":
        return place
    folder = place if place.is_dir() else place.parent
    for name in (layout[kind], layout["extract"]):
        if (folder / name).exists():
            return folder / name
    raise FileNotFoundError(f"{folder} has neither {layout[kind]} nor {layout['extract']}.")
