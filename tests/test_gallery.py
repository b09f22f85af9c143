"""Each script of the gallery, on a part of its real data."""

import runpy
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import nibabel as nib
import numpy as np
import pytest
from nilearn.datasets import load_fsaverage
from PIL import Image

import neurotopo as nt

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch):
    def run(name, *arguments, picture):
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        names = runpy.run_path(EXAMPLES / name, run_name="__main__")
        plt.close("all")
        assert np.asarray(Image.open(picture).convert("HSV"))[..., 1].max() > 100, "it has colour"
        return names

    return run


def test_the_gallery_shows_every_script():
    text = (EXAMPLES / "README.md").read_text(encoding="utf-8")
    assert all(script.name in text for script in EXAMPLES.glob("*.py"))


def test_v1_bars(example, real_data, tmp_path, monkeypatch, from_hub):
    extract, null_mappings = nt.extract, nt.null_mappings
    monkeypatch.setenv("V1_BARS_ROOT", str(real_data / "v1_bars"))
    monkeypatch.setattr(nt, "extract", lambda *a, **o: from_hub(extract, *a, max_units=5000, **o))
    monkeypatch.setattr(nt, "null_mappings", lambda *a, **o: null_mappings(*a, n_replicates=9, **o))
    names = example("v1_bars.py", tmp_path / "v1.png", picture=tmp_path / "v1.png")
    assert names["mapping"].sizes["pair"] == 626 and names["agreement"](names["mapping"]) > 0.85
    assert "time series" in names["test"].assumed and names["test"].null_mean < 0.5


def test_haxby_events(example, real_data, tmp_path):
    picture = tmp_path / "house_less_face.png"
    example("haxby_events.py", real_data / "haxby2001", tmp_path, picture=picture)
    assert nib.load(tmp_path / "house_less_face.nii.gz").shape == (6, 10, 10)


def test_many_subjects(example, real_data, tmp_path):
    for path in sorted((real_data / "white2019_words").glob("sub*.npz"))[:4]:
        shutil.copy(path, tmp_path)
    names = example("many_subjects.py", tmp_path, tmp_path / "a.png", picture=tmp_path / "a.png")
    assert names["kept"].count() == 4 * 3 * 2 and names["kept"].mean() > 0.8


@pytest.fixture
def short_run(resting_run, tmp_path):
    """Only the back of the brain varies."""
    white = dict(zip(("lh", "rh"), load_fsaverage()["white_matter"].parts.values(), strict=True))
    for hemi in ("rh", "lh"):
        image = nib.load(resting_run[hemi])
        values = np.asarray(image.dataobj).copy()
        values[white[hemi].coordinates[:, 1] > -80] = 0
        nib.MGHImage(values, image.affine).to_filename(tmp_path / f"run.{hemi}.mgh")
    return [tmp_path / f"run.{hemi}.mgh" for hemi in ("rh", "lh")]


def test_resting_mirror(example, short_run, tmp_path):
    options = ["--replicates", 19, "--figure", tmp_path / "a.png"]
    assert (
        example("resting_mirror.py", *short_run, *options, picture=options[-1])["result"].p == 0.05
    )


def test_whole_hemisphere(example, short_run, tmp_path):
    out = tmp_path / "out"
    names = example("whole_hemisphere.py", *short_run, out, picture=out / "flatmap.png")
    assert names["scores"].r.mean() > 0.2 and (out / "viewer/index.html").exists()


def test_which_network(example, real_data, tmp_path, from_hub):
    (tmp_path / "images").mkdir()
    kept = np.arange(0, 92, 8)
    for path in np.array(sorted((real_data / "objects92/images").iterdir()))[kept]:
        shutil.copy(path, tmp_path / "images")
    for path in (real_data / "objects92").glob("fmri_*.npz"):
        (rdms,) = np.load(path).values()
        np.savez(tmp_path / path.name, rdms[:, kept][:, :, kept])
    picture = tmp_path / "a.png"
    table = from_hub(example, "which_network.py", tmp_path, picture, picture=picture)["table"]
    assert table.score.count() == 6 and (table.score.sel(roi="IT") > 0).all()


def test_sheet_maps(example, real_data, tmp_path):
    with np.load(real_data / "cifar10/cifar10_5k.npz") as cifar:
        for number, pixels in enumerate(cifar["x_test"][:200:5]):
            (folder := tmp_path / "pictures" / str(number // 20)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"{number}.png")
    recipe = nt.models.preset("simclr-small", epochs=1, batch_size=20, alpha=0)
    nt.models.train(folder.parent, tmp_path / "run", recipe, positions="retinotopic")
    picture = tmp_path / "a.png"
    names = example("sheet_maps.py", tmp_path / "run", folder.parent, picture, picture=picture)
    assert names["t"].sizes["category"] == 2 and abs(names["observed"]) < 0.1, "no loss, so no map"
