import runpy
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import xarray as xr
from nilearn.datasets import fetch_surf_fsaverage
from PIL import Image
from trees import write_cifti, write_mgh
from typer.testing import CliRunner

import neurotopo as nt
from neurotopo.cli import app
from neurotopo.runtime.extras import require_extra
from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.independence.splits import hold_out


def median_distance_from_mirror(mapping):
    meshes = fetch_surf_fsaverage()
    left, right = (nib.load(meshes[f"white_{s}"]).agg_data("pointset") for s in ("left", "right"))
    mirrored = right[mapping.pair_source.values - 10242] * [-1, 1, 1]
    return np.median(np.linalg.norm(left[mapping.pair_target.values] - mirrored, axis=1))


def test_algorithm_1_on_the_resting_run(resting_run):
    left, right = (nt.open_responses(resting_run[hemi]) for hemi in ("lh", "rh"))
    mapping = nt.assign(right[right.x.notnull()], left[left.x.notnull()])
    assert (mapping.sizes["pair"], (mapping.source_left_out == "").sum()) == (9201, 9247)
    assert (1 - mapping.r.astype(float)).sum() == pytest.approx(3564.819, abs=1e-3)
    assert mapping.r.mean() == pytest.approx(0.6126, abs=5e-5)
    assert median_distance_from_mirror(mapping) == pytest.approx(22.6, abs=0.05)


def test_the_resting_example_finds_mirror_symmetry_only_at_the_same_time(resting_run):
    example = runpy.run_path(Path(__file__).parents[2] / "examples/resting_mirror.py")
    right, left = (nt.open_responses(resting_run[hemi])[:642] for hemi in ("rh", "lh"))
    test = example["mirror_symmetry"](right, left, smooth=False, n_replicates=19)
    assert (test.p.item(), "time series" in test.assumed) == (0.05, True)
    later = right[:, 326:].assign_coords(image=range(326))
    assert example["mirror_symmetry"](later, left[:, :326], smooth=False, n_replicates=19).p > 0.05


def test_algorithm_2_on_the_resting_run_by_the_command(resting_run, command, tmp_path):
    require_extra("viewer", "cortex", purpose="The flat map")
    options = ["--smooth", "--radius", 10, "--max-iter", 10, "--test-fraction", 0]
    result = command("map", resting_run["rh"], resting_run["lh"], "--out", tmp_path, *options)
    assert result.returncode == 0, result.stderr
    mapping = nt.load(tmp_path / "mapping.zarr")
    assert mapping.r.mean() == pytest.approx(0.576, abs=5e-4)
    assert median_distance_from_mirror(mapping) == pytest.approx(10.7, abs=0.05)
    assert "no images were held out" in (tmp_path / "summary.txt").read_text()
    assert np.asarray(Image.open(tmp_path / "flatmap.png").convert("HSV"))[..., 1].mean() > 40


def test_stores_are_mapped_scored_and_not_overwritten(command, tmp_path):
    model, brain = nt.simulate("model", n_images=50), nt.simulate(n_subjects=1, n_images=50)
    inputs = [nt.save(model, tmp_path / "model"), nt.save(brain, tmp_path / "brain")]
    out = tmp_path / "out"
    printed = command("map", *inputs, "--out", out).stdout
    fitted = nt.assign(model[:, :40], brain[:, :40])
    expected = nt.score(fitted, model[:, 40:], brain[:, 40:])
    xr.testing.assert_identical(nt.load(out / "scores.zarr"), expected)
    assert f"Held-out r      {expected.r.mean():.4f}" in printed
    assert "simulated" in printed
    assert (out / "sheet.png").exists()

    refused = command("map", *inputs, "--out", out)
    assert (refused.returncode, "Traceback" in refused.stderr) == (1, False)
    assert "--overwrite" in refused.stderr
    assert not command("map", *inputs, "--out", out, "--overwrite", "--test-fraction", 0).returncode
    assert not (out / "scores.zarr").exists()


def test_frames_are_labelled_and_the_summary_says_what_was_assumed(tmp_path):
    rng, shown = np.random.default_rng(0), np.tile(np.arange(24), 5)
    for name in "ab":
        values = rng.normal(size=(24, 60))[shown] + rng.normal(size=(120, 60))
        np.save(tmp_path / f"{name}.npy", values + rng.normal(size=(5, 60)).repeat(24, axis=0))
    (tmp_path / "frames.csv").write_text(
        "Run;Stimulus\n" + "".join(f"{k // 24};pic{shown[k]}\n" for k in range(120))
    )

    def summary(*options):
        files = [tmp_path / "a.npy", tmp_path / "b.npy", "--dims", "image,voxel"]
        arguments = ["map", *files, "--out", tmp_path / "out", "--overwrite", *options]
        result = CliRunner().invoke(app, list(map(str, arguments)))
        return result.output if result.exit_code == 0 else str(result.exception)

    assert "if stimuli repeat, give --labels" in summary()
    frames = tmp_path / "frames.csv"
    printed = summary("--labels", frames, "--runs", 5)
    assert "24 stimuli, with repeats; 5 runs, with offsets" in printed
    assert abs(nt.load(tmp_path / "out/scores.zarr").r.mean()) < 0.1
    assert summary("--labels", frames, "--runs", frames) == printed
    assert "not 7 equal runs" in summary("--runs", 7)
    assert "time series" in summary("--serial", "--shuffle-seed", 0)


def test_masks_and_regions_select_voxels(real_data, tmp_path):
    run, mask = real_data / "haxby2001/run1.nii.gz", real_data / "haxby2001/vt.nii.gz"
    options = ["--source-mask", mask, "--target-atlas", mask, "--roi", "1", "--out", tmp_path]
    assert CliRunner().invoke(app, list(map(str, ["map", run, run, *options]))).exit_code == 0
    n_voxels = np.count_nonzero(nib.load(mask).get_fdata())
    assert dict(nt.load(tmp_path / "mapping.zarr").sizes)["source"] == n_voxels
    assert "a time series (measured)" in (tmp_path / "summary.txt").read_text()
    written, inside = nib.load(tmp_path / "maps/target_r.nii.gz"), nib.load(mask).get_fdata() > 0
    np.testing.assert_array_equal(written.affine, nib.load(run).affine)
    np.testing.assert_allclose(written.get_fdata()[inside], nt.load(tmp_path / "scores.zarr").r)
    partners = nib.load(tmp_path / "maps/source_partner.nii.gz").get_fdata()
    np.testing.assert_array_equal(partners[inside], np.flatnonzero(inside))
    assert (tmp_path / "volume.png").exists()


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a.dtseries.nii", "target_r.dscalar.nii"), ("rh.a.mgz", "rh.target_r.mgz")],
)
def test_maps_are_written_in_the_format_of_the_input(tmp_path, name, expected):
    write = write_mgh if name.endswith("mgz") else write_cifti
    path = write(tmp_path / name, np.random.default_rng(0).normal(size=(30, 7)))
    for _ in range(2):
        arguments = ["map", path, path, "--out", tmp_path, "--overwrite"]
        assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    np.testing.assert_allclose(nt.open_responses(tmp_path / "maps" / expected), 1, atol=1e-6)


def test_repeats_of_a_stimulus_are_held_out_together():
    trials = xr.DataArray(np.zeros(30), {"stimulus": ("image", np.arange(30) % 15)}, "image")
    dependence = Dependence.from_coordinates(trials)
    _, is_test = hold_out(dependence, 0.2, 0, rule="last")
    assert np.flatnonzero(is_test).tolist() == [12, 13, 14, 27, 28, 29]
    with pytest.raises(ValueError, match="Too few images"):
        hold_out(dependence, 0.1, 0, rule="last")


def test_importing_and_the_core_calls_load_nothing_heavy():
    script = """
import sys, neurotopo as nt
nt.load, nt.correlate, nt.open_responses, nt.open_nsd
print({"torch", "cortex", "numba", "nilearn", "matplotlib"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_without_torch_help_works_and_extract_names_its_extra():
    script = """
import pydoc, sys
sys.modules["torch"] = None
import neurotopo as nt
from neurotopo.cli import app
print("assign_smooth" in pydoc.render_doc(nt))
nt.extract
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.strip() == "True", result.stderr
    assert 'pip install ".[models]"' in result.stderr


def test_soft_matching_reports_weighted_means(tmp_path):
    model, brain = (
        nt.simulate("model", n_images=50)[:90],
        nt.simulate(n_subjects=1, n_images=50)[:70],
    )
    inputs = [nt.save(model, tmp_path / "model"), nt.save(brain, tmp_path / "brain")]
    result = CliRunner().invoke(app, list(map(str, ["map", *inputs, "--soft", "--out", tmp_path])))
    scores = nt.load(tmp_path / "scores.zarr")
    assert f"Held-out r      {(scores.r * scores.weight).sum():.4f}" in result.output
    assert nt.open_responses(next(tmp_path.glob("maps/*target_r.func.gii"))).count() == 70
