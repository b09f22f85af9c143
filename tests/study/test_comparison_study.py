import pandas as pd
import pytest
import yaml

import neurotopo as nt


def test_a_study_matches_softly_and_compares_networks(tmp_path):
    brains = nt.simulate(n_subjects=3, n_images=60)[::15]
    own = {"a": brains[..., 0], "b": brains[7:, :, 1], "c": brains[:-9, :, 2]}
    group = nt.save(nt.stack_subjects(own), tmp_path / "group.zarr")
    networks = {
        name: nt.simulate("model", n_images=60, seed=k)[::20] for k, name in enumerate("xy")
    }
    soft = {"algorithms": "soft_match", "null_replicates": 2}
    study = {
        "data": {"kind": "stores", "stores": dict.fromkeys(own, str(group)), "serial": False},
        "networks": {
            n: {"activations": str(nt.save(r, tmp_path / n))} for n, r in networks.items()
        },
        "analyses": {
            "brain_to_brain": soft,
            "model_to_brain": soft | {"networks": "x"},
            "comparison": {"methods": ["soft_match", "rsa"]},
        },
    }
    (tmp_path / "study.yaml").write_text(yaml.dump(study))
    assert not nt.run_study(tmp_path / "study.yaml", tmp_path / "out", progress=False).failures

    found = pd.read_csv(tmp_path / "out/tables/comparison.csv").set_index(
        ["method", "roi", "network"]
    )
    for method in ("soft_match", "rsa"):
        expected = nt.compare_networks(networks, own, method=method, by="roi").sel(
            roi="ventral", network="x"
        )
        assert found.loc[method, "ventral", "x"].low == pytest.approx(expected.low.item(), abs=1e-5)
    assert len(pd.read_csv(tmp_path / "out/tables/comparison_differences.csv")) == 2 * 3
    rows = pd.read_csv(tmp_path / "out/tables/mappings.csv").query("metric == 'correspondence'")
    fit = nt.split_images(brains)[0]
    expected = nt.correspondence(nt.soft_match(own["a"].sel(image=fit), own["b"].sel(image=fit)))
    by_roi = rows.query("source_subject == 'a' and subject == 'b'").set_index("roi").value
    assert by_roi["ventral"] == pytest.approx(expected.sel(roi="ventral").item())
