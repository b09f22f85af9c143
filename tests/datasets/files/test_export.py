import nibabel as nib
import numpy as np
import pytest
import xarray as xr
from trees import AFFINE, GRID, write_cifti, write_gifti, write_nifti

import neurotopo as nt

VALUES = np.random.default_rng(0).normal(size=(*GRID, 8)).astype("f4")
OBLIQUE = nib.affines.from_matvec(nib.eulerangles.euler2mat(0.3, 0.1) * [-2, 2.5, 3], [7, -3, 1.1])
NAMES = ["V1", "early visual", "", 'a#<b>&"é']


@pytest.fixture
def brain():
    """Simulated, shuffled, on both hemispheres, with labels that are not 0, 1, 2."""
    rng = np.random.default_rng(0)
    points = nt.fsaverage_geometry().isel(voxel=rng.permutation(20484)[:40])
    coords = {**points.coords, "image": [2, 0, 1], "run": ("image", [1, 1, 2]), "simulated": True}
    responses = xr.DataArray(rng.normal(size=(40, 3)).astype("f4"), coords, ("voxel", "image"))
    return responses.assign_coords(roi=("voxel", NAMES * 10))


def with_nibabel(path):
    image = nib.load(path)
    values = image.agg_data() if isinstance(image, nib.GiftiImage) else image.get_fdata()
    return np.transpose(values) if isinstance(values, tuple) else values.reshape(len(values), -1)


@pytest.mark.parametrize("suffix", [".func.gii", ".mgh", ".mgz", ".nii.gz", ".dscalar.nii"])
def test_surface_responses_and_regions(tmp_path, brain, suffix):
    paths = nt.export_map(brain.T, tmp_path / f"a{suffix}")
    xr.testing.assert_equal(
        nt.open_responses(paths)
        .sel(voxel=brain.voxel)
        .drop_vars(["roi", "structure", "grid"], errors="ignore"),
        brain.drop_vars("roi"),
    )
    right = brain[brain.hemi == "rh"]
    if suffix == ".dscalar.nii":
        image = nib.load(paths)
        ((_, own, axis),) = [
            s for s in image.header.get_axis(1).iter_structures() if "RIGHT" in s[0]
        ]
        assert (axis.vertex.tolist(), axis.nvertices[axis.name[0]]) == (
            right.vertex.values.tolist(),
            10242,
        )
        np.testing.assert_array_equal(image.get_fdata()[:, own].T, right)
    else:
        assert [path.name for path in paths] == [f"lh.a{suffix}", f"rh.a{suffix}"]
        np.testing.assert_array_equal(with_nibabel(paths[1])[right.vertex], right)
        assert np.isfinite(with_nibabel(paths[1])).sum() == right.size
        alone = nt.export_map(right, tmp_path / f"alone{suffix}")
        np.testing.assert_array_equal(nt.open_responses(alone).sel(voxel=right.voxel), right)
    label_suffix = suffix.replace("func", "label").replace("scalar", "label")
    atlas = nt.export_map(brain.roi, tmp_path / f"roi{label_suffix}")
    for back in (nt.open_responses(paths, atlas=atlas), nt.open_responses(atlas, atlas=atlas)):
        assert back.roi.sel(voxel=brain.voxel).values.tolist() == NAMES * 10


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".mgz"])
def test_a_volume_keeps_its_grid_through_a_mapping_and_a_store(tmp_path, suffix):
    inside = VALUES[..., 0] > 0
    mask = write_nifti(tmp_path / "mask.nii", inside.astype("u1"), OBLIQUE)
    brain = nt.open_responses(write_nifti(tmp_path / "in.nii", VALUES, OBLIQUE), mask=mask)
    model = brain[::2].reset_coords(drop=True).rename(voxel="unit")
    mapping = nt.load(nt.save(nt.assign(brain[::-1], model), tmp_path / "mapping.zarr"))
    image = nib.load(nt.export_map(mapping.r, tmp_path / f"r{suffix}", mapping=mapping))
    np.testing.assert_allclose(image.affine, OBLIQUE, atol=1e-5)
    expected = np.full(GRID, np.nan)
    expected[tuple(np.argwhere(inside)[::2].T)] = 1
    np.testing.assert_allclose(image.get_fdata(), expected, atol=1e-6)

    path = nt.export_map(nt.load(nt.save(brain, tmp_path / "brain.zarr")), tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(nib.load(path).get_fdata()[inside], VALUES[inside])
    back = nt.open_responses(path, mask=mask)
    xr.testing.assert_allclose(back.drop_vars("grid"), brain.drop_vars("grid"), atol=1e-5)
    forgotten = brain.drop_vars("grid")
    with pytest.raises(ValueError, match="like="):
        nt.export_map(forgotten, path, overwrite=True)
    nt.export_map(forgotten, path, overwrite=True, like=mask)
    with pytest.raises(ValueError, match="not voxels of this"):
        nt.export_map(forgotten, path, overwrite=True, like=write_nifti(mask, VALUES, AFFINE))


def test_cifti_with_voxels_and_parcels(tmp_path):
    path = write_cifti(tmp_path / "in.dtseries.nii", VALUES[0, 0, :, :7])
    brain, original = nt.open_responses(path), nib.load(path)
    image = nib.load(nt.export_map(brain, tmp_path / "a.dtseries.nii"))
    assert [image.header.get_axis(k) == original.header.get_axis(k) for k in (0, 1)] == [True] * 2
    np.testing.assert_array_equal(image.get_fdata(), original.get_fdata())
    some = nt.export_map(brain[[1, 6]], tmp_path / "b.dscalar.nii")
    assert nt.open_responses(some).drop_vars("grid").equals(brain[[1, 6]].drop_vars("grid"))
    with pytest.raises(ValueError, match="2 points with a value are not cortical"):
        nt.export_map(brain, tmp_path / "c.func.gii")

    places = original.header.get_axis(1)
    parcels = nib.cifti2.ParcelsAxis.from_brain_models([("p", places[:2]), ("q", places[2:])])
    like = tmp_path / "in.pscalar.nii"
    nib.Cifti2Image(np.array([[1.0, 2]]), (nib.cifti2.ScalarAxis(["m"]), parcels)).to_filename(like)
    written = nt.export_map(nt.open_responses(like)[1:], tmp_path / "a.pscalar.nii", like=like)
    np.testing.assert_array_equal(nib.load(written).get_fdata(), [[np.nan, 2]])


def test_another_mesh_keeps_its_size_and_is_not_taken_for_fsaverage(tmp_path):
    brain = nt.open_responses(write_gifti(tmp_path / "std.32.lh.a.gii", np.ones((2, 10242), "f4")))
    back = nt.open_responses(nt.export_map(brain[:5], tmp_path / "b.func.gii"))
    assert (len(back), "x" in back.coords) == (10242, False)


def test_refusals_leave_everything_as_it_was(tmp_path, brain):
    left = brain[brain.hemi == "lh"]
    path = nt.export_map(left, tmp_path / "a.mgh")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for values, name, error, message in (
        (left, "a.mgh", FileExistsError, "overwrite=True"),
        (left, "rh.a.mgh", ValueError, "named as rh"),
        (left, "a.png", ValueError, "must end in"),
        (left, "a.label.gii", ValueError, "named for labels"),
        (left.voxel + 2**24 + 1, "b.mgh", ValueError, "would round"),
        (left.rename(voxel="unit"), "b.mgh", ValueError, "must be on 'voxel'"),
        (nt.assign(left, left).r, "b.mgh", ValueError, "mapping="),
    ):
        with pytest.raises(error, match=message):
            nt.export_map(values, tmp_path / name)
    with pytest.raises(ValueError, match="export_map"):
        nt.save(left, tmp_path / "map.func.gii")
    assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}
    nt.export_map(left.assign_coords(image=range(3)), path, overwrite=True)
    assert nt.open_responses(path).image.values.tolist() == [0, 1, 2]
    nt.export_map(left.roi, path, overwrite=True)
    nt.export_map(left.vertex, path, overwrite=True)
    assert not (tmp_path / "a.mgh.ctab").exists()
