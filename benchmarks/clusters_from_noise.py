"""What the topography metrics give for white noise, at the size of Finzi et al. (2022).

python benchmarks/clusters_from_noise.py [--seeds 10]

It needs the full fsaverage meshes (see docs/data.md), the models extra, and 5 GB of memory.
"""

import argparse

import numpy as np
import pandas as pd
import xarray as xr
from tqdm import trange

import neurotopo as nt
from neurotopo import models

SIZES = {"ventral": 5_638, "lateral": 6_839, "parietal": 6_688}
N_IMAGES = 412


def three_bands():
    """A patch of the right hemisphere around the simulation's streams, cut into bands by height."""
    cortex = nt.fsaverage_geometry("fsaverage", hemi="rh")
    streams = nt.simulate(n_subjects=1, n_images=3)
    distance = np.hypot(cortex.x - streams.x.mean(), cortex.y - streams.y.mean())
    patch = cortex.isel(voxel=np.argsort(distance.values)[: sum(SIZES.values())]).sortby("y")
    return patch.assign_coords(roi=("voxel", np.repeat(list(SIZES), list(SIZES.values()))))


def noise(points, rng):
    values = rng.standard_normal((*points.sizes.values(), N_IMAGES), np.float32)
    return xr.DataArray(values, points.coords, (*points.dims, "image"))


def measure(seed, cortex):
    rng = np.random.default_rng(seed)
    x, y = models.retinotopic_sheet((512, 7, 7), side=10, overlap=0.8, seed=seed).positions.T
    brain, other = noise(cortex, rng), noise(cortex, rng)
    model = noise(xr.Dataset(coords={"x": ("unit", x), "y": ("unit", y)}), rng)
    for name, algorithm, target in [
        ("Algorithm 1, brain to model", nt.assign, model),
        ("Algorithm 2, brain to model", nt.assign_smooth, model),
        ("Algorithm 2, brain to brain", nt.assign_smooth, other),
    ]:
        mapping = algorithm(brain, target, progress=False)
        found = xr.merge(
            [nt.spatial_entropy(mapping), nt.count_clusters(mapping)], compat="override"
        )
        table = found.to_dataframe()[["entropy", "n_clusters"]].reset_index()
        is_smooth = "n_changed" in mapping
        changing = mapping.n_changed[-1].item() / mapping.sizes["target"] if is_smooth else np.nan
        yield table.assign(mapping=name, changing=changing)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    cortex = three_bands()
    tables = [
        table for seed in trange(parser.parse_args().seeds) for table in measure(seed, cortex)
    ]
    groups = pd.concat(tables).groupby(["mapping", "roi"], sort=False)
    print(groups.agg(["mean", "std", "min", "max"]).round(3).to_string())
