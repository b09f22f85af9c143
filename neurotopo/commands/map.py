"""`neurotopo map`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from neurotopo.runtime.extras import lasting_imports


def map_command(
    source: Annotated[Path, typer.Argument(help="A file that open_responses reads, or a store.")],
    target: Annotated[Path, typer.Argument(help="The same, with the same images.")],
    out: Annotated[Path, typer.Option(help="The folder for the mapping, figures and summary.")],
    smooth: Annotated[bool, typer.Option("--smooth", help="Use the smoothness prior.")] = False,
    soft: Annotated[bool, typer.Option("--soft", help="Match softly, not one to one.")] = False,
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
        int | None, typer.Option(help="Hold out random images instead. Refused for a time series.")
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="A file that says what each frame showed, a line for each.")
    ] = None,
    runs: Annotated[
        str | None, typer.Option(help="The number of equally long runs, or a file like --labels.")
    ] = None,
    serial: Annotated[
        bool | None, typer.Option(help="Whether the frames are a time series.  [default: measured]")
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
    source_mask: Annotated[Path | None, typer.Option(help="The points to keep.")] = None,
    target_mask: Annotated[Path | None, typer.Option(help="The points to keep.")] = None,
    source_reference: Annotated[
        Path | None, typer.Option(help="An image on the grid of GLMsingle's betas.")
    ] = None,
    target_reference: Annotated[
        Path | None, typer.Option(help="An image on the grid of GLMsingle's betas.")
    ] = None,
    names: Annotated[
        Path | None, typer.Option(help="The names of the atlases' codes, such as a dseg.tsv.")
    ] = None,
    roi: Annotated[
        str | None, typer.Option(help="The regions to keep on each side that has any, as V1,V2.")
    ] = None,
    dims: Annotated[
        str | None, typer.Option(help="The axes of array files, as image,voxel.")
    ] = None,
    memory: Annotated[
        str | None, typer.Option(help="The most to use, as 4GB.  [default: what is free]")
    ] = None,
    device: Annotated[str | None, typer.Option(help="Where torch correlates, as cuda.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace earlier results.")
    ] = False,
) -> None:
    """Map SOURCE onto TARGET; write the mapping, maps, figures and a summary."""
    with lasting_imports():
        from neurotopo.commands.map_folder import map_to_folder
        from neurotopo.mapping.costs.budget import Budget

    given: dict[str, Any] = {
        "source_radius": radius if source_radius is None else source_radius,
        "target_radius": radius if target_radius is None else target_radius,
        "cutoff": cutoff,
        "max_iter": max_iter,
    }
    prior = {name: value for name, value in given.items() if value is not None}
    if prior and not smooth:
        raise ValueError("The radii, --cutoff and --max-iter belong to the prior. Add --smooth.")
    if smooth and soft:
        raise ValueError("Soft matching has no prior. Give --smooth or --soft.")
    Budget.of(memory, device)  # refused before any file is read
    if dims and not (_is_array(source) or _is_array(target)):
        raise ValueError("--dims is for array files, and neither side is one.")
    if names and not (source_atlas or target_atlas):
        raise ValueError("--names needs --source-atlas or --target-atlas.")
    sides = [
        _open(path, dims, names, hemi=hemi, atlas=atlas, mask=mask, reference=reference)
        for path, hemi, atlas, mask, reference in (
            (source, source_hemi, source_atlas, source_mask, source_reference),
            (target, target_hemi, target_atlas, target_mask, target_reference),
        )
    ]
    if roi and not any("roi" in side.coords for side in sides):
        raise ValueError(
            "--roi needs regions to choose from. Give --source-atlas or --target-atlas."
        )
    first, second = (_described(side, labels, runs, serial, roi) for side in sides)
    summary = map_to_folder(
        first,
        second,
        out,
        files={"source": source, "target": target},
        prior=prior if smooth else None,
        is_soft=soft,
        test_fraction=test_fraction,
        shuffle_seed=shuffle_seed,
        overwrite=overwrite,
        memory=memory,
        device=device,
    )
    typer.echo(summary)


def _is_array(path: Path) -> bool:
    from neurotopo.datasets.files.formats.arrays import ARRAY_SUFFIXES

    return path.suffix.lower() in ARRAY_SUFFIXES and not path.is_dir()


def _open(path: Path, dims: str | None, names: Path | None, **options: Any) -> Any:
    import neurotopo as nt
    from neurotopo.store.read import load_array

    if not path.is_dir():
        axes: Any = tuple(map(str.strip, dims.split(","))) if dims and _is_array(path) else None
        responses = nt.open_responses(path, dims=axes, names=options["atlas"] and names, **options)
        return responses[responses["roi"].values != ""] if options["atlas"] else responses
    if any(options.values()):
        raise ValueError(
            f"{path} is a store; the hemisphere, atlas, mask and reference options are for files."
        )
    return load_array(path)


def _described(
    responses: Any, labels: Path | None, runs: str | None, serial: bool | None, roi: str | None
) -> Any:
    import numpy as np

    from neurotopo.datasets.files.regions import in_regions
    from neurotopo.datasets.files.tables.frame_lists import (
        RUN_HEADERS,
        STIMULUS_HEADERS,
        read_frames,
    )
    from neurotopo.datasets.trials import label_trials
    from neurotopo.schema.labels import region_names
    from neurotopo.schema.responses import single_subject

    responses = single_subject(responses)
    n_frames = responses.sizes["image"]
    if runs is not None and runs.isdigit():
        if not int(runs) or n_frames % int(runs):
            raise ValueError(f"{n_frames:,} frames are not {runs} equal runs. Give --runs a file.")
        responses.coords["run"] = ("image", 1 + np.arange(n_frames) // (n_frames // int(runs)))
    elif runs is not None:
        responses.coords["run"] = ("image", read_frames(runs, n_frames, RUN_HEADERS))
    if labels is not None:
        shown = read_frames(labels, n_frames, STIMULUS_HEADERS)
        responses = label_trials(responses.drop_vars("stimulus", errors="ignore"), shown)
    if roi and "roi" in responses.coords:
        regions, wanted = region_names(responses["roi"].values), map(str.strip, roi.split(","))
        responses = responses[in_regions(regions, list(wanted), np.unique(regions).tolist())]
    return responses if serial is None else responses.assign_coords(serial=serial)
