"""The rows of a fit, and the summary of those that came before them."""

from dataclasses import dataclass, replace

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.families import Family
from priorfit.core.gram import StoredGram
from priorfit.core.lazy import cached_property
from priorfit.core.matrix import Matrix
from priorfit.core.passes import Outcomes, total_rows
from priorfit.core.quadratic import Quadratic
from priorfit.core.row_gram import Gram, RowGram

# Below this many columns a stored Gram matrix is cheap whatever the number of rows.
ALWAYS_STORED = 150
SAMPLE_SHARE, RUN = 16, 8
SAMPLE_ROWS_PER_COLUMN = 12


@dataclass(frozen=True)
class Summary:
    """Rows, reduced to a size that does not depend on their number."""

    rows: float
    quadratic: Quadratic
    null: Quadratic  # of the intercept alone
    plain: StoredGram | None  # Zᵀ W Z under the rows' own weights, where `quadratic` has others

    @property
    def moments(self) -> StoredGram:
        return self.plain or self.quadratic.gram.stored()

    def faded(self, weight: float) -> "Summary":
        return Summary(
            weight * self.rows,
            self.quadratic.scaled(weight),
            self.null.scaled(weight),
            self.plain and self.plain.scaled(weight),
        )

    def anchored(self) -> "Summary":
        """With a trace of information that holds every coefficient near where it is."""
        quadratic = replace(self.quadratic, gram=self.quadratic.gram.stored().stiffened())
        return replace(self, quadratic=quadratic, plain=self.plain and self.plain.stiffened())


@dataclass(frozen=True)
class Likelihood:
    family: Family
    matrix: Matrix
    target: Floats
    anchor: Floats
    weights: Floats  # zero for rows that are held out
    offset: Floats | None = None
    past: Summary | None = None

    @cached_property
    def rows(self) -> float:
        return int(np.count_nonzero(self.weights)) + (self.past.rows if self.past else 0)

    @property
    def wide(self) -> bool:
        columns = self.matrix.size - self.matrix.tail
        return self.past is None and columns > max(self.matrix.rows, ALWAYS_STORED)

    @property
    def _sample_size(self) -> int:
        """How many of the rows give a useful start."""
        return max(self.matrix.rows // SAMPLE_SHARE, SAMPLE_ROWS_PER_COLUMN * self.matrix.size)

    @property
    def is_costly(self) -> bool:
        """Whether it pays to fit a sample first."""
        tall = self.matrix.rows > max(4 * self._sample_size, 20_000)
        return tall and not self.past and self.matrix.has_costly_products

    def take(self, rows: slice | Indices) -> "Likelihood":
        target, anchor = self.target[rows], self.anchor[rows]
        offset = None if self.offset is None else self.offset[rows]
        return Likelihood(
            self.family, self.matrix.take(rows), target, anchor, self.weights[rows], offset
        )

    def sample(self) -> "Likelihood":
        """Some rows, weighed to stand for all. They come in short runs, which share cache lines."""
        rows, count = self.matrix.rows, self._sample_size // RUN
        starts = RUN * np.sort(np.random.default_rng(0).integers(rows // RUN, size=count))
        sample = self.take((starts[:, None] + np.arange(RUN)).ravel())
        return replace(sample, weights=sample.weights * (rows / (count * RUN)))

    def predictor(self, theta: Floats) -> Floats:
        eta = self.matrix.times(theta)
        return eta if self.offset is None else eta + self.offset

    def moments(self) -> Gram:
        """Zᵀ W Z under the rows' own weights, which is what standardising needs."""
        own = RowGram(self.matrix, self.weights)
        return self.past.moments.plus(own.stored()) if self.past else own

    def expand(self, theta: Floats, gram: Gram | None = None, expected: bool = False) -> Quadratic:
        """The deviance about θ, in one pass over the rows.

        A `gram` that is given stands in for the curvature. `expected` takes Fisher's information.
        """
        rows = Outcomes(self.family, self.target, self.anchor, self.weights, self.offset, expected)
        curvatures = np.empty(self.matrix.rows if self.wide else 0)
        found = total_rows(self.matrix, rows, theta, gram is None and not self.wide, curvatures)
        own = gram or found.gram or RowGram(self.matrix, curvatures)
        quadratic = Quadratic(theta, max(found.deviance, 0.0), found.slope, own, found.pearson)
        if not self.past:
            return quadratic
        combined = quadratic.plus(self.past.quadratic)
        return replace(combined, gram=gram) if gram else combined

    def null(self, intercept: bool) -> Quadratic:
        """The deviance of the intercept alone, about its minimum, or about zero without one."""
        past = self.past and replace(self.past, quadratic=self.past.null)
        alone = replace(self, matrix=Matrix.of(np.empty((self.matrix.rows, 0))), past=past)
        null = alone.expand(np.array([alone.level() if intercept else 0.0]), expected=True)
        for _ in range(200 if intercept else 0):
            step = null.slope / (null.gram.first + 1e-300)
            if self.family.quadratic or abs(step[0]) < 1e-6:
                return null.moved(null.point + step)
            null = alone.expand(null.point + np.clip(step, -2, 2))
        return null

    def level(self) -> float:
        """A first guess at the intercept."""
        if self.past and not self.family.quadratic:
            return float(self.past.null.point[0])
        base, gaps, total = 0.0, self.target, self.weights.sum()
        if self.family.quadratic:
            # About one row's value, so that a constant target leaves no residual at all.
            base = self.target[self.weights.argmax()]
            gaps = gaps - base
        level = self.family.link(float(base + self.weights @ gaps / total))
        return level if self.offset is None else level - float(self.weights @ self.offset / total)

    def one_class_level(self) -> float | None:
        """If every outcome is at one end of its range, the intercept given half a row otherwise."""
        if self.family.quadratic:
            return None
        counted = self.weights > 0
        target = self.target[counted]
        if not (escape := self.family.common_escape(target)):
            return None
        level = self.family.link(target[0] - escape / (2 * len(target) + 2))
        return level if self.offset is None else level - float(self.offset[counted].mean())

    def reshaped(self, theta: Floats) -> "Likelihood":
        """With the family's shape fitted at θ."""
        family = self.family.reshaped(self.target, self.predictor(theta), self.weights)
        return replace(self, family=family)

    def recedes(self, direction: Floats) -> bool:
        """Whether going for ever in this direction fits some rows better, and none worse."""
        move = self.matrix.times(direction)[self.weights > 0]
        against = move * self.family.escape(self.target[self.weights > 0]) <= 0
        resistance = np.abs(move[against]).max(initial=0)
        if self.past:
            bend = direction @ self.past.moments.times(direction) / self.past.moments.first[0]
            resistance = max(resistance, np.sqrt(max(bend, 0)) / 100)
        return bool(resistance < 1e-8 * np.abs(move).max())
