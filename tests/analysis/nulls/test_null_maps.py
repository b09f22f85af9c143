from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from known_maps import disc, lattice, on_sheet, scattered, tiled

import neurotopo as nt

ONE_SIDED = {"alternative": "greater", "n_replicates": 19}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_retinotopy_alone_is_no_map(rng):
    x, y, tiles = tiled(rng, 6, 40, 10)
    by_tile = rng.normal(size=(6, 6, 20))[tiles["row"][1], tiles["col"][1]]
    responses = on_sheet(by_tile + rng.normal(size=by_tile.shape), x, y, ("unit", "image"), **tiles)
    for data, metric in (
        (responses[:, 0], nt.morans_i),
        (responses, lambda r: nt.correlation_by_distance(r)[0]),
    ):
        within_tiles = nt.null_maps(data, metric, **ONE_SIDED)
        anywhere = nt.null_maps(data, metric, within="sheet", **ONE_SIDED)
        assert abs(within_tiles.z) < 3 and within_tiles.observed > 0.1 and anywhere.z > 10
    assert "tile" in within_tiles.attrs["assumed"]
    with pytest.raises(ValueError, match="alone in their tile"):
        nt.null_maps(responses[::40, 0], nt.morans_i)


def test_points_keep_their_values_together_their_sheet_and_their_gaps(rng):
    x, y = scattered(rng, 200, 10)
    first = on_sheet(np.arange(200.0), x, y, layer=("unit", np.repeat(["a", "b"], 100))).where(
        x > 2
    )
    seen = []
    nt.null_maps(
        xr.Dataset({"one": first, "two": -first}), lambda d: seen.append(d) or 0, n_replicates=3
    )
    for shuffled in seen[1:]:
        np.testing.assert_array_equal(shuffled.one, -shuffled.two)
        np.testing.assert_array_equal(shuffled.one // 100, first // 100)
        assert (shuffled.one == first).mean() < 0.1


def test_pinwheels_and_patches_are_tested_as_they_are(rng):
    x, y = scattered(rng, 3000, 8)
    ordered = on_sheet(lattice(x, y, 2), x, y)
    test = nt.null_maps(ordered, nt.find_pinwheels, **ONE_SIDED)
    assert test.p.to_series().to_dict() == {"n_pinwheels": 0.05, "density": 0.05}
    salted = ordered.copy(data=rng.permutation(ordered.values))
    assert (nt.null_maps(salted, nt.find_pinwheels, **ONE_SIDED).p == 1).all()
    t = on_sheet([5.0 * disc(x, y, (4, 4), 2), rng.normal(2, 3, 3000)], x, y, ("category", "unit"))
    test = nt.null_maps(t, {"t": partial(nt.find_patches, threshold=2)}, **ONE_SIDED)
    assert test.p_corrected.sel(metric="t: total_area").values.tolist() == [0.05, 1]


def test_pooling_smooths_noise_so_its_null_must_shuffle_first(rng):
    x, y = scattered(rng, 2000, 10)
    units = on_sheet(rng.normal(size=(2000, 3)), x, y, ("unit", "image"))
    test = nt.null_maps(units, lambda r: nt.morans_i(nt.simulate_voxels(r)[:, 0]), **ONE_SIDED)
    assert test.observed > 0.4 and abs(test.z) < 3
    with pytest.raises(ValueError, match="inside the metric"):
        nt.null_maps(nt.simulate_voxels(units)[:, 0], nt.morans_i)


def test_the_plots_draw_what_was_found(rng):
    x, y = scattered(rng, 3000, 8)
    preference = on_sheet(lattice(x, y, 2), x, y, simulated=True)
    ax = nt.plot_orientation_map(preference)
    assert [len(line.get_xdata()) for line in ax.lines] == [32, 32]
    assert "Simulated data" in [text.get_text() for text in ax.texts]
    assert not nt.plot_orientation_map(preference.copy(data=rng.permutation(preference))).images
    t = on_sheet(
        [5.0 * disc(x, y, (3, 5), 2), 0 * x], x, y, ("category", "unit"), category=["$a", "b"]
    )
    axes = nt.plot_selectivity(t, threshold=2)
    assert [each.get_title() for each in axes] == [r"\$a: 1 patch", "b: 0 patches"]
    outline = axes[0].collections[-1].get_paths()[0].vertices
    np.testing.assert_allclose(np.hypot(*(outline - [3, 5]).T), 2, atol=0.2)
    test = nt.null_maps(preference, nt.difference_by_distance, n_replicates=9)
    ax = nt.plot_by_distance(test)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), test.observed)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == test.high.max()
    ax.figure.canvas.draw()
    plt.close("all")
