"""Writing the report: tables, figures, viewers and index.html."""

import json
import platform
from collections.abc import Callable, Iterator
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from neurotopo.runtime.progress import progress_bar
from neurotopo.store import is_store
from neurotopo.store.atomic import drafted
from neurotopo.store.digests import digest
from neurotopo.study.analyses import ANALYSES
from neurotopo.study.engine.tasks import VERSION, Plan
from neurotopo.study.engine.worker import remove
from neurotopo.study.file import Study
from neurotopo.study.report import record
from neurotopo.study.report.parts import Answer, Picture, Section
from neurotopo.study.report.results import Results
from neurotopo.study.report.tables import cells_of, write_csv

Failures = list[tuple[str, str]]
_PACKAGES = ("neurotopo", "numpy", "scipy", "xarray", "dask", "zarr", "numba", "torch", "pycortex")


def write_report(
    study: Study, plan: Plan, out: Path, failures: Failures, *, progress: bool
) -> Failures:
    """Return the parts that could not be made. A report that is up to date is left alone."""
    finished = [key for key, task in plan.tasks.items() if is_store(task.store(out))]
    content = [VERSION, study.as_text(), finished, failures, find_spec("cortex") is not None]
    key, stamp = digest([json.dumps(content)]), out / "results/report.json"
    earlier = json.loads(stamp.read_text()) if stamp.exists() else {"files": []}
    if earlier.get("key") == key and all((out / name).exists() for name in earlier["files"]):
        return []
    # Only our own files go: nothing from an earlier report may be taken for part of this one.
    for name in earlier["files"]:
        remove(out / name)
    writer = _Writer(study, plan, out)
    writer.write(failures, progress)
    with drafted(stamp) as draft:
        draft.write_text(
            json.dumps({"key": None if writer.failures else key, "files": writer.files})
        )
    return writer.failures


class _Writer:
    def __init__(self, study: Study, plan: Plan, out: Path) -> None:
        self.study, self.out, self.results = study, out, Results(plan, out)
        self.files: list[str] = []
        self.failures: Failures = []
        self.has_pycortex = find_spec("cortex") is not None
        self.is_simulated = plan.is_simulated

    def write(self, failures: Failures, progress: bool) -> None:
        parts = self._sections()
        tables = self._write_tables(parts)
        views = {title: view for part in parts for title, view in part.views.items()}
        total = sum(len(part.pictures) for part in parts) + len(views)
        with progress_bar("Drawing", total, unit="figure", show=progress) as self.bar:
            has_viewer = self._viewer(views)
            shown = [self._shown(part, has_viewer) for part in parts]
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("neurotopo.study", "report"), autoescape=True
        )
        answers: dict[str, list[Answer]] = {}
        for answer in _answers(parts):
            answers.setdefault(answer.question, []).append(answer)
        records = ("published", "left_out", "splits", "nulls")
        page = environment.get_template("page.html").render(
            title=self.study.title,
            is_simulated=self.is_simulated,
            has_pycortex=self.has_pycortex or not self.results.plan.is_on_cortex,
            failures=failures + self.failures,
            answers=answers,
            sections=[p for p in shown if p["pictures"] or p["tables"] or p["statistics"]],
            **{name: cells_of(tables.get(name, pd.DataFrame())) for name in records},
            table_names=list(tables),
            versions=_versions(),
            settings=self.study.as_text(),
        )
        self._new("index.html").write_text(page, encoding="utf-8")

    def _sections(self) -> list[Section]:
        parts: list[Section] = []
        for analysis in ANALYSES:
            if chosen := {k: v for k, v in self.study.chosen().items() if k in analysis.options}:
                parts += analysis.report(self.study, self.results, **chosen)
        for part in parts:
            if self.study.paper_tests:
                part.statistics += part.paper_statistics
            else:
                for row in part.statistics:
                    del row["paper_p"]
        return parts

    def _shown(self, part: Section, has_viewer: bool) -> dict[str, Any]:
        return {
            "name": part.name,
            "title": part.title,
            "text": part.text,
            "pictures": [
                found for each in part.pictures if (found := self._picture(each, part.name))
            ],
            "views": list(part.views) * has_viewer,
            "tables": {
                title: cells_of(table) for title, table in part.tables.items() if len(table)
            },
            "statistics": cells_of(pd.DataFrame(part.statistics)),
        }

    def _write_tables(self, parts: list[Section]) -> dict[str, pd.DataFrame]:
        tests = [{"section": part.name} | row for part in parts for row in part.statistics]
        tables = {"answers": pd.DataFrame(_answers(parts))}
        tables |= {name: table for part in parts for name, table in part.files.items()}
        tables |= {
            "statistics": pd.DataFrame(tests),
            "published": pd.DataFrame([r for part in parts for r in part.published if r.measured]),
            "left_out": record.left_out(self.results, parts),
            "splits": record.splits(self.results),
            "nulls": record.nulls(parts),
        }
        tables = {name: table for name, table in tables.items() if len(table)}
        for name, table in tables.items():
            self._write_csv(table, f"tables/{name}.csv")
        return tables

    def _write_csv(self, table: pd.DataFrame, name: str) -> None:
        write_csv(table.assign(simulated=True) if self.is_simulated else table, self._new(name))

    def _new(self, name: str) -> Path:
        self.files.append(name)
        (self.out / name).parent.mkdir(exist_ok=True)
        return self.out / name

    def _picture(self, picture: Picture, section: str) -> dict[str, Any] | None:
        import matplotlib.pyplot as plt

        from neurotopo.plot.style import note_simulation_once

        self.bar.update()
        if picture.needs_pycortex and not self.has_pycortex:
            return None
        before, start = set(plt.get_fignums()), f"figures/{section}-"
        stem = f"{start}{sum(n.startswith(start) and n.endswith('png') for n in self.files) + 1}"
        try:
            figure = np.ravel(picture.draw())[0].figure
            if self.is_simulated:
                note_simulation_once(figure)
            figure.savefig(self._new(f"{stem}.png"), dpi=150)
            figure.set_layout_engine("none")  # it is laid out now, which is the slow part
            with plt.rc_context({"pdf.fonttype": 42}):  # so that its text can be edited
                figure.savefig(self._new(f"{stem}.pdf"), dpi=200, metadata={"CreationDate": None})
            numbers = picture.numbers() if callable(picture.numbers) else picture.numbers
            self._write_csv(numbers, f"{stem}.csv")
        except Exception as error:  # one figure must not cost the whole report
            self._note(f"the figure “{picture.caption}”", error)
            return None
        finally:
            for number in set(plt.get_fignums()) - before:
                plt.close(number)
        cells = cells_of(numbers if picture.shown is None else picture.shown)
        width = round(90 * figure.get_figwidth())
        return {"stem": stem, "width": width, "cells": cells, **vars(picture)}

    def _viewer(self, views: dict[str, Callable[[], Any]]) -> bool:
        from neurotopo.plot.cortex.viewer import View, write_viewer

        def each() -> Iterator[View]:
            for title, view in views.items():
                mapping, r = view()
                self.bar.update()
                yield View(title, mapping, {"r on held-out images": r})

        if not (views and self.has_pycortex):
            return False
        folder = self._new("viewers")
        try:
            write_viewer(
                each(), folder, title=self.study.title, back="../index.html", overwrite=True
            )
        except Exception as error:
            self._note("the viewer", error)
            return False
        return True

    def _note(self, what: str, error: Exception) -> None:
        self.failures.append((what, f"{type(error).__name__}: {error}"))


def _answers(parts: list[Section]) -> list[Answer]:
    """Those with a test come first, and of those, the ones about a network's map."""
    parts = sorted(parts, key=lambda part: part.name not in ("topography", "maps"))
    tested = sorted(
        parts, key=lambda part: all(np.isnan(each.p_corrected) for each in part.answers)
    )
    return [answer for part in tested for answer in part.answers]


def _versions() -> dict[str, str]:
    installed = (found for name in _PACKAGES for found in distributions(name=name))
    return {"Python": platform.python_version()} | {each.name: each.version for each in installed}
