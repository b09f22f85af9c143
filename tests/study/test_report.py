import numpy as np
import pandas as pd
import pytest
import scipy.stats

import neurotopo as nt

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
    (answer,) = pd.read_csv(out / "tables/answers.csv").itertuples()
    assert (answer.verdict, answer.p_corrected) == ("Yes, for V2, V10 and IT", 0.05)


def test_a_figures_numbers_are_the_jackknifes(out):
    rows = pd.read_csv(out / "tables/mappings.csv").query("metric == 'r' and roi == 'IT'")
    without = [rows.value[(rows.subject != s) & (rows.source_subject != s)].mean() for s in "abc"]
    margin = scipy.stats.t.ppf(0.975, 2) * np.sqrt(2 * np.var(without))
    drawn = pd.read_csv(out / "figures/brain_to_brain-2.csv").iloc[-1]
    assert (drawn.r, drawn.high) == pytest.approx((rows.value.mean(), rows.value.mean() + margin))
