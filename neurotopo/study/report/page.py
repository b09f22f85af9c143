"""Writing the report: tables, figures, viewers and index.html."""

import hashlib
import json
import platform
import re
import shutil
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import yaml

from neurotopo.runtime.progress import progress_bar
from neurotopo.store import is_store
from neurotopo.study.engine.tasks import VERSION, Plan
from neurotopo.study.settings import Study

Failures = list[tuple[str, str]]
_PACKAGES = ("neurotopo", "numpy", "scipy", "xarray", "dask", "zarr", "numba", "torch", "pycortex")
_LONG_TABLE = 15


def write_report(
    study: Study, plan: Plan, out: Path, failures: Failures, *, progress: bool
) -> Failures:
    """Return the parts that could not be made. A report that is up to date is left alone."""
    finished = [key for key, task in plan.tasks.items() if is_store(task.store(out))]
    content = [VERSION, _settings(study), finished, failures, find_spec("cortex") is not None]
    key, stamp = (
        hashlib.sha256(json.dumps(content).encode()).hexdigest(),
        out / "results/report.json",
    )
    earlier = (
        json.loads(stamp.read_text()) if stamp.exists() and stamp.stat().st_size else {"files": []}
    )
    if earlier.get("key") == key and all((out / name).exists() for name in earlier["files"]):
        return []
    # Only our own files go: nothing from an earlier report may be taken for part of this one.
    for name in earlier["files"]:
        shutil.rmtree(out / name) if (out / name).is_dir() else (out / name).unlink(missing_ok=True)
    writer = _Writer(study, plan, out)
    writer.write(failures, progress)
    stamp.write_text(json.dumps({"key": None if writer.failures else key, "files": writer.files}))
    return writer.failures


def _settings(study: Study) -> str:
    """Without the cluster's, which change no result and may hold account details."""
    settings = study.model_dump(exclude_none=True, exclude={"cluster"})
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None)


class _Writer:
    def __init__(self, study: Study, plan: Plan, out: Path) -> None:
        from neurotopo.study.report.results import Results

        self.study, self.out, self.results = study, out, Results(plan, out)
        self.files: list[str] = []
        self.failures: Failures = []
        self.has_pycortex = find_spec("cortex") is not None
        self.is_simulated = plan.is_simulated

    def write(self, failures: Failures, progress: bool) -> None:
        from neurotopo.study.report.published import published_beside_measured
        from neurotopo.study.report.results import build_tables, write_csv
        from neurotopo.study.report.sections import sections
        from neurotopo.study.report.statistics import group_statistics

        tables = build_tables(self.results)
        for name, build in (
            ("statistics", group_statistics),
            ("published", published_beside_measured),
        ):
            if len(table := build(self.study, tables)):
                tables[name] = table
        for name, table in tables.items():
            write_csv(
                table.assign(simulated=True) if self.is_simulated else table,
                self._new(f"tables/{name}.csv"),
            )

        parts, shown = list(sections(self.study, self.results, tables)), []
        total = sum(len(part.pictures) + len(part.viewers) for part in parts)
        with progress_bar("Drawing", total, unit="figure", show=progress) as self.bar:
            for part in parts:
                pictures = [
                    (self._picture(picture, part.title), picture) for picture in part.pictures
                ]
                viewers = {title: self._viewer(title, tags) for title, tags in part.viewers.items()}
                shown.append(
                    {
                        "title": part.title,
                        "text": part.text,
                        "pictures": [(file, picture) for file, picture in pictures if file],
                        "viewers": {title: folder for title, folder in viewers.items() if folder},
                        "tables": {title: _cells(table) for title, table in part.tables.items()},
                    }
                )
        splits = pd.DataFrame([split.tags for split in self.results.plan.of_kind("split")])
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("neurotopo.study", "report"), autoescape=True
        )
        page = environment.get_template("page.html").render(
            title=self.study.title,
            is_simulated=self.is_simulated,
            has_pycortex=self.has_pycortex,
            failures=failures + self.failures,
            sections=[part for part in shown if part["pictures"] or part["tables"]],
            published=_cells(tables["published"]) | {"is_long": False}
            if "published" in tables
            else None,
            splits=_cells(splits.drop_duplicates()) if len(splits) else None,
            table_names=list(tables),
            versions=_versions(),
            settings=_settings(self.study),
        )
        self._new("index.html").write_text(page, encoding="utf-8")

    def _new(self, name: str) -> Path:
        self.files.append(name)
        (self.out / name).parent.mkdir(exist_ok=True)
        return self.out / name

    def _picture(self, picture: Any, section: str) -> tuple[str, int] | None:
        """The file, and its width on the page."""
        import matplotlib.pyplot as plt
        from matplotlib.text import Annotation

        self.bar.update()
        before = set(plt.get_fignums())
        try:
            figure = picture.draw() if self.has_pycortex or not picture.needs_pycortex else None
            if figure is None:
                return None
            if self.is_simulated:
                for text in figure.findobj(Annotation):
                    text.set_visible(text.get_text() != "Simulated data")  # once is enough
                figure.suptitle(
                    "Simulated data", x=0.995, ha="right", size=9, style="italic", color="0.3"
                )
            stem = "figures/" + re.sub(r"\W+", "-", section.lower())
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

    def _viewer(self, title: str, tags: dict[str, Any]) -> str | None:
        from neurotopo.plot.cortex.viewer import export_viewer

        self.bar.update()
        mapping, measures = (self.results.first(kind, **tags) for kind in ("mapping", "measures"))
        if (
            measures is None
            or not self.has_pycortex
            or not {"source_surface", "target_surface"} & set(mapping.coords)
        ):
            return None
        name = f"viewers/{tags['analysis']}"
        maps = {"r on held-out images": measures["held_out_r"]}
        try:
            export_viewer(mapping, self._new(name), maps=maps, title=title, overwrite=True)
        except Exception as error:
            self.failures.append((f"the viewer “{title}”", f"{type(error).__name__}: {error}"))
            return None
        return name


def _cells(table: pd.DataFrame) -> dict[str, Any]:
    from neurotopo.study.report.figures import ALGORITHMS

    def text(value: Any) -> str:
        if pd.isna(value):
            return ""
        return (
            (f"{value:.3g}" if abs(value) < 1000 else f"{value:,.0f}")
            if isinstance(value, float)
            else str(value)
        )

    cells = table.map(text).replace(ALGORITHMS)
    cells = cells.loc[:, (cells != "").any()]
    return {
        "columns": list(cells),
        "rows": cells.to_numpy().tolist(),
        "is_long": len(cells) > _LONG_TABLE,
    }


def _versions() -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            continue
    return versions
