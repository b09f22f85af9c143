import numpy as np
import pytest
import xarray as xr
from distributed import Client
from planted_maps import OPTIONS, clustering, null_test, simulated_pair
from scipy import stats

import neurotopo as nt
from neurotopo.analysis.nulls.replicates import null_models


@pytest.fixture(scope="module")
def planted():
    brain, sheet = simulated_pair(0, related=True, topographic=True)
    return nt.assign_smooth(brain, sheet, **OPTIONS), brain, sheet


def test_p_values_and_intervals_of_a_worked_case():
    values = list(range(1, 40))
    for observed, alternative, p in [(2, "less", 3), (2, "greater", 39), (0, "two-sided", 2)]:
        assert nt.compare_to_null(observed, values, alternative=alternative).p == p / 40
    result = nt.compare_to_null(20, values, level=0.9)
    np.testing.assert_allclose(
        [result.low, result.null_mean, result.high, result.p], [2, 20, 38, 1]
    )
    assert nt.compare_to_null(0.1 + 0.2, [0.3] * 9, alternative="greater").p == 1


def test_undefined_values_are_counted_and_explained():
    observed = xr.DataArray([5, np.nan, 5], {"roi": ["a", "b", "c"]})
    replicates = [xr.DataArray([np.nan, 1, v], {"roi": ["c", "b", "a"]}) for v in (1, 2, np.nan)]
    result = nt.compare_to_null(observed, replicates, alternative="greater")
    np.testing.assert_allclose(result.p, [1 / 3, np.nan, np.nan])
    assert result.n_valid.values.tolist() == [2, 3, 0]
    assert (result.reason != "").values.tolist() == [False, True, True]
    assert np.isnan(result.low[2])


def test_a_groups_mean_is_ranked_among_the_replicates_means():
    observed = xr.DataArray([3, 5], {"subject": ["a", "b"]})
    values = [[[9, 0], [1, 2], [np.nan, 3]], [[0, 0], [1, 1], [2, 2]]]
    coords = {"null": ["images", "positions"], "subject": ["a", "b"]}
    replicates = xr.DataArray(values, coords, ("null", "replicate", "subject"))
    result = nt.compare_group_to_null(observed, replicates, alternative="greater")
    assert (result.observed, result.p.values.tolist(), result.p_both) == (4, [2 / 3, 0.25], 2 / 3)
    alone = nt.compare_group_to_null(observed.where(observed > 3), replicates[..., ::-1])
    assert (alone.observed, alone.null_mean[0]) == (5, 5 / 3), "the same members on both sides"
    with pytest.raises(ValueError, match="subject"):
        nt.compare_group_to_null(observed, replicates.isel(subject=[0]))


def test_a_replicate_stands_alone_and_results_are_tidy(planted, tmp_path):
    mapping, brain, sheet = planted
    metrics = {"entropy": nt.spatial_entropy, "k": nt.ripley_k}
    result = nt.null_mappings(*planted, metrics, n_replicates=3, seed=4)
    loaded = nt.load(nt.save(mapping, tmp_path / "mapping"))
    reordered = brain.assign_coords(voxel=brain.voxel, image=brain.image)[::-1, ::-1].chunk()
    for null in ("images", "positions"):
        alone = nt.null_mapping(loaded, reordered, sheet, null=null, index=2, seed=4)
        assert all(alone.attrs[name] == mapping.attrs[name] for name in ("max_iter", "algorithm"))
        values = result.replicates.sel(null=null, metric="k")
        np.testing.assert_array_equal(nt.ripley_k(alone), values.sel(replicate=2))
        assert len(np.unique(values, axis=0)) == 3
    assert len(result.drop_dims("replicate").to_dataframe()) == 2 * 2 * 3
    assert result.simulated
    assert nt.load(nt.save(result, tmp_path / "result")).compute().identical(result)


def test_a_cluster_gives_the_same_numbers(planted):
    local = nt.null_mappings(*planted, n_replicates=2)
    options = dict(host="127.0.0.1", protocol="tcp://", dashboard_address=None, processes=False)
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, threads_per_worker=1, scheduler_kwargs=scheduler, **options):
        assert nt.null_mappings(*planted, n_replicates=2).identical(local)


def test_shuffled_positions_keep_each_unit_with_its_responses(planted):
    _, brain, sheet = planted
    for mapping in (planted[0], nt.assign(brain, sheet)):
        null = nt.null_mapping(mapping, brain, sheet, null="positions", index=0)
        places = [
            list(zip(m.target_x.values, m.target_y.values, strict=True)) for m in (mapping, null)
        ]
        assert places[0] != places[1] and sorted(places[0]) == sorted(places[1])
        assert null.source_x.equals(mapping.source_x)
        moved = sheet.assign_coords(
            x=("unit", null.target_x.values), y=("unit", null.target_y.values)
        )
        again = nt.assign_smooth(brain, moved, **OPTIONS) if "forced" in mapping else mapping
        np.testing.assert_array_equal(null.pair_source, again.pair_source)


def test_repeats_of_a_stimulus_are_re_paired_together(planted):
    _, brain, sheet = planted
    stimulus = np.r_[np.tile(np.arange(10), 3), np.repeat(np.arange(10, 15), 2)]
    brain = brain.assign_coords(stimulus=("image", stimulus))
    (model,) = null_models(nt.assign(brain, sheet), brain, sheet, ["images"], 0, None, False)
    shown = stimulus[model.columns("source", 0)]
    assert len(set(zip(stimulus, shown, strict=True))) == 15 and (shown != stimulus).any()


def test_the_prior_clusters_noise_and_the_nulls_know_it():
    test = null_test(1, related=False, topographic=False)
    assert (test.null_mean > 1.1).all()


def test_planted_topography_is_found():
    assert (null_test(2, related=True, topographic=True).p <= 0.05).all()


@pytest.mark.parametrize(("null", "related"), [("images", False), ("positions", True)])
def test_p_is_uniform_where_a_null_is_true(null, related):
    """benchmarks/calibration.py measures the 5% tail; this needs far fewer mappings."""
    p = []
    for seed in range(40):
        brain, sheet = simulated_pair(seed, related=related, topographic=not related)
        mapping = nt.assign_smooth(brain, sheet, **OPTIONS)
        options = dict(null=null, n_replicates=3, alternative="greater", seed=seed)
        p.append(nt.null_mappings(mapping, brain, sheet, clustering, **options).p.item())
    assert stats.chisquare([p.count(k / 4) for k in (1, 2, 3, 4)]).pvalue > 0.01


def test_refusals(planted):
    mapping, brain, sheet = planted
    with pytest.raises(ValueError, match="do not give the correlations"):
        nt.null_mappings(mapping, simulated_pair(1, related=True, topographic=True)[0], sheet)
    with pytest.raises(ValueError, match="lacks 10 of the mapping's images"):
        nt.null_mappings(mapping, brain[:, :30], sheet)
    with pytest.raises(ValueError, match="whole"):
        nt.null_mappings(mapping.isel(pair=slice(100)), brain, sheet)
    with pytest.raises(ValueError, match="null must be one of 'images', 'positions'"):
        nt.null_mappings(*planted, null="labels")
    with pytest.raises(ValueError, match="same dimensions"):
        nt.null_mappings(*planted, {"k": nt.ripley_k, "r": lambda m: m.r.mean()})
    bare = sheet.drop_vars(["x", "y"])
    with pytest.raises(ValueError, match="no positions to shuffle"):
        nt.null_mappings(nt.assign(brain, bare), brain, bare, lambda m: m.r.mean())
