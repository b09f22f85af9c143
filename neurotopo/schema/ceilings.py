"""Noise ceilings, from the signal-to-noise ratio of single trials."""

import numpy as np
import xarray as xr

from neurotopo.schema.responses import point_dim


def has_ceiling(responses: xr.DataArray) -> bool:
    return "noise_ceiling" in responses.coords or _is_computable(responses)


def _is_computable(responses: xr.DataArray) -> bool:
    return "ncsnr" in responses.coords and bool({"n_repeats", "stimulus"} & set(responses.coords))


def noise_ceiling(responses: xr.DataArray, *, n_repeats: float | None = None) -> xr.DataArray:
    """The fraction of these responses' variance that is signal: ncsnr² / (ncsnr² + mean(1/n)).

    This is the ceiling on R²; its square root is the ceiling on r. `n` is the coordinate
    `n_repeats` over the images given, so select the evaluated images first. Single trials, which
    have `stimulus`, count as one; for other data `n_repeats` must be given, and is never guessed.
    Data that come with a ceiling carry it as the coordinate `noise_ceiling`, which is returned.

    Examples
    --------
    >>> voxel = xr.DataArray([[0.0, 1.0]], {"ncsnr": ("voxel", [1.0])}, ("voxel", "image"))
    >>> nt.noise_ceiling(voxel, n_repeats=3).values
    array([0.75])
    """
    point_dim(responses)
    if n_repeats is None and has_ceiling(responses) and not _is_computable(responses):
        ceiling = responses["noise_ceiling"].compute()
        if (ceiling > 1 + 1e-6).any():
            raise ValueError(
                f"noise_ceiling must be a fraction of the variance, but is as high as "
                f"{float(ceiling.max()):.3g}. If it is in percent, divide it by 100."
            )
        return ceiling
    if "ncsnr" not in responses.coords:
        raise ValueError("A noise ceiling needs the coordinate 'ncsnr', which these data lack.")
    if n_repeats is None and not has_ceiling(responses):
        raise ValueError(
            "A noise ceiling needs to know how many trials each response averages. Give n_repeats, "
            "as with .assign_coords(n_repeats=3); it is 1 for single trials."
        )
    given = responses.coords.get("n_repeats", 1) if n_repeats is None else n_repeats
    counts = xr.DataArray(given).reset_coords(drop=True).compute()
    if not (counts >= 1).all():
        raise ValueError(f"n_repeats must be at least 1, but is as low as {counts.min().item()}.")
    noise = (1 / counts).mean("image") if "image" in counts.dims else 1 / counts
    signal = responses["ncsnr"].compute().astype(np.float64) ** 2
    return (1 - noise / (signal + noise)).rename("noise_ceiling")
