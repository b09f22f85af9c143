"""Cells of CSV, TSV and Excel files, as tidy text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from neurotopo.datasets.files.parsing import reading
from neurotopo.schema.options import require_choice

Row = tuple[int, list[str]]  # the row's number as an editor shows it, and its cells
SEPARATORS = ",;\t|"
WHOLE_NUMBER = re.compile(r"(0|[1-9]\d*)([.,]00?)?")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\u00ad"))


def possible_tables(path: Path, *, sheet: str | None, encoding: str) -> dict[str, list[Row]]:
    """Each way to read the file, without its empty rows: by sheet, or by separator."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _sheets(path, sheet)
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise ValueError(f"{path.name} must be saved as .xlsx or CSV to be read.")
    try:
        text = path.read_text(encoding)
    except UnicodeError:
        raise ValueError(
            f"{path.name} is not {encoding.removesuffix('-sig')} text. Save it as 'CSV UTF-8', or "
            "give encoding=, such as 'cp1252' or 'utf-16'."
        ) from None
    return {repr(separator): _split(text, separator, path) for separator in SEPARATORS}


def header_key(text: str) -> str:
    return re.sub(r"[\s_.\-]", "", text.casefold())


def require_one_spelling(numbers: Iterable[int], labels: Iterable[str], path: Path) -> None:
    first: dict[str, tuple[int, str]] = {}
    for number, label in zip(numbers, labels, strict=True):
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        plain = re.sub(r"(?<=[^\W\d])[\s_\-–]+(?=[^\W\d])", "", plain)
        earlier_number, earlier = first.setdefault(plain, (number, label))
        if earlier != label:
            raise ValueError(
                f"{path.name} has {earlier!r} in row {earlier_number} and {label!r} in row "
                f"{number}. If they are one label, spell them alike; if not, rename one."
            )


def _split(text: str, separator: str, path: Path) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, number = [], 1
    with reading(path):
        for cells in reader:
            rows.append((number, cells))
            number = reader.line_num + 1
    return _tidied(rows)


def _sheets(path: Path, sheet: str | None) -> dict[str, list[Row]]:
    import openpyxl

    with reading(path):
        book = openpyxl.load_workbook(path, data_only=True)
    require_choice("sheet", sheet, [*book.sheetnames, None])
    tables = {}
    for page in book.worksheets if sheet is None else [book[sheet]]:
        cells = [
            ["" if v is None else str(v).replace("\n", " ") for v in row] for row in page.values
        ]
        for merged in page.merged_cells.ranges:
            # A label merged down several rows belongs to each.
            for row in range(merged.min_row, merged.max_row):
                cells[row][merged.min_col - 1] = cells[merged.min_row - 1][merged.min_col - 1]
        tables[page.title] = _tidied(list(enumerate(cells, start=1)))
    return tables


def _tidied(rows: list[Row]) -> list[Row]:
    tidy = [(number, [_tidy(cell) for cell in cells]) for number, cells in rows]
    return [(number, cells) for number, cells in tidy if any(cells)]


def _tidy(cell: str) -> str:
    visible = cell.translate(_INVISIBLE)
    return unicodedata.normalize("NFC", visible).replace("\N{NO-BREAK SPACE}", " ").strip()
