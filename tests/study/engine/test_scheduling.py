"""Memory, GPUs and deaths, with jobs that only say what they were given."""

import os
import time

import pytest
import xarray as xr
from distributed import Client, LocalCluster

import neurotopo as nt
from neurotopo.study.engine.scheduling import execute
from neurotopo.study.engine.tasks import Cost, Task, job
from neurotopo.study.engine.worker import restored_environment

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
LOOPBACK |= {"worker_dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def out(tmp_path):
    (tmp_path / "results/.locks").mkdir(parents=True)
    return tmp_path


@pytest.fixture
def nap():
    @job(revision=1)
    def nap(name, device, after=None):
        if name == "fatal":
            os._exit(1)
        start = time.time()
        time.sleep(0.4)
        return xr.DataArray([start, time.time()], attrs={"device": str(device)})

    def task(name, memory=0, **options):
        return Task(nap, name, {"name": name}, cost=Cost(memory), **options)

    return task


def ended(tasks, out, **options):
    with (
        restored_environment(),
        LocalCluster(**LOOPBACK | options) as cluster,
        Client(cluster) as client,
    ):
        return {each.task.title: each.error for each in execute(tasks, client, out) if each}


def overlap(first, second, out):
    (start, end), (other_start, other_end) = (nt.load(t.store(out)).values for t in (first, second))
    return start < other_end and other_start < end


def test_tasks_are_admitted_by_memory(nap, out):
    small, first, second, huge = (
        nap("small"),
        nap("first", 6e8),
        nap("second", 6e8),
        nap("huge", 2e11),
    )
    tasks = [small, first, second, huge, nap("later", inputs={"after": huge})]
    errors = ended(tasks, out, n_workers=1, threads_per_worker=3, memory_limit="1.5GB")
    assert "200.3 GB of memory, but no worker can give more than 1.4" in errors["huge"]
    assert errors["later"] == "skipped, as it needs: huge"
    assert not overlap(first, second, out)
    assert overlap(small, first, out) or overlap(small, second, out)


def test_each_gpu_belongs_to_one_worker(nap, out, monkeypatch):
    (out / "nvidia-smi").write_text("#!/bin/bash\necho GPU-a; echo GPU-b\n")
    (out / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{out}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    tasks, plain = [nap(str(number), uses_gpu=True) for number in range(6)], nap("plain")
    ended([*tasks, plain], out, n_workers=3, threads_per_worker=2, processes=False)
    devices = {task: nt.load(task.store(out)).attrs["device"] for task in [*tasks, plain]}
    assert devices.pop(plain) == "cpu" and set(devices.values()) == {"cuda:0", "cuda:1"}
    sharing = [(a, b) for a in tasks for b in tasks if a is not b and devices[a] == devices[b]]
    assert not any(overlap(*pair, out) for pair in sharing)


def test_a_task_that_kills_its_worker_takes_no_other_with_it(nap, out):
    errors = ended([nap("fatal"), nap("waiting")], out, n_workers=1, threads_per_worker=1)
    assert "died 4 times" in errors["fatal"] and errors["waiting"] == ""
