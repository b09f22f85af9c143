"""A small, seeded part of benchmarks/calibration.py, which has the 5% tail itself."""

import inspect
import sys
from pathlib import Path

import calibration
import pytest

import neurotopo as nt

KINDS = {
    "scores": "smoothed",
    "nulls": "runs",
    "topography": "pooled layers",
    "smooth": "independent",
    "groups": "repeats",
    "tests": "smooth sides",
    "categories": "whole runs",
    "networks": "independent",
    "readout": "repeats",
    "soft": "smooth sides",
    "maps": "salt and pepper",
}


@pytest.fixture(scope="module")
def outcomes():
    assert KINDS.keys() == calibration.CHECKS.keys()
    return {
        name: [
            calibration.simulate(name, kind, planted, range(n)) for planted, n in ((0, 6), (1, 2))
        ]
        for name, kind in KINDS.items()
    }


@pytest.mark.parametrize("name", KINDS)
def test_unrelated_data_show_nothing_and_a_planted_effect_shows(outcomes, name):
    unrelated, planted = outcomes[name]
    if calibration.CHECKS[name].is_score:
        assert (unrelated.mean() < 0.1).all() and (planted.filter(like=": r").mean() > 0.1).all()
    else:
        assert (unrelated.sum() <= 2).all() and planted.mean(axis=None) > 0.8


def gives_p(function, seen):
    """Whether it, or any of the library's functions that it uses, names a result "p"."""
    if function in seen or not function.__module__.startswith("neurotopo."):
        return False
    seen.add(function)
    code, scope = function.__code__, vars(sys.modules[function.__module__])
    names = [c for each in code.co_consts for c in (each if isinstance(each, tuple) else [each])]
    used = [scope[name] for name in code.co_names if inspect.isfunction(scope.get(name))]
    return "p" in names or any(gives_p(each, seen) for each in used)


def test_every_public_call_that_gives_a_p_has_a_row(outcomes):
    # Plots only draw what they are given, and a study only makes these calls.
    names = [
        name for name in nt.__all__ if not name.startswith(("plot_", "run_", "models", "place_"))
    ]
    giving = {name for name in names if gives_p(getattr(nt, name), set())}
    assert giving >= {"null_mappings", "wilcoxon_test", "category_trend", "compare_group_to_null"}
    rows = [row for tables in outcomes.values() for row in tables[0]]
    assert not [name for name in giving if not any(f"`{name}`" in row for row in rows)]
    manual = (Path(__file__).parents[1] / "docs/error-rates.md").read_text(encoding="utf-8")
    assert not [row for row in rows if f"| {row} |" not in manual]
