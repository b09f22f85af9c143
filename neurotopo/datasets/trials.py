"""Single trials: z-scoring by run, averaging repeats, and their signal-to-noise ratio."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from neurotopo.runtime.threads import map_ranges
from neurotopo.schema.options import examples
from neurotopo.schema.responses import point_dim, shown_by

_IN_CACHE = 2**20  # values


def trial_labels(stimulus: np.ndarray) -> np.ndarray:
    """ "7#2" is the second showing of stimulus 7, so that two subjects' trials meet rightly."""
    shown = pd.Series(stimulus)
    showing = shown.groupby(shown).cumcount() + 1
    return (shown.astype(str) + "#" + showing.astype(str)).to_numpy().astype(str)


def label_trials(
    responses: xr.DataArray, images: Sequence[int | str] | np.ndarray | None
) -> xr.DataArray:
    n_frames = responses.sizes["image"]
    labels = np.arange(n_frames) if images is None else np.ravel(images)
    if len(labels) != n_frames:
        raise ValueError(f"images has {len(labels):,} labels, but there are {n_frames:,} frames.")
    if pd.isna(labels).any():
        raise ValueError(
            f"images lacks the labels of frames {examples(np.flatnonzero(pd.isna(labels)))}."
        )
    if labels.dtype.kind == "f" and (labels == labels.round()).all():
        labels = labels.astype(np.int64)  # MATLAB keeps whole numbers as doubles
    if images is not None:  # the labels no longer say when each was shown
        responses = responses.assign_coords(frame=("image", np.arange(n_frames)))
    if pd.Index(labels).is_unique:
        return responses.assign_coords(image=labels)
    return responses.assign_coords(image=trial_labels(labels), stimulus=("image", labels))


def zscore_runs(responses: xr.DataArray, *, by: str = "run") -> xr.DataArray:
    """Give each voxel mean 0 and SD 1 within each run. Do this before selecting trials.

    Missing values are skipped. A voxel that is constant in a run becomes missing there, never zero;
    for data in memory, the coordinate `n_missing_runs` counts such runs.

    Examples
    --------
    >>> raw = xr.DataArray([[1, 3, 7, 7]], {"run": ("image", [1, 1, 2, 2])}, ("voxel", "image"))
    >>> nt.zscore_runs(raw).values
    array([[-1.,  1., nan, nan]], dtype=float32)
    """
    if by in getattr(responses, "coords", ()) and "subject" in responses[by].dims:
        each = [
            zscore_runs(responses.isel(subject=k), by=by) for k in range(responses.sizes["subject"])
        ]
        values = xr.Variable.concat([own.variable for own in each], "subject").transpose(
            *responses.dims
        )
        return responses.copy(data=values.data).assign_attrs(zscored_by=by)
    codes, runs = _groups(responses, by)
    if (is_single := np.bincount(codes) < 2).any():
        raise ValueError(
            f"A run needs two frames or more, but {by} {examples(runs[is_single])} has one."
        )

    def zscore(values: np.ndarray) -> np.ndarray:
        scores = np.empty(values.shape, np.float32)
        for run in range(len(runs)):
            part, counts = _deviations(values.take(frames := np.flatnonzero(codes == run), axis=1))
            spread = np.sqrt(np.einsum("ij,ij->i", part, part) / counts)
            part /= np.where(spread > 0, spread, np.nan)[:, None]
            scores[:, frames] = part
        scores[~np.isfinite(values)] = np.nan
        return scores

    scores = _along_images(zscore, responses, len(codes)).assign_coords(responses.coords)
    if scores.chunks is None:
        last = scores.variable.transpose(..., "image")
        n_missing = np.zeros(last.shape[:-1], int)
        has_gaps = np.isnan(last.values.sum(axis=-1))
        n_missing[has_gaps] = (_sums(last.values[has_gaps], codes)[1] == 0).sum(axis=1)
        scores.coords["n_missing_runs"] = (last.dims[:-1], n_missing)
    return scores.assign_attrs(zscored_by=by)


def average_repeats(responses: xr.DataArray, *, by: str | None = None) -> xr.DataArray:
    """Average the trials of each image, skipping missing ones, and count them in `n_repeats`.

    `by` names the coordinate that says what was shown: by default `stimulus`, or else `image`
    itself, whose labels may repeat here. Coordinates that agree across repeats are kept.

    Examples
    --------
    >>> trials = xr.DataArray([[1, 5, 3]], {"image": ["cat", "dog", "cat"]}, ("voxel", "image"))
    >>> nt.average_repeats(trials).values
    array([[2., 5.]], dtype=float32)
    """
    by = by or shown_by(responses)
    codes, images = _groups(responses, by)
    if "n_repeats" in responses.coords and (responses["n_repeats"] != 1).any():
        raise ValueError("These responses are averages already: their n_repeats is not 1.")

    def average(values: np.ndarray) -> np.ndarray:
        totals, counts = _sums(values, codes)
        return (totals / np.where(counts > 0, counts, np.nan)).astype(np.float32)

    averaged = _along_images(average, responses, len(images)).assign_coords(image=images)
    first = np.unique(codes, return_index=True)[1]
    for name, coord in responses.coords.items():
        if coord.dims == ("image",) and name not in ("image", by):
            kept = coord.variable[first]
            if kept[codes].equals(coord.variable):
                averaged.coords[name] = kept
    return averaged.assign_coords(n_repeats=("image", np.bincount(codes)))


def estimate_ncsnr(responses: xr.DataArray, *, by: str | None = None) -> xr.DataArray:
    """Each voxel's signal SD over its noise SD, from single trials, as NSD's authors define it.

    Noise is the mean variance across the repeats of an image; signal is what that leaves of the
    total variance. Z-score by run first. Attach the result to the averages as `ncsnr`.
    """
    codes, _ = _groups(responses, by or shown_by(responses))
    if np.bincount(codes).max() < 2:
        raise ValueError("Noise can only be measured from repeats, but no image is repeated.")

    def ratio(values: np.ndarray) -> np.ndarray:
        trials, n_trials = _deviations(values)
        totals, counts = _sums(np.where(is_present := np.isfinite(values), trials, np.nan), codes)
        residuals = (trials - (totals / np.maximum(counts, 1)).take(codes, axis=1)) * is_present
        weights = 1 / np.maximum(counts - 1, 1).take(codes, axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            noise = np.einsum("ij,ij,ij->i", residuals, residuals, weights) / (counts > 1).sum(1)
            signal = np.maximum(np.einsum("ij,ij->i", trials, trials) / n_trials - noise, 0)
            return np.sqrt(signal / np.where(noise > 0, noise, np.nan)).astype(np.float32)[:, None]

    return _along_images(ratio, responses, 1).squeeze("image").rename("ncsnr").compute()


def _groups(responses: xr.DataArray, by: str) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's group number, and the sorted groups."""
    is_array = isinstance(responses, xr.DataArray)
    point_dim(responses.drop_vars("image", errors="ignore") if is_array else responses)
    if by not in responses.coords or responses[by].dims != ("image",):
        raise ValueError(
            f"The responses need a coordinate {by!r} on 'image'. Add it with "
            f".assign_coords({by}=('image', values)), or name another with by=."
        )
    codes, groups = pd.factorize(responses[by].values, sort=True)
    if (codes < 0).any():
        raise ValueError(f"{by!r} is missing for frames {examples(np.flatnonzero(codes < 0))}.")
    return codes, np.array(groups.tolist())


def _deviations(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each row's mean, with 0 for what is missing; and how many are there, or else 1."""
    is_present = np.isfinite(values)
    counts = np.maximum(is_present.sum(axis=1), 1)
    # Subtracting one of its own values makes a constant row exactly zero, as its mean may not.
    own = np.take_along_axis(values, is_present.argmax(axis=1)[:, None], axis=1)
    deviations = np.zeros(values.shape)
    np.subtract(values, own, out=deviations, where=is_present, dtype=np.float64)
    deviations -= (deviations.sum(axis=1) / counts)[:, None]
    return np.multiply(deviations, is_present, out=deviations), counts


def _sums(values: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The total and the number of the values present in each group of columns."""
    membership = scipy.sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))
    is_present = np.isfinite(values)
    return np.where(is_present, values, 0) @ membership, is_present @ membership


def _along_images(
    kernel: Callable[[np.ndarray], np.ndarray], responses: xr.DataArray, n_out: int
) -> xr.DataArray:
    """Apply a (row, image) kernel a block of rows at a time; lazily if the responses are lazy."""

    def on_block(block: np.ndarray) -> np.ndarray:
        rows = block.reshape(-1, block.shape[-1])
        result = np.empty((len(rows), n_out), np.float32)

        def fill(start: int, stop: int) -> None:
            result[start:stop] = kernel(rows[start:stop])

        map_ranges(fill, len(rows), step=1 + _IN_CACHE // rows.shape[1])
        return result.reshape(*block.shape[:-1], n_out)

    last = responses.transpose(..., "image")
    if last.chunks is None:
        values = on_block(last.values)
    else:
        rows = last.data.rechunk(("auto",) * (last.ndim - 1) + (-1,), block_size_limit=2**25)
        meta = np.empty((0,) * last.ndim, np.float32)
        values = rows.map_blocks(on_block, chunks=(*rows.chunks[:-1], (n_out,)), meta=meta)
    coords = {name: coord for name, coord in last.coords.items() if "image" not in coord.dims}
    labelled = xr.DataArray(values, coords, last.dims, responses.name, responses.attrs)
    return labelled.transpose(*responses.dims)
