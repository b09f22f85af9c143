"""`neurotopo run`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from neurotopo.runtime.extras import lasting_imports


def run(
    study: Annotated[Path, typer.Argument(help="A study file, in YAML.")],
    out: Annotated[Path | None, typer.Option(help="The folder for results and the report.")] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Local worker processes.  [default: one a core]")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a dask scheduler.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Give each analysis's rough time, disk and memory.")
    ] = False,
    tasks: Annotated[
        bool, typer.Option("--tasks", help="A dry run that lists every task.")
    ] = False,
) -> None:
    """Run a whole study into tables and a report. A rerun does only what is missing or changed."""
    with lasting_imports():
        from neurotopo.study.run import run_study

    if dry_run or tasks:
        from neurotopo.study.dry_run import dry_run as costs

        typer.echo(costs(study, out, workers=workers, tasks=tasks))
        return
    if out is None:
        raise ValueError("Give the folder for the results as --out.")
    result = run_study(study, out, workers=workers, scheduler=scheduler)
    typer.echo(f"Tasks computed: {result.n_computed:,}; reused: {result.n_reused:,}.")
    typer.echo(f"To see the report: neurotopo view {shlex.quote(str(out))}")
    if result.failures:
        for title, error in result.failures:
            typer.echo(f"Failed: {title}: {error}", err=True)
        typer.echo(f"Skipped as a result: {result.n_skipped:,}. See {out / 'tasks.log'}.", err=True)
        raise typer.Exit(1)
