"""What all the methods of comparing networks share."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from neurotopo.analysis.comparison.bootstrap import Bootstrap
from neurotopo.schema.independence.dependence import Dependence

ALL, DIMS = "all", ("group", "network")


@dataclass(frozen=True)
class Options:
    by: str | None
    n_bootstraps: int
    level: float
    seed: int
    progress: bool

    def bootstrap(self, dependence: Dependence, chosen: np.ndarray) -> Bootstrap:
        return Bootstrap.of(dependence, chosen, self.n_bootstraps, self.level, self.seed)

    def labelled(
        self, table: xr.Dataset, groups: list[str], scores: np.ndarray, ceilings: np.ndarray
    ) -> xr.Dataset:
        """`ceilings` is (group, lower and upper)."""
        table = table.assign(
            ceiling_lower=("group", ceilings[:, 0]),
            ceiling_upper=("group", ceilings[:, 1]),
            subject_score=(("group", "network", "subject"), scores),
        )
        return table.assign_coords(group=groups).assign_attrs(by=self.by)
