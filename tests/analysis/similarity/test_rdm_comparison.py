import numpy as np
import pytest
import rsatoolbox
import xarray as xr
from scipy import stats
from scipy.spatial.distance import squareform

import neurotopo as nt


@pytest.fixture(scope="module")
def brains():
    return nt.rdm(nt.simulate(n_subjects=4, n_images=14), by="roi")


@pytest.fixture(scope="module")
def network():
    return nt.rdm(nt.simulate("model", n_images=14).rename(roi="layer"), by="layer")


def test_a_reordered_copy_correlates_perfectly(network):
    six = network.isel(layer=0, image=slice(6), other_image=slice(6))
    order = [3, 0, 5, 1, 4, 2]
    assert nt.compare_rdms(six, six[order, order]) == pytest.approx(1)
    assert nt.compare_rdms(six[order, ::-1].T, six) == pytest.approx(1)


@pytest.mark.parametrize("method", ["spearman", "pearson"])
def test_table_agrees_with_scipy_despite_ties(brains, network, method):
    network = network.round(1)
    table = nt.compare_rdms(brains, network, method=method)
    assert table.dims == ("roi", "subject", "layer")
    peer = {"spearman": stats.spearmanr, "pearson": stats.pearsonr}[method]
    for roi, subject, layer in np.ndindex(table.shape):
        expected = peer(squareform(brains[roi, subject]), squareform(network[layer])).statistic
        assert table[roi, subject, layer] == pytest.approx(expected)


@pytest.mark.parametrize(("method", "theirs"), [("spearman", "spearman"), ("pearson", "corr")])
def test_noise_ceiling_agrees_with_rsatoolbox(brains, network, method, theirs):
    table = nt.compare_rdms(brains.transpose("subject", ...), network, method=method)
    swapped = nt.compare_rdms(network, brains, method=method)
    for roi in brains.roi.values:
        peer = rsatoolbox.rdm.RDMs(brains.sel(roi=roi).values)
        expected = rsatoolbox.inference.boot_noise_ceiling(peer, theirs)
        for row in (table.mean("subject").sel(roi=roi), swapped.sel(roi=roi)):
            assert (row.ceiling_lower, row.ceiling_upper) == pytest.approx(expected, abs=1e-10)
    assert "ceiling_lower" not in nt.compare_rdms(brains.isel(subject=[0]), network).coords


def test_names_used_by_both_are_told_apart(brains):
    table = nt.compare_rdms(brains, brains)
    assert table.dims == ("roi", "subject", "other_roi", "other_subject")
    assert table.other_ceiling_lower.dims == ("other_roi",)
    np.testing.assert_allclose(table.values.reshape(12, 12).diagonal(), 1)
    pair = nt.compare_rdms(brains[0, 0], brains[1, 2])
    assert (pair.roi, pair.other_roi, pair.other_subject) == ("ventral", "lateral", 3)


def test_different_images_are_refused_until_cut_to_the_shared(brains, network):
    fewer = network.isel(image=slice(3, None), other_image=slice(3, None))
    with pytest.raises(ValueError, match=r"14 in a.*11 in b.*nt.shared_images"):
        nt.compare_rdms(brains, fewer)
    expected = nt.compare_rdms(brains[..., 3:, 3:], fewer)
    xr.testing.assert_identical(nt.compare_rdms(*nt.shared_images(brains, fewer)), expected)


def test_is_a_tidy_table_that_survives_a_store(brains, network, tmp_path):
    table = nt.compare_rdms(nt.load(nt.save(brains, tmp_path / "rdms")), network)
    frame = table.to_dataframe()
    assert len(frame) == 36
    assert set(frame) == {"r", "ceiling_lower", "ceiling_upper", "simulated", "surface"}
    xr.testing.assert_identical(nt.load(nt.save(table, tmp_path / "table")).compute(), table)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rdm: 1 - rdm, "holds similarities"),
        (lambda rdm: rdm + 0.01 * rdm.image, "not symmetric"),
        (lambda rdm: rdm.where((rdm.image != 4) & (rdm.other_image != 4)), "the images 4\\."),
        (lambda rdm: rdm * 0 + 1, "layer='ventral' is 1 for every pair"),
        (lambda rdm: rdm.drop_sel(other_image=2), "'other_image' lacks: 2"),
        (lambda rdm: rdm.drop_vars("other_image"), "none on 'other_image'"),
        (lambda rdm: rdm.rename(other_image="voxel"), "nt.rdm"),
    ],
)
def test_what_is_no_rdm_is_refused(network, spoil, message):
    with pytest.raises(ValueError, match=message):
        nt.compare_rdms(network, spoil(network))


def test_round_trip_through_rsatoolbox(brains):
    converted = nt.to_rsatoolbox(brains)
    assert converted.dissimilarity_measure == "correlation"
    chosen = converted.subset("roi", "lateral").subset("subject", 3)
    np.testing.assert_array_equal(chosen.get_matrices()[0], brains.sel(roi="lateral", subject=3))
    back = nt.from_rsatoolbox(converted)
    xr.testing.assert_equal(back, brains)
    xr.testing.assert_equal(nt.from_rsatoolbox(nt.to_rsatoolbox(brains[0, 0])), brains[0, 0])

    converted.reorder(np.arange(14)[::-1])
    back = nt.from_rsatoolbox(converted).sortby(["image", "other_image"])
    xr.testing.assert_equal(back, brains)


def test_rdms_made_by_rsatoolbox_keep_their_labels():
    values = np.random.default_rng(0).normal(size=(2, 5, 20))
    names = list("ebdac")
    datasets = [
        rsatoolbox.data.Dataset(own, {"subj": subject}, {"conds": names})
        for subject, own in zip((4, 9), values, strict=True)
    ]
    peer = rsatoolbox.rdm.calc_rdm(datasets, "correlation", descriptor="conds")
    assert nt.from_rsatoolbox(peer).dims == ("rdm", "image", "other_image")
    result = nt.from_rsatoolbox(peer, dims="subj").sel(subj=9, image=names, other_image=names)
    np.testing.assert_allclose(result, 1 - np.corrcoef(values[1]), atol=1e-12)

    peer.pattern_descriptors["file"] = list("vwxyz")
    with pytest.raises(ValueError, match="'conds', 'file', 'index'"):
        nt.from_rsatoolbox(peer)
    with pytest.raises(ValueError, match="but got 'roi'"):
        nt.from_rsatoolbox(peer, image="file", dims="roi")
