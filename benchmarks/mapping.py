"""The solver and the smooth mapping against SciPy, lapjv and lapx, in one run.

    python benchmarks/mapping.py [paper] [resting] [hard] [memory]

Takes about fifteen minutes and 10 GB. Exits with status 1 if a target is missed.
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import lap
import lapjv
import numpy as np
import scipy.optimize
import xarray as xr
from hard_inputs import HARD_INPUTS
from paper_scale import RADIUS, brain_to_brain, model_to_brain
from resting_run import fetch_resting_run

import neurotopo as nt
from neurotopo.runtime.paths import cache_folder

CUBIC_FOR_SCIPY = ("rank one", "hub columns", "identical rows", "rectified units")
missed = []


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def report(text, is_met):
    print(f"{'ok    ' if is_met else 'MISSED'} {text}", flush=True)
    if not is_met:
        missed.append(text)


def ours(cost):
    return nt.linear_sum_assignment(cost, progress=False)


def with_lapjv(cost):
    return np.arange(len(cost)), lapjv.lapjv(cost)[0]


def with_lapx(cost):
    return lap.lapjvr(cost, extend_cost=True, return_cost=False)


def same_total(cost, first, second):
    totals = [cost[pairs].sum(dtype=np.float64) for pairs in (first, second)]
    return np.isclose(*totals, rtol=1e-12, atol=0)


def race(name, cost, peers):
    runs = [timed(ours, cost) for _ in range(3)]
    seconds, pairs = np.median([run[0] for run in runs]), runs[0][1]
    times = {}
    for peer_name, (peer, target) in peers.items():
        times[peer_name], theirs = timed(peer, cost)
        gap = cost[pairs].sum(dtype=np.float64) - cost[theirs].sum(dtype=np.float64)
        ratio = times[peer_name] / seconds
        report(
            f"{name}: {seconds:.2f} s, {peer_name} {times[peer_name]:.1f} s, {ratio:.0f}× "
            f"(target {target}×); our total cost less theirs {gap:.1e}",
            ratio >= target and gap <= 1e-9,
        )
    return times


def labelled(side, dim="voxel"):
    coords = {"x": (dim, side.xy[:, 0]), "y": (dim, side.xy[:, 1])}
    return xr.DataArray(side.responses, coords, (dim, "image"))


def paper():
    scipy_solver = scipy.optimize.linear_sum_assignment
    voxels, units = model_to_brain()
    peers = {"SciPy": (scipy_solver, 50), "lapx": (with_lapx, 2)}
    race("19,165 × 25,088", 1 - voxels.responses @ units.responses.T, peers)
    target, source = brain_to_brain()
    peers = {"SciPy": (scipy_solver, 75), "lapjv": (with_lapjv, 25), "lapx": (with_lapx, 25)}
    limit = race("19,165²", 1 - target.responses @ source.responses.T, peers)["SciPy"]
    options = {"source_radius": RADIUS, "target_radius": RADIUS, "plateau": None, "progress": False}
    seconds, mapping = timed(nt.assign_smooth, labelled(source), labelled(target), **options)
    report(
        f"assign_smooth, {mapping.sizes['iteration']} iterations at 19,165²: {seconds:.0f} s, "
        f"{seconds / limit:.3f} of one SciPy solve (target 0.10)",
        seconds <= 0.1 * limit and mapping.sizes["iteration"] == 25,
    )


def resting():
    left, right = map(nt.open_responses, fetch_resting_run(cache_folder() / "resting").values())
    r = nt.correlate(right[right.x.notnull()], left[left.x.notnull()]).compute()
    cost = np.ascontiguousarray(1 - r.dropna("source", how="all").dropna("target", how="all"))
    race(f"resting run {cost.shape}", cost, {"SciPy": (scipy.optimize.linear_sum_assignment, 40)})


def hard():
    for name, make in HARD_INPUTS.items():
        n = 1_500 if name in CUBIC_FOR_SCIPY else 4_000
        for shape in ((n, n), (n - n // 100, n), (n, n * 3 // 4)):
            cost = make(np.random.default_rng(0), *shape)
            seconds, pairs = timed(ours, cost)
            limit, theirs = timed(scipy.optimize.linear_sum_assignment, cost)
            report(
                f"{name} {shape}: {seconds:.3f} s, {seconds / limit:.2f} of SciPy's time",
                seconds <= max(0.25, 1.5 * limit) and same_total(cost, pairs, theirs),
            )


def write_stores(folder):
    voxels, units = model_to_brain(n_images=9_000)
    nt.save(labelled(voxels), folder / "voxels.zarr")
    nt.save(labelled(units, "unit"), folder / "units.zarr")


def map_stores(folder):
    units, voxels = nt.load(folder / "units.zarr"), nt.load(folder / "voxels.zarr")
    mapping = nt.assign_smooth(units, voxels, target_radius=RADIUS, progress=False)
    return mapping.sizes["iteration"], peak_bytes()


def peak_bytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024)


def in_fresh_process(function, *arguments, **options):
    """Forked from a small one, since a child inherits its parent's peak memory."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as fresh:
        return fresh.submit(function, *arguments, **options).result()


def memory():
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(write_stores, Path(folder))
        n_iterations, peak = in_fresh_process(map_stores, Path(folder))
    report(
        f"assign_smooth from Zarr, 19,165 × 25,088 × 9,000 images, {n_iterations} iterations: "
        f"peak {peak / 1e9:.2f} GB (target 5)",
        peak <= 5e9,
    )


def compile_kernels():
    study = nt.simulate(n_subjects=2, n_images=20)
    nt.assign_smooth(study.sel(subject=1), study.sel(subject=2), max_iter=1, progress=False)
    ours(np.random.default_rng(0).random((200, 200)))


def main(description, *parts):
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(by_name))
    names = parser.parse_args().parts
    compile_kernels()
    for name in names:
        by_name[name]()
    sys.exit(bool(missed))


if __name__ == "__main__":
    main(__doc__, paper, resting, hard, memory)
