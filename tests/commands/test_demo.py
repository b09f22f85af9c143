import pandas as pd
import yaml
from browsing import browsing
from typer.testing import CliRunner

from neurotopo.cli import app
from neurotopo.commands import demo
from neurotopo.schema.labels import STREAMS


def test_the_demo_at_reduced_size(tmp_path, monkeypatch):
    study = yaml.safe_load(demo.STUDY_FILE.read_text())
    study["data"] |= {"subjects": [1, 2], "n_images": 100}
    study["analyses"]["competition"]["null_replicates"] = 2
    study["prior"]["max_iter"] = 1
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

    with browsing(tmp_path / "out") as page:
        page.set_viewport_size({"width": 640, "height": 700})
        yes, no = page.locator("#answers li").all()[:2]
        assert no.bounding_box()["y"] < 500, "the answer is on the first screen"
        assert "topographic (assign_smooth): Yes" in yes.inner_text()
        assert "p = 0.05, the smallest that 19 replicates allow" in yes.inner_text()
        assert "scrambled (assign_smooth): No evidence" in no.inner_text()
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 640
        assert "equal share" not in page.inner_text("body")
        for figure in page.locator("figure").all():
            numbers, vector = (
                tmp_path / "out" / a.get_attribute("href")
                for a in figure.locator("figcaption a").all()
            )
            assert vector.read_bytes().startswith(b"%PDF") and figure.locator("td").count()
            if (figures := pd.read_csv(numbers)).columns[0] not in ("mapping", "source"):
                regions = figures.get("roi", pd.Series(STREAMS)).unique().tolist()
                assert regions == list(STREAMS)
        page.click("#model_to_brain ~ p a")
        page.wait_for_selector("body[data-ready]", state="attached")
        assert page.input_value("#nt-view") == "subject 1 onto topographic (assign_smooth)"
        assert page.locator("#nt-view option").count() == 4 + 4
        page.click("#nt-back")
        page.wait_for_selector("#answers")
