"""The data catalog: where each dataset and set of weights lives, and on what terms."""

import os
from pathlib import Path
from typing import Any

import pydantic
import yaml

from neurotopo.runtime.paths import local_path
from neurotopo.schema.options import examples


class Entry(pydantic.BaseModel, extra="forbid", frozen=True):
    title: str
    address: str | None = None
    checksum: str | None = None  # "algorithm:hex", where the hex may be only the start
    terms: str
    citation: str
    layout: dict[str, Any] = pydantic.Field(default_factory=dict)
    path: str | None = None  # the user's own copy
    storage_options: dict[str, Any] = pydantic.Field(default_factory=dict)


def catalog_entry(name: str) -> Entry:
    """A dataset's or weights' entry, with any changes from the file `NEUROTOPO_CATALOG` names."""
    entries = _read(_shipped())
    if user_file := os.environ.get("NEUROTOPO_CATALOG"):
        _apply_changes(entries, local_path(user_file))
    if name not in entries:
        raise ValueError(f"The catalog has no entry {name!r}. It has {examples(entries, 20)}.")
    return Entry(**entries[name])


def _shipped() -> Path:
    """Inside the package in a wheel, and beside it in a clone."""
    package = Path(__file__).parent
    in_wheel = package / "data_catalog.yaml"
    return in_wheel if in_wheel.exists() else package.parent / in_wheel.name


def _read(path: Path) -> dict[str, Any]:
    try:
        entries = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
    except yaml.YAMLError as error:
        raise ValueError(f"The catalog {path} is not valid YAML: {error}") from None
    if not isinstance(entries, dict):
        raise ValueError(f"The catalog {path} must have lines such as 'nsd: /data/nsd'.")
    return entries


def _apply_changes(entries: dict[str, Any], user_file: Path) -> None:
    for name, given in _read(user_file).items():
        if name not in entries:
            raise ValueError(f"{user_file} names {name!r}, not one of {examples(entries, 20)}.")
        changes = given if isinstance(given, dict) else {"path": given}
        try:
            entry = Entry(**{**entries[name], **changes})
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise ValueError(
                f"In {user_file}, {name}.{first['loc'][0]}: {first['msg']}. "
                f"The keys are {examples(Entry.model_fields, 20)}."
            ) from None
        changes["layout"] = entries[name].get("layout", {}) | entry.layout
        if entry.path and "://" not in entry.path:
            changes["path"] = str(user_file.parent / Path(entry.path).expanduser())
        entries[name] |= changes
