"""Where do houses drive the brain more than faces? From a lab's own files to a brain viewer.

    python examples/haxby_events.py FOLDER OUT

FOLDER has run1.nii.gz, run1_events.tsv, the same for run 2, and the mask brain.nii.gz, from
Haxby et al. (2001) as PyMVPA distributes it.
"""

import sys
from pathlib import Path

import neurotopo as nt

folder, out = map(Path, sys.argv[1:])
bold, events = sorted(folder.glob("run?.nii.gz")), sorted(folder.glob("run?_events.tsv"))

responses = nt.estimate_responses(bold, events, mask=folder / "brain.nii.gz", per="condition")
contrast = responses.sel(image="house") - responses.sel(image="face")
contrast.name = "House less face (% signal)"
nt.export_map(contrast, out / "house_less_face.nii.gz", overwrite=True)
nt.plot_volume(contrast, cmap="RdBu_r", vmin=-2, vmax=2).figure.savefig(out / "house_less_face.png")
