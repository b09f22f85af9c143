"""The seal: the root attribute, written last, that marks a store as finished and whole."""

import itertools
import json
import math
import uuid
import zipfile
import zlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from neurotopo.store.atomic import UNFINISHED, StoreError

FORMAT_VERSION = 2
_VERSION = version("neurotopo")
KEY = "neurotopo"
# xarray copies KEY into whatever it writes from an opened store, but hides names that start so.
_ORIGINAL = "_nc_neurotopo"
DRAFT = {KEY: {"format_version": FORMAT_VERSION}}


def read_seal(path: Path) -> dict[str, Any] | None:
    """None if neurotopo did not write this."""
    if not path.exists():
        raise FileNotFoundError(f"There is no store at {path}.")
    try:
        attrs = json.loads(_root_metadata(path))["attributes"]
    except (FileNotFoundError, KeyError, ValueError, zipfile.BadZipFile, zlib.error):
        return None
    found = attrs.get(KEY)
    if path.parent.name.endswith(UNFINISHED) or found == DRAFT[KEY]:
        raise StoreError(f"{path} is unfinished. Write it again.")
    return (
        found if is_seal(found) and (_ORIGINAL in attrs or found["format_version"] == 1) else None
    )


def _root_metadata(path: Path) -> bytes:
    if path.is_dir():
        return (path / "zarr.json").read_bytes()
    with zipfile.ZipFile(path) as archive:
        return archive.read("zarr.json")


def is_seal(value: Any) -> bool:
    return isinstance(value, dict) and "format_version" in value


def is_store(path: Path) -> bool:
    """Whether neurotopo finished a store here."""
    try:
        return read_seal(path) is not None
    except (StoreError, FileNotFoundError):
        return False


def write_seal(folder: Path, contents: dict[str, Any]) -> None:
    """Mark a store as finished, provided that every chunk is there."""
    group = zarr.open_group(folder, mode="r+")
    sizes = {}
    for name, array in group.arrays():
        n_chunks, sizes[name] = _chunk_inventory(folder / name)
        if n_chunks != math.prod(array.cdata_shape):
            raise StoreError(
                f"Only {n_chunks:,} of the {math.prod(array.cdata_shape):,} chunks of '{name}' "
                f"reached {folder.parent}. On a cluster, every worker must see that folder."
            )
    group.update_attributes(seal_attributes(contents, sizes))


def seal_attributes(contents: dict[str, Any], sizes: dict[str, int]) -> dict[str, Any]:
    origin = {**DRAFT[KEY], "written_by": _VERSION, "id": uuid.uuid4().hex}
    return {KEY: origin | contents | {"bytes": sizes}, _ORIGINAL: True}


def check_complete(path: Path) -> dict[str, Any] | None:
    """`read_seal`, for a store that this release can read whole."""
    if (seal := read_seal(path)) is None:
        return None
    if seal["format_version"] > FORMAT_VERSION:
        raise StoreError(
            f"{path} has format version {seal['format_version']}, but this neurotopo reads up to "
            f"{FORMAT_VERSION}. Upgrade to neurotopo {seal['written_by']} or later."
        )
    for name, n_bytes in seal["bytes"].items():
        if not (path / name / "zarr.json").exists() or _chunk_inventory(path / name)[1] != n_bytes:
            raise StoreError(
                f"{path} is incomplete: files of '{name}' are missing or truncated, as after an "
                "interrupted copy. Copy or write it again."
            )
    return seal


def has_chunks(folder: Path, key: tuple, shape: tuple[int, ...], chunks: tuple[int, ...]) -> bool:
    """Whether an array has the files of all the chunks that these slices or integers touch."""
    touched = [
        np.unique(np.arange(size)[part] // chunk).astype(str)
        for part, size, chunk in zip(key, shape, chunks, strict=True)
    ]
    return all(folder.joinpath("c", *index).exists() for index in itertools.product(*touched))


def _chunk_inventory(array_folder: Path) -> tuple[int, int]:
    """The number of an array's chunk files, and their total size."""
    top = array_folder / "c"
    files = [top] if top.is_file() else top.rglob("[0-9]*")
    sizes = [f.stat().st_size for f in files if (f == top or f.name.isdigit()) and f.is_file()]
    return len(sizes), sum(sizes)
