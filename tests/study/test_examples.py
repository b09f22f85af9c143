"""The two papers' study files, at small size on made-up trees."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import yaml
from browsing import browsing
from trees import write_nsd, write_vim1

import neurotopo as nt
from neurotopo.study.analyses.mappings.work import mapping
from neurotopo.study.dry_run import dry_run
from neurotopo.study.file import read_study
from neurotopo.study.run import plan_study

EXAMPLES = Path(__file__).parents[2] / "examples"
HOSTILE = '=1+1"</td><script>alert(1)</script>$\\x$'


def example(name):
    return yaml.safe_load((EXAMPLES / name).read_text(encoding="utf-8"))


def written(study, folder):
    (folder / "study.yaml").write_text(yaml.dump(study, sort_keys=False))
    return folder / "study.yaml"


def test_finzi_in_full_plans_the_papers_tasks(tmp_path, monkeypatch):
    monkeypatch.setenv("NSD_ROOT", str(tmp_path / "nsd"))
    write_nsd(tmp_path / "nsd", range(1, 9), n_vertices=642, hemis=["rh"])
    study = example("finzi2022.yaml") | {"prior": {"brain_radius": 35}}
    for network in study["networks"].values():
        network["weights"] = "untrained"
    plan = plan_study(read_study(written(study, tmp_path)))
    mappings = Counter((r.tags["analysis"], r.tags["algorithm"]) for r in plan.of_job(mapping))
    assert list(mappings.values()) == [56, 56, 2 * 7 * 8]
    assert len({(r.tags.get("objective"), r.tags.get("alpha")) for r in plan.of_job(mapping)}) == 15
    counts = Counter(result.task.job.__name__ for result in plan.results)
    assert (counts["competition"], counts["encoding"], counts["null"]) == (24, 16 * 8, 224 * 2 * 10)
    shown = Counter(
        (task.title.split(" to ")[1], *task.parameters["layers"], image)
        for task in plan.tasks.values()
        if task.job.__name__ == "extract"
        for image in task.parameters["images"]
    )
    assert set(shown.values()) == {1}, "no picture is shown twice, whoever saw it"


def test_finzi_can_be_costed_before_its_data_and_networks_are_there():
    listing = dry_run(EXAMPLES / "finzi2022.yaml", None)
    assert "networks.simclr-0.25: an untrained tdann" in listing and "subject 8:" in listing


def test_finzi_runs(tmp_path, monkeypatch):
    write_nsd(tmp_path / "nsd", [1, 2], n_vertices=642, n_trials=3, hemis=["rh"])
    monkeypatch.setenv("NSD_ROOT", str(tmp_path / "nsd"))
    study = example("finzi2022.yaml")
    kept = ["simclr-0", "simclr-0.25", "supervised-0", "supervised-0.25"]
    for size, (name, network) in enumerate(study["networks"].items(), start=400):
        if name in kept:
            network |= {"weights": "untrained", "max_units": size % 2 + 400, "layers": ["layer4.1"]}
        else:
            # The paper's task networks take seconds a picture; tests/models covers them.
            small = {"model": "timm/test_resnet", "weights": "untrained", "layer": "layer3"}
            study["networks"][name] = small | {"max_units": 300 + name.startswith("objects")}
    study["data"]["subjects"], study["paper_tests"] = [1, 2], True
    study["prior"] = {"brain_radius": 35, "sheet_radius": 1, "max_iter": 2}
    analyses = study["analyses"]
    analyses["brain_to_brain"]["null_replicates"] = 0
    analyses["competition"]["null_replicates"] = 0
    analyses["model_to_brain"] = {"networks": kept, "null_replicates": 1}
    analyses["encoding"] = {"networks": ["objects", *kept], "n_components": 4}
    result = nt.run_study(written(study, tmp_path), tmp_path / "out", workers=2)
    assert not result.failures

    tables = {path.stem: pd.read_csv(path) for path in (tmp_path / "out/tables").iterdir()}
    between = tables["mappings"].query("analysis == 'brain_to_brain'")
    assert between.query("metric == 'entropy'").empty, "no null, no claim"
    assert set(tables["topography"].network) == set(kept)
    ventral = between.query("algorithm == 'assign' and roi == 'ventral'").set_index("metric").value
    smooth = between.query("algorithm == 'assign_smooth' and roi == 'lateral'").set_index("metric")
    t = scipy.stats.ttest_rel(smooth.value["correspondence"], smooth.value["chance"]).statistic
    row = tables["statistics"].query("condition == 'assign_smooth' and roi == 'lateral'")
    assert row.value.item() == pytest.approx(t) and row.p.isna().all() and row.paper_p.notna().all()
    assert ventral["r"].min() > 0.4, "the made-up subjects share their signal"
    np.testing.assert_allclose(
        tables["competition"].groupby(["pool", "subject", "roi"]).share.sum(), 1
    )
    assert (
        tables["published"].measured[0].startswith(f"{100 * ventral['correspondence'].mean():.1f}")
    )
    assert {"objective:alpha", "roi:role", "trained − untrained"} <= set(
        tables["statistics"].effect
    )
    kinds = Counter(path.suffix for path in (tmp_path / "out/figures").iterdir())
    assert kinds[".png"] == kinds[".pdf"] == kinds[".csv"] >= 20
    assert set(tables["answers"].verdict[: len(kept)]) == {
        "Cannot tell: 1 null replicates are too few for p ≤ 0.05"
    }


def test_gopnarayan_runs_and_users_text_stays_text(tmp_path, monkeypatch):
    write_vim1(tmp_path / "vim1", n_train=8, n_validation=2, size=16)
    monkeypatch.setenv("VIM1_ROOT", str(tmp_path / "vim1"))
    kinds = ["natural"] * 5 + ["man-made"] * 4 + ["person"]
    pd.DataFrame({"image": range(10), "category": kinds}).to_csv(
        tmp_path / "labels.csv", index=False
    )
    study = example("gopnarayan2022.yaml")
    study["title"] = HOSTILE
    study["networks"] = {
        HOSTILE: study["networks"]["CORnet-S"] | {"weights": "untrained", "max_units": 500}
    }
    assert not nt.run_study(written(study, tmp_path), tmp_path / "out", workers=1).failures

    table = pd.read_csv(tmp_path / "out/tables/categories.csv")
    assert table.stage.tolist() == ["V1", "V2", "V4", "LatOcc", "V1", "V2", "V4", "IT"]
    assert table.network[4] == f"'{HOSTILE}"
    r = np.mean([np.corrcoef(nt.open_vim1(s, roi="V4").T) for s in (1, 2)], axis=0)
    first, second = r[:5, :5][np.triu_indices(5, 1)], r[5:9, 5:9][np.triu_indices(4, 1)]
    pooled = np.sqrt((9 * first.var(ddof=1) + 5 * second.var(ddof=1)) / 14)
    assert table.d[2] == pytest.approx((first.mean() - second.mean()) / pooled, abs=1e-5)
    with browsing(tmp_path / "out") as page:
        assert page.inner_text("h1") == HOSTILE
        assert page.locator("script").count() == 0
        assert (
            page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 5
        )
        assert "1.037" in page.inner_text("body")
