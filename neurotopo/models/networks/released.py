"""The Topographic DCNNs that their authors released."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from neurotopo.catalog import catalog_entry
from neurotopo.models.networks.topographic import (
    RESNET18_SHEETS,
    TopographicNetwork,
    resnet18_trunk,
)
from neurotopo.models.networks.weights import load_state, read_weights
from neurotopo.models.sheets.files import read_sheets
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.options import examples

_STEMS = {
    "simclr": "simclr_spatial_resnet18_swappedon_SineGrating2019_isoswap_3",
    "supervised": "supervised_spatial_resnet18_swappedon_SineGrating2019",
}
_PLAIN_SUPERVISED = "supervised_resnet18_lw0"
_ALPHA_SUFFIXES = {
    0: "_lw0",
    0.1: "_lw01",
    0.25: "",
    0.5: "_lwx2",
    1.25: "_lwx5",
    2.5: "_lwx10",
    25: "_lwx100",
}
_TRUNK_KEYS = ("classy_state_dict", "base_model", "model", "trunk")


def released_checkpoint(
    objective: str = "simclr", *, alpha: float = 0.25, seed: int = 0, root: PathLike | None = None
) -> Path:
    """The file of one released network, in your copy of the release.

    `root` is the folder that holds `tdann_data`; by default, the catalog's path for `tdann`.
    """
    entry = catalog_entry("tdann")
    if objective not in _STEMS or alpha not in _ALPHA_SUFFIXES:
        raise ValueError(
            f"The release has the objectives {examples(_STEMS)} at alpha "
            f"{examples(_ALPHA_SUFFIXES, 7)}, but got {objective!r} and {alpha}."
        )
    if not (root := root or entry.path):
        raise FileNotFoundError(
            f"Download the released networks from {entry.address}, and give the folder that holds "
            "tdann_data as root=, or in your catalog ('tdann: FOLDER')."
        )
    is_plain = objective == "supervised" and alpha == 0
    stem = _PLAIN_SUPERVISED if is_plain else _STEMS[objective] + _ALPHA_SUFFIXES[alpha]
    folder = f"{stem}_seed_{seed}_checkpoints" if seed else f"{stem}_checkpoints"
    places = [local_path(root) / place for place in _checkpoint_folders(entry.layout)]
    copies = (sorted(p.glob(f"**/{folder}/{entry.layout['checkpoint_file']}")) for p in places)
    found = next(filter(None, copies), [])
    if len(found) != 1:
        raise FileNotFoundError(
            f"Expected one {folder}/{entry.layout['checkpoint_file']} under {places[0]}, but "
            f"found {len(found)}. The release is at {entry.address}."
        )
    return found[0]


def _checkpoint_folders(layout: Mapping[str, Any]) -> list[str]:
    return [layout["checkpoints"], *layout.get("more_checkpoints", [])]


def load_released(checkpoint: PathLike, positions: PathLike | None = None) -> TopographicNetwork:
    """A released network with its sheets at the training scale, in evaluation mode.

    `positions` is the folder of its position files. It may be left out for a checkpoint that still
    lies in the release's folders, where the objective decides which positions belong to it.
    """
    path = local_path(checkpoint)
    trunk = read_weights(path)
    try:
        for key in _TRUNK_KEYS:
            trunk = trunk[key]
    except (KeyError, TypeError):
        raise ValueError(
            f"{path} is not a released checkpoint: it has no {' / '.join(_TRUNK_KEYS)}."
        ) from None
    state = {
        key.removeprefix("base_model."): value
        for key, value in trunk.items()
        if key.startswith("base_model.") and not key.startswith("base_model.fc.")
    }
    backbone = resnet18_trunk()
    load_state(backbone, state, path)
    positions = positions or _positions_beside(path)
    return TopographicNetwork(backbone, read_sheets(positions, layers=list(RESNET18_SHEETS))).eval()


def _positions_beside(checkpoint: Path) -> Path:
    objective = checkpoint.parent.name.partition("_")[0]
    layout = catalog_entry("tdann").layout
    places = _checkpoint_folders(layout)
    roots = [
        p for p in checkpoint.parents if any(checkpoint.is_relative_to(p / each) for each in places)
    ]
    pattern = {"simclr": "**/*NBVER2", "supervised": f"**/{_PLAIN_SUPERVISED}"}.get(objective)
    found: set[Path] = set()
    if roots and pattern:
        top = roots[-1] / layout["positions"]
        other = "supervised" if objective == "simclr" else "simclr"
        files = top.glob(f"{pattern}/**/layer4.1.*")
        found = {file.parent for file in files if other not in str(file.relative_to(top))}
    if len(found) != 1:
        raise FileNotFoundError(
            f"Cannot tell which positions belong to {checkpoint}: found "
            f"{examples(map(str, sorted(found))) or 'none'}. Give their folder as positions=."
        )
    return found.pop()
