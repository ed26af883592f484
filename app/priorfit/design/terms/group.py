"""Pooled groups, as in lme4: `(1 | g)`, `(1 + x | g)`, `(x || g)`, `(1 | a:b)`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.lazy import cached_property
from priorfit.core.priors.blocks import Block, CorrelatedLevels, Levels
from priorfit.design.inputs import Inputs
from priorfit.design.syntax import Special
from priorfit.design.terms.base import Line, Term, literal
from priorfit.design.terms.cells import NO_CELLS
from priorfit.design.terms.monomial import Monomial


@dataclass(frozen=True)
class Group(Term):
    """For each cell, a column for each effect: the intercept, then a slope in each variable."""

    intercept: bool
    independent: bool  # the effects are not correlated
    yields: bool = False  # as a plain category's prior does; see `Block`

    kind = "group"
    heads = "|", "||"

    @classmethod
    def learn(cls, call: Special, place: int, inputs: Inputs) -> Self:
        written = str(call)
        spellings = tuple(dict.fromkeys([written, written.replace("(1 + ", "(")]))
        asked = call.numbers, call.labels, call.intercept, call.head == "||"
        return cls(place, spellings, *asked, cells=NO_CELLS).grown(inputs)

    @classmethod
    def in_place_of(cls, levels: Monomial, slopes: list[Monomial]) -> Self:
        """A plain category, and its products with some powers."""
        variables = tuple(term.variable for term in slopes)
        name = str(Special("|", variables, levels.categories, intercept=True))
        read = variables, levels.categories
        return cls(levels.place, (name,), *read, True, False, True, cells=levels.cells)

    def basis(self, numbers: list[Any], nodes: list[Floats]) -> Iterable[Line]:
        return enumerate([1.0] * self.intercept + numbers)

    @property
    def patterns(self) -> list[str]:
        level = ":".join(f"{literal(category)}[%s]" for category in self.categories)
        slopes = [f"{literal(slope)}:{level}" for slope in self.variables]
        return [level] * (1 + self.intercept) + slopes

    @property
    def is_sound(self) -> bool:
        return self.lines > 0

    @property
    def width(self) -> int:
        return self.intercept + len(self.variables)

    @property
    def effects(self) -> list[str]:
        return ["intercept"] * self.intercept + list(map(str, self.variables))

    @cached_property
    def blocks(self) -> Sequence[Block]:
        columns = np.arange(self.size).reshape(-1, self.width)
        if self.width == 1:
            return [Levels(columns)]
        return [CorrelatedLevels(columns, independent=self.independent, yields=self.yields)]
