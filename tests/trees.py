"""Made-up datasets in the layouts of NSD, Algonauts 2023 and vim-1, with their known contents."""

import gzip
import struct
from dataclasses import dataclass, field

import h5py
import nibabel as nib
import numpy as np
import scipy.io
from PIL import Image

SESSIONS = dict(enumerate([40, 40, 32, 30, 40, 32, 40, 30], start=1))
B3 = "betas_fithrf_GLMdenoise_RR"
STREAMS = ["early", "midventral", "midlateral", "midparietal", "ventral", "lateral", "parietal"]
GRID = (5, 4, 3)
AFFINE = np.array([[1.8, 0, 0, -4], [0, 1.8, 0, -3], [0, 0, 1.8, -2], [0, 0, 0, 1]])


def mgh_header(n_vertices, n_frames):
    return struct.pack(">7ih", 1, n_vertices, 1, 1, n_frames, 3, 0, 0).ljust(284, b"\0")


def write_mgh(path, frames):
    """(frame, vertex) values: a 284-byte header, big-endian float32, and a footer."""
    frames = np.atleast_2d(frames)
    content = mgh_header(*frames.shape[::-1]) + frames.astype(">f4").tobytes() + bytes(20)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".mgz" else content)
    return path


def write_mat73(path, **arrays):
    """MATLAB's version 7.3: HDF5 behind a 512-byte preamble, with the axes reversed."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file[name] = array.T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@dataclass
class NsdTree:
    root: object
    ordering: np.ndarray  # as in the file: 1-based
    images: np.ndarray
    codes: dict = field(default_factory=dict)
    betas: dict = field(default_factory=dict)  # (subject, hemi): (session, trial, vertex)
    ncsnr: dict = field(default_factory=dict)

    def folder(self, subject, space="fsaverage", version=B3):
        return self.root / f"nsddata_betas/ppdata/subj{subject:02}/{space}/{version}"

    def shown(self, subject):
        """(session, trial) 0-based images."""
        return (self.images[subject - 1, self.ordering - 1] - 1).reshape(40, -1)


def write_nsd_design(root, n_trials, rng):
    n_slots = 40 * n_trials // 3
    n_shared = max(n_slots // 2 if n_trials < 750 else 1000, 1)
    ordering = rng.permutation(np.repeat(np.arange(1, n_slots + 1), 3))
    pool = rng.permutation(n_shared + 8 * (n_slots - n_shared)) + 1
    images = np.c_[np.tile(pool[:n_shared], (8, 1)), pool[n_shared:].reshape(8, -1)]
    folder = root / "nsddata/experiments/nsd"
    folder.mkdir(parents=True)
    tables = {"masterordering": ordering[None].astype("u2"), "subjectim": images.astype("i4")}
    scipy.io.savemat(folder / "nsd_expdesign.mat", {**tables, "sharedix": images[:1, :n_shared]})
    return NsdTree(root, ordering, images)


def write_nsd(
    root,
    subjects=(1,),
    *,
    n_vertices=50,
    n_trials=6,
    sessions=None,
    hemis=("lh", "rh"),
    version=B3,
    picture_size=8,
):
    """Betas share a signal across subjects, and have each session's own offset and scale."""
    rng = np.random.default_rng(0)
    tree = write_nsd_design(root, n_trials, rng)
    labels = root / "nsddata/freesurfer/fsaverage/label"
    for hemi in ("lh", "rh"):
        tree.codes[hemi] = rng.integers(8, size=n_vertices)
        write_mgh(labels / f"{hemi}.streams.mgz", tree.codes[hemi])
        write_mgh(labels / f"{hemi}.nsdgeneral.mgz", tree.codes[hemi] % 2)
    table = "".join(f"{code} {name}\t\n" for code, name in enumerate(["Unknown", *STREAMS]))
    (labels / "streams.mgz.ctab").write_text(table)

    features, tuning = rng.normal(size=(tree.images.max(), 4)), rng.normal(size=(4, n_vertices))
    for subject in subjects:
        shown = tree.shown(subject)[: sessions or SESSIONS[subject]]
        for hemi in hemis:
            betas = features[shown] @ tuning + rng.normal(size=(*shown.shape, n_vertices))
            betas = betas * rng.uniform(1, 3, (len(shown), 1, 1)) + rng.normal(
                size=(len(shown), 1, n_vertices)
            )
            tree.betas[subject, hemi] = betas.astype("f4")
            tree.ncsnr[subject, hemi] = rng.uniform(0.05, 1, n_vertices).astype("f4")
            folder = tree.folder(subject, version=version)
            write_mgh(folder / f"{hemi}.ncsnr.mgh", tree.ncsnr[subject, hemi])
            for session, values in enumerate(betas, start=1):
                write_mgh(folder / f"{hemi}.betas_session{session:02}.mgh", values)

    (root / "nsddata_stimuli/stimuli/nsd").mkdir(parents=True)
    with h5py.File(root / "nsddata_stimuli/stimuli/nsd/nsd_stimuli.hdf5", "w") as file:
        pictures = rng.integers(
            256, size=(len(features), picture_size, picture_size, 3), dtype="u1"
        )
        pictures[:, 0, 0, 0] = np.arange(len(pictures)) % 256
        file["imgBrick"] = pictures
    return tree


def add_nsd_volume(tree, kind):
    """Return subject 1's int16 betas as (session, trial, X, Y, Z), and the region codes."""
    rng = np.random.default_rng(1)
    betas = rng.integers(-3000, 3000, (*tree.shown(1).shape, *GRID), "i2")
    codes = rng.integers(-1, 8, GRID).astype("i2")
    folder, labels = (
        tree.folder(1, "func1pt8mm"),
        tree.root / "nsddata/ppdata/subj01/func1pt8mm/roi",
    )
    folder.mkdir(parents=True)
    labels.mkdir(parents=True)
    nib.Nifti1Image(codes, AFFINE).to_filename(labels / "streams.nii.gz")
    nib.Nifti1Image(
        np.minimum(codes, 7 * (np.arange(5) > 2)[:, None, None]).astype("i2"), AFFINE
    ).to_filename(labels / "rh.streams.nii.gz")
    nib.Nifti1Image(rng.random(GRID, "f4"), AFFINE).to_filename(folder / "ncsnr.nii.gz")
    for session, values in enumerate(betas, start=1):
        path = folder / f"betas_session{session:02}.{kind}"
        if kind == "hdf5":
            with h5py.File(path, "w") as file:
                file.create_dataset(
                    "betas", data=values.transpose(0, 3, 2, 1), chunks=(len(values), 1, 1, 1)
                )
        else:
            nib.Nifti1Image(np.moveaxis(values, 0, -1), AFFINE).to_filename(path)
    return betas, codes


def write_algonauts(root, subject, vertices, images, *, test_root=None):
    """Each value is 1000 times the nsdId, plus the vertex modulo 1000, negated on the right."""
    home = root / f"subj{subject:02}"
    (home / "roi_masks").mkdir(parents=True)
    for short, split in (("train", "training"), ("test", "test")):
        (home / f"{split}_split/{split}_images").mkdir(parents=True)
        for row, image in enumerate(images[short], start=1):
            name = f"{split}_split/{split}_images/{short}-{row:04}_nsd-{image:05}.png"
            Image.new("RGB", (4, 4), (image, 0, 0)).save(home / name)
        data = (test_root / home.name if test_root and short == "test" else home) / f"{split}_split"
        (data / f"{split}_fmri").mkdir(parents=True)
        for hemi, sign in (("lh", 1), ("rh", -1)):
            values = sign * (1000 * np.array(images[short])[:, None] + vertices % 1000)
            np.save(data / f"{split}_fmri/{hemi}_{split}_fmri.npy", values.astype("f4"))
    (data / "noise_ceiling").mkdir()
    for hemi in ("lh", "rh"):
        np.save(data / f"noise_ceiling/{hemi}_noise_ceiling.npy", np.full(len(vertices), 0.25))
        for atlas, codes in {
            "all-vertices": 1,
            "streams": vertices % 8,
            "floc-faces": vertices % 3,
        }.items():
            full = np.zeros(163842, int)
            full[vertices] = codes
            np.save(home / f"roi_masks/{hemi}.{atlas}_fsaverage_space.npy", full)
    np.save(home / "roi_masks/mapping_streams.npy", {0: "must never be unpickled"})


def write_vim1(folder, *, n_train=40, n_validation=8, n_voxels=160, size=128, extract=False):
    """CRCNS's files, or Neuromatch's extract. Return subject 1's (voxel, image) responses, region
    codes and (image, size, size) stimuli. Voxels 1 and 2 each have a missing value."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    responses = rng.normal(size=(2, n_voxels, n_train + n_validation))
    responses[:, 1, 0] = responses[:, 2, -1] = np.nan
    codes = np.arange(n_voxels) % 8
    stimuli = rng.uniform(-0.54, 0.46, (n_train + n_validation, size, size)).astype("f4")
    if extract:
        np.savez(
            folder / "kay_images.npz",
            stimuli=stimuli[:n_train],
            stimuli_test=stimuli[n_train:],
            responses=responses[0, :, :n_train].T,
            responses_test=responses[0, :, n_train:].T,
            roi=codes,
            roi_names=["Other", "V1", "V2", "V3", "V3A", "V3B", "V4", "LatOcc"],
        )
        return responses[0], codes, stimuli
    arrays = {}
    for subject, values in enumerate(responses, start=1):
        arrays[f"dataTrnS{subject}"], arrays[f"dataValS{subject}"] = np.hsplit(values, [n_train])
        arrays[f"roiS{subject}"] = codes[:, None].astype(float)
        arrays[f"voxIdxS{subject}"] = np.arange(1.0, n_voxels + 1)[:, None]
    write_mat73(folder / "EstimatedResponses.mat", **arrays)
    scipy.io.savemat(
        folder / "Stimuli.mat", {"stimTrn": stimuli[:n_train], "stimVal": stimuli[n_train:]}
    )
    return responses[0], codes, stimuli


def write_gifti(path, frames, nodes=None, **meta):
    arrays = [nib.gifti.GiftiDataArray(frame) for frame in frames]
    if nodes is not None:
        arrays.insert(0, nib.gifti.GiftiDataArray(np.array(nodes, "i4"), "NIFTI_INTENT_NODE_INDEX"))
    path.write_bytes(nib.GiftiImage(darrays=arrays, meta=nib.gifti.GiftiMetaData(meta)).to_bytes())
    return path


def write_nifti(path, values, affine=AFFINE):
    nib.save(nib.Nifti1Image(values, affine), path)
    return path


def write_cifti(path, frames, frame_axis=None, left=(0, 2, 3), right=(1, 4), n_voxels=2):
    """Vertices of meshes of five, then voxels of the thalamus."""
    axes = nib.cifti2.cifti2_axes
    places = axes.BrainModelAxis.from_surface(np.array(left), 5, "CortexLeft")
    places += axes.BrainModelAxis.from_surface(np.array(right), 5, "CortexRight")
    if n_voxels:
        mask = np.isin(np.arange(60), 7 * np.arange(n_voxels) + 3).reshape(GRID)
        places += axes.BrainModelAxis.from_mask(mask, "ThalamusLeft", AFFINE)
    frame_axis = frame_axis or axes.SeriesAxis(0, 2, len(frames))
    nib.Cifti2Image(np.array(frames, "f4"), (frame_axis, places)).to_filename(path)
    return path
