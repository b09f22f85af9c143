"""Kinds of unrelated data, for calibration.py. All are simulated but `words` and `resting`.

A kind makes one subject's (point, frame) values. An effect is planted by mixing a further such
subject into all the others.
"""

import os
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr
from resting_run import fetch_resting_run
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from scipy.signal import lfilter

import neurotopo as nt
from neurotopo.runtime.paths import cache_folder

SIDE, N_RUNS, N_REPEATS = 8, 8, 3
N_POINTS = SIDE**2
Y, X = np.indices((SIDE, SIDE)).reshape(2, -1)
BAND = 3 * np.arange(N_POINTS) // N_POINTS
REGIONS = ["a", "b", "c"]
DATA = Path(os.environ.get("NEUROTOPO_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def white(rng, n):
    return rng.normal(size=(N_POINTS, n))


def smoothed(rng, n):
    return gaussian_filter1d(white(rng, n + 20), 2)[:, 10:-10]


def in_space(values):
    return gaussian_filter(values.reshape(SIDE, SIDE, -1), (1.2, 1.2, 0)).reshape(N_POINTS, -1)


SIMULATED = {
    "independent": white,
    "centred": lambda rng, n: (values := white(rng, n)) - values.mean(axis=1, keepdims=True),
    "smoothed": smoothed,
    "autoregressive": lambda rng, n: lfilter([1], [1, -0.8], white(rng, n + 30))[:, 30:],
    "drifts": lambda rng, n: white(rng, n) + white(rng, 1) * np.linspace(-2, 2, n),
    "random walks": lambda rng, n: white(rng, n).cumsum(axis=1),
    "sparse": lambda rng, n: np.maximum(smoothed(rng, n) - 0.3, 0),
    "runs": lambda rng, n: white(rng, n) + white(rng, N_RUNS)[:, runs(n)],
    "repeats": None,  # these need the design, which all subjects share
    "smooth sides": lambda rng, n: in_space(white(rng, n)),
    "smooth in both": lambda rng, n: in_space(smoothed(rng, n)),
}
KINDS = [*SIMULATED, "words", "resting"]
SERIES = {
    "smoothed",
    "autoregressive",
    "drifts",
    "random walks",
    "sparse",
    "smooth in both",
    "resting",
}
WITH_A_MAP = {"smooth sides", "smooth in both", "words", "resting"}


def runs(n):
    return np.arange(n) * N_RUNS // n


@cache
def word_responses():
    """White et al. (2019): 15 subjects' (voxel, condition) responses, in order of place."""
    subjects = []
    for path in sorted((DATA / "white2019_words").glob("sub*.npz")):
        with np.load(path) as data:
            subjects.append(data["responses"].T[np.lexsort(data["ijk"].T[::-1])])
    if not subjects:
        raise FileNotFoundError(f"{DATA} has no white2019_words. Set NEUROTOPO_TEST_DATA.")
    return subjects


@cache
def resting_hemisphere():
    left = nt.open_responses(fetch_resting_run(cache_folder() / "resting")["lh"])
    left = left[(left.std("image") > 0) & left.x.notnull()]
    return left.values, np.c_[left.x, left.y]


def real(kind, rng, count, n):
    """Real subjects with their conditions scrambled, or different stretches of the resting run."""
    if kind == "words":
        chosen = [word_responses()[k] for k in rng.permutation(len(word_responses()))[:count]]
        rows = [own[np.sort(rng.choice(len(own), N_POINTS, replace=False))] for own in chosen]
        return [rng.permutation(own, axis=1) for own in rows]
    values, places = resting_hemisphere()
    spare = values.shape[1] - count * n
    starts = rng.permutation(np.sort(rng.integers(spare + 1, size=count)) + n * np.arange(count))
    near = np.argsort(np.linalg.norm(places - rng.choice(places), axis=1))[: 16 * N_POINTS]
    patch = rng.choice(near, N_POINTS, replace=False)
    rows = patch[np.argsort(places[patch, 1])].reshape(SIDE, SIDE)
    patch = np.take_along_axis(rows, np.argsort(places[rows, 0], axis=1), axis=1).ravel()
    return [values[patch, start : start + n] for start in starts]


def subjects(kind, rng, count, *, shared=0.0, n=120):
    """Responses with the share `shared` of their variance in common; most in the first band."""
    coords = {"x": ("voxel", X), "y": ("voxel", Y), "roi": ("voxel", np.array(REGIONS)[BAND])}
    if kind == "repeats":
        shown = rng.permutation(np.arange(n) // N_REPEATS)
        coords["stimulus"] = ("image", shown)
        drawn = [white(rng, n)[:, shown] + 0.7 * white(rng, n) for _ in range(count + 1)]
    elif kind in SIMULATED:
        drawn = [SIMULATED[kind](rng, n) for _ in range(count + 1)]
    else:
        drawn = real(kind, rng, count + 1, n)
    if kind == "runs":
        coords["run"] = ("image", runs(n))
    common, *own = (values / values.std(axis=1, keepdims=True).clip(1e-9) for values in drawn)
    share = shared * np.array([1, 0.75, 0.4])[BAND, None]
    coords |= {"voxel": np.arange(N_POINTS), "image": np.arange(common.shape[1])}
    return [
        xr.DataArray(
            np.sqrt(1 - share) * values + np.sqrt(share) * common,
            coords | {"subject": number},
            ("voxel", "image"),
        )
        for number, values in enumerate(own, start=1)
    ]


def as_sheet(responses):
    return responses.drop_vars(["subject", "roi"]).rename(voxel="unit")


def pooled_layers(rng, has_map):
    """A brain, and two layers of unequal size that each suit one of its regions better."""
    brain, _ = subjects("independent", rng, 2)
    like = np.argsort(BAND + rng.normal(0, 0.4, N_POINTS))
    is_first = np.arange(N_POINTS) < 25
    places = np.r_[np.indices((5, 5)).reshape(2, -1).T, np.indices((7, 6)).reshape(2, -1).T[:39]]
    for own in (is_first, ~is_first):
        like[own] = np.sort(like[own]) if has_map else rng.permutation(like[own])
    coords = {"x": ("unit", places[:, 1]), "y": ("unit", places[:, 0]), "image": brain.image.values}
    coords["layer"] = ("unit", np.where(is_first, "first", "second"))
    return brain, xr.DataArray(brain.values[like] + white(rng, 120), coords, ("unit", "image"))
