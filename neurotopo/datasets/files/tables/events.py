"""A run's tables in BIDS: its events, and the confounds of its frames."""

from pathlib import Path

import numpy as np
import pandas as pd

from neurotopo.datasets.files.tables.cells import (
    MISSING,
    Table,
    as_labels,
    require_one_spelling,
    table_with,
)
from neurotopo.datasets.files.tables.labels import picture_names
from neurotopo.schema.options import examples

_DECIMAL_COMMA = r",(?!\d{3}$)|^-?0,"


def read_events(path: Path, column: str) -> pd.DataFrame:
    """`onset`, `duration`, `label` and `row`, in order of time, for rows that have a label."""
    table = table_with(path, ["onset"], ["duration"])
    labels = np.array(table.named([column]), object)
    is_kept = np.array([bool(text) and text not in MISSING for text in labels], bool)
    if not is_kept.any():
        raise ValueError(f"{path.name} has no event with a value under {column!r}.")
    rows, labels = table.numbers[is_kept], labels[is_kept]
    require_one_spelling(rows, labels, path)
    onset, duration = (_numbers(table, name, is_kept) for name in ("onset", "duration"))
    if (duration < 0).any():
        raise ValueError(f"Row {rows[duration.argmin()]} of {path.name} has a negative duration.")
    names = picture_names(files := labels.tolist())
    if len(set(names)) < len(set(files)):
        folders = pd.Series(files).groupby(names).unique()
        raise ValueError(
            f"{path.name} has different files for pictures of one name: "
            f"{examples(max(folders, key=len))}. Give each picture a name of its own."
        )
    shown = as_labels(names) if names == files else names
    events = pd.DataFrame({"onset": onset, "duration": duration, "label": shown, "row": rows})
    return events.sort_values("onset", kind="stable", ignore_index=True)


def read_confounds(path: Path, columns: list[str], n_frames: int) -> np.ndarray:
    """(frame, column). A derivative has no first value, which becomes 0."""
    table = table_with(path, *([name] for name in columns))
    if len(table.numbers) != n_frames:
        raise ValueError(f"{path.name} has {len(table.numbers):,} rows for {n_frames:,} frames.")
    values = np.zeros((n_frames, len(columns)))
    for k, name in enumerate(columns):
        is_given = np.arange(n_frames) >= (table.named([name])[0] in MISSING)
        values[is_given, k] = _numbers(table, name, is_given)
    return values


def _numbers(table: Table, name: str, is_kept: np.ndarray) -> np.ndarray:
    texts = pd.Series(table.named([name]), dtype=object)[is_kept].str.replace("−", "-")
    # Spreadsheets write a decimal comma in many countries; "1,200" may as well mean 1200.
    if not texts.str.contains(".", regex=False).any() and texts.str.contains(_DECIMAL_COMMA).any():
        texts = texts.str.replace(",", ".")
    numbers = pd.to_numeric(texts, errors="coerce").to_numpy(float)
    if (is_bad := ~np.isfinite(numbers)).any():
        raise ValueError(
            f"Row {table.numbers[is_kept][is_bad][0]} of {table.path.name}: {name} must be a plain "
            f"number, but is {texts[is_bad].iloc[0]!r}."
        )
    return numbers
