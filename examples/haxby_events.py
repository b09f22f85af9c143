"""From BOLD runs and their events to a response for each category, checked against nilearn.

    python examples/haxby_events.py FOLDER OUT

FOLDER has run1.nii.gz, run1_events.tsv, the same for run 2, and the mask brain.nii.gz, from
Haxby et al. (2001) as PyMVPA distributes it.
"""

import sys
from pathlib import Path

import numpy as np
from nilearn.glm.first_level import FirstLevelModel
from nilearn.masking import apply_mask

import neurotopo as nt

folder, out = map(Path, sys.argv[1:])
bold, events = sorted(folder.glob("run?.nii.gz")), sorted(folder.glob("run?_events.tsv"))
mask = folder / "brain.nii.gz"

responses = nt.estimate_responses(bold, events, mask=mask, per="condition")
contrast = responses.sel(image="house") - responses.sel(image="face")
contrast.name = "House less face (% signal)"
nt.export_map(contrast, out / "house_less_face.nii.gz", overwrite=True)
nt.plot_volume(contrast, cmap="RdBu_r", vmin=-2, vmax=2).figure.savefig(out / "house_less_face.png")

model = FirstLevelModel(t_r=2.5, mask_img=mask).fit(bold, events)
names = responses.image.values
maps = [model.compute_contrast([name] * len(bold), output_type="effect_size") for name in names]
difference = np.abs(apply_mask(maps, mask).T - responses.values).max()
print(f"Largest difference from nilearn: {difference:.0e}")
