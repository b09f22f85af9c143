"""From BOLD runs and their events to responses, through nilearn's general linear model."""

import json
import re
import warnings
from collections.abc import Callable
from functools import cache, partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.datasets.files.parsing import Paths, existing_files, reading
from neurotopo.datasets.files.responses import open_responses
from neurotopo.datasets.files.tables.events import read_confounds, read_events
from neurotopo.datasets.trials import average_repeats, label_trials
from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.threads import one_blas_thread
from neurotopo.schema.options import require_choice
from neurotopo.schema.responses import points_of
from neurotopo.schema.standardize import USABLE, reasons_unusable

_VALUES_PER_FIT = 2**22
_ENTITY = re.compile(r"(?:^|_)(sub|ses|task|run)-0*([a-zA-Z0-9]+)")
_RISE_SECONDS = 4.0  # before which a response is too small to be measured
_LARGEST_CONDITION_NUMBER = 1e8


def estimate_responses(
    bold: Paths,
    events: Paths,
    *,
    per: str = "trial",
    column: str = "trial_type",
    t_r: float | None = None,
    start_time: float | None = None,
    confounds: Paths | None = None,
    confound_columns: list[str] | None = None,
    hrf_model: str = "glover",
    high_pass: float = 0.01,
    noise_model: str = "ar1",
    progress: bool = True,
    **options: Any,
) -> xr.DataArray:
    """Fit nilearn's GLM to each run, and give its betas in percent of each voxel's mean signal.

    Parameters
    ----------
    bold, events
        The runs, in any format that `open_responses` reads, and a BIDS events.tsv for each.
    per
        "trial" gives each event a regressor and a response. "run" gives one for each condition in
        each run. "condition" averages those over the runs.
    column
        The column of the events that says what was shown, such as "stim_file". Rows that have
        "n/a" there are not modelled.
    t_r, start_time
        The seconds between frames, and the time of the first. By default `RepetitionTime` and
        `StartTime` of the .json file beside each run; without one, the header's value, and 0.
    confounds, confound_columns
        A table for each run, such as fMRIPrep's, and the columns of it to regress out.
    hrf_model, high_pass, noise_model
        "glover" or "spm"; the cutoff in Hz; and "ar1" or "ols". The defaults are nilearn's.
    options
        For `open_responses`, such as `mask`, `atlas` and `roi`.

    Returns
    -------
    (voxel, image) responses, with `run`, and with `stimulus` where labels repeat. A voxel that is
    constant or has a missing value in a run is NaN there.
    """
    require_choice("per", per, ("trial", "run", "condition"))
    require_choice("hrf_model", hrf_model, ("glover", "spm"))
    require_choice("noise_model", noise_model, ("ar1", "ols"))
    if stray := {"images", "runs", "conditions"} & set(options):
        raise TypeError(f"{stray.pop()}= does not apply here: the events say what was shown.")
    if (confounds is None) != (confound_columns is None):
        raise ValueError("Give confounds= and confound_columns= together.")
    tables = _one_for_each(events, "events")
    series, paths = open_responses(bold, **options), existing_files(bold)
    runs = [paths[k] for k in series.attrs.pop("run_files")]
    lengths, steps = series.attrs.pop("run_lengths"), series.attrs.pop("run_t_r")
    nuisance = [None] * len(runs) if confounds is None else _one_for_each(confounds, "confounds")
    for name, given in (("events", tables), ("confounds", nuisance)):
        if len(given) != len(runs):
            raise ValueError(f"{name} needs a file for each of {len(runs)} runs, not {len(given)}.")

    designs, shown = [], []
    for path, length, step, table, extra in zip(
        runs, lengths, steps, tables, nuisance, strict=True
    ):
        for other in filter(None, (table, extra)):
            _require_same_run(path, other)
        times = _frame_times(path, step or None, length, t_r, start_time)
        trials = read_events(table, column)
        regressors = extra and read_confounds(extra, confound_columns or [], len(times))
        is_own = np.arange(len(trials)) if per == "trial" else pd.factorize(trials["label"])[0]
        trials["trial_type"] = [f"event {number:07}" for number in is_own]
        designs.append(_design(times, trials, regressors, hrf_model, high_pass, table))
        shown.append(trials.drop_duplicates("trial_type")["label"].tolist())

    betas, start = [], 0
    bar = progress_bar("Fitting", len(runs), unit="run", show=progress)
    with bar, one_blas_thread():  # threads only slow these many small products
        for run, design, labels in zip(runs, designs, shown, strict=True):
            values = series.variable[:, start : (start := start + len(design))].values
            betas.append(_fit(values, design, noise_model, run)[:, : len(labels)])
            bar.update()
    points = points_of(series).drop_vars("serial", errors="ignore")
    responses = xr.DataArray(np.hstack(betas), points.coords, series.dims, "responses")
    labels = [label for own in shown for label in own]
    is_mixed = len(set(map(type, labels))) > 1
    responses = label_trials(responses, np.array(labels, str if is_mixed else None))
    responses.coords["run"] = ("image", np.repeat(np.arange(len(shown)) + 1, list(map(len, shown))))
    if per == "condition":
        responses = average_repeats(responses).drop_vars("frame", errors="ignore")
    facts = {"per": per, "hrf_model": hrf_model, "high_pass": high_pass, "noise_model": noise_model}
    return responses.assign_attrs(series.attrs | facts, made_by="estimate_responses")


def _one_for_each(given: Paths, name: str) -> list[Any]:
    """Runs may share a table."""
    listed: Any = given if isinstance(given, list | tuple) else existing_files(given, name)
    return [existing_files(each, name)[0] for each in listed]


def _require_same_run(bold: Path, table: Path) -> None:
    own, other = (dict(_ENTITY.findall(path.name)) for path in (bold, table))
    for named, path in ((own, bold), (other, table)):
        if plain := re.search(r"(?<![a-z])run_?0*(\d+)", path.name.lower()):
            named.setdefault("run", plain[1])
    if differing := [key for key in own if other.get(key, own[key]) != own[key]]:
        raise ValueError(
            f"{table.name} would be used for {bold.name}, but its name gives another "
            f"{differing[0]}. List both in the same order."
        )


def _frame_times(
    path: Path, in_header: float | None, count: int, t_r: float | None, start: float | None
) -> np.ndarray:
    stated = {}
    sidecar = path.with_name(re.sub(r"(\.func|\.dtseries)?\.\w+(\.gz)?$", ".json", path.name))
    if sidecar.is_file():
        with reading(sidecar):
            stated = dict(json.loads(sidecar.read_bytes()))
    found = {"t_r=": t_r, sidecar.name: stated.get("RepetitionTime")}
    if t_r is None:  # converters often leave a wrong value in the header
        found[f"the header of {path.name}"] = in_header
    values = {source: value for source, value in found.items() if value is not None}
    if not values or not all(isinstance(v, Real) and 0 < float(v) < 100 for v in values.values()):
        raise ValueError(
            f"Give t_r=, the seconds between the frames of {path.name}. Found: {values or 'none'}."
        )
    step, *others = map(float, values.values())
    if not np.allclose(others, step, rtol=1e-3):
        raise ValueError(
            f"The time between frames is in doubt: {values}. Correct one, or give t_r=."
        )
    return (stated.get("StartTime", 0.0) if start is None else start) + step * np.arange(count)


def _design(
    times: np.ndarray,
    trials: pd.DataFrame,
    regressors: np.ndarray | None,
    hrf_model: str,
    high_pass: float,
    table: Path,
) -> np.ndarray:
    """(frame, regressor), with the events' first."""
    from nilearn.glm.first_level import make_first_level_design_matrix

    earliest = trials.groupby("trial_type")["onset"].transform("min")
    if len(late := trials[(trials["onset"] >= times[-1]) | (earliest > times[-1] - _RISE_SECONDS)]):
        raise ValueError(
            f"Row {late['row'].iloc[0]} of {table.name} begins at {late['onset'].iloc[0]:g} s, but "
            f"the last frame is at {times[-1]:g} s, too early for its response. Check that both "
            "are in seconds and of one run, or remove the events at the very end."
        )
    with warnings.catch_warnings(action="ignore"):  # of impulses, and of what is refused below
        design = make_first_level_design_matrix(
            times,
            trials[["onset", "duration", "trial_type"]],
            hrf_model,
            high_pass=high_pass,
            add_regs=regressors,
            min_onset=min(-24, trials["onset"].min() - times[0]),
        ).to_numpy()
    scaled = design / np.linalg.norm(design, axis=0)
    if design.shape[1] >= len(times) or not np.linalg.cond(scaled) < _LARGEST_CONDITION_NUMBER:
        raise ValueError(
            f"The {design.shape[1]} regressors for {table.name} cannot be told apart in "
            f"{len(times)} frames. Remove events that coincide and confounds that are constant or "
            "repeated, or use per='run'."
        )
    return design


def _fit(values: np.ndarray, design: np.ndarray, noise_model: str, path: Path) -> np.ndarray:
    """(voxel, regressor) from (voxel, frame)."""
    betas = np.full((len(values), design.shape[1]), np.nan, np.float32)
    usable, n_centred = np.flatnonzero(reasons_unusable(values) == USABLE), 0
    model = cache(partial(_model, design))
    for voxels in np.array_split(usable, 1 + len(usable) * len(design) // _VALUES_PER_FIT):
        series = values.T[:, voxels].astype(np.float64)
        mean = series.mean(axis=0)
        n_centred += int(np.count_nonzero(mean < series.std(axis=0) / 2))
        if (is_positive := mean > 0).any():
            percent = 100 * (series[:, is_positive] / mean[is_positive] - 1)
            betas[voxels[is_positive]] = _betas(percent, model, noise_model).T
    if n_centred > 0.9 * len(usable):
        raise ValueError(
            f"The signal in {path.name} has no mean to take percentages of. Give runs that were "
            "neither centred nor z-scored."
        )
    return betas


def _model(design: np.ndarray, percent: int) -> Any:
    """For noise whose neighbouring frames correlate by so many percent."""
    from nilearn.glm import ARModel

    return ARModel(design, percent / 100)


def _betas(series: np.ndarray, model: Callable[[int], Any], noise_model: str) -> np.ndarray:
    """What nilearn's `run_glm` gives, which finds the voxels' autocorrelations one at a time."""
    betas = model(0).calc_beta @ series
    if noise_model == "ar1":
        errors, n = series - model(0).design @ betas, len(series)
        lagged = np.einsum("ij,ij->j", errors[1:], errors[:-1]) / (n - 1)
        variance = np.einsum("ij,ij->j", errors, errors) / n
        percent = (100 * lagged / np.where(variance > 0, variance, np.inf)).astype(int)
        for level in np.unique(percent):
            own = np.flatnonzero(percent == level)
            betas[:, own] = model(level).calc_beta @ model(level).whiten(series.take(own, axis=1))
    return betas
