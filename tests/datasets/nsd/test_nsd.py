import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.stats
import xarray as xr
from trees import (
    AFFINE,
    GRID,
    STREAMS,
    add_nsd_volume,
    mgh_header,
    write_mgh,
    write_nsd,
    write_nsd_design,
)

import neurotopo as nt


@pytest.fixture
def tree(tmp_path):
    return write_nsd(tmp_path / "nsd")


@pytest.fixture(scope="module")
def eight(tmp_path_factory):
    return write_nsd(tmp_path_factory.mktemp("nsd"), range(1, 9), n_vertices=20)


def naive(betas, shown):
    """(vertex, image) by SciPy and pandas, from (session, trial, vertex)."""
    scores = scipy.stats.zscore(betas.astype(float), axis=1).reshape(shown.size, -1)
    return pd.DataFrame(scores).groupby(shown.ravel()).mean().T


def test_defaults(tree, never_compute, monkeypatch):
    monkeypatch.setenv("NSD_ROOT", str(tree.root))
    before = sorted(tree.root.rglob("*"))
    with never_compute():
        brain = nt.open_nsd(subject=1)
    expected = naive(np.dstack([tree.betas[1, "lh"], tree.betas[1, "rh"]]), tree.shown(1))
    assert brain.dims == ("voxel", "image")
    assert brain.dtype == np.dtype("=f4")
    np.testing.assert_array_equal(brain.image, expected.columns)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(brain)), expected, atol=1e-6)
    right = brain[brain.hemi == "rh"]
    np.testing.assert_array_equal(right.voxel, right.vertex + 50)
    np.testing.assert_array_equal(right.ncsnr, tree.ncsnr[1, "rh"])
    assert right.roi.values.tolist() == [["", *STREAMS][code] for code in tree.codes["rh"]]
    assert (brain.n_repeats == 3).all()
    assert set(brain.image[brain.shared].values) == set(tree.images[0, :40] - 1)
    assert sorted(tree.root.rglob("*")) == before


def test_real_sizes(tmp_path, real_data, monkeypatch):
    """Sparse files: 163,842 vertices by 750 trials, with data in the last three vertices."""
    rng = np.random.default_rng(0)
    tree = write_nsd_design(tmp_path, 750, rng)
    codes = np.r_[np.zeros(163_839), 5, 6, 7]
    write_mgh(tmp_path / "nsddata/freesurfer/fsaverage/label/rh.streams.mgz", codes)
    write_mgh(tree.folder(1) / "rh.ncsnr.mgh", codes / 10)
    betas = rng.normal(size=(2, 750, 3)).astype("f4")
    for session, values in enumerate(betas, start=1):
        with (tree.folder(1) / f"rh.betas_session0{session}.mgh").open("wb") as file:
            file.write(mgh_header(163_842, 750))
            for trial, row in enumerate(values):
                file.seek(284 + 655_368 * trial + 4 * 163_839)
                file.write(row.astype(">f4").tobytes())
    brain = nt.open_nsd(1, root=tmp_path, hemi="rh", roi="streams", sessions=[1, 2])
    assert brain.voxel.values.tolist() == [327_681, 327_682, 327_683]
    assert brain.roi.values.tolist() == ["ventral", "lateral", "parietal"]
    np.testing.assert_allclose(brain, naive(betas, tree.shown(1)[:2]), atol=1e-6)

    assert "x" not in brain.coords
    monkeypatch.setenv("NEUROTOPO_FSAVERAGE", str(real_data / "fsaverage"))
    np.testing.assert_array_equal(
        nt.with_geometry(brain).x, nt.fsaverage_geometry("fsaverage").x[-3:]
    )
    assert "source_sphere_x" in nt.assign_smooth(brain, brain, max_iter=1).coords


def test_image_numbers_count_from_one_in_the_files_only(tree):
    design = tree.root / "nsddata/experiments/nsd/nsd_expdesign.mat"
    tables = {"masterordering": [[1, 2] * 120], "subjectim": [[1, 5]] * 8, "sharedix": [[5]]}
    scipy.io.savemat(design, tables)
    with h5py.File(tree.root / "nsddata_stimuli/stimuli/nsd/nsd_stimuli.hdf5", "w") as file:
        file["imgBrick"] = np.broadcast_to(
            np.arange(5, dtype="u1")[:, None, None, None], (5, 2, 2, 3)
        )
    brain = nt.open_nsd(1, root=tree.root)
    assert (brain.image.values.tolist(), brain.shared.values.tolist()) == ([0, 4], [False, True])
    pictures = nt.open_stimuli("nsd", root=tree.root, images=brain.image[::-1])
    assert pictures.max(["height", "width", "rgb"]).values.tolist() == [4, 0]
    with pytest.raises(ValueError, match="from 0 to 4, but got 5"):
        nt.open_stimuli("nsd", root=tree.root, images=[5])
    scipy.io.savemat(design, {**tables, "subjectim": [[0, 4]] * 8})
    with pytest.raises(ValueError, match="lowest number is 0"):
        nt.open_nsd(1, root=tree.root)


def test_complete_and_older_copies_open_but_other_gaps_do_not(tree):
    def remove(*names):
        for name in names:
            (tree.folder(1) / f"{name[:2]}.betas_session{name[2:]}.mgh").unlink()

    remove("lh38", "lh39", "lh40", "rh39", "rh40")
    with pytest.raises(
        FileNotFoundError, match=r"lh\.betas_session38\.mgh is missing \(and 4 more"
    ):
        nt.open_nsd(1, root=tree.root)
    remove("rh38")
    assert nt.open_nsd(1, root=tree.root).n_repeats.sum() == 37 * 6
    remove("rh02")
    with pytest.raises(FileNotFoundError, match=r"rh\.betas_session02\.mgh is missing.*sessions="):
        nt.open_nsd(1, root=tree.root)
    subset = nt.open_nsd(1, root=tree.root, hemi="rh", sessions=[3, 1])
    shown = tree.shown(1)[[0, 2]]
    np.testing.assert_array_equal(subset.n_repeats, np.unique(shown, return_counts=True)[1])
    np.testing.assert_allclose(subset, naive(tree.betas[1, "rh"][[0, 2]], shown), atol=1e-6)


@pytest.mark.parametrize("gap", [0.0, np.nan])
def test_a_session_without_data_is_missing_not_zero(tree, gap):
    betas = tree.betas[1, "lh"]
    betas[4, :, 7] = gap
    write_mgh(tree.folder(1) / "lh.betas_session05.mgh", betas[4])
    betas[4, :, 7] = np.nan
    with pytest.warns(UserWarning, match="^1 vertex-sessions"):
        np.testing.assert_allclose(
            nt.open_nsd(1, root=tree.root, hemi="lh"), naive(betas, tree.shown(1)), atol=1e-6
        )
    with pytest.warns(UserWarning, match="have no data"):
        alone = nt.open_nsd(1, root=tree.root, hemi="lh", sessions=[5]).compute()
    assert alone.isnull().all("image").values.tolist() == [v == 7 for v in range(50)]
    assert "1 lack data in some session" in nt.ingest_nsd(1, root=tree.root, hemi="lh")


def test_single_trials_are_zscored_before_selection(tree):
    trials = nt.open_nsd(
        1, root=tree.root, hemi="lh", trials=True, sessions=range(1, 21), min_repeats=2
    )
    averaged = nt.open_nsd(1, root=tree.root, hemi="lh", sessions=range(1, 21), min_repeats=2)
    xr.testing.assert_allclose(
        nt.average_repeats(trials).drop_vars("session", errors="ignore"), averaged, atol=1e-6
    )
    full = nt.open_nsd(1, root=tree.root, hemi="lh", sessions=range(1, 21))
    xr.testing.assert_equal(averaged, full[:, full.n_repeats >= 2])
    raw = nt.open_nsd(1, root=tree.root, hemi="lh", trials=True, zscore=False)
    np.testing.assert_array_equal(raw.T, tree.betas[1, "lh"].reshape(240, 50))
    assert raw.image[0] == f"{tree.shown(1)[0, 0]}#1"


def test_regions_and_ceiling_threshold(tree):
    brain = nt.open_nsd(1, root=tree.root)
    streams = nt.open_nsd(1, root=tree.root, roi=["Ventral", "parietal"], min_ceiling=0.4)
    keep = brain.roi.isin(["ventral", "parietal"]) & (
        brain.ncsnr**2 / (brain.ncsnr**2 + 1 / 3) >= 0.4
    )
    xr.testing.assert_equal(streams, brain[keep])
    general = nt.open_nsd(1, root=tree.root, hemi="lh", roi="nsdgeneral")
    np.testing.assert_array_equal(general.vertex, np.flatnonzero(tree.codes["lh"] % 2))


def test_a_native_atlas_is_carried_to_fsaverage(tree):
    native = np.arange(70) % 6
    write_mgh(tree.root / "nsddata/freesurfer/subj01/label/rh.floc-faces.mgz", native)
    write_mgh(
        tree.root / "nsddata/ppdata/subj01/transforms/rh.white-to-fsaverage.mgz", 70 - np.arange(50)
    )
    faces = nt.open_nsd(1, root=tree.root, hemi="rh", roi="FFA-1")
    np.testing.assert_array_equal(faces.vertex, np.flatnonzero(native[::-1][:50] == 2))


def test_a_users_label_file(tree, tmp_path):
    trimmed = write_mgh(tmp_path / "rh.ministreams.mgz", np.r_[5, 5, 6, np.zeros(47)])
    brain = nt.open_nsd(1, root=tree.root, hemi="rh", atlas=trimmed, roi=["ventral", "lateral"])
    assert brain.roi.values.tolist() == ["ventral", "ventral", "lateral"]
    with pytest.raises(FileNotFoundError, match=r"lh\.ministreams\.mgz.*give hemi="):
        nt.open_nsd(1, root=tree.root, atlas=trimmed)
    mine = write_mgh(tmp_path / "rh.mine.mgz", np.r_[-1, 0, 1, 1, np.zeros(46)])
    (tmp_path / "mine.mgz.ctab").write_text("0 Unknown 0 0 0 0\n1\tpatch 9 9 9 0\n")
    patch = nt.open_nsd(1, root=tree.root, hemi="rh", roi=mine)
    assert (patch.vertex.values.tolist(), set(patch.roi.values)) == ([2, 3], {"patch"})


def test_other_beta_versions(tmp_path):
    tree = write_nsd(tmp_path, version="betas_assumehrf")
    brain = nt.open_nsd(1, root=tmp_path, hemi="lh", betas="b1")
    np.testing.assert_allclose(brain, naive(tree.betas[1, "lh"], tree.shown(1)), atol=1e-6)
    with pytest.raises(FileNotFoundError, match="GLMdenoise_RR is missing"):
        nt.open_nsd(1, root=tmp_path)


@pytest.mark.parametrize("kind", ["nii.gz", "hdf5"])
def test_the_volume(tree, kind):
    betas, codes = add_nsd_volume(tree, kind)
    options = {"root": tree.root, "space": "func1pt8mm"}
    cortex = nt.open_nsd(1, **options)
    np.testing.assert_allclose(cortex, naive(betas[:, :, codes >= 0], tree.shown(1)), atol=1e-6)
    ijk = np.array(np.unravel_index(cortex.voxel, GRID))
    np.testing.assert_allclose(
        [cortex.x, cortex.y, cortex.z], 1.8 * ijk + AFFINE[:3, 3:], atol=1e-5
    )
    assert len(nt.open_nsd(1, roi="streams", **options)) == (codes > 0).sum()
    assert len(nt.open_nsd(1, roi="streams", hemi="rh", **options)) == (codes[3:] > 0).sum()
    raw = nt.open_nsd(1, trials=True, zscore=False, **options)
    np.testing.assert_allclose(raw.T, betas[:, :, codes >= 0].reshape(240, -1) / 300, rtol=1e-6)
    nt.ingest_nsd(1, **options)
    xr.testing.assert_identical(nt.open_nsd(1, **options), cortex)


def test_all_subjects_meet_on_the_images_all_saw_three_times(eight, never_compute):
    with never_compute():
        group = nt.open_nsd(range(1, 9), root=eight.root, min_repeats=3)
    slots, counts = np.unique(eight.ordering[: 30 * 6], return_counts=True)
    expected = np.sort(eight.images[0, slots[(counts == 3) & (slots <= 40)] - 1] - 1)
    assert group.dims == ("voxel", "image", "subject")
    np.testing.assert_array_equal(group.image, expected)
    xr.testing.assert_equal(
        group.sel(subject=6), nt.open_nsd(6, root=eight.root).sel(image=expected)
    )


def test_subjects_keep_their_own_vertices_and_repeats(eight):
    group = nt.open_nsd([1, 4], root=eight.root, min_ceiling=0.5)
    for subject in (1, 4):
        own = nt.open_nsd(subject, root=eight.root, min_ceiling=0.5).sel(image=group.image.values)
        xr.testing.assert_equal(group.sel(subject=subject).dropna("voxel").drop_vars("absent"), own)
    assert nt.open_nsd([4], root=eight.root).sizes["subject"] == 1


def test_damaged_files_are_named_on_opening(tree):
    path = tree.folder(1) / "lh.betas_session09.mgh"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"session09\.mgh is truncated"):
        nt.open_nsd(1, root=tree.root)
    write_mgh(path, np.ones((5, 50)))
    with pytest.raises(ValueError, match=r"should have shape \(50, 6\), but has \(50, 5\)"):
        nt.open_nsd(1, root=tree.root)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subject": 0}, "subject must be a number from 1 to 8"),
        ({"subject": "subj01"}, "subject must be"),
        ({"hemi": "right"}, "hemi must be"),
        ({"roi": "dorsal"}, "The streams are early"),
        ({"roi": "V1v"}, "'Kastner2015', 'prf-visualrois'"),
        ({"roi": "V1v", "atlas": "streams"}, "roi must be among"),
        ({"sessions": range(5)}, "from 1 to 40"),
        ({"sessions": 5}, "must list"),
        ({"min_repeats": 4}, "No image was shown 4 times"),
        ({"min_ceiling": 10}, "0.1 for 10%"),
        ({"betas": "b4"}, "betas must be"),
        ({"space": "MNI"}, "space must be"),
    ],
)
def test_bad_options(eight, options, message):
    with pytest.raises(ValueError, match=message):
        nt.open_nsd(**{"subject": 1, "root": eight.root, **options})


def test_the_root_may_come_from_the_users_catalog(tree, tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"(?s)NSD_ROOT.*Data Access Agreement"):
        nt.open_nsd(1)
    catalog = tmp_path / "catalog.yaml"
    monkeypatch.setenv("NEUROTOPO_CATALOG", str(catalog))
    catalog.write_text("nsd: nsd\n")
    assert nt.open_nsd(1).shape == (100, 80)
    catalog.write_text("nsd:\n  pth: nsd\n")
    with pytest.raises(ValueError, match=r"nsd\.pth.*The keys are"):
        nt.open_nsd(1)
