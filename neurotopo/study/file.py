"""Reading a study file, with every mistake reported by its key."""

import os
import reprlib
from pathlib import Path
from typing import Any, Self

import pydantic
import yaml

from neurotopo.runtime.paths import PathLike, local_path
from neurotopo.study.analyses import ANALYSES
from neurotopo.study.analyses.interface import Options
from neurotopo.study.settings import Keys, Settings

_MAX_BYTES, _MAX_DEPTH, _MAX_VALUES = 200_000, 20, 50_000
_OPTIONS: dict[str, Any] = {
    key: (options | None, None)
    for analysis in ANALYSES
    for key, options in analysis.options.items()
}
_AnyAnalyses: Any = pydantic.create_model("AnyAnalyses", __base__=Keys, **_OPTIONS)


class _Analyses(_AnyAnalyses):
    @pydantic.model_validator(mode="before")
    @classmethod
    def _bare_headings_count(cls, given: Any) -> Any:
        if not given:
            raise ValueError(f"needs one or more of {', '.join(cls.model_fields)}")
        if isinstance(given, dict):
            return {name: {} if value is None else value for name, value in given.items()}
        return given


class Study(Settings):
    analyses: _Analyses
    _folder: Path = Path()

    def as_text(self) -> str:
        """With paths relative to the file. Cluster settings may hold account details, and go."""

        def shown(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: shown(each) for key, each in value.items()}
            return (
                value.removeprefix(f"{self._folder}{os.sep}") if isinstance(value, str) else value
            )

        settings = shown(self.model_dump(exclude_none=True, exclude={"cluster"}))
        return yaml.safe_dump(
            settings, sort_keys=False, allow_unicode=True, default_flow_style=None
        )

    @pydantic.model_validator(mode="after")
    def _has_the_brains_it_needs(self) -> Self:
        if self.data is None and any(options.needs_brains for options in self.chosen().values()):
            raise ValueError("data: is missing")
        return self

    def chosen(self) -> dict[str, Options]:
        return {key: options for key, options in self.analyses if options is not None}


class _Loader(yaml.SafeLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        _count_values(node, _MAX_VALUES)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """YAML would let a repeated key replace the first, and read the key `no` as false."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                if key.value in seen:
                    raise ValueError(
                        f"line {key.start_mark.line + 1} repeats the key {key.value!r}"
                    )
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


def _number_or_time(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    """YAML reads 4:00:00 as 14400, which SLURM would take for minutes, and 010 as 8."""
    if ":" in node.value:
        return node.value
    return int(node.value) if node.value.isdigit() else loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _number_or_time)


def _count_values(node: Any, room: int) -> int:
    """With aliases written out, which can make a few lines into billions of values."""
    count = 1
    for child in () if isinstance(node, yaml.ScalarNode) else node.value:
        for each in child if isinstance(child, tuple) else [child]:
            if (count := count + _count_values(each, room - count)) > room:
                raise ValueError(f"it has more than {_MAX_VALUES:,} values, counting its aliases")
    return count


def read_study(path: PathLike, *, must_exist: bool = True) -> Study:
    """Without `must_exist`, it may name files that are not there yet."""
    path = local_path(path)
    if path.stat().st_size > _MAX_BYTES:
        raise ValueError(f"{path.name} is no study file: those have at most {_MAX_BYTES:,} bytes.")
    context = {"folder": path.parent.resolve(), "must_exist": must_exist}
    try:
        with path.open("rb") as file:
            study = Study.model_validate(yaml.load(file, _Loader), context=context)
        study._folder = path.parent.resolve()
        return study
    except RecursionError:
        raise ValueError(f"{path.name} is not valid YAML: an alias contains itself") from None
    except pydantic.ValidationError as error:
        mistakes = "\n".join(f"  {_describe(mistake)}" for mistake in error.errors())
        raise ValueError(f"{path.name} has mistakes:\n{mistakes}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ValueError(f"{path.name} is not valid YAML: {error}") from None


def _describe(mistake: Any) -> str:
    key = ".".join(str(part) for part in mistake["loc"] if not isinstance(part, int))
    text = mistake["msg"].removeprefix("Value error, ").replace("Field required", "is missing")
    if mistake["type"] == "model_type":
        text = "should be a section of keys and values"
    if mistake["type"] not in ("value_error", "missing"):
        text += f", but is {reprlib.repr(mistake['input'])}"
    return f"{key}: {text}" if key else text
