"""Exact principal components, from the smaller Gram matrix. NumPy in, NumPy out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

_VALUES_PER_BLOCK = 2**23


@dataclass(frozen=True)
class Components:
    """Scores of images on the components of a basis set, which is centred but not scaled."""

    scores: np.ndarray  # (image, component)
    mean: np.ndarray  # (unit,)
    basis: np.ndarray  # (unit, image), as given
    columns: np.ndarray  # the images of `basis` that count
    axes: np.ndarray  # (unit, component), or (basis image, component) if `is_dual`
    is_dual: bool
    unit_squares: np.ndarray  # (unit,) sums over the basis, about the mean

    def to_units(self, weights: np.ndarray) -> np.ndarray:
        """Weights on the units that act as these (component, target) weights do."""
        if not self.is_dual:
            return self.axes @ weights
        blocks = _centred_rows(self.basis, self.columns, self.mean)
        return np.concatenate([block @ self.axes @ weights for _, block in blocks])


def memory_for_components(n_units: int, n_basis: int, n_images: int) -> float:
    """Bytes beyond the inputs."""
    size = min(n_units, n_basis)
    return 8 * (5 * size**2 + 2 * n_images * size + 3 * _VALUES_PER_BLOCK)


def principal_components(
    values: np.ndarray, basis: np.ndarray, columns: np.ndarray, n_components: int | None
) -> Components:
    """Fit on `basis[:, columns]` and project `values`; both are (unit, image).

    Components without variance are dropped, so there may be fewer than asked for. Keeping all is
    only a rotation, which ridge regression does not notice.
    """
    n_units, n_basis = len(basis), len(columns)
    mean = np.concatenate(
        [basis[rows][:, columns].mean(axis=1, dtype=np.float64) for rows in _steps(*basis.shape)]
    )
    is_dual = n_units > n_basis
    gram = np.zeros((min(n_units, n_basis),) * 2)
    if is_dual:
        unit_squares = np.empty(n_units)
        for rows, block in _centred_rows(basis, columns, mean):
            gram += block.T @ block
            unit_squares[rows] = np.vecdot(block, block)
    else:
        for part in _steps(n_basis, n_units):
            block = basis[:, columns[part]] - mean[:, None]
            gram += block @ block.T
        unit_squares = gram.diagonal().copy()

    size = len(gram)
    n_kept = min(size, n_components or size)
    if n_kept < size / 4:
        variances, vectors = eigh(gram, subset_by_index=(size - n_kept, size - 1))
    else:
        variances, vectors = np.linalg.eigh(gram)
    eps = np.finfo(float).eps
    rounding_of_means = n_basis * np.sum((8 * eps * mean) ** 2)
    is_real = variances > max(variances[-1] * size * eps, rounding_of_means)
    kept = np.flatnonzero(is_real)[::-1][:n_kept]
    axes = vectors[:, kept] / (np.sqrt(variances[kept]) if is_dual else 1)

    scores = np.zeros((values.shape[1], len(kept)))
    if is_dual:
        others = np.arange(len(scores))
        if values is basis:  # whose own scores are in the eigenvectors
            scores[columns], others = axes * variances[kept], np.delete(others, columns)
        # Of the two orders in which three matrices multiply, take the shorter.
        is_short = len(others) * n_basis < len(kept) * (len(others) + n_basis)
        sums = np.zeros((len(others), n_basis if is_short else len(kept)))
        for rows, block in _centred_rows(basis, columns, mean, values.shape[1]):
            centred = values[rows].take(others, axis=1) - mean[rows, None]
            sums += centred.T @ (block if is_short else block @ axes)
        scores[others] = sums @ axes if is_short else sums
    else:
        for part in _steps(len(scores), n_units):
            scores[part] = (values[:, part] - mean[:, None]).T @ axes
    return Components(scores, mean, basis, columns, axes, is_dual, unit_squares)


def _centred_rows(
    basis: np.ndarray, columns: np.ndarray, mean: np.ndarray, width: int = 0
) -> Iterator[tuple[slice, np.ndarray]]:
    for rows in _steps(len(basis), max(width, basis.shape[1])):
        yield rows, basis[rows][:, columns] - mean[rows, None]


def _steps(count: int, width: int) -> Iterator[slice]:
    step = max(1, _VALUES_PER_BLOCK // width)
    return (slice(start, start + step) for start in range(0, count, step))
