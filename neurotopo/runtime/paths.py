"""Where neurotopo reads and keeps files."""

import os
from pathlib import Path

import platformdirs

PathLike = str | os.PathLike[str]


def local_path(path: PathLike) -> Path:
    """An absolute path, which stays right for dask workers and after a change of directory.

    Links are not followed: in a DataLad dataset, only the link has the file's name.
    """
    if "://" in os.fspath(path):
        raise ValueError(f"This needs a path on a mounted file system, but got {path}.")
    return Path(path).expanduser().absolute()


def cache_folder() -> Path:
    """`NEUROTOPO_CACHE`, or else the system's place for a user's caches."""
    return local_path(os.environ.get("NEUROTOPO_CACHE") or platformdirs.user_cache_dir("neurotopo"))
