"""What each kind of task does, on a worker. A job returns its result, or writes it to `out`."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import neurotopo as nt
from neurotopo.analysis.agreement import correspondence_chance, score_by_roi
from neurotopo.analysis.competition import compete
from neurotopo.analysis.encoding.subject_ceiling import subject_ceiling
from neurotopo.analysis.encoding.voxelwise import fit_encoding
from neurotopo.analysis.nulls.replicates import null_mapping
from neurotopo.datasets.subjects import stack_subjects
from neurotopo.schema.responses import mark_simulated, point_dim
from neurotopo.study.holdout import held_out_images
from neurotopo.study.inputs import Settings, open_activations, open_brain, open_pictures

Inputs = dict[str, Any]
_CHUNKS = {"image": -1, "voxel": 2048, "unit": 2048}


def brain(
    _: Inputs,
    out: Path,
    *,
    data: Settings,
    subject: Any,
    seed: int = 0,
    geometry: str | None = None,
) -> xr.DataArray:
    responses = nt.with_geometry(open_brain(data, subject, seed), folder=geometry)
    return responses.copy(
        data=responses.chunk({dim: _CHUNKS[str(dim)] for dim in responses.dims}).data
    )


def image_list(_: Inputs, out: Path, *, images: list) -> xr.DataArray:
    return xr.DataArray(np.arange(len(images)), {"image": np.array(images)}, "image")


def labels(
    _: Inputs, out: Path, *, images: list, labels: list[str], categories: list[str]
) -> xr.DataArray:
    return xr.DataArray(
        labels, {"image": np.array(images)}, "image", attrs={"categories": categories}
    )


def split(
    inputs: Inputs, out: Path, *, fraction: float | None, seed: int | None = None
) -> xr.DataArray:
    (data,) = inputs.values()
    images = data["image"].values
    is_test = (
        data["shared"].values
        if fraction is None
        else np.isin(images, held_out_images(data, fraction, seed))
    )
    return xr.DataArray(is_test.astype(bool), {"image": images}, "image", "is_test")


def activations(
    inputs: Inputs, out: Path, *, network: Settings, layers: list[str], seed: int
) -> xr.DataArray:
    return open_activations(network, layers, inputs["images"]["image"].values, seed)


def make_extractor(
    network: Settings,
    layers: list[str],
    pictures: Any,
    seed: int,
    device: str | None,
    one_layer: bool = False,
) -> Any:
    from neurotopo.models.extraction.extractor import Extractor
    from neurotopo.models.extraction.image_sources import image_source
    from neurotopo.models.networks.named import load_network

    options: Settings = {
        "positions": network.get("positions"),
        "seed": seed,
        "progress": device == "cpu",
    }
    loaded = load_network(network["model"], network.get("weights"), **options)
    return Extractor(
        loaded,
        image_source(pictures),
        layer=layers or (loaded.layers[-1:] if one_layer else loaded.layers),
        step=network["step"],
        transform=None,
        batch_size=None,
        device=device,
    )


def extract(
    inputs: Inputs,
    out: Path,
    *,
    network: Settings,
    layers: list[str],
    seed: int,
    data: Settings,
    weights: str,
) -> None:
    from neurotopo.models.extraction.sampling import extract_sample, sample_template
    from neurotopo.models.networks.weights import state_digest

    images = inputs["images"]["image"].values
    extractor = make_extractor(network, layers, open_pictures(data, images), seed, None)
    if network.get("weights") != "untrained" and state_digest(extractor.module) != weights:
        raise ValueError("The weights have changed since the run began. Run it again.")
    template = sample_template(extractor, network.get("max_units"), seed)
    extract_sample(extractor, template.assign_coords(image=images), out)


def mapping(inputs: Inputs, out: Path, *, prior: Settings | None) -> xr.Dataset:
    sides = [_images(inputs, side, test=False) for side in ("source", "target")]
    if prior is None:
        return nt.assign(sides[0], sides[1], progress=False)
    checkpoint = out.with_name(f"{out.name}.checkpoint")
    return nt.assign_smooth(sides[0], sides[1], **prior, checkpoint=checkpoint, progress=False)


def measure(inputs: Inputs, out: Path, *, seed: int) -> xr.Dataset:
    fitted = inputs["mapping"]
    held_out = [_images(inputs, side, test=True) for side in ("source", "target")]
    scores = nt.score(fitted, held_out[0], held_out[1], progress=False)
    metrics = {str(name): values for name, values in score_by_roi(fitted, scores).items()}
    if fitted.attrs["target_dim"] == "voxel":
        metrics |= {
            "correspondence": nt.correspondence(fitted),
            "chance": correspondence_chance(fitted),
        }
    result = xr.Dataset({"held_out_r": scores["r"]})
    if _is_placed(fitted, "target"):
        metrics |= _topography(fitted, seed)
        if _is_placed(fitted, "source"):
            curve = nt.smoothness_curve(fitted)
            result["smoothness"] = curve.reset_coords(drop=True)
            result["smoothness_chance"] = float(curve["chance"])
    result["value"] = _by_metric(metrics)
    reasons = {
        name: values["reason"] for name, values in metrics.items() if "reason" in values.coords
    }
    result["reason"] = _by_metric(reasons, "").reindex_like(result["value"], fill_value="")
    return mark_simulated(result, fitted)


def null(inputs: Inputs, out: Path, *, null: str, index: int, seed: int) -> xr.DataArray:
    sides = inputs["source"], inputs["target"]
    replicate = null_mapping(
        inputs["mapping"], *sides, null=null, index=index, seed=seed, progress=False
    )
    return _by_metric(_topography(replicate, seed))


def competition(
    inputs: Inputs, out: Path, *, roles: list[str], n_units: int | None, seed: int
) -> xr.Dataset:
    networks = {role: _images(inputs, f"network {role}", test=False) for role in roles}
    voxels = _images(inputs, "brain", test=False)
    return compete(networks, voxels, n_units=n_units, seed=seed, progress=False)


def encoding(inputs: Inputs, out: Path, *, n_components: int | None, seed: int) -> xr.Dataset:
    options: Settings = {"n_components": n_components, "best_layer": "roi", "seed": seed}
    # Without `encode`'s warning about penalties, which the report gives as a column instead.
    options |= {"test": _test(inputs), "alphas": None, "folds": 5, "progress": False}
    return fit_encoding(inputs["features"], inputs["brain"], **options)


def ceiling(inputs: Inputs, out: Path, *, seed: int) -> xr.Dataset:
    images = inputs["split"]["image"].values
    brains = [data.sel(image=images) for name, data in inputs.items() if name.startswith("brain ")]
    return subject_ceiling(stack_subjects(brains), test=_test(inputs), seed=seed, progress=False)


def rdm(inputs: Inputs, out: Path, *, stages: list[str]) -> xr.DataArray:
    responses = inputs["responses"].sel(image=inputs["labels"]["image"].values)
    dim = point_dim(responses)
    by = "roi" if dim == "voxel" else "layer"
    names = np.broadcast_to(responses.coords.get(by, stages[0]), responses.sizes[dim])
    chosen = responses.assign_coords(stage=(dim, names)).isel({dim: np.isin(names, stages)})
    return nt.rdm(chosen, by="stage", progress=False).sel(stage=stages)


def contrast(inputs: Inputs, out: Path, **options: Any) -> xr.Dataset:
    categories, mean = inputs["labels"].attrs["categories"], _rdms(inputs).mean("subject")
    extras = {"distributions": True, "paper_tests": True, "progress": False}
    result = nt.category_contrast(
        mean, inputs["labels"], categories=categories, **extras, **options
    )
    return result.assign(rdm=mean.reset_coords(drop=True))


def trend(inputs: Inputs, out: Path, **options: Any) -> xr.Dataset:
    categories, mean = inputs["labels"].attrs["categories"], _rdms(inputs).mean("subject")
    options |= {"stages": mean["stage"].values.tolist(), "categories": categories}
    result = nt.category_trend(mean, inputs["labels"], progress=False, **options)
    effects = ["|d|" if name == "d" else name for name in result["effect"].values]
    return result.assign_coords(effect=effects, stages=" → ".join(options["stages"]))


def rdm_comparison(inputs: Inputs, out: Path) -> xr.DataArray:
    brains, model = _rdms(inputs).rename(stage="roi"), inputs["model"].rename(stage="layer")
    return nt.compare_rdms(brains, model, progress=False)


def _rdms(inputs: Inputs) -> xr.DataArray:
    """On `subject`, which for a network has one entry."""
    parts = [data for name, data in inputs.items() if name.startswith("rdm")]
    subjects = [part["subject"].item() if "subject" in part.coords else 0 for part in parts]
    stacked = xr.concat([part.reset_coords(drop=True) for part in parts], "subject")
    return mark_simulated(stacked.assign_coords(subject=subjects), *parts).compute()


def _test(inputs: Inputs) -> np.ndarray:
    return inputs["split"]["image"].values[inputs["split"].values]


def _images(inputs: Inputs, name: str, *, test: bool) -> xr.DataArray:
    """A mask keeps the stored order, in which dask selects cheaply."""
    wanted = inputs["split"]["image"].values[inputs["split"].values == test]
    return inputs[name].isel(image=np.isin(inputs[name]["image"].values, wanted))


def _is_placed(fitted: xr.Dataset, side: str) -> bool:
    has_map = f"{side}_x" in fitted.coords and f"{side}_z" not in fitted.coords
    return has_map and bool(fitted[f"{side}_x"].notnull().any())


def _topography(fitted: xr.Dataset, seed: int) -> dict[str, xr.DataArray]:
    return {
        "n_clusters": nt.count_clusters(fitted),
        "entropy": nt.spatial_entropy(fitted, seed=seed),
        "ripley_k": nt.ripley_k(fitted),
    }


def _by_metric(metrics: dict[str, xr.DataArray], missing: Any = np.nan) -> xr.DataArray:
    parts = [values.reset_coords(drop=True) for values in metrics.values()]
    return xr.concat(parts, "metric", join="outer", fill_value=missing).assign_coords(
        metric=list(metrics)
    )
