"""The time and peak memory of every public call and command, on a small and a large input.

    python benchmarks/everything.py [NAME ...] [--size small large]

The inputs are simulated. "first" is the first call in this process, which pays for imports, and
the peak is what the process gained during the large call. Plots are drawn to a PNG. Commands run
in a process of their own, and "compiling" is the cost of the very first mapping after installing.
It exits 1 if a public name has no row, or if a peer is faster by more than 50 ms.
"""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import nibabel as nib
import numpy as np
import pandas as pd
import psutil
import scipy
import xarray as xr
from everything_inputs import STREAMS, Inputs

import neurotopo as nt

SIZES = {"small": (700, 130, 150, 7, 24), "large": (9_000, 900, 3_000, 24, 160)}
NEGLIGIBLE_SECONDS = 0.05
NETWORK = {"weights": "untrained", "layer": "layer3.1"}


def args(*positional, **keywords):
    return positional, keywords


# For each public name, its arguments.
CALLS = {
    "simulate": lambda d: args(n_subjects=2, n_images=d.n_images),
    "open_nsd": lambda d: args(1, root=d.nsd, hemi="rh", roi="ventral"),
    "ingest_nsd": lambda d: args(1, root=d.nsd, hemi="rh"),
    "open_algonauts": lambda d: args(1, root=d.algonauts),
    "open_vim1": lambda d: args(root=d.vim1),
    "open_stimuli": lambda d: args("vim1", root=d.vim1),
    "open_v1_bars": lambda d: args(),
    "open_responses": lambda d: args(d.bold),
    "open_rdms": lambda d: args(d.rdm_file),
    "read_labels": lambda d: args(d.label_file),
    "estimate_responses": lambda d: args(d.bold, d.events, t_r=2),
    "convolve_hrf": lambda d: args(d.units, t_r=1.5),
    "export_map": lambda d: args(d.volume, d.new(".nii.gz")),
    "catalog_entry": lambda d: args("nsd"),
    "fsaverage_geometry": lambda d: args("fsaverage5"),
    "with_geometry": lambda d: args(d.on_cortex.drop_vars(["x", "y"])),
    "save": lambda d: args(d.brain, d.new(".zarr")),
    "load": lambda d: args(d.stores["a"]),
    "stack_subjects": lambda d: args(d.brains),
    "stack_results": lambda d: args(dict.fromkeys(range(d.n_images // 4), d.table), "seed"),
    "shared_images": lambda d: args(d.brain, d.units[:, ::2]),
    "split_images": lambda d: args(*d.sides),
    "zscore_runs": lambda d: args(d.trials),
    "average_repeats": lambda d: args(d.trials),
    "estimate_ncsnr": lambda d: args(d.trials),
    "noise_ceiling": lambda d: args(d.brain),
    "correlate": lambda d: args(*d.sides),
    "linear_sum_assignment": lambda d: args(d.cost),
    "assign": lambda d: args(*d.sides),
    "assign_smooth": lambda d: args(*d.sides, source_radius=5, target_radius=5),
    "soft_match": lambda d: args(d.brain, d.units[::2]),
    "score": lambda d: args(d.mapping, *d.tested),
    "score_by_roi": lambda d: args(d.mapping, d.scores),
    "transfer": lambda d: args(d.mapping, d.brain),
    **dict.fromkeys(
        [
            "pair_table",
            "mean_r",
            "correspondence",
            "correspondence_chance",
            "count_clusters",
            "spatial_entropy",
            "ripley_k",
            "smoothness_curve",
            "plot_sheet",
        ],
        lambda d: args(d.mapping),
    ),
    "null_mapping": lambda d: args(d.mapping, *d.fitted, null="images", index=0),
    "null_mappings": lambda d: args(d.mapping, *d.fitted, n_replicates=3),
    "compare_to_null": lambda d: args(d.table, d.replicates),
    "compare_group_to_null": lambda d: args(d.table, d.replicates),
    "compete": lambda d: args(d.networks, d.brain),
    "pool_units": lambda d: args(d.networks, d.n_points // 2),
    "network_shares": lambda d: args(d.competition),
    "encode": lambda d: args(d.units, d.brain, test=0.2),
    "subject_ceiling": lambda d: args(d.group, test=0.2),
    "compare_networks": lambda d: args(d.networks, d.group),
    "read_out": lambda d: args(d.mapping, d.units, d.quantity),
    "t_test": lambda d: args(d.table, against=0, by="roi"),
    "wilcoxon_test": lambda d: args(d.table, against=0, by="roi"),
    "repeated_anova": lambda d: args(d.table, within="roi"),
    "tukey_test": lambda d: args(d.table, between="roi"),
    "rdm": lambda d: args(d.patterns),
    "compare_rdms": lambda d: args(d.rdms[0], d.rdms[1]),
    "category_contrast": lambda d: args(d.rdms, d.labels),
    "category_trend": lambda d: args(d.rdms, d.labels, stages=list(STREAMS)),
    "to_rsatoolbox": lambda d: args(d.rdms),
    "from_rsatoolbox": lambda d: args(nt.to_rsatoolbox(d.rdms)),
    **dict.fromkeys(
        [
            "orientation_tuning",
            "selectivity",
            "correlation_by_distance",
            "effective_dimensionality",
            "simulate_voxels",
        ],
        lambda d: args(d.layer),
    ),
    **dict.fromkeys(
        [
            "find_pinwheels",
            "map_smoothness",
            "morans_i",
            "difference_by_distance",
            "plot_orientation_map",
        ],
        lambda d: args(d.preference),
    ),
    **dict.fromkeys(
        ["find_patches", "patch_overlap", "plot_selectivity"], lambda d: args(d.t, threshold=2)
    ),
    "pool_channels": lambda d: args(d.layer, "max"),
    "wiring_length": lambda d: args(d.layer, d.layer),
    "null_maps": lambda d: args(d.preference, nt.map_smoothness),
    "extract": lambda d: args("resnet18", d.pictures, **NETWORK),
    "place_units": lambda d: args("resnet18", d.pictures, n_attempts=100 * d.n_points, **NETWORK),
    "models.extract_to_store": lambda d: args("resnet18", d.pictures, d.new(".zarr"), **NETWORK),
    "models.gratings": lambda d: args(9 * d.n_tiles),
    "models.train": lambda d: args(
        d.pictures,
        d.new(),
        nt.models.preset("simclr-small", epochs=1, batch_size=24),
        positions="retinotopic",
    ),
    "plot_sheets": lambda d: args(dict.fromkeys("abc", d.mapping)),
    "plot_flatmap": lambda d: args(d.on_cortex),
    "plot_volume": lambda d: args(d.volume),
    "plot_rdm": lambda d: args(d.rdms[0]),
    "plot_category_contrast": lambda d: args(d.contrast),
    "plot_category_histograms": lambda d: args(d.contrast),
    "plot_comparison": lambda d: args(d.comparison),
    "plot_by_distance": lambda d: args(nt.difference_by_distance(d.preference)),
    "plot_smoothness": lambda d: args(nt.smoothness_curve(d.mapping)),
    "plot_shares": lambda d: args(nt.network_shares(d.competition)),
    "plot_against_alpha": lambda d: args(d.table_by("alpha", [0, 0.1, 0.25])),
    **dict.fromkeys(
        ["plot_correspondence", "plot_encoding", "plot_against_null"], lambda d: args(d.table)
    ),
    "export_viewer": lambda d: args(d.on_cortex, d.new()),
    "run_study": lambda d: args(d.study, d.new()),
}
COMMANDS = {
    "--help": lambda d: [],
    "map": lambda d: [*d.surface_files, "--out", d.new()],
    "ingest": lambda d: ["--subject", 1, "--root", d.nsd, "--hemi", "lh"],
    "extract": lambda d: [
        *("resnet18", d.pictures, "--out", d.new(".zarr")),
        *("--layer", "layer3.1", "--weights", "untrained"),
    ],
    "train": lambda d: [
        *(d.pictures, "--out", d.new(), "--preset", "simclr-small"),
        *("--epochs", 1, "--batch-size", 24, "--positions", "retinotopic"),
    ],
    "run": lambda d: [d.study, "--out", d.new()],
}
TIMED_ELSEWHERE = {"models"}  # whose slow calls have rows; study.py times `neurotopo demo`


def correlations(d):
    first, second = (scipy.stats.zscore(side.values, axis=1) for side in d.sides)
    return first @ second.T / d.n_images


def paired_r(d):
    source, target = (side.values for side in d.tested)
    pairs = source[d.mapping.pair_source.values], target[d.mapping.pair_target.values]
    return scipy.stats.pearsonr(*pairs, axis=1)


def ridge(d):
    from sklearn.linear_model import RidgeCV

    (brain, units), (_, held_out) = d.fitted, d.tested
    model = RidgeCV(np.logspace(0, 5, 10), alpha_per_target=True)
    return model.fit(units.values.T, brain.values.T).predict(held_out.values.T)


def spearman(d):
    pairs = (scipy.spatial.distance.squareform(own.values, checks=False) for own in d.rdms[:2])
    return scipy.stats.spearmanr(*pairs)


def t_values(d):
    masks = (d.layer.category.values == k for k in range(4))
    values = d.layer.values
    return [scipy.stats.ttest_ind(values[:, m], values[:, ~m], axis=1) for m in masks]


def image(d):
    plt.imshow(d.rdms[0].values).figure.savefig(io.BytesIO())


def lap(d):
    return scipy.optimize.linear_sum_assignment(d.cost)


# What a user would write without neurotopo. It checks and labels nothing.
PEERS = {
    "correlate": ("NumPy", correlations),
    "linear_sum_assignment": ("SciPy", lap),
    "score": ("SciPy", paired_r),
    "encode": ("scikit-learn", ridge),
    "rdm": ("NumPy", lambda d: 1 - np.corrcoef(d.patterns.values.T)),
    "compare_rdms": ("SciPy", spearman),
    "selectivity": ("SciPy", t_values),
    "effective_dimensionality": ("NumPy", lambda d: np.linalg.svdvals(d.layer.values)),
    "average_repeats": ("xarray", lambda d: d.trials.groupby("stimulus").mean()),
    "zscore_runs": (
        "xarray",
        lambda d: d.trials.groupby("run").map(lambda r: (r - r.mean("image")) / r.std("image")),
    ),
    "convolve_hrf": ("SciPy", lambda d: scipy.signal.lfilter(np.ones(22), 1, d.units.values)),
    "stack_subjects": ("xarray", lambda d: xr.concat(d.brains.values(), "s", coords="different")),
    "save": ("xarray", lambda d: d.brain.to_zarr(d.new(".zarr"))),
    "load": ("xarray", lambda d: xr.open_zarr(d.stores["a"]).compute()),
    "open_responses": ("nibabel", lambda d: nib.load(d.bold).get_fdata()),
    "read_labels": ("pandas", lambda d: pd.read_csv(d.label_file, dtype=str)),
    "plot_rdm": ("matplotlib", image),
}


def finished(function, positional, keywords):
    result = function(*positional, **keywords)
    if function.__name__.startswith("plot_"):
        np.ravel(result)[0].figure.savefig(io.BytesIO())
    elif isinstance(result, xr.DataArray | xr.Dataset):
        result.compute()


def command(*words, **environment):
    program = Path(sys.executable).with_name("neurotopo")
    words = [program, *map(str, words)]
    subprocess.run(words, check=True, capture_output=True, env=os.environ | environment)


def ready(name, inputs):
    """The call, with its inputs already made."""
    if name == "compiling":
        words = ["map", *COMMANDS["map"](inputs), "--smooth", "--radius", 30, "--max-iter", 2]
        return partial(command, *words, NUMBA_CACHE_DIR=str(inputs.new()))
    if name.startswith("neurotopo "):
        return partial(command, word := name.split()[1], *COMMANDS[word](inputs))
    function = getattr(nt.models if "." in name else nt, name.split(".")[-1])
    return partial(finished, function, *CALLS[name](inputs))


def measured(call):
    """Seconds, and the GB that this process and its children gained at most."""
    process, is_done = psutil.Process(), threading.Event()

    def held():
        with contextlib.suppress(psutil.Error):
            return sum(own.memory_info().rss for own in [process, *process.children(True)])
        return 0

    def watch():
        while not is_done.wait(0.02):
            samples.append(held())

    samples = [held()]
    (watcher := threading.Thread(target=watch)).start()
    start = time.perf_counter()
    try:
        call()
        return time.perf_counter() - start, (max(*samples, held()) - samples[0]) / 1e9
    finally:
        is_done.set()
        watcher.join()
        plt.close("all")


def settled(prepare, is_compared=True):
    """A short call's least time in three, as the first to need fresh memory pays for it."""
    seconds, gb = measured(prepare())
    repeats = [measured(prepare())[0] for _ in range(2 * (is_compared and seconds < 2))]
    return min([seconds, *repeats]), gb


def row_of(name, inputs):
    row = {}
    if name in CALLS and "small" in inputs:
        row["first"], _ = measured(ready(name, inputs["small"]))
    for size, own in inputs.items():
        if name != "compiling" or size == "small":
            row[size], row["peak GB"] = settled(partial(ready, name, own), name in PEERS)
        if name in PEERS:
            peer = partial(PEERS[name][1], own)
            row[f"peer, {size}"], row["peer's GB"] = settled(lambda peer=peer: peer)
    return row


def main():
    names = [*CALLS, *(f"neurotopo {word}" for word in COMMANDS), "compiling"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=names)
    parser.add_argument("--size", nargs="+", choices=SIZES, default=list(SIZES))
    options = parser.parse_args()
    plt.switch_backend("Agg")
    warnings.simplefilter("ignore")
    misses = [f"{name} has no row" for name in {*nt.__all__} - {*CALLS, *TIMED_ELSEWHERE}]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NEUROTOPO_CACHE"] = folder
        inputs = {size: Inputs(Path(folder), *SIZES[size]) for size in options.size}
        for name in options.names:
            try:
                with contextlib.redirect_stderr(io.StringIO()):
                    row = row_of(name, inputs)
            except Exception as error:  # one row must not cost the rest
                misses.append(f"{name} failed: {error!r:.300}")
                continue
            peer = PEERS.get(name, [""])[0]
            cells = "  ".join(f"{key} {value:7.3f}" for key, value in row.items())
            print(f"{name:26}{cells}  {peer}", flush=True)
            if any(
                row[s] > row.get(f"peer, {s}", np.inf) + NEGLIGIBLE_SECONDS for s in inputs if peer
            ):
                misses.append(f"{name} is slower than {peer}")
    print(*(f"MISSED {miss}" for miss in misses), sep="\n")
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
