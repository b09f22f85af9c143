"""Simulated inputs for everything.py, each made when it is first needed."""

import itertools
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import xarray as xr
from known_maps import as_degrees, disc, random_waves, tiled

import neurotopo as nt

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import trees

STREAMS = np.array(["ventral", "lateral", "parietal"])


@dataclass
class Inputs:
    folder: Path
    n_points: int
    n_images: int
    n_rdm_images: int
    n_tiles: int
    n_pictures: int

    @cached_property
    def rng(self):
        return np.random.default_rng(self.n_points)

    def new(self, suffix=""):
        return self.folder / f"{self.rng.integers(2**62)}{suffix}"

    def responses(self, dim, **coords):
        """Points on a square of 70 mm, tuned to causes that vary smoothly over it."""
        x, y = self.rng.uniform(0, 70, (2, self.n_points))
        causes = np.random.default_rng(0).standard_normal((24, self.n_images), "f4")
        waves = np.random.default_rng(1).normal(0, 0.12, (2, 24))
        values = np.cos(np.column_stack([x, y]) @ waves + np.arange(24)).astype("f4") @ causes
        values += 4 * self.rng.standard_normal(values.shape, "f4")
        on_points = {"x": x, "y": y, "roi": STREAMS[(y * 3 / 70).astype(int)]} | coords
        coords = {name: (dim, own) for name, own in on_points.items()}
        coords |= {"image": np.arange(self.n_images), "serial": False, "simulated": True}
        return xr.DataArray(values, coords | {dim: np.arange(len(x))}, (dim, "image"), "responses")

    @cached_property
    def brains(self):
        ceiling = np.full(self.n_points, 0.5)
        return {k: self.responses("voxel", ncsnr=ceiling).assign_coords(n_repeats=3) for k in "abc"}

    @cached_property
    def networks(self):
        return {name: self.responses("unit") for name in ("first", "second")}

    brain = property(lambda self: self.brains["a"])
    units = property(lambda self: self.networks["first"])
    sides = property(lambda self: (self.brain, self.units))
    group = cached_property(lambda self: nt.stack_subjects(self.brains))
    cut = property(lambda self: self.n_images * 4 // 5)
    fitted = property(lambda self: [side[:, : self.cut] for side in self.sides])
    tested = property(lambda self: [side[:, self.cut :] for side in self.sides])
    mapping = cached_property(lambda self: nt.assign(*self.fitted))
    scores = cached_property(lambda self: nt.score(self.mapping, *self.tested))
    competition = cached_property(lambda self: nt.compete(self.networks, self.brain))
    cost = cached_property(lambda self: 1 - nt.correlate(*self.sides).values)
    quantity = property(lambda self: self.brain[0].reset_coords(drop=True))
    comparison = cached_property(
        lambda self: nt.compare_networks(self.networks, self.group, method="rsa")
    )

    @cached_property
    def trials(self):
        shown = np.tile(np.arange(self.n_images), 3)
        values = np.hstack([brain.values for brain in self.brains.values()])
        coords = {"stimulus": ("image", shown), "run": ("image", np.arange(len(shown)) // 60)}
        return xr.DataArray(values, coords, ("voxel", "image"))

    @cached_property
    def table(self):
        """By subject and region."""
        values = self.rng.uniform(0.2, 0.4, (8 + self.n_points // 400, 3))
        coords = {"subject": np.arange(len(values)), "roi": STREAMS}
        return xr.DataArray(values, coords, name="r")

    def table_by(self, dim, labels):
        return nt.stack_results({label: self.table for label in labels}, dim)

    @cached_property
    def replicates(self):
        values = self.rng.uniform(size=(self.n_images, *self.table.shape))
        return xr.DataArray(values, self.table.coords, ("replicate", *self.table.dims))

    @cached_property
    def patterns(self):
        values = self.rng.standard_normal((3 * self.n_images, self.n_rdm_images), "f4")
        coords = {"roi": ("voxel", np.resize(STREAMS, len(values))), "serial": False}
        coords |= {"image": np.arange(self.n_rdm_images)}
        return xr.DataArray(values, coords, ("voxel", "image"))

    rdms = cached_property(lambda self: nt.rdm(self.patterns, by="roi"))
    labels = property(lambda self: (self.patterns.image % 3 == 0).astype(str))
    contrast = cached_property(
        lambda self: nt.category_contrast(self.rdms, self.labels, distributions=True)
    )

    @cached_property
    def layer(self):
        """A convolutional layer with columns and a patch, which sees 64 labelled pictures."""
        x, y, tiles = tiled(self.rng, self.n_tiles, 96, 70)
        orientation, category = np.arange(64) % 8 * 22.5, np.arange(64) // 16
        preferred = as_degrees(random_waves(self.rng, x, y, 12, n_waves=30))
        values = 2 + np.cos(np.radians(2 * (preferred[:, None] - orientation)))
        values += 3 * np.outer(disc(x, y, (30, 30), 12), category == 0)
        coords = tiles | {"x": ("unit", x), "y": ("unit", y)}
        coords |= {"channel": ("unit", np.arange(len(x)) % 96)}
        coords |= {"orientation": ("image", orientation), "category": ("image", category)}
        values += self.rng.normal(0, 0.5, values.shape)
        return xr.DataArray(values.astype("f4"), coords, ("unit", "image"))

    preference = cached_property(lambda self: nt.orientation_tuning(self.layer).preference)
    t = cached_property(lambda self: nt.selectivity(self.layer))

    @cached_property
    def bold(self):
        side = round((4 * self.n_points) ** (1 / 3))
        values = self.rng.normal(100, 1, (side, side, side, 200)).astype("f4")
        nib.Nifti1Image(values, np.diag([2.0, 2, 2, 1])).to_filename(path := self.new(".nii"))
        return path

    volume = cached_property(lambda self: nt.open_responses(self.bold)[:, 0])

    @cached_property
    def events(self):
        table = pd.DataFrame({"onset": np.arange(30) * 12.0, "duration": 2, "trial_type": "a"})
        table.to_csv(path := self.new(".tsv"), sep="\t", index=False)
        return path

    @cached_property
    def surface_files(self):
        paths = [self.new(f".{hemi}.mgh") for hemi in ("rh", "lh")]
        for path, side in zip(paths, self.sides, strict=True):
            values = np.zeros((10_242, self.n_images), "f4")
            values[: self.n_points] = side.values[:10_242]
            trees.write_mgh(path, values.T)
        return paths

    on_cortex = cached_property(lambda self: nt.open_responses(self.surface_files[0])[:, 0])

    @cached_property
    def label_file(self):
        count = 10 * self.n_points
        table = pd.DataFrame({"image": range(count), "label": np.resize(STREAMS, count)})
        table.to_csv(path := self.new(".csv"), index=False)
        return path

    @cached_property
    def rdm_file(self):
        np.save(path := self.new(".npy"), self.rdms[0].values)
        return path

    @cached_property
    def stores(self):
        paths = {name: self.new(".zarr") for name in self.brains}
        for name, path in paths.items():
            nt.save(self.brains[name], path)
        return paths

    @cached_property
    def study(self):
        stores = ", ".join(f"{k}: {p.name}" for k, p in itertools.islice(self.stores.items(), 2))
        (path := self.new(".yaml")).write_text(
            f"data: {{kind: stores, stores: {{{stores}}}}}\n"
            "analyses: {brain_to_brain: {algorithms: assign, null_replicates: 0}}"
        )
        return path

    @cached_property
    def pictures(self):
        from training import write_photographs

        return write_photographs(self.new(), self.n_pictures, (333, 250))

    @cached_property
    def nsd(self):
        trees.write_nsd(root := self.new(), n_trials=6 * (1 + self.n_images // 100))
        return root

    @cached_property
    def vim1(self):
        (root := self.new()).mkdir()
        trees.write_vim1(root, n_train=self.n_images, n_voxels=self.n_points)
        return root

    @cached_property
    def algonauts(self):
        images = {"train": np.arange(self.n_images), "test": [self.n_images]}
        trees.write_algonauts(root := self.new(), 1, np.arange(self.n_points), images)
        return root
