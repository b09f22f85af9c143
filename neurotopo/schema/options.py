"""Checks of the options that several analyses take."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from neurotopo.schema.responses import examples

ALTERNATIVES = ("two-sided", "less", "greater")


def require_count(name: str, value: Any, *, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number, {minimum} or more, but got {value!r}.")


def require_fraction(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must be a fraction between 0 and 1, but got {value!r}.")


def require_choice(name: str, value: Any, allowed: Sequence[str | None]) -> None:
    if not isinstance(value, str | None) or value not in allowed:
        raise ValueError(f"{name} must be one of {examples(allowed, 20)}, but got {value!r}.")
