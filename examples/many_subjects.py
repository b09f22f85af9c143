"""When one subject is mapped onto another, do voxels keep their hemisphere?

    python examples/many_subjects.py FOLDER FIGURE.png

FOLDER has a sub*.npz file for each subject of White et al. (2019), with `responses` (condition by
voxel), `conditions` and `hemisphere`.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import xarray as xr

import neurotopo as nt

brains = {}
for path in sorted(Path(sys.argv[1]).glob("sub*.npz")):
    with np.load(path) as data:
        coords = {"image": data["conditions"], "roi": ("voxel", data["hemisphere"])}
        brains[path.stem] = xr.DataArray(data["responses"], coords, ("image", "voxel"))

kept, chance = {}, {}
for target, source in itertools.permutations(brains, 2):
    mapping = nt.assign(brains[source], brains[target], progress=False)
    kept[target, source] = nt.correspondence(mapping)
    chance[target, source] = nt.correspondence_chance(mapping)
kept, chance = (nt.stack_results(each, ["subject", "source_subject"]) for each in (kept, chance))

print(f"{float(kept.mean()):.0%} of the partners lie in the same hemisphere")
nt.plot_correspondence(kept, chance=chance).figure.savefig(sys.argv[2], dpi=100)
