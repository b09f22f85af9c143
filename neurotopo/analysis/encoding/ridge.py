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

import numpy as np

from neurotopo.runtime.threads import map_ranges, n_threads

_LARGEST_COUPLING = 20  # an entry of C multiplies the rounding error
_NEGLIGIBLE = 1e-13  # of an eigenvalue
_WORTH_THREADS = 100  # features
_PAIRS_PER_STEP = 256


@dataclass(frozen=True)
class RidgeFit:
    weights: np.ndarray  # (axis, target), for targets of length 1
    mean: np.ndarray
    length: np.ndarray
    alpha_index: np.ndarray
    cv_r2: np.ndarray  # of the chosen penalty, over all the folds


@dataclass(frozen=True)
class _Fold:
    """Everything that depends on the design alone, in the eigenbasis of the fitting rows."""

    rows: slice
    rotation: np.ndarray  # (eigenvector, axis), and then a column for each group's fitting mean
    recentring: np.ndarray  # (group, 1) 2 + its validation rows over its fitting rows
    offset_cost: np.ndarray  # (group,) the error that its mean adds, over its squared sum
    shrinkage: np.ndarray  # (alpha, eigenvector): 1 / (eigenvalue + alpha)
    coupling: np.ndarray  # C
    close: np.ndarray  # (2, pair) places of the second sum, with i ≤ j
    close_gram: np.ndarray  # (pair,) G there, doubled off the diagonal


def memory_for_ridge(n_rows: int, n_features: int, n_folds: int, itemsize: int) -> float:
    """Bytes that `Ridge` holds or needs while it is set up."""
    per_square = 16 + 48 * min(n_folds, n_threads()) + 2 * n_folds * itemsize
    return (24 + itemsize) * n_rows * n_features + per_square * n_features**2


class Ridge:
    """A design, prepared for any number of targets. Threads may share it.

    `design` is (row, feature), with the rows of each fold together; `fold_sizes` counts them. It is
    turned onto its principal axes, where each keeps its own digits in single precision.

    If there are several `groups` of rows, the design and the targets must be centred within each.
    A fold then centres them anew on its fitting rows alone: otherwise its validation rows would be
    minus the sum of those on both sides, which a wide design learns.
    """

    def __init__(
        self,
        design: np.ndarray,
        fold_sizes: np.ndarray,
        groups: np.ndarray,
        alphas: np.ndarray,
        dtype: np.dtype,
    ) -> None:
        self.mean = design.mean(axis=0)
        centred = design - self.mean
        # Working at unit scale keeps single precision from overflowing.
        self.scale = float(np.linalg.norm(centred)) or 1.0
        centred /= self.scale
        self.alphas, self.dtype = alphas / self.scale**2, dtype
        gram = centred.T @ centred
        variances, self.axes = gram.diagonal(), None
        rounding = _rounding(gram)
        if variances.min() <= rounding or np.abs(gram - np.diag(variances)).max() > rounding:
            variances, self.axes = _diagonalised(gram)
            centred = centred @ self.axes
            gram = centred.T @ centred
        self.shrinkage = self._shrinkage(variances)
        # A column that marks each group makes a product hold the targets' sums too.
        self.n_axes, self.groups = len(gram), np.unique(groups, return_inverse=True)[1]
        self.design = np.zeros((len(centred), self.n_axes + self.groups.max() + 1), dtype)
        self.design[:, : self.n_axes] = centred
        self.design[np.arange(len(centred)), self.n_axes + self.groups] = 1
        bounds = np.concatenate([[0], np.cumsum(fold_sizes)])

        def fold(start: int, stop: int) -> _Fold:
            return self._fold(centred, gram, slice(bounds[start], bounds[stop]))

        if self.n_axes >= _WORTH_THREADS:
            self.folds = map_ranges(fold, len(fold_sizes), step=1)
        else:
            self.folds = [fold(k, k + 1) for k in range(len(fold_sizes))]

    def on_axes(self, design: np.ndarray) -> np.ndarray:
        """Other rows of the design, as `predict` takes them."""
        centred = (design - self.mean) / self.scale
        return (centred if self.axes is None else centred @ self.axes).astype(self.dtype)

    def fit(self, targets: np.ndarray) -> RidgeFit:
        """Fit (row, target) values, which must be finite and vary."""
        mean = targets.mean(axis=0, dtype=np.float64)
        # In two parts, so that a mean far larger than the variation costs no accuracy.
        values = targets - mean.astype(self.dtype)
        values -= (mean - mean.astype(self.dtype)).astype(self.dtype)
        length = np.sqrt(np.einsum("ij,ij->j", values, values, dtype=np.float64))
        values /= length.astype(self.dtype)

        products = [self.design[fold.rows].T @ values[fold.rows] for fold in self.folds]
        total = sum(products[1:], products[0])
        errors, unpredicted = np.zeros((len(self.alphas), len(mean))), np.ones(len(mean))
        for fold, product in zip(self.folds, products, strict=True):
            unpredicted += fold.offset_cost @ product[self.n_axes :] ** 2
            errors += self._excess_error(fold, total, product)
        best = errors.argmin(axis=0)
        weights = total[: self.n_axes] * self.shrinkage.T[:, best]
        # The means of short runs are so uncertain that their error would swamp the model's.
        baseline = unpredicted if self.groups.any() else 1
        cv_r2 = 1 - (unpredicted + errors.min(axis=0)) / baseline
        return RidgeFit(weights, mean, length, best, cv_r2)

    def predict(self, on_axes: np.ndarray, fit: RidgeFit) -> np.ndarray:
        """(row, target) predictions."""
        predictions = on_axes @ fit.weights * fit.length
        predictions += fit.mean
        return predictions

    def model(self, fit: RidgeFit) -> tuple[np.ndarray, np.ndarray]:
        """The (feature, target) weights, and the intercepts."""
        weights = fit.weights * (fit.length / self.scale)
        weights = weights if self.axes is None else self.axes @ weights
        return weights, fit.mean - self.mean @ weights

    def _excess_error(self, fold: _Fold, total: np.ndarray, product: np.ndarray) -> np.ndarray:
        """(alpha, target) squared errors, less those of predicting the fitting rows' means."""
        # Both sides are centred on the fitting rows alone. As a group's rows sum to zero, those sum
        # to minus its validation rows, so the sums in a product are all that centring needs.
        others, sums = total - product, slice(self.n_axes, None)
        others[sums] = product[sums]
        product[sums] *= -fold.recentring
        fitting = fold.rotation @ others
        crossed = fold.coupling @ fitting
        crossed -= fold.rotation @ product
        crossed *= fitting
        errors = 2 * fold.shrinkage @ crossed
        for start in range(0, len(fold.close_gram), _PAIRS_PER_STEP):
            i, j = fold.close[:, (some := slice(start, start + _PAIRS_PER_STEP))]
            weights = fold.shrinkage[:, i] * fold.close_gram[some] * fold.shrinkage[:, j]
            errors += weights @ (fitting[i] * fitting[j])
        return errors

    def _fold(self, design: np.ndarray, gram: np.ndarray, rows: slice) -> _Fold:
        own, members = design[rows], self.design[rows, self.n_axes :].T
        n_own = np.bincount(self.groups[rows], minlength=len(members))
        n_fitting = np.bincount(self.groups) - n_own
        inverse = (n_fitting > 0) / n_fitting.clip(1)  # a group held out whole is centred already
        sums = members @ own
        means = -inverse[:, None] * sums
        if n_fitting.sum() < len(gram):  # then the rows' Gram matrix is the smaller
            fitting = np.delete(design, rows, axis=0) - means[np.delete(self.groups, rows)]
            eigenvalues, vectors = _diagonalised(fitting @ fitting.T)
            vectors = fitting.T @ (vectors / np.sqrt(eigenvalues))
        else:
            eigenvalues, vectors = _diagonalised(gram - own.T @ own + means.T @ sums)
        rotated = (own - means[self.groups[rows]]) @ vectors
        own_gram, gaps = rotated.T @ rotated, eigenvalues - eigenvalues[:, None]
        sizes = np.abs(own_gram)
        is_close = sizes >= _LARGEST_COUPLING * np.abs(gaps)
        gaps[is_close] = np.inf
        i, j = close = np.array(np.triu(is_close & (sizes > _NEGLIGIBLE * eigenvalues)).nonzero())
        recentring = 2 + n_own * inverse
        return _Fold(
            rows,
            np.vstack([vectors, means @ vectors]).T.astype(self.dtype, order="C"),
            recentring[:, None].astype(self.dtype),
            recentring * inverse,
            self._shrinkage(eigenvalues),
            (own_gram / gaps).astype(self.dtype),
            close,
            (own_gram[i, j] * (1 + (i < j))).astype(self.dtype),
        )

    def _shrinkage(self, eigenvalues: np.ndarray) -> np.ndarray:
        return (1 / (eigenvalues + self.alphas[:, None])).astype(self.dtype)


def _rounding(gram: np.ndarray) -> float:
    """Of a Gram matrix whose trace is at most 1."""
    return len(gram) * float(np.finfo(float).eps)


def _diagonalised(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Directions without variance get no weight, so a penalty of 0 gives the shortest fit."""
    eigenvalues, vectors = np.linalg.eigh(gram)
    kept = eigenvalues > _rounding(gram)
    return eigenvalues[kept], vectors[:, kept]


def held_out_scores(predicted: np.ndarray, actual: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """R² = 1 − SSE / SST, and Pearson's r, down the columns. NaN where a column is constant."""
    (predicted, predicted_mean), (actual, actual_mean) = _centred(predicted), _centred(actual)
    spread, total, shared = (
        np.einsum("ij,ij->j", *pair)
        for pair in ((predicted, predicted), (actual, actual), (predicted, actual))
    )
    error = (spread + total - 2 * shared).clip(0) + len(actual) * (
        predicted_mean - actual_mean
    ) ** 2
    total[total == 0] = np.nan
    spread[~(spread > 1e-24 * total)] = np.nan
    return 1 - error / total, (shared / np.sqrt(spread * total)).clip(-1, 1)


def _centred(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Subtracting one of its own values makes a constant column exactly zero, as its mean may not.
    centred = columns - (first := columns[0].astype(np.float64))
    centred -= (mean := centred.mean(axis=0))
    return centred, first + mean
