"""What a study file may say. docs/studies.md describes each key."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from neurotopo.schema.options import examples


def _beside_file(text: str, info: ValidationInfo) -> str:
    if "://" in text or text in ("pretrained", "untrained"):
        return text
    path = (info.context or {}).get("folder", Path()) / Path(text).expanduser()
    if info.context and not path.exists():
        raise ValueError(f"there is nothing at {path}")
    return str(path)


def _atlas(text: str, info: ValidationInfo) -> str:
    return _beside_file(text, info) if "." in text else text


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _no_range(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError(f"must be a list of numbers, such as [1, 2], but is {value!r}")
    return _listed(value)


def _distinct(values: list) -> list:
    if not values or len(set(values)) < len(values):
        raise ValueError("must list one or more values, each once")
    return values


Place = Annotated[str, AfterValidator(_beside_file)]
Names = Annotated[list[str], BeforeValidator(_listed), AfterValidator(_distinct)]
Numbers = Annotated[list[PositiveInt], BeforeValidator(_no_range), AfterValidator(_distinct)]
Algorithm = Literal["assign", "assign_smooth"]
Algorithms = Annotated[list[Algorithm], BeforeValidator(_listed), AfterValidator(_distinct)]


class Section(BaseModel, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False):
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


_DATA_KEYS = {
    "nsd": {"root", "hemi", "roi", "atlas", "sessions", "min_repeats", "min_ceiling", "betas"},
    "algonauts": {"root", "hemi", "roi", "atlas"},
    "vim1": {"root", "roi", "split"},
    "stores": {"stores", "images"},
    "simulated": {"hemi", "n_images"},
}


class Data(Section):
    kind: Literal["nsd", "algonauts", "vim1", "stores", "simulated"]
    subjects: Numbers | None = None
    root: Place | None = None
    hemi: Literal["lh", "rh"] | None = None
    roi: Names | None = None
    atlas: Annotated[str, AfterValidator(_atlas)] | None = None
    sessions: list[PositiveInt] | None = None
    min_repeats: PositiveInt | None = None
    min_ceiling: Annotated[float, Field(ge=0, le=1)] | None = None
    betas: Literal["b1", "b2", "b3"] | None = None
    split: Literal["train", "validation", "all"] | None = None
    stores: dict[str, Place] | None = None
    images: Place | None = None
    n_images: PositiveInt | None = None

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        needed = "stores" if self.kind == "stores" else "subjects"
        self.only({"kind", needed} | _DATA_KEYS[self.kind], f"kind: {self.kind}")
        if not getattr(self, needed):
            raise ValueError(f"kind: {self.kind} needs the key {needed}")
        return self

    def subject_names(self) -> list[int | str]:
        return [*(self.subjects or []), *(self.stores or {})]


class Simulation(Section):
    topographic: bool = True
    related: bool = True  # whether it saw the same images as the simulated brains
    n_units: PositiveInt = 2_500


class Network(Section):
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


class Prior(Section):
    brain_radius: PositiveFloat | None = None
    sheet_radius: PositiveFloat | None = None
    cutoff: PositiveFloat = 2**0.5
    max_iter: NonNegativeInt = 25


class BrainToBrain(Section):
    algorithms: Algorithms = Field(default=["assign", "assign_smooth"])
    null_replicates: NonNegativeInt = 19


class ModelToBrain(BrainToBrain):
    algorithms: Algorithms = Field(default=["assign_smooth"])
    networks: Names | None = None


class Competition(Section):
    pools: Annotated[dict[str, Annotated[dict[str, str], Field(min_length=2)]], Field(min_length=1)]
    hypothesis: dict[str, str] = Field(default={})
    n_units: PositiveInt | None = None

    @model_validator(mode="after")
    def _has_the_same_roles(self) -> Self:
        roles = set(next(iter(self.pools.values())))
        if any(set(pool) != roles for pool in self.pools.values()):
            raise ValueError(f"every pool must have the same roles: {', '.join(sorted(roles))}")
        if unknown := set(self.hypothesis.values()) - roles:
            raise ValueError(
                f"hypothesis names {examples(unknown)}; the roles are {', '.join(sorted(roles))}"
            )
        return self


class Encoding(Section):
    networks: Names | None = None
    n_components: PositiveInt | None = 1000
    subject_ceiling: bool = True


class Similarity(Section):
    labels: Place
    column: str | None = None
    categories: Annotated[Names, Field(min_length=2, max_length=2)] | None = None
    regions: Names | None = None
    networks: Names | None = None
    n_permutations: PositiveInt = 10_000
    n_bootstraps: Annotated[int, Field(ge=100)] = 2_000


class Analyses(Section):
    brain_to_brain: BrainToBrain | None = None
    model_to_brain: ModelToBrain | None = None
    competition: Competition | None = None
    encoding: Encoding | None = None
    similarity: Similarity | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_headings_count(cls, given: Any) -> Any:
        if not given:
            raise ValueError(f"needs one or more of {', '.join(cls.model_fields)}")
        if isinstance(given, dict):
            return {name: {} if value is None else value for name, value in given.items()}
        return given


class Cluster(Section):
    kind: Literal["slurm", "pbs", "sge", "lsf", "htcondor", "oar", "moab"]
    jobs: PositiveInt
    options: dict[str, Any]


class Study(Section):
    title: str = "neurotopo study"
    seed: NonNegativeInt = 0
    data: Data
    networks: dict[str, Network] = Field(default={})
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    held_out: Literal["random", "last"] | None = None
    prior: Prior = Prior()
    analyses: Analyses
    cluster: Cluster | None = None

    @model_validator(mode="after")
    def _names_its_own_networks(self) -> Self:
        for key, analysis in self.analyses:
            used, where = getattr(analysis, "networks", None) or [], "networks"
            if isinstance(analysis, Competition):
                used, where = (
                    [n for pool in analysis.pools.values() for n in pool.values()],
                    "pools",
                )
            if unknown := [name for name in used if name not in self.networks]:
                raise ValueError(
                    f"analyses.{key}.{where}: {examples(unknown)} is not among the networks, "
                    f"which are: {', '.join(self.networks) or 'none'}"
                )
            if isinstance(analysis, ModelToBrain | Encoding) and not self.networks:
                raise ValueError(f"analyses.{key}: needs at least one network under networks")
        return self

    def holds_out_last(self) -> bool:
        """Stores without pictures may be time series, whose random frames are not independent."""
        may_be_series = self.data.kind == "stores" and self.data.images is None
        return self.held_out == "last" if self.held_out else may_be_series

    def networks_of(self, analysis: ModelToBrain | Encoding | Similarity) -> list[str]:
        return analysis.networks or list(self.networks)
