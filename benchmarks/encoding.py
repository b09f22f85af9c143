"""`encode` against himalaya and scikit-learn, on simulated data of the size of one NSD subject.

    python benchmarks/encoding.py [--scale 0.1] [--only neurotopo scikit-learn]

Each contender runs in a process of its own, whose peak memory includes the data.
"""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

N_TRAIN, N_TEST, N_COMPONENTS, N_VOXELS = 8_000, 2_000, 1_000, 19_165
ALPHAS = np.logspace(0, 4.5, 10)
MIN_SPEEDUP, MAX_GB, R2_TOLERANCE = 8, 3, 1e-3


def problem(scale):
    """(image, feature) and (image, voxel) float32 arrays, and the number of training images."""
    n_train, n_test, n_features, n_voxels = (
        round(scale * n) for n in (N_TRAIN, N_TEST, N_COMPONENTS, N_VOXELS)
    )
    rng = np.random.default_rng(0)
    spectrum = np.arange(1, n_features + 1, dtype="f4") ** -0.5
    features = rng.standard_normal((n_train + n_test, n_features), "f4") * spectrum
    weights = rng.standard_normal((n_features, n_voxels), "f4") / np.linalg.norm(spectrum)
    weights *= np.sqrt(rng.uniform(0.02, 1, n_voxels)).astype("f4")
    brain = features @ weights
    for rows in np.array_split(brain, 20):
        rows += rng.standard_normal(rows.shape, "f4") + 3
    return features, brain, n_train


def prepare_neurotopo():
    import xarray as xr

    from neurotopo import encode

    def run(features, brain, n_train):
        return encode(
            xr.DataArray(features, dims=("image", "unit")),
            xr.DataArray(brain, dims=("image", "voxel")),
            test=range(n_train, len(brain)),
            alphas=ALPHAS,
            progress=False,
        ).r2.values

    return run


def prepare_himalaya():
    from himalaya.ridge import RidgeCV

    batches = {"n_targets_batch": 2000, "n_alphas_batch": 5}
    return _scoring(RidgeCV(ALPHAS, fit_intercept=True, cv=5, solver_params=batches))


def prepare_scikit_learn():
    from sklearn.linear_model import RidgeCV

    return _scoring(RidgeCV(ALPHAS, alpha_per_target=True))


def _scoring(model):
    from sklearn.metrics import r2_score

    def run(features, brain, n_train):
        predicted = model.fit(features[:n_train], brain[:n_train]).predict(features[n_train:])
        return r2_score(brain[n_train:], predicted, multioutput="raw_values")

    return run


CONTENDERS = {
    "neurotopo": prepare_neurotopo,
    "himalaya": prepare_himalaya,
    "scikit-learn": prepare_scikit_learn,
}


def measure(name, scale):
    run, data = CONTENDERS[name](), problem(scale)
    start = time.perf_counter()
    r2 = run(*data)
    seconds = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9, r2.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="of every dimension")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    options = parser.parse_args()
    results = {}
    for name in options.only:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[name] = seconds, gb, r2 = pool.submit(measure, name, options.scale).result()
        print(f"{name:13}{seconds:7.1f} s {gb:6.2f} GB   mean held-out R² {r2:.5f}", flush=True)
    if len(results) < 2 or "neurotopo" not in results:
        return 0
    seconds, gb, r2 = results.pop("neurotopo")
    speedup = min(peer[0] for peer in results.values()) / seconds
    shortfall = max(peer[2] for peer in results.values()) - r2
    print(f"{speedup:.1f} times as fast as the faster peer (target: {MIN_SPEEDUP})")
    is_met = speedup >= MIN_SPEEDUP and gb <= MAX_GB and shortfall <= R2_TOLERANCE
    return int(options.scale == 1 and not is_met)


if __name__ == "__main__":
    sys.exit(main())
