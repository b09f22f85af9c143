import matplotlib.pyplot as plt
import numpy as np
import pytest
import rsatoolbox
import xarray as xr
from statsmodels.stats.multitest import multipletests

import neurotopo as nt
from neurotopo.analysis.comparison.held_out import mean_correlation


@pytest.fixture(scope="module")
def brains():
    return nt.simulate(n_subjects=4, n_images=300)[::12]


@pytest.fixture(scope="module")
def networks():
    related, unrelated = (nt.simulate("model", n_images=300, seed=seed)[::15] for seed in (0, 1))
    noise = np.random.default_rng(0).normal(size=related.shape) * 2 * float(related.std())
    return {"related": related, "noisy": related + noise, "unrelated": unrelated}


@pytest.mark.parametrize("method", ["assign", "soft_match", "encoding"])
def test_scores_are_those_of_the_single_calls(networks, brains, method):
    table = nt.compare_networks(networks, brains, method=method, by="roi")
    fit, test = nt.split_images(brains)
    assert table.test_images == test.tolist()

    def single(source, target):
        if method == "encoding":
            return nt.encode(source, target, test=0.2, warn=False).r.mean().item()
        mapping = getattr(nt, method)(source.sel(image=fit), target.sel(image=fit))
        return nt.mean_r(nt.score(mapping, source.sel(image=test), target.sel(image=test)))

    own, ventral = table.sel(roi="ventral"), brains[brains.roi == "ventral"]
    expected = single(networks["noisy"], ventral[..., 1])
    assert own.subject_score.sel(network="noisy", subject=2) == pytest.approx(expected, abs=1e-5)
    between = [single(brains[..., (k + 1) % 4], ventral[..., k]) for k in range(4)]
    assert own.ceiling_lower == pytest.approx(np.mean(between), abs=1e-5)
    assert own.ceiling_upper == pytest.approx(np.sqrt(nt.noise_ceiling(ventral)).mean())
    assert own.low[0] > 0 > own.low[2] and own.p[0, 2] < 0.05
    upper = (slice(None), *np.triu_indices(3, 1))
    holm = multipletests(table.p.values[upper].ravel(), method="holm")[1]
    np.testing.assert_allclose(table.p_corrected.values[upper].ravel(), holm)
    assert len(nt.plot_comparison(table)) == 3
    plt.close("all")


def test_influences_are_the_jackknifes():
    rng = np.random.default_rng(0)
    x, weights, rows = rng.normal(size=(5, 12)), rng.random(5), np.arange(5)
    y = x + rng.normal(size=x.shape)

    def score(kept):
        return np.average(np.diag(np.corrcoef(x[:, kept], y[:, kept]), 5), weights=weights)

    without = np.array([score(np.arange(12) != k) for k in range(12)])
    found, influences, shifted = mean_correlation(x, y, rows, rows, weights)
    np.testing.assert_allclose(
        [found, *influences], [score(slice(None)), *without.mean() - without], atol=1e-6
    )
    x = np.roll(x, -3, axis=1)
    assert shifted[3] == pytest.approx(score(slice(None)), abs=1e-6)


def test_a_larger_network_gains_nothing_from_its_size(brains):
    large = nt.simulate("model", n_images=300)
    layers = large.assign_coords(
        layer=("unit", np.where(np.arange(len(large)) % 25, "large", "small"))
    )
    table = nt.compare_networks(layers, brains, method="assign")
    assert (table.network.values.tolist(), table.n_units) == (["small", "large"], 100)
    assert abs(table.difference[0, 1]) < 0.02
    xr.testing.assert_identical(
        table, nt.compare_networks(layers, brains[::-1, ::-1], method="assign")
    )


def test_rsa_agrees_with_rsatoolbox_on_real_rdms(real_data):
    folder = real_data / "objects92"
    it, early = (nt.open_rdms(folder / f"fmri_{r}_RDMs.npz", dims="subject") for r in ("IT", "EVC"))
    it = it.assign_coords(serial=False)
    models = {"IT": it[:5].mean("subject"), "EVC": early[:5].mean("subject")}
    table = nt.compare_networks(models, it[5:], method="rsa", n_bootstraps=2000)
    np.random.seed(0)  # noqa: NPY002, as rsatoolbox takes no generator
    fixed = [
        rsatoolbox.model.ModelFixed(n, rsatoolbox.rdm.RDMs(m.values[None]))
        for n, m in models.items()
    ]
    data = rsatoolbox.rdm.RDMs(it[5:].values)
    theirs = rsatoolbox.inference.eval_bootstrap(
        fixed, data, method="spearman", N=500, boot_noise_ceil=False
    )
    exact = [rsatoolbox.rdm.compare(each.rdm_obj, data, "spearman").mean() for each in fixed]
    np.testing.assert_allclose(table.score, exact, atol=1e-9)
    np.testing.assert_allclose(
        [table.ceiling_lower, table.ceiling_upper], theirs.noise_ceiling, atol=1e-4
    )
    np.testing.assert_allclose(
        table.high - table.low, np.diff(theirs.get_ci(0.95), axis=0)[0], rtol=0.1
    )
    assert np.log(table.p[0, 1]) == pytest.approx(np.log(theirs.test_pairwise()[0, 1]), rel=0.15)


@pytest.mark.parametrize("method", ["rsa", "soft_match"])
def test_models_of_categories_do_not_depend_on_their_order(brains, method):
    rng, images = np.random.default_rng(0), brains.image.values
    models = {
        name: xr.DataArray(rng.normal(size=(30, 20))[:, code], {"image": images}, ("unit", "image"))
        for name, code in (("one", images % 20), ("other", images // 20))
    }
    first = nt.compare_networks(models, brains, method=method)
    second = nt.compare_networks(dict(reversed(models.items())), brains, method=method)
    xr.testing.assert_allclose(first, second.reindex_like(first), atol=1e-5)


def test_repeats_in_a_series_are_no_new_stimuli():
    rng, shown = np.random.default_rng(0), np.random.default_rng(1).permutation(400) % 10
    coords = {"stimulus": ("image", shown), "image": np.arange(400)}
    brain, model = (
        xr.DataArray(
            rng.normal(size=(40, 10))[:, shown] + rng.normal(size=(40, 400)) / 3,
            coords,
            (dim, "image"),
        )
        for dim in ("voxel", "unit")
    )
    plain, serial = (
        nt.compare_networks(model, brain.assign_coords(serial=s), method="rsa")
        for s in (False, True)
    )
    assert serial.high - serial.low >= 0.9 * (plain.high - plain.low)


def test_what_cannot_be_compared_is_refused(networks, brains):
    for given, options, message in (
        (networks | {"short": networks["noisy"][:, :50]}, {}, "different images"),
        ({"rdm": nt.rdm(networks["noisy"])}, {}, "only method='rsa'"),
        (networks, {"method": "rsa", "test": 0.5}, "test= does not apply"),
        (networks, {"n_units": 10_000}, "responsive units"),
        (networks, {"by": "area"}, "by must be"),
    ):
        with pytest.raises(ValueError, match=message):
            nt.compare_networks(given, brains, **options)
    with pytest.raises(ValueError, match="Every voxel of subject 1"):
        nt.compare_networks(networks, brains.where((brains.subject > 1) | (brains.image > 0)))
