"""Running one task on a dask worker."""

import os
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from inspect import signature
from pathlib import Path
from typing import Any

import dask
from filelock import FileLock
from threadpoolctl import threadpool_limits

from neurotopo.runtime.resources import available_memory
from neurotopo.store.atomic import DamagedStoreError, StoreError, discard_drafts
from neurotopo.store.read import load
from neurotopo.store.seal import is_store, read_seal
from neurotopo.store.write import save
from neurotopo.study.engine.tasks import VERSION, Job, map_inputs

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def describe_host() -> tuple[int, bool]:
    """Its free memory, and whether it has a GPU."""
    return available_memory(), shutil.which("nvidia-smi") is not None


def run_task(
    job: Job, parameters: Mapping[str, Any], inputs: dict[str, Any], out: Path, version: str
) -> None:
    """Write the task's store, unless another worker has."""
    if version != VERSION:
        raise RuntimeError(f"This worker has neurotopo {VERSION}, but the client has {version}.")
    if not out.parent.is_dir():
        raise FileNotFoundError(f"This worker cannot see {out.parent}. Use shared storage.")
    # A worker may still be at it for a client that was killed.
    with (
        FileLock(out.parent / ".locks" / out.stem),
        ONE_THREAD.entered(),
        discarding_damage(out.parent),
    ):
        if not is_store(out):
            discard_drafts(out)
            given = map_inputs(lambda path: _opened(path, (read_seal(path) or {})["id"]), inputs)
            given |= {"out": out} if "out" in signature(job).parameters else {}
            if (result := job(**given, **parameters)) is not None:
                save(result, out, progress=False)
            for checkpoint in out.parent.glob(f"{out.name}.checkpoint*"):
                checkpoint.unlink()


@contextmanager
def discarding_damage(results: Path) -> Iterator[None]:
    """Only reading finds a changed chunk. The study's own store then goes, to be made again."""
    try:
        yield
    except DamagedStoreError as error:
        if error.path.parent != results:
            raise
        shutil.rmtree(error.path, ignore_errors=True)
        raise StoreError(f"{error.path} was damaged. Run the study again to remake it.") from error


@lru_cache(maxsize=8)
def _opened(path: Path, store_id: str) -> Any:
    """Null replicates come in runs that share their inputs. This holds labels, not responses."""
    return load(path)


class _OneThread:
    """Keeps each task to its own thread: no pools for BLAS or numba, and no tasks within tasks.

    The settings are the process's, so they hold from the first task in until the last one out.
    """

    def __init__(self) -> None:
        self.lock, self.n_inside, self.undo = threading.Lock(), 0, ExitStack()

    @contextmanager
    def entered(self) -> Iterator[None]:
        with self.lock:
            if not self.n_inside:
                self.undo.enter_context(restored_environment())
                os.environ.update(dict.fromkeys(_THREAD_LIMITS, "1"))
                self.undo.enter_context(threadpool_limits(1))
                self.undo.enter_context(dask.config.set(scheduler="synchronous"))
            self.n_inside += 1
        try:
            yield
        finally:
            with self.lock:
                self.n_inside -= 1
                if not self.n_inside:
                    self.undo.close()


@contextmanager
def restored_environment() -> Iterator[None]:
    before = {name: os.environ.get(name) for name in _THREAD_LIMITS}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


ONE_THREAD = _OneThread()
