"""NSD's region labels, and users' own, on fsaverage or in the volume."""

import gzip
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from neurotopo.datasets.files.formats.images import grid_of
from neurotopo.datasets.files.formats.readers import read_scan
from neurotopo.datasets.files.formats.scan import Sheet
from neurotopo.datasets.files.parsing import reading
from neurotopo.datasets.files.region_names import Names, names_beside, parse_color_table
from neurotopo.datasets.files.regions import Places, name_codes, regions_at
from neurotopo.datasets.files.surfaces import fsaverage_resolution, hemisphere_in_name
from neurotopo.datasets.files.volumes import reoriented, require_same_grid
from neurotopo.datasets.roots import Root
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.grids import Grid
from neurotopo.schema.options import examples

Wanted = str | Sequence[str] | None
_LABEL_SUFFIXES = (".mgz", ".mgh", ".annot", ".label", ".gii", ".nii", ".nii.gz")


def read_small_image(root: Root, relative: str) -> Any:
    """A small MGH or NIfTI file, read whole."""
    content = root.read(relative)
    kind = nib.Nifti1Image if ".nii" in relative else nib.MGHImage
    with reading(root.url(relative)):
        return kind.from_bytes(gzip.decompress(content) if relative.endswith("z") else content)


def read_vertex_values(root: Root, relative: str) -> np.ndarray:
    image = read_small_image(root, relative)
    with reading(root.url(relative)):
        values = np.asarray(image.dataobj).reshape(np.prod(image.shape[:3]), -1, order="F")[:, 0]
    return values.astype(values.dtype.newbyteorder("="))


def is_file(atlas: object) -> bool:
    return isinstance(atlas, os.PathLike) or str(atlas).endswith(_LABEL_SUFFIXES)


def choose_atlas(
    atlas: PathLike | None, roi: Wanted, known: dict[str, list[str]]
) -> tuple[PathLike, Wanted, bool]:
    """The atlas, the regions to keep (None for all its regions), and whether to keep only those."""
    if roi is None:
        return atlas or "streams", None, False
    if is_file(roi) or (isinstance(roi, str) and roi in (*known, "HCP_MMP1", atlas)):
        if atlas not in (None, roi):
            raise ValueError(
                f"roi={roi!r} is a whole atlas, so atlas={atlas!r} cannot be used too."
            )
        return roi, None, True  # type: ignore[return-value]
    if atlas is None:
        asked = {str(name).casefold() for name in np.atleast_1d(roi)}
        having = [name for name, names in known.items() if asked <= set(map(str.casefold, names))]
        everywhere = {name.casefold() for names in known.values() for name in names}
        if unknown := sorted(asked - everywhere):
            raise ValueError(
                f"roi has the unknown name {examples(unknown)}. The streams are "
                f"{', '.join(known['streams'])}. For HCP_MMP1's or your own regions, give atlas=."
            )
        if "streams" not in having and len(having) != 1:
            raise ValueError(
                f"roi={roi!r} is in {examples(having) or 'no single atlas'}. Choose with atlas=."
            )
        atlas = having[0]
    return atlas, roi, True


def numbered(names: list[str] | None) -> dict[int, str] | None:
    return dict(enumerate(names, start=1)) if names else None


@dataclass(frozen=True)
class Atlas:
    """Each method returns every point's region, and all the names that the atlas has."""

    root: Root
    layout: dict[str, Any]
    subject: int
    name: PathLike

    def on_surface(self, hemi: str, n_vertices: int) -> tuple[np.ndarray, list[str]]:
        if is_file(self.name):
            path = self._own_file(hemi)
            names = self._own_names(path)
            sheets = {hemi: Sheet(slice(None), np.arange(n_vertices))}
            grid, surface = Grid(n_vertices={hemi: n_vertices}), fsaverage_resolution(n_vertices)
            regions = regions_at(
                Places("NSD", n_vertices, sheets, grid, surface), [path], None, names
            )
            return regions.of(), list(
                dict.fromkeys([*(names or {}).values(), *regions.names.tolist()])
            )
        common, native = (f"{folder}/{hemi}.{self.name}.mgz" for folder in self._label_folders())
        if self.root.exists(common):
            file, codes = common, read_vertex_values(self.root, common)
        elif self.root.exists(native):
            file = native
            codes = self._carried_to_fsaverage(read_vertex_values(self.root, native), hemi)
        else:
            raise FileNotFoundError(
                f"The atlas {self.name!r} needs {self.root.url(common)} or "
                f"{self.root.url(native)}, but both are missing."
            )
        if len(codes) != n_vertices:
            raise ValueError(f"{file} labels {len(codes):,} vertices, not {n_vertices:,}.")
        return self._named(codes, file)

    def in_volume(self, hemi: str | None, grid: Grid) -> tuple[np.ndarray, list[str], np.ndarray]:
        """Also return which voxels are cortex; NSD gives the others the code -1."""
        if is_file(self.name):
            path = self._own_file(hemi) if hemi else local_path(self.name)
            scan = read_scan(path)
            if scan.kind != "volume" or scan.values.n_frames != 1:
                raise ValueError(f"The atlas {path} must be one volume.")
            volume = scan.values.read().reshape(scan.grid.shape, order="F")
            codes = reoriented(volume, scan.grid, path, grid, "ncsnr.nii.gz").ravel()
            regions = name_codes(codes, self._own_names(path), path, scan.scale)
            return regions, np.unique(regions).tolist(), codes > -0.5
        folder = self.layout["volume_labels"].format(subject=self.subject)
        file = f"{folder}/{hemi}.{self.name}.nii.gz" if hemi else f"{folder}/{self.name}.nii.gz"
        image = read_small_image(self.root, file)
        require_same_grid(grid_of(image), self.root.url(file), grid, "ncsnr.nii.gz")
        codes = np.asarray(image.dataobj).ravel()
        return *self._named(codes, file), codes >= 0

    def _label_folders(self) -> list[str]:
        brains = ("fsaverage", f"subj{self.subject:02}")
        return [self.layout["surface_labels"].format(brain=brain) for brain in brains]

    def _named(self, codes: np.ndarray, file: str) -> tuple[np.ndarray, list[str]]:
        names: Names | None = numbered(self.layout["atlases"].get(self.name))
        for table in (f"{folder}/{self.name}.mgz.ctab" for folder in self._label_folders()):
            if self.root.exists(table):
                names = parse_color_table(self.root.read(table), self.root.url(table))
                break
        regions = name_codes(codes, names, self.root.url(file))
        known = [name for code, name in (names or {}).items() if code > 0]
        return regions, known or np.unique(regions).tolist()

    def _carried_to_fsaverage(self, codes: np.ndarray, hemi: str) -> np.ndarray:
        file = self.layout["native_vertices"].format(subject=self.subject, hemi=hemi)
        native = read_vertex_values(self.root, file).astype(np.int64)
        if native.min() < 1 or native.max() > len(codes):
            raise ValueError(
                f"{self.root.url(file)} should hold vertex numbers from 1 to {len(codes):,}, "
                f"but they run from {native.min():,} to {native.max():,}."
            )
        return codes[native - 1]

    def _own_file(self, hemi: str) -> Path:
        path = local_path(self.name)
        sibling = path.with_name(re.sub(r"(?<![a-z])[lr]h(?![a-z])", hemi, path.name))
        if hemisphere_in_name(sibling.name) != hemi:
            raise ValueError(f"The name of {path} must have 'lh' or 'rh' in it, as in rh.mine.mgz.")
        if not sibling.exists():
            raise FileNotFoundError(f"There is no {sibling}. For one hemisphere, give hemi=.")
        return sibling

    def _own_names(self, path: Path) -> Names | None:
        stem = re.sub(r"^[lr]h\.", "", path.name).split(".")[0]
        return names_beside(path) or numbered(self.layout["atlases"].get(stem))
