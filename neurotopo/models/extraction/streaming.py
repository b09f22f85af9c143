"""Extraction into a store: in bounded memory, resumable, and reused only for the same inputs."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from neurotopo.models.extraction.extractor import (
    Extractor,
    Model,
    description,
)
from neurotopo.models.extraction.image_sources import images_digest
from neurotopo.models.networks.weights import state_digest
from neurotopo.models.sheets.sheet import sheets_digest
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.runtime.progress import progress_bar
from neurotopo.store import is_store, load, resumable_store
from neurotopo.store.atomic import StoreError
from neurotopo.store.digests import digest
from neurotopo.store.write import check_vacant

_MAX_BLOCK_IMAGES = 128
_BLOCK_VALUES = 2**26  # held in memory before a write
_CHUNK_VALUES = 2**22
_DEVICE_TOLERANCE = 1e-2  # of a response's length; a store may have been made with TF32


def extract_to_store(
    model: Model,
    images: Any,
    path: PathLike,
    *,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> xr.DataArray:
    """Do `nt.extract`, with any of its options, into a Zarr store; return that, opened lazily.

    An interrupted call carries on when it is repeated. A finished store is returned as it is if the
    weights, layers, preprocessing and images' contents are the same; otherwise it is an error, or
    with `overwrite=True` it is replaced. It may run as a dask task, and submits none itself.
    """
    path = local_path(path)
    check_vacant(path, overwrite=True)
    extractor = Extractor(model, images, progress=progress, **options)
    fingerprint = _fingerprint(extractor, progress)
    # With `overwrite`, a damaged store is made again, so all of it must be read to know.
    with suppress(*[StoreError] * overwrite):
        if is_store(path):
            stored = load(path)
            if not (changed := _changes(stored, fingerprint, extractor)):
                if overwrite:
                    stored.data.max().compute(scheduler="synchronous")
                return stored.assign_coords(extractor.images.coords)
            if not overwrite:
                raise FileExistsError(
                    f"{path} was made with other {' and '.join(changed)}. Choose another path, or "
                    "replace it with overwrite=True (--overwrite)."
                )
    template = template_of(extractor).assign_attrs(fingerprint=fingerprint)
    fill_store(extractor, template, path, str(fingerprint), overwrite=overwrite, progress=progress)
    return load(path).assign_coords(extractor.images.coords)


def template_of(extractor: Extractor) -> xr.DataArray:
    """Labels without values. The blocks depend on the units alone, and not on the batch size."""
    n_rows = int(np.clip(_BLOCK_VALUES // extractor.n_units, 1, _MAX_BLOCK_IMAGES))
    shape, chunks = (len(extractor.images), extractor.n_units), (n_rows, _CHUNK_VALUES // n_rows)
    return extractor.labelled(da.empty(shape, chunks=chunks, dtype=np.float32))


def fill_store(
    extractor: Extractor,
    template: xr.DataArray,
    path: PathLike,
    fingerprint: str,
    *,
    overwrite: bool = False,
    progress: bool = False,
) -> None:
    """Carries on from the blocks that an interrupted call with the same `fingerprint` left."""
    n_images, n_rows = len(template), template.data.chunksize[0]
    spans = [(start, min(start + n_rows, n_images)) for start in range(0, n_images, n_rows)]
    missing = []
    with (
        resumable_store(template, path, fingerprint=fingerprint, overwrite=overwrite) as target,
        progress_bar("Extracting", n_images, unit="image", show=progress) as bar,
    ):
        for first, last in spans:
            is_written = target.is_written(np.s_[first:last, :])
            if is_written and _still_gives(extractor, first, target.read(np.s_[first, :])):
                bar.update(last - first)
            else:
                missing.append((first, last))
        with ThreadPoolExecutor(1) as writer:
            writing: Future = writer.submit(lambda: None)
            for start, responses in extractor.batches(missing):
                first, last = spans[start // n_rows]
                if start == first:
                    block = np.empty((last - first, extractor.n_units), np.float32)
                block[start - first : start - first + len(responses)] = responses
                if start + len(responses) == last:
                    writing.result()  # so that a slow disk holds the network up, and not memory
                    writing = writer.submit(target.write, np.s_[first:last, :], block)
                bar.update(len(responses))
            writing.result()


def _fingerprint(extractor: Extractor, progress: bool) -> dict[str, str]:
    # A function's name says little, so the transform is also known by what it does to a pattern.
    pattern = b""
    if extractor.transform is not False:
        pattern = extractor.prepare(extractor.pattern()).double().numpy(force=True).tobytes()
    sample = {} if extractor.sample is None else {"units": digest([extractor.sample])}
    return sample | {
        "architecture": digest([f"{extractor.name} {description(extractor.module)}"]),
        "weights": state_digest(extractor.module),
        "layers": str(extractor.steps),
        "positions": sheets_digest(extractor.sheets),
        "preprocessing": digest([description(extractor.transform), pattern]),
        "images": images_digest(extractor.images, progress=progress),
    }


def _changes(stored: Any, fingerprint: dict[str, str], extractor: Extractor) -> list[str]:
    earlier = stored.attrs.get("fingerprint")
    shape = (len(extractor.images), extractor.n_units)
    if not isinstance(stored, xr.DataArray) or not isinstance(earlier, dict):
        return ["contents"]
    if changed := [n for n in fingerprint | earlier if earlier.get(n) != fingerprint.get(n)]:
        return changed
    if "category" in stored.coords and not stored["category"].variable.equals(
        extractor.images.coords.variables.get("category")
    ):
        return ["categories"]
    # Attributes survive selection and arithmetic, so they may lie on a store saved afterwards.
    is_same = stored.shape == shape and _still_gives(
        extractor, 0, stored.data[0].compute(scheduler="synchronous")
    )
    return [] if is_same else ["code, as its values differ"]


def _still_gives(extractor: Extractor, index: int, stored: np.ndarray) -> bool:
    """No hash sees a change in a model's code, but showing it an image again does."""
    fresh = extractor.respond(extractor.input_at(index)[None])[0]
    return bool(np.linalg.norm(fresh - stored) <= _DEVICE_TOLERANCE * np.linalg.norm(stored))
