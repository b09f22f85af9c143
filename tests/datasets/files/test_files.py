import nibabel as nib
import numpy as np
import pytest
import scipy.io
import scipy.stats
import xarray as xr
from nilearn.masking import apply_mask
from trees import write_mat73, write_mgh

import neurotopo as nt

VALUES = np.random.default_rng(0).normal(size=(4, 10242)).astype("f4")  # (frame, vertex)


def write_gifti(path, frames, **meta):
    arrays = [nib.gifti.GiftiDataArray(frame) for frame in frames]
    nib.GiftiImage(darrays=arrays, meta=nib.gifti.GiftiMetaData(meta)).to_filename(path)
    return path


def test_big_endian_mgh_gives_native_values_also_after_saving(tmp_path):
    responses = nt.open_responses(write_mgh(tmp_path / "lh.tiny.mgh", VALUES[:, :6]))
    for array in (responses, nt.load(nt.save(responses, tmp_path / "store"))):
        assert array.dtype == np.dtype("=f4")
        np.testing.assert_array_equal(array, VALUES[:, :6].T)


@pytest.mark.parametrize(
    "name", ["rh.a.mgz", "a_rh.mgh", "sub-1_task-left_hemi-R_bold.func.gii", "a.R.func.gii"]
)
def test_hemisphere_and_geometry(tmp_path, name):
    write = write_gifti if name.endswith("gii") else write_mgh
    responses = nt.open_responses(write(tmp_path / name, VALUES))
    np.testing.assert_array_equal(responses, VALUES.T)
    xr.testing.assert_equal(responses.x, nt.fsaverage_geometry(hemi="rh").x)


def test_a_doubtful_hemisphere_or_template_is_never_guessed(tmp_path):
    with pytest.raises(ValueError, match="which hemisphere"):
        nt.open_responses(write_mgh(tmp_path / "left_hand_rhythm.mgh", VALUES))
    with pytest.raises(ValueError, match="is of lh, but hemi='rh'"):
        nt.open_responses(write_mgh(tmp_path / "lh.a.mgh", VALUES), hemi="rh")
    with pytest.raises(ValueError, match="header says lh"):
        nt.open_responses(
            write_gifti(tmp_path / "rh.a.gii", VALUES, AnatomicalStructurePrimary="CortexLeft")
        )
    with pytest.raises(ValueError, match="number differently"):
        nt.open_responses(write_mgh(tmp_path / "lh.coarse.mgh", VALUES[:, :2562]))
    assert (
        "x"
        not in nt.open_responses(write_gifti(tmp_path / "hemi-L_space-onavg.gii", VALUES)).coords
    )


def test_vertices_folded_over_several_axes(tmp_path):
    folded = VALUES.T.reshape(3414, 1, 3, 4, order="F")
    nib.MGHImage(folded, np.eye(4)).to_filename(tmp_path / "lh.folded.mgh")
    np.testing.assert_array_equal(nt.open_responses(tmp_path / "lh.folded.mgh"), VALUES.T)


def test_runs_and_hemispheres_together(tmp_path):
    names = {"rh.run1": 1, "lh.run1": 2, "rh.run2": 3, "lh.run2": 4}
    both = nt.open_responses(
        [write_mgh(tmp_path / f"{n}.mgh", k * VALUES) for n, k in names.items()]
    )
    np.testing.assert_array_equal(
        both, np.block([[2 * VALUES.T, 4 * VALUES.T], [VALUES.T, 3 * VALUES.T]])
    )
    assert both.run.values.tolist() == [1] * 4 + [2] * 4


@pytest.mark.parametrize("atlas", ["rh.wang15_mplbl.v1_0.mgz", "rh.highlevelvisual.mgz"])
def test_real_surface_atlases(tmp_path, real_data, atlas):
    folder = real_data / "fsaverage"
    data = write_mgh(tmp_path / "rh.data.mgh", np.arange(163_842))
    responses = nt.open_responses(data, atlas=folder / atlas, roi="3", geometry=folder)
    expected = np.flatnonzero(nib.load(folder / atlas).get_fdata() == 3)
    np.testing.assert_array_equal(responses[:, 0], expected)
    assert responses.x.min() > 0


def test_annotation_and_gifti_atlases(tmp_path):
    data = write_mgh(tmp_path / "lh.data.mgh", VALUES[:, :4])
    colors = np.array([[1, 0, 0, 0], [2, 0, 0, 0], [3, 0, 0, 0]])
    nib.freesurfer.write_annot(
        tmp_path / "lh.a.annot", np.array([0, 2, 1, -1]), colors, ["unknown", "V1", "V2"]
    )
    table = nib.gifti.GiftiLabelTable()
    for key, name in enumerate(["???", "V1", "V2"]):
        table.labels.append(nib.gifti.GiftiLabel(key))
        table.labels[-1].label = name
    array = nib.gifti.GiftiDataArray(np.array([0, 2, 1, 0], "i4"))
    nib.GiftiImage(darrays=[array], labeltable=table).to_filename(tmp_path / "lh.a.label.gii")
    for atlas in ("lh.a.annot", "lh.a.label.gii"):
        assert nt.open_responses(data, atlas=tmp_path / atlas).roi.values.tolist() == [
            "",
            "V2",
            "V1",
            "",
        ]


def test_real_nifti_equals_nilearn(real_data):
    folder = real_data / "haxby2001"
    runs, mask = [folder / "run1.nii.gz", folder / "run2.nii.gz"], folder / "vt.nii.gz"
    responses = nt.open_responses(runs, mask=mask)
    expected = [apply_mask(run, mask).T for run in runs]
    np.testing.assert_array_equal(responses, np.hstack(expected))
    mm = nib.affines.apply_affine(nib.load(mask).affine, np.argwhere(nib.load(mask).get_fdata()))
    np.testing.assert_allclose(np.c_[responses.x, responses.y, responses.z], mm)
    scores = np.hstack([scipy.stats.zscore(run.astype(float), axis=1) for run in expected])
    np.testing.assert_allclose(nt.zscore_runs(responses), scores, atol=1e-5)


def test_mask_codes_and_orientation(tmp_path):
    series = np.arange(12, dtype="f4").reshape(4, 1, 1, 3)
    codes = nib.Nifti1Image(np.array([-1, 0, 1, 1], "i2").reshape(4, 1, 1), np.eye(4))
    nib.Nifti1Image(series, np.eye(4)).to_filename(data := tmp_path / "data.nii")
    for name, mask in {
        "same": codes,
        "flipped": codes.as_reoriented([[0, -1], [1, 1], [2, 1]]),
    }.items():
        mask.to_filename(path := tmp_path / f"{name}.nii.gz")
        assert nt.open_responses(data, mask=path).x.values.tolist() == [2, 3]
    assert nt.open_responses(data, atlas=path, names={1: "V1"}).roi.values.tolist() == ["V1", "V1"]
    nib.Nifti1Image(codes.dataobj, 2 * np.eye(4)).to_filename(path)
    with pytest.raises(ValueError, match="different voxel grids"):
        nt.open_responses(data, mask=path)


def test_cifti(tmp_path):
    axes = nib.cifti2.cifti2_axes
    cortex = axes.BrainModelAxis.from_mask(np.array([1, 0, 1], bool), "CortexRight")
    thalamus = axes.BrainModelAxis.from_mask(
        np.eye(2, dtype=bool)[None], "ThalamusLeft", np.diag([2, 2, 2, 1])
    )
    image = nib.Cifti2Image(VALUES[:, :4], (axes.SeriesAxis(0, 1, 4), cortex + thalamus))
    image.to_filename(tmp_path / "a.dtseries.nii")
    responses = nt.open_responses(tmp_path / "a.dtseries.nii")
    np.testing.assert_array_equal(responses, VALUES[:, :4].T)
    assert responses.roi.values.tolist() == ["cortex_right"] * 2 + ["thalamus_left"] * 2
    np.testing.assert_array_equal(
        [responses.vertex, responses.z], [[0, 2, -1, -1], [np.nan, np.nan, 0, 2]]
    )


def test_array_files(tmp_path):
    matrix = VALUES[:, :7]
    np.save(tmp_path / "a.npy", matrix.astype(">f4"))
    np.savez(tmp_path / "a.npz", betas=matrix, other=[1])
    scipy.io.savemat(tmp_path / "old.mat", {"betas": matrix, "other": [1]})
    write_mat73(tmp_path / "new.mat", betas=matrix, other=np.ones(1))
    for name in ("a.npy", "a.npz", "old.mat", "new.mat"):
        responses = nt.open_responses(tmp_path / name, variable="betas", dims=("image", "unit"))
        assert responses.dims == ("unit", "image")
        np.testing.assert_array_equal(responses, matrix.T)
    with pytest.raises(ValueError, match="which axis is which"):
        nt.open_responses(tmp_path / "a.npy")
    with pytest.raises(ValueError, match="'betas', 'other'"):
        nt.open_responses(tmp_path / "new.mat", dims=("image", "voxel"))
    np.save(tmp_path / "pickled.npy", np.array([{}], object))
    with pytest.raises(ValueError, match="allow_pickle=False"):
        nt.open_responses(tmp_path / "pickled.npy", dims=("image", "voxel"))


@pytest.mark.parametrize("keep", [0, 0.01, 0.6])
@pytest.mark.parametrize(
    "name", ["lh.a.mgh", "lh.a.mgz", "lh.a.gii", "a.nii", "a.nii.gz", "a.npy", "a.npz", "a.mat"]
)
def test_a_truncated_file_is_named(tmp_path, name, keep):
    path = tmp_path / name
    writers = {
        ".mg": write_mgh,
        ".gii": write_gifti,
        ".nii": lambda p, v: nib.Nifti1Image(v.reshape(2, 2, -1, 2), np.eye(4)).to_filename(p),
        ".npy": np.save,
        ".npz": np.savez,
        ".mat": lambda p, v: scipy.io.savemat(p, {"v": v}),
    }
    next(write for mark, write in writers.items() if mark in name)(path, VALUES)
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    options = {"dims": ("image", "voxel")} if name[1:] in (".npy", ".npz", ".mat") else {}
    with pytest.raises(ValueError, match=f"{name} cannot be read: it is truncated"):
        nt.open_responses(path, **options)
