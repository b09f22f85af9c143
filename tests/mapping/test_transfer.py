import numpy as np
import pytest
import xarray as xr

import neurotopo as nt


@pytest.fixture(scope="module")
def sides():
    study = nt.simulate(n_subjects=2, n_images=30)
    return study[::30, :, 0], study[::21, :, 1]


def test_one_to_one_in_both_directions(sides, never_compute):
    source, target = sides
    mapping = nt.assign(source, target)
    with never_compute():
        lazy = nt.transfer(mapping, source[::-1].copy(data=source[::-1].chunk(voxel=7).data).T)
    carried = nt.transfer(mapping, source)
    xr.testing.assert_identical(lazy.compute(), carried)
    np.testing.assert_array_equal(
        carried.sel(voxel=mapping.pair_target), source.sel(voxel=mapping.pair_source)
    )
    assert (carried.count(), carried.subject, "ncsnr" in carried.coords) == (source.size, 2, False)
    xr.testing.assert_equal(carried.x, target.x.reset_coords("ncsnr", drop=True))
    np.testing.assert_array_equal(nt.transfer(mapping, carried, to="source"), source)

    regions = nt.transfer(mapping, source.roi)
    assert regions.isnull().sum() == len(target) - len(source)
    assert (
        regions.sel(voxel=mapping.pair_target).values.tolist()
        == nt.pair_table(mapping).source_roi.tolist()
    )
    xr.testing.assert_equal(nt.transfer(mapping, mapping.source_roi), regions)
    with pytest.raises(ValueError, match="source"):
        nt.transfer(mapping, target)


def test_soft_means_and_votes_by_hand():
    source = xr.DataArray([[1.0, 2, 4], [1, 2, 5], [5, 2, 1]], dims=("unit", "image"))
    target = xr.DataArray([[1.0, 2, 3.5], [5, 2, 0]], dims=("voxel", "image"))
    mapping = nt.soft_match(source, target)
    assert nt.pair_table(mapping)[["source", "target"]].values.tolist() == [
        [0, 0],
        [1, 0],
        [1, 1],
        [2, 1],
    ]

    def carried(values, dim="unit"):
        return nt.transfer(mapping, xr.DataArray(values, dims=dim)).values.tolist()

    assert carried([3.0, 6, 9]) == pytest.approx([4, 8])
    assert carried([np.nan, 6, 9]) == pytest.approx([6, 8])
    assert (carried([3, 6, 9]), carried(["a", "b", "c"])) == ([3, 9], ["a", "c"])
    assert carried([2.0, 4], "voxel") == pytest.approx([2, 3, 4])


def test_the_table_takes_scores_by_label(sides):
    mapping = nt.assign(*(side[:, :20] for side in sides))
    scores = nt.score(mapping, *(side[:, 20:] for side in sides))
    table = nt.pair_table(mapping, scores.isel(pair=[3, 1]))
    assert (len(table), table.held_out_r.count(), table.held_out_r[3]) == (
        len(sides[0]),
        2,
        scores.r[3],
    )
    np.testing.assert_array_equal(table.target_y, sides[1].y.sel(voxel=table.target.values))
