"""GIFTI files of values or labels on vertices."""

import math
import re
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from nibabel.openers import ImageOpener

from neurotopo.datasets.files.formats.scan import Hints, Scan
from neurotopo.datasets.files.formats.stored import Stored
from neurotopo.datasets.files.parsing import UnsupportedError, reading
from neurotopo.datasets.files.region_names import color_of, unless_no_region
from neurotopo.runtime.resources import require_memory
from neurotopo.schema.options import examples

_STRUCTURE = "AnatomicalStructurePrimary"
_UNSTATED = ("", "invalid", "other", "unknown")
_NOT_VALUES = ("pointset", "triangle", "node index", "vector", "rgb vector", "rgba vector")


def read_gifti(path: Path, _: Hints) -> Scan:
    _require_room(path)
    with reading(path):
        image = nib.GiftiImage.from_file_map({"image": nib.FileHolder(str(path))})
    intents = [nib.nifti1.intent_codes.label[array.intent] for array in image.darrays]
    described = list(zip(intents, image.darrays, strict=True))
    arrays = [array for intent, array in described if intent not in _NOT_VALUES]
    lists = [array.data.ravel() for intent, array in described if intent == "node index"]
    if not arrays:
        raise UnsupportedError(
            f"{path.name} holds a mesh or no values on vertices (its arrays: {examples(intents)})."
        )
    if len(lengths := {len(array.data) for array in arrays} | set(map(len, lists))) > 1:
        raise UnsupportedError(f"The arrays of {path.name} differ in length: {examples(lengths)}.")
    if not all(np.array_equal(each, lists[0]) for each in lists):
        raise UnsupportedError(f"The arrays of {path.name} list different vertices. Split it.")
    if 0 < intents.count("label") < len(arrays):
        raise UnsupportedError(f"{path.name} holds both labels and values. Split it.")
    values = np.concatenate([array.data.reshape(len(array.data), -1).T for array in arrays]).T
    table = {
        each.key: unless_no_region(each.label, is_clear=each.key == 0 and each.alpha == 0)
        for each in image.labeltable.labels
        if hasattr(each, "label")
    }
    hemi, mesh = _structure(image, path)
    return Scan(
        path,
        "surface",
        Stored.of_array(path, values),
        hemi=hemi,
        mesh=mesh,
        vertices=lists[0] if lists else None,
        # Workbench gives every file a table, with "???" alone.
        table=table if any(table.values()) else None,
    )


def _require_room(path: Path) -> None:
    """Its arrays are compressed, and are all unpacked as it is parsed."""
    with reading(path), ImageOpener(str(path)) as stream:
        start = stream.read(2**18)
    sizes = (
        re.search(rb"\b%s\s*=\s*[\"'](\d+)" % name, start)
        for name in (b"NumberOfDataArrays", b"Dim0", b"Dim1")
    )
    require_memory(
        2 * max(path.stat().st_size, 4 * math.prod(int(size[1]) or 1 for size in sizes if size)),
        task=f"Reading {path.name}",
        way_out="Convert it to .mgh or CIFTI, which can be read lazily.",
    )


def _structure(image: Any, path: Path) -> tuple[str | None, str]:
    """The hemisphere, and any sign that the mesh is not fsaverage."""
    metadata = [part.meta for part in (image, *image.darrays)]
    stated = {re.sub(r"[\W_]", "", meta.get(_STRUCTURE) or "").lower() for meta in metadata}
    if len(stated := stated - set(_UNSTATED)) > 1:
        raise UnsupportedError(f"{path.name} is of several structures: {examples(sorted(stated))}.")
    name = stated.pop() if stated else "cortex"
    sides = [hemi for hemi, word in (("lh", "left"), ("rh", "right")) if word in name]
    if len(sides) > 1:
        raise UnsupportedError(f"{path.name} holds both hemispheres. Split it, or use CIFTI.")
    suma = re.search(r"\bstd\.\d+\.[lr]h\b", " ".join(map(str, metadata[0].values())))
    mesh = name if "cortex" not in name else suma[0] if suma else ""
    return sides[0] if sides else None, mesh


def write_gifti(
    path: Path, values: np.ndarray, hemi: str, titles: list[str], table: dict[int, str] | None
) -> None:
    """(vertex, frame) values."""
    intent, labels = "none" if table is None else "label", nib.gifti.GiftiLabelTable()
    for code, name in (table or {}).items():
        labels.labels.append(nib.gifti.GiftiLabel(code, *color_of(code)))
        labels.labels[-1].label = name or "???"
    arrays = [
        nib.gifti.GiftiDataArray(frame, intent, meta={"Name": title})
        for frame, title in zip(values.T, titles, strict=True)
    ]
    meta = nib.gifti.GiftiMetaData({_STRUCTURE: "CortexLeft" if hemi == "lh" else "CortexRight"})
    nib.GiftiImage(darrays=arrays, labeltable=labels, meta=meta).to_filename(path)
