import numpy as np
import pandas as pd
import pytest
import xarray as xr
from known_maps import disc, on_sheet, scattered

import neurotopo as nt

X, Y = scattered(np.random.default_rng(0), 20_000, 70)


@pytest.mark.parametrize("height", [3, 12])
@pytest.mark.parametrize("scale", [1, 1 / 7])
def test_discs_have_their_areas_at_any_height_and_scale(height, scale):
    discs = disc(X, Y, (20, 25), 12) | disc(X, Y, (52, 50), 7) | disc(X, Y, (55, 12), 3)
    t = height * discs + np.random.default_rng(1).normal(0, 0.5, len(X))
    found = nt.find_patches(on_sheet(t, X * scale, Y * scale), threshold=2)
    np.testing.assert_allclose(found.area / scale**2, np.pi * np.array([144, 49]), rtol=0.06)
    np.testing.assert_allclose(np.c_[found.x, found.y] / scale, [[20, 25], [52, 50]], atol=0.3)
    assert found.n_points[0] == pytest.approx(disc(X, Y, (20, 25), 12).sum(), rel=0.06)
    assert found.n_patches == 2 and found.total_area == found.area.sum()


@pytest.mark.parametrize("mean", [0, 2, 3, 30])
def test_salt_and_pepper_has_no_patch_however_many_points_are_selective(mean):
    rng = np.random.default_rng(2)
    t = on_sheet(rng.normal(mean, 5, (20, 2000)), X[:2000], Y[:2000], ("draw", "unit"))
    assert not nt.find_patches(t, threshold=2).n_patches.any()


def test_a_mask_or_a_stray_point_changes_no_default():
    small = on_sheet(5.0 * disc(X, Y, (20, 20), 4), X, Y)
    assert not nt.find_patches(small.where(disc(X, Y, (20, 20), 12)), threshold=2).n_patches
    whole, stray = (on_sheet(X, x / 7, Y / 7) for x in (X, np.r_[900, X[1:]]))
    assert nt.map_smoothness(stray) == pytest.approx(nt.map_smoothness(whole).item(), abs=0.01)
    assert "stand out" in nt.find_patches(whole.where(X > 40), threshold=2).reason.item()


def test_categories_share_one_threshold():
    maps = [5.0 * disc(X, Y, (20, 20), 10), 0 * X, 5.0 * (abs(X - 35) > 25)]
    t = on_sheet(maps, X, Y, ("category", "unit"), category=["faces", "cars", "places"])
    found = nt.find_patches(t, threshold=2)
    assert found.n_patches.to_series().to_dict() == {"faces": 1, "cars": 0, "places": 2}
    assert found.patch_category.values.tolist() == ["faces", "places", "places"]
    with pytest.raises(ValueError, match="one number"):
        nt.find_patches(t, threshold=[2, 4, 8])


def test_overlap_is_spearman_over_tiles():
    rng = np.random.default_rng(3)
    x, y = np.r_[0, 70, X], np.r_[0, 70, Y]
    first, second = (
        on_sheet(each / 15 + rng.normal(0, 2, len(x)), x, y) for each in (x, x + y / 3)
    )
    tiles = np.minimum(x // 7, 9) * 10 + np.minimum(y // 7, 9)
    shares = pd.DataFrame({"a": first >= 4, "b": second >= 4}).groupby(tiles).mean()
    expected = (1 + shares.corr("spearman").iloc[0, 1]) / 2
    first, second = (each.assign_coords(unit=np.arange(len(x))) for each in (first, second))
    assert nt.patch_overlap(first, second[::-1], threshold=4) == pytest.approx(expected)
    both = xr.concat([first, second], pd.Index(["a", "b"], name="category"))
    matrix = nt.patch_overlap(both, threshold=4)
    assert matrix.sel(category="b", other_category="a") == pytest.approx(expected)
    assert np.isnan(nt.patch_overlap(first, second, threshold=99))
    with pytest.raises(ValueError, match="places differ"):
        nt.patch_overlap(first, second.assign_coords(x=second.y), threshold=4)
