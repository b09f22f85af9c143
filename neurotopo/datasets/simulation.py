"""A simulated study with a known answer, for examples and tests."""

from typing import Literal

import numpy as np
import xarray as xr

from neurotopo.fsaverage import fsaverage_geometry, hemispheres, template_for
from neurotopo.geometry import SPHERE_AXES, SPHERE_RADIUS
from neurotopo.schema.labels import STREAMS
from neurotopo.schema.options import require_choice, require_count

# Places on the right white surface, in mm: the three streams' centres, then early visual cortex.
_CENTRES = np.array([[35, -50, -18], [48, -68, 8], [25, -62, 48], [8, -85, 3]], float)
_STREAM_REACH = 42.0  # mm on the sphere
_N_FEATURES = 12  # for each stream, and again for all together
_SHEET_SIDE = 10.0


def simulate(
    kind: Literal["brain", "model"] = "brain",
    *,
    n_subjects: int = 4,
    n_images: int = 500,
    n_repeats: int = 3,
    ncsnr: float = 0.35,
    hemi: str | None = "rh",
    n_units: int = 2_500,
    topographic: bool = True,
    seed: int = 0,
) -> xr.DataArray:
    """Simulated responses of brains on fsaverage5, or of a model sheet, to the same images.

    Each image is a random vector of features. Three planted streams each prefer features of their
    own and share the rest; tuning varies smoothly over the cortex, and partly by subject. Brains
    and models simulated with one `seed` have seen the same images.

    Parameters
    ----------
    kind
        "brain" gives (voxel, image, subject), with subjects numbered from 1; "model" gives
        (unit, image). Both have `roi`, the planted stream, and the coordinate `simulated`.
    n_repeats, ncsnr
        Each brain response is the mean of `n_repeats` noisy trials. A voxel's signal-to-noise ratio
        varies about `ncsnr`, and its true value is the coordinate of that name.
    n_units, topographic
        Each unit is tuned like some place in the streams. On a topographic sheet it lies where
        that place does; otherwise the very same units lie at random.

    Examples
    --------
    >>> nt.simulate(n_subjects=2, n_images=10).dims
    ('voxel', 'image', 'subject')
    >>> nt.simulate("model", n_images=10, topographic=False).shape
    (2500, 10)
    """
    require_choice("kind", kind, ("brain", "model"))
    counts = dict(n_subjects=n_subjects, n_images=n_images, n_repeats=n_repeats, n_units=n_units)
    for name, count in counts.items():
        require_count(name, count)
    if not 0 <= ncsnr < np.inf:
        raise ValueError(f"ncsnr must be 0 or more, but got {ncsnr}.")

    features = np.random.default_rng([seed, 0]).normal(size=(n_images, 4 * _N_FEATURES))
    if kind == "brain":
        responses = _brains(_streams(hemi), features, n_subjects, n_repeats, ncsnr, seed)
        parameters = dict(n_subjects=n_subjects, n_repeats=n_repeats, ncsnr=ncsnr, hemi=hemi)
    else:
        responses = _model(_streams(hemi or "rh"), features, n_units, topographic, seed)
        parameters = dict(n_units=n_units, topographic=topographic)
    responses.attrs = {"made_by": "simulate", "n_images": n_images, "seed": seed, **parameters}
    responses.name = "simulated_responses"
    return responses.assign_coords(image=np.arange(n_images), simulated=True)


def _streams(hemi: str | None) -> xr.Dataset:
    parts = []
    for side in hemispheres(hemi):
        geometry = fsaverage_geometry("fsaverage5", hemi=side)
        white = template_for("fsaverage5").mesh("white", side)[0]
        centres = _CENTRES * [1 if side == "rh" else -1, 1, 1]
        seeds = np.linalg.norm(white[:, None] - centres, axis=2).argmin(axis=0)
        sphere = _on_sphere(geometry)
        distances = SPHERE_RADIUS * np.arccos(np.clip(sphere @ sphere[seeds].T / 100**2, -1, 1))
        nearest = distances.argmin(axis=1)
        inside = (nearest < len(STREAMS)) & (distances.min(axis=1) < _STREAM_REACH)
        inside &= geometry["x"].notnull().values
        names = np.array(STREAMS)[nearest[inside]]
        parts.append(geometry.isel(voxel=inside).assign_coords(roi=("voxel", names)))
    return xr.concat(parts, "voxel", coords="minimal", compat="override")


def _brains(
    cortex: xr.Dataset,
    features: np.ndarray,
    n_subjects: int,
    n_repeats: int,
    ncsnr: float,
    seed: int,
) -> xr.DataArray:
    common = _smooth_maps(cortex, 4 * _N_FEATURES, 25.0, np.random.default_rng([seed, 1]))
    responses, ratios = [], []
    for subject in range(1, n_subjects + 1):
        rng = np.random.default_rng([seed, 2, subject])
        tuning = 0.7 * common + 0.7 * _smooth_maps(cortex, 4 * _N_FEATURES, 8.0, rng)
        ratio = ncsnr * np.exp(0.3 * _smooth_maps(cortex, 1, 15.0, rng))
        signal = ratio * _signal(tuning, cortex["roi"].values, features)
        noise = sum(rng.normal(size=signal.shape) for _ in range(n_repeats)) / n_repeats
        responses.append((signal + noise) / np.sqrt(1 + ratio**2))
        ratios.append(ratio[:, 0])
    return xr.DataArray(
        np.stack(responses, axis=-1).astype(np.float32),
        cortex.coords,
        ("voxel", "image", "subject"),
    ).assign_coords(
        subject=np.arange(1, n_subjects + 1),
        ncsnr=(("voxel", "subject"), np.stack(ratios, axis=-1)),
        n_repeats=("image", np.full(len(features), n_repeats)),
    )


def _model(
    cortex: xr.Dataset, features: np.ndarray, n_units: int, topographic: bool, seed: int
) -> xr.DataArray:
    common = _smooth_maps(cortex, 4 * _N_FEATURES, 25.0, np.random.default_rng([seed, 1]))
    rng = np.random.default_rng([seed, 3])
    like = rng.integers(cortex.sizes["voxel"], size=n_units)
    roi = cortex["roi"].values[like]
    tuning = 0.6 * common[like] + 0.8 * rng.normal(size=(n_units, 4 * _N_FEATURES))
    flat = np.stack([cortex["x"].values[like], cortex["y"].values[like]], axis=1)
    sheet = _fill_square(flat + rng.normal(0, 3, flat.shape), rng)
    if not topographic:
        sheet = rng.permutation(sheet)
    coords = {
        "unit": np.arange(n_units),
        "x": ("unit", sheet[:, 0]),
        "y": ("unit", sheet[:, 1]),
        "roi": ("unit", roi),
    }
    activations = np.maximum(_signal(tuning, roi, features) + 0.5, 0).astype(np.float32)
    return xr.DataArray(activations, coords, ("unit", "image"))


def _signal(tuning: np.ndarray, roi: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Unit variance, from the shared features and mostly the point's own stream's."""
    owner = np.repeat([*STREAMS, "all"], _N_FEATURES)
    weights = tuning * np.where((owner == roi[:, None]) | (owner == "all"), 1.0, 0.5)
    return weights / np.linalg.norm(weights, axis=1, keepdims=True) @ features.T


def _on_sphere(cortex: xr.Dataset) -> np.ndarray:
    return np.stack([cortex[axis].values for axis in SPHERE_AXES], axis=1)


def _smooth_maps(
    cortex: xr.Dataset, n_maps: int, scale: float, rng: np.random.Generator
) -> np.ndarray:
    """(voxel, map) random fields of unit variance, alike over `scale` mm, mirrored on the left."""
    points = _on_sphere(cortex)
    points[cortex["hemi"].values == "lh", 0] *= -1
    n_waves = 200
    phases = points @ rng.normal(0, 1 / scale, (3, n_waves)) + rng.uniform(0, 2 * np.pi, n_waves)
    return np.cos(phases) @ rng.normal(0, np.sqrt(2 / n_waves), (n_waves, n_maps))


def _fill_square(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Spread points evenly over the sheet, keeping their arrangement."""
    n_columns = int(np.ceil(np.sqrt(len(points))))
    sheet = np.empty_like(points)
    for column, members in enumerate(np.array_split(np.argsort(points[:, 0]), n_columns)):
        rows = np.argsort(np.argsort(points[members, 1]))
        sheet[members, 0] = (column + rng.uniform(0.2, 0.8, len(members))) / n_columns
        sheet[members, 1] = (rows + rng.uniform(0.2, 0.8, len(members))) / max(len(members), 1)
    return sheet * _SHEET_SIDE
