"""Speed of `rdm` and `category_contrast`, on simulated data.

python benchmarks/similarity.py
"""

import argparse
import sys
import time
import tracemalloc
from collections.abc import Callable

import numpy as np
import rsatoolbox
import xarray as xr

import neurotopo as nt

N_NATURAL, N_MANMADE, N_UNITS, N_PERMUTATIONS = 785, 345, 25_088, 10_000
CATEGORIES = ("natural", "manmade")


def simulated_study(
    rng: np.random.Generator,
    sizes: tuple[int, int],
    *,
    planted: tuple[float, ...] = (0, 0, 0, 0),
    n_voxels: int = 100,
) -> tuple[xr.DataArray, xr.DataArray]:
    """Responses with one region for each value of `planted`, and their labels. Tests use it too.

    In each region, all images share a pattern, whose strength varies by image. That is what makes
    an image's pairs depend on each other. `planted` adds to the strength of the natural images.
    """
    names = np.repeat(CATEGORIES, sizes)
    common = rng.uniform(0, 0.5, len(names))
    regions = []
    for extra in planted:
        strength = common + rng.uniform(0, 0.5, len(names)) + extra * (names == "natural")
        pattern = np.resize([1.0, -1.0], n_voxels)
        regions.append(np.outer(pattern, strength) + rng.normal(size=(n_voxels, len(names))))
    coords = {
        "image": np.arange(len(names)),
        "roi": ("voxel", np.repeat([f"stage{n + 1}" for n in range(len(planted))], n_voxels)),
        "simulated": True,
    }
    responses = xr.DataArray(np.vstack(regions), coords, ("voxel", "image"))
    return responses, xr.DataArray(names, {"image": coords["image"]})


def fastest(call: Callable[[], object], n_runs: int) -> float:
    times = []
    for _ in range(n_runs):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def report(task: str, ours: float, peer: str, theirs: float, target: float) -> bool:
    is_met = theirs / ours >= target
    print(
        f"{task}: {ours:.2f} s; {peer}: {theirs:.2f} s; {theirs / ours:.1f}× "
        f"(target {target}×, {'met' if is_met else 'MISSED'})"
    )
    return is_met


def time_rdm(activations: np.ndarray) -> bool:
    responses = xr.DataArray(activations, dims=("image", "unit"))
    dataset = rsatoolbox.data.Dataset(activations)
    start = time.perf_counter()
    expected = rsatoolbox.rdm.calc_rdm(dataset, method="correlation")
    theirs = time.perf_counter() - start
    ours = fastest(lambda: nt.rdm(responses), 3)
    tracemalloc.start()
    result = nt.rdm(responses)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    gap = np.abs(result.values - expected.get_matrices()[0]).max()
    is_met = report(f"rdm, {activations.shape} {activations.dtype}", ours, "rsatoolbox", theirs, 10)
    print(f"  largest difference {gap:.1e}; {peak / 1e6:.0f} MB allocated at most")
    return is_met


def time_permutations(rng: np.random.Generator, scale: float) -> bool:
    sizes = round(N_NATURAL * scale), round(N_MANMADE * scale)
    responses, labels = simulated_study(rng, sizes, planted=(0,))
    rdm = nt.rdm(responses)
    matrix = rdm.values

    def extract_in_a_loop() -> None:
        for _ in range(N_PERMUTATIONS // 2):  # as many extractions as we do permutations
            order = rng.permutation(len(matrix))
            for members in (order[: sizes[0]], order[sizes[0] :]):
                matrix[np.ix_(members, members)]

    ours = fastest(lambda: nt.category_contrast(rdm, labels, n_permutations=N_PERMUTATIONS), 3)
    task = f"category_contrast, {len(matrix)} images, {N_PERMUTATIONS} permutations, bootstrap"
    return report(task, ours, "as many extractions", fastest(extract_in_a_loop, 1), 20)


def speed(scale: float) -> bool:
    rng = np.random.default_rng(0)
    shape = round((N_NATURAL + N_MANMADE) * scale), round(N_UNITS * scale)
    activations = np.maximum(rng.normal(size=shape), 0)
    results = [time_rdm(activations.astype(dtype)) for dtype in (np.float32, np.float64)]
    return all([*results, time_permutations(rng, scale)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="of the paper's size")
    sys.exit(0 if speed(parser.parse_args().scale) else 1)
