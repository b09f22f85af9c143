"""Region names from label files: integer codes, and a table of their names."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import nibabel as nib
import numpy as np

from neurotopo.datasets.files.parsing import reading
from neurotopo.datasets.files.surfaces import read_surface
from neurotopo.schema.options import examples

Names = Mapping[int, str]
_NO_REGION = ("unknown", "???", "none", "medial_wall", "medialwall")


def name_codes(codes: np.ndarray, names: Names | None, file: object) -> np.ndarray:
    """Codes of 0 or less are no region. Without `names`, a region is named by its number."""
    codes = np.nan_to_num(codes)
    if np.abs(codes - codes.round()).max(initial=0) > 1e-3:
        raise ValueError(f"{file} must hold whole-number region codes, but holds fractions.")
    distinct, index = np.unique(codes.round().astype(np.int64), return_inverse=True)
    names = {code: str(code) for code in distinct} if names is None else names
    if unnamed := [code for code in distinct if code > 0 and code not in names]:
        raise ValueError(f"{file} has codes without a name: {examples(unnamed)}. Name them all.")
    return np.array([names[code] if code > 0 else "" for code in distinct], str)[index]


def parse_color_table(content: bytes, file: object) -> dict[int, str]:
    """FreeSurfer's .ctab: each line starts with a code and a name."""
    with reading(file):
        lines = content.decode("utf-8-sig").splitlines()
    names = {}
    for number, line in enumerate(lines, start=1):
        if fields := line.partition("#")[0].split():
            if len(fields) < 2 or not fields[0].lstrip("-").isdigit() or int(fields[0]) in names:
                raise ValueError(f"Line {number} of {file} must be a new code and a name: {line!r}")
            names[int(fields[0])] = fields[1]
    return names


def names_beside(path: Path) -> dict[int, str] | None:
    """The names in `<file>.ctab`, which the hemispheres may share."""
    for name in (path.name, re.sub(r"^[lr]h\.", "", path.name)):
        if (table := path.with_name(f"{name}.ctab")).exists():
            return parse_color_table(table.read_bytes(), table)
    return None


def read_surface_regions(path: Path, n_vertices: int, names: Names | None) -> np.ndarray:
    """Each vertex's region, from an .mgz, .mgh, .annot or .label.gii file."""
    if path.suffix == ".annot":
        with reading(path):
            rows, _, table = nib.freesurfer.read_annot(path)
        regions = _from_table(rows, dict(enumerate(name.decode() for name in table)))
    else:
        codes = read_surface(path)[0]
        if codes.shape[1] != 1:
            raise ValueError(f"{path} must hold one code a vertex, but has {codes.shape[1]}.")
        labels = (
            nib.GiftiImage.from_filename(path).labeltable.labels if ".gii" in path.suffixes else []
        )
        if labels and names is None:
            regions = _from_table(codes[:, 0], {each.key: each.label or "" for each in labels})
        else:
            regions = name_codes(codes[:, 0], names or names_beside(path), path)
    if len(regions) != n_vertices:
        raise ValueError(
            f"{path} labels {len(regions):,} vertices, but the data have {n_vertices:,}. "
            "From fsaverage5 up, a coarser atlas is the first vertices of a finer one."
        )
    return regions


def in_regions(
    regions: np.ndarray, wanted: str | Sequence[str], known: Sequence[str]
) -> np.ndarray:
    """Which points lie in the wanted regions, whose names are checked against `known`."""
    spelling = {name.casefold(): name for name in known if name}
    asked = [str(name) for name in np.atleast_1d(wanted)]
    if unknown := [name for name in asked if name.casefold() not in spelling]:
        raise ValueError(
            f"roi must be among {examples(spelling.values(), 30)}, but got {examples(unknown)}."
        )
    return np.isin(regions, [n if n in known else spelling[n.casefold()] for n in asked])


def _from_table(codes: np.ndarray, table: Names) -> np.ndarray:
    names = {code: name for code, name in table.items() if name.lower() not in _NO_REGION}
    return np.array([names.get(code, "") for code in codes.astype(int).tolist()], str)
