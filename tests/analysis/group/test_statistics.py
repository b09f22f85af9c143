from itertools import product

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import neurotopo as nt


@pytest.fixture
def values():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(8, 2, 3)) + 3 * rng.normal(size=(8, 1, 1)) + [0, 0.5, 1.5]
    coords = {"subject": range(1, 9), "my task": ["self", "labels"], "roi": ["v", "l", "p"]}
    return xr.DataArray(data, coords, name="r²").assign_coords(simulated=True)


def shuffled_table(values):
    return values.to_dataframe().reset_index().sample(frac=1, random_state=0)


def test_one_sample_t_against_a_column_with_bonferroni(values, tmp_path):
    own = values[:, 0].assign_coords(chance=("roi", [-3, 0, 1]))
    result = nt.t_test(own, against="chance", by="roi")
    differences = (own - own.chance).values
    t = differences.mean(axis=0) / differences.std(axis=0, ddof=1) * np.sqrt(8)
    np.testing.assert_allclose(result.t, t)
    np.testing.assert_allclose(result.p_bonferroni, np.minimum(6 * stats.t.sf(abs(t), 7), 1))
    assert result.simulated and result.to_dataframe()["roi"].tolist() == ["v", "l", "p"]
    assert nt.load(nt.save(result, tmp_path / "result")).identical(result)


def test_pairs_meet_by_subject_and_missing_ones_are_counted(values):
    table = shuffled_table(values).query("subject != 1 or `my task` != 'self'")
    result = nt.t_test(table, "r²", between="my task", by="roi", n_comparisons=6).to_dataframe()
    for row in result.itertuples():
        both = values.sel({"roi": row.roi, "my task": [row.first, row.second]})[1:].values
        expected = stats.ttest_rel(*both.T)
        assert (row.t, row.p) == pytest.approx((expected.statistic, expected.pvalue))
        assert (row.n, row.n_missing, row.p_bonferroni) == (7, 1, min(1, 6 * row.p))


def test_wilcoxon_is_exact_with_ties_and_zeros():
    counts = np.array([1, 2, 2, 0, 3, 1, 2, 4])
    signs = np.sign(counts[counts != 1] - 1)
    ranks = stats.rankdata(abs(counts[counts != 1] - 1))
    flips = np.array(list(product([-1, 1], repeat=6))) @ ranks
    for scale in (1, 0.1):  # tenths are tied only up to rounding
        sample = xr.DataArray((counts + 2) * scale, dims="subject")
        result = nt.wilcoxon_test(sample, against=0.3 if scale < 1 else 3)
        assert result.p.item() == pytest.approx(np.mean(abs(flips) >= abs(signs @ ranks)))


def test_anova_matches_sums_of_squares(values):
    table = shuffled_table(values)
    result = nt.repeated_anova(
        table, "r²", within=["my task", "roi"], paper_tests=True
    ).to_dataframe()
    result = result.set_index("effect")
    y = values.values
    assert result.F["my task"] == pytest.approx(stats.ttest_rel(*y.mean(axis=2).T).statistic ** 2)
    for effect, cells in (("roi", y.mean(axis=1)), ("my task:roi", y[:, 0] - y[:, 1])):
        centred = cells - cells.mean(axis=1, keepdims=True)
        means = centred.mean(axis=0)
        f = (8 * np.sum(means**2) / 2) / (np.sum((centred - means) ** 2) / 14)
        eigenvalues = np.linalg.eigvalsh(np.cov(centred.T))
        epsilon = eigenvalues.sum() ** 2 / (2 * np.sum(eigenvalues**2))
        expected = [f, 2, 14, stats.f.sf(f, 2, 14), stats.f.sf(f, 2 * epsilon, 14 * epsilon)]
        found = result.loc[effect, ["F", "df_effect", "df_error", "paper_p", "p"]]
        assert found.tolist() == pytest.approx(expected)


def test_tukey_matches_scipy_unpaired_and_the_paired_t_for_two_levels(values):
    result = nt.tukey_test(values[:, 0], between="roi", paired=False)
    expected, pairs = stats.tukey_hsd(*values[:, 0].values.T), np.triu_indices(3, 1)
    np.testing.assert_allclose(result.p, expected.pvalue[pairs])
    np.testing.assert_allclose(result.low, expected.confidence_interval().low[pairs])
    paired = nt.tukey_test(values[:, :, 0], between="my task")
    np.testing.assert_allclose(paired.p, stats.ttest_rel(*values[:, :, 0].values.T).pvalue)


def test_undefined_tests_are_nan_with_a_reason():
    table = pd.DataFrame({"subject": [1, 1, 2, 3], "roi": [*"abbb"], "v": [5, 0.3, 0.1 + 0.2, 0.3]})
    for test, why in ((nt.t_test, "no variation"), (nt.wilcoxon_test, "every difference")):
        result = test(table, "v", against=0.3, by="roi")
        assert result.p.isnull().all() and result.p_bonferroni.isnull().all()
        assert result.reason[0] == "fewer than two subjects" and why in result.reason.item(1)
    additive = xr.DataArray(np.add.outer([0.1, 0.2, 0.7], [0.3, 0.4]), dims=("subject", "a"))
    for result in (nt.repeated_anova(additive, within="a"), nt.tukey_test(additive, between="a")):
        assert result.p.isnull().all() and "no variation" in result.reason.item()


def test_refusals(values):
    with pytest.raises(ValueError, match="several rows"):
        nt.t_test(values, against=0, by="roi")
    with pytest.raises(ValueError, match="either `against`"):
        nt.t_test(values[:, 0, 0])
    with pytest.raises(ValueError, match="no column 'region'"):
        nt.t_test(values, against=0, by="region")
    with pytest.raises(ValueError, match="n_comparisons"):
        nt.t_test(values[:, 0], against=0, by="roi", n_comparisons=2)
    with pytest.raises(ValueError, match="two or more subjects"):
        nt.repeated_anova(values[:1, 0], within="roi")
    with pytest.raises(ValueError, match=r"1 are missing: \(8, 'p'\)"):
        nt.tukey_test(values[:, 0].to_dataframe()[:-1], "r²", between="roi")


def test_an_array_to_compare_with_is_matched_by_label():
    values = np.random.default_rng(0).random((2, 6))
    agreement = xr.DataArray(values, {"roi": ["a", "b"]}, ("roi", "subject"))
    chance = xr.DataArray([0.7, 0.1], {"roi": ["b", "a"]}, "roi")
    expected = stats.ttest_1samp(values, [[0.1], [0.7]], axis=1).statistic
    np.testing.assert_allclose(nt.t_test(agreement, against=chance, by="roi").t, expected)


def pairs_of(n, seed=0):
    values = np.random.default_rng(seed).normal(size=(2, n, n)) + np.arange(n) / n
    values[:, range(n), range(n)] = np.nan
    return xr.DataArray(values, {"roi": ["a", "b"]}, ("roi", "subject", "source_subject"), "value")


def jackknife(values):
    n = len(values)
    means = [np.nanmean(np.delete(np.delete(values, k, 0), k, 1)) for k in range(n)]
    return np.nanmean(values) / np.sqrt((n - 1) * np.var(means))


def test_pairs_of_subjects_get_the_jackknife():
    pairs = pairs_of(6)
    result = nt.t_test(
        shuffled_table(pairs).dropna(), "value", against=0, by="roi", paper_tests=True
    )
    result = result.to_dataframe().set_index("roi").loc["a"]
    assert (result.t, result.df) == (pytest.approx(jackknife(pairs[0].values)), 5)
    assert result.paper_p == pytest.approx(
        stats.ttest_1samp(pairs[0].mean("source_subject"), 0).pvalue
    )
    t = jackknife((pairs[0] - pairs[1]).values)
    assert nt.t_test(pairs, between="roi").t.item() == pytest.approx(t)
    assert nt.repeated_anova(pairs, within="roi").F.item() == pytest.approx(t**2)
    assert nt.tukey_test(pairs, between="roi").p.item() == pytest.approx(2 * stats.t.sf(abs(t), 5))
    assert nt.t_test(pairs[0, :2, :2], against=0).p.isnull().all()


def test_one_source_for_all_or_a_subjects_own_is_no_pair(values):
    own = values[:, 0, 0]
    for source in ("template", own.subject):
        assert nt.t_test(own.assign_coords(source_subject=source), against=0).p == pytest.approx(
            stats.ttest_1samp(own, 0).pvalue
        )


def test_training_seeds_are_a_second_random_factor():
    cells = np.random.default_rng(0).normal(size=(8, 4, 2)) + np.array([0, 1])
    table = xr.DataArray(cells, dims=("subject", "training_seed", "objective"))
    differences = cells[..., 0] - cells[..., 1]
    f1, f2 = (stats.ttest_1samp(differences.mean(axis), 0).statistic ** 2 for axis in (1, 0))
    expected = stats.f.sf(f1 * f2 / (f1 + f2), 1, (f1 + f2) ** 2 / (f1**2 / 3 + f2**2 / 7))
    assert nt.repeated_anova(table, within="objective").p.item() == pytest.approx(expected)
    assert nt.t_test(table, between="objective").p.item() == pytest.approx(expected)
    with pytest.raises(ValueError, match="cannot allow for both"):
        nt.wilcoxon_test(table, between="objective")


def test_single_precision_ties_are_ties():
    after, before = (
        np.array([0.3, 0.5, 0.8, 0.2, 1.0, 0.9]),
        np.array([0.2, 0.6, 0.7, 0.1, 0.8, 0.6]),
    )
    both = xr.DataArray([after, before], dims=("when", "subject"))
    single, double = (nt.wilcoxon_test(both.astype(kind), between="when") for kind in ("f4", "f8"))
    assert single.p == double.p == stats.wilcoxon([1, -1, 1, 1, 2, 3]).pvalue
