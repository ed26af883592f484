"""Pooled groups, as in lme4: `(1 | g)`, `(1 + x | g)`, `(x || g)`, `(1 | a:b)`."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from priorfit.core.arrays import TINY, Floats
from priorfit.core.lazy import cached_property
from priorfit.core.priors.blocks import Block, CorrelatedLevels, Levels
from priorfit.design.inputs import Inputs
from priorfit.design.syntax import Special
from priorfit.design.terms.base import Line, Term, literal
from priorfit.design.terms.cells import NO_CELLS
from priorfit.design.terms.monomial import Monomial

# The share of an effect's column that the ones before it leave unexplained. Below the first, its
# sums lose digits that the fit needs. Below the second, it is all rounding.
NEARLY_PARALLEL, PARALLEL = 1e-2, 1e-13


@dataclass(frozen=True)
class Group(Term):
    """For each cell, a column for each effect: the intercept, then a slope in each variable."""

    intercept: bool
    independent: bool  # the effects are not correlated
    yields: bool = False  # as a plain category's prior does; see `Block`
    mixing: tuple[float, ...] = ()  # the cells of `to_user`, unless that is the identity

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

    def orthogonalised(self, inputs: Inputs) -> Self:
        """On orthogonal columns, if its own are nearly parallel, as the ones and a date are.

        One that yields always is, like the powers that its levels' mean joins. It is the same
        model only under a prior whose whole covariance is tuned.
        """
        if self.independent or not 1 < self.width <= inputs.rows:
            return self
        columns = np.array([np.ones(inputs.rows)] * self.intercept + self.numbers(inputs)).T
        upper = np.asarray(np.linalg.qr(columns, mode="r"))
        unexplained = min(abs(upper.diagonal()) / (abs(upper).max(axis=0) + TINY))
        if unexplained < PARALLEL or (unexplained > NEARLY_PARALLEL and not self.yields):
            return self
        mixing = np.linalg.inv(upper / upper.diagonal()[:, None])
        return replace(self, mixing=tuple(mixing.ravel().tolist()))

    @cached_property
    def to_user(self) -> Floats:
        """From a level's coefficients as they are fitted to those of the effects as written."""
        return np.reshape(self.mixing, (-1, self.width)) if self.mixing else np.eye(self.width)

    def basis(self, numbers: list[Any], nodes: list[Floats]) -> Iterable[Line]:
        lines = [1.0] * self.intercept + numbers
        if self.mixing:
            lines = [sum(map(operator.mul, shares, lines)) for shares in self.to_user.T]
        return enumerate(lines)

    @property
    def patterns(self) -> list[str]:
        level = ":".join(f"{literal(category)}[%s]" for category in self.categories)
        slopes = [f"{literal(slope)}:{level}" for slope in self.variables]
        return [level] * (1 + self.intercept) + slopes

    @property
    def is_sound(self) -> bool:
        return self.lines > 0 and len(self.mixing) in (0, self.width**2)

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
