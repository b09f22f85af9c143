"""The Algonauts 2023 challenge's preparation of NSD."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from neurotopo.catalog import catalog_entry
from neurotopo.datasets.files.formats.arrays import read_array
from neurotopo.datasets.files.parsing import reading
from neurotopo.datasets.files.pictures import read_image
from neurotopo.datasets.files.regions import in_regions, name_codes
from neurotopo.datasets.files.surfaces import fsaverage_resolution
from neurotopo.datasets.lazy import chosen_images, lazy_blocks, lazy_pictures
from neurotopo.datasets.nsd.atlases import Wanted, choose_atlas, numbered
from neurotopo.datasets.nsd.copies import BLOCK
from neurotopo.datasets.roots import local_root
from neurotopo.datasets.subjects import Subjects, open_subjects
from neurotopo.fsaverage import hemispheres
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.options import require_choice
from neurotopo.store.digests import short_digest

SPLITS = {"train": "training", "test": "test"}
N_SUBJECTS = 8


def open_algonauts(
    subject: Subjects,
    *,
    root: PathLike | None = None,
    hemi: str | None = None,
    roi: Wanted = None,
    atlas: str | None = None,
    split: str = "train",
    test_root: PathLike | None = None,
) -> xr.DataArray:
    """Algonauts 2023 as lazy (voxel, image) responses, labelled as `open_nsd` labels them.

    The values come z-scored and averaged. `split` is "train" or "test"; the test responses, which
    were released later, may lie under `test_root`, and carry their `noise_ceiling`. The root
    defaults to `ALGONAUTS_ROOT`, or the catalog's. Other options are as for `open_nsd`.
    """
    require_choice("split", split, SPLITS)
    roots = [local_root("algonauts", root), *([local_path(test_root)] if test_root else [])]
    layout, nsd_atlases = catalog_entry("algonauts").layout, catalog_entry("nsd").layout["atlases"]
    known = {name: nsd_atlases[name] for name in layout["atlases"]}
    chosen, wanted, is_restricted = choose_atlas(atlas, roi, known)
    require_choice("atlas", chosen, known)
    names = known[str(chosen)]

    def open_hemisphere(number: int, side: str, images: np.ndarray) -> xr.DataArray:
        def find(key: str, **fields: object) -> Path:
            relative = layout[key].format(subject=number, hemi=side, split=SPLITS[split], **fields)
            return _find(roots, relative)

        in_mask = read_array(find("mask", atlas="all-vertices")) != 0
        vertex, label_file = np.flatnonzero(in_mask), find("mask", atlas=chosen)
        regions = name_codes(read_array(label_file)[vertex], numbered(names), label_file)
        coords = {
            "voxel": vertex + len(in_mask) * (side == "rh"),
            "hemi": ("voxel", np.full(len(vertex), side)),
            "vertex": ("voxel", vertex),
            "roi": ("voxel", regions),
            "image": images,
        }
        values = _lazy_columns(find("responses"), (len(images), len(vertex)))
        responses = xr.DataArray(values, coords, ("voxel", "image"), "betas")
        if surface := fsaverage_resolution(len(in_mask)):
            responses.coords["surface"] = surface
        if split == "test":
            responses.coords["noise_ceiling"] = ("voxel", read_array(find("ceiling")).ravel())
        if not is_restricted:
            return responses
        return responses[regions != "" if wanted is None else in_regions(regions, wanted, names)]

    def open_one(number: int) -> xr.DataArray:
        images = np.array(list(_image_files(roots, number, split)))
        sides = [open_hemisphere(number, side, images) for side in hemispheres(hemi)]
        responses = xr.concat(sides, "voxel", coords="minimal", compat="override")
        if not len(responses):
            raise ValueError(f"Subject {number} has no vertex in roi={roi!r}.")
        return responses.assign_attrs(made_by="open_algonauts", split=split)

    return open_subjects(subject, N_SUBJECTS, open_one)


def algonauts_pictures(images: ArrayLike | None, root: PathLike | None) -> xr.DataArray:
    files = _all_image_files(local_root("algonauts", root))
    labels = chosen_images(images, np.array(sorted(files)))
    paths = [files[label] for label in labels]
    stamps = [path.stat().st_mtime_ns for path in paths]
    pictures = lazy_pictures(_read_pictures, np.array(paths, str), labels, stamps)
    return pictures.assign_attrs(source_files=short_digest(stamps))


def _read_pictures(paths: np.ndarray) -> np.ndarray:
    return np.stack([np.asarray(read_image(path)) for path in paths])


def _all_image_files(folder: Path) -> dict[int, Path]:
    pattern = catalog_entry("algonauts").layout["images"]
    files: dict[int, Path] = {}
    for subject in range(1, N_SUBJECTS + 1):
        for split, long_name in SPLITS.items():
            if (folder / pattern.format(subject=subject, split=long_name)).exists():
                files = _image_files([folder], subject, split) | files
    if not files:
        raise FileNotFoundError(
            f"{folder} has no folder like {pattern.format(subject=1, split='training')}."
        )
    return files


def _image_files(roots: Sequence[Path], subject: int, split: str) -> dict[int, Path]:
    """Each nsdId's file, in the order of the rows. Names are like train-0001_nsd-00013.png."""
    relative = (
        catalog_entry("algonauts").layout["images"].format(subject=subject, split=SPLITS[split])
    )
    folder = _find(roots, relative)
    matches = (
        re.fullmatch(rf"{split}-(\d+)_nsd-(\d+)\.png", path.name) for path in folder.iterdir()
    )
    rows = sorted((int(match[1]), int(match[2]), folder / match[0]) for match in matches if match)
    numbers = [row for row, _, _ in rows]
    if not rows or numbers != list(range(1, len(rows) + 1)):
        odd = next((k for k, row in enumerate(numbers, start=1) if row != k), 1)
        raise FileNotFoundError(
            f"The image names in {folder} say which image each row is, but number {odd} is "
            "missing or repeated."
        )
    return {image: path for _, image, path in rows}


def _find(roots: Sequence[Path], relative: str) -> Path:
    for root in roots:
        if (root / relative).exists():
            return root / relative
    hint = (
        " If the test data were unpacked elsewhere, give test_root=." if "test_" in relative else ""
    )
    raise FileNotFoundError(f"{roots[0] / relative} is missing.{hint}")


def _lazy_columns(path: Path, shape: tuple[int, int]) -> da.Array:
    """(vertex, image), of a file that holds `shape`, which is (image, vertex)."""
    with reading(path):
        found = np.load(path, mmap_mode="r", allow_pickle=False).shape
    if found != shape:
        raise ValueError(f"{path} should be {shape} (image files, mask vertices), but is {found}.")
    version = path.parts[-4:], path.stat().st_size, path.stat().st_mtime_ns  # from the subject on
    read = partial(_read_columns, path)
    return lazy_blocks(read, np.arange(shape[1]), BLOCK, shape[:1], np.float32, version)


def _read_columns(path: Path, columns: np.ndarray) -> np.ndarray:
    return np.array(np.load(path, mmap_mode="r")[:, columns[0] : columns[-1] + 1], np.float32).T
