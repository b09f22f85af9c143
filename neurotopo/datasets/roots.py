"""The top folder of a dataset, on disk or behind an fsspec URL. It is only ever read."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from neurotopo.catalog import catalog_entry
from neurotopo.runtime.extras import require_extra
from neurotopo.runtime.paths import PathLike, local_path


@dataclass(frozen=True)
class Root:
    fs: fsspec.AbstractFileSystem
    base: str

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def path(self, relative: str) -> str:
        return f"{self.base}/{relative}"

    def url(self, relative: str = "") -> str:
        path = self.path(relative)
        return path if self.is_local else self.fs.unstrip_protocol(path)

    def exists(self, relative: str) -> bool:
        return self.fs.exists(self.path(relative))

    def read(self, relative: str) -> bytes:
        try:
            return self.fs.cat_file(self.path(relative))
        except FileNotFoundError:
            raise FileNotFoundError(f"The file {self.url(relative)} is missing.") from None

    def listing(self, relative: str) -> dict[str, dict[str, Any]]:
        """The details of each file in a folder, by name, as they are now."""
        self.fs.invalidate_cache()
        try:
            entries = self.fs.ls(self.path(relative), detail=True)
        except FileNotFoundError:
            raise FileNotFoundError(f"The folder {self.url(relative)} is missing.") from None
        return {entry["name"].rsplit("/", 1)[-1]: entry for entry in entries}


def own_copy(dataset: str, given: PathLike | None) -> str | None:
    """A dataset's place: the argument, else `<DATASET>_ROOT`, else the user's catalog."""
    listed = catalog_entry(dataset).path
    return os.fspath(given) if given is not None else os.environ.get(_variable(dataset)) or listed


def _variable(dataset: str) -> str:
    return f"{dataset.upper()}_ROOT"


def locate(dataset: str, given: PathLike | None) -> str:
    """`own_copy`, for a dataset that cannot be downloaded."""
    if not (place := own_copy(dataset, given)):
        entry, variable = catalog_entry(dataset), _variable(dataset)
        raise FileNotFoundError(
            f"neurotopo does not know where your copy of this dataset is: {entry.title}. Give "
            f"root=, set {variable}, or add '{dataset}: PATH' to the file that NEUROTOPO_CATALOG "
            f"names.\nThe data are at {entry.address}. Its terms, such as any agreement: "
            f"{entry.terms}"
        )
    return place


def local_root(dataset: str, given: PathLike | None) -> Path:
    path = local_path(locate(dataset, given))
    if not path.exists():
        raise FileNotFoundError(f"The root {path} does not exist.")
    return path


def any_root(dataset: str, given: PathLike | None, options: dict[str, Any] | None) -> Root:
    place, entry = locate(dataset, given), catalog_entry(dataset)
    if "://" not in place:
        return Root(LocalFileSystem(), local_root(dataset, place).resolve().as_posix())
    if place.startswith("s3://"):
        require_extra("s3", "s3fs", purpose="Reading from S3")
    public = {"anon": True} if place.rstrip("/") == entry.address else {}
    fs, base = fsspec.url_to_fs(place, **public | entry.storage_options | (options or {}))
    return Root(fs, base.rstrip("/"))
