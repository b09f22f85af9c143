import struct

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nilearn.image import resample_to_img
from trees import AFFINE, GRID, write_cifti, write_mgh, write_nifti

import neurotopo as nt


def write_annot(path, colors, entries, *, vertices=None, is_old=False):
    """As FreeSurfer's specification has it. `entries` are (index, name, colour)."""

    def text(value):
        return struct.pack(">i", len(value) + 1) + value.encode() + b"\0"

    pairs = np.c_[range(len(colors)) if vertices is None else vertices, colors].astype(">i4")
    content = struct.pack(">i", len(colors)) + pairs.tobytes() + struct.pack(">i", 1)
    if is_old:
        content += struct.pack(">i", len(entries)) + text("table")
    else:
        content += struct.pack(">2i", -2, 100) + text("table") + struct.pack(">i", len(entries))
    for index, name, color in entries:
        content += struct.pack(">i", index) * (not is_old) + text(name)
        content += struct.pack(">4i", color % 256, color // 256, 0, 0)
    path.write_bytes(content)
    return path


def write_label(path, vertices, subject="fsaverage"):
    rows = "".join(f"{vertex}  1.0 -2.5 3.0 0.000\n" for vertex in vertices)
    path.write_text(
        f"#!ascii label  , from subject {subject} vox2ras=TkReg\n{len(vertices)}\n{rows}"
    )
    return path


def regions(data, atlas, **options):
    return nt.open_responses(data, atlas=atlas, **options).roi.values.tolist()


@pytest.fixture
def right(tmp_path):
    return write_mgh(tmp_path / "rh.data.mgh", np.eye(5))


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    "nothing",
    ["Unknown", "FreeSurfer_Defined_Medial_Wall", "Background+Medial_Wall", "ctx-rh-unknown"],
)
def test_each_vertex_of_an_annotation_keeps_its_name(tmp_path, right, is_old, nothing):
    entries = [(0, nothing, 9), (5, "V4", 300), (1, "V1", 700), (3, "V3", 20)]
    path = write_annot(tmp_path / "a.annot", [20, -1, 9, 300, 0], entries, is_old=is_old)
    assert regions(right, path) == ["V3", "", "", "V4", ""]
    write_annot(path, [20, 700, 9, 9, 9], entries, vertices=[4, 0, 1, 2, 3], is_old=is_old)
    assert regions(right, path) == ["V1", "", "", "", "V3"]


def test_a_first_entry_can_be_a_region_and_shared_colours_are_refused(tmp_path, right):
    path = write_annot(tmp_path / "a.annot", [1, 1, 2, 2, 0], [(0, "V1", 1), (1, "V2", 2)])
    assert regions(right, path) == ["V1", "V1", "V2", "V2", ""]
    write_annot(path, [1] * 5, [(0, "V1", 1), (1, "V2", 1)])
    with pytest.raises(ValueError, match="'V1', 'V2' have one colour"):
        regions(right, path)


@pytest.mark.parametrize("names", [("left.a", "right.a"), ("a_L", "a_R"), ("lh.a", "rh.a")])
def test_the_atlas_of_the_right_hemisphere_is_used(tmp_path, right, names):
    files = [write_annot(tmp_path / f"{n}.annot", [1] * 5, [(1, n, 1)]) for n in names]
    assert regions(right, files) == regions(right, files[::-1]) == [names[1]] * 5
    with pytest.raises(ValueError, match="is of lh, but"):
        regions(right, files[0])
    for other, message in (("b", "which hemisphere"), ("rh.b", "one file for rh")):
        with pytest.raises(ValueError, match=message):
            regions(right, [files[1], write_mgh(tmp_path / f"{other}.mgz", np.ones(5))])


def test_label_files_select(tmp_path, right):
    first, second = (
        write_label(tmp_path / f"rh.V{k}.label", v) for k, v in ((1, [3, 0]), (2, [1]))
    )
    assert regions(right, [first, second]) == ["V1", "V2", "", "V1", ""]
    assert nt.open_responses(right, mask=[first, second]).vertex.values.tolist() == [0, 1, 3]
    with pytest.raises(ValueError, match="overlaps 'V1'"):
        regions(right, [first, write_label(second, [3])])
    with pytest.raises(ValueError, match="labels 8 vertices"):
        regions(right, write_label(second, [7]))


def test_a_finer_atlas_serves_fsaverage5(tmp_path, real_data):
    data, atlas = write_mgh(tmp_path / "rh.a.mgh", np.ones(10242)), "rh.wang15_mplbl.v1_0.mgz"
    expected = np.flatnonzero(nib.load(real_data / "fsaverage" / atlas).get_fdata() == 3)
    label = write_label(tmp_path / "rh.3.label", expected)
    for path in (real_data / "fsaverage" / atlas, label):
        found = nt.open_responses(data, atlas=path, roi="3")
        np.testing.assert_array_equal(found.vertex, expected[expected < 10242])
    for path in (
        write_label(label, expected, "sub-01"),
        write_mgh(tmp_path / "a.R.164k_fs_LR.mgz", np.ones(163_842)),
    ):
        with pytest.raises(ValueError, match="seems not to be"):
            regions(data, path)


def test_cifti_atlases_meet_by_place(tmp_path, right):
    table = {0: ("???", (1, 1, 1, 0)), 1: ("V1", (1, 0, 0, 1)), 7: ("LGN", (0, 1, 0, 1))}
    codes, everywhere = (
        [1, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0, 7, 7],
        {"left": range(5), "right": range(5)},
    )
    axis = nib.cifti2.LabelAxis(["areas"], [table])
    atlas = write_cifti(tmp_path / "a.dlabel.nii", [codes], axis, n_voxels=3, **everywhere)
    data = write_cifti(tmp_path / "a.dtseries.nii", np.arange(21).reshape(3, 7))
    assert regions(data, atlas) == ["V1", "", "V1", "", "V1", "", "LGN"]
    assert nt.open_responses(data, atlas=atlas, roi="v1")[:, 0].values.tolist() == [0, 2, 4]
    assert regions(right, atlas) == ["", "", "", "", "V1"]


@pytest.fixture
def volume(tmp_path):
    return write_nifti(tmp_path / "data.nii", np.ones((*GRID, 3), "f4"))


def atlas_of(folder, *codes, dtype="i2"):
    values = np.zeros(60, dtype)
    values[: len(codes)] = codes
    return write_nifti(folder / "atlas.nii.gz", values.reshape(GRID))


@pytest.mark.parametrize(("dtype", "highest"), [("u1", 252), ("i2", 2035)])
def test_codes_and_masks_stored_with_a_scale_factor(tmp_path, volume, dtype, highest):
    image = nib.load(atlas_of(tmp_path, 1, 2, 130, highest, dtype="f4"))
    nib.Nifti1Image(image.get_fdata(), AFFINE, dtype=dtype).to_filename(path := tmp_path / "b.nii")
    assert nib.load(path).dataobj.slope != 1
    assert regions(volume, path) == ["1", "2", "130", str(highest)]
    assert len(nt.open_responses(volume, mask=path)) == 4
    assert regions(volume, atlas_of(tmp_path, 0.988, 1.976, dtype="f4")) == ["1", "2"]
    with pytest.raises(ValueError, match="not fractions"):
        regions(volume, atlas_of(tmp_path, 1, 1.5, 2, dtype="f4"))


@pytest.mark.filterwarnings("ignore:Resampling binary")
def test_an_interpolated_mask_is_refused(tmp_path):
    data = write_nifti(tmp_path / "data.nii", np.ones((12, 12, 12, 3), "f4"), np.diag([2, 2, 2, 1]))
    fine = np.zeros((30, 30, 30))
    fine[8:18, 8:18, 8:18] = 1
    mask, path = nib.Nifti1Image(fine, np.diag([0.8, 0.8, 0.8, 1])), tmp_path / "mask.nii"
    for interpolation in ("continuous", "linear"):
        resample_to_img(mask, data, interpolation).to_filename(path)
        with pytest.raises(ValueError, match="interpolation='nearest'"):
            nt.open_responses(data, mask=path)
    resample_to_img(mask, data, "nearest").to_filename(path)
    assert len(nt.open_responses(data, mask=path)) == 64


def test_whole_percentages_are_no_mask_but_an_atlas_is(tmp_path):
    data, place = (
        write_nifti(tmp_path / "data.nii", np.ones((16, 16, 16, 3), "f4")),
        np.indices((16,) * 3),
    )
    percent = 100 * np.exp(-((place - 8) ** 2).sum(axis=0) / 12)
    with pytest.raises(ValueError, match="fades to zero"):
        nt.open_responses(data, mask=write_nifti(tmp_path / "a.nii", percent.astype("u1")))
    codes = np.ravel_multi_index(place // 4, (4, 4, 4)).astype("u1")
    assert len(nt.open_responses(data, mask=write_nifti(tmp_path / "b.nii", codes))) == 63 * 64


def test_an_fsaverage_atlas_is_refused_for_another_mesh(tmp_path):
    data, atlas = (
        write_mgh(tmp_path / f"{n}.mgz", np.ones(10242)) for n in ("std.32.lh.a", "lh.fsaverage5")
    )
    with pytest.raises(ValueError, match="seems to be on fsaverage"):
        regions(data, atlas)


def test_a_thresholded_map_is_a_mask(tmp_path, volume):
    mask = atlas_of(tmp_path, 3.1, np.nan, -4.2, 12.7, dtype="f4")
    assert nt.open_responses(volume, mask=mask).voxel.values.tolist() == [0, 3]
    with pytest.raises(ValueError, match="one file for volume"):
        nt.open_responses(volume, mask=[mask, write_nifti(tmp_path / "b.nii", np.ones(GRID))])


@pytest.mark.parametrize(
    "names",
    [
        ["V1", "V2", "V 4"],
        ["Background", "V1", "V2", "V3", "V 4", "MT"],
        np.array([b"V1", b"V2", b"V3", b"V 4"]),
        pd.Series(["V1", "V2", "V 4"]),
        pd.Series(["V 4", "V1", "V2"], [4, 1, 2]),
        pd.DataFrame({"index": [4, 1, 2], "name": ["V 4", "V1", "V2"]}),
        {"1": "V1", "2": "V2", "4": "V 4"},
        ("dseg.tsv", "index\tname\tcolor\n0\tBackground\tn/a\n4\tV 4\t#f00\n1\tV1\t\n2\tV2\t\n"),
        ("dseg.tsv", "color\tindex\tname\n#f00\t4\tV 4\n#ab0000\t1\tV1\n#00f\t2\tV2\n"),
        (
            "itk.txt",
            '1 9 0 0 1 1 1 "V1"\n2 9 9 0 1 1 1 "V2"\n4 9 9 9 1 1 1 "V 4"',
        ),
        ("fsl.lut", "1 0.4 0.1 0.5 V1\n2 0.4 0.1 0.6 V2\n4 0.4 0 1 V 4"),
        ("plain.txt", "1\tV1\n2\tV2\n4\tV 4"),
        ("LUT.txt", "# No. Name R G B A\n1 V1 0 0 1 0\n2 V2 0 0 2 0\n4 V 4 0 0 3 0\n"),
    ],
)
def test_names_in_any_form(tmp_path, volume, names):
    if isinstance(names, tuple):
        (path := tmp_path / names[0]).write_text(names[1])
        names = path
    assert regions(volume, atlas_of(tmp_path, 4, 1, 2), names=names) == ["V 4", "V1", "V2"]


def test_names_that_may_count_from_0_or_1_are_refused(tmp_path, volume):
    with pytest.raises(ValueError, match="unclear which is which"):
        regions(volume, atlas_of(tmp_path, 1, 2), names=["outside", "V1", "V2"])
    with pytest.raises(ValueError, match="from whole-number codes to names"):
        regions(volume, atlas_of(tmp_path, 1, 2), names={"V1": 1, "V2": 2})
