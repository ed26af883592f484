"""Some rows and their priors, made ready to solve."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from priorfit.core.arrays import Floats, Indices, Mask
from priorfit.core.coordinates import Coordinates, Structure, choose_coordinates
from priorfit.core.factors import factorize
from priorfit.core.failures import Unidentified
from priorfit.core.folds import Folds
from priorfit.core.gram import StoredGram
from priorfit.core.lazy import cached_property
from priorfit.core.likelihood import Likelihood
from priorfit.core.penalty import Stack
from priorfit.core.quadratic import Bowl, Quadratic
from priorfit.core.row_gram import Gram
from priorfit.core.threads import in_parallel

MOST_PARTS = 20
FEW_CELLS = 2_000_000
FEWEST_SKIPPABLE = 100


@dataclass(frozen=True)
class Problem:
    likelihood: Likelihood
    structure: Structure
    stack: Stack
    noise: float | None  # φ, or None to estimate it
    given: Quadratic | None = None  # the deviance, where it is quadratic and already known
    lenient: bool = False  # hold at zero what these rows cannot identify, as a fold must
    folds: Folds | None = None  # that the rows will be validated in
    point_only: bool = False  # no posterior will be wanted, nor the curvature that it needs

    @property
    def is_tuned(self) -> bool:
        """Whether the penalty depends on the fit."""
        stack = self.stack
        return stack.by_evidence or stack.has_tails or (stack.depends_on_noise and not self.noise)

    @cached_property
    def may_be_sparse(self) -> bool:
        """Whether a lasso may keep out so many of its plain columns that they are best skipped."""
        stack, likelihood = self.stack, self.likelihood
        # A quadratic takes one pass with products, and others several.
        fewest = 3 * FEWEST_SKIPPABLE if likelihood.family.quadratic else FEWEST_SKIPPABLE
        if likelihood.matrix.coded < max(likelihood.matrix.size, fewest):
            return False
        plain = not (len(self.structure.to_user.tangled) or likelihood.family.has_shape)
        fixed = not (stack.has_tolls or self.is_tuned)
        return plain and fixed and bool(stack.lasso.mean() > 0.5 and stack.flat.sum() <= 1)

    @cached_property
    def starts_whole(self) -> bool:
        """Whether the deviance is quadratic, and is expanded once and for all."""
        spared = self.point_only and not self.given and self.may_be_sparse
        return self.likelihood.family.quadratic and not (spared and self.likelihood.is_costly)

    def among(self, columns: Indices) -> "Problem":
        """With only these of its plain columns, which start with the ones."""
        likelihood = replace(self.likelihood, matrix=self.likelihood.matrix.among(columns))
        structure, stack = self.structure.among(columns), self.stack.among(columns)
        return Problem(likelihood, structure, stack, self.noise, lenient=self.lenient)

    @cached_property
    def null(self) -> Quadratic:
        """The deviance of the intercept alone."""
        likelihood = self.likelihood
        if not self.starts_whole or likelihood.past or self.opening.point[1:].any():
            return likelihood.null(self._has_intercept)
        whole = self.opening
        gram = StoredGram.split(whole.gram.first[:1, None].copy())
        null = Quadratic(whole.point[:1], whole.value, whole.slope[:1], gram, whole.value)
        return null.moved(null.point + null.slope / gram.first) if self._has_intercept else null

    @property
    def _has_intercept(self) -> bool:
        return bool(self.stack.lower[0] < self.stack.upper[0])

    @cached_property
    def level(self) -> Floats:
        """The θ that gives all rows the same predictor, offsets aside, and the best such."""
        likelihood, theta = self.likelihood, np.zeros(self.likelihood.matrix.size)
        if likelihood.past or not likelihood.family.quadratic:
            theta[0] = self.null.point[0]
        elif self._has_intercept:
            theta[0] = likelihood.level()
        return theta

    @cached_property
    def parts(self) -> list[Quadratic]:
        """Each fold's deviance, where those add up to the whole and take little room."""
        likelihood, folds = self.likelihood, self.folds
        if folds is None or folds.ordered or not likelihood.family.quadratic or likelihood.wide:
            return []
        matrix = likelihood.matrix
        cells = len(folds) * matrix.size * (matrix.size - matrix.tail)
        if len(folds) > MOST_PARTS or cells > max(matrix.rows * matrix.width / 4, FEW_CELLS):
            return []
        level, spread = self.level, in_parallel if matrix.is_large else map
        folded = spread(lambda at: likelihood.take(folds.rows(at)).expand(level), range(len(folds)))
        return list(folded)

    @cached_property
    def opening(self) -> Quadratic:
        """The deviance about a first guess."""
        if self.given or self.parts:
            return self.given or reduce(Quadratic.plus, self.parts)
        likelihood = self.likelihood
        level = likelihood.expand(self.level, expected=True)
        if not likelihood.past or likelihood.family.quadratic:
            return level
        # The last fit is the better start, unless the new rows lie far from the old.
        carried = likelihood.expand(likelihood.past.quadratic.point)
        return carried if carried.value < level.value else level

    @cached_property
    def moments(self) -> Gram:
        return self.opening.gram if self.starts_whole else self.likelihood.moments()

    @cached_property
    def coordinates(self) -> Coordinates:
        return choose_coordinates(self.moments, self.structure, self.stack)

    @cached_property
    def bowl(self) -> Bowl:
        return Bowl(self.opening, self.coordinates.basis)

    @cached_property
    def held(self) -> Mask:
        """The coefficients that stay at their prior's peak. Raises if flat ones are collinear."""
        stack, held = self.stack, self.coordinates.vacant.copy()
        flat = stack.flat & (stack.lower < stack.upper)
        if not self.lenient and np.count_nonzero(flat & held):
            raise Unidentified(np.flatnonzero(flat & held))
        count = np.count_nonzero(flat)
        if not self.lenient and count > self.likelihood.matrix.rows and self.likelihood.wide:
            raise Unidentified(np.flatnonzero(flat))
        while count > 1 and len(free := np.flatnonzero(flat & ~held)) > 1:
            try:
                factorize(self.bowl, np.zeros(len(held)), free)
                break
            except Unidentified as failure:
                if not self.lenient:
                    raise
                held[failure.columns[-1]] = True
        return held

    @cached_property
    def extents(self) -> Floats:
        """How far a unit of each θ can move a row's predictor, earlier rows included."""
        typical: Floats = np.sqrt(self.moments.diagonal / self.moments.first[0])
        return np.maximum(self.structure.extents, typical)

    @cached_property
    def start(self) -> Floats:
        return self.coordinates.basis.invert(self.opening.point)
