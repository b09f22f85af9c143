"""How well does one hemisphere predict the other's held-out frames, through each kind of mapping?

    python examples/resting_transfer.py RIGHT.mgz LEFT.mgz

The files are the resting run of the README, on fsaverage5.
"""

import sys

import nibabel as nib
import xarray as xr
from nilearn.datasets import fetch_surf_fsaverage
from scipy.spatial import KDTree

import neurotopo as nt

right, left = (nt.open_responses(path) for path in sys.argv[1:])
right, left = (side[side.x.notnull() & (side.std("image") > 0)] for side in (right, left))
fit, test = nt.split_images(right, left)
sides = right.sel(image=fit), left.sel(image=fit)

mappings = {
    "Algorithm 1": nt.assign(*sides),
    "Algorithm 2": nt.assign_smooth(*sides, source_radius=10, target_radius=10, max_iter=10),
    "Soft matching": nt.soft_match(*sides),
}
predictions = {name: nt.transfer(each, right.sel(image=test)) for name, each in mappings.items()}

meshes = fetch_surf_fsaverage()
white = {side: nib.load(meshes[f"white_{side}"]).agg_data("pointset") for side in ("left", "right")}
_, mirror = KDTree(white["right"][right.vertex] * [-1, 1, 1]).query(white["left"][left.vertex])
predictions["Mirror vertex"] = left.sel(image=test).copy(data=right.sel(image=test).values[mirror])

for name, predicted in predictions.items():
    print(f"{name}: mean held-out r {xr.corr(predicted, left, 'image').mean():.3f}")
