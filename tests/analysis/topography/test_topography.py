import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import pdist

import neurotopo as nt
from neurotopo.analysis.topography.clustering import smoothed

BY_REGION = (nt.count_clusters, nt.spatial_entropy, nt.ripley_k)
X, Y = (np.indices((60, 60)).reshape(2, -1) + 0.5) / 6  # a 10 mm sheet


def mapping_of(region, x=X, y=Y, *, dim="unit", **on_target):
    """Targets at (x, y), each paired with a source of that region; "-" leaves one unmatched."""
    region = np.asarray(region)
    matched = np.flatnonzero(region != "-")
    coords = {
        "source": matched,
        "target": np.arange(len(x)),
        "source_roi": ("source", region[matched]),
        "pair_source": ("pair", matched),
        "pair_target": ("pair", matched),
    }
    coords |= {f"target_{k}": ("target", v) for k, v in dict(x=x, y=y, **on_target).items()}
    attrs = {"source_dim": "voxel", "target_dim": dim}
    return xr.Dataset({"r": ("pair", np.ones(len(matched)))}, coords, attrs)


def square(left, bottom, side):
    return (left < X) & (left + side > X) & (bottom < Y) & (bottom + side > Y)


@pytest.mark.parametrize("dim", ["unit", "voxel"])
@pytest.mark.parametrize("scale", [1, 7, 1e-3])
def test_clusters_need_five_percent_of_the_map_at_any_scale(dim, scale):
    islands = square(0, 0, 3) | square(6, 6, 2.5) | square(6, 1, 2)  # 9%, 6.25% and 4%
    mapping = mapping_of(np.where(islands, "a", "b"), X * scale - 40, Y * scale, dim=dim)
    assert nt.count_clusters(mapping).values.tolist() == [2, 1]
    assert nt.count_clusters(mapping, min_area=0.03).values.tolist() == [3, 1]


def test_a_fine_mixture_has_no_clusters():
    region = np.random.default_rng(0).choice(["a", "b", "c"], len(X))
    assert nt.count_clusters(mapping_of(region)).values.tolist() == [0, 0, 0]


def test_smoothing_is_a_gaussian_weighted_mean():
    rng = np.random.default_rng(0)
    for n_axes in (1, 2, 3):
        points, values = rng.random((40, n_axes)), rng.random((2, 40))
        lines = np.linspace(points.min(axis=0), points.max(axis=0), 6).T
        pixels = np.stack(np.meshgrid(*lines, indexing="ij"), -1)
        weights = np.exp(-((pixels[..., None, :] - points) ** 2).sum(-1) / (2 * 0.2**2))
        expected = [weights @ layer / weights.sum(-1) for layer in values]
        np.testing.assert_allclose(smoothed(points, values, 0.2, 6), expected)


def test_unmatched_units_count_as_zeros_unless_dropped():
    region = np.where(np.arange(len(X)) % 60 % 3 == 0, np.where(X < 5, "a", "b"), "-")
    mapping = mapping_of(region)
    assert nt.count_clusters(mapping, sigma=0.03).values.tolist() == [0, 0]
    assert nt.count_clusters(mapping, sigma=0.03, unmatched="drop").values.tolist() == [1, 1]


def test_no_cluster_is_made_of_the_emptiness_around_cortex():
    on_cortex = (X < 3) | (Y < 3) | square(9.5, 9.5, 1)
    region = np.where(square(9.5, 9.5, 1), "speck", "rest")[on_cortex]
    counts = nt.count_clusters(mapping_of(region, X[on_cortex], Y[on_cortex], dim="voxel"))
    assert counts.to_series().to_dict() == {"rest": 1, "speck": 0}


def test_entropy_of_bands_is_the_log_of_their_bins():
    entropy = nt.spatial_entropy(mapping_of(np.where(X < 3, "a", "b")))
    np.testing.assert_allclose(entropy, np.log([30, 70]) / np.log(100), rtol=0.01)


def test_random_layouts_are_near_one_and_shuffles_are_seeded():
    mapping = mapping_of(np.random.default_rng(0).choice(["a", "b"], len(X)))
    entropy = nt.spatial_entropy(mapping)
    np.testing.assert_allclose(entropy, 1, atol=0.002)
    np.testing.assert_allclose(nt.ripley_k(mapping), 1, atol=0.02)
    assert entropy.equals(nt.spatial_entropy(mapping))
    assert not entropy.equals(nt.spatial_entropy(mapping, seed=1))


def test_ripley_k_matches_counting_every_pair():
    rng = np.random.default_rng(0)
    points = rng.random((400, 2)) * [10, 4]
    region = np.where(points[:, 0] < 3, "a", rng.choice(["b", "-"], 400))
    radius = 0.1 * np.ptp(points[:, 0])
    close = [np.mean(pdist(points[region == name]) <= radius) for name in "ab"]
    mapping = mapping_of(region, *points.T)
    expected = close / np.mean(pdist(points) <= radius)
    np.testing.assert_allclose(nt.ripley_k(mapping), expected)
    np.testing.assert_allclose(nt.ripley_k(mapping, n_shuffles=100), expected, rtol=0.03)
    among_matched = close / np.mean(pdist(points[region != "-"]) <= radius)
    np.testing.assert_allclose(nt.ripley_k(mapping, unmatched="drop"), among_matched)


def test_points_that_could_not_be_matched_are_not_shuffled_onto():
    region = np.where(X < 5, "-", np.random.default_rng(0).choice(["a", "b"], len(X)))
    mapping = mapping_of(region, left_out=np.where(X < 5, "constant", ""))
    np.testing.assert_allclose(nt.spatial_entropy(mapping), 1, atol=0.003)
    np.testing.assert_allclose(nt.ripley_k(mapping), 1, atol=0.03)


def test_each_hemisphere_is_a_map_of_its_own():
    region = np.where(X < 3, "a", "b")
    one = mapping_of(region, dim="voxel")
    hemi = np.repeat(["lh", "rh"], len(X))
    two = mapping_of(np.tile(region, 2), np.r_[X, X + 300], np.r_[Y, Y], dim="voxel", hemi=hemi)
    assert nt.count_clusters(two).values.tolist() == [2, 2]
    np.testing.assert_allclose(nt.ripley_k(two), nt.ripley_k(one), rtol=1e-3)
    np.testing.assert_allclose(nt.spatial_entropy(two), np.log([60, 140]) / np.log(200), rtol=0.01)


def test_depth_counts_in_a_volume():
    x, y, z = np.indices((10, 10, 10)).reshape(3, -1)
    mapping = mapping_of(np.where((z < 4) | (z > 7), "a", "b"), x, y, z=z, dim="voxel")
    assert nt.count_clusters(mapping, n_pixels=20, sigma=0.05).values.tolist() == [2, 1]
    expected = np.log([75, 50]) / np.log(125)
    np.testing.assert_allclose(nt.spatial_entropy(mapping, n_bins=5), expected, rtol=0.03)


@pytest.mark.parametrize("metric", BY_REGION)
def test_order_and_orientation_do_not_matter(metric):
    mapping = mapping_of(np.where(X + Y < 7, "a", "b"))
    order = np.random.default_rng(0).permutation(len(X))
    assert metric(mapping.isel(target=order, pair=order[::-1])).equals(metric(mapping))
    swap = {"source": "target", "target": "source"}
    names = {n: "_".join(swap.get(w, w) for w in n.split("_")) for n in mapping.coords}
    variables = {
        names[n]: (swap.get(c.dims[0], "pair"), c.values) for n, c in mapping.coords.items()
    }
    swapped = xr.Dataset({"r": mapping.r.variable}, variables, {"source_dim": "unit"})
    assert metric(swapped).equals(metric(mapping))


@pytest.mark.parametrize("metric", BY_REGION)
def test_an_empty_region_is_nan_with_a_reason_and_survives_saving(metric, tmp_path):
    result = metric(mapping_of(np.where(X < 3, "a", "b"), np.where(X < 3, np.nan, X)))
    table = result.to_dataframe()
    assert table[result.name].isna().tolist() == [True, False]
    assert table["reason"].tolist() == ["no partner on the map", ""]
    assert nt.load(nt.save(result, tmp_path / "result")).identical(result)


@pytest.mark.parametrize("metric", BY_REGION[1:])
def test_one_point_has_no_clustering(metric):
    result = metric(mapping_of(np.where(np.arange(len(X)) == 0, "a", "b"))).sel(roi="a")
    assert np.isnan(result) and result.reason == "too few partners"


@pytest.mark.parametrize("metric", [*BY_REGION, nt.smoothness_curve])
def test_a_network_without_positions_is_refused(metric):
    mapping = mapping_of(np.where(X < 3, "a", "b")).drop_vars(["target_x", "target_y"])
    mapping = mapping.assign_coords(source_x=("source", X), source_y=("source", Y))
    with pytest.raises(ValueError, match="target's units have none"):
        metric(mapping)


@pytest.mark.parametrize("option", [{"layout": "brain"}, {"sigma": 2}, {"unmatched": True}])
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        nt.count_clusters(mapping_of(np.where(X < 3, "a", "b")), **option)


def test_vertices_get_their_positions_from_the_template():
    study = nt.simulate(n_subjects=2, n_images=40)
    bare = study.drop_vars(["x", "y", "sphere_x", "sphere_y", "sphere_z"])
    mappings = [nt.assign(data.sel(subject=1), data.sel(subject=2)) for data in (study, bare)]
    for metric in (*BY_REGION, nt.smoothness_curve):
        assert metric(mappings[0]).identical(metric(mappings[1]))
        assert metric(mappings[1]).simulated


def test_smoothness_curve_matches_all_pairs_on_a_sphere_with_hemispheres():
    rng = np.random.default_rng(0)
    sheet, sphere = rng.random((300, 2)), rng.normal(size=(300, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    is_left = rng.random(300) < 0.5
    mapping = mapping_of(["a"] * 300, *sheet.T).assign_coords(
        {f"source_sphere_{axis}": ("source", 100 * sphere[:, k]) for k, axis in enumerate("xyz")},
    )
    mapping.coords["source_hemi"] = ("source", np.where(is_left, "lh", "rh"))
    same = pdist(is_left[:, None]) == 0
    arcs = np.arccos(1 - pdist(sphere, "cosine"))[same]
    along = (pdist(sheet) / pdist(sheet).max())[same]
    counts = np.histogram(along, 10, (0, 1))[0]
    curve = nt.smoothness_curve(mapping)
    assert curve.n_pairs.values.tolist() == counts.tolist()
    sums = np.histogram(along, 10, (0, 1), weights=arcs / arcs.max())[0]
    np.testing.assert_allclose(curve, sums / counts)
    np.testing.assert_allclose(curve.chance, arcs.mean() / arcs.max())


def test_smoothness_curve_of_three_points_on_a_line():
    mapping = mapping_of(["a"] * 3, np.array([0.0, 1, 10]), np.zeros(3))
    mapping = mapping.assign_coords(source_x=("source", [0, 4, 2]), source_y=("source", [0, 0, 0]))
    curve = nt.smoothness_curve(mapping, n_bins=3)
    np.testing.assert_allclose(curve, [1, np.nan, 0.5])
    assert curve.reason.values.tolist() == ["", "no pair at this distance", ""]
