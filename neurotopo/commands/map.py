"""`neurotopo map`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def map_command(
    source: Annotated[
        Path, typer.Argument(help="A surface, NIfTI, CIFTI or array file; or a store.")
    ],
    target: Annotated[Path, typer.Argument(help="The same, with the same images.")],
    out: Annotated[Path, typer.Option(help="The folder for the mapping, figures and summary.")],
    smooth: Annotated[bool, typer.Option("--smooth", help="Use the smoothness prior.")] = False,
    radius: Annotated[
        float | None, typer.Option(help="The prior's radius on both sides, in mm.")
    ] = None,
    source_radius: Annotated[float | None, typer.Option(help="The source's alone.")] = None,
    target_radius: Annotated[float | None, typer.Option(help="The target's alone.")] = None,
    cutoff: Annotated[float | None, typer.Option(help="The prior's cutoff.  [default: √2]")] = None,
    max_iter: Annotated[
        int | None, typer.Option(help="The prior's most iterations.  [default: 25]")
    ] = None,
    test_fraction: Annotated[
        float, typer.Option(min=0, max=0.9, help="The share of images held out: the last ones.")
    ] = 0.2,
    shuffle_seed: Annotated[
        int | None, typer.Option(help="Hold out random images instead. Not for time series.")
    ] = None,
    source_hemi: Annotated[
        str | None, typer.Option(help="lh or rh, if the file does not say.")
    ] = None,
    target_hemi: Annotated[
        str | None, typer.Option(help="lh or rh, if the file does not say.")
    ] = None,
    source_atlas: Annotated[
        Path | None, typer.Option(help="A label file; keeps its regions.")
    ] = None,
    target_atlas: Annotated[
        Path | None, typer.Option(help="A label file; keeps its regions.")
    ] = None,
    dims: Annotated[
        str | None, typer.Option(help="The axes of array files, as image,voxel.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace earlier results.")
    ] = False,
) -> None:
    """Map SOURCE one to one onto TARGET; write the mapping, its figures and a summary."""
    from neurotopo.commands.map_folder import map_to_folder

    given: dict[str, Any] = {
        "source_radius": radius if source_radius is None else source_radius,
        "target_radius": radius if target_radius is None else target_radius,
        "cutoff": cutoff,
        "max_iter": max_iter,
    }
    prior = {name: value for name, value in given.items() if value is not None}
    if prior and not smooth:
        raise ValueError("The radii, --cutoff and --max-iter belong to the prior. Add --smooth.")
    summary = map_to_folder(
        _open(source, source_hemi, source_atlas, dims),
        _open(target, target_hemi, target_atlas, dims),
        out,
        prior=prior if smooth else None,
        test_fraction=test_fraction,
        shuffle_seed=shuffle_seed,
        overwrite=overwrite,
    )
    typer.echo(summary)


def _open(path: Path, hemi: str | None, atlas: Path | None, dims: str | None) -> Any:
    import xarray as xr

    import neurotopo as nt
    from neurotopo.datasets.files.arrays import ARRAY_SUFFIXES

    if not path.is_dir():
        axes: Any = None
        if dims and path.suffix.lower() in ARRAY_SUFFIXES:
            axes = tuple(axis.strip() for axis in dims.split(","))
        responses = nt.open_responses(path, hemi=hemi, atlas=atlas, dims=axes)
        return responses[responses["roi"].values != ""] if atlas else responses
    if hemi or atlas:
        raise ValueError(f"{path} is a store; the hemisphere and atlas options are for files.")
    stored = nt.load(path)
    if not isinstance(stored, xr.DataArray):
        raise ValueError(f"{path} holds a result, not responses.")
    return stored
