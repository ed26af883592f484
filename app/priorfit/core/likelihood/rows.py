"""Rows: whatever can give the deviance, its slope and its curvature at a point."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from priorfit.core.arrays import TINY, Floats
from priorfit.core.likelihood.families.base import Family, ShapeScore, Shrunk
from priorfit.core.linalg.basis import Basis
from priorfit.core.linalg.gram import Runs, StoredGram
from priorfit.core.linalg.quadratic import Quadratic
from priorfit.core.linalg.row_gram import Gram

LARGEST_NULL_STEP, MOST_NULL_STEPS = 2, 200

Work = Callable[[Any], Any]  # on some `Observations`
Add = Callable[[Any, Any], Any]


def sum_of(add: Add, terms: Iterable[Any]) -> Any:
    """Of those that are not None."""
    present = (term for term in terms if term is not None)
    return reduce(add, present, next(present, None))


def each_by(adds: Iterable[Add]) -> Add:
    """What adds up lists, by a rule for each place."""
    return lambda *lists: list(map(sum_of, adds, zip(*lists, strict=True)))


@dataclass(frozen=True)
class Rows(ABC):
    family: Family

    null_tolerance: ClassVar[float] = 1e-6  # of the last step, which is taken and squares the error

    @property
    @abstractmethod
    def count(self) -> float:
        """How many rows count. Forgetting makes it a fraction."""

    @abstractmethod
    def total(self, work: Work, add: Add = operator.add) -> Any:
        """The sum of some work over each piece that is, or can be, `Observations` in memory."""

    @abstractmethod
    def expand(self, theta: Floats, gram: Gram | None = None, expected: bool = False) -> Quadratic:
        """The deviance about θ.

        A `gram` that is given stands in for the curvature. `expected` takes Fisher's information.
        """

    @abstractmethod
    def moments(self) -> Gram:
        """Zᵀ W Z under the rows' own weights, which is what standardising needs."""

    @abstractmethod
    def intercept_only(self) -> "Rows": ...

    @abstractmethod
    def level(self) -> float:
        """A first guess at the intercept."""

    @abstractmethod
    def reach(self, direction: Floats) -> Floats:
        """The most that a direction moves a row's η, and the most that it moves one that resists.

        A row resists unless it is fitted ever better that way.
        """

    @abstractmethod
    def shape_score(self, theta: Floats) -> ShapeScore: ...

    @property
    def is_linear(self) -> bool:
        """Whether the fit is least squares, so that one expansion holds everywhere."""
        return self.family.least_squares

    @property
    def curvature_cost(self) -> int:
        """The cells in a row, if the curvature costs far more than the slope, and otherwise 0."""
        return 0

    @property
    def earlier_fit(self) -> Floats | None:
        """A θ that suited some of these rows."""
        return None

    @property
    def leaves(self) -> tuple["Rows", ...]:
        """The parts that are not themselves sums."""
        return (self,)

    def ask(
        self, topic: Hashable, about: Any, work: Work, add: Add = operator.add, now: bool = True
    ) -> Any:
        """A `total` that rows in parts remember, and if not wanted `now` add to their next pass."""
        return self.total(work, add) if now else None

    def trusts(self, at: Quadratic, theta: Floats) -> bool:
        """Whether an expansion is so nearly true at θ that another is not worth its cost."""
        return False

    def kept(self, theta: Floats) -> Quadratic:
        """The deviance about θ, with the curvature that a summary keeps."""
        found = self.expand(theta, expected=True)
        return replace(found, gram=found.gram.stored().scaled(self.family.kept_share))

    def under(self, family: Family) -> Self:
        return replace(self, family=family)

    def null(self, intercept: bool) -> Quadratic:
        """The deviance of the intercept alone, by Fisher scoring; without one, about zero."""
        alone = self.intercept_only()
        null = alone.expand(np.array([alone.level() if intercept else 0.0]), expected=True)
        for _ in range(MOST_NULL_STEPS if intercept else 0):
            step, unit = null.slope / (null.gram.first + TINY), self.family.unit(null)
            if self.is_linear or abs(step[0]) < self.null_tolerance * unit:
                return null.moved(null.point + step)
            step = np.clip(step, -LARGEST_NULL_STEP * unit, LARGEST_NULL_STEP * unit)
            null = alone.expand(null.point + step, expected=not self.family.convex)
        return null

    def scores_on_grid(self, theta: Floats) -> Floats:
        grid = self.family.log_shapes
        return self.scores_at(theta, grid) if len(grid) else grid

    def scores_at(self, theta: Floats, log_shapes: Floats) -> Floats:
        return np.array(list(map(self.shape_score(theta), log_shapes.tolist())))

    def reshaped(self, at: Quadratic, shrunk: Shrunk) -> Self:
        """With the family's shape at its most likely."""
        shape = self.family.likeliest_shape(self, at, shrunk)
        return self.under(replace(self.family, shape=shape))


@dataclass(frozen=True)
class Summary(Rows):
    """Earlier rows, reduced to a size that does not depend on their number."""

    rows: float
    quadratic: Quadratic
    null_quadratic: Quadratic  # of the intercept alone
    plain: StoredGram | None  # the `moments`, where the quadratic has other weights
    shape_scores: Floats  # on the family's grid, as a shape's likelihood is far from quadratic
    sample: Rows | None = None  # some of them, weighed to stand for all, during an update

    @property
    def count(self) -> float:
        return self.rows

    @property
    def earlier_fit(self) -> Floats:
        return self.quadratic.point

    def total(self, work: Work, add: Add = operator.add) -> Any:
        return self.sample and self.sample.total(work, add)

    def expand(self, theta: Floats, gram: Gram | None = None, expected: bool = False) -> Quadratic:
        moved = self.quadratic.moved(theta)
        return replace(moved, gram=gram) if gram else moved

    def kept(self, theta: Floats) -> Quadratic:
        return self.expand(theta)

    def moments(self) -> StoredGram:
        return self.plain or self.quadratic.gram.stored()

    def intercept_only(self) -> Rows:
        return replace(self, quadratic=self.null_quadratic, plain=None)

    def level(self) -> float:
        return float(self.null_quadratic.point[0])

    def reach(self, direction: Floats) -> Floats:
        """The typical row stands for all, and resists with a hundredth of its move."""
        moments = self.moments()
        weight = float(moments.first[0]) or np.inf
        typical = np.sqrt(max(float(direction @ moments.times(direction)) / weight, 0))
        return np.array([typical, typical / 100])

    def shape_score(self, theta: Floats) -> ShapeScore:
        return self.family.summarised_score(self.shape_scores, self.expand(theta).pearson)

    def faded(self, weight: float) -> "Summary":
        quadratics = self.quadratic.scaled(weight), self.null_quadratic.scaled(weight)
        plain, scores = self.plain and self.plain.scaled(weight), weight * self.shape_scores
        return Summary(self.family, weight * self.rows, *quadratics, plain, scores)

    def plus(self, other: "Summary", weight: float) -> "Summary":
        return replace(
            self,
            rows=self.rows + weight * other.rows,
            quadratic=self.quadratic.plus(other.quadratic, weight),
            null_quadratic=self.null_quadratic.plus(other.null_quadratic, weight),
            plain=self.moments().plus(other.moments(), weight),
            shape_scores=self.shape_scores + weight * other.shape_scores,
        )

    def without(self, rows: Rows) -> "Summary":
        """Less some of the rows that went into it."""
        theta, level = self.quadratic.point, self.null_quadratic.point
        quadratics = rows.kept(theta), rows.intercept_only().expand(level)
        moments, scores = rows.moments().stored(), rows.scores_on_grid(theta)
        return self.plus(Summary(self.family, rows.count, *quadratics, moments, scores), -1)

    def carried(self, change: sparse.csr_array, shift: Basis, runs: Runs) -> "Summary":
        plain = self.plain and self.plain.carried(change, runs).through(shift)
        return replace(self, quadratic=self.quadratic.carried(change, shift, runs), plain=plain)

    def stiffened(self) -> "Summary":
        """With a trace of information that holds every coefficient near where it is."""
        quadratic = replace(self.quadratic, gram=self.quadratic.gram.stored().stiffened())
        return replace(self, quadratic=quadratic, plain=self.plain and self.plain.stiffened())


@dataclass(frozen=True)
class Combined(Rows):
    """The sum of some rows, of which the first give the first guesses."""

    parts: tuple[Rows, ...]

    @property
    def count(self) -> float:
        return sum(part.count for part in self.parts)

    @property
    def curvature_cost(self) -> int:
        return max(part.curvature_cost for part in self.parts)

    @property
    def earlier_fit(self) -> Floats | None:
        return self.parts[0].earlier_fit

    @property
    def leaves(self) -> tuple[Rows, ...]:
        return tuple(leaf for part in self.parts for leaf in part.leaves)

    def total(self, work: Work, add: Add = operator.add) -> Any:
        return sum_of(add, (part.total(work, add) for part in self.parts))

    def under(self, family: Family) -> Self:
        return replace(self, family=family, parts=tuple(part.under(family) for part in self.parts))

    def expand(self, theta: Floats, gram: Gram | None = None, expected: bool = False) -> Quadratic:
        total = reduce(Quadratic.plus, (part.expand(theta, gram, expected) for part in self.parts))
        return replace(total, gram=gram) if gram else total

    def kept(self, theta: Floats) -> Quadratic:
        return reduce(Quadratic.plus, (part.kept(theta) for part in self.parts))

    def moments(self) -> Gram:
        return reduce(StoredGram.plus, (part.moments().stored() for part in self.parts))

    def intercept_only(self) -> Rows:
        return replace(self, parts=tuple(part.intercept_only() for part in self.parts))

    def level(self) -> float:
        return self.parts[0].level()

    def reach(self, direction: Floats) -> Floats:
        return reduce(np.maximum, (part.reach(direction) for part in self.parts))

    def shape_score(self, theta: Floats) -> ShapeScore:
        scores = [part.shape_score(theta) for part in self.parts]
        return lambda log_shape: sum(score(log_shape) for score in scores)
