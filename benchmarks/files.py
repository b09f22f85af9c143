"""Each reader beside the library call beneath it, at a usual size and at ten times that.

    python benchmarks/files.py [images] [arrays] [regions] [tables] [glm]

The target is 1.5 times that call plus 50 ms. The made-up files lie in the page cache, and each time
is the best of three. Takes about ten minutes and 8 GB. Exits with status 1 if a target is missed.
"""

import csv
import tempfile
import warnings
from functools import partial
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import openpyxl
import pandas as pd
import scipy.io
from mapping import main, report, timed
from nilearn.glm.first_level import FirstLevelModel

import neurotopo as nt
from neurotopo.datasets.files.tables.events import read_events

SCALES, GRID, AFFINE = (1, 10), (64, 76, 64), np.diag([2.5, 2.5, 2.5, 1])
SCRATCH = tempfile.TemporaryDirectory()
FOLDER = Path(SCRATCH.name)
opened = partial(nt.open_responses, lazy=False, geometry=False)


def race(path, ours, theirs, note=""):
    seconds, bare = (min(timed(call, path)[0] for _ in range(3)) for call in (ours, theirs))
    report(
        f"{path.name}{note}, {path.stat().st_size / 1e6:.3g} MB: {seconds:.3f} s, "
        f"the bare call {bare:.3f} s ({seconds / bare:.2f}×)",
        seconds <= 1.5 * bare + 0.05,
    )


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def saved(image, name):
    image.to_filename(FOLDER / name)
    return FOLDER / name


def values_of(path):
    return np.asarray(nib.load(path, mmap=False).dataobj)


def ball():
    return (((np.indices(GRID).T - np.divide(GRID, 2)) ** 2).sum(axis=-1) < 28**2).T


def images():
    inside = ball()
    mask = saved(nib.Nifti1Image(inside.astype("u1"), AFFINE), "mask.nii.gz")
    axes = nib.cifti2.cifti2_axes
    places = axes.BrainModelAxis.from_mask(inside & (noise(*GRID) > 0.4), "ThalamusLeft", AFFINE)
    for name in ("CortexLeft", "CortexRight"):
        places += axes.BrainModelAxis.from_surface(np.arange(29_700), 32_492, name)
    for scale in SCALES:
        series = noise(60 * scale, *GRID[::-1]).T
        for name in ("bold.nii", "bold.nii.gz"):
            path = saved(nib.Nifti1Image(series, AFFINE), name)
            race(path, partial(opened, mask=mask), lambda p: values_of(p)[inside], " with a mask")
            race(path, opened, values_of)
        frames = noise(60 * scale, 163_842)
        for name in ("lh.betas.mgh", "lh.betas.mgz"):
            race(saved(nib.MGHImage(frames.T[:, None, None], AFFINE), name), opened, values_of)
        gifti = nib.GiftiImage(darrays=list(map(nib.gifti.GiftiDataArray, frames[:, :40_962])))
        race(saved(gifti, "lh.betas.func.gii"), opened, lambda p: nib.load(p).agg_data())
        header = axes.SeriesAxis(0, 1, 200 * scale), places
        cifti = nib.Cifti2Image(noise(len(places), 200 * scale).T, header)
        race(saved(cifti, "bold.dtseries.nii"), opened, values_of)


def in_hdf5(path, name):
    with h5py.File(path) as file:
        return file[name][()]


def arrays():
    plain = partial(opened, dims=("image", "voxel"))
    for scale in SCALES:
        matrix, betas = noise(750 * scale, 20_000), noise(*GRID, 60 * scale)
        np.save(path := FOLDER / "betas.npy", matrix)
        race(path, plain, np.load)
        np.savez(path := FOLDER / "betas.npz", betas=matrix)
        race(path, plain, lambda p: np.load(p)["betas"])
        scipy.io.savemat(path := FOLDER / "betas.mat", {"betas": matrix})
        race(path, plain, scipy.io.loadmat)
        design = {"stimorder": np.arange(60 * scale) % 20, "numtrialrun": [60] * scale}
        np.save(FOLDER / "DESIGNINFO.npy", design)
        np.save(path := FOLDER / "TYPED.npy", {"betasmd": betas})
        race(path, opened, partial(np.load, allow_pickle=True))
        with h5py.File(path := FOLDER / "TYPED.hdf5", "w") as file:
            file["betasmd"] = betas
        race(path, opened, partial(in_hdf5, name="betasmd"))


def regions():
    """Each with the opening of one frame of data."""
    for count in (16_000, 160_000):
        data = saved(nib.MGHImage(noise(count, 1, 1), AFFINE), "lh.map.mgh")
        codes, colors = np.arange(count) % 200, np.c_[np.arange(200) + 1, np.zeros((200, 3), int)]
        nib.freesurfer.write_annot(
            path := FOLDER / "lh.a.annot", codes, colors, list(map(str, range(200)))
        )
        race(path, lambda p, data=data: opened(data, atlas=p), nib.freesurfer.read_annot)
        rows = "".join(f"{vertex} 1.0 2.0 3.0 0.0\n" for vertex in range(0, count, 4))
        (path := FOLDER / "lh.a.label").write_text(f"#!ascii label\n{count // 4}\n{rows}")
        race(path, lambda p, data=data: opened(data, atlas=p), nib.freesurfer.read_label)


def with_csv(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def with_openpyxl(path):
    return list(openpyxl.load_workbook(path, read_only=True).active.values)


def tables():
    for scale in SCALES:
        numbers = np.arange(73_000 * scale)
        table = pd.DataFrame({"image": [f"pictures/{k:07}.png" for k in numbers]})
        table["label"] = np.array(["natural", "man-made", "face"])[numbers % 3]
        table.to_csv(path := FOLDER / "files.csv", index=False)
        race(path, nt.read_labels, with_csv)
        table.assign(image=numbers).to_csv(path := FOLDER / "numbers.csv", index=False)
        race(path, nt.read_labels, with_csv)
        table[: 7_300 * scale].to_excel(path := FOLDER / "labels.xlsx", index=False)
        race(path, nt.read_labels, with_openpyxl)
        events = table[: 100 * scale].assign(onset=lambda rows: rows.index * 4.0, duration=3)
        events.to_csv(path := FOLDER / "events.tsv", sep="\t", index=False)
        race(path, partial(read_events, column="image"), partial(pd.read_csv, sep="\t"))
    book = openpyxl.Workbook()
    book.active.append(["image", "label"])
    book.active.append(["a", "b"])
    book.active["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(path := FOLDER / "far.xlsx")
    race(path, nt.read_labels, lambda p: list(_unpadded(p)))
    (path := FOLDER / "long.csv").write_text("id,label\n" + "1,a\n" * 45_000_000)
    seconds, _ = timed(np.testing.assert_raises, ValueError, nt.read_labels, path)
    report(f"45 million rows are refused in {seconds:.2f} s (target 1 s)", seconds <= 1)


def _unpadded(path):
    page = openpyxl.load_workbook(path, read_only=True).active
    page.reset_dimensions()
    return page.values


def glm():
    mask = saved(nib.Nifti1Image(ball().astype("u1"), AFFINE), "mask.nii.gz")
    for n_trials in (6, 60):
        bold = saved(
            nib.Nifti1Image(100 + noise(5 * n_trials + 10, *GRID[::-1]).T, AFFINE), "bold.nii"
        )
        names = [f"t{k}" for k in range(n_trials)]
        events = pd.DataFrame(
            {"onset": 10.0 * np.arange(n_trials), "duration": 3, "trial_type": names}
        )
        events.to_csv(table := FOLDER / "events.tsv", sep="\t", index=False)

        def with_nilearn(path, table=table, names=names):
            with warnings.catch_warnings(action="ignore"):
                model = FirstLevelModel(t_r=2, mask_img=mask).fit(path, table)
                return [model.compute_contrast(name, output_type="effect_size") for name in names]

        ours = partial(nt.estimate_responses, events=table, t_r=2, mask=mask, progress=False)
        race(bold, ours, with_nilearn, f" to {n_trials} trials")


if __name__ == "__main__":
    main(__doc__, images, arrays, regions, tables, glm)
