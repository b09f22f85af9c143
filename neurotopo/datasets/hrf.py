"""A network's responses to a film, as a scanner would see them."""

from numbers import Real

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from neurotopo.schema.options import examples, require_choice
from neurotopo.schema.responses import point_dim

_HRF_SECONDS = 32
_SHORTEST_T_R, _LONGEST_T_R = 0.01, 16


def convolve_hrf(responses: xr.DataArray, *, t_r: float, hrf_model: str = "glover") -> xr.DataArray:
    """Delay and blur responses in time as blood flow does, so that they can meet a BOLD run.

    Each image is a frame of the run, shown for as long as that frame lasts, and the result is
    the signal at each frame's middle. The first image is taken to have been on the screen before
    the run began, so a response to a blank screen makes no transient. Each `run` stands alone.

    Parameters
    ----------
    responses
        One image for each frame, in the order of time. A coordinate `frame` overrides that order.
    t_r
        The seconds between frames.
    hrf_model
        "glover" or "spm", as in nilearn. A constant response keeps its value.

    Returns
    -------
    Responses with the same labels, declared a time series by `serial=True`.

    Examples
    --------
    >>> flash = xr.DataArray([np.arange(20) == 3], dims=("unit", "image"))
    >>> int(nt.convolve_hrf(flash, t_r=1.0).argmax("image")[0])
    8
    """
    point_dim(responses)
    require_choice("hrf_model", hrf_model, ("glover", "spm"))
    if not (isinstance(t_r, Real) and _SHORTEST_T_R <= t_r <= _LONGEST_T_R):
        raise ValueError(
            f"t_r must be the seconds between frames, from {_SHORTEST_T_R} to {_LONGEST_T_R}, but "
            f"got {t_r!r}."
        )
    dtype = np.result_type(responses.dtype, np.float32)
    blur = _blur(_runs_in_order(responses), _kernel(t_r, hrf_model)).astype(dtype)

    def blurred(values: np.ndarray) -> np.ndarray:
        return (blur @ values.reshape(-1, values.shape[-1]).T).T.reshape(values.shape)

    result = xr.apply_ufunc(
        blurred,
        responses.chunk(image=-1) if responses.chunks else responses,
        input_core_dims=[["image"]],
        output_core_dims=[["image"]],
        dask="parallelized",
        output_dtypes=[dtype],
        keep_attrs=True,
    ).transpose(*responses.dims)
    # Frames that showed the same picture are no longer repeats of each other.
    result = result.drop_vars("stimulus", errors="ignore").assign_coords(serial=True)
    return result.assign_attrs(t_r=t_r, hrf_model=hrf_model)


def _kernel(t_r: float, hrf_model: str) -> np.ndarray:
    from nilearn.glm.first_level import compute_regressor

    times = t_r * np.arange(int(_HRF_SECONDS / t_r) + 2)
    kernel = compute_regressor(np.array([[-t_r / 2], [t_r], [1]]), hrf_model, times)[0][:, 0]
    return kernel / kernel.sum()


def _runs_in_order(responses: xr.DataArray) -> list[np.ndarray]:
    """The places of each run's frames, in time."""
    table = pd.DataFrame({"label": responses["image"].values})
    for name in ("session", "run", "frame"):
        if name in responses.coords and responses[name].dims == ("image",):
            table[name] = responses[name].values
    time = "frame" if "frame" in table else "label"
    keys = [name for name in ("session", "run") if name in table]
    runs = [run for _, run in table.groupby(keys, dropna=False)] if keys else [table]
    runs = [run.sort_values("frame") for run in runs] if time == "frame" else runs
    for run in runs:
        if (np.diff(_numbers(run[time])) != 1).any():
            raise ValueError(
                f"The frames {examples(run[time], 8)} are not an unbroken series in order. "
                "Convolve before you select frames, and pad numbers in file names with zeros. Or "
                "number the frames in time: .assign_coords(frame=('image', numbers))."
            )
    return [run.index.to_numpy() for run in runs]


def _numbers(labels: pd.Series) -> np.ndarray:
    """Those in labels that differ by a number alone, as frame9 and frame10 do; else none."""
    if labels.dtype.kind in "iu":
        return labels.to_numpy(np.int64)
    parts = labels.astype(str).str.extract(r"^(.*?)(\d{1,18})(\D*)$")
    is_numbered = parts.notna().all(axis=None) and len(parts[[0, 2]].drop_duplicates()) == 1
    return parts[1].to_numpy(np.int64) if is_numbered and labels.dtype.kind != "f" else np.empty(0)


def _blur(runs: list[np.ndarray], kernel: np.ndarray) -> sparse.csr_array:
    """(frame, frame) weights. Lags that reach back past a run's start fall on its first frame."""
    lags = np.arange(len(kernel))
    earlier = np.concatenate([run[(np.arange(len(run))[:, None] - lags).clip(0)] for run in runs])
    frames = np.concatenate(runs)
    weights, places = np.tile(kernel, len(frames)), (frames.repeat(len(lags)), earlier.ravel())
    return sparse.csr_array((weights, places), shape=(len(frames), len(frames)))
