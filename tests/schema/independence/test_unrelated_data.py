"""Each of these found an effect in unrelated data, or gave a wrong number, in release 0.1.0."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.ndimage import gaussian_filter1d
from unrelated import as_sheet, pooled_layers, subjects

import neurotopo as nt
from neurotopo.analysis.nulls.replicates import null_models
from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.independence.scrambles import SlidingWindow

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of the grid")


def pair(kind, seed=0, **options):
    return subjects(kind, np.random.default_rng(seed), 2, **options)


def held_out_r(source, target, fit, test):
    mapping = nt.assign(source.sel(image=fit), target.sel(image=fit))
    return nt.score(mapping, source.sel(image=test), target.sel(image=test))


def mean_r(mapping):
    return mapping.r.mean()


def test_independent_images_are_drawn_at_random_whatever_their_order():
    source, target = pair("independent")
    fit, test = nt.split_images(source, target, seed=3)
    assert (len(fit), len(test), np.ptp(test) > 60) == (96, 24, True)
    np.testing.assert_array_equal(test, nt.split_images(source[:, ::-1], target, seed=3)[1])
    assert nt.encode(as_sheet(source), target, test=0.2, seed=3).test_images == test.tolist()


@pytest.mark.parametrize(("n_points", "n_images", "rank"), [(1, 30, 1), (200, 24, 2), (50, 400, 3)])
def test_pictures_in_random_order_never_look_serial(n_points, n_images, rank):
    rng = np.random.default_rng(0)
    for _ in range(100):
        values = np.maximum(
            rng.normal(size=(n_points, rank)) @ rng.normal(size=(rank, n_images)), 0
        )
        same = xr.DataArray(
            values, {"run": ("image", np.arange(n_images) // 12)}, ("unit", "image")
        )
        found = Dependence.of(same, same)
        assert not (found.is_serial or found.has_offsets)


def test_a_time_series_is_split_into_blocks_with_a_gap():
    source, target = pair("smoothed")
    fit, test = nt.split_images(source, target)
    assert test.tolist() == list(range(96, 120)) and 5 <= 95 - fit.max() <= 9
    blocks = [nt.split_images(source, target, seed=seed)[1] for seed in range(5)]
    assert sorted(np.concatenate(blocks)) == list(range(120))
    for sides in ((source, pair("independent")[0]), (source.assign_coords(serial=False), target)):
        assert len(nt.split_images(*sides)[0]) == 96, "it matters only if both sides have it"
    declared = pair("independent")[0].assign_coords(serial=True)
    assert nt.split_images(declared)[1].tolist() == list(range(96, 120))


@pytest.mark.parametrize("labels", ["numbered text", "shuffled storage", "picture ids", "frame"])
def test_the_order_of_time_is_found(labels):
    ids = np.random.default_rng(0).permutation(1000)[:120]
    names = [f"t{k}" for k in range(120)] if labels == "numbered text" else ids
    sides, order = pair("smoothed"), np.random.default_rng(1).permutation(120)
    if labels == "shuffled storage":
        sides, names = [side[:, order] for side in sides], np.arange(120)
    elif labels == "frame":
        sides = [side.assign_coords(frame=side.image, image=ids)[:, order] for side in sides]
    else:
        sides = [side.assign_coords(image=names) for side in sides]
    fit, test = nt.split_images(*sides)
    assert set(test) == set(names[96:])
    assert abs(held_out_r(*sides, fit, test).r.mean()) < 0.2
    scattered = np.sort(order[:24])
    in_time = [side.sel(image=names) for side in sides]
    with pytest.raises(ValueError, match="time series"):
        held_out_r(*in_time, np.delete(names, scattered), np.take(names, scattered))


def test_encoding_unrelated_series_scores_nothing():
    rng = np.random.default_rng(0)
    units, voxels = (
        xr.DataArray(gaussian_filter1d(rng.normal(size=(n, 300)), 2), dims=(dim, "image"))
        for n, dim in ((200, "unit"), (50, "voxel"))
    )
    scores = nt.encode(units, voxels, test=0.2)
    assert abs(scores.r.mean()) < 0.1 and -0.1 < scores.cv_r2.mean() < 0.02
    assert "time series (measured)" in scores.assumed
    assert nt.encode(units, voxels, test=range(240, 300)).n_train < 220, "a gap is added"
    with pytest.raises(ValueError, match="lie next to fitted ones"):
        nt.encode(units, voxels, test=range(0, 300, 5))
    with pytest.raises(ValueError, match="lie next to fitted ones"):
        nt.encode(units, voxels.assign_coords(k=voxels.image % 4), test=0.2, folds="k")
    assert nt.encode(units, voxels.assign_coords(serial=False), test=0.2).r.mean() > 0.7


@pytest.mark.parametrize("kind", ["runs", "drifts", "random walks"])
def test_offsets_and_drifts_do_not_count_as_signal(kind):
    found = []
    for seed in range(12):
        source, target = pair(kind, seed)
        encoded = nt.encode(as_sheet(source), target, test=0.2, seed=seed)
        scores = held_out_r(source, target, *nt.split_images(source, target, seed=seed))
        found.append([scores.r.mean(), encoded.r.mean(), encoded.cv_r2.mean()])
    assert (np.abs(np.mean(found, axis=0)) < [0.05, 0.05, 0.1]).all()


def test_offsets_are_removed_as_by_hand_and_only_where_they_are():
    source, target = pair("runs", shared=0.5)
    fit, test = nt.split_images(source, target)
    scores = held_out_r(source, target, fit, test)
    own = [side.sel(image=test) for side in (source, target)]
    own = [side.groupby("run") - side.groupby("run").mean() for side in own]
    paired = own[0].sel(voxel=scores.pair_source), own[1].sel(voxel=scores.pair_target)
    np.testing.assert_allclose(scores.r, xr.corr(*paired, "image"), atol=1e-5)
    assert scores.assumed.startswith("8 runs, with offsets")
    plain = [side.assign_coords(run=source.run) for side in pair("independent")]
    assert "offsets" not in held_out_r(*plain, fit, test).assumed


def test_a_series_is_tested_by_sliding_a_window():
    source, target = pair("smoothed", shared=0.8)
    mapping = nt.assign(source, target)
    test = nt.null_mappings(mapping, source, target, mean_r, null="images", alternative="greater")
    assert (test.n_valid.item(), test.p.item()) == (40, 1 / 41)

    def at(lag):
        slid = source[:, 20 + lag : 100 + lag].assign_coords(image=range(20, 100))
        return nt.assign(slid, target[:, 20:100]).r.mean().item()

    assert test.observed.item() == pytest.approx(at(0))
    expected = sorted(at(lag) for lag in range(-20, 21) if lag)
    np.testing.assert_allclose(np.sort(test.replicates.values.ravel()), expected, atol=1e-6)
    with pytest.raises(ValueError, match="windowed=True"):
        nt.null_mapping(mapping, source, target, null="images", index=0)
    alone = nt.null_mapping(mapping, source, target, null="images", index=3, windowed=True)
    assert alone.r.mean() == test.replicates[0, 3] and alone.sizes["image"] == 80


def test_a_window_slides_within_each_run_and_stretch():
    frames = np.r_[0:30, 40:70, 70:130]
    runs = xr.Dataset(coords={"image": frames, "run": ("image", frames >= 70)})
    window = SlidingWindow.of(replace(Dependence.from_coordinates(runs), gap=2))
    assert frames[window.at(0)].tolist() == [*range(5, 25), *range(45, 65), *range(80, 120)]
    assert frames[window.at(-10)].tolist() == [*range(0, 20), *range(40, 60), *range(70, 110)]


def test_a_series_of_repeats_in_changing_order_has_no_null():
    shown = np.random.default_rng(0).permutation(120) % 30
    sides = [side.assign_coords(stimulus=("image", shown)) for side in pair("smoothed")]
    with pytest.raises(ValueError, match="no null keeps both"):
        nt.null_mappings(nt.assign(*sides), *sides)


@pytest.mark.parametrize("kind", ["smooth in both", "runs"])
def test_dependent_images_no_longer_always_reject(kind):
    p = []
    for seed in range(12):
        sides = pair(kind, seed)
        options = {"null": "images", "n_replicates": 9, "alternative": "greater", "seed": seed}
        p.append(nt.null_mappings(nt.assign(*sides), *sides, mean_r, **options).p.item())
    assert p.count(0.1) <= 4


def test_each_layer_is_a_sheet_of_its_own():
    brain, sheet = pooled_layers(np.random.default_rng(0), has_map=False)
    options = {"source_radius": 1.5, "target_radius": 1.5, "max_iter": 2}
    mapping = nt.assign_smooth(brain, sheet, **options)
    moved = sheet.assign_coords(x=sheet.x + 100 * (sheet.layer == "first"))
    for sides in ((brain, sheet, brain, moved), (sheet, brain, moved, brain)):
        here, there = (nt.assign_smooth(*sides[k : k + 2], **options) for k in (0, 2))
        np.testing.assert_array_equal(here.pair_source, there.pair_source)
    shuffled = nt.null_mapping(mapping, brain, sheet, null="positions", index=0)
    for own in (slice(25), slice(25, None)):
        places = [
            sorted(m.target_x[own].values + 9 * m.target_y[own].values) for m in (mapping, shuffled)
        ]
        assert places[0] == places[1]
    by_layer = nt.assign(brain, sheet).assign_coords(source_roi=("source", ["any"] * 64))
    partners = by_layer.pair_source.values[by_layer.pair_target < 25]
    by_layer.coords["source_roi"] = ("source", np.where(np.isin(range(64), partners), "one", "two"))
    for metric in (nt.spatial_entropy, lambda m: nt.ripley_k(m, radius=0.3)):
        np.testing.assert_allclose(metric(by_layer), 1, err_msg="each region just fills a layer")


def test_a_group_shares_one_scramble():
    *brains, other = subjects("independent", np.random.default_rng(0), 4, shared=0.5)
    twin, sheet = brains[0].assign_coords(subject=9), as_sheet(other)
    mappings = [nt.assign(brains[0], sheet), nt.assign(sheet, twin)]
    first, second = nt.null_mapping(
        mappings, [brains[0], sheet], [sheet, twin], null="images", index=0
    )
    assert first.r.mean() == pytest.approx(second.r.mean().item())

    sources, targets = zip(*itertools.permutations(brains, 2), strict=True)
    mappings = [nt.assign(*each) for each in zip(sources, targets, strict=True)]
    replicate = nt.null_mapping(mappings, sources, targets, null="images", index=1)
    r = [mean_r(each).item() for each in replicate]
    assert r[0] == pytest.approx(r[2]) and max(r) < 0.3, "1 → 2 is 2 → 1, and all are unrelated"
    test = nt.null_mappings(mappings, sources, targets, mean_r, null="images", n_replicates=2)
    assert test.replicates[0, 1] == pytest.approx(np.mean(r))
    assert test.observed == pytest.approx(np.mean([mean_r(each) for each in mappings]))


def test_images_that_only_some_members_have_are_scrambled_among_themselves():
    brain, other = pair("independent")
    brains, sheet = [brain[:, :80], brain[:, 40:].assign_coords(subject=2)], as_sheet(other)
    mappings = [nt.assign(own, sheet.sel(image=own.image)) for own in brains]
    first, second = null_models(mappings, brains, sheet, ["images"], 0, None, False)
    np.testing.assert_array_equal(
        first.columns("source", 0)[40:], 40 + second.columns("source", 0)[:40]
    )


def test_the_correction_and_z_of_a_worked_case():
    values = np.random.default_rng(0).normal(size=(2, 3, 20)) * [[1], [10], [100]]
    values[0, 1, 0] -= 25
    both = xr.DataArray(values, {"metric": ["low", "high"]}, ("metric", "roi", "replicate"))
    tails = {"low": "less", "high": "greater"}
    result = nt.compare_to_null(both[..., 0], both[..., 1:], alternative=tails)
    scores = stats.zscore(values, axis=-1) * np.reshape([-1, 1], (2, 1, 1))
    expected = (scores.max(axis=(0, 1)) >= scores[..., :1]).mean(axis=-1)
    np.testing.assert_allclose(result.p_corrected, expected)
    others = values[..., 1:]
    np.testing.assert_allclose(
        result.z, (values[..., 0] - others.mean(-1)) / others.std(-1, ddof=1)
    )


def test_no_ceiling_is_guessed():
    brain, model = (
        nt.simulate(n_subjects=1, n_images=40)[:50],
        nt.simulate("model", n_images=40)[:60],
    )
    averaged = brain.drop_vars("n_repeats")
    assert "r_normalized" not in held_out_r(model, averaged, range(30), range(30, 40))
    assert "r_normalized" not in nt.encode(model, averaged, test=0.2)
    with pytest.raises(ValueError, match="how many trials"):
        nt.noise_ceiling(averaged)
    trials = averaged.assign_coords(stimulus=averaged.image // 2)
    xr.testing.assert_equal(nt.noise_ceiling(trials), nt.noise_ceiling(averaged, n_repeats=1))


def test_the_points_must_be_the_mappings():
    brain, other = pair("independent")
    sheet = as_sheet(other).assign_coords(layer=("unit", ["layer3"] * 64))
    mapping = nt.assign(brain[:, :90], sheet[:, :90])
    for source, target, message in [
        (brain, sheet.assign_coords(layer="layer4"), "was of layer 'layer3'"),
        (brain.assign_coords(x=7 - brain.x), sheet, "same grid and orientation"),
    ]:
        with pytest.raises(ValueError, match=message):
            nt.score(mapping, source[:, 90:], target[:, 90:])
        with pytest.raises(ValueError, match=message):
            nt.null_mappings(mapping, source, target)
    shuffled = nt.null_mapping(mapping, brain, sheet, null="positions", index=0)
    assert nt.score(shuffled, brain[:, 90:], sheet[:, 90:]).sizes["pair"] == 64


def blurred_trials(rng, shown):
    """Two sides with unrelated tunings, whose frames also carry their neighbours' stimuli."""
    coords = {"image": range(len(shown)), "stimulus": ("image", shown)}
    trials = rng.normal(size=(2, 100, len(shown))) + 2 * rng.normal(size=(2, 100, 400))[..., shown]
    return [xr.DataArray(own, coords, ("voxel", "image")) for own in gaussian_filter1d(trials, 1.5)]


@pytest.mark.parametrize(("n_stimuli", "n_repeats"), [(20, 50), (40, 10)])
def test_stimuli_that_recur_at_random_in_a_time_series_cannot_be_split(n_stimuli, n_repeats):
    rng = np.random.default_rng(0)
    sides = blurred_trials(rng, rng.permutation(np.tile(range(n_stimuli), n_repeats)))
    with pytest.raises(ValueError, match="Estimate one response for each stimulus"):
        nt.split_images(*sides)


@pytest.mark.parametrize("order", [np.tile, np.repeat])
def test_a_film_shown_twice_and_blocks_of_repeats_are_split_without_a_leak(order):
    rng, found = np.random.default_rng(0), []
    for _ in range(12):
        sides = blurred_trials(rng, order(np.arange(200), 2))
        fit, test = nt.split_images(*sides)
        assert len(fit) > 250
        found.append(held_out_r(*sides, fit, test).r.mean())
    assert abs(np.mean(found)) < 3 * stats.sem(found)


@pytest.mark.parametrize("runs", [{}, {"run": ("image", np.arange(120) % 15 // 8)}])
def test_sessions_have_offsets_as_runs_do(runs):
    sides = (side.rename(run="session").assign_coords(runs) for side in pair("runs"))
    source, target = (side.assign_coords(serial=False) for side in sides)
    assert abs(nt.encode(as_sheet(source), target, test=0.2).r.mean()) < 0.08
    assert abs(held_out_r(source, target, *nt.split_images(source, target)).r.mean()) < 0.08


def test_sides_that_disagree_on_serial_are_refused():
    source, target = pair("smoothed")
    with pytest.raises(ValueError, match="disagree on 'serial'"):
        nt.split_images(source.assign_coords(serial=True), target.assign_coords(serial=False))


def test_a_ceiling_in_percent_is_refused():
    with pytest.raises(ValueError, match="divide it by 100"):
        nt.noise_ceiling(pair("independent")[0].assign_coords(noise_ceiling=45.0))


def test_pairs_that_would_count_a_subject_twice_are_refused():
    coords = {"subject": range(5), "source_subject": range(5)}
    table = xr.DataArray(np.random.default_rng(0).normal(size=(5, 5)), coords)
    with pytest.raises(ValueError, match="pair a subject with itself"):
        nt.t_test(table, against=0)
    misnamed = table.where(~np.eye(5, dtype=bool)).assign_coords(source_subject=list("abcde"))
    with pytest.raises(ValueError, match="each would count twice"):
        nt.t_test(misnamed, against=0)
    assert nt.t_test(table.assign_coords(source_subject=list("abcde")), against=0).n == 10


def test_a_regression_does_not_extrapolate_a_filtered_series_into_the_test_block():
    found = []
    for seed in range(20):
        noise = np.random.default_rng(seed).normal(size=(2, 150, 1000))
        series = gaussian_filter1d(noise, 3, truncate=8)[..., :200]
        first, second = (xr.DataArray(v, {"image": range(200)}, ("voxel", "image")) for v in series)
        found.append(nt.encode(first, second, test=range(90, 110), alphas=1e-6).r.mean())
    assert abs(np.mean(found)) < 0.04
