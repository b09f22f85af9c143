import tracemalloc

import dask.array as da
import numpy as np
import pytest
import rsatoolbox
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import neurotopo as nt
from neurotopo.analysis.similarity import dissimilarity as rdms_module


def responses_of(n_voxels=30, n_images=8, **coords):
    values = np.random.default_rng(0).normal(size=(n_voxels, n_images))
    coords = {name: ("voxel", given) for name, given in coords.items()}
    coords |= {"image": [f"i{n}" for n in range(n_images)], "voxel": 100 + np.arange(n_voxels)}
    return xr.DataArray(values, coords, ("voxel", "image"))


def naive(values):
    return 1 - np.corrcoef(np.asarray(values, float).T)


@pytest.mark.parametrize("n_images", [25, 150])
def test_agrees_with_rsatoolbox(n_images):
    responses = responses_of(5000, n_images)
    peer = rsatoolbox.rdm.calc_rdm(rsatoolbox.data.Dataset(responses.values.T), "correlation")
    result = nt.rdm(responses)
    np.testing.assert_allclose(result, peer.get_matrices()[0], atol=1e-12)
    assert result.dims == ("image", "other_image")
    assert list(result.other_image.values) == list(responses.image.values)
    assert (result.values == result.values.T).all() and not result.values.diagonal().any()


@settings(max_examples=20)
@given(st.integers(1, 40), st.integers(1, 8), st.integers(8, 400), st.booleans())
def test_chunks_and_layout_change_nothing(voxel_chunk, image_chunk, per_read, transposed):
    responses = responses_of(roi=list("abc") * 10)
    responses[4, 2] = np.nan
    lazy = responses.chunk(voxel=voxel_chunk, image=image_chunk)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rdms_module, "_VALUES_PER_READ", per_read)
        result = nt.rdm(lazy.T if transposed else lazy, by="roi")
    for roi in "abc":
        own = responses[responses.roi == roi].dropna("voxel")
        np.testing.assert_allclose(result.sel(roi=roi), naive(own), atol=1e-12)
    assert result.attrs["left_out"] == [104]


def test_each_lazy_chunk_is_read_once(monkeypatch):
    monkeypatch.setattr(rdms_module, "_VALUES_PER_READ", 8 * 12)
    responses, reads = responses_of(roi=list("abc") * 10), []

    def counted(block):
        reads.append(block.shape)
        return block

    lazy = da.from_array(responses.values, chunks=(5, 4)).map_blocks(counted, meta=np.empty((0, 0)))
    nt.rdm(responses.copy(data=lazy), by="roi")
    assert len(reads) == lazy.npartitions


@pytest.mark.parametrize("dtype", ["uint8", "int16", ">f4", "float16", "bool"])
def test_any_real_type(dtype):
    values = np.random.default_rng(1).integers(0, 2 if dtype == "bool" else 250, (60, 6))
    result = nt.rdm(xr.DataArray(values.astype(dtype), dims=("unit", "image")))
    np.testing.assert_allclose(result, naive(values), atol=1e-12)
    assert list(result.image.values) == list(range(6))


def test_a_large_mean_costs_no_accuracy():
    responses = responses_of()
    np.testing.assert_allclose(nt.rdm(responses + 1e8), naive(responses), atol=1e-7)


def test_missing_voxels_are_left_out_for_their_own_subject_only():
    first = responses_of(roi=["V2"] * 12 + [""] * 3 + ["V1"] * 15)
    study = xr.concat([first, first**2], "subject").assign_coords(subject=[3, 7])
    study[0, 1, 2], study[1, 20, 0], study[1, 21], study[0, 13] = np.nan, np.inf, np.nan, np.nan
    before = study.copy()
    result = nt.rdm(study, by="roi")
    assert result.dims == ("roi", "subject", "image", "other_image")
    assert list(result.roi.values) == ["V1", "V2"]
    assert result.n_left_out.values.tolist() == [[0, 2], [1, 0]]
    assert result.n_used.values.tolist() == [[15, 13], [11, 12]]
    assert result.attrs["left_out"] == [101, 120, 121]
    expected = naive(np.delete(study.values[1, 15:], [5, 6], axis=0))
    np.testing.assert_allclose(result.sel(roi="V1", subject=7), expected, atol=1e-12)
    xr.testing.assert_identical(study, before)
    xr.testing.assert_identical(nt.rdm(study, by="subject"), nt.rdm(study))


def test_regions_may_differ_by_subject():
    study = xr.concat([responses_of()] * 2, "subject")
    regions = np.array([["a"] * 10 + ["b"] * 20, ["b"] * 25 + ["a"] * 5])
    result = nt.rdm(study.assign_coords(roi=(("subject", "voxel"), regions)), by="roi")
    np.testing.assert_allclose(result[0, 1], naive(study[1, 25:]), atol=1e-12)
    assert result.n_used.values.tolist() == [[10, 5], [20, 25]]


def test_layers_keep_the_order_of_the_network():
    responses = responses_of(layer=["V4"] * 15 + ["IT"] * 15).rename(voxel="unit")
    assert list(nt.rdm(responses, by="layer").layer.values) == ["V4", "IT"]
    single = responses.assign_coords(layer="fc")
    assert list(nt.rdm(single, by="layer").layer.values) == ["fc"]


def test_needs_no_pairs_by_features_temporary():
    values = np.random.default_rng(0).standard_normal((200, 5000), np.float32)
    responses = xr.DataArray(values, dims=("image", "voxel"))
    nt.rdm(responses)
    tracemalloc.start()
    result = nt.rdm(responses)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * (values.nbytes + result.nbytes)


def test_survives_a_store_and_stays_marked_as_simulated(tmp_path):
    result = nt.rdm(nt.simulate(n_subjects=2, n_images=6), by="roi")
    assert result.simulated
    xr.testing.assert_identical(nt.load(nt.save(result, tmp_path / "rdm")).compute(), result)


def test_errors_name_the_cause():
    responses = responses_of(roi=["V1"] * 28 + ["tiny"] * 2)
    with pytest.raises(ValueError, match=r"\('roi'\), but got 'region'"):
        nt.rdm(responses, by="region")
    with pytest.raises(ValueError, match="for roi='tiny' there are 2 among 2"):
        nt.rdm(responses, by="roi")
    with pytest.raises(ValueError, match="'i3' give the same response"):
        nt.rdm(responses.where(responses.image != "i3", 0.1))
    with pytest.raises(ValueError, match="'i5' are missing in 30"):
        nt.rdm(responses.where(responses.image != "i5"))
    with pytest.raises(ValueError, match="at least 3 images"):
        nt.rdm(responses[:, :2])
    with pytest.raises(MemoryError, match="1,000,000 images"):
        nt.rdm(xr.DataArray(da.zeros((10, 10**6)), dims=("voxel", "image")))


def test_voxels_that_never_vary_are_left_out_but_dead_units_stay():
    values = np.vstack([np.random.default_rng(0).normal(5, 1, (20, 6)), np.zeros((20, 6))])
    voxels, units = (nt.rdm(xr.DataArray(values, dims=(dim, "image"))) for dim in ("voxel", "unit"))
    np.testing.assert_allclose(voxels, 1 - np.corrcoef(values[:20].T), atol=1e-12)
    np.testing.assert_allclose(units, 1 - np.corrcoef(values.T), atol=1e-12)
    assert (voxels.n_left_out, units.n_left_out) == (20, 0)
