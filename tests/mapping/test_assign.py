import dask.array as da
import numpy as np
import pytest
import scipy.optimize
import xarray as xr

import neurotopo as nt


def noise(n, dim="voxel", seed=0, n_images=30):
    values = np.random.default_rng(seed).normal(size=(n, n_images))
    return xr.DataArray(values, {dim: np.arange(n) * 10, "image": range(n_images)}, (dim, "image"))


def pairs(mapping):
    return dict(zip(mapping.pair_target.values, mapping.pair_source.values, strict=True))


@pytest.mark.parametrize(("n_sources", "n_targets"), [(70, 70), (90, 50), (50, 90), (1, 4)])
def test_equals_numpy_and_scipy(n_sources, n_targets):
    source, target = noise(n_sources, "unit"), noise(n_targets, seed=1)
    r = np.corrcoef(target, source)[:n_targets, n_targets:]
    rows, columns = scipy.optimize.linear_sum_assignment(1 - r)
    mapping = nt.assign(source, target)
    assert pairs(mapping) == dict(zip(rows * 10, columns * 10, strict=True))
    np.testing.assert_allclose(mapping.r, r[rows, columns], atol=1e-6)
    assert (mapping.sizes["source"], mapping.sizes["target"]) == (n_sources, n_targets)


def test_perfect_correlations_give_the_identity():
    mapping = nt.assign(noise(20), 3 * noise(20) + 1)
    assert (mapping.pair_source == mapping.pair_target).all()
    np.testing.assert_allclose(mapping.r, 1, atol=1e-6)


def test_a_dead_unit_is_left_out_and_reported():
    voxels = -noise(3) + 0.1 * noise(3, seed=1)
    units = noise(4, "unit").assign_coords(unit=list("abcd"))
    units[3] = 0.1
    mapping = nt.assign(units, voxels)
    assert sorted(mapping.pair_source.values) == ["a", "b", "c"]
    assert mapping.source_left_out.values.tolist() == ["", "", "", "constant"]
    voxels[1, 4] = np.nan
    assert nt.assign(units, voxels).target_left_out.sel(target=10) == "missing values"
    with pytest.raises(ValueError, match=r"No unit of the source can be mapped \(constant: 4\)"):
        nt.assign(units * 0, voxels)


def test_ties_do_not_depend_on_the_order_of_the_input():
    source, target = (
        noise(60, seed=s).copy(data=np.tile(noise(20, seed=s), (3, 1))) for s in (0, 1)
    )
    shuffle = np.random.default_rng(0).permutation
    shuffled = nt.assign(source[shuffle(60), shuffle(30)], target[shuffle(60)].T)
    assert pairs(shuffled) == pairs(nt.assign(source, target))


def test_a_mapping_stands_alone(tmp_path):
    brain, model = nt.simulate(n_subjects=1, n_images=30), nt.simulate("model", n_images=30)
    mapping = nt.assign_smooth(model, brain, max_iter=2)
    stored = nt.load(nt.save(mapping, tmp_path / "mapping.zarr"))
    xr.testing.assert_identical(stored, mapping)
    assert (stored.source_x.values == model.x.values).all()
    assert (stored.target_roi.values == brain.roi.values).all()
    assert stored.image.values.tolist() == list(range(30))
    assert stored.simulated


def test_too_big_is_refused_before_reading(never_compute):
    huge = xr.DataArray(da.zeros((10**6, 10**5), dtype="f4"), dims=("voxel", "image"))
    with never_compute(), pytest.raises(MemoryError, match=r"needs about 8\d\d\.\d GB"):
        nt.assign(huge, huge)
    with never_compute(), pytest.raises(MemoryError, match=r"but 2\.0 GB is allowed"):
        nt.assign(huge[:, :100], huge[:, :100], memory="2GB")


def test_score_equals_pairwise_correlations():
    source, target = noise(12, "unit"), noise(9, seed=1)
    target = target.assign_coords(
        ncsnr=("voxel", [0.0] + [1.0] * 8), n_repeats=("image", [1, 3] * 15)
    )
    mapping = nt.assign(source[:, :20], target[:, :20])
    scores = nt.score(mapping, source[::-1, 20:].chunk(), target[:, :19:-1])
    expected = [
        np.corrcoef(source.sel(unit=s)[20:], target.sel(voxel=t)[20:])[0, 1]
        for t, s in pairs(mapping).items()
    ]
    np.testing.assert_allclose(scores.r, expected, atol=1e-6)
    ceiling = 1 / (1 + (1 + 1 / 3) / 2)
    np.testing.assert_allclose(scores.r_normalized[1:], scores.r[1:] / ceiling**0.5)
    assert np.isnan(scores.r_normalized[0])
    assert "r_normalized" not in nt.score(
        mapping, source[:, 20:], target[:, 20:].drop_vars("ncsnr")
    )


def test_score_refuses_fitted_images_and_swapped_sides():
    source, target = noise(9).assign_coords(subject=1), noise(9, seed=1).assign_coords(subject=2)
    mapping = nt.assign(source[:, :20], target[:, :20])
    with pytest.raises(ValueError, match=r"1 of these 11 images \(19\) were used to fit"):
        nt.score(mapping, source[:, 19:], target[:, 19:])
    with pytest.raises(ValueError, match="was of subject 1, but this one is of subject 2"):
        nt.score(mapping, target[:, 20:], source[:, 20:])
    with pytest.raises(ValueError, match="lacks 1 of the voxels"):
        nt.score(mapping, source[1:, 20:], target[:, 20:])


def test_score_refuses_other_trials_of_a_fitted_stimulus():
    trials = noise(9).assign_coords(stimulus=("image", np.arange(30) % 25))
    with pytest.raises(ValueError, match="5 of these 10 images"):
        nt.score(nt.assign(trials[:, :20], trials[:, :20]), trials[:, 20:], trials[:, 20:])


def test_correspondence_of_a_worked_case():
    source = noise(6).assign_coords(roi=("voxel", ["a", "a", "b", "a", "", "c"]))
    target = noise(6).assign_coords(roi=("voxel", ["a", "a", "a", "b", "", "c"]))
    target[5] = 0
    result = nt.correspondence(nt.assign(source, target))
    assert result.roi.values.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(result, [2 / 3, 0, np.nan])
    assert result.n_matched.values.tolist() == [3, 1, 0]
    with pytest.raises(ValueError, match="source has no regions"):
        nt.correspondence(nt.assign(noise(6), target))
    with pytest.raises(ValueError, match="no region name in common"):
        nt.correspondence(nt.assign(source.assign_coords(roi=("voxel", list("ABABAB"))), target))
