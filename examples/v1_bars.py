"""Do a network's units tell where in the visual field each V1 voxel looks?

python examples/v1_bars.py FIGURE.png
"""

import sys

import matplotlib.pyplot as plt

import neurotopo as nt
from neurotopo.models import Preprocessing

brain, bars = nt.open_v1_bars()
# The receptive fields were fitted to this same run, so they are no independent truth.
brain = brain[brain.field_r2 > 0.3]


def agreement(mapping):
    """The mean rank correlation of a voxel's place with its partner's. Rows count downwards."""
    rho = nt.pair_table(mapping).corr("spearman", numeric_only=True)
    return (rho.source_field_x.target_col - rho.source_field_y.target_row) / 2


figure, axes = plt.subplots(2, 2, figsize=(8, 6), layout="constrained", sharex="col")
for weights, panels in zip(("pretrained", "untrained"), axes, strict=True):
    options = {"weights": weights, "layer": "layer2.0", "transform": Preprocessing(size=224)}
    units = nt.extract("resnet18.a1_in1k", bars, **options)
    units = nt.convolve_hrf(units, t_r=brain.t_r, hrf_model="spm")
    mapping = nt.assign(brain, units)
    test = nt.null_mappings(mapping, brain, units, agreement, null="images", alternative="greater")
    print(weights, test[["observed", "null_mean", "p", "n_valid"]].to_pandas(), sep="\n")
    pairs = nt.pair_table(mapping)
    for ax, axis, place in zip(panels, "xy", ("column", "row"), strict=True):
        voxel, unit = pairs[f"source_field_{axis}"], pairs[f"target_{place[:3]}"]
        ax.scatter(voxel, unit, s=10, alpha=0.4, linewidths=0)
        ax.set(xlabel=f"The voxel's receptive field, {axis} (°)", ylabel=f"Its partner's {place}")
        ax.set_title(f"ResNet-18, {weights}: ρ = {voxel.corr(unit, method='spearman'):.2f}")
figure.savefig(sys.argv[1], dpi=100)
