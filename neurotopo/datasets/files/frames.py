"""Files that say, for each frame in turn, what it showed or which run it is of."""

from collections.abc import Iterable, Sequence

import numpy as np

from neurotopo.datasets.files.cells import (
    WHOLE_NUMBER,
    Row,
    header_key,
    possible_tables,
    require_one_spelling,
)
from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.schema.options import examples

STIMULUS_HEADERS = ("stimulus", "label", "image", "stimfile", "condition", "trialtype", "name")
RUN_HEADERS = ("run", "chunk", "session")


def read_frames(path: PathLike, n_frames: int, headers: Sequence[str]) -> np.ndarray:
    """One value for each frame: a plain list, or a table's column with one of these headers."""
    path = local_path(path)
    tables = possible_tables(path, sheet=None, encoding="utf-8-sig")
    columns = [found for rows in tables.values() if (found := _column(rows, headers))]
    # Under a separator that it does not use, a table is one column, which has no such header.
    options = {tuple(values) for values in columns or _plain_lists(tables.values())}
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
    if "" in values:
        raise ValueError(f"{path.name} has no value for frame {values.index('') + 1}.")
    require_one_spelling(range(1, n_frames + 1), values, path)
    numbers = [WHOLE_NUMBER.fullmatch(text) for text in values]
    return np.array([int(each[1]) for each in numbers if each] if all(numbers) else values)


def _column(rows: list[Row], headers: Sequence[str]) -> list[str]:
    for start, (_, header) in enumerate(rows):
        keys = [header_key(cell).removesuffix("s") for cell in header]
        if named := [
            keys.index(key) for name in headers if (key := name.removesuffix("s")) in keys
        ]:
            body = [cells for _, cells in rows[start + 1 :] if cells != header]
            if any(any(cells[len(header) :]) for cells in body):
                return []
            return [[*cells, *[""] * len(header)][named[0]] for cells in body]
    return []


def _plain_lists(tables: Iterable[list[Row]]) -> list[list[str]]:
    """A column, or a row, without a header."""
    lists = [[[cell for cell in cells if cell] for _, cells in rows] for rows in tables if rows]
    widest = max(lists, key=lambda rows: max(map(len, rows)), default=[])
    is_list = len(widest) == 1 or all(len(cells) == 1 for cells in widest)
    return [[cell for cells in widest for cell in cells]] if is_list else []
