"""What a file holds, in terms that are the same for every format."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from neurotopo.datasets.files.formats.stored import Stored
from neurotopo.schema.grids import Grid

VOLUME = "volume"


class Hints(NamedTuple):
    """What the user said about a file."""

    hemi: str | None = None
    variable: str | None = None
    dims: tuple[str, str] | None = None


class Sheet(NamedTuple):
    """Some points, and where they lie on one mesh or, as flat indices, in the volume."""

    points: np.ndarray | slice
    at: np.ndarray | slice


@dataclass(frozen=True)
class Scan:
    path: Path
    kind: Literal["surface", "volume", "cifti", "array"]
    values: Stored
    grid: Grid = field(default_factory=Grid)
    hemi: str | None = None  # by its header
    mesh: str = ""  # what its header says about the mesh
    vertices: np.ndarray | None = None  # where it lists them
    points: xr.Dataset | None = None  # CIFTI's
    sheets: dict[str, Sheet] = field(default_factory=dict)  # CIFTI's
    table: dict[int, str] | None = None  # a label file's names, "" for no region
    scale: float = 0.0  # by which stored integers were multiplied
    t_r: float | None = None  # seconds
    frames: dict[str, np.ndarray] = field(default_factory=dict)  # coordinates on `image`
    n_conditions: int | None = None  # GLMsingle's; 0 where its design is absent

    @property
    def name(self) -> str:
        """GLMsingle's files are all named alike, so their folders tell them apart."""
        folder = f"{self.path.parent.name}/" * (self.n_conditions is not None)
        return folder + self.path.name
