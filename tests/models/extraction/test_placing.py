import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import neurotopo as nt
from neurotopo import models

OPTIONS = {"weights": "untrained", "n_attempts": 100_000}


def blobs(seed, count=40):
    coarse = np.random.default_rng(seed).integers(256, size=(count, 2, 2, 3), dtype=np.uint8)
    return coarse.repeat(16, axis=1).repeat(16, axis=2)


def write_folder(folder, pictures, names=("faces", "places")):
    for number, pixels in enumerate(pictures):
        path = folder / names[number % 2] / f"{number // 2}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    return folder


def nearest(responses):
    return nt.correlation_by_distance(responses)[0]


@pytest.mark.parametrize(
    ("model", "layer"), [("timm/test_resnet", "layer3"), ("timm/test_vit", "blocks.1")]
)
def test_placed_units_are_smooth_on_other_pictures_and_refuse_their_own(model, layer, tmp_path):
    placed = nt.place_units(model, blobs(0), layer=layer, **OPTIONS)
    unmoved = nt.place_units(model, blobs(0), layer=layer, **OPTIONS | {"n_attempts": 0})
    z = [
        nt.null_maps(nt.extract(each, blobs(1)), nearest, n_replicates=19).z
        for each in (placed, unmoved)
    ]
    assert z[0] > 5 and abs(z[1]) < 3.5

    # Under other labels, as files, and through saved positions, they are still the same pictures.
    models.write_sheets(placed.sheets, tmp_path / "sheets")
    folder = write_folder(tmp_path / "pictures", [*blobs(0)[:4], *blobs(1)[:8]])
    options = {"weights": "untrained", "positions": tmp_path / "sheets"}
    mixed = models.extract_to_store(model, folder, tmp_path / "mixed.zarr", **options)
    np.testing.assert_array_equal(mixed.x, placed.sheets[layer].positions[:, 0])
    for measure in (
        nt.selectivity,
        nearest,
        nt.simulate_voxels,
        lambda r: nt.morans_i(r.mean("image")),
    ):
        with pytest.raises(ValueError, match="smooth by construction"):
            measure(mixed)
    others = mixed.sel(image=~mixed.used_for_placing.compute())
    assert others.sizes["image"] == 8 and nt.morans_i(nt.selectivity(others)).notnull().all()


def test_subfolders_are_categories_even_if_their_files_share_names(tmp_path):
    folder, network = (
        write_folder(tmp_path / "a/stimuli", blobs(0, 4)),
        torch.nn.Sequential(torch.nn.AvgPool2d(112)),
    )
    responses = nt.extract(network, folder.parent, layer="0")
    assert responses.image.values.tolist() == ["faces/0", "faces/1", "places/0", "places/1"]
    assert responses.category.values.tolist() == ["faces", "faces", "places", "places"]
    for path in (folder / "places").iterdir():
        path.rename(path.with_stem(f"p{path.stem}"))
    models.extract_to_store(network, folder, tmp_path / "store.zarr", layer="0")
    (folder / "places").rename(folder / "houses")
    with pytest.raises(FileExistsError, match="other categories"):
        models.extract_to_store(network, folder, tmp_path / "store.zarr", layer="0")


def test_gratings_are_never_shrunk():
    network = models.topographic_resnet18(image_size=32)
    with pytest.raises(ValueError, match=r"models.gratings\(32\)"):
        nt.extract(network, models.gratings()[:2])


def test_a_study_of_maps_needs_no_brain(tmp_path):
    folder = write_folder(tmp_path / "pictures", blobs(1, 24))
    placed = nt.place_units("timm/test_resnet", blobs(0), layer=["layer2", "layer3"], **OPTIONS)
    models.write_sheets(placed.sheets, tmp_path / "sheets")
    text = (
        "networks: {placed: {model: timm/test_resnet, weights: untrained, positions: sheets}}\n"
        "analyses: {maps: {pictures: pictures, orientation_layer: layer2, category_layer: layer3, "
        "null_replicates: 9}}"
    )
    (study := tmp_path / "study.yaml").write_text(text)
    assert not nt.run_study(study, tmp_path / "out", workers=1).failures
    table = pd.read_csv(tmp_path / "out/tables/maps.csv").set_index(["metric", "category"])
    t = nt.selectivity(nt.extract(placed, folder, layer="layer3")).sel(category="faces")
    direct = nt.null_maps(t, nt.morans_i, n_replicates=9)
    found = table.loc["Moran’s I of t", "faces"]
    assert (found.observed, found.null_mean) == pytest.approx(
        (direct.observed.item(), direct.null_mean.item()), abs=1e-4
    )
    assert "0.559" in set(pd.read_csv(tmp_path / "out/tables/published.csv").published)
    write_folder(folder, blobs(0)[:2])
    with pytest.raises(ValueError, match="placed on 2 of the pictures"):
        nt.run_study(study, tmp_path / "out")
    study.write_text(text.replace(", positions: sheets", ""))
    with pytest.raises(ValueError, match="has no sheet"):
        nt.run_study(study, tmp_path / "out")
