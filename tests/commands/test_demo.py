import pandas as pd
import yaml
from typer.testing import CliRunner

from neurotopo.cli import app
from neurotopo.commands import demo


def test_the_demo_at_reduced_size(tmp_path, monkeypatch):
    study = yaml.safe_load(demo.STUDY_FILE.read_text())
    study["data"] |= {"subjects": [1, 2], "n_images": 100}
    study["prior"]["max_iter"] = 2
    for name in ("model_to_brain", "competition"):
        study["analyses"][name]["null_replicates"] = 2
    monkeypatch.setattr(demo, "STUDY_FILE", tmp_path / "demo.yaml")
    demo.STUDY_FILE.write_text(yaml.dump(study, sort_keys=False))
    result = CliRunner().invoke(app, ["demo", "--out", str(tmp_path / "out")])
    assert result.exit_code == 0, result.output

    assert "Simulated data" in (tmp_path / "out/index.html").read_text()
    table = pd.read_csv(tmp_path / "out/tables/topography.csv")
    k = table.query("metric == 'ripley_k' and null == 'positions' and analysis == 'model_to_brain'")
    excess = (k.observed - k.null_mean).groupby(k.network).mean()
    assert excess["topographic"] > 0.3 > abs(excess["scrambled"])
    shares = pd.read_csv(tmp_path / "out/tables/competition_nulls.csv").query("role == 'related'")
    assert (shares.observed > shares.high + 0.1).all() and abs(shares.null_mean - 0.5).max() < 0.1
    scores = pd.read_csv(tmp_path / "out/tables/encoding.csv").groupby("network").r.mean()
    assert scores["topographic"] > 0.2 > abs(scores["unrelated"])
