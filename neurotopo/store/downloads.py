"""Files from the web, checked and kept in the cache."""

from collections.abc import Callable
from pathlib import Path

import pooch
from filelock import FileLock

from neurotopo.store.atomic import discard_drafts, drafted


def download(
    address: str,
    path: Path,
    checksum: str | None,
    *,
    remedy: str,
    progress: bool,
    check: Callable[[Path], object] = Path.stat,
) -> Path:
    """Fetch to `path` unless it is there. Processes that want the same file take turns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if path.exists() and has_checksum(path, checksum):
            return path
        discard_drafts(path)
        try:
            with drafted(path) as draft:
                pooch.HTTPDownloader(progressbar=progress)(address, str(draft), None)
                if not has_checksum(draft, checksum):
                    raise OSError(f"the file does not have the checksum {checksum}")
                check(draft)  # so that a proxy's error page is never cached
        except (OSError, ValueError) as error:
            raise OSError(f"Cannot download {address}: {error}. {remedy}") from None
    return path


def has_checksum(path: Path, checksum: str | None) -> bool:
    """`checksum` is "algorithm:hex", where the hex may be only the start."""
    if checksum is None:
        return True
    algorithm, _, start = checksum.partition(":")
    return pooch.file_hash(str(path), algorithm).startswith(start.lower())
