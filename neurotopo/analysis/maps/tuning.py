"""What each point responds to: orientation, frequency, colour and category."""

from collections.abc import Mapping, Sequence
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.runtime.progress import dask_progress
from neurotopo.schema.labels import Labels, images_by_category, label_series
from neurotopo.schema.options import examples, require_choice
from neurotopo.schema.placing import ANY_PLACED_ON, require_other_pictures
from neurotopo.schema.responses import points_of, single_subject

MACAQUE_PEAK_RATE = 33.39  # spikes a second: the median of Ringach et al. (2002)
Groups = Mapping[str, Sequence[str]] | str | None
_GROUPS = {
    "floc": {
        "faces": ["adult", "child"],
        "bodies": ["body", "limb"],
        "characters": ["word", "number"],
        "places": ["house", "corridor"],
        "objects": ["car", "instrument"],
    }
}


def orientation_tuning(responses: xr.DataArray, *, progress: bool = True) -> xr.Dataset:
    """Each point's preferred orientation and how sharply it is tuned, from responses to gratings.

    With r(θ) the mean response to the orientation θ, the preference is half the angle of
    Σ r(θ) exp(2iθ), and the circular variance is 1 − |Σ r(θ) exp(2iθ)| / Σ r(θ). A point that has
    negative responses is first raised until its lowest is 0.

    Parameters
    ----------
    responses
        Of one subject or layer, with `orientation` on `image` in evenly spaced degrees, as from
        `models.gratings`.

    Returns
    -------
    A Dataset on the points. A point that never varies, or has missing values, has NaN.

    preference, circular_variance
        In degrees from 0 to 180; and from 0, for one orientation alone, to 1, for all alike.
    modulation, is_responsive
        The range of r(θ), and whether its mean is above 1. Both are on the scale at which the
        median point's peak is a macaque neuron's, 33.39.
    frequency, color
        The level with the greatest mean response, if `image` has these coordinates.

    Examples
    --------
    >>> images = {"orientation": ("image", [0, 45, 90, 135])}
    >>> tuning = nt.orientation_tuning(xr.DataArray([[1, 4, 1, 0]], images, ("unit", "image")))
    >>> round(tuning.preference.item()), round(tuning.circular_variance.item(), 2)
    (45, 0.33)
    """
    responses = single_subject(responses)
    require_other_pictures(responses)
    shown = {"orientation": _orientations(responses)}
    for name in ("frequency", "color"):
        if name in responses.coords and responses[name].dims == ("image",):
            shown[name] = responses[name].values
    levels = {name: np.unique(values) for name, values in shown.items()}
    members = np.hstack([shown[name][:, None] == levels[name] for name in shown])
    values = responses.data
    weights = (members / members.sum(axis=0)).astype(np.result_type(values.dtype, np.float32))
    with dask_progress("Reading responses", show=progress):
        means, low, high = dask.compute(values @ weights, values.min(axis=1), values.max(axis=1))
    varies = np.isfinite(low) & np.isfinite(high) & (high > low)
    if not varies.any():
        raise ValueError("No point responds differently to these gratings, so none has a tuning.")
    means = (
        np.where(varies[:, None], means, np.nan).astype(np.float64) - np.minimum(low, 0)[:, None]
    )
    ends = np.cumsum([len(each) for each in levels.values()])
    curves = dict(zip(levels, np.split(means, ends[:-1], axis=1), strict=True))

    curve = curves.pop("orientation")
    curve = curve * (MACAQUE_PEAK_RATE / np.nanmedian(curve.max(axis=1)))
    resultant = (curve / curve.sum(axis=1)[:, None]) @ np.exp(
        2j * np.radians(levels["orientation"])
    )
    # A resultant within rounding of zero points nowhere.
    angle = np.where(abs(resultant) > 1e-6, np.degrees(np.angle(resultant)) / 2, np.nan)
    found = {
        "preference": angle.round(9) % 180,
        "circular_variance": np.clip(1 - abs(resultant), 0, 1),
        "modulation": np.ptp(curve, axis=1),
        "is_responsive": curve.mean(axis=1) > 1,
    }
    for name, own in curves.items():
        missing: Any = np.nan if levels[name].dtype.kind in "iuf" else ""
        found[name] = np.where(varies, levels[name][np.nan_to_num(own).argmax(axis=1)], missing)
    variables = {name: (responses.dims[0], each, {"scale": "V1"}) for name, each in found.items()}
    tuning = _points(responses).assign(variables)
    tuning["preference"].attrs |= {"period": 180.0, "units": "degrees"}
    return tuning


def _orientations(responses: xr.DataArray) -> np.ndarray:
    if "orientation" not in responses.coords or responses["orientation"].dims != ("image",):
        raise ValueError(
            "responses needs the coordinate 'orientation' on 'image', in degrees. Show the network "
            "models.gratings(), or assign it yourself."
        )
    shown = responses["orientation"].values.astype(float).round(6) % 180
    if np.isnan(shown).any():
        raise ValueError(
            "Some images have no orientation. Leave out blanks with "
            "responses.sel(image=responses.orientation.notnull())."
        )
    levels = np.unique(shown)
    if len(levels) < 3 or not np.allclose(np.diff(levels), 180 / len(levels), atol=0.51):
        raise ValueError(
            "orientation must be three or more angles in degrees, evenly spaced over 180, or "
            f"preferences would be drawn towards where they crowd. It is {examples(levels, 12)}."
        )
    return shown


def selectivity(
    responses: xr.DataArray,
    labels: Labels = "category",
    *,
    groups: Groups = None,
    progress: bool = True,
) -> xr.DataArray:
    """Welch's t of each category's images against all the other labelled images, for each point.

    It takes the images for independent. Frames of a time series are not, and give too large a t:
    make one response for each block or trial with `estimate_responses`.

    Parameters
    ----------
    labels
        A label for each image, or the name of a coordinate. Pictures that were extracted from a
        folder have their subfolder's name as `category`. Images without a label are left out.
    groups
        Joins labels, as in {"faces": ["adult", "child"], ...}; the others are left out. "floc" is
        the five domains of the fLoc localiser.

    Returns
    -------
    t on (category, voxel or unit). A point that does not vary, or has missing values, has NaN.

    Examples
    --------
    >>> images = {"category": ("image", ["face", "face", "house", "house"])}
    >>> nt.selectivity(xr.DataArray([[5, 7, 0, 2]], images, ("unit", "image"))).values.round(2)
    array([[ 3.54],
           [-3.54]])
    """
    responses = single_subject(responses)
    images = pd.Index(responses["image"].values)
    way_out = "Correct them, or drop them with nt.shared_images(labels, responses)."
    given = _grouped(label_series(responses, labels, "responses"), groups)
    members = images_by_category(given, images, None, way_out=way_out)
    counts = np.array([len(own) for own in members.values()])
    if len(counts) < 2 or counts.min() < 2:
        found = dict(zip(members, counts.tolist(), strict=True))
        raise ValueError(
            "Selectivity needs two or more categories, with two or more images in each, but the "
            f"labels have {examples(sorted(found.items(), key=lambda item: item[1]))}."
        )
    columns = [np.sort(images.get_indexer(own)) for own in members.values()]
    require_other_pictures(responses[:0, np.concatenate(columns)])
    with dask_progress("Reading responses", show=progress):
        moments = dask.compute(*(_moments(responses.data, own, columns[0][0]) for own in columns))
    means, variances = np.swapaxes(moments, 0, 1)
    t = welch_against_rest(means, variances, counts[:, None])
    coords = {
        **_points(responses).coords,
        "category": list(members),
        "n_images": ("category", counts),
    }
    return xr.DataArray(t, coords, ("category", responses.dims[0]), name="t")


def _moments(values: Any, columns: np.ndarray, origin: int) -> tuple[Any, Any]:
    """Less one of its own values, a constant row is exactly zero."""
    own = values[:, columns].astype(np.float64) - values[:, origin, None]
    return own.mean(axis=1), own.var(axis=1)


def welch_against_rest(means: np.ndarray, variances: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """From each category's (category, point) mean and variance, the latter divided by its count."""
    t = np.empty_like(means)
    for own in range(len(t)):
        rest = np.arange(len(t)) != own
        n_rest, share = counts[rest].sum(), counts[rest] / counts[rest].sum()
        mean = (share * means[rest]).sum(axis=0)
        variance = (share * (variances[rest] + (means[rest] - mean) ** 2)).sum(axis=0)
        error = np.sqrt(variances[own] / (counts[own] - 1) + variance / (n_rest - 1))
        difference = means[own] - mean
        t[own] = difference / np.where(error > 1e-12 * abs(difference), error, np.nan)
    return t


def _grouped(labels: pd.Series, groups: Groups) -> pd.Series:
    if groups is None:
        return labels
    if isinstance(groups, str):
        require_choice("groups", groups, _GROUPS)
        groups = _GROUPS[groups]
    if not isinstance(groups, Mapping):
        raise TypeError(f"groups must be 'floc' or a dict of lists of labels, but got {groups!r}.")
    pairs = [(label, name) for name, own in groups.items() for label in np.ravel(own).tolist()]
    if len(group_of := dict(pairs)) < len(pairs):
        raise ValueError("groups names a label twice. Each can be in only one group.")
    if absent := [label for label in group_of if label not in set(labels)]:
        raise ValueError(
            f"groups names {examples(absent)}, but the labels are {examples(labels.unique(), 20)}."
        )
    return labels.map(group_of)


def _points(responses: xr.DataArray) -> xr.Dataset:
    return points_of(responses).drop_vars([ANY_PLACED_ON, "category"], errors="ignore")
