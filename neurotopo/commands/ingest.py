"""`neurotopo ingest`."""

import re
from typing import Annotated

import typer

from neurotopo.runtime.extras import lasting_imports


def ingest(
    subject: Annotated[str, typer.Option(help="Subject numbers, as 1 or 1,2,5 or 1-8.")],
    root: Annotated[
        str | None, typer.Option(help="NSD's folder or URL.  [default: NSD_ROOT]")
    ] = None,
    hemi: Annotated[str | None, typer.Option(help="lh or rh.  [default: both]")] = None,
    roi: Annotated[
        str | None,
        typer.Option(help="Regions, as ventral,lateral,parietal.  [default: all cortex]"),
    ] = None,
    atlas: Annotated[str | None, typer.Option(help="An NSD atlas, or a label file.")] = None,
    sessions: Annotated[str | None, typer.Option(help="For a partial copy, as 1-10.")] = None,
    betas: Annotated[str, typer.Option(help="b1, b2 or b3.")] = "b3",
    space: Annotated[str, typer.Option(help="fsaverage or func1pt8mm.")] = "fsaverage",
    zscore: Annotated[bool, typer.Option(help="Z-score within each scan session.")] = True,
) -> None:
    """Read NSD's raw files once into Zarr, which open_nsd then uses. Resumes after a kill."""
    with lasting_imports():
        from neurotopo.datasets.nsd.ingest import ingest_nsd

    names = [name.strip() for name in (roi or "").split(",")]
    report = ingest_nsd(
        _numbers(subject, "--subject"),
        root=root,
        hemi=hemi,
        roi=names if len(names) > 1 else roi,
        atlas=atlas,
        sessions=None if sessions is None else _numbers(sessions, "--sessions"),
        betas=betas,
        space=space,
        zscore=zscore,
    )
    typer.echo(report)


def _numbers(text: str, option: str) -> list[int]:
    numbers: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r"(\d{1,3})(?:-(\d{1,3}))?", item.replace(" ", ""))
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f"{option} must be like 1 or 1,2,5 or 1-8, but got {text!r}.")
        numbers += range(int(match[1]), int(match[2] or match[1]) + 1)
    return numbers
