import numpy as np
import pytest
import xarray as xr

import neurotopo as nt


def result(regions, values, **coords):
    coords |= {"roi": regions, "reason": ("roi", ["none"] * len(regions))}
    return xr.DataArray(values, coords, "roi", name="score")


def test_results_meet_by_label_and_what_is_missing_is_blank(tmp_path):
    results = {
        ("bo", 2): result(["V4", "V1"], [1, 2]),
        ("ann", 2): result(["V1", "LO", "V4"], [3, 4, 5], simulated=True),
        ("ann", 1): result(["LO"], [6]),
    }
    for kind in (results, {key: own.to_dataset() for key, own in results.items()}):
        nt.save(nt.stack_results(kind, ["subject", "seed"]), tmp_path / "a.zarr", overwrite=True)
        found = nt.load(tmp_path / "a.zarr").compute()
        found = found["score"] if isinstance(found, xr.Dataset) else found
        assert found.roi.values.tolist() == ["V4", "V1", "LO"] and found.simulated.item() is True
        assert found.subject.values.tolist() == ["bo", "ann"] and found.count() == 6
        np.testing.assert_array_equal(found.sel(subject="ann", seed=2), [5, 3, 4])
        assert found.reason.sel(subject="bo", seed=2).values.tolist() == ["none", "none", ""]


def test_mistakes_are_named():
    one = result(["V1"], [1])
    with pytest.raises(ValueError, match="label for each"):
        nt.stack_results({1: one}, ["subject", "seed"])
    with pytest.raises(ValueError, match="already have"):
        nt.stack_results({1: one}, "roi")
    with pytest.raises(TypeError, match="dict"):
        nt.stack_results([one], "subject")
    with pytest.raises(ValueError, match="mix text and numbers"):
        nt.stack_results({1: one, "1": one}, "subject")
    for other in (result([1], [1]), one.mean(), one.rename(roi="region"), one.drop_vars("roi")):
        with pytest.raises(ValueError, match="labelled alike"):
            nt.stack_results({1: one, 2: other}, "subject")
