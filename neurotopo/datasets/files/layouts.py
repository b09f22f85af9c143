"""How the files given together make up runs and hemispheres, and where their points lie."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray as xr

from neurotopo.datasets.files.formats.readers import read_scan
from neurotopo.datasets.files.formats.scan import VOLUME, Scan, Sheet
from neurotopo.datasets.files.formats.stored import Stored
from neurotopo.datasets.files.regions import Places
from neurotopo.datasets.files.surfaces import (
    listed_vertices,
    other_mesh,
    template_of,
    without_hemisphere,
)
from neurotopo.datasets.files.volumes import require_same_grid, voxel_points
from neurotopo.fsaverage import N_VERTICES
from neurotopo.schema.grids import Grid
from neurotopo.schema.options import examples

Rows = list[list[tuple[Stored, np.ndarray]]]  # for each run, each file's


@dataclass(frozen=True)
class Layout:
    runs: list[list[Scan]]  # each with a file for each hemisphere, or with just one
    places: Places
    select: Callable[[np.ndarray], tuple[xr.Dataset, Rows]]  # given ascending points


def on_surface(scans: list[Scan], hemis: list[str], surface: str | None) -> Layout:
    sides = {
        side: [scan for scan, own in zip(scans, hemis, strict=True) if own == side]
        for side in sorted(set(hemis))
    }
    runs = _paired(sides, scans)
    templates = {template_of(scan, surface) for scan in scans}
    listed = {id(scan): listed_vertices(scan) for scan in scans}
    for first, *others in sides.values():
        for scan in others:
            if not np.array_equal(listed[id(scan)][0], listed[id(first)][0]):
                raise ValueError(f"{first.name} and {scan.name} differ in their vertices.")
    if len(templates) > 1:
        raise ValueError(
            f"By their names and sizes, {examples(scan.name for scan in scans)} are on different "
            "meshes. If they are all on fsaverage, give surface=."
        )
    (template,) = templates
    sheets, n_vertices, labels = {}, {}, []
    start, offset = 0, N_VERTICES[template] if template and "lh" not in sides else 0
    for side, own in sides.items():
        vertices, _, size = listed[id(own[0])]
        sheets[side] = Sheet(slice(start, start := start + len(vertices)), vertices)
        if size := N_VERTICES[template] if template else size:
            n_vertices[side] = size
        labels.append(vertices + offset)
        offset += size or int(vertices[-1]) + 1
    grid = Grid(n_vertices=n_vertices)
    vertex = np.concatenate([listed[id(scan)][0] for scan in runs[0]])
    edges = np.cumsum([0, *map(len, labels)])

    def select(kept: np.ndarray) -> tuple[xr.Dataset, Rows]:
        own = np.split(kept, np.searchsorted(kept, edges[1:-1]))
        coords = {
            "voxel": np.concatenate(labels)[kept],
            "hemi": ("voxel", np.repeat(list(sides), list(map(len, own)))),
            "vertex": ("voxel", vertex[kept]),
            **(
                {"surface": template}
                if template
                else {"space": "not fsaverage", **grid.as_coords()}
            ),
        }
        rows = [
            [(scan.values, listed[id(scan)][1][own[k] - edges[k]]) for k, scan in enumerate(run)]
            for run in runs
        ]
        return xr.Dataset(coords=coords), rows

    return Layout(
        runs,
        Places(
            scans[0].name, start, sheets, grid, template, "" if template else other_mesh(scans[0])
        ),
        select,
    )


def _paired(sides: dict[str, list[Scan]], given: list[Scan]) -> list[list[Scan]]:
    """By name where the names pair off, since a folder lists its files in no order."""
    keys = {id(scan): without_hemisphere(str(scan.path)) for scan in given}
    by_key = [{keys[id(scan)]: scan for scan in own} for own in sides.values()]
    lengths = {side: [scan.values.n_frames for scan in own] for side, own in sides.items()}
    if len(set(map(len, sides.values()))) == 1:
        runs = [list(run) for run in zip(*sides.values(), strict=True)]
        if by_key[0].keys() == by_key[-1].keys() and len(by_key[0]) == len(runs):
            runs = [[own[key] for own in by_key] for key in dict.fromkeys(keys.values())]
        if all(run[0].values.n_frames == run[-1].values.n_frames for run in runs):
            return runs
    raise ValueError(f"The hemispheres' files have different numbers of frames: {lengths}.")


def in_volume(scans: list[Scan], reference: Path | None) -> Layout:
    grid, name = scans[0].grid, scans[0].name
    if reference is not None:
        stated = read_scan(reference).grid
        if stated.shape != grid.shape or stated.affine is None:
            raise ValueError(
                f"{name} has a grid of {grid.shape}, but the reference {reference.name} has "
                f"{stated.shape or 'none'}. Give one of the runs that it was estimated from."
            )
        grid = stated
    for scan in scans:
        require_same_grid(scan.grid, scan.name, grid, name)

    def select(kept: np.ndarray) -> tuple[xr.Dataset, Rows]:
        indices = np.unravel_index(kept, grid.shape)
        by_order = {scan.values.by_frame: scan.values for scan in scans}
        rows = {order: values.rows_in_volume(indices) for order, values in by_order.items()}
        found = [[(scan.values, rows[scan.values.by_frame])] for scan in scans]
        return voxel_points(grid, kept, indices), found

    whole = {VOLUME: Sheet(slice(None), slice(None))}
    return Layout(
        [[scan] for scan in scans], Places(name, scans[0].values.n_points, whole, grid), select
    )


def as_listed(scans: list[Scan], dim: str) -> Layout:
    """CIFTI files say what each of their points is; arrays only count them."""
    first = scans[0]
    count = first.values.n_points
    points = xr.Dataset(coords={dim: np.arange(count)}) if first.points is None else first.points
    for scan in scans[1:]:
        is_alike = scan.points is None or points.equals(scan.points)
        if scan.values.n_points != first.values.n_points or not is_alike:
            raise ValueError(f"{first.name} and {scan.name} differ in their points.")
    points = points.assign_coords(first.grid.as_coords())

    def select(kept: np.ndarray) -> tuple[xr.Dataset, Rows]:
        own = points if len(kept) == points.sizes[dim] else points.isel({dim: kept})
        return own, [[(scan.values, kept)] for scan in scans]

    places = Places(first.name, first.values.n_points, first.sheets, first.grid)
    return Layout([[scan] for scan in scans], places, select)
