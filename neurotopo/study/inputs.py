"""Opening what a study file names. The planner and the workers both come through here."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import neurotopo as nt
from neurotopo.schema.options import examples
from neurotopo.schema.responses import single_subject

Settings = dict[str, Any]


def open_brain(data: Settings, subject: int | str, seed: int) -> xr.DataArray:
    options = {key: value for key, value in data.items() if key != "kind"}
    if data["kind"] == "simulated":
        return nt.simulate(n_subjects=int(subject), seed=seed, **options).sel(subject=subject)
    if data["kind"] == "stores":
        stored = nt.load(data["store"])
        if isinstance(stored, xr.DataArray) and stored.sizes.get("subject", 1) > 1:
            names = stored["subject"].values.astype(str).tolist()
            if subject not in names:
                raise ValueError(f"the store has the subjects {examples(names)}, not {subject!r}")
            stored = stored.isel(subject=names.index(subject))
        brain = single_subject(stored, data["store"])
        return brain.assign_coords(subject=subject, image=brain["image"])
    if len(options.get("roi", ())) == 1:
        options["roi"] = options["roi"][0]  # which may be a whole atlas
    return getattr(nt, f"open_{data['kind']}")(subject, **options)


def open_pictures(data: Settings, images: np.ndarray) -> xr.DataArray | list[Path]:
    """The stimuli of these images, in this order."""
    if data["kind"] in ("nsd", "algonauts", "vim1"):
        return nt.open_stimuli(data["kind"], images=images, root=data.get("root"))
    if "images" not in data:
        raise ValueError("a model needs pictures: give data.images, or use activations instead")
    from neurotopo.datasets.files.pictures import find_images

    files = find_images(Path(data["images"]))
    by_label = {path.stem: path for path in files}
    if len(by_label) < len(files):
        raise ValueError(f"two pictures in {data['images']} have the same name")
    if absent := [label for label in images if str(label) not in by_label]:
        raise ValueError(f"{data['images']} has no picture named {examples(absent)}")
    return [by_label[str(label)] for label in images]


def open_activations(
    network: Settings, layers: list[str], images: np.ndarray, seed: int
) -> xr.DataArray:
    """A network's responses, where they need no extracting."""
    if "simulated" in network:
        options = dict(network["simulated"])
        own_seed = seed if options.pop("related") else seed + 1 + network["salt"]
        return nt.simulate("model", n_images=len(images), seed=own_seed, **options)
    responses = single_subject(nt.load(network["activations"]), network["activations"])
    if "unit" not in responses.dims:
        raise ValueError(f"activations must be on 'unit', but have {responses.dims}")
    if not (is_there := np.isin(images, responses["image"].values)).all():
        raise ValueError(
            f"the store lacks {np.count_nonzero(~is_there):,} of the subject's {len(images):,} "
            f"images, such as {examples(images[~is_there])}"
        )
    if layers:
        if unknown := set(layers) - set(known := layer_names(responses)):
            raise ValueError(
                f"the store has the layers [{examples(known, 20)}], not {examples(unknown)}"
            )
        responses = responses[np.isin(np.broadcast_to(responses["layer"], len(responses)), layers)]
    return responses.isel(image=np.isin(responses["image"].values, images))


def layer_names(responses: xr.DataArray) -> list[str]:
    return list(dict.fromkeys(np.ravel(responses.coords.get("layer", [])).tolist()))


def fingerprint(content: xr.DataArray | list[Path], *, values: str | None = None) -> str:
    """Changes when the values or labels do. `values`, if given, stands for the former."""
    if isinstance(content, list):
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in content]
        return hashlib.sha256(repr(stamps).encode()).hexdigest()
    if values is None and content.chunks is not None:
        values = content.data.name
    digest = hashlib.sha256(values.encode() if values else np.ascontiguousarray(content).data)
    for name in sorted(map(str, content.coords)):
        labels = content[name].values
        digest.update(
            name.encode() + (labels.astype(str) if labels.dtype == object else labels).tobytes()
        )
    return digest.hexdigest()
