import itertools

import numpy as np
import pytest
import xarray as xr
from scipy.stats import ttest_ind

import neurotopo as nt


@pytest.fixture
def tuned():
    shown = itertools.product(np.arange(8) * 22.5, [1.0, 2.0, 4.0], ["grey", "red"])
    orientation, frequency, color = map(np.array, zip(*shown, strict=True))
    preferred, depth = np.array([[0], [30], [170], [77]]), np.array([[1], [0.5], [0.2], [0]])
    values = 1 + depth * np.cos(2 * np.radians(orientation - preferred))
    values *= 1 + (frequency == [[1], [4], [2], [2]]) + (color == [["red"], ["grey"]] * 2)
    on_images = {"orientation": orientation, "frequency": frequency, "color": color}
    coords = {name: ("image", own) for name, own in on_images.items()}
    return xr.DataArray(np.vstack([values, 0 * orientation]), coords, ("unit", "image"))


@pytest.mark.parametrize("lazy", [False, True])
def test_cosine_tuning_has_its_preference_and_variance(tuned, lazy):
    tuning = nt.orientation_tuning(tuned.T.chunk(image=7) if lazy else tuned)
    np.testing.assert_allclose(tuning.preference, [0, 30, 170, np.nan, np.nan], atol=1e-6)
    np.testing.assert_allclose(tuning.circular_variance, [0.5, 0.75, 0.9, 1, np.nan])
    np.testing.assert_array_equal(tuning.frequency, [1, 4, 2, 2, np.nan])
    assert tuning.color.values.tolist() == ["red", "grey", "red", "grey", ""]
    assert tuning.is_responsive.values.tolist() == [True] * 4 + [False]


def test_negative_responses_are_raised_and_uneven_orientations_refused(tuned):
    tuned[3] -= 50  # which must not touch the others
    lowered = nt.orientation_tuning(tuned - np.array([[5], [0], [0], [0], [0]]))
    np.testing.assert_allclose(lowered.circular_variance, [0.5, 0.75, 0.9, 1, np.nan])
    for wrong in (tuned[:, 6:], tuned.assign_coords(orientation=np.radians(tuned.orientation))):
        with pytest.raises(ValueError, match="evenly spaced"):
            nt.orientation_tuning(wrong)


def test_selectivity_on_haxby_is_scipys_welch_t(real_data):
    folder = real_data / "haxby2001"
    bold, events = sorted(folder.glob("run?.nii.gz")), sorted(folder.glob("run?_events.tsv"))
    blocks = nt.estimate_responses(bold, events, mask=folder / "brain.nii.gz")
    t = nt.selectivity(blocks, "stimulus")
    assert t.sizes["category"] == 8
    for name in t.category.values:
        own = (blocks.stimulus == name).values
        values = blocks.values.astype(float)
        expected = ttest_ind(values[:, own], values[:, ~own], axis=1, equal_var=False).statistic
        np.testing.assert_allclose(t.sel(category=name), expected, rtol=1e-6, atol=1e-9)


def test_floc_is_grouped_into_its_domains_without_the_scrambled_pictures():
    folders = ["adult", "child", "body", "limb", "word", "number", "house", "corridor"]
    folders += ["car", "instrument", "scrambled"]
    category = np.repeat(folders, 4)
    values = 1e6 + np.random.default_rng(0).normal(size=(3, 44))
    values[2] = 0.1
    responses = xr.DataArray(values, {"category": ("image", category)}, ("unit", "image"))
    t = nt.selectivity(responses.chunk(image=5), groups="floc")
    expected = ttest_ind(values[:2, :8], values[:2, 8:40], axis=1, equal_var=False).statistic
    np.testing.assert_allclose(t.sel(category="faces"), [*expected, np.nan], rtol=1e-6)
    assert t.n_images.values.tolist() == [8] * 5
    with pytest.raises(ValueError, match="groups names 'adult'"):
        nt.selectivity(responses[:, 4:], groups="floc")
    with pytest.raises(ValueError, match="two or more images"):
        nt.selectivity(responses[:, 3:])
