"""Hashes of contents. Users' stores, runs and ingested copies hold them, so they cannot change."""

import hashlib
from collections.abc import Iterable

import numpy as np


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
