"""A study on one and two workers against a plain loop, and the client's memory, in one run.

    python benchmarks/study.py

Takes about five minutes. Exits with status 1 if a target is missed.
"""

import itertools
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import xarray as xr
import yaml

import neurotopo as nt
from neurotopo.study.engine.worker import ONE_THREAD

SUBJECTS = ("a", "b", "c", "d")


def write_study(folder, n_voxels, analysis, n_subjects=4):
    """Simulated subjects with smooth tuning, on a sheet where 5 mm holds about 100 neighbours."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, np.sqrt(0.8 * n_voxels), (n_voxels, 2))
    tuning = np.cos(xy @ rng.normal(0, 0.1, (2, 60)) + rng.uniform(0, 7, 60))
    signal = tuning @ rng.normal(0, 0.1, (60, 515))
    regions = np.array(["ventral", "lateral", "parietal"])[
        np.argsort(np.argsort(xy[:, 1])) * 3 // n_voxels
    ]
    coords = {"x": ("voxel", xy[:, 0]), "y": ("voxel", xy[:, 1]), "roi": ("voxel", regions)}
    for name in SUBJECTS[:n_subjects]:
        values = (signal + 2 * rng.normal(size=signal.shape)).astype(np.float32)
        responses = xr.DataArray(
            values, {**coords, "image": range(515), "simulated": True}, ("voxel", "image")
        )
        nt.save(responses, folder / f"{name}.zarr")
    stores = {name: f"{name}.zarr" for name in SUBJECTS[:n_subjects]}
    study = {"data": {"kind": "stores", "stores": stores}, **analysis}
    (folder / "study.yaml").write_text(yaml.dump(study))
    return folder / "study.yaml"


def plain_loop(folder):
    """The same mappings and measures, with no scheduler, no stored results and no report."""
    start = time.perf_counter()
    with ONE_THREAD.entered():
        brains = [nt.load(folder / f"{name}.zarr").compute() for name in SUBJECTS]
        for source, target in itertools.permutations(brains, 2):
            mapping = nt.assign_smooth(source[:, :412], target[:, :412], progress=False)
            nt.score_by_roi(mapping, nt.score(mapping, source[:, 412:], target[:, 412:]))
            for metric in (
                nt.correspondence,
                nt.count_clusters,
                nt.spatial_entropy,
                nt.ripley_k,
                nt.smoothness_curve,
            ):
                metric(mapping)
    return time.perf_counter() - start


def run(study, out, workers):
    """Everything counts: planning, starting the cluster, and the report."""
    start = time.perf_counter()
    result = nt.run_study(study, out, workers=workers, progress=False)
    assert not result.failures, result.failures
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (
        time.perf_counter() - start,
        result.n_computed,
        peak / (1e6 if sys.platform == "darwin" else 1e3),
    )


def speed(fresh, folder):
    analysis = {
        "analyses": {"brain_to_brain": {"algorithms": ["assign_smooth"], "null_replicates": 0}}
    }
    study = write_study(folder / "maps", 5_000, analysis)
    loop = fresh.submit(plain_loop, study.parent).result()
    one, two = (fresh.submit(run, study, folder / f"out{n}", n).result()[0] for n in (1, 2))
    print(f"12 smooth maps of 5,000 voxels: plain loop {loop:.1f} s")
    print(f"  one worker {one:.1f} s, {one / loop - 1:+.0%} (target within 15%)")
    print(f"  two workers {two:.1f} s, {one / two:.2f}× one (target 1.7×)", flush=True)
    return one <= 1.15 * loop and one / two >= 1.7


def memory(fresh, folder):
    peaks = []
    for replicates in (10, 120):
        nulls = {"algorithms": ["assign_smooth"], "null_replicates": replicates}
        analysis = {"prior": {"max_iter": 1}, "analyses": {"brain_to_brain": nulls}}
        study = write_study(folder / f"small{replicates}", 300, analysis, n_subjects=2)
        _, n_tasks, peak = fresh.submit(run, study, study.parent / "out", 2).result()
        print(f"client's peak with {n_tasks} tasks: {peak:.0f} MB", flush=True)
        peaks.append(peak)
    return peaks[1] <= 1.1 * peaks[0]


if __name__ == "__main__":
    brains = nt.simulate(n_subjects=2, n_images=20)
    nt.smoothness_curve(
        nt.assign_smooth(brains.sel(subject=1), brains.sel(subject=2), max_iter=1)
    )  # compiles
    parts = [globals()[name] for name in sys.argv[1:] or ("speed", "memory")]
    pool = ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1)
    with pool, tempfile.TemporaryDirectory() as scratch:
        sys.exit(not all([part(pool, Path(scratch)) for part in parts]))
