import pickle

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from trees import GRID, write_mat73, write_nifti

import neurotopo as nt

BETAS = np.random.default_rng(0).normal(size=(*GRID, 6)).astype("f4")
ORDER, PICTURES = [2, 0, 1, 0, 2, 1], ["ant", "bee", "cow", "unshown"]


def write_outputs(folder, writer, betas=BETAS):
    folder.mkdir(exist_ok=True)
    path = folder / f"TYPED_FITHRF_GLMDENOISE_RR.{'mat' if 'mat' in writer else writer}"
    design = {"stimorder": np.array(ORDER), "condcounts": [np.int64(2)] * 3 + [0]}
    design["numtrialrun"] = [np.int64(4), np.int64(2)]
    if writer.startswith("mat"):
        design = {name: np.array([values], float) for name, values in design.items()}
        design["stimorder"] += 1
        save = write_mat73 if writer == "mat7" else lambda to, **v: scipy.io.savemat(to, v)
        save(path, modelmd=betas, R2=betas[..., 0])
        save(folder / "DESIGNINFO.mat", **design)
        return path
    extras = {"params": {"chunks": range(3), "xval": None}, "design": [scipy.sparse.eye(2).tocsc()]}
    np.save(folder / "DESIGNINFO.npy", design | extras)
    if writer == "npy":
        np.save(path, {"betasmd": betas, "R2": betas[..., 0], "pcnum": np.int64(2), "none": None})
    else:
        with h5py.File(path, "w") as file:
            file["betasmd"], file["rrbadness"] = betas, h5py.Empty("f")
    return path


@pytest.mark.parametrize("writer", ["npy", "hdf5", "mat5", "mat7"])
def test_volumes_and_surfaces_from_each_writer(tmp_path, writer):
    inside = BETAS[..., 0] > 0
    mask, path = (
        write_nifti(tmp_path / "mask.nii", inside.astype("u1")),
        write_outputs(tmp_path, writer),
    )
    found = nt.open_responses(path, conditions=PICTURES, reference=mask, mask=mask)
    shown = [PICTURES[k] for k in ORDER]
    same = write_nifti(tmp_path / "same.nii", BETAS)
    assert found.equals(nt.open_responses(same, mask=mask, images=shown, runs=[1] * 4 + [2] * 2))
    np.testing.assert_array_equal(found, BETAS[inside])
    assert nt.open_responses(path).stimulus.values.tolist() == ORDER

    sides = [write_outputs(tmp_path / h, writer, BETAS.reshape(60, 1, 1, 6)) for h in ("rh", "lh")]
    both = nt.open_responses(sides, conditions=PICTURES)
    np.testing.assert_array_equal(both.sel(voxel=both.hemi == "rh"), BETAS.reshape(60, 6))
    assert both.stimulus.values.tolist() == shown


def test_sessions_and_what_cannot_be_known(tmp_path):
    paths = [write_outputs(tmp_path / name, "npy") for name in ("one", "two")]
    both = nt.open_responses(paths, conditions=[PICTURES, PICTURES[::-1]])
    assert both.run.values.tolist() == [1, 1, 1, 1, 2, 2, 3, 3, 3, 3, 4, 4]
    assert both.image.values[[0, 6]].tolist() == ["cow#1", "bee#3"]
    mask = write_nifti(tmp_path / "mask.nii", np.ones(GRID[::-1]))
    for given, options, message in (
        (paths, {}, "numbers its own conditions"),
        (paths[0], {"conditions": PICTURES[:3]}, "each column of the design"),
        (paths[0], {"mask": mask}, "Give reference="),
        (paths[0], {"reference": mask}, "has a grid of"),
        (write_outputs(tmp_path / "short", "npy", BETAS[..., :5]), {}, "not from one run"),
    ):
        with pytest.raises(ValueError, match=message):
            nt.open_responses(given, **options)
    (tmp_path / "one/DESIGNINFO.npy").unlink()
    with pytest.raises(ValueError, match="no DESIGNINFO"):
        nt.open_responses(paths[0])
    assert nt.open_responses(paths[0], images=ORDER).stimulus.values.tolist() == ORDER
    np.save(paths[0], {"betasmd": BETAS[..., :1], "onoffR2": BETAS[..., 0]})
    with pytest.raises(ValueError, match="type A"):
        nt.open_responses(paths[0])


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_a_pickle_gives_its_arrays_and_runs_nothing(tmp_path, protocol):
    def save(content):
        with (path := tmp_path / "a.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(
                file, {"descr": "|O", "fortran_order": False, "shape": ()}
            )
            pickle.dump(np.array(content, object), file, protocol)
        return path

    matrix = BETAS[0, 0]
    for values in (matrix, np.asfortranarray(matrix), matrix.astype(">f8")):
        found = nt.open_responses(save({"v": values}), dims=("voxel", "image"))
        np.testing.assert_array_equal(found, matrix)
        found[0, 0] = 0

    class Opens:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with pytest.raises(ValueError, match="could run code"):
        nt.open_responses(save({"betasmd": BETAS, "other": Opens()}))
    assert not (tmp_path / "made").exists()
