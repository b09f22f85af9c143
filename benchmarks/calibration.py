"""Every p-value, interval and held-out score, on each kind of unrelated data and a planted effect.

python benchmarks/calibration.py [--only NAME ...] [--workers N]

It prints the tables of docs/error-rates.md, and exits 1 if a cell misses. A test's cell is the
percentage of simulations that it rejects at 0.05, and an interval's that in which it misses the
truth. One above 7.5% is run again with 2,000 new simulations, and must then be at most 7%. A
score's cell is its mean, which must be 0 within its error, or for R² not above that. A row
must also find a planted effect in half the simulations or more, over all its kinds.
"""

import argparse
import contextlib
import itertools
import os
import sys
import warnings
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context

import dask
import numpy as np
import pandas as pd
import xarray as xr
from known_maps import disc, on_sheet, random_waves, tiled
from matplotlib.figure import Figure
from tqdm import tqdm
from unrelated import BAND, KINDS, REGIONS, SERIES, WITH_A_MAP, as_sheet, pooled_layers, subjects

import neurotopo as nt
from neurotopo.analysis.comparison.networks import METHODS

N_FIRST, N_AGAIN, N_PLANTED = 400, 2_000, 40
SUSPECT, LIMIT, MIN_POWER, MIN_SCORE = 0.075, 0.07, 0.5, 0.05
SHARED = 0.8
QUIET = {"progress": False}
SMOOTH = {"source_radius": 1.5, "target_radius": 1.5, "max_iter": 2, **QUIET}


@dataclass(frozen=True)
class Check:
    """`simulate(kind, rng, is_planted)` gives each row's outcome. NaN is a refusal to give one."""

    title: str
    simulate: Callable
    kinds: list[str]
    is_score: bool = False


def rejects(p):
    return np.nan if np.isnan(p := np.min(np.asarray(p, float))) else float(p <= 0.05)


def misses(truth, low, high):
    truth, low, high = (np.asarray(each, float) for each in (truth, low, high))
    return np.nan if np.isnan(low).any() else float(((truth < low) | (high < truth)).any())


def seed_from(rng):
    return int(rng.integers(2**31))


def held_out(kind, rng, is_planted):
    group, seed = subjects(kind, rng, 2, shared=SHARED * is_planted), seed_from(rng)
    sheet, brain = as_sheet(group[0]), group[1]
    fit, test = nt.split_images(sheet, brain, seed=seed)
    mapping = nt.assign(sheet.sel(image=fit), brain.sel(image=fit), **QUIET)
    scores = nt.score(mapping, sheet.sel(image=test), brain.sel(image=test), **QUIET)
    encoded = nt.encode(sheet, brain, test=0.2, seed=seed, **QUIET)
    both = xr.concat(group, "subject")
    ceiling = nt.subject_ceiling(both, test=0.2, by=None, seed=seed, **QUIET)
    return {
        "`score`: r": float(scores.r.mean()),
        "`encode`: r": float(encoded.r.mean()),
        "`encode`: R²": float(encoded.r2.median()),
        "`subject_ceiling`: r": float(ceiling.r.mean()),
        "`subject_ceiling`: R²": float(ceiling.r2.median()),
    }


def by_band(mapping):
    """Each region's fitted r, and its correspondence."""
    source, target = (BAND[mapping[f"pair_{side}"].values] for side in ("source", "target"))
    sums = [np.bincount(target, each, 3) for each in (mapping["r"].values, source == target)]
    return xr.DataArray(np.array(sums) / np.bincount(target, None, 3), dims=("metric", "roi"))


def clustering(mapping):
    return nt.ripley_k(mapping, radius=0.25)


def image_nulls(kind, rng, is_planted):
    source, target = subjects(kind, rng, 2, shared=SHARED * is_planted)
    mapping, options = nt.assign(source, target, **QUIET), {"seed": seed_from(rng), **QUIET}
    test = nt.null_mappings(
        mapping, source, target, by_band, null="images", n_replicates=39, **options
    )
    one_sided = nt.compare_to_null(test.observed, test.replicates, alternative="greater")
    first = test.isel(metric=0, roi=0)
    return {
        "`null_mappings`: `p` of r": rejects(first.p),
        "`null_mappings`: `p` of correspondence": rejects(test.p.isel(metric=1, roi=0)),
        "`null_mappings`: any `p_corrected`": rejects(test.p_corrected),
        "`null_mappings`: `low` to `high`": misses(first.observed, first.low, first.high),
        "`compare_to_null`: one-sided `p`": rejects(one_sided.p.isel(metric=0, roi=0)),
        "`compare_to_null`: any one-sided `p_corrected`": rejects(one_sided.p_corrected),
    }


def topography(kind, rng, is_planted, algorithm=nt.assign, **prior):
    if kind == "pooled layers":
        brain, sheet = pooled_layers(rng, has_map=is_planted)
    else:
        brain, other = subjects(kind, rng, 2, shared=SHARED * is_planted)
        sheet = as_sheet(other)
    mapping = algorithm(brain, sheet, **prior | QUIET)
    options = {"n_replicates": 19, "alternative": "greater", "seed": seed_from(rng), **QUIET}
    test = nt.null_mappings(mapping, brain, sheet, clustering, **options)
    name = f"`null_mappings`, `{algorithm.__name__}`"
    found = {f"{name}: any `p_both`": rejects(test.p_both)}
    if kind != "pooled layers":  # whose sides are related
        found[f"{name}: `p`, images"] = rejects(test.p.sel(null="images")[0])
    if kind not in WITH_A_MAP:
        found[f"{name}: `p`, positions"] = rejects(test.p.sel(null="positions")[0])
    return found


def smooth_topography(kind, rng, is_planted):
    return topography(kind, rng, is_planted, nt.assign_smooth, **SMOOTH)


def soft_nulls(kind, rng, is_planted):
    brain, other = subjects(kind, rng, 2, shared=SHARED * is_planted)
    sheet, options = as_sheet(other)[:56], {"n_replicates": 19, "alternative": "greater", **QUIET}
    mapping = nt.soft_match(brain, sheet, **QUIET)
    test = nt.null_mappings(mapping, brain, sheet, clustering, seed=seed_from(rng), **options)
    return {"`null_mappings`, `soft_match`: any `p_both` of Ripley's K": rejects(test.p_both)}


def group_nulls(kind, rng, is_planted):
    options = {"null": "images", "n_replicates": 19, "alternative": "greater", **QUIET}
    options |= {"seed": seed_from(rng), "metric": by_band}
    group = subjects(kind, rng, 4, shared=SHARED * is_planted)
    sources, targets = zip(*itertools.permutations(group[:3], 2), strict=True)
    mappings = [nt.assign(*pair, **QUIET) for pair in zip(sources, targets, strict=True)]
    pairs = nt.null_mappings(mappings, sources, targets, **options)
    # These brains resemble each other, so what one shares with the sheet by chance, all do.
    brains = [own.copy(data=own.values + 2 * group[2].values) for own in group[:2]]
    sheet = as_sheet(group[3])
    mappings = [nt.assign(brain, sheet, **QUIET) for brain in brains]
    onto_sheet = nt.null_mappings(mappings, brains, sheet, **options)
    name = "`null_mappings` and `compare_group_to_null`"
    return {
        f"{name}, pairs: `p` of r": rejects(pairs.p[0, 0, 0]),
        f"{name}, pairs: `p` of correspondence": rejects(pairs.p[0, 1, 0]),
        f"{name}, pairs: any `p_corrected`": rejects(pairs.p_corrected),
        f"{name}, one sheet: `p` of r": rejects(onto_sheet.p[0, 0, 0]),
        f"{name}, one sheet: any `p_corrected`": rejects(onto_sheet.p_corrected),
    }


def pair_scores(kind, rng, is_planted):
    """Held-out r by region, for every ordered pair of six subjects."""
    group = subjects(kind, rng, 6, shared=SHARED * is_planted, n=90)
    fit, test = nt.split_images(*group, seed=seed_from(rng))
    fitted, tested = ([own.sel(image=part) for own in group] for part in (fit, test))
    values = np.full((3, 6, 6), np.nan)
    for a, b in itertools.combinations(range(6), 2):
        scores = nt.score(nt.assign(fitted[a], fitted[b], **QUIET), tested[a], tested[b], **QUIET)
        for target, source, side in ((b, a, "pair_target"), (a, b, "pair_source")):
            values[:, target, source] = scores.r.to_series().groupby(BAND[scores[side]]).mean()
    return xr.DataArray(values, {"roi": REGIONS}, ("roi", "subject", "source_subject"))


def group_tests(kind, rng, is_planted):
    effect = is_planted * xr.DataArray([4, 2, 0], {"roi": REGIONS})
    if kind == "unequal variances":
        table = effect + xr.DataArray(
            rng.normal(size=(8, 3)) * [2, 0.3, 0.3], dims=("subject", "roi")
        )
    elif kind == "training seeds":
        by_subject, by_seed = rng.normal(size=(8, 1, 3)), rng.normal(size=(5, 3))
        values = by_subject + by_seed + rng.normal(size=(8, 5, 3))
        table = effect + xr.DataArray(values, dims=("subject", "training_seed", "roi"))
    else:
        table = pair_scores(kind, rng, is_planted)
    t, paired = nt.t_test(table, against=0, by="roi"), nt.t_test(table, between="roi")
    tukey = nt.tukey_test(table, between="roi")
    bar = nt.plot_encoding(table, ax=Figure().subplots()).collections[0].get_segments()[0][:, 1]
    found = {
        "`t_test`: `p`": rejects(t.p[0]),
        "`t_test`: any `p_bonferroni`": rejects(t.p_bonferroni),
        "`t_test`, paired: `p`": rejects(paired.p[1]),
        "`repeated_anova`: `p`": rejects(nt.repeated_anova(table, within="roi").p),
        "`tukey_test`: any `p`": rejects(tukey.p),
        "`tukey_test`: any `low` to `high`": misses(0, tukey.low, tukey.high),
        "The plots' 95% interval": misses(0, *bar),
    }
    if kind != "training seeds":  # which it refuses
        found["`wilcoxon_test`: `p`"] = rejects(nt.wilcoxon_test(table[0], against=0).p)
    return found


def categories(kind, rng, is_planted):
    (brain,) = subjects(
        "runs" if kind == "whole runs" else kind.replace("equal effects", "independent"), rng, 1
    )
    brain = nt.average_repeats(brain) if kind == "repeats" else brain
    n = brain.sizes["image"]
    if kind == "whole runs":
        is_first = rng.permutation(np.arange(8) % 2)[brain.run.values] == 1
    elif kind == "runs":  # in which one category or the other is the commoner
        is_first = rng.random(n) < np.resize([0.25, 0.75], 8)[brain.run.values]
    else:
        length = 10 if kind in SERIES else 1
        is_first = rng.permutation(np.arange(n // length) % 2).repeat(length) == 1
    strength = [0.3, 1.0, 2.5] if is_planted else [0.7 * (kind == "equal effects")] * 3
    pattern = np.resize([1, -1], len(BAND)) * np.array(strength)[BAND]
    brain += 1e-3 * rng.normal(size=brain.shape)  # or a sparse frame might have no pattern at all
    rdms = nt.rdm(brain + np.outer(pattern, is_first), by="roi", **QUIET)
    labels = xr.DataArray(np.where(is_first, "first", "second"), {"image": brain.image.values})
    options = {"n_permutations": 199, "n_bootstraps": 999, "seed": seed_from(rng), **QUIET}
    trend = nt.category_trend(rdms, labels, stages=REGIONS, **options)
    d, separation = trend.sel(effect="d"), trend.sel(effect="separation")
    found = {
        "`category_trend`: `p` of d": rejects(d.p),
        "`category_trend`: `p` of separation": rejects(separation.p),
        "`category_trend`: `p_bootstrap`": rejects(d.p_bootstrap),
        "`category_trend`: the slope's interval": misses(0, d.slope_low, d.slope_high),
    }
    if kind == "equal effects":
        return found
    all_ = nt.category_contrast(rdms, labels, **options)
    one, name = all_.sel(roi="c"), "`category_contrast`"
    return {
        f"{name}: any `p`": rejects(all_.p),
        f"{name}: `p_uncorrected`": rejects(one.p_uncorrected),
        f"{name}: any `p_separation`": rejects(all_.p_separation),
        f"{name}: `p_separation_uncorrected`": rejects(one.p_separation_uncorrected),
        f"{name}: the interval of d": misses(0, one.d_low, one.d_high),
        f"{name}: that of separation": misses(0, one.separation_low, one.separation_high),
        "`category_trend`: `p_permutation`": rejects(d.p_permutation),
    } | found


def rivals(kind, rng, is_planted):
    """Three networks, and four brains that resemble each other. Planted, so does the first."""
    n = 240 if kind in SERIES else 120
    if kind == "equal networks":  # each of which has its own third of what drives the brains
        causes = rng.normal(size=(3, 4, n))
        signals = rng.normal(size=(len(BAND), 4)) @ causes
        group = subjects("independent", rng, 7)
        for own, signal in zip(group, [*signals, *[sum(signals)] * 4], strict=True):
            own += (signal + is_planted * (own is group[0]) * sum(signals[1:])) / 2
        return group[:3], group[3:]
    *group, common = subjects(kind, rng, 8, n=70 if kind == "resting" else n)
    related = [own.copy(data=own.values + 2 * common.values) for own in group]
    return [(related if is_planted else group)[0], *group[1:3]], related[3:]


def comparisons(kind, rng, is_planted):
    networks, brains = rivals(kind, rng, is_planted)
    networks = {"a": networks[0], "b": networks[1], "c": networks[2]}
    networks = {
        name: as_sheet(own if kind == "equal networks" else own[:60])
        for name, own in networks.items()
    }
    options, found = {"n_bootstraps": 200, "seed": seed_from(rng), **QUIET}, {}
    for method, group in (*((each, brains) for each in METHODS), ("assign", brains[:1])):
        name = f"`compare_networks`, `{method}`" + ", one subject" * (len(group) == 1)
        found |= dict.fromkeys([f"{name}: the interval", f"{name}: any `p_corrected`"], np.nan)
        try:
            table = nt.compare_networks(networks, group, method=method, **options)
        except ValueError as error:
            assert "drifting" in str(error)
            continue
        found[f"{name}: any `p_corrected`"] = rejects(
            table.p_corrected.values[np.triu_indices(3, 1)]
        )
        if kind != "equal networks":
            found[f"{name}: the interval"] = misses(0, table.low[0], table.high[0])
    return found


def read_outs(kind, rng, is_planted):
    """Labels that depend on time as the responses do. Planted, they follow the first band."""
    n = 200 if kind == "resting" else 360 if kind in SERIES else 120
    units, other = subjects(kind.replace("equal regions", "independent"), rng, 2, n=n)
    quantity = other[rng.integers(len(other))].reset_coords(drop=True)
    strength = (kind == "equal regions") * 0.25 + is_planted * (BAND == 0)
    units = units + np.outer(strength * np.resize([1, -1], len(BAND)), quantity - quantity.mean())
    elsewhere = units[:, :5].reset_coords(drop=True).assign_coords(image=-1 - np.arange(5))
    elsewhere = elsewhere + rng.normal(size=elsewhere.shape)
    mapping = nt.assign(elsewhere.assign_coords(roi=units.roi.variable), elsewhere, **QUIET)
    options = {"n_samples": 2, "n_bootstraps": 200, "seed": seed_from(rng), **QUIET}
    found = {}
    for name, labels in (("a quantity", quantity), ("categories", quantity > quantity.median())):
        rows = [f"`read_out`, {name}: {end}" for end in ("the interval", "any `p_corrected`")]
        found |= dict.fromkeys(rows, np.nan)
        with contextlib.suppress(ValueError):  # as when a series leaves a category no test frame
            table = nt.read_out(mapping, units, labels, **options)
            found[rows[1]] = rejects(table.p_corrected.values[np.triu_indices(3, 1)])
            if kind != "equal regions":
                found[rows[0]] = misses(table.chance, table.low[0], table.high[0])
    return found


def own_maps(kind, rng, is_planted):
    """A sheet of 1,225 units, which see 16 pictures. Planted, it has columns and a patch."""
    x, y, tiles = tiled(rng, 7, 25, 10)
    values = rng.normal(size=(2, len(x), 16))  # the second is the next layer, for the wiring
    if kind == "retinotopic":  # units that look at one place respond alike, whatever their channel
        values += 1.5 * rng.normal(size=(7, 7, 16))[tiles["row"][1], tiles["col"][1]]
    if kind == "uneven":  # most units like the same pictures, and some never respond
        values = np.maximum(values + 1.5 * rng.normal(size=16), 0) * (
            rng.random((2, len(x), 1)) > 0.2
        )
    orientation, is_first = np.arange(16) * 22.5 % 180, np.arange(16) < 8
    if is_planted:
        values += 3 * np.cos(
            np.angle(random_waves(rng, x, y, 4, n_waves=20))[:, None] - np.radians(2 * orientation)
        )
        values += 8 * np.outer(disc(x, y, rng.uniform(3, 7, 2), 2), is_first)
        values += np.outer(x - 5, is_first) / 2
    on_images = {"orientation": ("image", orientation), "category": ("image", 1 * is_first)}
    coords = on_images | (tiles if kind == "retinotopic" else {})
    units, later = (on_sheet(own, x, y, ("unit", "image"), **coords) for own in values)
    maps = nt.orientation_tuning(units, **QUIET)[["preference"]]
    maps["t"] = nt.selectivity(units, **QUIET)[1].drop_vars(["category", "n_images"])
    maps["other"] = units[:, 8::2].mean("image") + is_planted * (x - 5) / 2
    measures = {
        "`find_pinwheels`": lambda own: nt.find_pinwheels(own.preference).n_pinwheels,
        "`find_patches`": lambda own: nt.find_patches(own.t, threshold=2).total_area,
        "`patch_overlap`": lambda own: nt.patch_overlap(own.t, own.other, threshold=0.5),
        "`map_smoothness`": lambda own: nt.map_smoothness(own.preference),
        "`morans_i`": lambda own: nt.morans_i(own.t),
    }
    options = {"n_replicates": 19, "seed": seed_from(rng), **QUIET}
    test = nt.null_maps(maps, measures, alternative="greater", **options)
    found = {f"`null_maps`, {name}: `p`": rejects(test.p.sel(metric=name)) for name in measures}
    found["`null_maps`: any `p_corrected` of these"] = rejects(test.p_corrected)
    if kind != "retinotopic":  # which is no salt-and-pepper map
        found["`find_pinwheels`: any pinwheel"] = float(test.observed[0] > 0)
        found["`find_patches`: any patch"] = float(test.observed[1] > 0)
    of_responses = {
        "`correlation_by_distance`": lambda own: nt.correlation_by_distance(own, n_points=400)[1],
        "`wiring_length`": lambda own: -nt.wiring_length(own, later, n_images=4),
        "`morans_i` of `simulate_voxels`": lambda own: nt.morans_i(nt.simulate_voxels(own)[:, 0]),
    }
    test = nt.null_maps(units, of_responses, alternative="greater", **options)
    return found | {f"`null_maps`, {n}: `p`": rejects(test.p.sel(metric=n)) for n in of_responses}


# To all but the category tests, centred responses are no different.
MAPPED = [kind for kind in KINDS if kind != "centred"]
CHECKS = {
    "scores": Check("Held-out scores", held_out, MAPPED, is_score=True),
    "nulls": Check("One mapping against the images null", image_nulls, MAPPED),
    "topography": Check("Ripley's K of Algorithm 1", topography, [*MAPPED, "pooled layers"]),
    "smooth": Check("Ripley's K of Algorithm 2", smooth_topography, [*MAPPED, "pooled layers"]),
    "groups": Check("A group against the images null", group_nulls, MAPPED),
    "tests": Check(
        "Tests over subjects", group_tests, [*MAPPED, "unequal variances", "training seeds"]
    ),
    "categories": Check("Two categories", categories, [*KINDS, "whole runs", "equal effects"]),
    "networks": Check("Which network is better", comparisons, [*MAPPED, "equal networks"]),
    "readout": Check(
        "Reading out labels", read_outs, [*(k for k in MAPPED if k != "words"), "equal regions"]
    ),
    "soft": Check(
        "Soft matching against its nulls",
        soft_nulls,
        ["independent", "smoothed", "runs", "smooth sides"],
    ),
    "maps": Check("A sheet's own maps", own_maps, ["salt and pepper", "retinotopic", "uneven"]),
}


def simulate(name, kind, is_planted, numbers):
    """A table with a line for each simulation, which its number alone seeds."""
    outcomes = []
    with dask.config.set(scheduler="synchronous"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*edge of the grid")
        for number in numbers:
            rng = np.random.default_rng([zlib.crc32(f"{name} {kind}".encode()), is_planted, number])
            outcomes.append(CHECKS[name].simulate(kind, rng, is_planted))
    return pd.DataFrame(outcomes)


def is_beyond(outcomes, is_score, limit, n_errors):
    if not is_score:
        return outcomes.mean() > limit
    mean = outcomes.mean()
    return mean.where(mean.index.str.endswith("R²"), mean.abs()) > n_errors * outcomes.sem()


def run_check(name, pool, n_first):
    """Print its table, and return its misses."""
    check, cells, planted, missed = CHECKS[name], {}, {}, []

    def run(kind, is_planted, numbers):
        parts = np.array_split(numbers, max(1, len(numbers) // 20))
        futures = [pool.submit(simulate, name, kind, is_planted, part) for part in parts]
        return pd.concat([future.result() for future in futures])

    for kind in tqdm(check.kinds, desc=check.title, leave=False):
        first = run(kind, False, np.arange(n_first))
        is_suspect, means = is_beyond(first, check.is_score, SUSPECT, 2.5), first.mean()
        if is_suspect.any():
            again = run(kind, False, n_first + np.arange(N_AGAIN))
            means[is_suspect] = again.mean()
            rows = means.index[is_suspect & is_beyond(again, check.is_score, LIMIT, 3)]
            missed += [f"{row}, {kind}: {means[row]:.4f}" for row in rows]
        # Where a call gives no figure, as when a series has too few independent parts, say so.
        is_given = first.notna().mean() >= 0.5
        power = run(kind, True, np.arange(N_PLANTED)).mean()
        planted[kind] = power[is_given]
        text = means.map("{:.3f}".format if check.is_score else "{:.1%}".format)
        cells[kind] = (text + is_suspect.map({True: " †", False: ""})).where(is_given, "none")
    table = pd.concat(cells, axis=1)
    style = "{:.2f}" if check.is_score else "{:.0%}"
    power = pd.concat(planted, axis=1)
    is_weak = power.max(axis=1) < MIN_SCORE if check.is_score else power.mean(axis=1) < MIN_POWER
    missed += [f"{row}: too little power" for row in power.index[is_weak]]
    extremes = power.agg(["min", "max"], axis=1).map(style.format)
    table["Planted"] = extremes["min"] + " to " + extremes["max"]
    print(f"### {check.title}\n\n| | {' | '.join(table)} |\n|{'---|' * (1 + table.shape[1])}")
    for row, values in table.fillna("").iterrows():
        print(f"| {row} | {' | '.join(values)} |".replace("-0.000", "0.000").replace(" -", " −"))
    print(flush=True)
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--simulations", type=int, default=N_FIRST, help="for each cell")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    subjects("resting", np.random.default_rng(0), 1)  # downloads it, once
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        missed = [m for name in options.only for m in run_check(name, pool, options.simulations)]
    print("\n".join(f"MISSED {each}" for each in missed) or "Every cell is within its limit.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
