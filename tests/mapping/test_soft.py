import numpy as np
import ot
import pytest
import scipy.optimize
import scipy.sparse
import xarray as xr
from hard_inputs import HARD_SIDES
from hypothesis import given, settings
from hypothesis import strategies as st

import neurotopo as nt
from neurotopo.mapping.costs.budget import Budget, Engine


def labelled(values):
    return xr.DataArray(values, dims=("voxel", "image"))


def check(mapping, source, target, least):
    for side, count in (("source", len(source)), ("target", len(target))):
        np.testing.assert_allclose(np.bincount(mapping[f"pair_{side}"], mapping.weight), 1 / count)
    assert mapping.sizes["pair"] < len(source) + len(target)
    assert 1 - nt.mean_r(mapping) == pytest.approx(least, abs=1e-6)


def costs(source, target):
    return 1 - np.corrcoef(source, target)[: len(source), len(source) :]


@settings(max_examples=60)
@given(st.integers(0, 2**31), st.integers(1, 14), st.integers(1, 14), st.booleans())
def test_it_equals_a_linear_programme(seed, n, m, has_ties):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(4 if has_ties else 99, 5))
    source, target = rows[rng.integers(len(rows), size=n)], rows[rng.integers(len(rows), size=m)]
    sums = np.vstack([np.kron(np.eye(n), np.ones(m)), np.kron(np.ones(n), np.eye(m))])
    masses = np.r_[np.full(n, 1 / n), np.full(m, 1 / m)]
    least = scipy.optimize.linprog(costs(source, target).ravel(), A_eq=sums, b_eq=masses).fun
    check(nt.soft_match(labelled(source), labelled(target)), source, target, least)


@pytest.mark.parametrize("name", HARD_SIDES)
@pytest.mark.parametrize(
    ("shape", "holds"), [((410, 500), True), ((600, 450), False), ((900, 7), True)]
)
def test_hard_inputs_equal_dense_pot(name, shape, holds, monkeypatch):
    target, source = HARD_SIDES[name](np.random.default_rng(0), *shape)
    monkeypatch.setattr(Budget, "engine", lambda *_: Engine(holds, 64, None, True))
    least = ot.emd2([], [], costs(source, target).copy(), numItermax=10**9)
    check(nt.soft_match(labelled(source), labelled(target)), source, target, least)


def test_on_a_device_and_in_any_order():
    pytest.importorskip("torch")
    source, target = (labelled(np.random.default_rng(n).normal(size=(n, 20))) for n in (400, 330))
    source = source.assign_coords(voxel=range(400))
    expected = nt.soft_match(source, target)
    assert nt.mean_r(nt.soft_match(source, target, device="cpu")) == pytest.approx(
        nt.mean_r(expected)
    )
    xr.testing.assert_equal(nt.soft_match(source[::-1], target).weight, expected.weight)


def test_for_equal_sizes_every_measure_is_that_of_assign():
    study = nt.simulate(n_subjects=2, n_images=60)[::3]
    fit, test = ([study[:, part, k] for k in (0, 1)] for part in (slice(40), slice(40, None)))
    hard, soft = nt.assign(*fit), nt.soft_match(*fit)
    xr.testing.assert_equal(soft.drop_vars("weight"), hard)
    for measure in (
        *(
            nt.correspondence,
            nt.count_clusters,
            nt.spatial_entropy,
            nt.ripley_k,
            nt.smoothness_curve,
        ),
        lambda mapping: nt.score_by_roi(mapping, nt.score(mapping, *test)),
    ):
        xr.testing.assert_allclose(measure(soft), measure(hard))


@pytest.fixture(scope="module")
def sides():
    return nt.simulate(n_subjects=1, n_images=60)[::20, :, 0], nt.simulate("model", n_images=60)[
        ::23
    ]


def test_measures_weigh_the_pairs(sides, tmp_path):
    brain, model = sides
    model = model.assign_coords(roi=("unit", np.resize(["ventral", "lateral"], len(model))))
    mapping = nt.load(nt.save(nt.soft_match(brain[:, :40], model[:, :40]), tmp_path / "soft.zarr"))
    scores = nt.score(mapping, brain[:, 40:], model[:, 40:])
    pairs = nt.pair_table(mapping, scores)
    own = pairs[pairs.target_roi == "ventral"]
    agreement = np.average(own.source_roi == "ventral", weights=own.weight)
    assert nt.correspondence(mapping).sel(roi="ventral") == pytest.approx(agreement)
    own = pairs[pairs.source_roi == "lateral"]
    by_roi = nt.score_by_roi(mapping, scores).r.sel(roi="lateral")
    assert by_roi == pytest.approx(np.average(own.held_out_r, weights=own.weight))

    xy = np.c_[model.x, model.y]
    share = own.groupby("target").weight.sum().reindex(model.unit.values, fill_value=0).to_numpy()
    is_close = np.linalg.norm(xy[:, None] - xy, axis=2) <= 0.3 * np.ptp(xy, axis=0).max()
    products, others = np.outer(share, share), ~np.eye(len(xy), dtype=bool)
    expected = np.average(is_close[others], weights=products[others]) / is_close[others].mean()
    assert nt.ripley_k(mapping, radius=0.3).sel(roi="lateral") == pytest.approx(expected)

    flat = mapping.drop_vars([f"source_sphere_{axis}" for axis in "xyz"])
    places = pairs[["source_x", "source_y"]].to_numpy()
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    weights = np.outer(pairs.weight, pairs.weight) * (
        pairs.target.values[:, None] != pairs.target.values
    )
    curve = nt.smoothness_curve(flat)
    assert curve.chance * curve.source_diameter == pytest.approx(
        np.average(distances, weights=weights)
    )
    assert curve.n_pairs.sum() == pytest.approx(len(model) * (len(model) - 1) / 2, abs=5)


def test_nulls_and_plots(sides):
    mapping = nt.soft_match(*sides)
    test = nt.null_mappings(mapping, *sides, nt.mean_r, n_replicates=19, alternative="greater")
    assert test.p.sel(null=["images", "positions"]).values.tolist() == [0.05, 1]
    with pytest.raises(ValueError, match="of its weight"):
        nt.null_mappings(mapping.isel(pair=slice(1, None)), *sides)
    colors = nt.plot_sheet(mapping, "r", vmin=0, vmax=1, cmap="gray").collections[0].get_facecolor()
    pairs = nt.pair_table(mapping)
    means = (pairs.r * pairs.weight).groupby(pairs.target).sum() * len(sides[1])
    np.testing.assert_allclose(colors[:, 0], means.clip(0), atol=0.005)
