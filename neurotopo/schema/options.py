"""Checks of options. An error names the parameter, what is allowed and what was given."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np
from dask.utils import parse_bytes

ALTERNATIVES = ("two-sided", "less", "greater")


def examples(values: Iterable[Any], limit: int = 5) -> str:
    """A few values, for an error message."""
    items = [value.item() if isinstance(value, np.generic) else value for value in values]
    return ", ".join(map(repr, items[:limit])) + (", ..." if len(items) > limit else "")


def require_count(name: str, value: Any, *, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum} and whole, but got {value!r}.")


def require_fraction(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must be a fraction between 0 and 1, but got {value!r}.")


def require_positive(name: str, value: Any) -> None:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 < float(value) < np.inf):
        raise ValueError(f"{name} must be a number above 0, but got {value!r}.")


def require_given(check: Callable[[str, Any], None], **options: Any) -> None:
    """Check those options that are not None."""
    for name, value in options.items():
        if value is not None:
            check(name, value)


def as_bytes(name: str, value: Any) -> float:
    """A number of bytes, or text with a unit. Digits or a small number may mean gigabytes."""
    is_size = isinstance(value, str) and re.fullmatch(r"[\d.]+ *[kmgt]?i?b?", value.strip(), re.I)
    with suppress(ValueError):
        if is_size and value.strip()[-1].isalpha() and parse_bytes(value) > 0:
            return float(parse_bytes(value))
    if isinstance(value, Real) and float(value) >= 2**16:
        return float(value)
    raise ValueError(f"{name} must be a size such as '2GB', with its unit, but got {value!r}.")


def require_choice(name: str, value: Any, allowed: Iterable[Any]) -> None:
    if not isinstance(value, str | None) or value not in list(allowed):
        raise ValueError(f"{name} must be one of {examples(allowed, 20)}, but got {value!r}.")
