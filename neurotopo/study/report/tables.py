"""Tables, as CSV files and as the page's cells. A column has one name in both."""

from pathlib import Path
from typing import Any

import pandas as pd

_LONG_TABLE, _WIDE_TABLE, _WRAPPED = 40, 76, 12  # rows; and characters, in all and in one cell
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    table = table.rename(columns=as_text)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(as_text)
    table.to_csv(path, index=False, encoding="utf-8")


def cells_of(table: pd.DataFrame) -> dict[str, Any] | None:
    if table.empty:
        return None
    cells = table.map(_as_text)
    cells = cells.loc[:, (cells != "").any()]
    widths = (max(len(str(n)), min(own.str.len().max(), _WRAPPED)) + 2 for n, own in cells.items())
    return {
        "columns": list(map(str, cells)),
        "rows": cells.to_numpy().tolist(),
        "is_long": len(cells) > _LONG_TABLE,
        "is_wide": sum(widths) > _WIDE_TABLE,
    }


def _as_text(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 1000 else f"{value:,.0f}"
    return str(value)
