"""The sections of a study file that all analyses share. docs/studies.md describes each key."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_type_hints

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    create_model,
    model_validator,
)

from neurotopo.datasets.registry import DATASETS
from neurotopo.schema.options import examples


def _beside_file(text: str, info: ValidationInfo) -> str:
    if "://" in text or text in ("pretrained", "untrained"):
        return text
    path = (info.context or {}).get("folder", Path()) / Path(text).expanduser()
    if info.context and info.context["must_exist"] and not path.exists():
        raise ValueError(f"there is nothing at {path}")
    return str(path)


def _atlas(text: str, info: ValidationInfo) -> str:
    return _beside_file(text, info) if "." in text else text


def one_or_more(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _no_range(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError(f"must be a list of numbers, such as [1, 2], but is {value!r}")
    return one_or_more(value)


def each_once(values: list) -> list:
    if not values or len(set(values)) < len(values):
        raise ValueError("must list one or more values, each once")
    return values


Given = dict[str, Any]  # a section of the study file, as a task's parameter
Replicates = Annotated[int, Field(ge=0, le=10_000)]
Place = Annotated[str, AfterValidator(_beside_file)]
Names = Annotated[list[str], BeforeValidator(one_or_more), AfterValidator(each_once)]
Numbers = Annotated[list[PositiveInt], BeforeValidator(_no_range), AfterValidator(each_once)]


class Keys(
    BaseModel,
    extra="forbid",
    coerce_numbers_to_str=True,
    allow_inf_nan=False,
    protected_namespaces=(),
):
    @model_validator(mode="before")
    @classmethod
    def _name_the_allowed_keys(cls, given: Any) -> Any:
        given = {} if given is None else given  # a heading with nothing under it
        if isinstance(given, dict) and (unknown := [k for k in given if k not in cls.model_fields]):
            raise ValueError(
                f"unknown key {examples(unknown)}; the keys are {', '.join(cls.model_fields)}"
            )
        return given

    def only(self, allowed: set[str], owner: str) -> None:
        if stray := sorted(self.model_fields_set - allowed):
            raise ValueError(
                f"{examples(stray)} does not apply to {owner}, which takes "
                f"{', '.join(sorted(allowed))}"
            )


_MAX_SIMULATED = 100
_OWN_KINDS = {
    "stores": {"stores", "images", "serial"},
    "simulated": {"subjects", "hemi", "n_images"},
}


class _CommonData(Keys):
    kind: Literal[(*DATASETS, *_OWN_KINDS)]  # type: ignore[valid-type]
    subjects: Numbers | None = None
    root: Place | None = None
    hemi: Literal["lh", "rh"] | None = None
    roi: Names | None = None
    atlas: Annotated[str, AfterValidator(_atlas)] | None = None
    stores: dict[str, Place] | None = None
    images: Place | None = None
    serial: bool | None = None
    n_images: Annotated[int, Field(gt=0, le=20_000)] | None = None


_READERS_OPTIONS: dict[str, Any] = {
    name: (get_type_hints(dataset.open_responses)[name] | None, None)
    for dataset in DATASETS.values()
    for name in dataset.options
    if name not in _CommonData.model_fields
}
_AnyData: Any = create_model("AnyData", __base__=_CommonData, **_READERS_OPTIONS)


class Data(_AnyData):
    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        keys = _OWN_KINDS.get(self.kind) or {"subjects", "root", *DATASETS[self.kind].options}
        self.only({"kind", *keys}, f"kind: {self.kind}")
        if not self.subject_names():
            raise ValueError(
                f"kind: {self.kind} needs the key {min(keys & {'subjects', 'stores'})}"
            )
        if self.kind == "simulated" and max(self.subjects) > _MAX_SIMULATED:
            raise ValueError(
                f"simulated subjects are numbered from 1 to {_MAX_SIMULATED}, but subjects has "
                f"{max(self.subjects)}"
            )
        return self

    def subject_names(self) -> list[int | str]:
        return [*(self.subjects or []), *(self.stores or {})]


class Simulation(Keys):
    topographic: bool = True
    related: bool = True  # whether it saw the same images as the simulated brains
    n_units: Annotated[int, Field(gt=0, le=50_000)] = 2_500


class Network(Keys):
    model: str | None = None
    activations: Place | None = None
    simulated: Simulation | None = None
    weights: Place | None = None
    positions: Place | None = None
    step: int = -1
    layer: str | None = None
    layers: Names | None = None
    max_units: PositiveInt | None = None
    objective: str | None = None
    alpha: Annotated[float, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        takes = {
            "model": {"weights", "positions", "step", "layer", "layers", "max_units"},
            "activations": {"layer", "layers"},
            "simulated": set(),
        }
        origins = [name for name in takes if getattr(self, name) is not None]
        if len(origins) != 1:
            raise ValueError(f"needs exactly one of the keys {', '.join(takes)}")
        self.only({origins[0], "objective", "alpha"} | takes[origins[0]], f"{origins[0]}:")
        return self


class Prior(Keys):
    brain_radius: PositiveFloat | None = None
    sheet_radius: PositiveFloat | None = None
    cutoff: PositiveFloat = 2**0.5
    max_iter: Annotated[int, Field(ge=0, le=10_000)] = 25


class Cluster(Keys):
    kind: Literal["slurm", "pbs", "sge", "lsf", "htcondor", "oar", "moab"]
    jobs: Annotated[int, Field(gt=0, le=10_000)]
    options: dict[str, Any]


class Settings(Keys):
    """All of a study file but its analyses."""

    title: str = "neurotopo study"
    seed: NonNegativeInt = 0
    data: Data | None = None
    networks: dict[str, Network] = Field(default={})
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    held_out: Literal["random", "last"] | None = None
    n_splits: Annotated[int, Field(gt=0, le=100)] = 1
    paper_tests: bool = False
    map_on_gpu: bool = False
    prior: Prior = Prior()
    cluster: Cluster | None = None

    def subject_names(self) -> list[int | str]:
        return self.data.subject_names() if self.data else []

    def hold_out_rule(self) -> str | None:
        """Stores without pictures may be time series too short or noisy to be measured as such."""
        data = self.data
        may_be_series = data and data.kind == "stores" and not data.images and data.serial is None
        return self.held_out or ("last" if may_be_series else None)

    def training_seed(self, name: str) -> int | None:
        """Networks with one objective and α are replicates. This one's number among them."""
        labels = {key: (own.objective, own.alpha) for key, own in self.networks.items()}
        alike = [
            key for key in labels if labels[key] == labels[name] and labels[key][1] is not None
        ]
        return alike.index(name) if len(alike) > 1 else None

    def chosen_networks(self, names: Sequence[str] | None, key: str) -> list[str]:
        """Those that an analysis names, or else all."""
        if unknown := [name for name in names or () if name not in self.networks]:
            raise ValueError(
                f"{key}: {examples(unknown)} is not among the networks, which are: "
                f"{', '.join(self.networks) or 'none'}"
            )
        return list(names or self.networks)

    def needed_networks(self, names: Sequence[str] | None, analysis: str) -> list[str]:
        if not (chosen := self.chosen_networks(names, f"{analysis}.networks")):
            raise ValueError(f"{analysis}: needs at least one network under networks")
        return chosen


def without_paths(given: Given) -> Given:
    """A result is named after the contents of the files that it reads, wherever they lie."""
    places = ("root", "atlas", "store", "images", "activations", "weights", "positions")
    return {key: value for key, value in given.items() if key not in places}


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Name the key whose value turns out not to work."""
    try:
        yield
    except (ValueError, TypeError, OSError) as error:
        raise ValueError(f"{key}: {error}") from error
