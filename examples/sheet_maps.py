"""Has a trained sheet grown an orientation map and category patches?

    python examples/sheet_maps.py RUN PICTURES FIGURE.png

RUN is a training run. PICTURES has a subfolder for each category, and was not trained on.
"""

import sys

import matplotlib.pyplot as plt

import neurotopo as nt
from neurotopo import models

network = models.load_network("tdann", sys.argv[1])
gratings = models.gratings(network.module.image_size)
preference = nt.orientation_tuning(nt.extract(network, gratings, layer="layer2.0")).preference
units = nt.extract(network, sys.argv[2], layer="layer4.1")
t = nt.selectivity(units)

for name, values in {"orientation": preference, "selectivity": t}.items():
    test = nt.null_maps(values, lambda own: nt.morans_i(own).mean(), alternative="greater")
    observed, null, p = (float(test[each]) for each in ("observed", "null_mean", "p"))
    print(f"Moran's I of {name} is {observed:.2f}, against {null:.2f} when shuffled (p = {p:.2f})")

figure, axes = plt.subplots(1, 3, figsize=(11.5, 3.4), layout="constrained")
nt.plot_orientation_map(preference, ax=axes[0])
nt.plot_selectivity(t[:1], threshold=4, axes=axes[1:2])
nt.plot_by_distance(nt.null_maps(units, nt.correlation_by_distance), ax=axes[2])
figure.savefig(sys.argv[3], dpi=90)
