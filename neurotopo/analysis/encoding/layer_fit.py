"""The encoding model of one set of features, for all voxels. NumPy in, NumPy out."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from neurotopo.analysis.encoding.components import Components
from neurotopo.analysis.encoding.folds import Split
from neurotopo.analysis.encoding.ridge import Ridge, held_out_scores
from neurotopo.runtime.threads import map_ranges, n_threads
from neurotopo.schema.standardize import USABLE, reasons_unusable

# The best penalty is near the features' total variance over a voxel's signal-to-noise ratio.
RELATIVE_ALPHAS = np.logspace(-3, 4, 15)
_SMALLER_ALPHAS = np.logspace(-11, -3.5, 16)
_VOXELS_PER_BLOCK = 512
_SCORES = ("r2", "r", "cv_r2", "alpha")


def memory_for_blocks(
    n_voxels: int, n_images: int, n_features: int, n_folds: int, n_alphas: int
) -> float:
    rows = 3 * n_images + (2 * n_folds + 6) * n_features + 3 * n_alphas
    return 8 * rows * min(n_voxels, _VOXELS_PER_BLOCK * n_threads())


def reasons_not_to_fit(brain: np.ndarray, train: np.ndarray) -> np.ndarray:
    """For each row of a (voxel, image) array, why it has no model; USABLE if it has."""
    reasons = reasons_unusable(brain)
    # Only a voxel whose first training responses are all equal can be constant in training.
    suspects = np.flatnonzero((brain[:, train[:8]] == brain[:, train[:1]]).all(axis=1))
    for voxel in suspects[reasons[suspects] == USABLE]:
        reasons[voxel] = reasons_unusable(brain[voxel, train][None])[0]
    return reasons


def fit_layer(
    components: Components,
    brain: np.ndarray,
    columns: np.ndarray,
    voxels: np.ndarray,
    split: Split,
    alphas: np.ndarray | None,
    *,
    keep: Literal["scores", "predictions", "model"],
    advance: Callable[[int], object],
) -> dict[str, np.ndarray]:
    """Fit the rows `voxels` of a (voxel, image) array, whose `columns` match the components.

    Every result has the voxels on its last axis, with NaN for those not fitted.
    """
    design, test_design = split.parts(components.scores.T)
    if alphas is None:
        alphas = _relative_alphas(components.unit_squares) * design.var(axis=0).sum()
    dtype = np.result_type(brain.dtype, np.float32)
    ridge = Ridge(design, split.fold_sizes, split.groups, alphas, dtype)

    shapes: dict[str, tuple[int, ...]] = dict.fromkeys(_SCORES, ())
    if keep != "scores":
        shapes["predictions"] = split.test.shape
    if keep == "model":
        shapes |= {"weights": design.shape[1:], "intercept": ()}
    results = {name: np.full((*shape, len(brain)), np.nan) for name, shape in shapes.items()}
    test_design = ridge.on_axes(test_design)

    def fit_block(start: int, stop: int) -> None:
        block = voxels[start:stop]
        is_run = block[-1] - block[0] == len(block) - 1
        train, test = split.parts(
            brain[block[0] : block[-1] + 1] if is_run else brain[block], columns
        )
        fit = ridge.fit(train)
        found = {"cv_r2": fit.cv_r2, "alpha": alphas[fit.alpha_index]}
        found["predictions"] = ridge.predict(test_design, fit)
        found["r2"], found["r"] = held_out_scores(found["predictions"], test)
        if keep == "model":
            found["weights"], found["intercept"] = ridge.model(fit)
        for name, result in results.items():
            result[..., block] = found[name]
        advance(len(block))

    map_ranges(fit_block, len(voxels), step=_VOXELS_PER_BLOCK)

    results["alpha_at_edge"] = np.isin(results["alpha"], alphas[[0, -1]]) & (len(alphas) > 1)
    if keep == "model":
        results["weights"] = components.to_units(results["weights"])
        results["intercept"] -= components.mean @ results["weights"]
    return results


def _relative_alphas(unit_squares: np.ndarray) -> np.ndarray:
    """The grid goes on down if a twentieth of the units have nearly all the variance.

    Uneven components are no such reason. A filtered time series has them, and with hardly a
    penalty, any such series extrapolates any other across the gap before the test frames.
    """
    varying = np.sort(unit_squares[unit_squares > 0])
    share = varying[: len(varying) * 19 // 20].sum() / varying.sum()
    if not 0 < share < 0.01:
        return RELATIVE_ALPHAS
    return np.r_[_SMALLER_ALPHAS[RELATIVE_ALPHAS[0] * share <= _SMALLER_ALPHAS], RELATIVE_ALPHAS]
