"""Which images to test a mapping on."""

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.schema.responses import MIN_IMAGES, shown_by


def held_out_images(responses: xr.DataArray, fraction: float, seed: int | None) -> pd.Index:
    """The last images by label, or random ones; all trials of a stimulus stay together.

    In a time series, randomly chosen frames resemble their fitted neighbours and inflate r.
    """
    shown = responses[shown_by(responses)].values
    distinct = np.unique(shown)
    n_test = round(fraction * len(distinct))
    if fraction and min(n_test, len(distinct) - n_test) < MIN_IMAGES:
        raise ValueError(
            f"Too few images: holding out {fraction:.0%} of {len(distinct)} leaves fewer than "
            f"{MIN_IMAGES} to fit or to test on. Change the test fraction; 0 fits on all."
        )
    if seed is not None:
        distinct = np.random.default_rng(seed).permutation(distinct)
    is_test = np.isin(shown, distinct[len(distinct) - n_test :])
    return pd.Index(responses["image"].values[is_test])
