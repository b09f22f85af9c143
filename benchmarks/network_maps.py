"""Does a trained sheet have orientation maps and category patches? Does a plain network?

    python benchmarks/network_maps.py IMAGES RUN [RUN ...] --out out/maps

IMAGES has train/ and test/, each with a subfolder for each class, and each RUN is a training run;
`examples/train_small.py` leaves both. A pretrained ResNet-18, its units placed on training
pictures, is the control.
"""

import argparse
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import neurotopo as nt
from neurotopo import models

EARLY, LATE = "layer2.0", ["layer4.0", "layer4.1"]
THRESHOLD = 4
patches = partial(nt.find_patches, threshold=THRESHOLD)


def morans_i_in_voxels(units):
    return nt.morans_i(nt.selectivity(nt.simulate_voxels(units))).mean()


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("images", type=Path)
parser.add_argument("runs", type=Path, nargs="+")
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--swaps", type=int, default=20_000_000)
parser.add_argument("--replicates", type=int, default=99)
options = parser.parse_args()
null = partial(nt.null_maps, n_replicates=options.replicates, alternative="greater")

networks = {run.name: models.load_network("tdann", run) for run in options.runs}
training = sorted((options.images / "train").glob("*/*"))
networks["resnet18, placed"] = nt.place_units(
    "resnet18.a1_in1k",
    training[:: 1 + len(training) // 640],
    layer=[EARLY, *LATE],
    n_attempts=options.swaps,
)

figure, axes = plt.subplots(
    len(networks), 4, figsize=(15, 3.3 * len(networks)), layout="constrained"
)
rows = {}
for (name, network), panels in zip(networks.items(), axes, strict=True):
    gratings = models.gratings(getattr(network.module, "image_size", 224))
    tuning = nt.orientation_tuning(nt.extract(network, gratings, layer=EARLY))
    both = nt.extract(network, options.images / "test", layer=LATE)
    late = both.sel(unit=both.layer == LATE[1])
    t = nt.selectivity(late)
    tests = {
        "pinwheels": null(tuning.preference, lambda p: nt.find_pinwheels(p).n_pinwheels),
        "smoothness of orientation": null(tuning.preference, nt.map_smoothness),
        "Moran's I of orientation": null(tuning.preference, nt.morans_i),
        "patches a category": null(t, lambda t: patches(t).n_patches.mean()),
        "smoothness of t": null(t, lambda t: nt.map_smoothness(t).mean()),
        "Moran's I of t": null(t, lambda t: nt.morans_i(t).mean()),
        "Moran's I of t, in voxels": null(late, morans_i_in_voxels),
        "overlap of two categories": null(
            t[[3, 5]], lambda t: nt.patch_overlap(t, threshold=THRESHOLD)[0, 1]
        ),
        "wiring length": null(both, nt.wiring_length, alternative="less"),
    }
    rows[name] = {
        measure: "{:.2f} ({:.2f}; p = {:.2f})".format(
            *(float(test[v]) for v in ("observed", "null_mean", "p"))
        )
        for measure, test in tests.items()
    }
    found, variance = nt.find_pinwheels(tuning.preference), tuning.circular_variance
    rows[name] |= {
        "column spacing": f"{found.column_spacing:.2f} {found.reason.item()}",
        "pinwheel density": f"{found.density:.2f}",
        "circular variance": f"{variance[tuning.is_responsive].mean():.2f}",
        "dimensionality": f"{nt.effective_dimensionality(nt.pool_channels(late, 'max')):.1f}",
    }
    nt.plot_orientation_map(tuning.preference, ax=panels[0]).set_title(name)
    nt.plot_selectivity(t[[3, -2]], threshold=THRESHOLD, axes=panels[1:3])
    nt.plot_by_distance(null(late, nt.correlation_by_distance), ax=panels[3])

options.out.mkdir(parents=True, exist_ok=True)
figure.savefig(options.out / "maps.png", dpi=90)
pd.DataFrame(rows).to_csv(options.out / "maps.csv")
print(pd.DataFrame(rows).to_string(), "\nIn brackets: the null's mean, and p.")
