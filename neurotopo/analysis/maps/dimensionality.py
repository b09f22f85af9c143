"""How many dimensions a population's responses use."""

import numpy as np
import xarray as xr

from neurotopo.analysis.maps.places import require_one_sheet
from neurotopo.runtime.progress import dask_progress
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.responses import mark_simulated, single_subject


def effective_dimensionality(responses: xr.DataArray, *, progress: bool = True) -> xr.DataArray:
    """(Σλ)² / Σλ², where λ are the eigenvalues of the points' covariance over the images.

    Points are centred but not scaled, and those with missing values are left out. It needs no
    positions. It cannot exceed the number of images less one, so compare on the same pictures.
    Margalit et al. (2024) measure `pool_channels(responses, "max")`.

    Examples
    --------
    >>> two_equal = xr.DataArray([[1, -1, 0, 0], [0, 0, 1, -1]], dims=("unit", "image"))
    >>> float(nt.effective_dimensionality(two_equal))
    2.0
    """
    responses = single_subject(responses)
    require_one_sheet(responses, "responses")
    values = responses.data
    require_memory(
        12 * min(values.shape) ** 2 + values.nbytes * (responses.chunks is None),
        task=f"The covariance of {values.shape[0]:,} points over {values.shape[1]:,} images",
        way_out="Use fewer images, or pool_channels.",
    )
    with dask_progress("Reading responses", show=progress):
        # Less one of its own values, a constant row is exactly zero.
        centred = np.subtract(values, values[:, :1], dtype=np.result_type(values.dtype, np.float32))
        means = np.asarray(centred.mean(axis=1))
        centred -= means[:, None]
        is_complete = np.isfinite(means)
        centred = centred if is_complete.all() else centred[is_complete]
        tall = centred if centred.shape[0] > centred.shape[1] else centred.T
        # The trace and the squared entries of either product give both sums.
        gram = np.asarray(tall.T @ tall, np.float64)
    squares = np.vdot(gram, gram)
    coords = {"n_points": is_complete.sum(), "reason": "" if squares else "no point varies"}
    value = gram.trace() ** 2 / squares if squares else np.nan
    return mark_simulated(xr.DataArray(value, coords, name="effective_dimensionality"), responses)
