"""Running one task on a dask worker."""

import os
import shutil
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from inspect import signature
from pathlib import Path
from typing import Any

import dask
import xarray as xr
from distributed import get_worker
from filelock import FileLock
from threadpoolctl import threadpool_limits

from neurotopo.store.atomic import DamagedStoreError, StoreError, discard_drafts
from neurotopo.store.packed import save_packed
from neurotopo.store.read import load
from neurotopo.store.seal import is_store, read_seal
from neurotopo.store.write import save
from neurotopo.study.engine.resources import Resources
from neurotopo.study.engine.tasks import VERSION, Job, Task, map_inputs

DEATHS, MAX_DEATHS = ".deaths", 4
_LARGEST_PACKED = 8e6
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class TaskError(Exception):
    """dask passes a failure on to whatever needed the task. This says whose it was."""

    def __init__(self, key: str, summary: str, details: str = "") -> None:
        super().__init__(key, summary, details)
        self.key, self.summary, self.details = key, summary, details


@dataclass(frozen=True)
class Call:
    """What a worker is sent. dask does not search an object like this for tasks and keys."""

    job: Job
    parameters: Mapping[str, Any]
    inputs: dict[str, Any]  # stores' paths, or the calls of views
    out: Path
    has_gpu: bool = False
    version: str = VERSION

    @classmethod
    def of(cls, task: Task, out: Path, *, has_gpu: bool = False) -> "Call":
        inputs = map_inputs(lambda t: cls.of(t, out) if t.is_view else t.store(out), task.inputs)
        return cls(task.job, task.parameters, inputs, task.store(out), has_gpu, VERSION)

    def __call__(self, *_finished: float) -> float:
        """Write the task's store, unless another worker has, and give the seconds that it took."""
        start = time.monotonic()
        try:
            self._run()
        except Exception as error:
            summary = f"{type(error).__name__}: {error}"
            raise TaskError(self.out.stem, summary, traceback.format_exc()) from None
        return time.monotonic() - start

    def _run(self) -> None:
        out, lock = self.out, self.out.parent / ".locks" / self.out.stem
        if self.version != VERSION:
            raise RuntimeError(f"This worker has neurotopo {VERSION}, not {self.version}.")
        if not out.parent.is_dir():
            raise FileNotFoundError(f"This worker cannot see {out.parent}. Use shared storage.")
        # A worker may still be at it for a client that was killed.
        with FileLock(lock), ONE_THREAD.entered(), discarding_damage(out.parent):
            if not is_store(out):
                with _counting_deaths(lock.with_suffix(DEATHS)):
                    discard_drafts(out)
                    if (result := self.result()) is not None:
                        _store(result, out)
                    for checkpoint in out.parent.glob(f"{out.name}.checkpoint*"):
                        checkpoint.unlink()
            with suppress(OSError):
                lock.unlink()  # whoever still takes it finds the store finished

    def result(self) -> Any:
        given, known = map_inputs(_input, self.inputs), signature(self.job).parameters
        given |= {"out": self.out} if "out" in known else {}
        given |= {"device": self._device()} if "device" in known else {}
        return self.job(**given, **self.parameters)

    def _device(self) -> str | None:
        """None leaves the choice to the call, which on a Mac takes its GPU."""
        own: Any = get_worker().plugins[Resources.name]
        if not own.has_nvidia:
            return None
        return (own.device or "cuda") if self.has_gpu else "cpu"


def _store(result: xr.DataArray | xr.Dataset, out: Path) -> None:
    if result.nbytes <= _LARGEST_PACKED:
        save_packed(result, out)
    else:
        save(result, out, progress=False)


@contextmanager
def _counting_deaths(tally: Path) -> Iterator[None]:
    """dask counts a death against all that waited on the worker. This counts only what ran."""
    try:
        with tally.open("ab", buffering=0) as marks:
            if marks.tell() >= MAX_DEATHS:
                raise MemoryError(f"its worker died {MAX_DEATHS} times; it may need more memory")
            marks.write(b"x")
        yield
    finally:
        tally.unlink(missing_ok=True)


def _input(source: Path | Call) -> Any:
    return source.result() if isinstance(source, Call) else opened(source)


def opened(path: Path) -> Any:
    return _opened(path, (read_seal(path) or {})["id"])


@contextmanager
def discarding_damage(results: Path) -> Iterator[None]:
    """Only reading finds a changed chunk. The study's own store then goes, to be made again."""
    try:
        yield
    except DamagedStoreError as error:
        if error.path.parent != results:
            raise
        remove(error.path)
        raise StoreError(f"{error.path} was damaged. Run the study again to remake it.") from error


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)


@lru_cache(maxsize=24)
def _opened(path: Path, store_id: str) -> Any:
    """Many tasks share their inputs. This holds labels and small stores, not large responses."""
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
