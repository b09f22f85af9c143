"""Real schedulers and worker processes, all on loopback."""

import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from distributed import Client
from zarr.storage import ZipStore

import neurotopo as nt
from neurotopo.study.engine.clusters import local_cluster
from neurotopo.study.engine.worker import restored_environment

STUDY = """
data: {kind: stores, stores: {a: a.zarr, b: b.zarr}}
prior: {max_iter: 12, brain_radius: 8}
analyses: {brain_to_brain: {algorithms: assign_smooth, null_replicates: 1}}
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Without their fsaverage labels, so that no time goes into viewers."""
    folder = tmp_path_factory.mktemp("study")
    brains = nt.simulate(n_subjects=2, n_images=60).drop_vars(["surface", "vertex"])
    for name, subject in (("a", 1), ("b", 2)):
        nt.save(brains.sel(subject=subject), folder / f"{name}.zarr")
    (folder / "study.yaml").write_text(STUDY)
    return folder / "study.yaml"


@pytest.fixture(scope="module")
def client():
    with (
        restored_environment(),
        local_cluster(2) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def undisturbed(study, client):
    result = nt.run_study(study, study.parent / "out", scheduler=client.scheduler.address)
    assert not result.failures
    return study.parent / "out"


def stores(out, job="*"):
    return sorted((out / "results").glob(f"{job}-*.zarr"))


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_results_equal_direct_calls(study, undisturbed):
    a, b = (nt.load(study.parent / f"{name}.zarr") for name in "ab")
    direct = nt.assign_smooth(a[:, :48], b[:, :48], source_radius=8, target_radius=8, max_iter=12)
    table = pd.read_csv(undisturbed / "tables/mappings.csv").query("subject == 'b'")
    values = table.set_index(["metric", "roi"]).value
    for metric, expected in {
        "correspondence": nt.correspondence,
        "entropy": nt.spatial_entropy,
    }.items():
        assert values[metric].to_dict() == pytest.approx(expected(direct).to_series().to_dict())
    scores = nt.score(direct, a[:, 48:], b[:, 48:])
    assert values["r", "ventral"] == pytest.approx(scores.r.values[b.roi == "ventral"].mean())

    a, b = (side.assign_coords(subject=name) for side, name in ((a, "a"), (b, "b")))
    options = {"source_radius": 8, "target_radius": 8, "max_iter": 12}
    both = [
        nt.assign_smooth(one[:, :48], other[:, :48], **options) for one, other in ((a, b), (b, a))
    ]
    group = nt.null_mappings(both, [a, b], [b, a], n_replicates=1).null_mean.to_series()
    tested = pd.read_csv(undisturbed / "tables/topography.csv").query("metric == 'entropy'")
    assert tested.set_index(["null", "roi"]).null_mean.to_dict() == pytest.approx(group.to_dict())
    assert table.simulated.all()


def test_a_rerun_does_only_what_is_missing_or_damaged(study, client, undisturbed):
    assert nt.run_study(study, undisturbed).n_computed == 0
    damaged = stores(undisturbed, "null")[0]
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:-100])
    assert nt.run_study(study, undisturbed, scheduler=client.scheduler.address).n_computed == 1
    with zipfile.ZipFile(damaged) as archive:
        start = archive.getinfo("data_array/c/0/0/0").header_offset + 60
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:start] + bytes(8) + whole[start + 8 :])
    (undisturbed / "index.html").unlink()
    with pytest.raises(OSError, match="Run the study again"):
        nt.run_study(study, undisturbed)
    assert nt.run_study(study, undisturbed, scheduler=client.scheduler.address).n_computed == 1
    with ZipStore(damaged) as files:
        plain = xr.open_zarr(files, consolidated=False).data_array
        np.testing.assert_array_equal(plain, nt.load(damaged))


def test_a_moved_study_or_an_upgrade_repeats_nothing(study, undisturbed, tmp_path, monkeypatch):
    moved = shutil.copytree(study.parent, tmp_path / "moved", copy_function=shutil.copy)
    monkeypatch.chdir(moved / "out")
    monkeypatch.setattr("neurotopo.study.engine.tasks.VERSION", "99")
    assert nt.run_study("../study.yaml", ".").n_computed == 0


def test_killing_a_worker_and_then_the_client_changes_nothing(study, client, undisturbed, tmp_path):
    program, address = Path(sys.executable).with_name("neurotopo"), client.scheduler.address
    workers = client.run(os.getpid)
    with subprocess.Popen(
        [program, "run", study, "--out", tmp_path, "--scheduler", address]
    ) as first:
        try:
            wait_for(lambda: list(tmp_path.glob("results/*.checkpoint")))
            with pytest.raises(OSError, match="Another run is using"):
                nt.run_study(study, tmp_path, scheduler=address)
            wait_for(lambda: any(client.processing().values()))
            busy = max(client.processing().items(), key=lambda item: len(item[1]))[0]
            os.kill(workers[busy], signal.SIGKILL)
            wait_for(lambda: len(stores(tmp_path, "mapping")) == 2)
        finally:
            first.kill()
    assert not (tmp_path / "index.html").exists()
    assert not nt.run_study(study, tmp_path, scheduler=address).failures
    assert [path.name for path in stores(tmp_path)] == [path.name for path in stores(undisturbed)]
    for disturbed, expected in zip(stores(tmp_path), stores(undisturbed), strict=True):
        xr.testing.assert_identical(nt.load(disturbed), nt.load(expected))
    for table in (undisturbed / "tables").iterdir():
        assert (tmp_path / "tables" / table.name).read_text() == table.read_text()


def test_a_failed_task_is_named_and_stops_no_other(study, client, command, tmp_path):
    nt.save(nt.load(study.parent / "a.zarr") * 0, study.parent / "dead.zarr")
    text = STUDY.replace("b: b.zarr", "b: b.zarr, dead: dead.zarr").replace(
        "assign_smooth, null_replicates: 1", "assign, null_replicates: 0"
    )
    (path := study.with_name("failing.yaml")).write_text(text)
    result = command("run", path, "--out", tmp_path, "--scheduler", client.scheduler.address)
    assert result.returncode == 1
    assert "Failed: map subject dead to subject a (assign): ValueError: No voxel" in result.stderr
    assert "Skipped as a result: 4" in result.stderr
    assert len(stores(tmp_path, "measure")) == 2
    assert "This report is incomplete" in (tmp_path / "index.html").read_text()


def test_a_local_cluster_listens_on_loopback_with_single_threads(client):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    listening = [
        c for process in processes for c in process.net_connections() if c.status == "LISTEN"
    ]
    assert len(listening) >= 6
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    assert set(client.run(os.getenv, "OPENBLAS_NUM_THREADS").values()) == {"1"}


def test_ctrl_c_prints_one_line_and_a_log_gets_no_progress_bar(study, tmp_path):
    arguments = [Path(sys.executable).with_name("neurotopo"), "run", study, "--out", tmp_path]
    # Tests that a shell runs in the background would pass on their deafness to Ctrl-C.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "text": True}
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, process_group=0, **options) as run:
        wait_for(lambda: list(tmp_path.glob("results/*.checkpoint")))
        workers = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)  # as a terminal does
        said = run.communicate(timeout=60)[1]
    assert (run.returncode, said) == (130, "Interrupted. Repeat the command to carry on.\n")
    assert not psutil.wait_procs(workers, timeout=10)[1]


@pytest.mark.parametrize(
    ("sbatch", "message"),
    [
        (
            "echo 'sbatch: error: invalid partition' >&2; exit 1",
            "refused the job: sbatch: error: inv",
        ),
        (
            'bash "$1" >/dev/null 2>&1; echo Submitted batch job 7',
            "Job 7 ended before .* in .*logs",
        ),
        ("echo Submitted batch job 7", "Job 7 ended before"),
    ],
)
def test_a_job_that_never_comes_is_not_waited_for(study, tmp_path, monkeypatch, sbatch, message):
    pytest.importorskip("dask_jobqueue")
    for name, body in {
        "sbatch": sbatch,
        "scancel": "",
        "squeue": "echo 7" * ("bash" in sbatch),
    }.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr("neurotopo.study.engine.queues._LOOKS_BETWEEN_QUESTIONS", 1)
    options = "cores: 1, memory: 8GB, python: /no/python, scheduler_options: {host: 127.0.0.1}"
    queue = f"cluster: {{kind: slurm, jobs: 1, options: {{{options}}}}}"
    (path := study.with_name("refused.yaml")).write_text(STUDY + queue)
    with pytest.raises(OSError, match=message):
        nt.run_study(path, tmp_path / "out")


def test_on_slurm_jobs_that_end_are_replaced(study, undisturbed, tmp_path, monkeypatch):
    """sbatch here starts the job's script on this machine, and the test kills the first job."""
    pytest.importorskip("dask_jobqueue")
    scripts = {
        "sbatch": f'n=$(ls {tmp_path}/job* 2>/dev/null | wc -l); cp "$1" {tmp_path}/job$n\n'
        f"setsid bash {tmp_path}/job$n >/dev/null 2>&1 &\n"
        f"echo $! >> {tmp_path}/pids; echo Submitted batch job $!",
        "scancel": "kill -- -$1",
    }
    for name, body in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT", "1s")
    queue = """cluster:
  kind: slurm
  jobs: 1
  options:
    cores: 2
    memory: 8GB
    walltime: 4:00:00
    scheduler_options: {host: 127.0.0.1}
    worker_extra_args: [--host, 127.0.0.1, --dashboard-address, "127.0.0.1:0"]
"""
    (path := study.with_name("slurm.yaml")).write_text(STUDY + queue)
    program, out = Path(sys.executable).with_name("neurotopo"), tmp_path / "out"
    with subprocess.Popen([program, "run", path, "--out", out]) as run:
        try:
            wait_for(lambda: stores(out, "brain") or run.poll() is not None)
            os.killpg(int((tmp_path / "pids").read_text().split()[0]), signal.SIGKILL)
            assert run.wait(150) == 0
        finally:
            run.kill()
    script = (tmp_path / "job1").read_text()
    assert "#SBATCH -t 4:00:00" in script
    assert "tls://127.0.0.1" in script
    assert (out / "tables/mappings.csv").read_text() == (
        undisturbed / "tables/mappings.csv"
    ).read_text()


def test_a_competition_is_tested_against_the_groups_null_alone(study, client, tmp_path):
    brains = [nt.load(study.parent / f"{name}.zarr") for name in "ab"]
    networks = {}
    for seed, role in enumerate("xy", start=1):
        networks[role] = nt.simulate("model", n_images=60, n_units=100, seed=seed)
        nt.save(networks[role], study.parent / f"{role}.zarr")
    (path := study.parent / "competition.yaml").write_text(
        "data: {kind: stores, stores: {a: a.zarr, b: b.zarr}}\n"
        "networks: {x: {activations: x.zarr}, y: {activations: y.zarr}}\n"
        "analyses: {competition: {pools: {p: {x: x, y: y}}, n_units: 80, null_replicates: 12}}"
    )
    assert not nt.run_study(path, tmp_path, scheduler=client.scheduler.address).failures
    networks = {role: units[:, :48] for role, units in networks.items()}
    mappings = [nt.compete(networks, brain[:, :48], n_units=80) for brain in brains]
    pool = nt.pool_units(networks, 80)
    direct = nt.null_mappings(
        mappings, brains, pool, nt.network_shares, null="images", n_replicates=12
    ).sel(null="images")
    tested = pd.read_csv(tmp_path / "tables/competition_nulls.csv").set_index(["roi", "role"])
    for name in ("null_mean", "p_corrected"):
        assert tested[name].to_dict() == pytest.approx(direct[name].to_series().to_dict())
    assert not (tmp_path / "tables/statistics.csv").exists(), "the ANOVA over subjects is invalid"
