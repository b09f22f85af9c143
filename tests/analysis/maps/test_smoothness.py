import numpy as np
import pandas as pd
import pytest
import xarray as xr
from known_maps import lattice, on_sheet, scattered
from scipy.spatial.distance import cdist, pdist

import neurotopo as nt


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def binned(distances, values, edges):
    return pd.Series(values).groupby(pd.cut(distances, edges, right=False), observed=False).mean()


@pytest.mark.parametrize(("count", "tolerance"), [(150, 1e-9), (3000, 0.025)])
def test_differences_are_those_of_all_pairs_the_short_way_round(rng, count, tolerance):
    x, y = scattered(rng, count, 10)
    preference = on_sheet(lattice(x, y, 8), x, y)
    apart = pdist(preference.values[:, None])
    apart = np.minimum(apart, 180 - apart)
    expected = binned(pdist(np.c_[x, y]), apart, np.linspace(0, 9, 10)).to_numpy()
    options = {"max_distance": 9, "period": 180}
    curve, score = (
        f(preference, **options) for f in (nt.difference_by_distance, nt.map_smoothness)
    )
    np.testing.assert_allclose(curve, expected, rtol=tolerance)
    assert score == pytest.approx(1 - expected[0] / apart.mean(), rel=tolerance)
    assert score.paper_smoothness == pytest.approx(1 - expected[0] / expected.max(), rel=tolerance)
    assert nt.map_smoothness(preference[::-1], **options) == score


def test_neither_a_constant_map_nor_noise_is_smooth(rng):
    x, y = scattered(rng, 2000, 10)
    for measure in (nt.map_smoothness, nt.morans_i):
        for period in (None, 180):
            constant = measure(on_sheet(np.full(2000, 0.1), x, y), period=period)
            assert np.isnan(constant) and "constant" in constant.reason.item()
        noise = measure(on_sheet(rng.normal(size=(30, 2000)), x, y, ("draw", "unit")))
        assert abs(noise.mean()) < 0.005


def test_morans_i_is_its_formula_with_rows_that_sum_to_one(rng):
    x, y = scattered(rng, 300, 10)
    values = np.sin(x) + rng.normal(size=300)
    weights = np.zeros((300, 300))
    np.put_along_axis(weights, cdist(*[np.c_[x, y]] * 2).argsort()[:, 1:9], 1 / 8, axis=1)
    z = values - values.mean()
    assert nt.morans_i(on_sheet(values, x, y)) == pytest.approx(z @ weights @ z / (z @ z))
    near_zero = on_sheet((4 * (x - 5)) % 180, x, y)  # it jumps from 180 to 0, but only as a number
    unwrapped = nt.morans_i(on_sheet(x, x, y)).item()
    assert nt.morans_i(near_zero, period=180) == pytest.approx(unwrapped, abs=0.002)
    names = on_sheet(np.where(x > 5, "red", "grey"), x, y)
    assert nt.morans_i(names) == pytest.approx(nt.morans_i(on_sheet(x > 5, x, y)))


def test_a_map_that_is_edited_in_place_is_measured_anew(rng):
    x, y = scattered(rng, 300, 10)
    values = on_sheet(x.copy(), x, y)
    assert nt.morans_i(values) > 0.9
    rng.shuffle(values.x.values)
    assert nt.morans_i(values) < 0.2


def test_correlations_on_cortex_are_by_great_circles():
    brain = nt.simulate(n_subjects=1, n_images=30).isel(subject=0, voxel=slice(0, None, 4))
    brain[0] = 1
    sphere = np.c_[brain.sphere_x, brain.sphere_y, brain.sphere_z][1:]
    distances = 100 * np.arccos(1 - pdist(sphere, "cosine"))
    expected = binned(distances, 1 - pdist(brain[1:], "correlation"), np.linspace(0, 80, 9))
    curve = nt.correlation_by_distance(brain, max_distance=80, n_bins=8)
    np.testing.assert_allclose(curve, expected, atol=1e-6)
    assert curve.simulated


@pytest.mark.parametrize("shape", [(200, 30), (30, 200)])
def test_dimensionality_is_that_of_the_eigenvalues(rng, shape):
    values = 100 + rng.normal(size=shape) * rng.random((shape[0], 1)) ** 3
    spectrum = np.linalg.eigvalsh(np.cov(values))
    responses = xr.DataArray(np.vstack([values, values[0] * np.nan]), dims=("unit", "image"))
    for given in (responses, responses.T.chunk(16)):
        found = nt.effective_dimensionality(given)
        assert found == pytest.approx(spectrum.sum() ** 2 / (spectrum**2).sum())


def test_wiring_of_two_blobs_is_two_fibres_across_the_sheet():
    x, y = np.indices((71, 71)).reshape(2, -1)
    activity = -np.minimum(np.hypot(x - 15, y - 15), np.hypot(x - 55, y - 55))
    layer = on_sheet(activity[:, None], x, y, ("unit", "image"))
    length = nt.wiring_length(layer, layer)
    assert length.n_fibres == 2 and length == pytest.approx(2 * 70)
    both = xr.concat([layer, layer], "unit").assign_coords(
        layer=("unit", np.repeat(["a", "b"], len(x)))
    )
    assert nt.wiring_length(both) == length
    assert nt.null_maps(both, nt.wiring_length, n_replicates=9, alternative="less").p == 0.1
    assert nt.wiring_length(layer, layer, window=10, top=0.05).n_fibres == 1


def test_voxels_are_gaussian_means_of_the_units(rng):
    x, y = scattered(rng, 3000, 10)
    units = on_sheet(rng.normal(size=(3000, 4)), x, y, ("unit", "image"))
    voxels = nt.simulate_voxels(units, size=1, fwhm=2)
    distances = cdist(np.c_[voxels.x, voxels.y], np.c_[x, y])
    weights = 0.5 ** (distances**2) * (distances < 3 * 2 / 2.35482)
    np.testing.assert_allclose(voxels, weights @ units.values / weights.sum(1)[:, None], atol=1e-5)
    assert voxels.simulated and voxels.sizes["voxel"] == 100
