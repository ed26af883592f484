"""Rows that are in memory."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.lazy import cached_property
from priorfit.core.likelihood.families.base import Family, ShapeScore
from priorfit.core.likelihood.rows import Add, Rows, Work
from priorfit.core.linalg.matrix import Matrix
from priorfit.core.linalg.passes import Derivatives, Outcomes, total_rows
from priorfit.core.linalg.quadratic import Quadratic
from priorfit.core.linalg.row_gram import Gram, RowGram

# Below this many columns a stored Gram matrix is cheap whatever the number of rows.
ALWAYS_STORED = 150


@dataclass(frozen=True)
class Observations(Rows):
    matrix: Matrix
    target: Floats
    anchor: Floats
    weights: Floats  # zero for rows that are held out
    offset: Floats | None = None
    frequency: Floats | None = None  # how many rows each stands for; it is in the weights
    inputs: Any = None  # the table's columns that they were made from, until some are taken
    start: int = 0  # the first row's number in a table of several pieces

    @cached_property
    def count(self) -> float:
        if self.frequency is None:
            return int(np.count_nonzero(self.weights))
        return float(self.frequency @ (self.weights > 0))

    @property
    def length(self) -> int:
        return len(self.target)

    @property
    def preview(self) -> "Observations":
        return self

    def total(self, work: Work, add: Add = operator.add) -> Any:
        return work(self)

    def mapped(self, change: Callable[["Observations"], "Observations"]) -> "Observations":
        return change(self)

    @property
    def copies(self) -> Floats:
        return np.ones(len(self.target)) if self.frequency is None else self.frequency

    @property
    def wide(self) -> bool:
        return self.matrix.head > max(self.matrix.rows, ALWAYS_STORED)

    @property
    def curvature_cost(self) -> int:
        return self.matrix.width * self.matrix.has_costly_products

    def take(self, rows: slice | Indices) -> "Observations":
        columns = self.target[rows], self.anchor[rows], self.weights[rows]
        offset, frequency = (None if v is None else v[rows] for v in (self.offset, self.frequency))
        return Observations(self.family, self.matrix.take(rows), *columns, offset, frequency)

    def pieces_at(self, places: Indices) -> list["Observations"]:
        """The rows that have these numbers in the whole table."""
        own = places - self.start
        return [self.take(own[(own >= 0) & (own < self.length)])]

    def repeated(self, bundle: float) -> "Observations":
        """With each row's frequency shared among copies that stand for at most this many."""
        rows = np.arange(self.length).repeat(np.ceil(self.copies / bundle).astype(int))
        taken, times = self.take(rows), np.bincount(rows)[rows]
        return replace(taken, weights=taken.weights / times, frequency=taken.copies / times)

    def predictor(self, theta: Floats) -> Floats:
        """Of each row, with a line for each column of a matrix."""
        eta = self.matrix.times(theta).T
        return eta if self.offset is None else eta + self.offset

    def losses(self, scorer: Family, eta: Floats) -> Floats:
        return self.weights * scorer.deviance(self.target, self.anchor, eta)

    def derivatives(self, eta: Floats) -> Derivatives:
        """Of each row, at a weight of 1."""
        return self.family.derivatives(self.target, self.anchor, eta, self.family.shape)

    def moments(self) -> Gram:
        return RowGram(self.matrix, self.weights)

    def expand(self, theta: Floats, gram: Gram | None = None, expected: bool = False) -> Quadratic:
        if gram and theta.dtype != float:
            return self._expand_precisely(theta, gram)
        family, columns = self.family, (self.target, self.anchor, self.weights, self.offset)
        rows = Outcomes(family.derivatives, family.shape, *columns, expected)
        curvatures = np.empty(self.matrix.rows if self.wide else 0)
        found = total_rows(self.matrix, rows, theta, gram is None and not self.wide, curvatures)
        own = gram or found.gram or RowGram(self.matrix, curvatures)
        return Quadratic(theta, max(found.deviance, 0.0), found.slope, own, found.pearson)

    def _expand_precisely(self, theta: Floats, gram: Gram) -> Quadratic:
        """The residual sum of squares in θ's own precision, which the kernels do not have."""
        value, slope = 0.0, np.zeros_like(theta)
        for rows, chunk in self.matrix.chunks():
            residuals = self.target[rows] - chunk.times(theta)
            residuals -= 0 if self.offset is None else self.offset[rows]
            weighted = self.weights[rows] * residuals
            value, slope = value + float(weighted @ residuals), slope + chunk.sums(weighted)
        return Quadratic(theta, value, slope, gram, value)

    def deviances(self, thetas: Floats) -> Floats:
        """The deviance at each column."""
        totals, used = np.zeros(thetas.shape[1]), np.flatnonzero(thetas.any(axis=1))
        is_sparse = self.wide and 4 * len(used) < len(thetas)
        for rows, chunk in self.matrix.chunks():
            eta = thetas[used].T @ chunk.columns(used) if is_sparse else chunk.times(thetas).T
            eta += 0 if self.offset is None else self.offset[rows]
            deviance = self.family.deviance(self.target[rows], self.anchor[rows], eta)
            totals += deviance @ self.weights[rows]
        return totals

    def intercept_only(self) -> "Observations":
        return replace(self, matrix=Matrix.of(np.empty((self.matrix.rows, 0))))

    def level(self) -> float:
        return self.family.level(self.target, self.weights, self.offset)

    def one_class_level(self) -> float | None:
        """If every outcome is at one end of its range, the intercept given half a row otherwise."""
        counted = self.weights > 0
        target = self.target[counted]
        if not (recession := self.family.common_recession(target)):
            return None
        level = float(self.family.link.eta(target[0] - recession / (2 * self.count + 2)))
        offset = 0 if self.offset is None else np.average(self.offset, None, self.copies * counted)
        return level - float(offset)

    def reach(self, direction: Floats) -> Floats:
        move = self.matrix.times(direction)[self.weights > 0]
        resists = move * self.family.recession(self.target[self.weights > 0]) <= 0
        return np.array([np.abs(move).max(), np.abs(move[resists]).max(initial=0)])

    def shape_score(self, theta: Floats) -> ShapeScore:
        return self.family.shape_score(self, self.predictor(theta))
