"""Tables that give each image a label."""

import re
from itertools import compress, repeat
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from neurotopo.datasets.files.pictures import SUFFIXES
from neurotopo.datasets.files.tables.cells import (
    MISSING,
    SPREADSHEET_ERROR,
    WHOLE_NUMBER,
    Reading,
    Row,
    Table,
    as_labels,
    header_key,
    readings,
    require_one_spelling,
)
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.options import examples

_ID_HEADER = re.compile(
    r"(image|img|picture|photo|stimulus|stim|file|nsd)s?(id|name|file|filename|path|number|no|index)?|id"
)
_LABEL_HEADERS = ("label", "category", "class")
_NO_LABEL = ("", "na", "n/a", "#n/a", "nan", "null", "-")
_EXTENSIONS = frozenset(suffix[1:] for suffix in SUFFIXES)
_NUMBER = re.compile(r"\n([-+]?[\d.,' ]++(?:[eE][-+]?\d+)?)(?=\n)")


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
    plain whole numbers become integers. Rows whose label is empty or NA, or whose id is NA, are
    left out. A table may have 2 million rows and 200 MB.

    Parameters
    ----------
    column
        The labels' column: by default the only other one, or the one called label, category,
        class or trial_type.
    id_column
        The ids' column: by default the one with a name like image, file name, id or nsdId.
        NSD's 1-based "73KID" is converted to nsdId.
    """
    path = local_path(path)
    header_row, table = _find_table(readings(path, sheet, encoding), id_column, path)
    header, place = table.header, f"Row {header_row} of {path.name}"
    id_at = _id_position(header, id_column, place)
    label_at = _label_position(header, id_at, column, place)

    ids = table.column(id_at)
    codes, spellings = pd.factorize(np.array(table.column(label_at), object))
    tidy = np.array([" ".join(text.casefold().split()) for text in spellings], object)
    is_kept = np.array([label not in _NO_LABEL for label in tidy], bool)[codes]
    if not MISSING.isdisjoint(ids):
        is_kept &= [text not in MISSING for text in ids]
    if not is_kept.any():
        raise ValueError(f"{path.name} has no labels under {header[label_at]!r}.")
    numbers, ids = table.numbers[is_kept], list(compress(ids, is_kept.tolist()))
    merged, labels = pd.factorize(tidy)
    codes = merged[codes[is_kept]]
    used, first = np.unique(codes, return_index=True)
    for label, number in zip(labels[used], numbers[first], strict=True):
        if SPREADSHEET_ERROR.fullmatch(label):
            raise ValueError(f"Row {number} of {path.name}: {label!r} is a spreadsheet error.")
    if "" in ids:
        k = ids.index("")
        raise ValueError(
            f"Row {numbers[k]} of {path.name}: the label {labels[codes[k]]!r} has no image."
        )
    require_one_spelling(numbers[first], labels[used], path)

    images = _image_labels(numbers, ids, header_key(header[id_at]) == "73kid", path)
    index = pd.Index(images, object if isinstance(images[0], str) else np.int64)
    if not index.is_unique:
        kept = _first_of_each(images, labels[codes], numbers, path)
        index, codes = index[kept], codes[kept]
    # From the index itself, which spares making and checking it again.
    dtype = f"U{max(map(len, images))}" if index.dtype == object else index.dtype
    coords = xr.Coordinates.from_xindex(xr.indexes.PandasIndex(index, "image", dtype))
    return xr.DataArray(labels.astype(str)[codes], coords, "image", header[label_at].casefold())


def picture_names(ids: list[str]) -> list[str]:
    """File names lose their folder and extension, as in a folder of pictures."""
    paths = [text.replace("\\", "/") for text in ids] if "\\" in "".join(ids) else ids
    return [
        stem.rpartition("/")[2] if dot and end.lower() in _EXTENSIONS else text
        for text, (stem, dot, end) in zip(ids, map(str.rpartition, paths, repeat(".")), strict=True)
    ]


def _first_of_each(images: list, labels: np.ndarray, numbers: np.ndarray, path: Path) -> np.ndarray:
    codes = pd.factorize(np.array(images, object))[0]
    first = np.unique(codes, return_index=True)[1]
    for k in np.flatnonzero(labels != labels[first[codes]])[:1]:
        earlier = first[codes[k]]
        raise ValueError(
            f"Image {images[k]!r} is {labels[earlier]!r} in row {numbers[earlier]} of {path.name}, "
            f"but {labels[k]!r} in row {numbers[k]}."
        )
    return first


def _is_id(cell: str, id_column: str | None) -> bool:
    if id_column is not None:
        return header_key(cell) == header_key(id_column)
    return bool(_ID_HEADER.fullmatch(header_key(cell))) or header_key(cell) == "73kid"


def _find_table(tables: dict[str, Reading], id_column: str | None, path: Path) -> tuple[int, Table]:
    """The header is the first row with two or more names, of which one names the ids."""
    found = {}
    for name, table in tables.items():
        for k, (_, cells) in enumerate(table.head):
            if sum(map(bool, cells)) > 1 and any(_is_id(cell, id_column) for cell in cells):
                found[name] = table.head[k + _is_title(table.head[k : k + 2], id_column, path) :]
                break
    found = {
        name: rows
        for name, rows in found.items()
        if any(sum(map(bool, cells)) > 1 for _, cells in rows[1:])
    } or found
    if len(found) > 1:
        raise ValueError(
            f"{path.name} can be read as a table in several ways ({', '.join(found)}). "
            "Choose with sheet=, or use one separator throughout."
        )
    if not found:
        number, cells = next((each.head[0] for each in tables.values() if each.head), (1, []))
        raise ValueError(
            f"{path.name} needs a header with a column of ids, named {id_column or 'image'!r} or "
            f"chosen with id_column=, and a column of labels. Row {number} is {examples(cells)}."
        )
    ((name, (header, *_)),) = found.items()
    return header[0], tables[name].under(header)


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
    if column is None and not named:
        named = [k for k in others if header_key(header[k]) == "trialtype"]
    if column is None and len(others) == 1:
        return others[0]
    if len(named) != 1:
        problem = "several columns that could be" if named or column is None else "no column"
        raise ValueError(
            f"{place} has {problem} {repr(column) if column else 'the labels'}. Give column= as "
            f"one of {examples((header[k] for k in others), 20)}."
        )
    return named[0]


def _image_labels(numbers: np.ndarray, ids: list[str], counts_from_one: bool, path: Path) -> list:
    if WHOLE_NUMBER.fullmatch(ids[0]) and (whole := as_labels(ids)).dtype.kind == "i":
        if counts_from_one and not whole.all():
            raise ValueError(f"Row {numbers[whole.argmin()]} of {path.name}: 73KID counts from 1.")
        return (whole - counts_from_one).tolist()
    like_numbers = _NUMBER.findall("\n".join(["", *ids, ""]))
    whole_ones = [text for text in like_numbers if text.isdigit() or WHOLE_NUMBER.fullmatch(text)]
    odd = set(like_numbers) - set(whole_ones)
    if counts_from_one or len(whole_ones) > len(ids) / 2:
        odd = set(ids) - set(whole_ones) or (set(ids) if counts_from_one else odd)
    if odd:
        k = next(k for k, text in enumerate(ids) if text in odd)
        raise ValueError(
            f"Row {numbers[k]} of {path.name}: {ids[k]!r} is not a plain whole number."
        )
    return picture_names(ids)
