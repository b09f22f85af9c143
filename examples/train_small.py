"""Train small Topographic DCNNs with and without the spatial loss, and see what it changed.

    python examples/train_small.py IMAGES --out out/small --objective simclr supervised

IMAGES is a folder with train/ and test/, each with a subfolder for each class, or an .npz with
x_train, y_train, x_test, y_test and classes. An interrupted run resumes, and a finished one is
only measured again.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image
from scipy.spatial.distance import pdist

import neurotopo as nt
from neurotopo import models
from neurotopo.datasets.files.pictures import find_images, read_image

LAST = "layer4.1"


def unpack(archive, folder):
    arrays = dict(np.load(archive))
    for split in ("train", "test"):
        labelled = zip(arrays[f"x_{split}"], arrays[f"y_{split}"], strict=True)
        for number, (pixels, label) in enumerate(labelled):
            path = folder / split / arrays["classes"][label] / f"{split}_{number:04}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    return folder


def read_split(folder, size):
    paths = find_images(folder)
    pixels = [read_image(path).resize((size, size), Image.Resampling.BILINEAR) for path in paths]
    return np.stack(pixels), np.array([path.relative_to(folder).parts[0] for path in paths])


def train_both(images, out, recipe, precision):
    """As the authors did: train with α = 0, arrange the units by it, then train new weights."""
    runs = out / f"{recipe.objective}-plain", out / f"{recipe.objective}-topographic"
    without = recipe.model_copy(update={"alpha": 0.0})
    plain = models.train(images, runs[0], without, positions="retinotopic", precision=precision)
    topographic = models.train(images, runs[1], recipe, optimize_from=plain, precision=precision)
    # The same sheets under random weights: is the order in the positions alone?
    start = models.topographic_resnet18(image_size=recipe.image_size, seed=1)
    start.sheets = topographic.sheets
    return {
        "untrained": (start, None),
        "α = 0": (plain, models.read_log(runs[0])),
        f"α = {recipe.alpha:g}": (topographic, models.read_log(runs[1])),
    }


def probe_accuracy(train_features, train_classes, test_features, test_classes):
    """Ridge regression onto the classes, its penalty chosen by leaving one training image out."""
    mean, spread = train_features.mean(axis=0), train_features.std(axis=0) + 1e-8
    names = np.unique(train_classes)
    targets = train_classes[:, None] == names
    centred = targets - targets.mean(axis=0)
    u, s, vt = np.linalg.svd((train_features - mean) / spread, full_matrices=False)

    def left_out_error(penalty):
        kept = s**2 / (s**2 + penalty)
        leverage = u**2 @ kept + 1 / len(u)
        return np.square((centred - (u * kept) @ (u.T @ centred)) / (1 - leverage)[:, None]).sum()

    penalty = min(np.logspace(0, 5, 11), key=left_out_error)
    weights = (vt.T * (s / (s**2 + penalty))) @ (u.T @ centred)
    scores = (test_features - mean) / spread @ weights + targets.mean(axis=0)
    return np.mean(names[scores.argmax(axis=1)] == test_classes)


def pairs(responses):
    """The distance and correlation of pairs of channels at one place in the feature map.

    Units that look at the same part of the image correlate in any network, so comparing across
    places would show retinotopy and not what training did.
    """
    varying = responses[:, responses.std("image") > 0]
    found = []
    for _, units in varying.groupby(varying.row * 1000 + varying.col):
        correlations = np.corrcoef(units.values.T)[np.triu_indices(units.sizes["unit"], 1)]
        distances = pdist(np.column_stack([units.x, units.y]))
        found.append(pd.DataFrame({"distance": distances, "r": correlations}))
    return pd.concat(found, ignore_index=True)


def near_minus_far(responses):
    """The mean correlation of the nearest tenth of pairs, less that of the farther half."""
    table = pairs(responses)
    rank = table.distance.rank(pct=True)
    return table.r[rank <= 0.1].mean() - table.r[rank > 0.5].mean()


def measure(network, log, train, test):
    """A row of the results, and the last layer's responses to the held-out images."""
    seen = nt.extract(network, train[0], layer=LAST)
    held_out = nt.extract(network, test[0], layer=list(network.sheets))
    layers = dict(held_out.groupby("layer"))
    row = {"probe accuracy": probe_accuracy(seen.values, train[1], layers[LAST].values, test[1])}
    if log is not None:
        by_epoch = log.groupby("epoch").task_loss.mean()
        row |= {"first task loss": by_epoch.iloc[0], "last task loss": by_epoch.iloc[-1]}
    row |= {f"near - far, {name}": near_minus_far(units) for name, units in layers.items()}
    return row, layers[LAST]


def draw(axes, objective, networks, responses, classes):
    """One row: the task loss, correlation against distance, and the two trained sheets."""
    loss_ax, curve_ax, *sheet_axes = axes
    for (name, (_, log)), color in zip(networks.items(), ("0.6", "C0", "C3"), strict=True):
        table = pairs(responses[name])
        curve = table.groupby(pd.qcut(table.distance, 15), observed=True).mean()
        curve_ax.plot(curve.distance, curve.r, color=color, label=name)
        if log is not None:
            loss_ax.plot(log.groupby(log.epoch + 1).task_loss.mean(), color=color, label=name)
    loss_ax.set(title=objective, xlabel="Epoch", ylabel="Task loss")
    curve_ax.set(title=f"{LAST}, held out", xlabel="Distance (mm)", ylabel="Mean correlation")
    curve_ax.legend(frameon=False)
    names = np.unique(classes)
    colors = plt.get_cmap("tab10" if len(names) <= 10 else "turbo").resampled(len(names))
    for ax, name in zip(sheet_axes, list(networks)[1:], strict=True):
        units = responses[name]
        preferred = np.argmax([units.values[classes == c].mean(axis=0) for c in names], axis=0)
        dots = ax.scatter(units.x, units.y, 28, preferred, cmap=colors, linewidths=0)
        dots.set_clim(-0.5, len(names) - 0.5)
        ax.set(title=f"{objective}, {name}", aspect="equal", xlabel="x (mm)", ylabel="y (mm)")
    bar = plt.colorbar(dots, ax=sheet_axes, ticks=range(len(names)), label="Preferred class")
    bar.set_ticklabels(names)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument(
        "--objective", nargs="+", default=["simclr"], choices=["simclr", "supervised"]
    )
    parser.add_argument("--precision", help="bf16-mixed, if the CPU has it")
    for name, kind in (("alpha", float), ("epochs", int), ("batch-size", int)):
        parser.add_argument(f"--{name}", type=kind, help="in place of the preset's")
    options = parser.parse_args()
    changes = {
        n: v for n in ("alpha", "epochs", "batch_size") if (v := vars(options)[n]) is not None
    }
    images, out = options.images, options.out
    if images.suffix == ".npz":
        images = unpack(images, out / "images")

    n_rows = len(options.objective)
    figure, axes = plt.subplots(
        n_rows, 4, figsize=(14, 3.4 * n_rows), layout="constrained", squeeze=False
    )
    results = {}
    for objective, row in zip(options.objective, axes, strict=True):
        recipe = models.preset(f"{objective}-small", **changes)
        train, test = (read_split(images / split, recipe.image_size) for split in ("train", "test"))
        networks = train_both(images / "train", out, recipe, options.precision)
        responses = {}
        for name, (network, log) in networks.items():
            results[objective, name], responses[name] = measure(network, log, train, test)
        draw(row, objective, networks, responses, test[1])
    table = pd.DataFrame(results)
    table.to_csv(out / "results.csv")
    figure.savefig(out / "sheets.png", dpi=100)
    print(table.round(3).to_string(), f"\nThe picture is {out / 'sheets.png'}.")


if __name__ == "__main__":
    main()
