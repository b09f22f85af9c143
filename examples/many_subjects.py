"""Subjects with voxels of their own in one array: do partners keep their hemisphere?

    python examples/many_subjects.py FOLDER

FOLDER has a sub*.npz file for each subject of White et al. (2019), with `responses` (condition by
voxel), `conditions` and `hemisphere`.
"""

import sys
from pathlib import Path

import numpy as np
import xarray as xr

import neurotopo as nt

subjects = {}
for path in sorted(Path(sys.argv[1]).glob("sub*.npz")):
    with np.load(path) as data:
        coords = {"image": data["conditions"], "roi": ("voxel", data["hemisphere"])}
        subjects[path.stem] = xr.DataArray(data["responses"], coords, ("image", "voxel"))
group = nt.stack_subjects(subjects)

shares = []
for source, target in zip(group.subject, group.subject.roll(subject=-1), strict=True):
    kept = nt.correspondence(nt.assign(group.sel(subject=source), group.sel(subject=target)))
    shares.append(kept.weighted(kept.n_matched).mean())
print(f"{dict(group.sizes)}: {np.mean(shares):.0%} of the partners lie in the same hemisphere")
