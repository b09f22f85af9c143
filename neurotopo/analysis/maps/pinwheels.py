"""Pinwheels of an orientation map, and the spacing of its columns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from scipy import fft
from scipy.special import gammaincc

from neurotopo.analysis.maps.places import Maps, Places
from neurotopo.analysis.maps.raster import Raster
from neurotopo.schema.options import require_given, require_positive

_FALSE_COLUMNS = 1e-3  # the chance that shuffled preferences are taken to have columns
_PIXELS_PER_BLUR = 2
_NOISE_SLOPE = 0.03  # noise's share of the smoothed map's squared slope, and so of its pinwheels
_MIN_ORDER = 2.5  # the smoothed map's local power, over that of shuffled preferences
_MIN_COLUMNS = 1.5  # across the map, for their spacing to be measurable


def find_pinwheels(preference: xr.DataArray, *, column_spacing: float | None = None) -> xr.Dataset:
    """The points of an orientation map around which every orientation occurs once.

    The column spacing Λ is the wavelength at the peak of the map's power spectrum. The map is
    smoothed as little as its noise allows, and a pinwheel is a closed loop of four pixels along
    which the preference turns by 180°. Smoothing makes pinwheels of anything, so they count only
    where the map is more orderly than shuffled preferences are: a salt-and-pepper map has none.

    Parameters
    ----------
    preference
        A map in degrees, as from `orientation_tuning`, on a sheet or a flat map.
    column_spacing
        In mm, in place of the estimate.

    Returns
    -------
    A Dataset on `pinwheel`, with `x`, `y` and `sign`, which is +1 if the preference grows
    anticlockwise. Its scalars are `n_pinwheels`, `column_spacing`, the map's `area`, and `density`,
    the pinwheels in a square of side Λ. Monkeys and smooth random maps both have a density near π.
    `orderly_share` is the part of the map where pinwheels can count, and `reason` says why a
    figure is missing or low.

    Examples
    --------
    >>> x, y = np.random.default_rng(0).uniform(0, 4, (2, 5000))
    >>> angle = np.angle(np.cos(2 * np.pi * x) + 1j * np.cos(2 * np.pi * y), deg=True) / 2
    >>> found = nt.find_pinwheels(xr.DataArray(angle, {"x": ("unit", x), "y": ("unit", y)}, "unit"))
    >>> int(found.n_pinwheels), round(float(found.column_spacing), 1)
    (64, 1.0)
    """
    maps = Maps.of(preference, "preference")
    field = OrientationField.of(maps, column_spacing)
    centres, signs, orderly_share = field.pinwheels()
    area, spacing, reason = field.places.once(_area), field.column_spacing, ""
    if np.isnan(spacing):
        reason = "the preferences have no more columns than shuffled ones"
    elif column_spacing is None and spacing * _MIN_COLUMNS > field.places.side:
        spacing, reason = np.nan, "the columns are too wide for this map to show their spacing"
    elif orderly_share < 0.8:
        reason = "much of the map is too noisy, or its points too sparse, to show pinwheels"
    found = {
        "x": ("pinwheel", centres[:, 0]),
        "y": ("pinwheel", centres[:, 1]),
        "sign": ("pinwheel", signs),
        "n_pinwheels": len(signs),
        "column_spacing": spacing,
        "density": len(signs) * spacing**2 / area if len(signs) else 0.0,
        "area": area,
        "orderly_share": orderly_share,
    }
    attrs = {"summary": ["n_pinwheels", "density"]}
    return xr.Dataset(found, maps.coords | {"reason": reason}, attrs)


@dataclass(frozen=True)
class OrientationField:
    """Preferences as unit vectors at twice their angle, which makes 0° and 180° the same."""

    vectors: np.ndarray
    places: Places
    column_spacing: float  # NaN if there are no columns

    @classmethod
    def of(cls, maps: Maps, column_spacing: float | None = None) -> "OrientationField":
        require_given(require_positive, column_spacing=column_spacing)
        if maps.further:
            raise ValueError(f"preference must be one map, but is on {maps.data.dims}.")
        ((degrees, places),) = maps.each(flat=True)
        require_angles(degrees, 180)
        vectors = on_circle(degrees, 180)
        spacing = places.once(_Spectrum).peak_wavelength(vectors) if np.ptp(degrees) else np.nan
        return cls(vectors, places, spacing if np.isnan(spacing) else column_spacing or spacing)

    @cached_property
    def sigma(self) -> float:
        """Too wide a blur merges close pinwheels, and too narrow a one leaves those of noise."""
        nearest = self.places.once(Places.neighbours, 1) @ self.vectors
        noise, spacing = np.mean(abs(self.vectors - nearest) ** 2) / 2, self.places.spacing
        signal = max(self.vectors.var() - noise, 1e-3) * (2 * np.pi / self.column_spacing) ** 2
        sigma = (noise * spacing**2 / (4 * np.pi * _NOISE_SLOPE * signal)) ** 0.25
        return max(np.clip(sigma, self.column_spacing / 32, self.column_spacing / 6), spacing / 2)

    def pinwheels(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Their (pinwheel, 2) positions and signs, and the share of the map that is orderly."""
        if np.isnan(self.column_spacing):
            return np.empty((0, 2)), np.empty(0, int), 0.0
        raster = self.places.raster(self.sigma / _PIXELS_PER_BLUR)
        is_orderly = self._order(raster) > _MIN_ORDER
        turns = winding_numbers(raster.mean(self.vectors, self.sigma)) * is_orderly[1:, 1:]
        centres = raster.positions(np.argwhere(turns) + 0.5)
        return centres, turns[turns != 0], float(is_orderly[raster.covered].mean())

    def _order(self, raster: Raster) -> np.ndarray:
        """A pinwheel's centre has no power itself, so this is of its surroundings."""
        centred = self.vectors - self.vectors.mean()
        sigma = min(2 * self.sigma, self.column_spacing / 6)
        power = abs(raster.blurred(raster.sums(centred), sigma)) ** 2
        # The square of a Gaussian is a narrower one.
        squares = raster.blurred(raster.sums(), sigma / np.sqrt(2))
        chance = centred.var() * squares / (4 * np.pi * (sigma / raster.pixel) ** 2)
        power = np.minimum(power, 2 * _MIN_ORDER * chance)  # or great order would vouch for noise
        around = [raster.blurred(each, 2 * sigma) for each in (power, chance)]
        return around[0] / np.maximum(around[1], 1e-300)


def require_angles(values: np.ndarray, period: float) -> None:
    """Radians, or the numbers of orientations, would pass for degrees that hardly vary."""
    low, high = values.min(), values.max()
    if (low < high and max(-low, high) < period / 10) or high - low > period * 1.001:
        raise ValueError(
            f"These should be angles in degrees with a period of {period:g}, but span {low:.3g} to "
            f"{high:.3g}. Convert radians with np.degrees, and directions with % 180; or, to a "
            "measure of smoothness, give their own period."
        )


def on_circle(values: np.ndarray, period: float) -> np.ndarray:
    """As complex numbers of length 1. Single precision is several times faster, and is ample."""
    angles = (values * (2 * np.pi / period)).astype(np.float32)
    vectors = np.empty(len(angles), complex)
    vectors.real, vectors.imag = np.cos(angles), np.sin(angles)
    return vectors


def winding_numbers(field: np.ndarray) -> np.ndarray:
    """How often a complex [x, y] field turns, anticlockwise round each square of four pixels."""
    # Each step serves the squares on both its sides, so a pinwheel cannot count for both.
    along_x = np.angle(field[1:] * field[:-1].conj())
    along_y = np.angle(field[:, 1:] * field[:, :-1].conj())
    loops = along_x[:, :-1] + along_y[1:] - along_x[:, 1:] - along_y[:-1]
    return np.rint(np.nan_to_num(loops) / (2 * np.pi)).astype(int)


def _area(places: Places) -> float:
    raster = places.once(_Spectrum).raster
    return float(raster.covered.sum() * raster.pixel**2)


class _Spectrum:
    """Power in rings of equal frequency. Shuffled values have the same power at every frequency."""

    def __init__(self, places: Places) -> None:
        pixel = np.clip(places.side / 160, places.spacing / 2, 2 * places.spacing)
        self.raster = places.raster(pixel)
        self.size = fft.next_fast_len(2 * max(self.raster.shape))
        self.step = 1 / (self.size * self.raster.pixel)
        steps = fft.fftfreq(self.size, 1 / self.size)
        n_rings = int(1 / (2.5 * max(self.raster.pixel, places.spacing) * self.step)) + 2
        radius = np.hypot(steps[:, None], steps).ravel()
        self.modes = np.flatnonzero((radius > 0) & (radius < n_rings + 0.5))
        self.ring = np.rint(radius[self.modes]).astype(np.intp) - 1
        self.n_modes = np.bincount(self.ring)
        self.frequency = np.bincount(self.ring, radius[self.modes]) / self.n_modes * self.step
        # Padding and the map's outline make neighbouring modes depend on each other.
        self.n_free = np.maximum(self.n_modes * self.raster.covered.sum() / self.size**2, 1)

    def peak_wavelength(self, vectors: np.ndarray) -> float:
        centred = vectors - vectors.mean()
        image = self.raster.sums(centred).astype(np.complex64)
        modes = fft.fft2(image, (self.size, self.size)).take(self.modes)
        total = np.vdot(centred, centred).real
        power = np.bincount(self.ring, modes.real**2 + modes.imag**2) / max(total, 1e-6)
        p = gammaincc(self.n_free, self.n_free * power / self.n_modes)
        if not (is_real := p * len(p) < _FALSE_COLUMNS).any():
            return np.nan
        excess = np.maximum(power - self.n_modes, 0)
        peak = self.frequency[np.argmax(excess * is_real)]
        for _ in range(3):  # the mean of a band around it is finer than the rings
            band = np.clip((peak / 2 - abs(self.frequency - peak)) / self.step + 0.5, 0, 1)
            peak = np.average(self.frequency, weights=excess**2 * band)
        return float(1 / peak)
