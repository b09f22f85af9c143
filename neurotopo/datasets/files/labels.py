"""Tables that give each image a label."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from neurotopo.datasets.files.cells import (
    SEPARATORS,
    WHOLE_NUMBER,
    Row,
    header_key,
    possible_tables,
    require_one_spelling,
)
from neurotopo.datasets.files.pictures import SUFFIXES
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.options import examples

_ID_HEADER = re.compile(
    r"(image|img|picture|photo|stimulus|stim|file|nsd)s?(id|name|file|filename|path|number|no|index)?|id"
)
_LABEL_HEADERS = ("label", "category", "class")
_NO_LABEL = ("", "na", "n/a", "#n/a", "nan", "null", "-")
_EXTENSION = re.compile(f"({'|'.join(map(re.escape, SUFFIXES))})$", re.IGNORECASE)


def read_labels(
    path: PathLike,
    *,
    column: str | None = None,
    id_column: str | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
) -> xr.DataArray:
    """Read a CSV, TSV or xlsx table of image labels, as lower-case strings on `image`.

    The header may have titles above it. Ids that are file names lose their folder and extension;
    plain whole numbers become integers. Images whose label is empty or NA are left out.

    Parameters
    ----------
    column
        The labels' column: by default the only other one, or the one called label, category or
        class.
    id_column
        The ids' column: by default the one with a name like image, file name, id or nsdId.
        NSD's 1-based "73KID" is converted to nsdId.
    """
    path = local_path(path)
    tables = possible_tables(path, sheet=sheet, encoding=encoding)
    (header_number, header), rows = _find_table(tables, id_column, path)
    place = f"Row {header_number} of {path.name}"
    id_at = _id_position(header, id_column, place)
    label_at = _label_position(header, id_at, column, place)

    entries: list[tuple[int, str, str]] = []
    for number, cells in rows:
        is_comment = cells[0].startswith("#") and not cells[0][1:2].isdigit()
        if is_comment or list(map(header_key, cells)) == list(map(header_key, header)):
            continue
        if any(cells[len(header) :]):
            raise ValueError(
                f"Row {number} of {path.name} has more cells than the header: {cells}. "
                "Put quotation marks around text that holds the separator."
            )
        if len(cells) == 1 and set(cells[0]) & set(SEPARATORS):
            raise ValueError(f"Row {number} of {path.name} uses another separator: {cells[0]!r}.")
        if any("\n" in cell for cell in cells):
            raise ValueError(
                f"Row {number} of {path.name} has a line break in a cell. Remove it, or close the "
                "quotation mark before it."
            )
        cells = cells + [""] * len(header)
        image, label = cells[id_at], cells[label_at]
        label = " ".join(label.casefold().split())
        if label in _NO_LABEL:
            continue
        if not image or re.fullmatch(r"#[a-z/0]+[!?]", label):
            problem = "has no image" if not image else "is a spreadsheet error"
            raise ValueError(f"Row {number} of {path.name}: the label {label!r} {problem}.")
        entries.append((number, image, label))
    if not entries:
        raise ValueError(f"{path.name} has no labels under {header[label_at]!r}.")

    numbers, ids, labels = map(list, zip(*entries, strict=True))
    require_one_spelling(numbers, labels, path)
    images = _image_labels(numbers, ids, header_key(header[id_at]) == "73kid", path)
    first: dict[int | str, tuple[int, str]] = {}
    for number, image_label, label in zip(numbers, images, labels, strict=True):
        earlier_number, earlier = first.setdefault(image_label, (number, label))
        if earlier != label:
            raise ValueError(
                f"Image {image_label!r} is {earlier!r} in row {earlier_number} of {path.name}, "
                f"but {label!r} in row {number}."
            )
    values = np.array([label for _, label in first.values()])
    return xr.DataArray(
        values, {"image": np.array(list(first))}, "image", header[label_at].casefold()
    )


def _is_id(cell: str, id_column: str | None) -> bool:
    if id_column is not None:
        return header_key(cell) == header_key(id_column)
    return bool(_ID_HEADER.fullmatch(header_key(cell))) or header_key(cell) == "73kid"


def _find_table(
    tables: dict[str, list[Row]], id_column: str | None, path: Path
) -> tuple[Row, list[Row]]:
    """The header is the first row with two or more names, of which one names the ids."""
    found = {}
    for name, rows in tables.items():
        for k, (_, cells) in enumerate(rows):
            if sum(map(bool, cells)) > 1 and any(_is_id(cell, id_column) for cell in cells):
                start = k + _is_title(rows[k : k + 2], id_column, path)
                found[name] = rows[start], rows[start + 1 :]
                break
    found = {
        name: (header, rows)
        for name, (header, rows) in found.items()
        if any(sum(map(bool, cells)) > 1 for _, cells in rows)
    } or found
    if len(found) > 1:
        raise ValueError(
            f"{path.name} can be read as a table in several ways ({', '.join(found)}). "
            "Choose with sheet=, or use one separator throughout."
        )
    if not found:
        number, cells = next((rows[0] for rows in tables.values() if rows), (1, []))
        raise ValueError(
            f"{path.name} needs a header with a column of ids, named {id_column or 'image'!r} or "
            f"chosen with id_column=, and a column of labels. Row {number} is {examples(cells)}."
        )
    return next(iter(found.values()))


def _is_title(rows: list[Row], id_column: str | None, path: Path) -> bool:
    """A title such as "Images, second try" looks like a header too."""
    if len(rows) < 2:
        return False
    (first_number, first), (number, second) = rows
    columns = zip(first, second, strict=False)
    if not any(_is_id(upper, id_column) and _is_id(lower, id_column) for upper, lower in columns):
        return False
    if not any(header_key(cell) in _LABEL_HEADERS for cell in second):
        raise ValueError(
            f"Rows {first_number} and {number} of {path.name} could each be the header."
        )
    return True


def _id_position(header: list[str], id_column: str | None, place: str) -> int:
    positions = [k for k, cell in enumerate(header) if _is_id(cell, id_column)]
    if len(positions) > 1:
        names = examples(header[k] for k in positions)
        raise ValueError(f"{place} has several columns of ids: {names}. Choose with id_column=.")
    return positions[0]


def _label_position(header: list[str], id_at: int, column: str | None, place: str) -> int:
    others = [k for k, cell in enumerate(header) if cell and k != id_at]
    wanted = _LABEL_HEADERS if column is None else (header_key(column),)
    named = [k for k in others if header_key(header[k]) in wanted]
    if column is None and len(others) == 1:
        return others[0]
    if len(named) != 1:
        problem = "several columns that could be" if named or column is None else "no column"
        raise ValueError(
            f"{place} has {problem} {repr(column) if column else 'the labels'}. Give column= as "
            f"one of {examples((header[k] for k in others), 20)}."
        )
    return named[0]


def _image_labels(
    numbers: list[int], ids: list[str], counts_from_one: bool, path: Path
) -> Sequence[int | str]:
    matches = [WHOLE_NUMBER.fullmatch(text) for text in ids]
    if all(matches):
        whole = [int(match[1]) for match in matches if match]
        if counts_from_one and 0 in whole:
            raise ValueError(f"Row {numbers[whole.index(0)]} of {path.name}: 73KID counts from 1.")
        return [value - counts_from_one for value in whole]
    is_numeric = [bool(match) or text.isdigit() for match, text in zip(matches, ids, strict=True)]
    for number, text, numeric in zip(numbers, ids, is_numeric, strict=True):
        looks_numeric = re.fullmatch(r"[-+]?[\d.,' ]+(e[-+]?\d+)?", text, re.IGNORECASE)
        if counts_from_one or (not numeric and (looks_numeric or sum(is_numeric) > len(ids) / 2)):
            raise ValueError(f"Row {number} of {path.name}: {text!r} is not a plain whole number.")
    return [
        _EXTENSION.sub("", re.split(r"[/\\]", text)[-1]) if _EXTENSION.search(text) else text
        for text in ids
    ]
