"""Training recipes: everything, besides the images and positions, that decides the result."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from neurotopo.schema.options import examples, require_choice

Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]
_TAU = 10.0  # TopoLoss's published weight for ResNet-18


class Recipe(pydantic.BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    """The defaults are the published SimCLR recipe. docs/networks.md explains each field."""

    objective: Literal["simclr", "supervised"] = "simclr"
    spatial_loss: Literal["relative", "absolute", "topoloss"] = "relative"
    alpha: NonNegative = 0.25
    shrink: float = Field(8, gt=1)  # of TopoLoss's grid
    epochs: int = Field(200, ge=1)
    batch_size: int = Field(512, ge=2)  # images in a step, over all processes
    spatial_batch: int = Field(256, ge=4)  # views that one neighbourhood's correlations come from
    image_size: int = Field(224, ge=8)
    base_learning_rate: float = Field(0.3, gt=0)  # for 256 images; it scales with the batch
    momentum: float = Field(0.9, gt=0, lt=1)
    nesterov: bool = False
    weight_decay: NonNegative = 1e-6
    sync_batchnorm: bool = True
    temperature: float = Field(0.1, gt=0)
    min_crop: float = Field(0.08, gt=0, le=1)  # of the image's area
    jitter: tuple[NonNegative, NonNegative, NonNegative, Annotated[float, Field(ge=0, le=0.5)]] = (
        0.8,
        0.8,
        0.8,
        0.2,
    )
    jitter_probability: Fraction = 0.8
    grey_probability: Fraction = 0.2
    blur_probability: Fraction = 0.5
    n_neighborhoods: int = Field(20_000, ge=1)
    n_swaps: int = Field(50_000_000, ge=0)  # attempts for each layer
    seed: int = Field(0, ge=0, lt=2**32)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _topoloss_has_its_own_weight(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"alpha": _TAU} | given if given.get("spatial_loss") == "topoloss" else given

    @property
    def learning_rate(self) -> float:
        return self.base_learning_rate * self.batch_size / 256

    @property
    def n_views(self) -> int:
        return 2 if self.objective == "simclr" else 1


_SUPERVISED = {
    "objective": "supervised",
    "alpha": 0.5,
    "nesterov": True,
    "sync_batchnorm": False,
    "jitter": (0.4, 0.4, 0.4, 0.4),
    "jitter_probability": 1,
    "grey_probability": 0,
    "blur_probability": 0,
}
_SMALL = {
    "alpha": 1.25,  # a run this short needs a stronger pull than the published ones
    "epochs": 25,
    "batch_size": 128,
    "image_size": 32,
    "weight_decay": 5e-4,
    "jitter": (0.4, 0.4, 0.4, 0.1),
    "blur_probability": 0,
    "n_neighborhoods": 2_000,
    "n_swaps": 1_000_000,
}
PRESETS: dict[str, dict[str, Any]] = {
    "simclr": {},
    "supervised": _SUPERVISED,
    "simclr-small": _SMALL | {"temperature": 0.2, "min_crop": 0.3, "base_learning_rate": 0.15},
    "supervised-small": _SUPERVISED | _SMALL | {"min_crop": 0.5, "base_learning_rate": 0.06},
}


def preset(name: str, **changes: Any) -> Recipe:
    """A named recipe, with any of its fields changed.

    Examples
    --------
    >>> preset("supervised", alpha=1.25).learning_rate
    0.6
    """
    require_choice("preset", name, PRESETS)
    fields = dict(PRESETS[name])
    if changes.get("spatial_loss") == "topoloss":
        fields.pop("alpha", None)
    try:
        return Recipe(**fields | changes)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        unknown = first["type"] == "extra_forbidden"
        problem = f"A recipe has {examples(Recipe.model_fields, 30)}" if unknown else first["msg"]
        raise ValueError(f"Cannot use {first['loc'][0]}={first['input']!r}. {problem}.") from None
