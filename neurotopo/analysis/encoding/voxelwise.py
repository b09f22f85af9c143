"""Linear encoding models: how well a network's features predict each voxel."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from neurotopo.analysis.encoding.components import (
    Components,
    memory_for_components,
    principal_components,
)
from neurotopo.analysis.encoding.folds import Split, plan_split
from neurotopo.analysis.encoding.layer_fit import (
    RELATIVE_ALPHAS,
    fit_layer,
    memory_for_blocks,
    reasons_not_to_fit,
)
from neurotopo.analysis.encoding.ridge import memory_for_ridge
from neurotopo.runtime.progress import in_memory, progress_bar
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.ceilings import has_ceiling, noise_ceiling
from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.labels import find_labels, labels_of, region_names
from neurotopo.schema.options import examples, require_choice, require_count, require_given
from neurotopo.schema.responses import (
    image_order,
    mark_simulated,
    points_of,
    same_images,
    single_subject,
)
from neurotopo.schema.standardize import USABLE
from neurotopo.store.digests import digest

_SMALLER = "Use fewer components, folds, units or voxels, or a larger machine."
_PER_VOXEL = ("r2", "r", "alpha", "alpha_at_edge", "cv_r2")


def encode(
    features: xr.DataArray,
    brain: xr.DataArray,
    *,
    test: Any,
    alphas: ArrayLike | None = None,
    n_components: int | None = 1000,
    pca_features: xr.DataArray | None = None,
    folds: int | str = 5,
    best_layer: str | None = "voxel",
    keep_model: bool = False,
    seed: int = 0,
    warn: bool = True,
    progress: bool = True,
) -> xr.Dataset:
    """Predict each voxel by ridge regression on principal components, and score held-out images.

    Minimises ‖y − Xw − b‖² + α‖w‖² over the training images, with α cross-validated among them for
    each voxel. Nothing is fitted or chosen on the test images. Splits and folds are drawn as by
    `split_images`, and a `test` that plainly leaks is refused. Where both sides have offsets
    between runs, or drifts, these are removed from the training and the test images apart.

    Parameters
    ----------
    features, brain : responses, (unit, image) and (voxel, image)
        Features are centred but not scaled. Each value of their coordinate `layer` gets a model.
    test
        The held-out images: labels, a boolean DataArray on `image`, or a fraction to draw.
    alphas
        The penalties to try. By default 15, from 10⁻³ to 10⁴ times the components' total variance,
        and smaller ones too if a few loud units have nearly all of it.
    n_components
        The most principal components to keep of each layer. None skips PCA.
    pca_features
        The same units' responses to other images, to fit the PCA on instead of the training images.
    folds
        The number of folds, or a coordinate on `image` that names them.
    best_layer
        The layer with the best cross-validated R² is chosen for each "voxel", each "roi", or for
        "all" voxels together. None fits one model to all the units instead.
    keep_model
        Add `weights` (unit, voxel), `intercept`, and `predictions` of the test images. Where
        offsets or drifts were removed, these are of the features and responses without them.
    warn
        Warn if most voxels take the smallest or largest penalty.

    Returns
    -------
    A Dataset on `voxel`: held-out `r2` (1 − SSE/SST) and `r`; `alpha` and `alpha_at_edge`; `cv_r2`;
    `r2_normalized` and `r_normalized` given a ceiling; and the `reason` for any NaN. With several
    layers these are of `best_layer`, and `r2_by_layer` and so on have the dimension `layer` too.

    Examples
    --------
    >>> brain, model = nt.simulate(n_subjects=1), nt.simulate("model")
    >>> scores = nt.encode(model, brain, test=range(400, 500), n_components=50)
    >>> bool(0.5 < scores.r2_normalized.median() < 1)
    True
    """
    features, brain = single_subject(features, "features"), single_subject(brain, "brain")
    if "voxel" in features.dims:  # a stacked subject has no value for the others' voxels
        features = in_memory(features, "the features", progress).dropna("voxel", how="all")
    if not len(features) or not len(brain):
        raise ValueError(
            f"Nothing to fit: there are {len(features)} features, {len(brain)} voxels."
        )
    images = same_images(features=features, brain=brain)
    grid = _checked_alphas(alphas)
    require_given(require_count, n_components=n_components)
    require_choice("best_layer", best_layer, ("voxel", "roi", "all", None))
    if best_layer == "roi" and "roi" not in brain.coords:
        raise ValueError("best_layer='roi' needs the coordinate 'roi', which the brain lacks.")
    layers = _layers(features, pooled=best_layer is None)
    require_memory(brain.nbytes * bool(brain.chunks), task="Reading the brain", way_out=_SMALLER)
    brain = in_memory(brain, "the brain", progress)
    dependence = Dependence.of(features, brain, same_pictures=features)
    split = plan_split(dependence, features, brain, test=test, folds=folds, seed=seed)
    inputs = _Features(
        features, _matched(pca_features, features, n_components), split, n_components
    )
    inputs.require_memory(layers, brain, len(RELATIVE_ALPHAS if grid is None else grid), keep_model)

    values, columns = brain.values, image_order(brain, images)
    reason = reasons_not_to_fit(values, columns[split.train])
    voxels = _voxels_to_fit(reason)
    fits, n_kept = [], []
    with progress_bar("Encoding", len(layers) * len(voxels), unit="voxel", show=progress) as bar:
        for name, units in layers.items():
            components = inputs.components(name, units, progress)
            n_kept.append(components.scores.shape[1])
            arguments = (components, values, columns, voxels, split, grid)
            fits.append(
                fit_layer(*arguments, keep="model" if keep_model else "scores", advance=bar.update)
            )
            del components, arguments  # they hold the layer, and the next is about to be read

    chosen = _best_layers(np.array([fit["cv_r2"] for fit in fits]), brain, best_layer)
    scores = _labelled(fits, list(layers), chosen, reason, brain, columns[split.test])
    if keep_model:
        scores = scores.assign(_model(fits, layers, chosen, features, brain, split))
    scores.attrs = {
        "test_images": images[split.test].tolist(),
        "n_train": len(split.train),
        "n_components": n_kept if len(layers) > 1 else n_kept[0],
        "pca_fitted_on": "training images" if pca_features is None else "pca_features",
        "alphas": None if grid is None else grid.tolist(),
        "folds": folds,
        "layer_chosen_by": best_layer,
        "seed": seed,
        "assumed": dependence.describe(),
    }
    if warn:
        warn_if_mostly_at_edge(scores)
    return mark_simulated(scores, features, brain)


def warn_if_mostly_at_edge(scores: xr.Dataset) -> None:
    """Some voxels without signal always take the largest penalty, so only a majority is news."""
    n_at_edge, n_fitted = int(scores["alpha_at_edge"].sum()), int(scores["alpha"].count())
    if n_at_edge > n_fitted / 2:
        alphas = scores["alpha"].values[scores["alpha_at_edge"].values]
        warnings.warn(
            f"{n_at_edge:,} of {n_fitted:,} voxels took a penalty at the edge of the grid, most "
            f"often {pd.Series(alphas).mode()[0]:.3g} (see alpha_at_edge). Voxels without signal "
            "take the largest, and few images with little noise lead to the smallest. Give wider "
            "alphas to see whether it matters.",
            stacklevel=3,
        )


@dataclass(frozen=True)
class _Features:
    """Reads one layer at a time, and reduces it."""

    responses: xr.DataArray
    pca_responses: xr.DataArray | None
    split: Split
    n_components: int | None

    def components(self, layer: str, units: np.ndarray, show: bool) -> Components:
        name = f"layer {layer!r}" if layer else "features"
        order = image_order(self.responses, self.split.images)
        values = _finite(self.responses, units, name, show)
        basis, columns = values, order[np.sort(self.split.train)]
        if self.pca_responses is not None:
            basis = _finite(self.pca_responses, units, f"pca_features of {name}", show)
            columns = np.argsort(self.pca_responses["image"].values)
            _require_no_test_image(basis, values[:, order[self.split.test]])
        found = principal_components(values, basis, columns, self.n_components)
        found.scores[:] = found.scores[order]
        if not np.ptp(found.scores[self.split.train], axis=0).any():
            raise ValueError(f"No unit of {name} varies over the images fitted on. Leave it out.")
        return found

    def require_memory(
        self, layers: dict[str, np.ndarray], brain: xr.DataArray, n_alphas: int, keep_model: bool
    ) -> None:
        n_units, (n_voxels, n_images) = max(map(len, layers.values())), brain.shape
        n_basis, n_folds = len(self.split.train), len(self.split.fold_sizes)
        is_copied = bool(self.responses.chunks) or len(layers) > 1
        n_bytes: float = n_units * n_images * self.responses.dtype.itemsize * is_copied
        if self.pca_responses is not None:
            n_basis = self.pca_responses.shape[1]
            n_bytes += n_units * n_basis * self.pca_responses.dtype.itemsize
        n_kept = min(n_units, n_basis, self.n_components or n_units)
        n_bytes += max(
            memory_for_components(n_units, n_basis, n_images),
            memory_for_ridge(n_images, n_kept, n_folds, max(4, brain.dtype.itemsize))
            + memory_for_blocks(n_voxels, n_images, n_kept, n_folds, n_alphas),
        )
        if keep_model:
            n_bytes += 16 * n_voxels * (len(self.responses) + len(layers) * len(self.split.test))
        require_memory(
            n_bytes,
            task=f"Encoding {n_voxels:,} voxels from {n_units:,} units over {n_images:,} images",
            way_out=_SMALLER,
        )


def _checked_alphas(alphas: ArrayLike | None) -> np.ndarray | None:
    if alphas is None:
        return None
    grid = np.atleast_1d(alphas)
    is_numeric = grid.dtype.kind in "iuf" and grid.ndim == 1 and len(grid)
    if not is_numeric or not (np.isfinite(grid) & (grid >= 0)).all():
        raise ValueError(f"alphas must be finite numbers, 0 or more, but got [{examples(grid)}].")
    return np.unique(grid).astype(float)


def _layers(features: xr.DataArray, *, pooled: bool) -> dict[str, np.ndarray]:
    if pooled or "layer" not in features.coords:
        return {"": np.arange(len(features))}
    names = region_names(np.broadcast_to(features["layer"].values, len(features)))
    if "network" in features.coords and len(np.unique(features["network"].values)) > 1:
        names = region_names(features["network"].values) + np.str_(":") + names
    return {name: np.flatnonzero(names == name) for name in dict.fromkeys(names.tolist())}


def _matched(
    others: xr.DataArray | None, features: xr.DataArray, n_components: int | None
) -> xr.DataArray | None:
    if others is None:
        return None
    if n_components is None:
        raise ValueError("pca_features was given, but n_components=None skips PCA. Give a number.")
    others = single_subject(others, "pca_features")
    same_images(pca_features=others)
    rows = find_labels(
        labels_of(features, str(features.dims[0])),
        labels_of(others, str(others.dims[0])),
        lambda absent: (
            f"pca_features lacks {len(absent):,} of the units of features ({examples(absent)}). "
            "Extract the same layers for both."
        ),
    )
    return others if np.array_equal(rows, np.arange(len(others))) else others[rows]


def _finite(responses: xr.DataArray, units: np.ndarray, name: str, show: bool) -> np.ndarray:
    values = in_memory(
        responses if len(units) == len(responses) else responses[units], name, show
    ).values
    is_finite = np.isfinite(values.min(axis=1)) & np.isfinite(values.max(axis=1))
    if not is_finite.all():
        dim = responses.dims[0]
        raise ValueError(
            f"{np.count_nonzero(~is_finite):,} {dim}s of {name} have missing or infinite values "
            f"(labelled {examples(responses[dim].values[units[~is_finite]])}). Drop them, as with "
            f".dropna({dim!r})."
        )
    return values


def _require_no_test_image(basis: np.ndarray, tested: np.ndarray) -> None:
    """By value, since two sets of images may well both be labelled 0, 1, 2, ..."""
    seen = {digest([column.astype(np.float32)]) for column in basis.T}
    n_shared = sum(digest([column.astype(np.float32)]) in seen for column in tested.T)
    if n_shared:
        raise ValueError(
            f"pca_features includes {n_shared:,} of the test images. Drop them from it."
        )


def _voxels_to_fit(reason: np.ndarray) -> np.ndarray:
    if not (reason == USABLE).any():
        raise ValueError(
            f"No voxel of the brain can be fitted ({examples(np.unique(reason))}). If some images "
            "are missing everywhere, drop them with .dropna('image', how='all')."
        )
    return np.flatnonzero(reason == USABLE)


def _best_layers(cv_r2: np.ndarray, brain: xr.DataArray, by: str | None) -> np.ndarray:
    cv_r2 = np.nan_to_num(cv_r2)
    if by in ("roi", "all"):
        groups = np.broadcast_to(brain["roi"].values if by == "roi" else "", len(brain))
        cv_r2 = pd.DataFrame(cv_r2.T).groupby(region_names(groups)).transform("sum").to_numpy().T
    return cv_r2.argmax(axis=0)


def _labelled(
    fits: list[dict[str, np.ndarray]],
    layers: list[str],
    chosen: np.ndarray,
    reason: np.ndarray,
    brain: xr.DataArray,
    test_columns: np.ndarray,
) -> xr.Dataset:
    dim = str(brain.dims[0])
    by_layer = {name: np.array([fit[name] for fit in fits]) for name in _PER_VOXEL}
    explanations = {"r2": "constant on the test images", "r": "constant prediction"}
    if has_ceiling(brain):
        ceiling = noise_ceiling(brain[:, test_columns]).values
        ceiling = np.where(ceiling > 0, ceiling, np.nan)
        by_layer["r2_normalized"] = by_layer["r2"] / ceiling
        by_layer["r_normalized"] = by_layer["r"] / np.sqrt(ceiling)
        explanations["r2_normalized"] = "zero or unknown ceiling"

    # A network can be predicted too, and then its own layers must not be taken for the features'.
    scores = points_of(brain).drop_vars("layer", errors="ignore")
    for name, values in by_layer.items():
        scores[name] = (dim, values[chosen, np.arange(len(brain))])
        if len(layers) > 1:
            scores[f"{name}_by_layer"] = (("layer", dim), values)
    if layers != [""]:
        scores["best_layer"] = (dim, np.where(reason == USABLE, np.array(layers)[chosen], ""))
    if len(layers) > 1:
        scores.coords["layer"] = layers
    for name, why in explanations.items():
        reason = np.where((reason == USABLE) & scores[name].isnull().values, why, reason)
    return scores.assign(reason=(dim, reason))


def _model(
    fits: list[dict[str, np.ndarray]],
    layers: dict[str, np.ndarray],
    chosen: np.ndarray,
    features: xr.DataArray,
    brain: xr.DataArray,
    split: Split,
) -> dict[str, xr.DataArray]:
    """Each voxel's weights are zero outside its best layer."""
    weights = np.zeros((len(features), len(brain)))
    intercept, predictions = fits[0]["intercept"], fits[0]["predictions"]
    for number, (fit, units) in enumerate(zip(fits, layers.values(), strict=True)):
        own = chosen == number
        weights[np.ix_(units, own)] = fit["weights"][:, own]
        intercept[own], predictions[:, own] = fit["intercept"][own], fit["predictions"][:, own]
    weights[:, np.isnan(intercept)] = np.nan
    dim, unit = brain.dims[0], "feature" if "unit" in brain.dims else "unit"
    tested = {"image": split.images[split.test].tolist()}
    return {
        "weights": xr.DataArray(weights, {unit: features[features.dims[0]].values}, (unit, dim)),
        "intercept": xr.DataArray(intercept, dims=[dim]),
        "predictions": xr.DataArray(predictions, tested, ("image", dim)),
    }
