"""What each analysis declares. Workers import analyses too, so plots are loaded on first use."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from neurotopo.study.report.parts import Section
from neurotopo.study.responses import Responses
from neurotopo.study.settings import Keys


class Options(Keys):
    """An entry under `analyses` in a study file."""

    needs_brains: ClassVar[bool] = True

    @abstractmethod
    def plan(self, responses: Responses) -> None:
        """Add its tasks to `responses.plan`, or raise if it cannot work."""


@dataclass(frozen=True)
class Analysis:
    options: Mapping[str, type[Options]]  # by their key in the file
    report: Callable[..., Iterable[Section]]  # (study, results, **the options that were given)
