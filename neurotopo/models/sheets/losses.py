"""The spatial losses, and SimCLR's contrastive loss."""

from typing import Any

import torch
from torch.nn import functional

from neurotopo.models.sheets.sheet import channel_grid
from neurotopo.schema.options import require_choice

_DEAD_RANGE = 1e-12  # the gradient grows as 1 / range, so below this a unit counts as constant
_FLAT_CORRELATIONS = 1e-6  # a spread this small is float32 rounding


def spatial_loss(
    activations: torch.Tensor, positions: torch.Tensor, *, kind: str = "relative"
) -> torch.Tensor:
    """(1 − corr(c, s)) / 2 over all distinct pairs of units: 0 is perfectly smooth, 0.5 unrelated.

    c is a pair's Pearson correlation across the batch, and s is 1 / (1 + its distance in mm).
    A constant unit has c = 0 with every other. If c or s is the same for all pairs, the loss is 0.5
    with no gradient. It is computed in at least float32, also under autocast.

    Parameters
    ----------
    activations
        (batch, unit)
    positions
        (unit, 2), in mm. They are fixed, and get no gradient.
    kind
        "absolute" gives the mean of |c − s| instead, the rival of Margalit et al. (2024).

    Examples
    --------
    >>> line = torch.tensor([[0.0, 0], [1, 0], [2, 0]])
    >>> round(spatial_loss(torch.zeros(4, 3), line).item(), 2)
    0.5
    """
    positions = torch.as_tensor(positions, device=activations.device)
    if activations.ndim != 2 or positions.shape != (activations.shape[1], 2):
        raise ValueError(
            "activations must be (batch, unit) and positions (unit, 2), but they are "
            f"{tuple(activations.shape)} and {tuple(positions.shape)}."
        )
    if activations.shape[0] < 2 or activations.shape[1] < 2:
        raise ValueError(
            f"activations needs at least 2 images and 2 units, but is {tuple(activations.shape)}."
        )
    return spatial_losses(activations[None], positions[None], kind)[0]


def spatial_losses(activations: torch.Tensor, positions: torch.Tensor, kind: str) -> torch.Tensor:
    """Of each neighbourhood, given (neighbourhood, batch, unit) and (neighbourhood, unit, 2)."""
    require_choice("kind", kind, ("relative", "absolute"))
    dtype = torch.promote_types(activations.dtype, torch.float32)
    with torch.autocast(activations.device.type, enabled=False):
        x, y = positions.detach().to(dtype).mT.contiguous()[..., None].unbind(1)
        across = y - y.mT
        closeness = (x - x.mT).square_().addcmul_(across, across).sqrt_().add_(1).reciprocal_()
        return _Loss.apply(activations.to(dtype), closeness, kind)


def topo_loss(weights: torch.Tensor, *, shrink: float = 8) -> torch.Tensor:
    """TopoLoss (Deb et al. 2025): 1 − the mean cosine between channels' weights and a blurred copy.

    `weights` is a layer's (channel, ...) tensor. The channels fill a grid row by row, which is
    shrunk by the factor `shrink` and enlarged again. No pictures are involved.

    Examples
    --------
    >>> round(topo_loss(torch.ones(64, 3, 5, 5)).item(), 3)
    0.0
    """
    grid = channel_grid(len(weights))
    with torch.autocast(weights.device.type, enabled=False):
        sheet = weights.flatten(1).float().unflatten(0, grid).permute(2, 0, 1)[None]
        small = functional.interpolate(
            sheet, [max(1, int(n / shrink)) for n in grid], mode="bilinear"
        )
        blurred = functional.interpolate(small, grid, mode="bilinear")
        return 1 - functional.cosine_similarity(sheet, blurred).mean()


class _Loss(torch.autograd.Function):
    """Autograd would not use the symmetry of correlations, and takes about twice as long."""

    @staticmethod
    def forward(context: Any, values: torch.Tensor, s: torch.Tensor, kind: str) -> torch.Tensor:
        """It overwrites `s`, the closeness."""
        patterns, scale = _unit_length_columns(values)
        c = patterns.mT @ patterns
        if kind == "relative":
            c_scale, s_scale = _centre_pairs(c), _centre_pairs(s)
            r = _dot(c, s) * c_scale * s_scale
            loss, slope = (
                (1 - r) / 2,
                s.mul_(-c_scale * s_scale / 2).addcmul_(c, r * c_scale**2 / 2),
            )
        else:
            slope = _off_diagonal(c.sub_(s)).sign().div_(_n_pairs(c))
            loss = _dot(slope, c)
        context.save_for_backward(patterns, slope, scale)  # the slope is d loss / dc
        return loss.flatten()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        patterns, slope, scale = context.saved_tensors
        with torch.autocast(patterns.device.type, enabled=False):
            # A pattern keeps its length, so only what is across it counts. Its mean is 0 already.
            pull = patterns @ slope
            pull.addcmul_(patterns, (pull * patterns).sum(dim=1, keepdim=True), value=-1)
            return pull.mul_(2 * scale * gradient[:, None, None]), None, None


def _unit_length_columns(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """And what each centred column was multiplied by."""
    spread = values.amax(dim=1, keepdim=True) - values.amin(dim=1, keepdim=True)
    dead = spread < _DEAD_RANGE
    # Dividing by the range first keeps the squares within float32.
    first = spread.reciprocal_().masked_fill_(dead, 0)
    centred = (values - values.mean(dim=1, keepdim=True)).mul_(first)
    second = centred.square().sum(dim=1, keepdim=True).masked_fill_(dead, 1).rsqrt_()
    return centred.mul_(second), first * second


def _centre_pairs(matrices: torch.Tensor) -> torch.Tensor:
    """Centre each in place on its off-diagonal mean, zero its diagonal, and give 1 / length.

    Counting each pair twice changes no correlation, and is faster than gathering a triangle.
    A flat matrix gives 0, which makes its correlation zero.
    """
    mean = _off_diagonal(matrices).sum(dim=(1, 2), keepdim=True) / _n_pairs(matrices)
    squares = _dot(_off_diagonal(matrices.sub_(mean)), matrices)
    return squares.rsqrt().masked_fill(squares < _n_pairs(matrices) * _FLAT_CORRELATIONS**2, 0)


def _off_diagonal(matrices: torch.Tensor) -> torch.Tensor:
    matrices.diagonal(dim1=1, dim2=2).zero_()
    return matrices


def _n_pairs(matrices: torch.Tensor) -> int:
    return matrices.shape[1] * (matrices.shape[1] - 1)


def _dot(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first * second).sum(dim=(1, 2), keepdim=True)


def contrastive_loss(
    embeddings: torch.Tensor, everyone: torch.Tensor, *, offset: int, temperature: float
) -> torch.Tensor:
    """InfoNCE for unit-length (view, feature) embeddings, with an image's two views adjacent.

    `everyone` holds the embeddings of all processes, among which these start at row `offset`.
    """
    with torch.autocast(embeddings.device.type, enabled=False):
        logits = embeddings.float() @ everyone.float().T / temperature
        own = torch.arange(len(embeddings), device=embeddings.device) + offset
        return functional.cross_entropy(logits.scatter(1, own[:, None], -torch.inf), own ^ 1)
