"""`nt.extract`: a network's responses to images, in memory."""

from typing import Any

import numpy as np
import xarray as xr

from neurotopo.models.extraction.extractor import Extractor, Layers, Model, Steps, TransformChoice
from neurotopo.runtime.paths import PathLike
from neurotopo.runtime.progress import progress_bar
from neurotopo.runtime.resources import require_memory

_IMAGES_PER_READ = 128


def extract(
    model: Model,
    images: Any,
    *,
    layer: Layers = None,
    transform: TransformChoice = None,
    batch_size: int | None = None,
    weights: PathLike | None = None,
    positions: PathLike | None = None,
    step: Steps = -1,
    max_units: int | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: bool = True,
) -> xr.DataArray:
    """Record the layers of a network as it sees each image. The model is left as it was.

    Parameters
    ----------
    model
        A module, or a name: "tdann", "cornet_s", "resnet50", "slowfast_r50",
        "fasterrcnn_resnet50_fpn", one of timm's or torchvision's, or a Hugging Face model's, such
        as "facebook/dinov2-small". Or what `place_units` gives.
    images
        A folder, a list of files, or an array or DataArray (image, height, width[, colour]). The
        names of a folder's subfolders become the coordinate `category`.
    layer
        One or more module names. The models named above default to the papers' layers.
    transform
        A function from an RGB PIL image to a tensor, or False for an array of ready inputs. The
        default is the model's own. For a module of unknown origin it is `Preprocessing()`: a resize
        to 224 × 224 and ImageNet's normalisation.
    batch_size
        By default 32, and 4 for SlowFast and Faster R-CNN; on a GPU, four times that. It is halved
        until it fits.
    weights
        For a named model: "pretrained" (the default), "untrained" (drawn from `seed`) or a file.
        For "tdann" it may also be a training run's folder.
    positions
        A folder of position files: those of a released "tdann" checkpoint, or of `write_sheets`.
    step
        Which call to keep of a layer that runs several times: 0 is the first and −1 the last.
        A dict chooses for each layer.
    max_units
        Keep a sample of at most this many units of each layer, drawn from `seed`. They keep the
        labels that they have in the whole.
    device
        By default a GPU if there is one.

    Returns
    -------
    float32 (image, unit), with `layer`, `channel`, `row` and `col` on `unit`, and `x` and `y` for
    layers with a sheet. For more than fits in memory, see `neurotopo.models.extract_to_store`.

    Examples
    --------
    >>> noise = np.random.default_rng(0).random((3, 64, 64))
    >>> responses = nt.extract("tdann", noise, layer="layer4.1", weights="untrained")
    >>> responses.shape, list(responses.coords)
    ((3, 25088), ['image', 'unit', 'layer', 'channel', 'row', 'col', 'x', 'y', 'network'])
    """
    extractor = Extractor(
        model,
        images,
        layer=layer,
        transform=transform,
        batch_size=batch_size,
        weights=weights,
        positions=positions,
        step=step,
        max_units=max_units,
        seed=seed,
        device=device,
        progress=progress,
    )
    return extractor.labelled(all_responses(extractor, progress))


def all_responses(extractor: Extractor, progress: bool) -> np.ndarray:
    n_images = len(extractor.images)
    require_memory(
        4 * n_images * extractor.n_units,
        task=f"Holding {extractor.n_units:,} units' responses to {n_images:,} images",
        way_out="Stream them to disk with neurotopo.models.extract_to_store.",
    )
    values = np.empty((n_images, extractor.n_units), np.float32)
    length = max(_IMAGES_PER_READ, extractor.batch_size)
    spans = [(start, min(start + length, n_images)) for start in range(0, n_images, length)]
    with progress_bar("Extracting", n_images, unit="image", show=progress) as bar:
        for start, responses in extractor.batches(spans):
            values[start : start + len(responses)] = responses
            bar.update(len(responses))
    return values
