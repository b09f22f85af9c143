"""Telling dask how much memory each worker has, and which workers have a GPU."""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from dask.system import CPU_COUNT
from distributed import Status, WorkerPlugin
from filelock import FileLock, Timeout

from neurotopo.runtime.resources import available_memory
from neurotopo.store.digests import short_digest

LOOPBACK = "127.0.0.1"
MEMORY, GPU = "MEMORY", "GPU"
IDLE_BYTES = 3e8  # a worker with the libraries loaded
USABLE = 0.9  # dask kills a worker at 95% of its limit


class Resources(WorkerPlugin):
    """Runs on each worker, also on one that joins later. What it declared itself is kept."""

    name, idempotent = "neurotopo-resources", True

    def __init__(self, scheduler: str) -> None:
        self.scheduler = scheduler
        self.device: str | None = None  # for a task that holds the resource GPU
        self.has_nvidia = False

    async def setup(self, worker: Any) -> None:
        declared, gpus = worker.state.total_resources, visible_gpus()
        share = available_memory() * min(1, worker.state.nthreads / CPU_COUNT)
        found = {MEMORY: USABLE * (worker.memory_manager.memory_limit or share)}
        self.has_nvidia = bool(gpus)
        for index, gpu in enumerate(gpus):
            if self._claim(gpu):
                found[GPU], self.device = 1, f"cuda:{index}"
                break
        await worker.set_resources(**found | declared)
        if worker.status == Status.running:
            # dask looks for tasks that a worker can now take only when it starts or resumes.
            worker.status = Status.paused
            worker.status = Status.running

    def _claim(self, gpu: str) -> bool:
        """Of a host's workers that see one GPU, the first has it for as long as it lives."""
        name = f"neurotopo-gpu-{short_digest(self.scheduler, gpu)}.lock"
        self._lock = FileLock(Path(tempfile.gettempdir(), name), thread_local=False)
        with suppress(Timeout):
            self._lock.acquire(timeout=0)
        return self._lock.is_locked


def visible_gpus() -> list[str]:
    """NVIDIA's, in the order that this process numbers them."""
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        present = subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    except (OSError, subprocess.CalledProcessError):
        return []
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return present
    names = [name for name in chosen.replace(" ", "").split(",") if name and name != "-1"]
    # Each of SLURM's jobs on a host calls its own GPU 0.
    return [present[int(n)] if n.isdigit() and int(n) < len(present) else n for n in names]
