"""Hashes of contents. Users' stores, runs and ingested copies hold them, so they cannot change."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from neurotopo.runtime.paths import cache_folder
from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.threads import map_ranges
from neurotopo.store.atomic import drafted

_WORTH_REMEMBERING, _FILES_PER_STEP = 2**26, 16


def digest(parts: Iterable[str | bytes | np.ndarray]) -> str:
    """The SHA-256 of the parts, one after another: text as UTF-8, and arrays in C order."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            total.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            total.update(part.encode() if isinstance(part, str) else part)
    return total.hexdigest()


def short_digest(*items: object) -> str:
    """For a file's or a task's name, from the items' repr."""
    return digest([repr(items)])[:12]


def files_digest(paths: Sequence[Path], root: Path, *, progress: bool = False) -> str:
    """Of the files' contents, and their names below `root`.

    Dates prove nothing, as copying can keep or change them. But no program can set back a file's
    time of change, so while that stands, a large set of files is not read again.
    """
    names = [f"{path.relative_to(root).as_posix()!a} " for path in paths]
    facts = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, paths)]
    memo = cache_folder() / "digests" / digest([ascii(root), *names, np.array(facts)])
    is_large = os.name == "posix" and sum(size for size, *_ in facts) > _WORTH_REMEMBERING
    with suppress(OSError):
        if is_large:
            return memo.read_text()
    with progress_bar("Checking files", len(paths), unit="file", show=progress) as bar:

        def of_some(start: int, stop: int) -> str:
            bar.update(stop - start)
            return digest(names[k] + _file_digest(paths[k]) for k in range(start, stop))

        found = digest(map_ranges(of_some, len(paths), step=_FILES_PER_STEP))
    with suppress(OSError):  # as in a read-only home
        if is_large:
            with drafted(memo) as draft:
                draft.write_text(found)
    return found


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
