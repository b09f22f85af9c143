from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats
from scipy.ndimage import gaussian_filter1d
from similarity import CATEGORIES, simulated_study

import neurotopo as nt
from neurotopo.analysis.similarity.resampling import relabelled_effects, reweighted_effects

STAGES = ["stage1", "stage2", "stage3", "stage4"]
QUICK = {"categories": CATEGORIES, "n_permutations": 199, "n_bootstraps": 199}


def study(sizes=(12, 7), seed=0, **options):
    responses, labels = simulated_study(np.random.default_rng(seed), sizes, **options)
    return nt.rdm(responses, by="roi"), labels


def naive_pairs(r, first, second):
    within = [[r[i, j] for i, j in combinations(own, 2) if i != j] for own in (first, second)]
    return np.array(within[0]), np.array(within[1]), r[np.ix_(first, second)].ravel()


def naive_effects(r, first, second):
    a, b, between = naive_pairs(r, first, second)
    pooled = np.sqrt((len(a) * a.var() + len(b) * b.var()) / (len(a) + len(b) - 2))
    return (a.mean() - b.mean()) / pooled, ((a.mean() + b.mean()) / 2 - between.mean()) / pooled


def test_effects_distributions_and_the_papers_tests_agree_with_naive_ones():
    rdms, labels = study()
    result = nt.category_contrast(rdms, labels, distributions=True, paper_tests=True, **QUICK)
    for roi in STAGES:
        r, row = 1 - rdms.sel(roi=roi).values, result.sel(roi=roi)
        a, b, between = naive_pairs(r, range(12), range(12, 19))
        assert (row.d, row.separation) == pytest.approx(naive_effects(r, range(12), range(12, 19)))
        assert (row.mean_first, row.sd_second) == pytest.approx((a.mean(), b.std(ddof=1)))
        assert row.mean_between == pytest.approx(between.mean())
        np.testing.assert_allclose(row.r[row.pair_category == "manmade"], b)
        np.testing.assert_allclose(row.r, r[row.pair_image, row.pair_other_image])
        assert row.paper_mann_whitney_p == pytest.approx(stats.mannwhitneyu(a, b).pvalue)
        assert row.paper_shapiro_w_second == pytest.approx(stats.shapiro(b).statistic)
    plain = nt.category_contrast(rdms, labels, **QUICK)
    assert not [name for name in plain if name.startswith("paper")]
    xr.testing.assert_equal(plain.p, result.p)


def test_batched_resamplings_agree_with_extracted_sub_matrices():
    rng = np.random.default_rng(0)
    r = 1 - study((230, 201), planted=(0.1,))[0].values[0]
    np.fill_diagonal(r, 0)
    order = rng.permutation(431)
    is_first = np.isin(np.arange(431), order[:230])
    batched = relabelled_effects(r, r * r, is_first[None])[:, 0]
    np.testing.assert_allclose(batched, naive_effects(r, order[:230], order[230:]))

    drawn = rng.integers(230, size=230), rng.integers(230, 431, size=201)
    counts = np.bincount(np.concatenate(drawn), minlength=431)
    batched = reweighted_effects(r, r * r, counts[None], 230)[:, 0]
    np.testing.assert_allclose(batched, naive_effects(r, *drawn))


@pytest.mark.parametrize("sizes", [(5, 3), (3, 3)])
def test_p_approaches_that_of_all_labellings(sizes):
    rdms, labels = study(sizes, planted=(0.6, 0.1, 0))
    result = nt.category_contrast(rdms, labels, categories=CATEGORIES, n_permutations=40_000)
    everyone = range(sum(sizes))
    splits = [(own, sorted({*everyone} - {*own})) for own in combinations(everyone, sizes[0])]
    effects = np.array([[naive_effects(1 - r, *split) for split in splits] for r in rdms.values])
    for name, values in [("p", np.abs(effects[..., 0])), ("p_separation", effects[..., 1])]:
        exact = (values >= values[:, :1] - 1e-12).mean(axis=1)
        np.testing.assert_allclose(result[f"{name}_uncorrected"], exact, atol=0.01)
        scaled = values / np.sqrt((values**2).mean(axis=1, keepdims=True))
        corrected = (scaled.max(axis=0) >= scaled[:, :1] - 1e-12).mean(axis=1)
        np.testing.assert_allclose(result[name], corrected, atol=0.01)


def test_meaningless_labels_are_rejected_5_percent_of_the_time_but_not_by_mann_whitney():
    responses, labels = simulated_study(np.random.default_rng(0), (35, 15), planted=(0,) * 3)
    rng, outcomes = np.random.default_rng(1), []
    rdms = nt.rdm(responses, by="roi")
    options = QUICK | {"n_permutations": 99, "n_bootstraps": 0}
    for seed in range(400):
        shuffled = labels.copy(data=rng.permutation(labels.values))
        result = nt.category_contrast(rdms, shuffled, seed=seed, paper_tests=seed < 50, **options)
        outcomes.append({name: result[name].values <= 0.05 for name in result})
    for name, rate in [
        ("p", np.mean([outcome["p"].any() for outcome in outcomes])),
        ("separation", np.mean([outcome["p_separation"].any() for outcome in outcomes])),
        ("one region", np.mean([outcome["p_uncorrected"][0] for outcome in outcomes])),
    ]:
        assert stats.binomtest(round(rate * 400), 400, 0.05).pvalue > 0.01, name
    assert np.mean([outcome["paper_mann_whitney_p"] for outcome in outcomes[:50]]) > 0.3


def test_a_planted_effect_is_found_in_its_region_only():
    rdms, labels = study((60, 25), planted=(0, 0, 0.4, -0.4))
    result = nt.category_contrast(rdms, labels, categories=CATEGORIES, n_permutations=999)
    assert list(result.p < 0.05) == [False, False, True, True]
    assert result.d_low[2] > 0 > result.d_high[3]
    assert ((result.d_low < result.d) & (result.d < result.d_high)).all()
    assert (result.p >= result.p_uncorrected).all() and result.p.min() >= 1 / 1000


def test_separation_is_distinct_from_unequal_homogeneity():
    responses, labels = simulated_study(np.random.default_rng(0), (60, 25), planted=(0, 0))
    own_pattern = np.random.default_rng(1).normal(0, 0.3, (100, 1))
    responses[100:] += own_pattern * np.where(labels == "natural", 1, -1)
    result = nt.category_contrast(nt.rdm(responses, by="roi"), labels, **QUICK)
    assert list(result.p_separation < 0.05) == [False, True]
    assert (result.p > 0.05).all()


def test_three_images_give_a_p_but_no_interval():
    rdms, labels = study((12, 3))
    result = nt.category_contrast(rdms, labels, **QUICK)
    assert result.p.notnull().all() and result.d_low.isnull().all()
    with pytest.raises(ValueError, match="at least 4 images, but 'manmade' has 3"):
        nt.category_trend(rdms, labels, stages=STAGES)


def test_intervals_cover_the_effect_of_the_population():
    rdms, labels = study((900, 900), planted=(0.3,))
    truth = nt.category_contrast(rdms, labels, **QUICK | {"n_permutations": 1}).d.item()
    rng, covered = np.random.default_rng(1), []
    options = QUICK | {"n_permutations": 1}
    for seed in range(150):
        sample = np.r_[rng.choice(900, 60, replace=False), 900 + rng.choice(900, 30, replace=False)]
        result = nt.category_contrast(rdms[0, sample, sample], labels[sample], seed=seed, **options)
        covered.append(result.d_low < truth < result.d_high)
    assert 0.9 <= np.mean(covered) <= 0.99


def test_order_and_form_of_the_input_change_nothing():
    rdms, labels = study()
    expected = nt.category_contrast(rdms, labels, **QUICK)
    order = np.random.default_rng(0).permutation(19)
    for rdm, given in [
        (rdms[:, order, ::-1].chunk(image=5), labels[::-1]),
        (rdms.assign_coords(kind=labels), "kind"),
        (rdms, labels.to_series()[::-1].astype("category")),
    ]:
        xr.testing.assert_identical(nt.category_contrast(rdm, given, **QUICK), expected)
    assert not nt.category_contrast(rdms, labels, seed=1, **QUICK).d_low.equals(expected.d_low)
    by_default = nt.category_contrast(rdms, labels, n_permutations=9)
    assert by_default.first_category == "manmade"
    np.testing.assert_allclose(by_default.d, -expected.d)


def test_other_images_are_left_out_and_counted():
    rdms, labels = study()
    mixed = labels.astype(object)[1:]
    mixed[[0, 1, 2, -1]] = ["face", "", None, np.nan]
    result = nt.category_contrast(rdms, mixed, **QUICK)
    assert (result.n_first, result.n_second, result.n_images_left_out) == (8, 6, 5)
    expected = naive_effects(1 - rdms.values[0], range(4, 12), range(12, 18))
    assert result.d[0] == pytest.approx(expected[0])


def test_results_are_tidy_tables_that_survive_a_store(tmp_path):
    rdms, labels = study()
    rdms = xr.concat([rdms, rdms**2], pd.Index([1, 2], name="subject"))
    contrast = nt.category_contrast(rdms, labels, paper_tests=True, **QUICK)
    trend = nt.category_trend(rdms, labels, stages=STAGES, **QUICK)
    assert (len(contrast.to_dataframe()), len(trend.to_dataframe())) == (8, 4)
    assert contrast.to_dataframe().simulated.all() and trend.simulated
    alone = nt.category_trend(rdms.sel(subject=2), labels, stages=STAGES, **QUICK)
    xr.testing.assert_allclose(trend.sel(subject=2), alone)
    with_pairs = nt.category_contrast(rdms, labels, distributions=True, **QUICK)
    for name, result in {"contrast": contrast, "trend": trend, "pairs": with_pairs}.items():
        xr.testing.assert_identical(nt.load(nt.save(result, tmp_path / name)).compute(), result)


def test_d_of_the_92_objects(real_data):
    folder = real_data / "objects92"
    labels = pd.read_csv(folder / "labels.csv", index_col="image")["category"]
    for roi, expected in [("EVC", 0.3485), ("IT", 0.0942)]:
        rdms = nt.open_rdms(folder / f"fmri_{roi}_RDMs.npz", images=labels.index, dims="subject")
        result = nt.category_contrast(rdms.mean("subject"), labels, **QUICK)
        assert result.d == pytest.approx(expected, abs=5e-5)
        assert (result.n_first, result.n_second, result.n_images_left_out) == (23, 21, 48)


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda x: x.assign_coords(image=x.image + 1), {}, r"1 of the 19 labels.*for 19,"),
        (lambda x: x.assign_coords(image=x.image.astype(str)), {}, r"19 of the 19.*'0'.*has 0"),
        (lambda x: x[:14], {}, "'manmade' has 2: 12, 13"),
        (lambda x: x.where(x.image > 2, "face"), {}, "'face', 'manmade', 'natural'"),
        (lambda x: x[:12], {}, "labels has 1: 'natural'"),
        (lambda x: x[:15].drop_vars("image"), {}, "without labels"),
        (lambda x: x[[0, 0, *range(19)]], {}, "duplicate image labels"),
        (lambda x: pd.Series(x.values), {}, "may be row numbers"),
        (lambda x: "kind", {}, "'kind' is not a coordinate"),
        (lambda x: x, {"categories": ("natural", "man-made")}, "'manmade'.*'man-made'"),
        (lambda x: x, {"categories": ("natural", "natural")}, "different labels"),
        (lambda x: x, {"categories": {"natural", "manmade"}}, "must be a list"),
        (lambda x: x, {"n_permutations": 0}, "n_permutations.*got 0"),
        (lambda x: x, {"confidence": 95}, "confidence.*got 95"),
    ],
)
def test_errors_show_the_offending_values(spoil, options, message):
    rdms, labels = study()
    with pytest.raises(ValueError, match=message):
        nt.category_contrast(rdms, spoil(labels), **options)


def test_rdms_that_allow_no_valid_test_are_refused():
    rdms, labels = study()
    trials = rdms.assign_coords(stimulus=("image", [7, 7, *range(10, 27)]))
    with pytest.raises(ValueError, match="trials of the stimuli 7"):
        nt.category_contrast(trials, labels)
    model = labels != labels.rename(image="other_image")
    with pytest.raises(ValueError, match="does not vary within"):
        nt.category_contrast(model, labels, **QUICK)
    with pytest.raises(MemoryError, match="n_permutations"):
        nt.category_contrast(rdms, labels, n_permutations=10**12)


def test_growth_along_the_hierarchy_is_found_whichever_category_is_first():
    rdms, labels = study((60, 25), planted=(0, 0.1, 0.3, 0.5))
    trend = nt.category_trend(rdms, labels, stages=STAGES, **QUICK).sel(effect="d")
    d = nt.category_contrast(rdms, labels, **QUICK).d
    assert trend.slope == pytest.approx(np.polyfit(range(4), np.abs(d), 1)[0])
    assert trend.p < 0.05 and 0 < trend.slope_low < trend.slope < trend.slope_high
    swapped = nt.category_trend(rdms, labels, stages=STAGES, n_permutations=199).sel(effect="d")
    assert swapped.slope == pytest.approx(trend.slope.item()) and swapped.p < 0.05
    assert nt.category_trend(rdms, labels, stages=STAGES[::-1], **QUICK).p[0] > 0.9
    with pytest.raises(ValueError, match=r"'IT'.*roi has 'stage1'"):
        nt.category_trend(rdms, labels, stages=["stage1", "IT"])


@pytest.mark.parametrize("planted", [0, 0.4])
def test_no_growth_is_claimed_for_an_absent_or_constant_effect(planted):
    p = [
        nt.category_trend(*study((30, 15), seed, planted=(planted,) * 4), stages=STAGES, **QUICK).p
        for seed in range(80)
    ]
    assert (np.mean(np.array(p) <= 0.05, axis=0) <= 0.1).all()


def noise_rdm(rng, n_images, pattern=0, **coords):
    values = rng.normal(size=(100, n_images)) + pattern
    coords = {"image": range(n_images)} | {name: ("image", own) for name, own in coords.items()}
    return nt.rdm(xr.DataArray(values, coords, ("voxel", "image")))


def test_categories_that_fill_whole_runs_are_not_told_apart_by_the_runs_offsets():
    rng, run = np.random.default_rng(0), np.arange(80) // 10
    results = []
    for _ in range(30):
        rdm = noise_rdm(rng, 80, 0.3 * rng.normal(size=(100, 8))[:, run], run=run, kind=run % 2)
        results.append(nt.category_contrast(rdm, "kind", n_permutations=199, n_bootstraps=199))
    assert sum(result.p_separation <= 0.05 for result in results) <= 4
    assert abs(np.mean([result.separation for result in results])) < 0.05
    is_counted = (run[:, None] < run) & (run[:, None] % 2 == 0) & (run % 2 == 0)
    assert results[-1].mean_first == pytest.approx(1 - rdm.values[is_counted].mean())
    with pytest.raises(ValueError, match="all lie in one run"):
        nt.category_contrast(rdm.assign_coords(run=rdm.kind), "kind")


def test_blocks_of_a_time_series_are_tested_by_sliding():
    rng, kind = np.random.default_rng(0), np.random.default_rng(1).permutation(12).repeat(10) % 2
    slow = gaussian_filter1d(rng.normal(0, 8, (100, 120)), 2)
    rdm = noise_rdm(rng, 120, slow, kind=kind)
    result = nt.category_contrast(rdm, "kind", n_bootstraps=199)
    assert (result.n_permutations, result.p_separation > 0.05) == (40, True)
    assert result.separation_low < 0 < result.separation_high
    assert nt.category_contrast(rdm.assign_coords(serial=False), "kind").p_separation < 0.001


def test_intervals_for_centred_responses_are_about_as_wide_as_d_varies():
    rng, found = np.random.default_rng(0), []
    for _ in range(60):
        responses = xr.DataArray(rng.normal(size=(100, 24)), dims=("voxel", "image"))
        rdm = nt.rdm(responses - responses.mean("image")).assign_coords(kind=("image", [0, 1] * 12))
        result = nt.category_contrast(rdm, "kind", n_permutations=1, n_bootstraps=199)
        found.append([result.d, result.d_high - result.d_low])
    d, width = np.transpose(found)
    assert 1 < width.mean() / (3.92 * d.std()) < 1.8
