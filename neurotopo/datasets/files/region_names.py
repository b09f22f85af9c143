"""The names of regions' codes: from a label file's table, a table beside it, or the user."""

import colorsys
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from neurotopo.datasets.files.parsing import one_file, reading
from neurotopo.datasets.files.tables.cells import WHOLE_NUMBER, table_with
from neurotopo.runtime.paths import PathLike
from neurotopo.schema.options import examples

Names = Mapping[int, str]
GivenNames: TypeAlias = Names | Sequence[str] | pd.Series | pd.DataFrame | PathLike
_NO_REGION = re.compile(
    r"(.*[^a-z])?(unknown|background|unlabell?ed|unassigned|medial.?wall|\?\?\?)|none", re.I
)
_COLOR = re.compile(r"( [\d.]+){3,4}$|^([\d.]+ ){3,}(?=\S*[^\d.\s])")
_OURS = "# Written by neurotopo\n"
_CODE_HEADERS, _NAME_HEADERS = ("index", "code", "id", "value"), ("name", "label", "region", "roi")


def unless_no_region(name: str | None, *, is_clear: bool = False) -> str:
    """Atlases give what lies outside all their regions a name too, or else no colour."""
    return "" if is_clear or not name or _NO_REGION.fullmatch(name.strip()) else name


def color_of(code: int) -> tuple[float, float, float, float]:
    """Neighbouring codes get distant hues."""
    if not code:
        return 0.0, 0.0, 0.0, 0.0
    return (*colorsys.hsv_to_rgb(code * 0.618034 % 1, 0.75, 0.95 - code % 7 * 0.05), 1.0)


def parse_color_table(content: bytes, file: object) -> dict[int, str]:
    """FreeSurfer's .ctab: a code and a name on each line, with any colour before or after."""
    with reading(file):
        lines = content.decode("utf-8-sig").splitlines()
    names = {}
    for number, line in enumerate(lines, start=1):
        entry, _, comment = line.partition("#")
        if fields := entry.split():
            if len(fields) < 2 or not fields[0].lstrip("-").isdigit() or int(fields[0]) in names:
                raise ValueError(f"Line {number} of {file} must be a new code and a name: {line!r}")
            words = _COLOR.sub("", " ".join(fields[1:])) or fields[1]
            name = unless_no_region(words.strip('"'))
            spelt = re.fullmatch(r' name: (".*")', comment)
            names[int(fields[0])] = json.loads(spelt[1]) if spelt else name
    return names


def format_color_table(names: Names) -> str:
    lines = [_OURS]
    for code, name in names.items():
        word = re.sub(r"[\s#]", "_", name) or "Unknown"
        color = " ".join(str(round(255 * part)) for part in color_of(code)[:3])
        spelling = f" # name: {json.dumps(name)}" * (unless_no_region(word) != name)
        lines.append(f"{code} {word} {color} 0{spelling}\n")
    return "".join(lines)


def is_exported(table: Path) -> bool:
    return table.is_file() and table.read_bytes().startswith(_OURS.strip().encode())


def color_table_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.ctab")


def names_beside(path: Path) -> dict[int, str] | None:
    """The names in `<file>.ctab`, which the hemispheres may share."""
    for name in (path.name, re.sub(r"^[lr]h\.", "", path.name)):
        if (table := color_table_of(path.with_name(name))).exists():
            return parse_color_table(table.read_bytes(), table)
    return None


def given_names(names: GivenNames, codes: list[int]) -> dict[int, str]:
    """`codes` are those above zero that the atlas uses, in order."""
    if isinstance(names, str | os.PathLike):
        return _read_names(one_file(names, "names"))
    if isinstance(names, pd.DataFrame):
        columns = {str(key).lower(): values for key, values in names.items()}
        code, name = (
            next((columns[key] for key in headers if key in columns), None)
            for headers in (_CODE_HEADERS, _NAME_HEADERS)
        )
        if name is None:
            raise ValueError(f"names needs a column among {examples(_NAME_HEADERS)}.")
        return (
            given_names(name, codes)
            if code is None
            else _by_code(code, map(unless_no_region, name))
        )
    is_series = isinstance(names, pd.Series)
    if isinstance(names, Mapping) or (is_series and list(names.index) != list(range(len(names)))):  # type: ignore[arg-type]
        return _by_code(*zip(*names.items(), strict=True)) if len(names) else {}  # type: ignore[union-attr]
    if np.ndim(names) != 1:
        raise TypeError(f"names must be a dict, a list, a table or its path, but got {names!r}.")
    return _by_position([_text(name) for name in names], codes)


def _by_position(names: list[str], codes: list[int]) -> dict[int, str]:
    """A list does not say whether it starts at code 0 or 1, so only one reading may fit."""
    has_background = bool(names) and not unless_no_region(names[0])
    regions = names[has_background:]
    if len(regions) == len(codes):
        return dict(zip(codes, regions, strict=True))
    highest = max(codes, default=0)
    if len(regions) == highest or (has_background and len(regions) > highest):
        return dict(enumerate(regions, start=1))
    raise ValueError(
        f"names lists {len(names):,} regions ({examples(names, 3)}), but the atlas uses "
        f"{len(codes):,} codes above zero, up to {highest:,}, so it is unclear which is which. "
        "Give a dict such as {1: 'V1'}, or start the list with 'Background' for code 0."
    )


def _by_code(codes: Any, names: Any) -> dict[int, str]:
    found: dict[int, str] = {}
    for code, name in zip(codes, map(_text, names), strict=True):
        text = str(code).strip()
        if not (whole := WHOLE_NUMBER.fullmatch(text.removeprefix("-"))):
            raise ValueError(f"names must go from whole-number codes to names, but has {code!r}.")
        if found.setdefault(int(whole[1]) * (-1 if text[0] == "-" else 1), name) != name:
            raise ValueError(f"names gives the code {code} two names, one of them {name!r}.")
    return found


def _text(name: Any) -> str:
    return name.decode() if isinstance(name, bytes) else "" if pd.isna(name) else str(name)


def _read_names(path: Path) -> dict[int, str]:
    if path.suffix.lower() not in (".tsv", ".csv", ".xlsx"):
        return parse_color_table(path.read_bytes(), path)
    table = table_with(path, _CODE_HEADERS, _NAME_HEADERS)
    codes, names = table.named(_CODE_HEADERS), table.named(_NAME_HEADERS)
    if "" in names:
        raise ValueError(f"Row {table.numbers[names.index('')]} of {path.name} has no name.")
    return _by_code(codes, (unless_no_region(name, is_clear=name == "n/a") for name in names))
