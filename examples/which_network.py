"""Which of three networks represents 92 objects as human visual cortex does?

    python examples/which_network.py FOLDER FIGURE.png

FOLDER has the 92 pictures of Kriegeskorte et al. (2008) in `images`, and 15 subjects' RDMs from
Cichy et al. as fmri_EVC_RDMs.npz and fmri_IT_RDMs.npz. DINOv2 needs `pip install transformers`.
"""

import sys
from pathlib import Path

import xarray as xr
from transformers import AutoModel

import neurotopo as nt

folder = Path(sys.argv[1])
models = {
    "ResNet-18": ("resnet18.a1_in1k", "layer4"),
    "ResNet-50": ("resnet50.a1_in1k", "layer4"),
    "DINOv2-small": (AutoModel.from_pretrained("facebook/dinov2-small"), "layernorm"),
}
networks = {
    name: nt.extract(model, folder / "images", layer=layer)
    for name, (model, layer) in models.items()
}
options = {"images": networks["ResNet-18"].image.values, "dims": "subject"}
regions = {roi: nt.open_rdms(folder / f"fmri_{roi}_RDMs.npz", **options) for roi in ("EVC", "IT")}
brains = xr.concat(regions.values(), "roi").assign_coords(roi=list(regions), serial=False)

table = nt.compare_networks(networks, brains, method="rsa")
print(table[["score", "low", "high", "ceiling_lower", "ceiling_upper"]].to_dataframe().round(3))
print(
    table[["difference", "difference_low", "difference_high", "p_corrected"]]
    .to_dataframe()
    .round(3)
)
nt.plot_comparison(table)[0].figure.savefig(sys.argv[2], dpi=110)
