"""Position files, one for each layer, in the layout of the authors' release."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from neurotopo.models.networks.topographic import RESNET18_SHEETS
from neurotopo.models.sheets.sheet import Sheet, with_neighborhoods
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.options import examples

_SUFFIXES = (".npz", ".pkl")
_KEYS = ("dims", "coordinates", "neighborhood_indices", "neighborhood_width")
_ARRAY_BUILDERS = {
    "_codecs.encode",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy._core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.numeric._frombuffer",
}
# The authors' later files, marked by a version.txt, are stretched by these factors for display.
_DISPLAY_FACTORS = {
    "layer1.0": 0.6,
    "layer1.1": 0.6,
    "layer2.0": 1.5,
    "layer2.1": 1.5,
    "layer3.0": 1.75,
    "layer3.1": 1.4,
    "layer4.0": 7.0,
    "layer4.1": 7.0,
}


def write_sheets(sheets: Mapping[str, Sheet], folder: PathLike) -> Path:
    """Write `<layer>.npz` files into a new or empty folder."""
    folder = local_path(folder)
    if folder.exists() and any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty. Choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, sheet in sheets.items():
        np.savez(
            folder / f"{name}.npz",
            name=name,
            dims=sheet.shape,
            coordinates=sheet.positions,
            neighborhood_indices=np.asarray(with_neighborhoods(sheet).neighborhoods),
            neighborhood_width=sheet.window,
            placed_on=np.array(sheet.placed_on, str),
        )
    return folder


def read_sheets(folder: PathLike, *, layers: Sequence[str] | None = None) -> dict[str, Sheet]:
    """Read a folder of `<layer>.npz` or `<layer>.pkl` files, at the scale used for training."""
    folder = local_path(folder)
    files = {
        path.stem: path
        for suffix in reversed(_SUFFIXES)
        for path in sorted(folder.glob(f"[!.]*{suffix}"))
    }
    missing = [name for name in layers or () if name not in files]
    if missing or not files:
        wanted = examples(missing, 8) or "any layer"
        raise FileNotFoundError(
            f"{folder} has no position file (.npz or .pkl) for {wanted}. "
            "Give the folder that holds files such as layer4.1.npz."
        )
    is_versioned = (folder / "version.txt").exists()
    sheets = {}
    for name in layers or files:
        sheet, is_ours = _read_sheet(files[name])
        sheets[name] = (
            sheet if is_ours and not is_versioned else _at_training_scale(name, sheet, is_versioned)
        )
    return sheets


def _read_sheet(path: Path) -> tuple[Sheet, bool]:
    """And whether `write_sheets` wrote it, with 32-bit unit numbers and 64-bit positions."""
    try:
        with path.open("rb") as file:
            fields = np.load(file) if path.suffix == ".npz" else _ArrayUnpickler(file).load()
            fields = fields if isinstance(fields, Mapping) else vars(fields)
            shape, positions, neighborhoods, window = (fields[key] for key in _KEYS)
            placed_on = tuple(map(str, fields.get("placed_on", ())))
        sheet = Sheet(
            tuple(map(int, shape)),
            np.asarray(positions, np.float64),
            float(window),
            np.asarray(neighborhoods).astype(np.int32),
            placed_on,
        )
    except (KeyError, ValueError, TypeError, EOFError, pickle.PickleError, BadZipFile) as error:
        raise ValueError(f"{path} is not a position file with {examples(_KEYS)}: {error}") from None
    return sheet, np.asarray(neighborhoods).dtype == np.int32 and np.asarray(
        positions
    ).dtype == np.float64


def _at_training_scale(name: str, sheet: Sheet, is_versioned: bool) -> Sheet:
    """The file's own window width shows its scale, also where version.txt was not copied."""
    if name in RESNET18_SHEETS:
        side, overlap = RESNET18_SHEETS[name]
        window = side / (sheet.shape[2] * (1 - overlap) + overlap)
        for factor in (1, _DISPLAY_FACTORS[name]):
            if np.isclose(sheet.window / factor, window, rtol=0.05):
                return replace(
                    sheet, positions=sheet.positions / factor, window=sheet.window / factor
                )
    if not is_versioned:
        return sheet
    raise ValueError(
        f"The position files have a version.txt, and the {sheet.window:.3g} mm window of {name} "
        "fits neither the training scale nor the display scale. If they are at the scale that "
        "you want, remove version.txt."
    )


class _Fields:
    """Stands in for the authors' class in a pickle."""


class _ArrayUnpickler(pickle.Unpickler):
    """Builds arrays and plain data only, so that a file cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if name == "LayerPositions":
            return _Fields
        if f"{module}.{name}" in _ARRAY_BUILDERS:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not plain data")
