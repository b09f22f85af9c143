"""Files that say, for each frame in turn, what it showed or which run it is of."""

from collections.abc import Iterable, Sequence

import numpy as np

from neurotopo.datasets.files.tables.cells import (
    MISSING,
    Reading,
    Row,
    as_labels,
    header_key,
    readings,
    require_one_spelling,
)
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.options import examples

STIMULUS_HEADERS = ("stimulus", "label", "image", "stimfile", "condition", "trialtype", "name")
RUN_HEADERS = ("run", "chunk", "session")


def read_frames(path: PathLike, n_frames: int, headers: Sequence[str]) -> np.ndarray:
    """One value for each frame: a plain list, or a table's column with one of these headers."""
    path = local_path(path)
    tables = readings(path).values()
    headed = [(each, row) for each in tables if (row := _header(each, headers))]
    # Under a separator that it does not use, a table is one column.
    width = max((len(row[1]) for _, row in headed), default=0)
    columns = [_column(each, row, headers) for each, row in headed if len(row[1]) == width]
    options = {tuple(values) for values in columns or _plain_lists(tables)}
    if len(options) != 1:
        raise ValueError(
            f"{path.name} must have one value on each line, or be one table with a column named "
            f"{' or '.join(headers)}."
        )
    (values,) = options
    if len(values) != n_frames:
        raise ValueError(
            f"{path.name} has {len(values):,} values ({examples(values, 3)}), but there are "
            f"{n_frames:,} frames, and each needs one; a table of events with onsets will not do. "
            f"If it has a header, name that {headers[0]!r}."
        )
    if absent := [text for text in set(values) if not text or text in MISSING]:
        raise ValueError(
            f"{path.name} has no value for frame {min(map(values.index, absent)) + 1}. Give every "
            "frame one, such as 'rest'."
        )
    require_one_spelling(range(1, n_frames + 1), values, path)
    return as_labels(values)


def _position(header: list[str], headers: Sequence[str]) -> int | None:
    keys = [header_key(cell).removesuffix("s") for cell in header]
    return next(
        (keys.index(key) for name in headers if (key := name.removesuffix("s")) in keys), None
    )


def _header(table: Reading, headers: Sequence[str]) -> Row | None:
    return next((row for row in table.head if _position(row[1], headers) is not None), None)


def _column(table: Reading, header: Row, headers: Sequence[str]) -> list[str]:
    return table.under(header).column(_position(header[1], headers) or 0)


def _plain_lists(tables: Iterable[Reading]) -> list[list[str]]:
    """A column, or a row, without a header."""
    widest = max(tables, key=lambda each: max((sum(map(bool, c)) for _, c in each.head), default=0))
    rows = [[cell for cell in cells if cell] for _, cells in widest.rows()]
    is_list = len(rows) == 1 or all(len(cells) == 1 for cells in rows)
    return [[cell for cells in rows for cell in cells]] if is_list else []
