"""Soft matching against POT, and comparisons against their own fits, on simulated data.

    python benchmarks/using_mappings.py [soft] [budget] [comparison]

Takes about eight minutes and 6 GB. Exits with status 1 if a target is missed.
"""

import tracemalloc

import numpy as np
import ot
from mapping import labelled, main, report, timed
from paper_scale import brain_to_brain, model_to_brain

import neurotopo as nt


def soft():
    """Both sides' times include the correlations."""
    voxels, other = brain_to_brain(12_500)
    kept = np.random.default_rng(0).permutation(12_500)[:9_600]
    problems = {
        "model to brain": map(labelled, model_to_brain(9_600, 12_500, 412)),
        "brain to brain": (labelled(voxels)[kept], labelled(other)),
    }
    for name, (target, source) in problems.items():
        runs = [timed(nt.soft_match, source, target, progress=False) for _ in range(3)]
        seconds, cost = np.median([run[0] for run in runs]), 1 - nt.mean_r(runs[0][1])
        limit, least = timed(with_pot, target.values, source.values)
        report(
            f"9,600 × 12,500, {name}: {seconds:.2f} s, POT {limit:.0f} s, {limit / seconds:.0f}× "
            f"(target 10×); the costs differ by {abs(cost - least):.0e}",
            limit >= 10 * seconds and abs(cost - least) <= 1e-6,
        )


def with_pot(first, second):
    return ot.emd2([], [], (1 - first @ second.T).astype(float), numItermax=2**62)


def budget():
    voxels, units = map(labelled, model_to_brain(n_images=1_000))
    held, expected = timed(nt.soft_match, units, voxels)
    tracemalloc.start()
    seconds, mapping = timed(nt.soft_match, units, voxels, memory="2GB")
    peak, gap = tracemalloc.get_traced_memory()[1], abs(nt.mean_r(mapping) - nt.mean_r(expected))
    tracemalloc.stop()
    report(
        f"19,165 × 25,088 × 1,000 in a budget of 2 GB: {seconds:.0f} s with {peak / 1e9:.2f} GB of "
        f"arrays, against {held:.0f} s with a matrix; the costs differ by {gap:.0e}",
        peak <= 2e9 and gap <= 1e-6,
    )


def fit_and_score(method, networks, brains):
    """The same scores of the networks, from the single calls, with no interval or ceiling."""
    if method == "rsa":
        rdms = nt.rdm(brains)
        return [nt.compare_rdms(rdms, nt.rdm(network)) for network in networks.values()]
    fit, test = nt.split_images(brains)
    for network in networks.values():
        for brain in brains.transpose("subject", ...):
            if method == "encoding":
                nt.encode(network, brain, test=test, warn=False)
            else:
                mapping = getattr(nt, method)(network.sel(image=fit), brain.sel(image=fit))
                nt.score(mapping, network.sel(image=test), brain.sel(image=test))


def comparison():
    for n_voxels, n_units, n_images in ((500, 600, 100), (4_000, 5_000, 1_000)):
        voxels, units = map(labelled, model_to_brain(4 * n_voxels, 3 * n_units, n_images))
        units = units.assign_coords(image=units.image)
        brains = nt.stack_subjects({k: voxels[k::4] for k in range(4)})
        networks = {name: units[k::3].rename(voxel="unit") for k, name in enumerate("abc")}
        for method in ("soft_match", "assign", "encoding", "rsa"):
            nt.compare_networks({"a": networks["a"][:99]}, brains[:90], method=method)  # compiles
            fits, _ = timed(fit_and_score, method, networks, brains)
            seconds, _ = timed(nt.compare_networks, networks, brains, method=method, progress=False)
            report(
                f"{method}, 3 × {n_units:,} units, 4 × {n_voxels:,} voxels, {n_images:,} images: "
                f"{seconds:.2f} s, {seconds / fits:.2f} of its fits' {fits:.2f} s (target 2)",
                seconds <= 2 * fits,
            )


if __name__ == "__main__":
    main(__doc__, soft, budget, comparison)
