import gzip
import os
import pickle
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pytest
import scipy.io
import scipy.stats
import xarray as xr
from nilearn.masking import apply_mask
from trees import AFFINE, mgh_header, write_cifti, write_gifti, write_mat73, write_mgh, write_nifti

import neurotopo as nt

VALUES = np.random.default_rng(0).normal(size=(4, 10242)).astype("f4")  # (frame, vertex)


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
        variable = None if name == "a.npy" else "betas"
        responses = nt.open_responses(tmp_path / name, variable=variable, dims=("image", "unit"))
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


def test_a_node_index_lists_the_vertices(tmp_path):
    nodes, values = np.array([9, 2, 700]), VALUES[:, :3]
    path = write_gifti(tmp_path / "rh.a.gii.dset", values, nodes)
    sparse = nt.open_responses(path)
    np.testing.assert_array_equal(sparse, values.T[[1, 0, 2]])
    assert (sparse.vertex.values.tolist(), "x" in sparse.coords) == ([2, 9, 700], False)
    placed = nt.open_responses(path, surface="fsaverage5")
    xr.testing.assert_equal(placed.x, nt.fsaverage_geometry(hemi="rh").x[[2, 9, 700]])
    some = write_gifti(tmp_path / "lh.b.gii", VALUES, 2 * np.arange(10242))
    assert "x" not in nt.open_responses(some).coords
    with pytest.raises(ValueError, match="different vertices"):
        nt.open_responses(write_gifti(path, values, [1, 1, 2]))
    with pytest.raises(ValueError, match="differ in their vertices"):
        nt.open_responses(
            [write_gifti(tmp_path / f"lh.{k}.gii", values, nodes + k) for k in (0, 1)]
        )


@pytest.mark.parametrize("shape", [(10242, 1, 1), (1707, 1, 6), (1, 10242, 1)])
def test_surface_data_in_nifti(tmp_path, shape):
    folded = VALUES.T.reshape(*shape, 4, order="F")
    files = [write_nifti(tmp_path / f"{h}.a.nii.gz", k * folded) for h, k in (("rh", 2), ("lh", 1))]
    both = nt.open_responses(files)
    np.testing.assert_array_equal(both, np.vstack([VALUES.T, 2 * VALUES.T]))
    xr.testing.assert_equal(both.x, nt.fsaverage_geometry().x)
    with pytest.raises(ValueError, match="which hemisphere"):
        nt.open_responses(write_nifti(tmp_path / "left.nii", folded))


def test_hemispheres_are_never_joined_as_runs_or_paired_across_runs(tmp_path):
    for name, factor in (("lh_fmri", 1), ("rh_fmri", 2)):
        np.save(tmp_path / name, factor * VALUES[:, :7])
        write_nifti(tmp_path / f"{name}.nii", np.ones((2, 2, 2, 3)))
    arrays = nt.open_responses(sorted(tmp_path.glob("*.npy")), dims=("image", "voxel"))
    assert arrays.hemi.values.tolist() == ["lh"] * 7 + ["rh"] * 7
    with pytest.raises(ValueError, match="both hemispheres"):
        nt.open_responses(sorted(tmp_path.glob("*.nii")))
    names = {"lh.run1": 1, "lh.run2": 2, "rh.run2": 4, "rh.run1": 3}
    files = [write_mgh(tmp_path / f"{name}.mgh", np.full((2, 1), k)) for name, k in names.items()]
    assert nt.open_responses(files).values.tolist() == [[1, 1, 2, 2], [3, 3, 4, 4]]
    bare = [write_mgh(tmp_path / f"{name}.mgh", VALUES[:, :3]) for name in "ab"]
    assert nt.open_responses(bare, hemi=["rh", "lh"]).shape == (6, 4)


@pytest.mark.parametrize(
    ("name", "meta"),
    [
        ("std.32.lh.betas.gii", {}),
        ("sub-1_hemi-L_space-fsnative.func.gii", {}),
        ("lh.betas.gii", {"History": "3dVol2Surf -spec std.32.lh.spec"}),
        ("betas.gii", {"AnatomicalStructurePrimary": "HippocampusLeft"}),
    ],
)
def test_other_meshes_of_the_same_size_are_not_fsaverage(tmp_path, name, meta):
    path = write_gifti(tmp_path / name, VALUES, **meta)
    assert not {"x", "surface"} & set(nt.open_responses(path).coords)
    with pytest.raises(ValueError, match="different meshes"):
        nt.open_responses([path, write_gifti(tmp_path / "lh.plain.gii", VALUES)])


def test_a_name_that_contradicts_the_header_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="fsaverage6 in its name does not fit"):
        nt.open_responses(write_mgh(tmp_path / "lh.a.fsaverage6.mgh", VALUES))
    with pytest.raises(ValueError, match="no uncompressed CIFTI-2"):
        nt.open_responses(write_nifti(tmp_path / "a.dtseries.nii", np.ones((2, 2, 2, 3))))
    packed = write_mgh(tmp_path / "lh.a.mgz", VALUES).rename(tmp_path / "lh.a.mgh")
    with pytest.raises(ValueError, match="is gzipped, but is not named so"):
        nt.open_responses(packed)
    packed.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ValueError, match="placeholder"):
        nt.open_responses(packed)


def test_afni_buckets_and_spm_betas(tmp_path):
    series = VALUES[:, :60].T.reshape(5, 4, 3, 4)
    expected = nt.open_responses(write_nifti(tmp_path / "a.nii", series))
    bucket = write_nifti(tmp_path / "bucket.nii.gz", series[:, :, :, None])
    xr.testing.assert_equal(nt.open_responses(bucket), expected)
    for k in range(4):
        nib.save(nib.Nifti1Pair(series[..., k], AFFINE), tmp_path / f"beta_{k:04}.img")
    for pattern in ("*.img", "*.hdr"):
        xr.testing.assert_equal(nt.open_responses(sorted(tmp_path.glob(pattern))), expected)
    with pytest.raises(ValueError, match="named twice"):
        nt.open_responses(sorted(tmp_path.glob("beta*")))
    with pytest.raises(ValueError, match="several values for each voxel and frame"):
        nt.open_responses(write_nifti(tmp_path / "b.nii", series.reshape(5, 4, 3, 2, 2)))
    for name in ("example4d+orig.HEAD", "scaled+tlrc.HEAD"):
        brik = nib.load(Path(nib.__file__).parent / "tests/data" / name)
        opened = nt.open_responses(brik.file_map["header"].filename)
        np.testing.assert_allclose(opened, brik.get_fdata().reshape(len(opened), -1), rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"hemi": "lh"},
        {"geometry": "."},
        {"variable": "v"},
        {"names": ["V1"]},
        {"conditions": ["a"]},
        {"reference": "a.nii"},
    ],
)
def test_no_option_is_ignored(tmp_path, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}= does not apply"):
        nt.open_responses(write_nifti(tmp_path / "a.nii", np.ones((2, 2, 2, 3))), **options)


def test_a_flipped_bit_in_a_gzipped_file_is_noticed(tmp_path):
    plain = write_nifti(tmp_path / "a.nii", VALUES.reshape(2, 6, -1, 2))
    content = bytearray(gzip.compress(plain.read_bytes(), 0))
    content[5000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    with pytest.raises(ValueError, match="CRC"):
        nt.open_responses(tmp_path / "a.nii.gz")


@pytest.mark.parametrize(
    "name", ["a.nii", "lh.a.mgh", "a.dtseries.nii", "c.npy", "f.npy", "a.mat", "a.h5"]
)
def test_lazy_and_eager_values_agree(tmp_path, monkeypatch, never_compute, name):
    monkeypatch.setattr("neurotopo.datasets.files.formats.stored._BYTES_PER_READ", 50)
    monkeypatch.setattr("neurotopo.datasets.files.formats.stored._BYTES_PER_CHUNK", 100)
    path, options = tmp_path / name, {}
    volume = VALUES[0, :420].reshape(5, 4, 3, 7)
    expected, mask = volume.reshape(60, 7), volume[..., 0] > 0
    if name == "lh.a.mgh":
        write_mgh(path, expected.T)
    elif name == "a.dtseries.nii":
        write_cifti(path, (expected := expected[:7]).T)
    else:
        options["mask"] = write_nifti(tmp_path / "mask.nii", mask.astype("u1"))
        expected = volume[mask]
        if name == "a.nii":
            write_nifti(path, volume)
        else:
            options["reference"] = options["mask"]
    if name.endswith("npy"):
        np.save(path, np.array(volume, order=name[0].upper()))
    elif name == "a.mat":
        write_mat73(path, betas=volume)
    elif name == "a.h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("group/betas", data=volume, chunks=(2, 2, 2, 2))
    with never_compute():
        lazy = nt.open_responses(path, lazy=True, **options)
    assert lazy.data.npartitions > 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(lazy)), expected)
    xr.testing.assert_identical(nt.open_responses(path, **options), lazy.compute())
    os.utime(path, (0, 0))
    with pytest.raises(OSError, match="has changed since it was opened"):
        lazy.compute()


def test_what_is_too_large_is_lazy_or_refused_unread(tmp_path):
    header = mgh_header(163_842, 4_000)
    with (tmp_path / "lh.huge.mgh").open("wb") as file:
        file.write(header)
        file.seek(284 + 4 * 163_842 * 3_999)
        file.write(np.arange(163_847, dtype=">f4").tobytes())
    huge = nt.open_responses(tmp_path / "lh.huge.mgh", geometry=False)
    assert huge.chunks
    assert huge[:3, -1].values.tolist() == [0, 1, 2]
    nifti = nib.Nifti1Header()
    nifti.set_data_shape((100, 100, 100, 30_000))
    nifti.set_data_offset(352)
    (tmp_path / "huge.nii.gz").write_bytes(gzip.compress(nifti.binaryblock + bytes(9999)))
    with pytest.raises(MemoryError, match=r"120\.0 GB"):
        nt.open_responses(tmp_path / "huge.nii.gz")
    gifti = write_gifti(tmp_path / "lh.huge.gii", VALUES)
    gifti.write_text(gifti.read_text().replace('Arrays="4"', 'Arrays="40000000"'))
    with pytest.raises(MemoryError, match="read lazily"):
        nt.open_responses(gifti)
