"""Pooling a sheet's units: into voxels as a scanner would, or into their channels."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from neurotopo.analysis.maps.places import one_sheet, places_of, require_one_sheet
from neurotopo.runtime.progress import in_memory
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.options import require_choice, require_positive
from neurotopo.schema.responses import points_of, single_subject

POOLED_OVER = "pooled_fwhm"
_FWHM_IN_SIGMAS = np.sqrt(8 * np.log(2))
_SIGMAS_OF_REACH = 3


def simulate_voxels(
    responses: xr.DataArray,
    *,
    size: float | None = None,
    fwhm: float | None = None,
    progress: bool = True,
) -> xr.DataArray:
    """A sheet's responses as fMRI would see them: Gaussian-weighted means on a square grid.

    Pooling alone makes any sheet look smooth. Compare pooled with pooled, and for a null, call this
    inside the metric of `null_maps`, so that the units are shuffled before they are pooled.

    Parameters
    ----------
    size
        The voxels' spacing in mm. By default 1, and smaller in proportion on a sheet that is less
        than 70 mm wide; but no finer than the units lie.
    fwhm
        The Gaussian's full width at half its height, in mm; by default two voxels.

    Returns
    -------
    Responses on `voxel`, with `x` and `y`, marked as simulated.

    Examples
    --------
    >>> nt.simulate_voxels(nt.simulate("model"), size=1).shape
    (100, 500)
    """
    responses, dim = one_sheet(single_subject(responses), "responses")
    values = in_memory(responses, "responses", progress).values
    places = places_of(responses, dim, np.isfinite(values.sum(axis=1)), flat=True)
    size = max(places.shrunk(1.0), places.spacing) if size is None else size
    require_positive("size", size)
    fwhm = 2 * size if fwhm is None else fwhm
    require_positive("fwhm", fwhm)
    raster, sigma = places.raster(size), fwhm / _FWHM_IN_SIGMAS
    reach, centres = _SIGMAS_OF_REACH * sigma, raster.positions(np.argwhere(raster.covered))
    n_links = len(values) * min(np.pi * (reach / size) ** 2, len(centres))
    require_memory(
        64 * n_links + 8 * len(centres) * values.shape[1] + values.nbytes,
        task=f"Pooling into {len(centres):,} voxels",
        way_out="Raise size, or lower fwhm.",
    )
    near = KDTree(centres).sparse_distance_matrix(
        KDTree(places.plane), reach, output_type="ndarray"
    )
    weights = np.exp(-0.5 * (near["v"] / sigma) ** 2)
    reached, voxel = np.unique(near["i"], return_inverse=True)
    weights = (weights / np.bincount(voxel, weights)[voxel]).astype(np.float32)
    pooling = csr_array((weights, (voxel, places.chosen[near["j"]])), (len(reached), len(values)))
    coords = {n: c for n, c in responses.coords.variables.items() if dim not in c.dims}
    own = {"x": ("voxel", centres[reached, 0]), "y": ("voxel", centres[reached, 1])}
    marks = {"voxel": np.arange(len(reached)), "simulated": True, POOLED_OVER: fwhm}
    return xr.DataArray(pooling @ values, coords | own | marks, ("voxel", "image"), responses.name)


def pool_channels(responses: xr.DataArray, how: str = "mean") -> xr.DataArray:
    """One unit for each channel of a layer: its "mean" or "max" over the rows and columns.

    Units keep the coordinates that all in their channel share. After TopoLoss, where only channels
    have places, these include `x` and `y`.

    Examples
    --------
    >>> units = xr.DataArray([[1], [3], [5]], {"channel": ("unit", [0, 0, 1])}, ("unit", "image"))
    >>> nt.pool_channels(units).values.ravel()
    array([2., 5.])
    """
    require_choice("how", how, ("mean", "max"))
    responses = single_subject(responses)
    require_one_sheet(responses, "responses")
    if "channel" not in responses.coords or responses["channel"].dims != ("unit",):
        raise ValueError("responses needs the coordinate 'channel' on 'unit', as nt.extract gives.")
    channels = responses["channel"].values
    members = pd.Series(channels).groupby(channels).indices
    pooled = np.stack([getattr(responses.data[own], how)(axis=0) for own in members.values()])
    points, first = points_of(responses), np.array([own[0] for own in members.values()])
    like = first[np.searchsorted(list(members), channels)]
    coords = {n: c for n, c in responses.coords.variables.items() if "unit" not in c.dims}
    for name, coord in points.coords.variables.items():
        if coord.ndim and name not in ("unit", "row", "col") and coord.equals(coord[like]):
            coords[name] = coord[first]
    return xr.DataArray(pooled, coords | {"unit": list(members)}, responses.dims, responses.name)
