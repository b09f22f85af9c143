"""One mapping, from responses to a folder with its store, figures and summary."""

import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from neurotopo.analysis.agreement import correspondence
from neurotopo.datasets.files.export import export_map
from neurotopo.mapping.assign import assign
from neurotopo.mapping.score import score
from neurotopo.mapping.smooth import assign_smooth
from neurotopo.mapping.soft import soft_match
from neurotopo.plot.cortex.flatmap import plot_flatmap
from neurotopo.plot.sheet import plot_sheet
from neurotopo.plot.volume import plot_volume
from neurotopo.runtime.extras import require_extra
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.grids import is_volume
from neurotopo.schema.independence.dependence import Dependence
from neurotopo.schema.independence.splits import hold_out
from neurotopo.schema.mappings import SIDES, Side, other_side, pair_indices, regions_of, side_of
from neurotopo.schema.responses import is_simulated, same_images, single_subject
from neurotopo.schema.weights import mean_r
from neurotopo.store import is_store, save

_OUTPUTS = ("mapping.zarr", "scores.zarr", "flatmap.png", "sheet.png", "volume.png", "summary.txt")
_MAP_NAME = re.compile(r"([lr]h\.)?(source|target)_(r|partner|partner_roi)\..+")


def map_to_folder(
    source: xr.DataArray,
    target: xr.DataArray,
    out: PathLike,
    *,
    files: dict[str, Path],
    prior: dict[str, Any] | None = None,
    is_soft: bool = False,
    test_fraction: float = 0.2,
    shuffle_seed: int | None = None,
    overwrite: bool = False,
    **resources: Any,
) -> str:
    """Fit on most images, score on the rest, write everything, and return the summary."""
    out = local_path(out)
    existing = [out / name for name in _OUTPUTS if (out / name).exists()]
    existing += [path for path in out.glob("maps/*") if _MAP_NAME.fullmatch(path.name)]
    if existing and not overwrite:
        raise FileExistsError(f"{existing[0]} exists. Choose another --out, or add --overwrite.")
    source, target = single_subject(source, "source"), single_subject(target, "target")
    images = same_images(source=source, target=target)
    source, target = (side.assign_coords(image=side["image"]) for side in (source, target))
    network = next((side for side in (source, target) if "unit" in side.dims), None)
    dependence = Dependence.of(source, target, same_pictures=network)
    rule = "last" if shuffle_seed is None else "random"
    is_fit, is_test = np.ones(len(images), bool), np.zeros(len(images), bool)
    if test_fraction:
        is_fit, is_test = hold_out(dependence, test_fraction, shuffle_seed or 0, rule=rule)
    # A mask keeps the stored order, which may be that of time.
    fit, test = (
        [side.isel(image=np.isin(side["image"], images[part])) for side in (source, target)]
        for part in (is_fit, is_test)
    )
    out.mkdir(parents=True, exist_ok=True)

    algorithm = soft_match if is_soft else assign if prior is None else assign_smooth
    mapping = algorithm(fit[0], fit[1], **(prior or {}), **resources)
    scores = score(mapping, *test) if test_fraction else None

    save(mapping, out / "mapping.zarr", overwrite=overwrite)
    # No part of an earlier run may stay beside the new mapping.
    for path in existing:
        if path.is_file():
            path.unlink()
        elif path.name == "scores.zarr" and is_store(path):
            shutil.rmtree(path)
    if scores is not None:
        save(scores, out / "scores.zarr")
    summary = summarize(mapping, scores, rule, dependence)
    (out / "summary.txt").write_text(summary + "\n", encoding="utf-8")
    for side in SIDES:
        _export(mapping, scores, side, files[side], out / "maps")
    skipped = _draw(mapping, scores, source, target, out)
    written = ", ".join(name for name in (*_OUTPUTS, "maps") if (out / name).exists())
    return f"{summary}\n\nWrote {written} in {out}{skipped}"


def summarize(
    mapping: xr.Dataset, scores: xr.Dataset | None, rule: str, dependence: Dependence
) -> str:
    rows = [("Data", "simulated")] if is_simulated(mapping) else []
    for side in SIDES:
        reasons = (
            pd.Series(mapping[f"{side}_left_out"].values).value_counts().drop("", errors="ignore")
        )
        left_out = ", ".join(f"{count:,} ({reason})" for reason, count in reasons.items())
        size = f"{mapping.sizes[side]:,} {mapping.attrs[f'{side}_dim']}s"
        rows.append((side.capitalize(), f"{size}; left out: {left_out or 'none'}"))
    rows.append(("Assumed", dependence.describe()))
    if not dependence.has_repeats:
        rows.append(("", "each frame shows something new; if stimuli repeat, give --labels"))
    if not dependence.run.any():
        rows.append(("", "all frames are of one run; if not, give --runs"))
    rows.append(
        (
            "Pairs",
            f"{mapping.sizes['pair']:,}" + ", soft; means are by weight" * ("weight" in mapping),
        )
    )
    if "forced" in mapping:
        radii = " and ".join(f"{mapping.attrs[f'{side}_radius']:.3g}" for side in SIDES)
        stopped = f"{mapping.sizes['iteration']} iterations (stopped by: {mapping.stop_reason})"
        rows.append(("Prior", f"radii {radii} mm; {stopped}; {int(mapping.forced.sum()):,} forced"))
    if "n_still_changing" in mapping.attrs:
        share = mapping.n_still_changing / mapping.sizes["pair"]
        rows.append(
            (
                "Still changing",
                f"{mapping.n_still_changing:,} pairs ({share:.0%}) in the last iteration",
            )
        )
    rows.append(("Fitted r", f"{mean_r(mapping):.4f} (mean; {mapping.sizes['image']:,} images)"))
    if scores is None:
        rows.append(("Held-out r", "not measured: no images were held out"))
    else:
        which = f"images of the {rule} stimuli" if dependence.has_repeats else f"{rule} images"
        counts = f"{scores.n_images:,} {which}, {int(scores.r.count()):,} pairs"
        if n_between := len(dependence.images) - mapping.sizes["image"] - scores.n_images:
            counts += f"; {n_between:,} next to them were not fitted"
        rows.append(("Held-out r", f"{mean_r(scores):.4f} (mean; {counts})"))
        if "r_normalized" in scores:
            rows.append(("  over ceiling", f"{mean_r(scores, 'r_normalized'):.4f}"))
    if all(f"{side}_roi" in mapping.coords for side in SIDES):
        source_names, target_names = (set(regions_of(mapping, side)) - {""} for side in SIDES)
        if source_names & target_names:
            shares = correspondence(mapping).to_series()
            rows.append(("Same region", ", ".join(f"{n} {v:.1%}" for n, v in shares.items())))
    return "\n".join(f"{name:<16}{value}" for name, value in rows)


def _is_on_fsaverage(responses: xr.DataArray) -> bool:
    return {"hemi", "vertex"} <= set(responses.coords) and "space" not in responses.coords


def _export(
    mapping: xr.Dataset, scores: xr.Dataset | None, side: Side, file: Path, folder: Path
) -> None:
    """A side's maps in the format of its file, if it has places that a brain viewer knows."""
    points, partners = side_of(mapping, side), side_of(mapping, other_side(side))
    suffixes: tuple[str, str | None]
    name, like = file.name.lower(), None
    if name.endswith((".pscalar.nii", ".ptseries.nii")):
        suffixes, like = (".pscalar.nii", None), file
    elif not {"grid", "surface"} & set(points.coords):
        return
    elif "structure" in points.coords:
        suffixes = ".dscalar.nii", ".dlabel.nii"
    elif own := re.search(r"\.(mg[hz]|nii(\.gz)?)$", name):
        suffixes = own[0], own[0]
    else:
        suffixes = (".nii.gz", ".nii.gz") if is_volume(points) else (".func.gii", ".label.gii")
    maps = {"r": (mapping if scores is None else scores)["r"].rename(_r_title(scores))}
    if (labels := mapping[f"pair_{other_side(side)}"]).dtype.kind in "iu":
        maps["partner"] = labels.rename("Partner")
    if "roi" in partners.coords and suffixes[1]:
        regions = regions_of(mapping, other_side(side))[pair_indices(mapping, other_side(side))]
        maps["partner_roi"] = xr.DataArray(regions, dims="pair", name="Partner's region")
    hemis = set(np.ravel(points.coords.get("hemi", "")).tolist())
    prefix = (
        f"{hemis.pop()}." if hemis in ({"lh"}, {"rh"}) and "structure" not in points.coords else ""
    )
    for title, values in maps.items():
        path = folder / f"{prefix}{side}_{title}{suffixes[title == 'partner_roi']}"
        export_map(values, path, mapping=mapping, side=side, like=like)


def _r_title(scores: xr.Dataset | None) -> str:
    return "Fitted r" if scores is None else "Held-out r"


def _draw(
    mapping: xr.Dataset,
    scores: xr.Dataset | None,
    source: xr.DataArray,
    target: xr.DataArray,
    out: Path,
) -> str:
    """Return a note on anything that could not be drawn."""
    skipped = ""
    title = _r_title(scores)
    quality = (mapping if scores is None else scores)["r"].rename(title)
    plot: Any
    for side, responses in zip(SIDES[::-1], (target, source), strict=True):
        if _is_on_fsaverage(responses):
            plot, name = plot_flatmap, "flatmap.png"
            try:
                require_extra("viewer", "cortex", purpose="The flat map")
            except ModuleNotFoundError as error:
                skipped = f"\n{error}"
                continue
        elif "x" in responses.coords and "z" not in responses.coords:
            plot, name = plot_sheet, "sheet.png"
        elif is_volume(responses) and responses["z"].notnull().all():
            plot, name = plot_volume, "volume.png"
        else:
            continue
        if (out / name).exists():
            continue
        figure = Figure(figsize=(12, 5.4), layout="constrained")
        partners, strength = figure.subplots(*(2, 1) if plot is plot_volume else (1, 2))
        plot(mapping, side=side, opacity=quality.rename(title.lower()), ax=partners).set_title(
            f"The {side}, coloured by its partners"
        )
        if quality.notnull().any():
            plot(mapping, quality, side=side, opacity=False, ax=strength).set_title(title)
        figure.savefig(out / name, dpi=130, bbox_inches="tight")
    return skipped
