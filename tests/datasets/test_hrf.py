import numpy as np
import pytest
import xarray as xr
from nilearn.glm.first_level import compute_regressor

import neurotopo as nt


def film(values, **coords):
    return xr.DataArray(np.atleast_2d(values).astype(float), coords, ("unit", "image"))


@pytest.mark.parametrize("model", ["spm", "glover"])
def test_a_block_is_nilearns_regressor(model):
    frames = np.arange(60)
    found = nt.convolve_hrf(film((frames >= 10) & (frames < 25)), t_r=1.5, hrf_model=model)
    expected, _ = compute_regressor(np.array([[15], [22.5], [1]]), model, 1.5 * (frames + 0.5))
    np.testing.assert_allclose(found[0], expected[:, 0], atol=0.01)
    assert found.serial


def test_runs_stand_alone_and_frames_may_be_stored_in_any_order():
    rng = np.random.default_rng(0)
    values, order = 5 + rng.normal(size=(3, 80)), rng.permutation(80)
    both = film(values, run=("image", np.arange(80) // 40), frame=("image", np.arange(80) % 40))
    found = nt.convolve_hrf(both[:, order].chunk(image=7), t_r=2)
    assert found.chunks
    apart = np.hstack([nt.convolve_hrf(film(run), t_r=2) for run in np.split(values, 2, axis=1)])
    np.testing.assert_allclose(found, apart[:, order])
    np.testing.assert_allclose(nt.convolve_hrf(film(np.full(9, 3)), t_r=2), 3)


def test_a_broken_series_and_milliseconds_are_refused():
    whole = film(np.arange(30), image=np.arange(30))
    with pytest.raises(ValueError, match="unbroken"):
        nt.convolve_hrf(whole[:, ::2], t_r=2)
    with pytest.raises(ValueError, match="seconds"):
        nt.convolve_hrf(whole, t_r=2000)


def test_file_names_in_alphabetical_order_are_not_taken_for_time():
    names = [f"frame{number}" for number in range(24)]
    in_order = film(np.arange(24) == 5, image=names)
    with pytest.raises(ValueError, match="pad numbers"):
        nt.convolve_hrf(in_order.sortby("image"), t_r=2)
    numbered = in_order.assign_coords(frame=("image", range(24))).sortby("image")
    found = nt.convolve_hrf(numbered, t_r=2).sel(image=names)
    np.testing.assert_allclose(found, nt.convolve_hrf(in_order, t_r=2))
