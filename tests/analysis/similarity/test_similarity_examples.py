import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from trees import write_vim1

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def main_of(name):
    return runpy.run_path(str(EXAMPLES / f"natural_manmade_{name}.py"))["main"]


def naive_d(first, second):
    a, b = (np.corrcoef(own)[np.triu_indices(len(own), 1)] for own in (first, second))
    pooled = np.sqrt((len(a) * a.var() + len(b) * b.var()) / (len(a) + len(b) - 2))
    return (a.mean() - b.mean()) / pooled


def test_the_paper_on_a_generated_vim1_tree(torch, tmp_path, capsys):
    from neurotopo.models import Preprocessing, cornet_s

    responses, codes, _ = write_vim1(tmp_path / "vim1")
    table, out, weights = tmp_path / "labels.csv", tmp_path / "out", tmp_path / "cornet_s.pth"
    command = [str(table), "--root", str(tmp_path / "vim1"), "--out", str(out)]
    main = main_of("vim1")
    main([*command, "--write-images"])

    natural, manmade = [45, 3, 17, 8], [30, 0, 41, 12]
    labels = pd.read_csv(table, index_col="image", dtype={"label": str})
    labels.loc[natural], labels.loc[manmade], labels.loc[5] = "natural", "manmade", "person"
    labels[::-1].to_csv(table)
    with pytest.raises(FileExistsError, match="may hold your labels"):
        main([*command, "--write-images"])

    model = cornet_s("untrained", seed=1)
    state = {f"module.{name}": value for name, value in model.state_dict().items()}
    torch.save({"state_dict": state}, weights)
    main([*command, "--weights", str(weights)])
    weights.unlink()

    results = pd.read_csv(out / "contrast.csv", index_col=["system", "stage"])
    assert list(results.loc["Brain"].index) == ["V1", "V2", "V4", "LatOcc"]
    assert list(results.loc["CORnet-S"].index) == ["V1", "V2", "V4", "IT"]
    for region, code in {"V1": 1, "V2": 2, "V4": 6, "LatOcc": 7}.items():
        patterns = responses[(codes == code) & np.isfinite(responses).all(axis=1)].T
        expected = naive_d(patterns[natural], patterns[manmade])
        assert results.d["Brain", region] == pytest.approx(expected, abs=1e-5)

    def first_block(images):
        pictures = [Image.open(out / "images" / f"{n}.png").convert("RGB") for n in images]
        with torch.no_grad():
            return model.V1(torch.stack(list(map(Preprocessing(), pictures)))).flatten(1).numpy()

    expected = naive_d(first_block(natural), first_block(manmade))
    assert results.d["CORnet-S", "V1"] == pytest.approx(expected, abs=1e-3)
    printed = capsys.readouterr().out
    assert f"{results.d['Brain', 'LatOcc']:.4f} 0.1910" in " ".join(printed.split())
    assert results.published_d["CORnet-S", "IT"] == 1.037
    assert len(list(out.glob("*.png"))) == 5


def test_the_92_objects(torch, real_data, tmp_path):
    main_of("objects92")(real_data / "objects92", tmp_path, pretrained=False)
    results = pd.read_csv(tmp_path / "contrast.csv", index_col=["system", "stage"])
    assert list(results.d["Brain"]) == pytest.approx([0.3485, 0.0942], abs=5e-5)
    assert len(results.loc["Untrained ResNet-18"]) == 4
    comparison = pd.read_csv(tmp_path / "comparison.csv", index_col="roi")
    assert comparison.shape == (2, 6)
    assert (comparison.ceiling_lower < comparison.ceiling_upper).all()
    assert (tmp_path / "objects92.png").exists()
