from itertools import permutations

import numpy as np
import pytest
import xarray as xr

import neurotopo as nt


def brain_of(values, **coords):
    labelled = {name: ("voxel", list(given)) for name, given in coords.items()}
    return xr.DataArray(values, labelled | {"image": range(values.shape[1])}, ("voxel", "image"))


def test_chance_is_the_mean_over_every_pairing():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(6, 9))
    values[5] = 1  # left out, so no pairing can use it
    mapping = nt.assign(brain_of(values, roi="aaabcb"), brain_of(values[:3] ** 3, roi="abb"))
    pairings = [
        mapping.assign_coords(pair_source=("pair", list(p))) for p in permutations(range(5), 3)
    ]
    expected = np.mean([nt.correspondence(pairing) for pairing in pairings], axis=0)
    np.testing.assert_allclose(nt.correspondence_chance(mapping), expected)


def test_scores_are_averaged_by_the_brains_regions():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(5, 60))
    brain = brain_of(values, roi="aabcd", ncsnr=[1, 0.5, 0, 1, 1]).assign_coords(n_repeats=1)
    noisy = values[:4] + 0.3 * rng.normal(size=(4, 60))
    noisy[3, 40:] = 0
    model = brain_of(noisy, roi="zzzz").rename(voxel="unit")
    mapping = nt.assign(brain[:, :40], model[:, :40])
    scores = nt.score(mapping, brain[:, 40:], model[:, 40:])
    result = nt.score_by_roi(mapping, scores.isel(pair=slice(None, None, -1)))

    r = [np.corrcoef(values[k, 40:], noisy[k, 40:])[0, 1] for k in range(3)]
    np.testing.assert_allclose(result.r, [np.mean(r[:2]), r[2], np.nan, np.nan], rtol=1e-5)
    normalized = np.mean(r[:2] / np.sqrt([0.5, 0.2]))
    np.testing.assert_allclose(result.r_normalized, [normalized, *[np.nan] * 3], rtol=1e-5)
    reasons = ["", "zero ceiling", "no correlation is defined", "no matched point"]
    assert result.to_dataframe()["reason"].tolist() == reasons
    with pytest.raises(TypeError, match="held-out"):
        nt.score_by_roi(mapping, mapping)
    with pytest.raises(ValueError, match="not in this mapping"):
        nt.score_by_roi(mapping.isel(pair=[0]), scores)
