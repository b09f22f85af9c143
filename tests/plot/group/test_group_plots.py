import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import neurotopo as nt

REGIONS = ["ventral", "$\\odd$"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def random_array(**coords):
    shape = [len(labels) for labels in coords.values()]
    return xr.DataArray(np.random.default_rng(0).random(shape), coords).assign_coords(
        simulated=True
    )


def texts(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.texts]


def heights(collection):
    return np.concatenate([path.vertices[:, 1] for path in collection.get_paths()])


def test_correspondence_shows_means_intervals_subjects_and_chance():
    values = random_array(subject=[1, 2, 3], roi=REGIONS)
    chance = xr.DataArray([0.6, 0.4], {"roi": REGIONS[::-1]})
    ax = nt.plot_correspondence(values, chance=chance)
    np.testing.assert_allclose(
        [bar.get_height() for bar in ax.patches], 100 * values.mean("subject")
    )
    intervals, dots, lines = ax.collections
    expected = stats.ttest_1samp(100 * values[:, 0].values, 0).confidence_interval()
    np.testing.assert_allclose(heights(intervals)[:2], expected)
    np.testing.assert_allclose(dots.get_offsets()[:, 1], 100 * values.values.T.ravel())
    np.testing.assert_allclose(heights(lines), [40, 40, 60, 60])
    assert "Simulated data" in texts(ax)


def test_a_single_subject_and_a_missing_value_are_drawn_as_such():
    ax = nt.plot_correspondence(xr.DataArray([0.5, np.nan], {"roi": REGIONS}))
    assert texts(ax) == [" no value"]


def test_alpha_curves_are_sorted_and_have_both_bands():
    values = random_array(alpha=[25, 0, 0.25], subject=[1, 2], roi=REGIONS, task=["a", "b"])
    brain = random_array(subject=[1, 2, 3], roi=REGIONS[::-1])
    low = random_array(null=["images"], alpha=[0.25, 25, 0], roi=REGIONS)
    axes = nt.plot_against_alpha(
        values, brain=brain, null=xr.Dataset({"low": low, "high": low + 1})
    )
    expected = values.sortby("alpha").sel(roi="ventral", task="a").mean("subject")
    np.testing.assert_allclose(axes[0].lines[0].get_ydata().astype(float), expected)
    own = brain.sel(roi="ventral").values
    assert axes[0].patches[0].get_y() == pytest.approx(own.mean() - stats.sem(own))
    band = axes[0].collections[-1].get_paths()[0].vertices
    assert band[band[:, 0] == -0.5, 1].min() == low.sel(alpha=0, roi="ventral").item()
    legend = [text.get_text() for text in axes[1].get_legend().texts]
    assert legend == ["a", "b", "Brain to brain", "Null: images"]
    assert "Simulated data" in texts(axes[1])


def test_smoothness_and_shares_show_the_means():
    curves = random_array(subject=[1, 2], target_distance=[0.25, 0.75])
    np.testing.assert_allclose(
        nt.plot_smoothness(curves).lines[0].get_ydata(), curves.mean("subject")
    )
    shares = random_array(network=REGIONS, roi=["v"], subject=[1, 2])
    shares[:] = [[[0.3, 0.5]], [[0.7, 0.5]]]
    assert texts(nt.plot_shares(shares))[:2] == ["40.0 ± 10.0%", "60.0 ± 10.0%"]


def test_encoding_shows_each_regions_median_and_the_ceilings_range():
    scores = random_array(voxel=range(6), subject=[1, 2]).rename("r2")
    scores = scores.assign_coords(roi=("voxel", np.repeat(REGIONS, 3)))
    ax = nt.plot_encoding(scores, ceiling=scores + 1)
    medians = scores[:3].median("voxel")
    assert ax.patches[0].get_height() == pytest.approx(medians.mean().item())
    assert heights(ax.collections[-2]).max() == pytest.approx(medians.max().item() + 1)
    with pytest.raises(ValueError, match="Give the same"):
        nt.plot_encoding(scores, ceiling=scores.rename("r"))


def test_too_many_dimensions_are_refused():
    with pytest.raises(ValueError, match="one more"):
        nt.plot_correspondence(random_array(roi=REGIONS, a=[1, 2], b=[1, 2]))


def test_each_null_spans_its_own_row_by_label():
    coords = {"roi": ["ventral"], "subject": [1, 2], "network": ["b", "a"]}
    values = xr.DataArray([[[1.0, 2.0], [3.0, 6.0]]], coords, name="ripley_k")
    low = xr.DataArray([[0.5, 0.1]], {"null": ["images"], "network": ["a", "b"]})
    (ax,) = nt.plot_against_null(values, xr.Dataset({"low": low, "high": low + 1}))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["b", "a"]
    assert [(bar.get_x(), round(bar.get_y())) for bar in ax.patches] == [(0.1, 0), (0.5, 1)]
    np.testing.assert_array_equal(ax.lines[1].get_xdata(), [2, 4])


def test_pairs_of_subjects_get_the_tests_interval():
    values = random_array(roi=REGIONS, subject=range(5), source_subject=range(5))
    values = values.where(values.subject != values.source_subject)
    test = nt.t_test(100 * values[0], against=0)
    expected = test.difference.item() + test.se.item() * stats.t.ppf([0.025, 0.975], 4)
    intervals, dots = nt.plot_correspondence(values).collections
    np.testing.assert_allclose(heights(intervals)[:2], expected)
    assert len(dots.get_offsets()) == 10
