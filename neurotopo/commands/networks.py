"""`neurotopo extract` and `neurotopo train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from neurotopo.runtime.extras import lasting_imports

Quiet = Annotated[bool, typer.Option("--quiet", help="Show no progress.")]


def extract_command(
    model: Annotated[
        str,
        typer.Argument(
            help="tdann, cornet_s, resnet50, slowfast_r50, fasterrcnn_resnet50_fpn, "
            "or a timm, torchvision or Hugging Face name."
        ),
    ],
    images: Annotated[
        Path | None, typer.Argument(help="A folder of images, a .npy array or a store of stimuli.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The Zarr store to write.")] = None,
    layer: Annotated[
        list[str] | None,
        typer.Option(help="A module's name; repeat it for several.  [default: the paper's]"),
    ] = None,
    weights: Annotated[
        str, typer.Option(help="pretrained, untrained, a file, or for tdann a training run.")
    ] = "pretrained",
    positions: Annotated[
        Path | None,
        typer.Option(help="Position files: a released tdann checkpoint's, or your own."),
    ] = None,
    step: Annotated[int, typer.Option(help="A recurrent layer's time step; -1 is the last.")] = -1,
    max_units: Annotated[
        int | None, typer.Option(help="Keep a sample of this many units of each layer.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Of untrained weights, and of the sample.")] = 0,
    batch_size: Annotated[int | None, typer.Option(help="Images at a time.")] = None,
    device: Annotated[str | None, typer.Option(help="By default a GPU if there is one.")] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a store made from other inputs.")
    ] = False,
    list_layers: Annotated[
        bool, typer.Option("--list-layers", help="Print the model's layers, and do nothing else.")
    ] = False,
    quiet: Quiet = False,
) -> None:
    """Store MODEL's responses to IMAGES. Repeat an interrupted command to resume it."""
    with lasting_imports():
        from neurotopo.models import TopographicNetwork, extract_to_store, load_network

    if list_layers:
        module = load_network(model, "untrained").module
        root = module.backbone if isinstance(module, TopographicNetwork) else module
        for name, part in list(root.named_modules())[1:]:
            typer.echo(f"{name}  ({type(part).__name__})")
        return
    if images is None or out is None:
        raise ValueError("Give IMAGES and --out, as in: extract cornet_s pictures --out it.zarr")
    responses = extract_to_store(
        model,
        _open_images(images),
        out,
        layer=layer or None,
        weights=weights,
        positions=positions,
        step=step,
        max_units=max_units,
        seed=seed,
        batch_size=batch_size,
        device=device,
        overwrite=overwrite,
        progress=not quiet,
    )
    n_images, n_units = responses.shape
    typer.echo(f"{out} holds the responses of {n_units:,} units to {n_images:,} images.")


def _open_images(path: Path) -> Any:
    import numpy as np

    from neurotopo.store.read import is_zarr, load_array

    if path.suffix.lower() == ".npy":
        return np.load(path, mmap_mode="r")
    return load_array(path) if is_zarr(path) else path


def train_command(
    images: Annotated[
        Path, typer.Argument(help="A folder of images; if supervised, a subfolder for each class.")
    ],
    out: Annotated[Path, typer.Option(help="The run's folder.")],
    preset: Annotated[
        str, typer.Option(help="simclr, supervised, simclr-small or supervised-small.")
    ] = "simclr",
    alpha: Annotated[float | None, typer.Option(help="The weight of the spatial loss.")] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the images.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Images a step, over all devices.")] = None,
    seed: Annotated[int | None, typer.Option(help="Of weights, positions and batches.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", help="Any other field of the recipe, as NAME=VALUE."),
    ] = None,
    positions: Annotated[
        str | None,
        typer.Option(
            help="shuffled, retinotopic or a folder of position files.  [default: shuffled]"
        ),
    ] = None,
    optimize_from: Annotated[
        Path | None, typer.Option(help="Swap-optimise the positions on this alpha 0 run.")
    ] = None,
    logger: Annotated[str, typer.Option(help="csv or tensorboard.")] = "csv",
    checkpoint_every: Annotated[
        int | None, typer.Option(help="Steps between checkpoints.  [default: an epoch]")
    ] = None,
    stop_after: Annotated[int | None, typer.Option(help="Pause at this step.")] = None,
    accelerator: Annotated[str, typer.Option(help="auto, cpu, gpu or mps.")] = "auto",
    devices: Annotated[int, typer.Option(help="GPUs or CPU processes on each machine.")] = 1,
    nodes: Annotated[int, typer.Option(help="Machines.")] = 1,
    precision: Annotated[
        str | None, typer.Option(help="32-true, bf16-mixed or 16-mixed.  [default: mixed on a GPU]")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="Loading processes for each device.  [default: by the cores]")
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Train a Topographic DCNN on IMAGES. Repeat an interrupted command to resume it."""
    with lasting_imports():
        # First, for its message when the extra is missing.
        from neurotopo.models import preset as recipe, train  # isort: skip
        from lightning.pytorch.utilities import rank_zero_only

        from neurotopo.models.networks.runs import MODEL

    given = {"alpha": alpha, "epochs": epochs, "batch_size": batch_size, "seed": seed}
    fields = _parse_changes(changes or []) | {k: v for k, v in given.items() if v is not None}
    train(
        images,
        out,
        recipe(preset, **fields),
        positions=positions,
        optimize_from=optimize_from,
        logger=logger,
        checkpoint_every=checkpoint_every,
        stop_after=stop_after,
        accelerator=accelerator,
        devices=devices,
        nodes=nodes,
        precision=precision,
        workers=workers,
        progress=not quiet,
    )
    rank_zero_only(typer.echo)(
        f"Trained. To use it: neurotopo extract tdann IMAGES --weights {out} --out STORE"
        if (out / MODEL).exists()
        else f"Paused at step {stop_after}. Repeat the command without --stop-after to finish."
    )


def _parse_changes(changes: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for change in changes:
        name, equals, value = change.partition("=")
        if not equals:
            raise ValueError(f"--set takes NAME=VALUE, such as image_size=64, but got {change!r}.")
        fields[name.strip().replace("-", "_")] = value.split(",") if "," in value else value
    return fields
