"""Arranging a network's units on sheets, by their responses to some pictures."""

from dataclasses import replace
from typing import Any

import numpy as np

from neurotopo.models.extraction.extract import all_responses
from neurotopo.models.extraction.extractor import Extractor, Layers, Model, TransformChoice
from neurotopo.models.extraction.image_sources import picture_digests
from neurotopo.models.extraction.layer_maps import unit_places
from neurotopo.models.networks.named import Network
from neurotopo.models.networks.topographic import RESNET18_SHEETS
from neurotopo.models.sheets.sheet import Sheet, retinotopic_sheet
from neurotopo.models.sheets.swaps import N_ATTEMPTS, swap_optimize
from neurotopo.runtime.paths import PathLike
from neurotopo.schema.options import require_count
from neurotopo.schema.responses import MIN_IMAGES

_BLOCK_BY_ROWS = {56: "layer1.0", 28: "layer2.0", 14: "layer3.0", 7: "layer4.1"}


def place_units(
    model: Model,
    images: Any,
    *,
    layer: Layers = None,
    side: float | None = None,
    overlap: float | None = None,
    n_attempts: int = N_ATTEMPTS,
    weights: PathLike | None = None,
    transform: TransformChoice = None,
    seed: int = 0,
    device: str | None = None,
    progress: bool = True,
) -> Network:
    """Give an ordinary network a sheet after training: the control for a topographic one.

    Units start in retinotopic tiles, and swap places so that those that respond alike to `images`
    lie close. A transformer's patches are its tiles, and its other tokens start anywhere. The
    sheet remembers the pictures, and the measures of maps refuse responses to those.

    Parameters
    ----------
    model, images, layer, weights, transform, device
        As for `extract`.
    side, overlap
        The sheet's side in mm, and the share of their width that adjacent tiles have in common. By
        default, those of the Topographic DCNN's block whose feature map is nearest in size.
    n_attempts
        The swaps to try in each layer.

    Returns
    -------
    A model for `extract`, which then gives `x` and `y`. Keep its sheets with
    `models.write_sheets(placed.sheets, folder)`; `extract(..., positions=folder)` uses them again.

    Examples
    --------
    >>> first, second = np.random.default_rng(0).random((2, 8, 32, 32))
    >>> options = {"layer": "avgpool", "weights": "untrained", "n_attempts": 1000}
    >>> placed = nt.place_units("resnet18", first, **options)
    >>> nt.extract(placed, second).x.shape
    (512,)
    """
    require_count("n_attempts", n_attempts, minimum=0)
    options: dict[str, Any] = {"transform": transform, "device": device, "progress": progress}
    probe = Extractor(model, images, layer=layer, weights=weights, seed=seed, **options)
    network, rng = replace(probe.network, sheets={}), np.random.default_rng(seed)
    starts = {name: _starting_sheet(s, side, overlap, rng) for name, s in probe.shapes.items()}
    sheets = {
        name: arranged(
            start, Extractor(network, images, layer=name, **options), n_attempts, rng, progress
        )
        for name, start in starts.items()
    }
    preprocessing = probe.transform or network.preprocessing
    return replace(network, sheets=sheets, layers=tuple(sheets), preprocessing=preprocessing)


def arranged(
    sheet: Sheet, extractor: Extractor, n_attempts: int, rng: np.random.Generator, progress: bool
) -> Sheet:
    """The sheet of the extractor's one layer, swap-optimised on its pictures."""
    if len(extractor.images) < MIN_IMAGES:
        raise ValueError(
            f"Placing units needs at least {MIN_IMAGES} pictures, and hundreds are best."
        )
    by_unit = all_responses(extractor, progress).T
    sheet = swap_optimize(sheet, by_unit, n_attempts=n_attempts, seed=rng, progress=progress)
    pictures = picture_digests(extractor.images, progress=progress) if n_attempts else []
    return replace(sheet, placed_on=tuple(sorted({*sheet.placed_on, *pictures})))


def _starting_sheet(
    shape: tuple[int, ...], side: float | None, overlap: float | None, rng: np.random.Generator
) -> Sheet:
    _, rows, cols = unit_places(shape)
    is_tiled = rows >= 0
    grid = (shape[0], rows.max() + 1, cols[is_tiled].max() + 1)
    nearest = min(_BLOCK_BY_ROWS, key=lambda n_rows: abs(np.log(n_rows / grid[1])))
    usual = RESNET18_SHEETS[_BLOCK_BY_ROWS[nearest]]
    side, overlap = usual[0] if side is None else side, usual[1] if overlap is None else overlap
    tiled = retinotopic_sheet(grid, side=side, overlap=overlap, seed=rng)
    positions = rng.uniform(0, side, (len(rows), 2))
    positions[is_tiled] = tiled.positions
    return Sheet((*shape, 1, 1)[:3], positions, tiled.window)
