"""Cells of CSV, TSV and Excel files, as tidy text. Long tables are handled a column at a time."""

import csv
import io
import itertools
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neurotopo.datasets.files.parsing import UnsupportedError, reading
from neurotopo.schema.options import examples, require_choice

Row = tuple[int, list[str]]  # the row's number as an editor shows it, and its cells
SEPARATORS = ",;\t|"
WHOLE_NUMBER = re.compile(r"(0|[1-9]\d*)([.,]00?)?")
MISSING = frozenset(("n/a", "N/A", "#N/A", "NA", "nan", "NaN"))  # "na" may be a syllable
MAX_ROWS, MAX_BYTES, MAX_CELLS = 2_000_000, 200_000_000, 20_000_000
_HEAD_ROWS, _HEAD_CHARACTERS = 200, 2**16
_INVISIBLE = "\ufeff\u200b\u200e\u200f\u2060\u00ad"
SPREADSHEET_ERROR = re.compile(r"#[a-z/0]+[!?]", re.IGNORECASE)
_NO_COMMENT = re.compile(r"#(\d.*|n/a|[\da-f]{3}|[\da-f]{6,8})", re.IGNORECASE)  # or a colour
_MERGED = re.compile(rb'mergeCell\s[^>]*?ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')


@dataclass(frozen=True)
class Reading:
    """One way to read a file: a sheet, or a separator."""

    path: Path
    head: list[Row]  # the first rows that are not empty
    read_all: Callable[[], tuple[np.ndarray, list[Any]]]  # each row's number, and its raw cells

    def rows(self) -> list[Row]:
        return list(_tidied(zip(*self.read_all(), strict=True)))

    def under(self, header: Row) -> "Table":
        numbers, rows = self.read_all()
        start = np.searchsorted(numbers, header[0], side="right")
        return Table(self.path, header[1], numbers[start:], rows[start:])


class Table:
    """The rows under a header, without empty ones, comments and repeats of the header."""

    def __init__(self, path: Path, header: list[str], numbers: np.ndarray, rows: list) -> None:
        self.path, self.header, self.keys = path, header, list(map(header_key, header))
        lengths = np.fromiter(map(len, rows), int, len(rows))
        for k in np.flatnonzero(lengths < len(header)).tolist():
            rows[k] = [*rows[k], *[""] * (len(header) - lengths[k])]
        firsts = header_key("\0".join([row[0] for row in rows])).split("\0")[: len(rows)]
        is_odd = lengths != len(header)
        is_odd[[k for k, key in enumerate(firsts) if key < "$" or key == self.keys[0]]] = True
        # A cell with a line break makes the rows' numbers jump.
        is_odd[:-1] |= np.diff(numbers) > 1
        is_odd[-1:] = True
        is_kept = np.ones(len(rows), bool)
        for k in np.flatnonzero(is_odd).tolist():
            is_kept[k] = self._is_entry(numbers[k], rows[k][: lengths[k]])
        self.numbers = numbers[is_kept]
        self._rows = rows if is_kept.all() else list(itertools.compress(rows, is_kept.tolist()))

    def column(self, position: int) -> list[str]:
        return [row[position].strip() for row in self._rows]

    def position(self, headers: Sequence[str]) -> int:
        """Of the first of these headers that it has."""
        key = next((key for key in map(header_key, headers) if key in self.keys), None)
        if self.keys.count(key) != 1:  # type: ignore[arg-type]
            raise ValueError(
                f"{self.path.name} needs one column named {' or '.join(headers)}, but has "
                f"{examples(self.header, 20)}."
            )
        return self.keys.index(key)  # type: ignore[arg-type]

    def named(self, headers: Sequence[str]) -> list[str]:
        return self.column(self.position(headers))

    def _is_entry(self, number: int, raw: Sequence[str]) -> bool:
        cells, place = [cell.strip() for cell in raw], f"Row {number} of {self.path.name}"
        if any(cells) and SPREADSHEET_ERROR.fullmatch(cells[0]):
            raise ValueError(f"{place}: {cells[0]!r} is a spreadsheet error.")
        if not any(cells) or (cells[0].startswith("#") and not _NO_COMMENT.fullmatch(cells[0])):
            return False
        if list(map(header_key, cells[: len(self.keys)])) == self.keys:
            return False
        if any(cells[len(self.header) :]):
            raise ValueError(
                f"{place} has more cells than the header: {cells}. "
                "Put quotation marks around text that holds the separator."
            )
        if len(cells) == 1 < len(self.header) and set(cells[0]) & set(SEPARATORS):
            raise ValueError(f"{place} uses another separator: {cells[0]!r}.")
        if any("\n" in cell for cell in cells):
            raise ValueError(
                f"{place} has a line break in a cell. Remove it, or close the quotation mark "
                "before it."
            )
        return True


def readings(
    path: Path, sheet: str | None = None, encoding: str = "utf-8-sig"
) -> dict[str, Reading]:
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _sheets(path, sheet)
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise ValueError(f"{path.name} must be saved as .xlsx or CSV to be read.")
    if sheet is not None:
        raise ValueError(f"sheet= does not apply to {path.name}, which is no workbook.")
    _require_within(path, path.stat().st_size, MAX_BYTES, "bytes")
    try:
        text = path.read_text(encoding)
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(
            f"{path.name} is not {encoding.removesuffix('-sig')} text. Save it as 'CSV UTF-8', or "
            "give encoding=, such as 'cp1252' or 'utf-16'."
        )
    _require_within(path, text.count("\n"), MAX_ROWS + 1, "rows")
    _require_within(path, max(map(text.count, SEPARATORS)), MAX_CELLS, "cells")
    text = _visible(text)
    start = text[: text.find("\n", _HEAD_CHARACTERS) + 1 or None]
    return {
        repr(separator): Reading(
            path,
            _head(zip(*_split(start, separator, path, _HEAD_ROWS), strict=True)),
            partial(_split, text, separator, path),
        )
        for separator in SEPARATORS
    }


def table_with(path: Path, *columns: Sequence[str]) -> Table:
    """The table whose header has one of the names of each of these columns."""
    found = {}
    for name, own in readings(path).items():
        for row in own.head:
            keys = set(map(header_key, row[1]))
            if all(keys & set(map(header_key, names)) for names in columns):
                found[name] = own.under(row)
                break
    if len(found) != 1:
        wanted = " and ".join(repr(names[0]) for names in columns)
        raise ValueError(f"{path.name} must hold one table with the columns {wanted}.")
    return next(iter(found.values()))


def header_key(text: str) -> str:
    text = text.casefold()
    for mark in " \t\n_.-":
        text = text.replace(mark, "")
    return text


def require_one_spelling(numbers: Sequence[int] | np.ndarray, labels: Any, path: Path) -> None:
    codes, distinct = pd.factorize(np.asarray(labels, object))
    first: dict[str, int] = {}
    for code, label in enumerate(distinct):
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        plain = re.sub(r"(?<=[^\W\d])[\s_\-–]+(?=[^\W\d])", "", plain)
        if (earlier := first.setdefault(plain, code)) != code:
            rows = [numbers[int(np.argmax(codes == each))] for each in (earlier, code)]
            raise ValueError(
                f"{path.name} has {distinct[earlier]!r} in row {rows[0]} and {label!r} in row "
                f"{rows[1]}. If they are one label, spell them alike; if not, rename one."
            )


def as_labels(texts: Sequence[str]) -> np.ndarray:
    """Integers if all are plain whole numbers, and otherwise the text."""
    joined = "\n".join(texts)
    if re.fullmatch(r"(?:(?:0|[1-9]\d{0,17}+)(?:[.,]00?)?+(?:\n|\Z))++", joined, re.ASCII):
        is_plain = "." not in joined and "," not in joined
        return np.array(texts if is_plain else re.sub(r"[.,]0+", "", joined).split(), np.int64)
    return np.array(texts, str)


def _require_within(path: Path, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise UnsupportedError(
            f"{path.name} has over {limit // 1000 * 1000:,} {unit}, the limit for a table. "
            "Keep only the rows and columns that are needed."
        )


def _split(
    text: str, separator: str, path: Path, limit: int | None = None
) -> tuple[np.ndarray, list[Any]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        # Unlike lists, tuples of text are soon left alone by the garbage collector.
        rows = list(map(tuple, itertools.islice(reader, limit)))
    except csv.Error as error:
        if limit:
            return np.empty(0, int), []
        raise ValueError(
            f"{path.name} has a quotation mark that is not closed before line {reader.line_num}."
        ) from error
    numbers = np.arange(1, len(rows) + 1)
    if reader.line_num != len(rows):
        numbers[1:] += np.cumsum(["".join(row).count("\n") for row in rows[:-1]], dtype=int)
    return numbers, rows


def _sheets(path: Path, sheet: str | None) -> dict[str, Reading]:
    import openpyxl

    with reading(path), zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml"))
    _require_within(path, size, MAX_BYTES, "bytes when unpacked")
    with reading(path):
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    require_choice("sheet", sheet, [*book.sheetnames, None])
    found = {}
    for page in book.worksheets:
        if sheet in (None, page.title):
            first, rest = itertools.tee(_rows_with_values(page, path))
            found[page.title] = Reading(path, _head(first), partial(_unmerged, page, rest))
    return found


def _rows_with_values(page: Any, path: Path) -> Iterator[Row]:
    """A format alone can stretch a sheet to a million rows, which are not to be filled in."""
    page.reset_dimensions()
    n_cells = 0
    with reading(path):
        rows = enumerate(itertools.islice(page.values, 2 * MAX_ROWS), start=1)
        for number, row in filter(itemgetter(1), rows):
            _require_within(path, number, MAX_ROWS, "rows")
            _require_within(path, n_cells := n_cells + len(row), MAX_CELLS, "cells")
            if row.count(None) < len(row):
                yield (
                    number,
                    ["" if v is None else _visible(str(v)).replace("\n", " ") for v in row],
                )


def _unmerged(page: Any, numbered: Iterable[Row]) -> tuple[np.ndarray, list[Any]]:
    """A label merged down several rows belongs to each."""
    from openpyxl.utils import column_index_from_string

    rows = dict(numbered)
    numbers = np.array(list(rows), int)
    with page._get_source() as source:  # openpyxl tells of merged cells only by loading every cell
        merged = _MERGED.findall(source.read())
    for letters, top, bottom in merged:
        column = column_index_from_string(letters.decode()) - 1
        value = rows.get(int(top), [])[column : column + 1]
        for number in numbers[slice(*numbers.searchsorted([int(top), int(bottom)], "right"))]:
            cells = rows[number] + [""] * (column - len(rows[number]))
            rows[number] = [*cells[:column], *(value or [""]), *cells[column + 1 :]]
    return numbers, list(rows.values())


def _head(rows: Iterable[tuple[Any, Sequence[str]]]) -> list[Row]:
    return list(itertools.islice(_tidied(rows), _HEAD_ROWS))


def _tidied(rows: Iterable[tuple[Any, Sequence[str]]]) -> Iterator[Row]:
    tidy = ((int(number), [cell.strip() for cell in cells]) for number, cells in rows)
    return ((number, cells) for number, cells in tidy if any(cells))


def _visible(text: str) -> str:
    if text.isascii():
        return text
    for mark in _INVISIBLE:
        text = text.replace(mark, "")
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
