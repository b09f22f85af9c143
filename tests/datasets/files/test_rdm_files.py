import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
from scipy.spatial.distance import pdist, squareform

import neurotopo as nt

IMAGES = list("edcba")


def stack_of(count, n_images=5):
    patterns = np.random.default_rng(0).normal(size=(count, n_images, 9))
    return np.stack([squareform(pdist(own, "correlation")) for own in patterns])


def write(path, values):
    if path.suffix == ".mat":
        scipy.io.savemat(path, {"rdms": values})
    else:
        (np.save if path.suffix == ".npy" else np.savez)(path, values)
    return path


LAYOUTS = {
    "square": lambda stack: stack,
    "square, stacked last": lambda stack: np.moveaxis(stack, 0, -1),
    "condensed": lambda stack: np.stack([squareform(own) for own in stack]),
    "condensed, stacked last": lambda stack: np.stack([squareform(own) for own in stack], axis=1),
    "lower triangle": np.tril,
    "upper triangle in NaN": lambda stack: np.where(np.tri(5, dtype=bool), np.nan, stack),
}


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rdms(tmp_path, layout, suffix):
    for count in (1, 3, 5):
        expected = stack_of(count)
        path = write(tmp_path / f"rdms{suffix}", LAYOUTS[layout](expected))
        rdms = nt.open_rdms(path, images=IMAGES)
        np.testing.assert_array_equal(rdms, expected.squeeze())
        assert list(rdms.image.values) == list(rdms.other_image.values) == IMAGES


def test_stacks_are_named_and_labelled(tmp_path):
    expected = stack_of(6).reshape(2, 3, 5, 5)
    path = write(tmp_path / "rdms.npy", expected)
    rdms = nt.open_rdms(path, dims={"roi": ["V1", "IT"], "subject": [4, 5, 6]})
    np.testing.assert_array_equal(rdms.sel(roi="IT", subject=4), expected[1, 0])
    xr.testing.assert_identical(nt.load(nt.save(rdms, tmp_path / "store")).compute(), rdms)
    assert list(nt.open_rdms(path, dims=("roi", "subject")).subject.values) == [1, 2, 3]
    with pytest.raises(ValueError, match=r"2 axes \(2, 3\)"):
        nt.open_rdms(path, dims="subject")
    with pytest.raises(ValueError, match="1 labels for 'roi'"):
        nt.open_rdms(path, dims={"roi": ["V1"], "subject": [4, 5, 6]})


def test_matlab_7_3_struct_array(tmp_path):
    expected, names = stack_of(6).reshape(2, 3, 5, 5), np.array([["a1", "a2", "a3"], [*"xyz"]])
    with h5py.File(tmp_path / "rdms.mat", "w", userblock_size=512) as file:
        for field in ("RDM", "name"):
            references = file.create_dataset(f"RDMs/{field}", (3, 2), h5py.ref_dtype)
            for row, column in np.ndindex(2, 3):
                text = np.array([[ord(letter)] for letter in names[row, column]], np.uint16)
                data = expected[row, column] if field == "RDM" else text
                cell = file.create_dataset(f"#refs#/{field}{row}{column}", data=data)
                references[column, row] = cell.ref
    rdms = nt.open_rdms(tmp_path / "rdms.mat", dims=("subject", "session"))
    np.testing.assert_array_equal(rdms, expected)
    np.testing.assert_array_equal(rdms["name"], names)


def test_the_rsa_toolbox_struct_of_kriegeskorte(real_data):
    path = real_data / "objects92" / "92_brainRDMs.mat"
    rdms = nt.open_rdms(path, dims=("subject", "session"))
    assert rdms.shape == (4, 2, 92, 92)
    assert rdms["name"][2, 1] == "hIT | SN | Session: 2"
    np.testing.assert_array_equal(rdms[2, 1], scipy.io.loadmat(path)["RDMs"][0, 2, 1]["RDM"])


def test_an_unmeasured_image_can_be_dropped_afterwards(tmp_path):
    values = stack_of(2)
    values[1, 3], values[1, :, 3] = np.nan, np.nan
    rdms = nt.open_rdms(write(tmp_path / "rdms.npy", values), images=IMAGES)
    with pytest.raises(ValueError, match=r"for rdm=1 has 8 missing.*'b'"):
        nt.compare_rdms(rdms, rdms)
    rdms = rdms.drop_sel(image="b")
    assert nt.compare_rdms(rdms, rdms)[1, 1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("values", "images", "message"),
    [
        (1 - stack_of(2), None, "holds similarities"),
        (np.arange(25.0).reshape(5, 5), None, "not symmetric"),
        (stack_of(2), list("abcd"), "the 4 given in images"),
        (stack_of(2), list("aabcd"), "duplicate image labels"),
        (np.ones((15, 10)), None, "6 or 5 images"),
        (np.ones((7, 11)), None, "nt.open_responses"),
        (np.array(["a", "b", "c"]), None, "must hold numbers"),
    ],
)
def test_what_cannot_be_rdms_is_refused(tmp_path, values, images, message):
    with pytest.raises(ValueError, match=message):
        nt.open_rdms(write(tmp_path / "rdms.npy", values), images=images)


def test_several_variables_need_a_choice(tmp_path):
    early, late = stack_of(2)
    scipy.io.savemat(tmp_path / "two.mat", {"early": early, "late": {"RDM": squareform(late)}})
    with pytest.raises(ValueError, match="'early', 'late'"):
        nt.open_rdms(tmp_path / "two.mat")
    np.testing.assert_array_equal(nt.open_rdms(tmp_path / "two.mat", variable="early"), early)
    np.testing.assert_array_equal(nt.open_rdms(tmp_path / "two.mat", variable="late"), late)
