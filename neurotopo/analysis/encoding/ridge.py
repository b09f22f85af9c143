"""Ridge regression with an intercept and a cross-validated penalty per target.

Minimises ‖y − Xw − b‖² + α‖w‖². The error of a fold with validation design V and targets y is
‖y‖² − 2 wᵀVᵀy + wᵀGw, where G = VᵀV. So the targets are passed over once, and no prediction is
formed. In the eigenbasis of the fitting rows, wᵢ = sᵢfᵢ with sᵢ = 1 / (λᵢ + α). Since
sᵢsⱼ = (sᵢ − sⱼ) / (λⱼ − λᵢ),

    wᵀGw = 2 Σ sᵢ fᵢ (Cf)ᵢ + Σ sᵢ sⱼ Gᵢⱼ fᵢ fⱼ,   where Cᵢⱼ = Gᵢⱼ / (λⱼ − λᵢ),

so one product, Cf, serves every penalty. The second sum has the diagonal, and the few pairs whose
eigenvalues are too close to divide by. NumPy in, NumPy out.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

_LARGEST_COUPLING = 20  # an entry of C multiplies the rounding error
_NEGLIGIBLE = 1e-13  # of an eigenvalue


@dataclass(frozen=True)
class RidgeFit:
    weights: np.ndarray  # (feature, target)
    intercept: np.ndarray
    alpha_index: np.ndarray
    cv_r2: np.ndarray  # of the chosen penalty, over all the folds


@dataclass(frozen=True)
class _Fold:
    """Everything that depends on the design alone, in the eigenbasis of the fitting rows."""

    rows: slice
    n_fitting: int
    design_sum: np.ndarray  # of the validation rows
    fitting_mean: np.ndarray
    rotation: np.ndarray  # (eigenvector, feature)
    shrinkage: np.ndarray  # (alpha, eigenvector): 1 / (eigenvalue + alpha)
    coupling: np.ndarray  # C
    close: np.ndarray  # (2, pair) places of the second sum, with i ≤ j
    close_gram: np.ndarray  # (pair,) G there, doubled off the diagonal


def memory_for_ridge(n_rows: int, n_features: int, n_folds: int, itemsize: int) -> float:
    """Bytes that `Ridge` holds or needs while it is set up."""
    return (16 + itemsize) * n_rows * n_features + (56 + 2 * n_folds * itemsize) * n_features**2


class Ridge:
    """A design, prepared for any number of targets.

    `design` is (row, feature), with the rows of each fold together; `fold_sizes` counts them. In
    single precision its columns should be principal components, so that each keeps its own digits.
    """

    def __init__(
        self, design: np.ndarray, fold_sizes: np.ndarray, alphas: np.ndarray, dtype: np.dtype
    ) -> None:
        self.mean = design.mean(axis=0)
        centred = design - self.mean
        # Working at unit scale keeps single precision from overflowing.
        self.scale = float(np.linalg.norm(centred)) or 1.0
        centred /= self.scale
        self.alphas, self.dtype = alphas / self.scale**2, dtype
        self.design = centred.astype(dtype)
        gram = centred.T @ centred
        self.rotation, self.shrinkage = self._for_products(*_diagonalised(gram))
        bounds = np.concatenate([[0], np.cumsum(fold_sizes)])
        self.folds = [self._fold(centred, gram, slice(*rows)) for rows in pairwise(bounds)]

    def fit(self, targets: np.ndarray) -> RidgeFit:
        """Fit (row, target) values, which must be finite and vary."""
        mean = targets.mean(axis=0, dtype=np.float64)
        # In two parts, so that a mean far larger than the variation costs no accuracy.
        values = targets - mean.astype(self.dtype)
        values -= (mean - mean.astype(self.dtype)).astype(self.dtype)
        length = np.sqrt(np.einsum("ij,ij->j", values, values, dtype=np.float64))
        values /= length.astype(self.dtype)

        sums = [values[fold.rows].sum(axis=0) for fold in self.folds]
        products = [self.design[fold.rows].T @ values[fold.rows] for fold in self.folds]
        total = sum(products[1:], products[0])
        errors = np.ones((len(self.alphas), len(mean)))
        for fold, product, own_sum in zip(self.folds, products, sums, strict=True):
            errors += self._excess_error(fold, total, product, own_sum)
        best = errors.argmin(axis=0)
        weights = self.rotation.T @ (self.rotation @ total * self.shrinkage[best].T)
        weights = weights * (length / self.scale)
        return RidgeFit(weights, mean - self.mean @ weights, best, 1 - errors.min(axis=0))

    def predict(self, design: np.ndarray, fit: RidgeFit) -> np.ndarray:
        """(row, target) predictions."""
        centred = ((design - self.mean) / self.scale).astype(self.dtype)
        at_mean = fit.intercept + self.mean @ fit.weights
        return centred @ (fit.weights * self.scale).astype(self.dtype) + at_mean

    def _excess_error(
        self, fold: _Fold, total: np.ndarray, product: np.ndarray, own_sum: np.ndarray
    ) -> np.ndarray:
        """(alpha, target) squared errors, less the validation targets' sum of squares."""
        # Both sides are centred on the fitting rows alone. As all rows sum to zero, those sum to
        # minus the validation rows.
        n_own = fold.rows.stop - fold.rows.start
        offset = -own_sum / fold.n_fitting
        centred_sum = own_sum - n_own * offset
        others = total - product
        others += np.outer(fold.fitting_mean, own_sum)
        fitting = fold.rotation @ others
        shifts = np.column_stack([fold.design_sum, fold.fitting_mean])
        np.matmul(shifts, np.array([offset, centred_sum]), out=others)
        crossed = fold.rotation @ np.subtract(others, product, out=others)
        crossed += fold.coupling @ fitting
        crossed *= fitting
        errors = (n_own * offset - 2 * own_sum) * offset + 2 * fold.shrinkage @ crossed
        for start in range(0, len(fold.close_gram), step := 256):
            (i, j), gram = (
                fold.close[:, start : start + step],
                fold.close_gram[start : start + step],
            )
            errors += fold.shrinkage[:, i] * gram * fold.shrinkage[:, j] @ (fitting[i] * fitting[j])
        return errors

    def _fold(self, design: np.ndarray, gram: np.ndarray, rows: slice) -> _Fold:
        own = design[rows]
        own_sum, n_fitting = own.sum(axis=0), len(design) - len(own)
        mean = -own_sum / n_fitting
        eigenvalues, vectors = _diagonalised(gram - own.T @ own + np.outer(mean, own_sum))
        rotated = (own - mean) @ vectors
        own_gram, gaps = rotated.T @ rotated, eigenvalues - eigenvalues[:, None]
        is_close = np.abs(own_gram) >= _LARGEST_COUPLING * np.abs(gaps)
        coupling = (own_gram / np.where(is_close, np.inf, gaps)).astype(self.dtype)
        i, j = close = np.array(
            np.triu(is_close & (abs(own_gram) > _NEGLIGIBLE * eigenvalues)).nonzero()
        )
        close_gram = (own_gram[i, j] * (1 + (i < j))).astype(self.dtype)
        own_sum, mean = own_sum.astype(self.dtype), mean.astype(self.dtype)
        products = self._for_products(eigenvalues, vectors)
        return _Fold(rows, n_fitting, own_sum, mean, *products, coupling, close, close_gram)

    def _for_products(
        self, eigenvalues: np.ndarray, vectors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        shrinkage = 1 / (eigenvalues + self.alphas[:, None])
        return vectors.T.astype(self.dtype, order="C"), shrinkage.astype(self.dtype)


def _diagonalised(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Directions without variance get no weight, so a penalty of 0 gives the shortest fit."""
    eigenvalues, vectors = np.linalg.eigh(gram)
    kept = eigenvalues > len(gram) * np.finfo(float).eps
    return eigenvalues[kept], vectors[:, kept]


def held_out_scores(predicted: np.ndarray, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """R² = 1 − SSE / SST, and Pearson's r, along the rows. NaN where a row is constant."""
    error = np.sum((actual - predicted) ** 2, axis=1)
    # Subtracting one of its own values makes a constant row exactly zero, as its mean may not.
    predicted, actual = (rows - rows[:, :1].astype(np.float64) for rows in (predicted, actual))
    predicted, actual = (rows - rows.mean(axis=1, keepdims=True) for rows in (predicted, actual))
    spread, total = (np.einsum("ij,ij->i", rows, rows) for rows in (predicted, actual))
    total[total == 0] = np.nan
    spread[~(spread > 1e-24 * total)] = np.nan
    r = np.einsum("ij,ij->i", predicted, actual) / np.sqrt(spread * total)
    return 1 - error / total, r.clip(-1, 1)
