"""Small stores as one zip file each. A study has thousands, and clusters ration files."""

import json
import zipfile
import zlib
from pathlib import Path

import xarray as xr
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from neurotopo.store.atomic import DamagedStoreError, drafted
from neurotopo.store.format import contents_of, lay_out
from neurotopo.store.seal import seal_attributes


def save_packed(obj: xr.DataArray | xr.Dataset, path: Path) -> None:
    """The same files as in a folder, so that `zarr.storage.ZipStore` opens it too."""
    buffers: dict = {}
    lay_out(obj, MemoryStore(buffers))
    files = {name: buffer.to_bytes() for name, buffer in buffers.items()}
    root = json.loads(files["zarr.json"])
    root["attributes"] |= seal_attributes(contents_of(obj), {})
    files["zarr.json"] = json.dumps(root).encode()
    with (
        drafted(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, content in files.items():
            archive.writestr(name, content)


def unpacked(path: Path) -> MemoryStore:
    as_buffer = default_buffer_prototype().buffer.from_bytes
    try:
        with zipfile.ZipFile(path) as archive:
            files = {name: as_buffer(archive.read(name)) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error) as error:
        raise DamagedStoreError(path, str(error)) from error
    return MemoryStore(files, read_only=True)
