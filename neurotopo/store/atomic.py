"""All-or-nothing writes, and locks that refuse rather than wait."""

import glob
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

UNFINISHED = ".unfinished"


class StoreError(OSError):
    """A store is unfinished, damaged, replaced or in use."""


class DamagedStoreError(StoreError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path} is damaged ({cause}). Remove it, and make it again.")
        self.path, self.cause = path, cause

    def __reduce__(self) -> tuple:
        return type(self), (self.path, self.cause)


@contextmanager
def drafted(path: Path, *, replace_folder: bool = False) -> Iterator[Path]:
    """A place to write a file or folder, which becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        UNFINISHED, f".{path.name}.", path.parent, ignore_cleanup_errors=True
    ) as scratch:
        draft = Path(scratch) / path.name
        yield draft
        publish(draft, path, replace_folder=replace_folder)


def publish(draft: Path, path: Path, *, replace_folder: bool) -> None:
    if not (replace_folder and path.is_dir()):
        # Renaming onto a folder that is not empty fails, so of two racing writers one wins whole.
        draft.replace(path)
        return
    old = path.rename(path.with_name(f"{path.name}.replaced-{uuid.uuid4().hex[:8]}"))
    try:
        draft.rename(path)
    except BaseException:
        old.rename(path)
        raise
    shutil.rmtree(old)


def discard_drafts(path: Path) -> None:
    """Remove what killed writers left. Call it only under a lock that keeps out live ones."""
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.*{UNFINISHED}"):
        shutil.rmtree(abandoned)


def lock_or_refuse(lock: Path, holder: str) -> AcquireReturnProxy:
    """Take a lock, as a context. `holder` says who has it otherwise: "Another run is using out"."""
    try:
        return FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise StoreError(f"{holder}. Wait for it to finish.") from None
