"""Atlases and masks: which region each point of a file lies in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from neurotopo.datasets.files.formats.arrays import ARRAY_SUFFIXES
from neurotopo.datasets.files.formats.readers import read_scan
from neurotopo.datasets.files.formats.scan import VOLUME, Scan, Sheet
from neurotopo.datasets.files.formats.stored import Stored
from neurotopo.datasets.files.region_names import GivenNames, Names, given_names, names_beside
from neurotopo.datasets.files.surfaces import (
    fsaverage_resolution,
    hemisphere_of,
    listed_vertices,
    other_mesh,
)
from neurotopo.datasets.files.volumes import reoriented
from neurotopo.fsaverage import AMBIGUOUSLY_ORDERED, HEMISPHERES, N_VERTICES
from neurotopo.schema.grids import Grid
from neurotopo.schema.options import examples

_ROUNDING, _NEARLY_WHOLE = 1e-3, 0.05
_LEAST_SCALE = 50
_NEAREST = "If it was resampled, do that again with interpolation='nearest'."


@dataclass(frozen=True)
class Places:
    """Where the points of some data lie."""

    name: str
    count: int
    sheets: dict[str, Sheet]
    grid: Grid
    surface: str | None = None
    mesh: str = ""  # a sign that they are not on fsaverage


class Regions(NamedTuple):
    codes: np.ndarray  # (point,)
    names: np.ndarray  # "" first

    def of(self, points: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.names[self.codes[points]]


class _Piece(NamedTuple):
    scan: Scan
    points: np.ndarray | slice
    values: np.ndarray  # NaN where it says nothing


def regions_at(
    places: Places, paths: list[Path], names: GivenNames | None, fallback: Names | None = None
) -> Regions:
    """`names` outranks a file's own table, and that `fallback`."""
    pieces = _pieces(places, paths, "atlas")
    coded = [_distinct_codes(each.values, each.scan.scale, each.scan.path) for each in pieces]
    given = None
    if names is not None:
        if len(listed := [each.scan.name for each in pieces if _is_one_region(each.scan)]) > 1:
            raise ValueError(f"names= does not apply to {examples(listed)}; rename the files.")
        used = np.unique(np.concatenate([codes for _, codes in coded]))
        given = given_names(names, used[used > 0].tolist())
    index, numbers = np.zeros(places.count, np.int32), {"": 0}
    for (scan, points, _), (at, codes) in zip(pieces, coded, strict=True):
        has_table = given is None and scan.table is not None
        table: Names | None = scan.table if has_table else given
        table = (names_beside(scan.path) or fallback) if table is None else table
        own = _named(codes, table, scan.path, names_zero=has_table)
        new = np.array([numbers.setdefault(name, len(numbers)) for name in own], np.int32)[at]
        earlier = index[points]
        if len(pieces) > 1 and (clash := (earlier > 0) & (new > 0) & (earlier != new)).any():
            raise ValueError(
                f"{scan.name} overlaps {list(numbers)[earlier[clash][0]]!r} in {clash.sum():,} "
                "points, but a point has one region. Give them one at a time, or as mask=."
            )
        index[points] = np.maximum(earlier, new)
    return Regions(index, np.array(list(numbers)))


def mask_at(places: Places, paths: list[Path]) -> np.ndarray:
    is_kept = np.zeros(places.count, bool)
    for scan, points, values in _pieces(places, paths, "mask"):
        distinct = pd.unique(values)
        distinct = distinct[np.isfinite(distinct)]
        positive, least = distinct[distinct > 0], 0.0
        if positive.max(initial=0) > 0.5 and _are_whole(distinct, scan.scale):
            least, fades = 0.5, scan.kind == "volume" and _has_a_ramp(scan)
        else:
            fades = bool(len(positive)) and positive.min() < min(1, positive.max() / 2)
        if fades:
            raise ValueError(
                f"{scan.name} fades to zero, with values from {positive.min():.2g} to "
                f"{positive.max():.2g}, so it is unclear where the mask ends. {_NEAREST} "
                "Otherwise threshold it, as with nilearn.image.binarize_img."
            )
        if scan.table is None:
            is_kept[points] |= values > least
        else:
            is_kept[points] |= np.isin(values, [code for code, name in scan.table.items() if name])
    if not is_kept.any():
        raise ValueError(f"{examples(p.name for p in paths)} selects nothing: no value is above 0.")
    return is_kept


def _has_a_ramp(scan: Scan) -> bool:
    """Percentages and blurred masks of 255 are whole too, but form no blocks as codes do."""
    volume = scan.values.read().reshape(scan.grid.shape, order="F")
    if (highest := np.nanmax(volume)) < _LEAST_SCALE or min(volume.shape) < 3:
        return False
    inner = volume[1:, 1:, 1:]
    # The last steps of a ramp round to the same few values, so they are flat.
    is_low = (inner > highest / 20) & (inner < highest / 2)
    neighbours = volume[:-1, 1:, 1:], volume[1:, :-1, 1:], volume[1:, 1:, :-1]
    is_flat = np.all([each[is_low] == inner[is_low] for each in neighbours], axis=0)
    return bool(len(is_flat) >= 10 and is_flat.mean() < 0.1)


def name_codes(
    codes: np.ndarray, names: Names | None, file: object, scale: float = 0.0
) -> np.ndarray:
    """Codes of 0 or less are no region. Without `names`, a region is named by its number."""
    at, distinct = _distinct_codes(codes.ravel(), scale, file)
    return np.array(_named(distinct, names, file), str)[at].reshape(codes.shape)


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


def _distinct_codes(
    values: np.ndarray, scale: float, file: object
) -> tuple[np.ndarray, np.ndarray]:
    """Each value's place among the codes, and those. A missing value has the code -1."""
    at, distinct = pd.factorize(values.astype(values.dtype.newbyteorder("="), copy=False))
    if not _are_whole(distinct, scale):
        raise ValueError(f"{file} must hold whole-number region codes, not fractions. {_NEAREST}")
    return at, np.append(np.round(distinct.astype(float)).astype(np.int64), -1)


def _are_whole(distinct: np.ndarray, scale: float) -> bool:
    """Codes stored with a scale factor are off by up to half of it, but stay apart."""
    distinct = np.append(distinct.astype(float), [] if (abs(distinct) < _NEARLY_WHOLE).any() else 0)
    error = np.abs(distinct - distinct.round()).max()
    stay_apart = len(np.unique(distinct.round())) == len(distinct)
    tolerance = max(_NEARLY_WHOLE, (scale / 2 + _ROUNDING) * (scale < 1))
    return bool(error <= _ROUNDING or (stay_apart and error <= tolerance))


def _named(
    codes: np.ndarray, names: Names | None, file: object, *, names_zero: bool = False
) -> list[str]:
    names = {code: str(code) for code in codes.tolist()} if names is None else names
    if unnamed := [code for code in np.unique(codes).tolist() if code > 0 and code not in names]:
        raise ValueError(f"{file} has codes without a name: {examples(unnamed)}. Name them all.")
    return [names.get(code, "") if code + names_zero > 0 else "" for code in codes.tolist()]


def _is_one_region(scan: Scan) -> bool:
    return scan.path.suffix.lower() == ".label"


def _pieces(places: Places, paths: list[Path], option: str) -> list[_Piece]:
    """The files' values at the points, sheet by sheet. Only an unneeded hemisphere goes unused."""
    meshes = [key for key in places.sheets if key != VOLUME]
    scans = [_read_one_map(path, option) for path in paths]
    by_sheet: dict[str, list[Scan]] = {}
    for scan in scans:
        keys = [VOLUME] if scan.kind == "volume" else list(scan.sheets)
        if scan.kind == "surface":
            side = hemisphere_of(scan, by_word=True)
            is_clear = len(meshes) == 1 and (len(scans) == 1 or all(map(_is_one_region, scans)))
            if meshes and not (side or is_clear):
                raise ValueError(
                    f"Nothing says which hemisphere the {option} {scan.name} is of. Put 'lh.' or "
                    "'rh.' before its name."
                )
            keys = [side] if side else meshes
        is_other_side = len(scans) > 1 and scan.kind == "surface" and meshes
        if not set(keys) & set(places.sheets) and not is_other_side:
            raise ValueError(
                f"The {option} {scan.name} is of {' and '.join(keys) or scan.kind}, but "
                f"{places.name} is of {' and '.join(places.sheets) or 'no mesh or grid'}."
            )
        for key in keys:
            by_sheet.setdefault(key, []).append(scan)
    for key, own in by_sheet.items():
        if len(own) > 1 and not all(map(_is_one_region, own)):
            raise ValueError(f"{option} takes one file for {key}: {examples(s.name for s in own)}.")
    needs_all = any(scan.kind == "surface" and not _is_one_region(scan) for scan in scans)
    missing = [key for key in meshes if key in HEMISPHERES and key not in by_sheet]
    if missing and (needs_all or not by_sheet.keys() & places.sheets.keys()):
        raise ValueError(
            f"{option} needs a file for {missing[0]}, with '{missing[0]}' in its name."
        )
    return [
        _Piece(scan, sheet.points, _on_sheet(scan, key, places)[sheet.at])
        for key, sheet in places.sheets.items()
        for scan in by_sheet.get(key, [])
    ]


def _read_one_map(path: Path, option: str) -> Scan:
    if path.suffix.lower() in ARRAY_SUFFIXES:
        raise ValueError(f"{option} must be a volume, surface or CIFTI file, not {path.name}.")
    scan = read_scan(path)
    if scan.values.n_frames != 1:
        raise ValueError(
            f"The {option} {scan.name} must hold one map, but has {scan.values.n_frames}. Save the "
            "one that you want, or each point's likeliest region."
        )
    return replace(scan, values=Stored.of_array(path, scan.values.read()))


def _on_sheet(scan: Scan, key: str, places: Places) -> np.ndarray:
    """Its values on the whole of one of the data's meshes, or on their flattened grid."""
    values = scan.values.read()[:, 0]
    if key == VOLUME:
        if scan.kind == "volume":
            volume = values.reshape(scan.grid.shape, order="F")
        else:
            volume, own = np.full(scan.grid.shape, np.nan), scan.sheets[key]
            volume.reshape(-1)[own.at] = values[own.points]
        return reoriented(volume, scan.grid, scan.name, places.grid, places.name).ravel()
    if scan.kind == "cifti":
        (rows, vertices), size = scan.sheets[key], scan.grid.n_vertices.get(key)
    else:
        vertices, rows, size = listed_vertices(scan)
    highest = int(np.max(vertices))  # type: ignore[arg-type]
    _require_same_mesh(scan, size, highest, places.grid.n_vertices.get(key), places)
    needed = int(np.max(places.sheets[key].at))  # type: ignore[arg-type]
    if size is not None and needed >= size:
        raise ValueError(f"{scan.name} has {size:,} vertices, but the data have vertex {needed:,}.")
    whole = np.full(max(highest, needed) + 1, np.nan)
    whole[vertices] = values[rows]
    return whole


def _require_same_mesh(
    scan: Scan, size: int | None, highest: int, expected: int | None, places: Places
) -> None:
    fits = expected is None or (highest < expected if size is None else size == expected)
    sign = "" if _is_one_region(scan) and fits else other_mesh(scan)
    if places.surface and sign:
        raise ValueError(
            f"{places.name} is on {places.surface}, but {scan.name} seems not to be ({sign!r})."
        )
    is_freesurfers = "fsaverage" in scan.name or scan.path.suffix.lower() == ".annot"
    if places.mesh and not sign and is_freesurfers and fsaverage_resolution(size):
        raise ValueError(
            f"{scan.name} seems to be on fsaverage, but {places.name} not ({places.mesh!r}). If "
            "they are on one mesh, put its name in both."
        )
    # From fsaverage5 up, each resolution is the start of the next.
    is_finer = fsaverage_resolution(size) if size else highest < N_VERTICES["fsaverage"]
    is_nested = places.surface not in (None, *AMBIGUOUSLY_ORDERED) and highest >= (expected or 0)
    if not (fits or (is_finer and is_nested)):
        raise ValueError(
            f"{scan.path} labels {size or highest + 1:,} vertices, but the data's mesh has "
            f"{expected:,}. Resample it to that mesh."
        )
