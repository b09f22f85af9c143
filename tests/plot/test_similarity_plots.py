import matplotlib.pyplot as plt
import numpy as np
import pytest
from similarity import simulated_study

import neurotopo as nt


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def study():
    responses, labels = simulated_study(np.random.default_rng(0), (9, 6), planted=(0, 0.5))
    return nt.rdm(responses, by="roi"), labels


def is_marked(ax):
    return "Simulated data" in [text.get_text() for text in ax.texts]


def test_an_rdm_is_sorted_by_category(study):
    rdms, labels = study
    ax = nt.plot_rdm(rdms[1], labels[1:])
    order = [*range(9, 15), *range(1, 9)]
    expected = rdms.values[1][np.ix_(order, order)] + np.diag([np.nan] * 14)
    np.testing.assert_array_equal(ax.images[0].get_array().filled(np.nan), expected)
    assert [text.get_text() for text in ax.get_xticklabels()] == ["manmade", "natural"]
    assert list(ax.get_xticks()) == [2.5, 9.5]
    assert ax.get_title() == "stage2" and is_marked(ax)
    assert not np.isnan(rdms).any()


def test_a_large_rdm_is_drawn_as_means_without_its_diagonal(study, monkeypatch):
    monkeypatch.setattr("neurotopo.plot.similarity._MAX_PIXELS", 5)
    rdm = study[0][1]
    (image,) = nt.plot_rdm(rdm).images
    blocks = (rdm.values + np.diag([np.nan] * 15)).reshape(5, 3, 5, 3)
    np.testing.assert_allclose(image.get_array(), np.nanmean(blocks, axis=(1, 3)), rtol=1e-6)
    assert tuple(image.get_extent()) == (-0.5, 14.5, 14.5, -0.5)


def test_a_stack_fills_the_given_axes(study):
    rdms, _ = study
    axes = plt.subplots(1, 2)[1]
    assert nt.plot_rdm(rdms, ax=axes, vmin=0, vmax=2) == list(axes)
    assert axes[1].images[0].get_clim() == (0, 2)
    assert axes[1].images[0].get_array()[0, 1] == rdms[1, 0, 1]
    with pytest.raises(ValueError, match="must hold 2 axes"):
        nt.plot_rdm(rdms, ax=axes[0])


def test_histograms_show_each_categorys_correlations(study):
    contrast = nt.category_contrast(*study, n_permutations=99, distributions=True)
    ax = nt.plot_category_histograms(contrast)[1]
    density, edges, _ = ax.patches[0].get_data()
    manmade = 1 - study[0].values[1, 9:, 9:][np.triu_indices(6, 1)]
    np.testing.assert_allclose(density, np.histogram(manmade, edges, density=True)[0])
    assert ax.lines[0].get_xdata()[0] == pytest.approx(manmade.mean()) and is_marked(ax)
    with pytest.raises(ValueError, match="distributions=True"):
        nt.plot_category_histograms(contrast.drop_dims("pair"))


def test_effects_stand_side_by_side_on_one_scale(study):
    contrast = nt.category_contrast(*study, n_permutations=99)
    brain, network = nt.plot_category_contrast({"Brain": contrast, "Net": contrast.isel(roi=[0])})
    np.testing.assert_allclose([bar.get_height() for bar in brain.patches], contrast.d)
    intervals = np.array(brain.collections[0].get_segments())[..., 1]
    np.testing.assert_allclose(intervals.T, [contrast.d_low, contrast.d_high])
    assert brain.get_ylim() == network.get_ylim() and is_marked(network)
    ax = nt.plot_category_contrast(contrast, effect="separation")
    assert ax.patches[1].get_height() == contrast.separation[1]
    swapped = nt.category_contrast(*study, categories=("natural", "manmade"), n_permutations=9)
    with pytest.raises(ValueError, match="same order"):
        nt.plot_category_contrast({"Brain": contrast, "Net": swapped})


def test_labels_stay_text(study):
    rdms, labels = study
    rdms = rdms.assign_coords(roi=[r"$\bad{$", "b"])
    labels = labels.copy(data=np.where(labels == "natural", r"$\worse{$", "_hidden"))
    contrast = nt.category_contrast(rdms, labels, n_permutations=9, distributions=True)
    histogram = nt.plot_category_histograms(contrast)[0]
    assert histogram.get_legend().get_texts()[1].get_text() == "_hidden"
    for ax in (histogram, nt.plot_rdm(rdms, labels)[0], nt.plot_category_contrast(contrast)):
        ax.figure.draw_without_rendering()
