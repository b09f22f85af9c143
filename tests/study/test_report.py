import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import neurotopo as nt
from neurotopo.study.dry_run import dry_run

STUDY = """
data: {kind: stores, stores: {a: a.zarr, b: b.zarr, c: c.zarr}, serial: false}
analyses: {brain_to_brain: {algorithms: assign, null_replicates: 19}}
"""
REGIONS = ["V2", "V10", "IT"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """One subject lacks 1% of its values."""
    folder = tmp_path_factory.mktemp("study")
    brains = nt.simulate(n_subjects=3, n_images=60, ncsnr=2)[::8].sortby("roi")
    regions = np.array(REGIONS)[np.unique(brains.roi, return_inverse=True)[1]]
    brains = brains.reset_coords(drop=True).assign_coords(roi=("voxel", regions))
    brains.values[..., 0][np.random.default_rng(0).random(brains.shape[:2]) < 0.01] = np.nan
    for number, name in enumerate("abc"):
        nt.save(brains.isel(subject=number), folder / f"{name}.zarr")
    (folder / "study.yaml").write_text(STUDY)
    assert not nt.run_study(folder / "study.yaml", folder / "out", workers=1).failures
    return folder / "out"


def test_it_counts_what_was_left_out(out):
    is_missing = nt.load(out.parent / "a.zarr").isnull().values
    counts = pd.read_csv(out / "tables/left_out.csv").set_index("what")["count"]
    assert counts[f"of the {len(is_missing)} voxels of subject a"] == is_missing.any(1).sum()
    fitted = nt.load(next(out.glob("results/mapping-*"))).image.values
    assert counts["points of subject a"] == is_missing[:, fitted].any(1).sum()
    assert "Some points were left out" in (out / "index.html").read_text()


def test_regions_keep_the_datas_order_and_nulls_say_what_they_assumed(out):
    for name in ("tables/mappings", "tables/correspondence", "figures/brain_to_brain-1"):
        assert pd.read_csv(out / f"{name}.csv").roi.unique().tolist() == REGIONS
    (null,) = pd.read_csv(out / "tables/nulls.csv").itertuples()
    assert (null.null, null.n_valid, null.assumed) == (
        "images",
        19,
        "independent images (declared)",
    )
    answer, held_out = pd.read_csv(out / "tables/answers.csv").itertuples()
    assert held_out.effect.endswith("over 3 subjects")
    assert (answer.verdict, answer.p_corrected) == ("Yes, for V2, V10 and IT", 0.05)


def test_a_figures_numbers_are_the_jackknifes(out):
    rows = pd.read_csv(out / "tables/mappings.csv").query("metric == 'r' and roi == 'IT'")
    without = [rows.value[(rows.subject != s) & (rows.source_subject != s)].mean() for s in "abc"]
    margin = scipy.stats.t.ppf(0.975, 2) * np.sqrt(2 * np.var(without))
    drawn = pd.read_csv(out / "figures/brain_to_brain-2.csv").iloc[-1]
    assert (drawn.r, drawn.high) == pytest.approx((rows.value.mean(), rows.value.mean() + margin))


def test_a_region_that_one_subject_lacks_is_not_counted_as_a_failure_to_match(out, tmp_path):
    brain = nt.load(out.parent / "c.zarr")
    nt.save(brain[brain.roi.values != "IT"], tmp_path / "c.zarr")
    for name in ("a.zarr", "b.zarr"):
        shutil.copytree(out.parent / name, tmp_path / name)
    (tmp_path / "study.yaml").write_text(STUDY.replace("19", "0"))
    assert not nt.run_study(tmp_path / "study.yaml", tmp_path / "out", workers=1).failures
    rows = pd.read_csv(tmp_path / "out/tables/mappings.csv")
    rows = rows.query("metric == 'correspondence' and roi == 'IT' and source_subject != 'c'")
    drawn = pd.read_csv(tmp_path / "out/figures/brain_to_brain-1.csv").set_index("roi").loc["IT"]
    assert drawn.correspondence == pytest.approx(100 * rows.value.mean()) and drawn.n_subjects == 2
    assert "it has no IT" in (tmp_path / "out/index.html").read_text()

    shutil.rmtree(tmp_path / "b.zarr")
    assert "subject b: like subject a" in dry_run(tmp_path / "study.yaml", None)
