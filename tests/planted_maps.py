"""A simulated brain of three bands, and a sheet that may be related to it and may have a map."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

import neurotopo as nt

SIDE, N_IMAGES, N_FEATURES = 12, 40, 12
OPTIONS = {"source_radius": 1.5, "target_radius": 1.5, "max_iter": 3, "progress": False}


def simulated_pair(seed, *, related, topographic):
    """A brain of three bands, each with features of its own, and a sheet built likewise."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((SIDE, SIDE)).reshape(2, -1)
    band = 3 * y // SIDE
    shared = rng.normal(size=(N_FEATURES, N_IMAGES))

    def responses(features):
        fields = gaussian_filter(rng.normal(size=(SIDE, SIDE, N_FEATURES)), (1.5, 1.5, 0))
        tuning = fields.reshape(len(x), -1) / fields.std()
        tuning = 0.5 * tuning + (band[:, None] == np.arange(N_FEATURES) % 3)
        return tuning @ features + 2 * rng.normal(size=(len(x), N_IMAGES))

    voxels = responses(shared)
    units = responses(shared if related else rng.normal(size=shared.shape))
    units = units if topographic else rng.permutation(units)
    brain, sheet = (
        xr.DataArray(values, {"x": (dim, x), "y": (dim, y), "simulated": True}, (dim, "image"))
        for values, dim in ((voxels, "voxel"), (units, "unit"))
    )
    return brain.assign_coords(roi=("voxel", np.array(["a", "b", "c"])[band])), sheet


def clustering(mapping):
    return nt.ripley_k(mapping, radius=0.2).mean()


def null_test(seed, *, related, topographic, **options):
    brain, sheet = simulated_pair(seed, related=related, topographic=topographic)
    mapping = nt.assign_smooth(brain, sheet, **OPTIONS)
    options |= {"n_replicates": 19, "alternative": "greater", "seed": seed, "progress": False}
    return nt.null_mappings(mapping, brain, sheet, clustering, **options)
