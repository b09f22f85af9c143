"""The voxel grid and the meshes that points were taken from, so that results can go back there."""

import json
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import xarray as xr

ALIGNED = 2  # NIfTI's code for a space that is not further specified
_OFF_GRID = 0.01  # voxels


@dataclass(frozen=True)
class Grid:
    """Kept as the scalar coordinate `grid`, which selections, mappings and stores all pass on."""

    shape: tuple[int, ...] = ()
    affine: np.ndarray | None = None  # from voxel indices to mm
    code: int = ALIGNED
    n_vertices: dict[str, int] = field(default_factory=dict)  # of each whole mesh

    @classmethod
    def of(cls, points: xr.DataArray | xr.Dataset) -> Self:
        stated = json.loads(str(points["grid"].item()) or "{}") if "grid" in points.coords else {}
        if "affine" in stated:
            stated["affine"] = np.vstack([stated["affine"], [0, 0, 0, 1]])
        return cls(tuple(stated.pop("shape", ())), **stated)

    def as_coords(self) -> dict[str, xr.Variable]:
        stated: dict[str, Any] = {"n_vertices": self.n_vertices} if self.n_vertices else {}
        if self.affine is not None:
            affine = self.affine[:3].round(7).tolist()
            stated |= {"shape": self.shape, "affine": affine, "code": self.code}
        # As an object, it is not copied for each row of a table.
        text = np.array(json.dumps(stated, separators=(",", ":")), object)
        return {"grid": xr.Variable((), text)} if stated else {}

    def positions(self, indices: np.ndarray) -> np.ndarray:
        """(axis, point) mm, from (axis, point) voxel indices."""
        assert self.affine is not None
        return self.affine[:3, :3] @ indices + self.affine[:3, 3:]

    def indices(self, points: xr.DataArray | xr.Dataset) -> np.ndarray:
        """(axis, point) voxel indices, from the positions, which unlike labels cannot mislead."""
        assert self.affine is not None
        mm = np.array([points[axis].values for axis in "xyz"], float)
        exact = np.linalg.inv(self.affine[:3, :3]) @ (mm - self.affine[:3, 3:])
        nearest = exact.round()
        is_on = (np.abs(exact - nearest) < _OFF_GRID) & (nearest >= 0)
        if not (is_on := (is_on & (nearest < np.array(self.shape)[:, None])).all(axis=0)).all():
            raise ValueError(
                f"{np.count_nonzero(~is_on):,} points, such as the one at "
                f"{mm[:, ~is_on][:, 0].round(2).tolist()} mm, are not voxels of this "
                f"{' × '.join(map(str, self.shape))} grid."
            )
        return nearest.astype(np.intp)


def is_volume(points: xr.DataArray | xr.Dataset) -> bool:
    return "z" in points.coords and Grid.of(points).affine is not None
