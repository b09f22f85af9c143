"""Writing the report: tables, figures, viewers and index.html."""

import json
import platform
import shutil
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import yaml

from neurotopo.runtime.progress import progress_bar
from neurotopo.store import is_store
from neurotopo.store.atomic import drafted
from neurotopo.store.digests import digest
from neurotopo.study.analyses import ANALYSES
from neurotopo.study.engine.tasks import VERSION, Plan
from neurotopo.study.file import Study
from neurotopo.study.report.parts import ALGORITHMS, Picture, Section
from neurotopo.study.report.results import Results
from neurotopo.study.splits import split

Failures = list[tuple[str, str]]
_PACKAGES = ("neurotopo", "numpy", "scipy", "xarray", "dask", "zarr", "numba", "torch", "pycortex")
_LONG_TABLE = 15
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_report(
    study: Study, plan: Plan, out: Path, failures: Failures, *, progress: bool
) -> Failures:
    """Return the parts that could not be made. A report that is up to date is left alone."""
    finished = [key for key, task in plan.tasks.items() if is_store(task.store(out))]
    content = [VERSION, _settings(study), finished, failures, find_spec("cortex") is not None]
    key, stamp = digest([json.dumps(content)]), out / "results/report.json"
    earlier = json.loads(stamp.read_text()) if stamp.exists() else {"files": []}
    if earlier.get("key") == key and all((out / name).exists() for name in earlier["files"]):
        return []
    # Only our own files go: nothing from an earlier report may be taken for part of this one.
    for name in earlier["files"]:
        shutil.rmtree(out / name) if (out / name).is_dir() else (out / name).unlink(missing_ok=True)
    writer = _Writer(study, plan, out)
    writer.write(failures, progress)
    with drafted(stamp) as draft:
        draft.write_text(
            json.dumps({"key": None if writer.failures else key, "files": writer.files})
        )
    return writer.failures


def _settings(study: Study) -> str:
    """Without the cluster's, which change no result and may hold account details."""
    settings = study.model_dump(exclude_none=True, exclude={"cluster"})
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None)


class _Writer:
    def __init__(self, study: Study, plan: Plan, out: Path) -> None:
        self.study, self.out, self.results = study, out, Results(plan, out)
        self.files: list[str] = []
        self.failures: Failures = []
        self.has_pycortex = find_spec("cortex") is not None
        self.is_simulated = plan.is_simulated

    def write(self, failures: Failures, progress: bool) -> None:
        parts: list[Section] = []
        shown = []
        for analysis in ANALYSES:
            if chosen := {k: v for k, v in self.study.chosen().items() if k in analysis.options}:
                parts += analysis.report(self.study, self.results, **chosen)
        for part in parts:
            if self.study.paper_tests:
                part.statistics += part.paper_statistics
            else:
                for row in part.statistics:
                    del row["paper_p"]
        tables = self._write_tables(parts)
        total = sum(len(part.pictures) + len(part.viewers) for part in parts)
        with progress_bar("Drawing", total, unit="figure", show=progress) as self.bar:
            for part in parts:
                pictures = [(self._picture(each, part.name), each) for each in part.pictures]
                viewers = {title: self._viewer(title, part) for title in part.viewers}
                shown.append(
                    {
                        "title": part.title,
                        "text": part.text,
                        "pictures": [(file, picture) for file, picture in pictures if file],
                        "viewers": {title: folder for title, folder in viewers.items() if folder},
                        "tables": {title: _cells(table) for title, table in part.tables.items()},
                        "statistics": part.statistics and _cells(pd.DataFrame(part.statistics)),
                    }
                )
        splits = pd.DataFrame([tags for tags, _ in self.results.plan.of_job(split)])
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("neurotopo.study", "report"), autoescape=True
        )
        page = environment.get_template("page.html").render(
            title=self.study.title,
            is_simulated=self.is_simulated,
            has_pycortex=self.has_pycortex,
            failures=failures + self.failures,
            sections=[
                part for part in shown if part["pictures"] or part["tables"] or part["statistics"]
            ],
            published=_cells(tables["published"]) if "published" in tables else None,
            splits=_cells(splits.drop_duplicates()) if len(splits) else None,
            table_names=list(tables),
            versions=_versions(),
            settings=_settings(self.study),
        )
        self._new("index.html").write_text(page, encoding="utf-8")

    def _write_tables(self, parts: list[Section]) -> dict[str, pd.DataFrame]:
        tables = {name: table for part in parts for name, table in part.files.items()}
        tests = [{"section": part.name} | row for part in parts for row in part.statistics]
        published = [row for part in parts for row in part.published if row.measured]
        tables |= {"statistics": pd.DataFrame(tests), "published": pd.DataFrame(published)}
        tables = {name: table for name, table in tables.items() if len(table)}
        for name, table in tables.items():
            marked = table.assign(simulated=True) if self.is_simulated else table
            _write_csv(marked, self._new(f"tables/{name}.csv"))
        return tables

    def _new(self, name: str) -> Path:
        self.files.append(name)
        (self.out / name).parent.mkdir(exist_ok=True)
        return self.out / name

    def _picture(self, picture: Picture, section: str) -> tuple[str, int] | None:
        """The file, and its width on the page."""
        import matplotlib.pyplot as plt

        from neurotopo.plot.style import note_simulation_once

        self.bar.update()
        before = set(plt.get_fignums())
        try:
            drawn = picture.draw() if self.has_pycortex or not picture.needs_pycortex else None
            if drawn is None:
                return None
            figure = np.ravel(drawn)[0].figure
            if self.is_simulated:
                note_simulation_once(figure)
            stem = f"figures/{section}"
            name = f"{stem}-{sum(file.startswith(stem) for file in self.files) + 1}.png"
            figure.savefig(self._new(name), dpi=150)
        except Exception as error:  # one figure must not cost the whole report
            self.failures.append(
                (f"the figure “{picture.caption}”", f"{type(error).__name__}: {error}")
            )
            return None
        finally:
            for number in set(plt.get_fignums()) - before:
                plt.close(number)
        return name, round(100 * figure.get_figwidth())

    def _viewer(self, title: str, section: Section) -> str | None:
        from neurotopo.plot.cortex.viewer import export_viewer

        self.bar.update()
        if not self.has_pycortex:
            return None
        (mapping, r), name = section.viewers[title], f"viewers/{section.name}"
        maps = {"r on held-out images": r}
        try:
            export_viewer(mapping, self._new(name), maps=maps, title=title, overwrite=True)
        except Exception as error:
            self.failures.append((f"the viewer “{title}”", f"{type(error).__name__}: {error}"))
            return None
        return name


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    table.map(as_text).to_csv(path, index=False, encoding="utf-8")


def _cells(table: pd.DataFrame) -> dict[str, Any]:
    def text(value: Any) -> str:
        if pd.isna(value):
            return ""
        return (
            (f"{value:.3g}" if abs(value) < 1000 else f"{value:,.0f}")
            if isinstance(value, float)
            else str(value)
        )

    cells = table.map(text).replace({"algorithm": ALGORITHMS, "condition": ALGORITHMS})
    cells = cells.loc[:, (cells != "").any()]
    return {
        "columns": list(cells),
        "rows": cells.to_numpy().tolist(),
        "is_long": len(cells) > _LONG_TABLE,
    }


def _versions() -> dict[str, str]:
    installed = (found for name in _PACKAGES for found in distributions(name=name))
    return {"Python": platform.python_version()} | {each.name: each.version for each in installed}
