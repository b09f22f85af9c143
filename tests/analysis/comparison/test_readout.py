import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from sklearn.metrics import balanced_accuracy_score

import neurotopo as nt


@pytest.fixture(scope="module")
def planted():
    """The ventral units know the kind of picture, and the parietal ones its position."""
    rng, roi = np.random.default_rng(0), np.repeat(["ventral", "lateral", "parietal"], [30, 45, 30])
    kind, position = rng.choice(3, 400, p=[0.7, 0.2, 0.1]), rng.normal(size=400)
    values = rng.normal(size=(105, 400))
    values[:30] += rng.normal(size=(30, 3))[:, kind] / 2
    values[75:] += np.outer(rng.normal(size=30), position) / 2
    units = xr.DataArray(values, {"image": range(400)}, ("unit", "image"))
    brain = units.rename(unit="voxel").assign_coords(roi=("voxel", roi)) + rng.normal(
        size=values.shape
    )
    labels = xr.Dataset(
        {"kind": ("image", np.array(list("abc"))[kind]), "position": ("image", position)}
    )
    return nt.assign(brain[:, :300], units[:, :300]), units, labels.assign_coords(image=range(400))


def test_each_stream_serves_its_own_task(planted):
    mapping, units, labels = planted
    table = nt.read_out(*planted)
    assert table.score.idxmax("roi").values.tolist() == ["ventral", "parietal"]
    assert (table.n_units, table.test_images) == (30, list(range(300, 400)))
    assert (table.p_corrected.sel(roi="ventral", other_roi="parietal") < 0.01).all()
    lateral = table.sel(roi="lateral")
    assert ((lateral.low < table.chance) & (table.chance < lateral.high)).all()
    assert len(nt.plot_comparison(table)) == 2
    plt.close("all")

    kinds = (labels.kind == xr.DataArray(list("abc"), dims="voxel")).astype(float)
    share, options = kinds[:300].mean("image"), {"test": range(300, 400), "warn": False}
    predicted = nt.encode(units[:30], kinds, keep_model=True, **options).predictions / share
    expected = balanced_accuracy_score(kinds[300:].argmax("voxel"), predicted.argmax("voxel"))
    assert table.score[0, 0] == pytest.approx(expected)
    expected = nt.encode(units[75:], labels.position.expand_dims("voxel"), **options).r
    assert nt.read_out(mapping, units, labels.position).score[2] == pytest.approx(
        expected.item(), abs=1e-5
    )


def test_images_that_chose_the_units_cannot_test_them(planted):
    mapping, units, labels = planted
    with pytest.raises(ValueError, match="used to fit the mapping"):
        nt.read_out(mapping, units[:, :300], labels.isel(image=slice(300)))
    with pytest.raises(ValueError, match="match no image"):
        nt.read_out(mapping, units, labels.assign_coords(image=labels.image + 1))
    with pytest.raises(ValueError, match="given as floats"):
        nt.read_out(mapping, units, labels.image)
