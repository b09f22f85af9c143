"""The spatial losses, and SimCLR's contrastive loss."""

import math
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
    require_choice("kind", kind, ("relative", "absolute"))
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
    dtype = torch.promote_types(activations.dtype, torch.float32)
    with torch.autocast(activations.device.type, enabled=False):
        patterns = _unit_length_columns(activations.to(dtype))
        x, y = positions.detach().to(dtype).T
        squared = (x[:, None] - x).square_().add_((y[:, None] - y).square_())
        closeness = squared.sqrt_().add_(1).reciprocal_()
        if kind == "relative":
            return (1 - _Agreement.apply(patterns, closeness)) / 2
        return (patterns.T @ patterns - closeness).abs().triu(1).sum() / math.comb(len(x), 2)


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


class _Agreement(torch.autograd.Function):
    """corr(c, s). Autograd would not use c's symmetry, and takes about twice as long over it."""

    @staticmethod
    def forward(context: Any, patterns: torch.Tensor, closeness: torch.Tensor) -> torch.Tensor:
        c, s = patterns.T @ patterns, closeness.clone()
        c_scale, s_scale = _centre_pairs(c), _centre_pairs(s)
        r = torch.dot(c.ravel(), s.ravel()) * c_scale * s_scale
        slope = s.mul_(s_scale).addcmul_(c, -r * c_scale)  # times c_scale, this is dr / dc
        context.save_for_backward(patterns, slope, c_scale)
        return r

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        patterns, slope, c_scale = context.saved_tensors
        with torch.autocast(patterns.device.type, enabled=False):
            return (patterns @ slope).mul_(2 * c_scale * gradient), None


def _unit_length_columns(values: torch.Tensor) -> torch.Tensor:
    spread = values.detach().amax(dim=0) - values.detach().amin(dim=0)
    dead = spread < _DEAD_RANGE
    # Dividing by the range first keeps the squares within float32.
    centred = (values - values.mean(dim=0)) / spread.masked_fill(dead, torch.inf)
    return centred * centred.square().sum(dim=0).masked_fill(dead, 1).rsqrt()


def _centre_pairs(matrix: torch.Tensor) -> torch.Tensor:
    """Centre a matrix in place on its off-diagonal mean, zero its diagonal, and give 1 / length.

    Counting each pair twice changes no correlation, and is faster than gathering a triangle.
    A flat matrix gives 0, which makes its correlation zero.
    """
    n_pairs = len(matrix) * (len(matrix) - 1)
    matrix.sub_(matrix.fill_diagonal_(0).sum() / n_pairs).fill_diagonal_(0)
    squares = torch.dot(matrix.ravel(), matrix.ravel())
    return squares.rsqrt().masked_fill(squares < n_pairs * _FLAT_CORRELATIONS**2, 0)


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
