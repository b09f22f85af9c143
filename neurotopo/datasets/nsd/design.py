"""Which image each trial showed. NSD's tables count from 1; everything here counts from 0."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.io

from neurotopo.datasets.files.parsing import reading
from neurotopo.datasets.roots import Root


@dataclass(frozen=True)
class Design:
    shown: np.ndarray  # (subject, session, trial) nsdId, including sessions that never took place
    shared: np.ndarray  # nsdIds

    @property
    def trials_per_session(self) -> int:
        return self.shown.shape[2]


def read_design(root: Root, layout: dict[str, Any]) -> Design:
    if not root.exists("nsddata"):
        raise FileNotFoundError(
            f"root must be the folder that holds nsddata, but {root.url()} does not."
        )
    content, name = root.read(layout["design"]), root.url(layout["design"])
    with reading(name):
        tables = scipy.io.loadmat(io.BytesIO(content))
        slots, images, shared = (
            tables[key].astype(np.int64) for key in ("masterordering", "subjectim", "sharedix")
        )
    lowest = min(table.min() for table in (slots, images, shared))
    if lowest < 1 or slots.max() > images.shape[1]:
        raise ValueError(
            f"{name} must count images from 1 and slots from 1 to {images.shape[1]:,}, but its "
            f"lowest number is {lowest} and its highest slot {slots.max():,}."
        )
    if slots.size % layout["planned_sessions"]:
        raise ValueError(f"{name} has {slots.size:,} trials, which are not whole sessions.")
    shown = images[:, slots.ravel() - 1] - 1
    return Design(shown.reshape(len(images), layout["planned_sessions"], -1), shared.ravel() - 1)
