"""Which of three networks represents 92 objects as human visual cortex does?

    python examples/which_network.py FOLDER FIGURE.png

FOLDER has the 92 pictures of Kriegeskorte et al. (2008) in `images`, and 15 subjects' RDMs from
Cichy et al. as fmri_EVC_RDMs.npz and fmri_IT_RDMs.npz.
"""

import sys
from pathlib import Path

import timm

import neurotopo as nt
from neurotopo.models import Preprocessing

folder = Path(sys.argv[1])
dino = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224)
models = {
    "ResNet-18": ("resnet18.a1_in1k", "layer4"),
    "ResNet-50": ("resnet50.a1_in1k", "layer4"),
    "DINOv2-small": (dino, "norm"),
}
networks = {
    name: nt.extract(model, folder / "images", layer=layer, transform=Preprocessing(size=224))
    for name, (model, layer) in models.items()
}
options = {"images": networks["ResNet-18"].image.values, "dims": "subject"}
regions = {roi: nt.open_rdms(folder / f"fmri_{roi}_RDMs.npz", **options) for roi in ("EVC", "IT")}
brains = nt.stack_results(regions, "roi").assign_coords(serial=False)

table = nt.compare_networks(networks, brains, method="rsa")
for names in (
    ["score", "low", "high"],
    ["difference", "difference_low", "difference_high", "p_corrected"],
):
    print(table[names].to_dataframe()[names].dropna().round(3).to_string())
nt.plot_comparison(table)[0].figure.savefig(sys.argv[2], dpi=110)
