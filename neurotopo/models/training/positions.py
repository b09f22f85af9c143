"""The authors' way to place units: swap optimisation on a trained network's grating responses."""

import itertools
from collections.abc import Mapping

import numpy as np
import xarray as xr

from neurotopo.models.extraction.extractor import MADE_FOR, Extractor
from neurotopo.models.extraction.placing import arranged
from neurotopo.models.networks.topographic import TopographicNetwork
from neurotopo.models.sheets.sheet import Sheet
from neurotopo.models.sheets.swaps import N_ATTEMPTS
from neurotopo.runtime.threads import map_ranges

_COLORS = {"black/white": ((0, 0, 0), (255, 255, 255)), "red/cyan": ((255, 0, 0), (0, 255, 255))}


def gratings(size: int = 224) -> xr.DataArray:
    """640 full-field sine gratings: 8 orientations, 8 frequencies, 5 phases and 2 colourings.

    `orientation` is the stripes' angle in degrees, anticlockwise from vertical, and `frequency` is
    in cycles per image. At sizes other than 224 the cycles per pixel are kept, so none aliases.
    """
    orientations = np.arange(8) * 22.5
    frequencies = (5.5 + 13.0625 * np.arange(8)) * size / 224
    phases = np.arange(5) * 2 * np.pi / 5
    conditions = list(itertools.product(orientations, frequencies, phases, _COLORS))
    down, right = np.indices((size, size)) / size
    pixels = np.empty((len(conditions), size, size, 3), np.uint8)

    def draw(start: int, stop: int) -> None:
        orientation, frequency, phase, _ = conditions[start]
        across = right * np.cos(np.radians(orientation)) - down * np.sin(np.radians(orientation))
        wave = (1 + np.sin(2 * np.pi * frequency * across + phase)) / 2
        for image, colors in zip(pixels[start:stop], _COLORS.values(), strict=True):
            for channel, (trough, peak) in enumerate(zip(*colors, strict=True)):
                image[..., channel] = np.rint(trough + wave * (peak - trough))

    map_ranges(draw, len(conditions), step=len(_COLORS))
    names = ("orientation", "frequency", "phase", "color")
    columns = zip(names, zip(*conditions, strict=True), strict=True)
    coords = {name: ("image", list(values)) for name, values in columns}
    return xr.DataArray(
        pixels,
        dims=("image", "height", "width", "rgb"),
        coords={"image": np.arange(len(pixels)), **coords},
        attrs={MADE_FOR: size},
    )


def optimize_sheets(
    reference: TopographicNetwork,
    sheets: Mapping[str, Sheet] | None = None,
    *,
    n_attempts: int = N_ATTEMPTS,
    seed: int = 0,
    progress: bool = True,
) -> dict[str, Sheet]:
    """Swap-optimise each sheet, by default the network's own, on its responses to `gratings`.

    The authors use a `reference` trained with α = 0, and then train new weights on the result.
    """
    stimuli = gratings(reference.image_size)
    rng = np.random.default_rng(seed)
    return {
        name: arranged(
            sheet,
            Extractor(reference, stimuli, layer=name, progress=progress),
            n_attempts,
            rng,
            progress,
        )
        for name, sheet in (reference.sheets if sheets is None else sheets).items()
    }
