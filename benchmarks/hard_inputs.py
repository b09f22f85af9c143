"""Cost matrices on which assignment solvers are known to struggle. The tests use them too."""

from collections.abc import Callable

import numpy as np

Maker = Callable[[np.random.Generator, int, int], np.ndarray]


def _correlation_cost(rng: np.random.Generator, n: int, m: int, n_images: int) -> np.ndarray:
    sides = [rng.normal(size=(size, n_images)) for size in (n, m)]
    for side in sides:
        side -= side.mean(axis=1, keepdims=True)
        side /= np.linalg.norm(side, axis=1, keepdims=True)
    return (1 - sides[0] @ sides[1].T).astype(np.float32)


def _duplicates(rng: np.random.Generator, n: int, m: int, copies: int) -> np.ndarray:
    distinct = _correlation_cost(rng, n // copies + 1, m // copies + 1, 50)
    rows, columns = (
        rng.integers(count, size=k) for count, k in zip(distinct.shape, (n, m), strict=True)
    )
    return distinct[np.ix_(rows, columns)]


def _mostly(rng: np.random.Generator, n: int, m: int, filler: float, share: float) -> np.ndarray:
    cost = np.where(rng.random((n, m)) < share, filler, rng.random((n, m)))
    k = min(n, m)
    cost[rng.permutation(n)[:k], rng.permutation(m)[:k]] = rng.random(k)
    return cost


def _few_cheap_columns(rng: np.random.Generator, n: int, m: int) -> np.ndarray:
    return (rng.random((n, m)) + 1000 * (np.arange(m) >= m // 20)).astype(np.float32)


def _rectified(rng: np.random.Generator, n: int, m: int) -> np.ndarray:
    features = rng.normal(size=(20, 300)) / np.arange(1, 21)[:, None]
    voxels = rng.normal(0.5, 1, size=(n, 20)) @ features + rng.normal(size=(n, 300))
    units = np.maximum(rng.normal(size=(m, 20)) @ features - 1, 0) + 1e-3 * rng.random((m, 300))
    for side in (voxels, units):
        side -= side.mean(axis=1, keepdims=True)
        side /= np.linalg.norm(side, axis=1, keepdims=True)
    return (1 - voxels @ units.T).astype(np.float32)


HARD_INPUTS: dict[str, Maker] = {
    "uniform": lambda rng, n, m: rng.random((n, m)),
    "duplicates, 3 copies": lambda rng, n, m: _duplicates(rng, n, m, 3),
    "duplicates, 20 copies": lambda rng, n, m: _duplicates(rng, n, m, 20),
    "duplicates, 200 copies": lambda rng, n, m: _duplicates(rng, n, m, 200),
    "all equal": lambda rng, n, m: np.ones((n, m)),
    "3 images": lambda rng, n, m: _correlation_cost(rng, n, m, 3),
    "5 images": lambda rng, n, m: _correlation_cost(rng, n, m, 5),
    "rank one": lambda rng, n, m: np.outer(rng.random(n), rng.random(m)),
    "hub columns": lambda rng, n, m: rng.random((n, m)) + 20 * rng.random(m),
    "identical rows": lambda rng, n, m: np.tile(rng.random(m), (n, 1)),
    "integers to 2": lambda rng, n, m: rng.integers(2, size=(n, m)),
    "integers to 100": lambda rng, n, m: rng.integers(100, size=(n, m)),
    "integers to 1,000": lambda rng, n, m: rng.integers(1000, size=(n, m)),
    "integers to 10⁹": lambda rng, n, m: rng.integers(10**9, size=(n, m)),
    "integer hubs": lambda rng, n, m: rng.integers(5, size=(n, m)) + rng.integers(20, size=m),
    "half inf": lambda rng, n, m: _mostly(rng, n, m, np.inf, 0.5),
    "nearly all inf": lambda rng, n, m: _mostly(rng, n, m, np.inf, 0.999),
    "nearly all 1e18": lambda rng, n, m: _mostly(rng, n, m, 1e18, 0.997),
    "scaled by 1e-30": lambda rng, n, m: rng.random((n, m)) * 1e-30,
    "offset by 1e9": lambda rng, n, m: rng.random((n, m)) + 1e9,
    "obvious answer": lambda rng, n, m: rng.random((n, m)) - 2 * np.eye(n, m),
    "shortlists cannot match": _few_cheap_columns,
    "rectified units": _rectified,
}


def _noise(rng: np.random.Generator, n: int, m: int, n_images: int = 50) -> list[np.ndarray]:
    return [rng.normal(size=(size, n_images)) for size in (n, m)]


def _copies(rng: np.random.Generator, n: int, m: int, copies: int) -> list[np.ndarray]:
    distinct = _noise(rng, n // copies + 1, m // copies + 1)
    return [rng.choice(side, size) for side, size in zip(distinct, (n, m), strict=True)]


def _hubs(rng: np.random.Generator, n: int, m: int) -> list[np.ndarray]:
    common, (first, second) = rng.normal(size=50), _noise(rng, n, m)
    return [first + 2 * common, second + 3 * rng.normal(size=(m, 1)) * common]


# The same troubles as responses, (n, image) and (m, image), for mappings that hold no matrix.
HARD_SIDES: dict[str, Callable[[np.random.Generator, int, int], list[np.ndarray]]] = {
    "noise": _noise,
    "3 copies": lambda rng, n, m: _copies(rng, n, m, 3),
    "500 copies": lambda rng, n, m: _copies(rng, n, m, 500),
    "all equal": lambda rng, n, m: _copies(rng, n, m, 10**9),
    "nearly equal": lambda rng, n, m: [np.arange(50) + 0.01 * s for s in _noise(rng, n, m)],
    "3 images": lambda rng, n, m: _noise(rng, n, m, 3),
    "5 images": lambda rng, n, m: _noise(rng, n, m, 5),
    "hub columns": _hubs,
    "identical rows": lambda rng, n, m: [
        np.tile(rng.normal(size=50), (n, 1)),
        _noise(rng, 1, m)[1],
    ],
    "integers": lambda rng, n, m: [
        np.c_[s[:, :6] > 0, [[0, 1]] * len(s)] for s in _noise(rng, n, m)
    ],
}
