"""Mappings that no peer can solve, on simulated data, each proved optimal from its prices.

    python benchmarks/large_mappings.py [hemisphere] [layer] [cluster] [nulls] [gpu]

Takes about 45 minutes and 10 GB. Exits with status 1 if a target is missed.
"""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from distributed import Client
from mapping import in_fresh_process, labelled, main, peak_bytes, report, timed
from paper_scale import RADIUS, brain_to_brain, model_to_brain
from threadpoolctl import threadpool_limits

import neurotopo as nt
from neurotopo.mapping.costs.entries import OWN, SHARED
from neurotopo.mapping.solver.solve import solve

HEMISPHERE, BLOCK_ROWS = 163_842, 512
LARGEST_GAP = 1e-6  # for each pair: the precision of a float32 correlation
SMOOTH = {"source_radius": RADIUS, "target_radius": RADIUS, "plateau": None}


class Proved(NamedTuple):
    seconds: float
    peak: float
    gap: float
    product_seconds: float

    def __str__(self):
        return (
            f"{self.seconds:.0f} s, peak {self.peak / 1e9:.2f} GB, "
            f"mean cost within {abs(self.gap):.0e} of the least possible"
        )


def allowed_columns(allowed, row):
    pieces = np.concatenate([np.arange(*allowed.ranges[row, kind]) for kind in (OWN, SHARED)])
    bits = np.unpackbits(allowed.masks[pieces].view(np.uint8), bitorder="little").reshape(-1, 64)
    return (64 * allowed.words[pieces, None] + np.arange(64))[bits == 1]


def duality_gap(costs, matching):
    """By how much the mean cost may exceed the least, and the seconds that the products took.

    At any prices, no assignment costs less than the rows' least values less the dearest prices.
    """
    chosen, prices, allowed = matching.column_of, matching.prices, costs.allowed
    assert len(np.unique(chosen)) == len(chosen)
    total, bound, seconds = 0.0, -np.sort(prices)[-len(chosen) :].sum(), 0.0
    block, values = np.empty((BLOCK_ROWS, len(prices)), np.float32), np.empty(len(prices))
    for start in range(0, len(chosen), BLOCK_ROWS):
        rows = costs.rows[start : start + BLOCK_ROWS]
        elapsed, products = timed(np.matmul, rows, costs.columns.T, out=block[: len(rows)])
        seconds += elapsed
        for row, r in enumerate(products, start):
            np.subtract(prices, r, out=values)
            if allowed.penalty:
                values[allowed_columns(allowed, row)] -= allowed.penalty
            total += values[chosen[row]] - prices[chosen[row]]
            bound += values.min()
    return (total - bound) / len(chosen), seconds


def map_and_prove(folder, algorithm, **options):
    """From Zarr stores, so that the peak is the whole process's, with nothing else in it."""
    last = []

    def recording(costs, **arguments):
        last.clear()
        last.extend([costs, solve(costs, **arguments)])
        return last[1]

    source, target = (nt.load(folder / f"{side}.zarr") for side in ("source", "target"))
    with patch("neurotopo.mapping.problem.solve", recording):
        seconds, _ = timed(algorithm, source, target, **options)
    return Proved(seconds, peak_bytes(), *duality_gap(*last))


def write_sides(folder, problem):
    target, source = problem()
    nt.save(labelled(target), folder / "target.zarr")
    nt.save(labelled(source), folder / "source.zarr")


def prove_each(problem, *calls):
    with tempfile.TemporaryDirectory() as folder:
        in_fresh_process(write_sides, Path(folder), problem)
        for algorithm, options in calls:
            yield in_fresh_process(map_and_prove, Path(folder), algorithm, **options)


def hemisphere():
    calls = (nt.assign, {}), (nt.assign_smooth, SMOOTH | {"max_iter": 5})
    results = prove_each(partial(brain_to_brain, HEMISPHERE), *calls)
    plain = next(results)
    ratio = plain.seconds / plain.product_seconds
    report(
        f"assign, 163,842² × 412: {plain}; {ratio:.2f}× one product (targets 4 GB, 4×)",
        plain.peak <= 4e9 and ratio <= 4 and plain.gap <= LARGEST_GAP,
    )
    (smooth,) = results
    ratio = smooth.seconds / plain.seconds
    report(
        f"assign_smooth, five iterations: {smooth}; {ratio:.2f}× that assign (targets 8 GB, 3×)",
        smooth.peak <= 8e9 and ratio <= 3 and smooth.gap <= LARGEST_GAP,
    )


def layer():
    (found,) = prove_each(partial(model_to_brain, 19_165, 200_704, 1_000), (nt.assign, {}))
    report(
        f"assign, 200,704 × 19,165 × 1,000: {found} (target 4 GB)",
        found.peak <= 4e9 and found.gap <= LARGEST_GAP,
    )


def cluster():
    """The client multiplies on one thread too, or it would be a further worker."""
    target, source = map(labelled, brain_to_brain(60_000))
    seconds, totals = [], []
    for n_workers in (1, 2):
        options = {"n_workers": n_workers, "threads_per_worker": 1, "dashboard_address": None}
        with Client(**options), threadpool_limits(1):
            elapsed, mapping = timed(nt.assign, source, target, memory="4GB")
        seconds.append(elapsed)
        totals.append(mapping.r.values.mean(dtype=float))
    report(
        f"assign, 60,000²: {seconds[0]:.0f} s on one worker and {seconds[1]:.0f} s on two, "
        f"{seconds[0] / seconds[1]:.2f}× (target 1.6×)",
        seconds[0] >= 1.6 * seconds[1] and np.ptp(totals) <= LARGEST_GAP,
    )


def nulls():
    voxels, units = model_to_brain(n_images=3_000)
    voxels, units = labelled(voxels), labelled(units, "unit")
    alone, mapping = timed(nt.assign_smooth, voxels, units, source_radius=RADIUS)
    start = time.perf_counter()
    options = {"null": "positions", "n_replicates": 19}
    nt.null_mappings(mapping, voxels, units, lambda replicate: replicate.r.mean(), **options)
    seconds = time.perf_counter() - start
    report(
        f"19 position nulls, 19,165 × 25,088 × 3,000: {seconds:.0f} s, each "
        f"{seconds / 19 / alone:.2f} of the mapping's own {alone:.0f} s (target 0.5)",
        seconds / 19 <= 0.5 * alone,
    )


def gpu():
    import torch

    if not torch.cuda.is_available():
        print("There is no GPU to time.")
        return
    (found,) = prove_each(partial(brain_to_brain, HEMISPHERE), (nt.assign, {"device": "cuda"}))
    report(
        f"assign on a GPU, 163,842² × 412: {found} (target 30 s)",
        found.seconds <= 30 and found.gap <= LARGEST_GAP,
    )


if __name__ == "__main__":
    main(__doc__, hemisphere, layer, cluster, nulls, gpu)
