"""Which point of the right hemisphere behaves most like each point of the left?

    python examples/whole_hemisphere.py RUN.rh.mgz RUN.lh.mgz OUT

The files may be on any fsaverage mesh. Afterwards, `neurotopo view OUT/viewer` shows the brain.
"""

import sys
from pathlib import Path

import neurotopo as nt

right, left = (nt.open_responses(file) for file in sys.argv[1:3])
right, left = (side[side.x.notnull()] for side in (right, left))  # without the medial wall
fit, test = nt.split_images(right, left)

prior = {"source_radius": 10, "target_radius": 10, "max_iter": 10}
mapping = nt.assign_smooth(right.sel(image=fit), left.sel(image=fit), **prior)
scores = nt.score(mapping, right.sel(image=test), left.sel(image=test))
print(f"{mapping.sizes['pair']:,} pairs, with a held-out r of {float(nt.mean_r(scores)):.3f}")

out = Path(sys.argv[3])
nt.export_viewer(mapping, out / "viewer", maps={"held-out r": scores.r}, overwrite=True)
nt.plot_flatmap(mapping, "y").figure.savefig(out / "flatmap.png", dpi=100)
