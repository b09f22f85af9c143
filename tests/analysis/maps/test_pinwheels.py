import numpy as np
import pytest
import xarray as xr
from known_maps import as_degrees, lattice, on_sheet, random_waves, scattered

import neurotopo as nt


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_lattice_has_its_pinwheels_where_they_were_put(rng):
    x, y = scattered(rng, 20_000, 12)
    found = nt.find_pinwheels(on_sheet(lattice(x, y, 2), x, y))
    assert found.n_pinwheels == 144 and found.sign.sum() == 0
    assert found.column_spacing == pytest.approx(2, rel=0.02)
    assert found.density == pytest.approx(4, rel=0.03)
    assert abs(np.r_[found.x, found.y] % 1 - 0.5).max() < 0.1
    expected = np.sign(np.sin(np.pi * found.x) * np.sin(np.pi * found.y))  # the field's Jacobian
    np.testing.assert_array_equal(found.sign, expected)


def test_a_band_limited_random_field_has_pi_in_a_squared_spacing(rng):
    x, y = scattered(rng, 30_000, 12)
    maps = [on_sheet(as_degrees(random_waves(rng, x, y, 1.5, n_waves=100)), x, y) for _ in range(8)]
    found = [nt.find_pinwheels(each) for each in maps]
    assert np.mean([each.column_spacing for each in found]) == pytest.approx(1.5, rel=0.02)
    assert np.mean([each.density for each in found]) == pytest.approx(np.pi, rel=0.07)


@pytest.mark.parametrize("sign", [1, -1])
def test_one_pinwheel_has_its_sign_but_no_spacing(sign):
    x, y = np.indices((40, 40)).reshape(2, -1)
    found = nt.find_pinwheels(on_sheet(as_degrees(x - 20.3 + 1j * sign * (y - 12.6)), x, y))
    assert found.sign.values.tolist() == [sign]
    assert (found.x.item(), found.y.item()) == pytest.approx((20.3, 12.6), abs=1)
    assert np.isnan(found.density) and "too wide" in found.reason.item()


@pytest.mark.parametrize("kind", ["even", "mostly vertical", "constant"])
def test_salt_and_pepper_has_none(rng, kind):
    x, y = scattered(rng, 5_000, 12)
    spread = {"even": 500, "mostly vertical": 30, "constant": 0}[kind]
    for _ in range(20):
        found = nt.find_pinwheels(on_sheet(rng.normal(90, spread, len(x)) % 180, x, y))
        assert found.n_pinwheels == 0 == found.density and np.isnan(found.column_spacing)


def test_pinwheels_count_only_where_there_is_a_map(rng):
    x, y = scattered(rng, 20_000, 16)
    half = on_sheet(np.where(x < 8, lattice(x, y, 2), rng.uniform(0, 180, len(x))), x, y)
    found = nt.find_pinwheels(half)
    assert found.x.max() < 8.7 and found.orderly_share == pytest.approx(0.5, abs=0.05)
    holed = on_sheet(lattice(x, y, 2), x, y).where(np.hypot(x - 8, y - 8) > 4)
    found = nt.find_pinwheels(holed)
    assert found.area == pytest.approx(256 - 16 * np.pi, rel=0.03)
    assert found.density == pytest.approx(4, rel=0.05)


def test_cortex_is_measured_on_its_flat_map():
    cortex = nt.fsaverage_geometry(hemi="lh")
    preference = xr.DataArray(lattice(cortex.x.values, cortex.y.values, 50), cortex.coords, "voxel")
    found = nt.find_pinwheels(preference.drop_vars(["x", "y", "sphere_x", "sphere_y", "sphere_z"]))
    assert found.column_spacing == pytest.approx(50, rel=0.03)
    assert found.density == pytest.approx(4, rel=0.1)


def test_what_is_no_single_map_in_degrees_is_refused(rng):
    x, y = scattered(rng, 500, 4)
    preference = on_sheet(lattice(x, y, 2), x, y)
    for message, wrong in {
        "degrees": np.radians(preference),
        "one at a time": preference.assign_coords(layer=("unit", np.resize(["a", "b"], 500))),
        "volume": preference.assign_coords(z=("unit", rng.random(500))),
        "place_units": preference.drop_vars("x"),
        "pool_channels": preference.assign_coords(x=preference.x.round(), y=preference.y.round()),
    }.items():
        with pytest.raises(ValueError, match=message):
            nt.find_pinwheels(wrong)
