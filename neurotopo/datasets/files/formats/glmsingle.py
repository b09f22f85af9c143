"""GLMsingle's single-trial betas, from Python or MATLAB, with the order of their trials."""

from pathlib import Path
from typing import Any

import numpy as np

from neurotopo.datasets.files.formats.arrays import Variables
from neurotopo.datasets.files.parsing import UnsupportedError

_PYTHON, _MATLAB = "betasmd", "modelmd"


def betas_among(variables: Variables, variable: str | None) -> str | None:
    """The name of the betas, if this is a file of GLMsingle's and they are what is wanted."""
    if variable is None and "onoffR2" in variables.names:
        raise UnsupportedError(
            f"{variables.path.name} is GLMsingle's type A, which has no single trials. Open the "
            "file of type B, C or D."
        )
    found = [name for name in (_PYTHON, _MATLAB) if name in variables.names]
    return found[0] if found and variable in (None, found[0]) else None


def design_beside(path: Path, n_trials: int) -> dict[str, Any]:
    """A Scan's `frames` and `n_conditions`. Conditions count from 0, whichever language wrote."""
    suffixes = (".mat",) if path.suffix.lower() == ".mat" else (".npy", ".mat")
    files = (path.with_name(f"DESIGNINFO{suffix}") for suffix in suffixes)
    if (file := next((each for each in files if each.exists()), None)) is None:
        return {"n_conditions": 0}
    design = Variables(file)
    if not {"stimorder", "numtrialrun"} <= set(design.names):
        raise UnsupportedError(f"{file} lacks GLMsingle's stimorder or numtrialrun.")
    order, lengths = (
        design.read(name).ravel().astype(int) for name in ("stimorder", "numtrialrun")
    )
    order = order - (file.suffix == ".mat")
    if not len(order) == lengths.sum() == n_trials or order.min() < 0:
        raise ValueError(
            f"{path.name} has {n_trials:,} trials, but {file} describes {len(order):,}, in runs of "
            f"{lengths.sum():,} in all. They are not from one run of GLMsingle."
        )
    n_columns = design.read("condcounts").size if "condcounts" in design.names else 0
    frames = {"stimulus": order, "run": np.repeat(np.arange(1, len(lengths) + 1), lengths)}
    return {"frames": frames, "n_conditions": max(n_columns, int(order.max()) + 1)}
