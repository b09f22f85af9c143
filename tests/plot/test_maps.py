import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_rgb

import neurotopo as nt
from neurotopo.plot.style import STREAM_COLORS


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def brain():
    return nt.simulate(n_subjects=1, n_images=60, hemi=None).squeeze("subject")


def colors_at(ax, points):
    ax.figure.set_dpi(250)
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())[::-1, :, :3] / 255
    columns, rows = ax.transData.transform(np.c_[points.x, points.y]).astype(int).T
    return pixels[rows, columns]


def share_colored(ax, points, regions):
    expected = [to_rgb(STREAM_COLORS[name]) for name in regions]
    return np.isclose(colors_at(ax, points), expected, atol=0.02).all(axis=1).mean()


def texts(ax):
    legend = ax.get_legend().get_texts() if ax.get_legend() else []
    return [text.get_text().strip() for text in (*legend, *ax.texts)]


def test_regions_land_on_their_vertices_without_inkscape_or_settings(brain, tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CONFIG_HOME", "PATH"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("NEUROTOPO_CACHE", str(tmp_path / "cache"))
    ax = nt.plot_flatmap(brain, "roi")
    assert share_colored(ax, brain, brain.roi.values) > 0.97
    assert texts(ax) == ["ventral", "lateral", "parietal", "Simulated data"]
    assert not (tmp_path / "home").exists()
    assert "cortex" not in sys.modules


def test_a_right_hemisphere_shows_its_partners_regions(brain):
    right = brain[brain.hemi == "rh"]
    rotated = {"ventral": "lateral", "lateral": "parietal", "parietal": "ventral"}
    source = right.assign_coords(roi=("voxel", [rotated[name] for name in right.roi.values]))
    ax = nt.plot_flatmap(nt.assign(source, right[::-1]), opacity=False)
    assert share_colored(ax, right, source.roi.values) > 0.97


def test_values_and_opacity(brain):
    ax = nt.plot_flatmap(brain.y, cmap="gray", vmin=-150, vmax=150)
    assert np.median(abs(colors_at(ax, brain)[:, 0] - (brain.y.values + 150) / 300)) < 0.01
    mapping = nt.assign(brain, brain)
    mapping["r"] = mapping.r * (brain.roi.values == "ventral")
    ax = nt.plot_flatmap(mapping)
    is_ventral = brain.roi.values == "ventral"
    assert share_colored(ax, brain[is_ventral], brain.roi.values[is_ventral]) > 0.9
    assert colors_at(ax, brain[~is_ventral]).min(axis=1).mean() > 0.6
    assert "faded where fitted r < 1.00" in texts(ax)


def test_full_resolution_from_a_folder(real_data):
    folder = real_data / "fsaverage"
    geometry = nt.fsaverage_geometry("fsaverage6", hemi="rh", folder=folder).dropna(
        "voxel", subset=["x"]
    )
    regions = np.where(geometry.y > 0, "parietal", "ventral")
    ax = nt.plot_flatmap(geometry.assign_coords(roi=("voxel", regions)), geometry=folder)
    assert share_colored(ax, geometry, regions) > 0.97


def test_a_sheet_shows_each_units_partner(brain):
    model = nt.simulate("model", n_images=60, n_units=400)
    mapping = nt.assign(model, brain[:300])
    ax = nt.plot_sheet(mapping, opacity=False)
    regions = brain.roi.sel(voxel=mapping.pair_target.values).values
    assert share_colored(ax, model.sel(unit=mapping.pair_source.values), regions) > 0.85
    assert "Simulated data" in texts(ax)


def test_labels_stay_text():
    coords = {"x": ("unit", [0, 1]), "y": ("unit", [0, 1])}
    ax = nt.plot_sheet(xr.DataArray([r"$\nope$", "_hidden"], coords, "unit"))
    ax.figure.canvas.draw()
    assert texts(ax) == [r"\$\nope\$", "_hidden"]


def test_what_cannot_be_drawn(brain):
    model = nt.simulate("model", n_images=60, n_units=50)
    with pytest.raises(ValueError, match=r"use nt\.plot_sheet"):
        nt.plot_flatmap(model)
    with pytest.raises(ValueError, match="needs positions"):
        nt.plot_sheet(model.drop_vars(["x", "y"]))
    with pytest.raises(ValueError, match="color must be one of"):
        nt.plot_sheet(nt.assign(model, brain), "depth")


def test_sheets_side_by_side_share_their_regions_colours():
    brain, model = nt.simulate(n_subjects=1, n_images=9)[::9], nt.simulate("model", n_images=9)[:99]
    names = {"early": ["V1", "V2"], "late": ["V2", "V4"]}
    mappings = {
        title: nt.assign(brain.assign_coords(roi=("voxel", np.resize(own, len(brain)))), model)
        for title, own in names.items()
    }
    early, late = nt.plot_sheets(mappings)[0]
    assert [text.get_text().strip() for text in late.get_legend().texts][:3] == ["V1", "V2", "V4"]
    used = [set(map(tuple, ax.collections[0].get_facecolors()[:, :3])) for ax in (early, late)]
    assert len(used[0] | used[1]) == 3


def test_a_sheets_legend_says_what_grey_means():
    model = nt.simulate("model", n_images=20, n_units=60)
    assert "no partner" not in texts(nt.plot_sheet(nt.assign(model, model)))
    assert "no partner" in texts(nt.plot_sheet(nt.assign(model[:30], model), side="target"))
    assert "none" in texts(nt.plot_sheet(model[:, 0].where(model.x > model.x.median())))
