"""Voxels on a grid."""

import nibabel as nib
import numpy as np
import xarray as xr

from neurotopo.schema.grids import Grid


def reoriented(values: np.ndarray, own: Grid, name: object, grid: Grid, of: object) -> np.ndarray:
    """A 3-D mask or atlas in the voxel order of `grid`, which has the same voxels in space."""
    if grid.affine is None or own.affine is None:
        raise ValueError(f"{name} cannot be placed on {of} without an affine. Give reference=.")
    turn = nib.orientations.ornt_transform(*map(nib.io_orientation, (own.affine, grid.affine)))
    affine = own.affine @ nib.orientations.inv_ornt_aff(turn, own.shape)
    values = nib.orientations.apply_orientation(values, turn)
    require_same_grid(Grid(values.shape, affine), name, grid, of)
    return values


def require_same_grid(own: Grid, name: object, grid: Grid, of: object) -> None:
    affines = [each.affine for each in (own, grid) if each.affine is not None]
    if own.shape != grid.shape:
        difference = f"shapes {own.shape} and {grid.shape}"
    elif len(affines) == 2 and not np.allclose(affines[0], affines[1], atol=1e-2):
        difference = "other affines"
    else:
        return
    raise ValueError(
        f"{name} and {of} are on different voxel grids ({difference}). Resample one with "
        "nilearn.image.resample_to_img, giving interpolation='nearest' for a mask or an atlas."
    )


def voxel_points(grid: Grid, labels: np.ndarray, indices: tuple[np.ndarray, ...]) -> xr.Dataset:
    """A voxel's label is its flat index in the grid, so it is the same under any mask."""
    if grid.affine is None:
        return xr.Dataset(coords={"voxel": labels})
    mm = grid.positions(np.array(indices, float))
    coords = {axis: ("voxel", mm[k]) for k, axis in enumerate("xyz")}
    return xr.Dataset(coords={"voxel": labels, **coords, **grid.as_coords()})
