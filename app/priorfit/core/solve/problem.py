"""Some rows and their priors, in the coordinates that the solver works in."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from priorfit.core.arrays import Floats, Mask
from priorfit.core.failures import Unidentified
from priorfit.core.lazy import cached_property
from priorfit.core.likelihood.links import IDENTITY
from priorfit.core.likelihood.rows import Rows
from priorfit.core.linalg.gram import StoredGram
from priorfit.core.linalg.precision import check_identified, factorize
from priorfit.core.linalg.quadratic import LeastSquares, Quadratic
from priorfit.core.linalg.row_gram import Gram, RowGram
from priorfit.core.priors.penalty import Priors
from priorfit.core.solve.coordinates import Coordinates, Structure, choose_coordinates

# A share of the target's variance. Below it the fit is exact, and priors still break ties.
LEAST_NOISE = 1e-20
# Only its prior tells a curve or a group from the rest, so that prior must outlast rounding.
LEAST_NOISE_WITH_JOINT_PRIORS = 1e-11


class EarlierScales(NamedTuple):
    """Where tuning starts, if a fit of nearly the same rows is known."""

    noise: float
    covariances: dict[int, Floats]  # of a level's coefficients, by pool


@dataclass(frozen=True)
class Problem:
    rows: Rows
    structure: Structure
    priors: Priors
    noise: float | None  # φ, or None to estimate it
    given: Quadratic | None = None  # the deviance, where it is quadratic and already known
    lenient: bool = False  # hold at zero what these rows cannot identify, as a fold must
    screened: bool = False  # only the columns that a lasso may leave in need their curvature
    earlier: EarlierScales | None = None

    @property
    def size(self) -> int:
        return len(self.priors.loc)

    @property
    def is_tuned(self) -> bool:
        """Whether the penalty depends on the fit."""
        priors = self.priors
        by_noise = priors.depends_on_noise and not self.noise
        return priors.by_evidence or priors.has_tails or by_noise

    @property
    def starts_whole(self) -> bool:
        """Whether the deviance is expanded once and for all."""
        return self.rows.is_linear and not self.screened

    @cached_property
    def null(self) -> Quadratic:
        """The deviance of the intercept alone."""
        if not self._null_is_free or self.opening.point[1:].any():
            return self.rows.null(self._has_intercept)
        whole = self.opening
        gram = StoredGram(whole.gram.first[:1, None].copy())
        null = Quadratic(whole.point[:1], whole.value, whole.slope[:1], gram, whole.value)
        return null.moved(null.point + null.slope / gram.first) if self._has_intercept else null

    @property
    def _null_is_free(self) -> bool:
        return self.starts_whole and self.rows.earlier_fit is None

    @property
    def _has_intercept(self) -> bool:
        return bool(self.priors.lower[0] < self.priors.upper[0])

    @cached_property
    def signal(self) -> float:
        """The variance that all the terms together might give to η."""
        plain = self.rows.family.link is IDENTITY
        return float((self.null.value or 1) / self.moments.first[0]) if plain else 1.0

    @cached_property
    def least_noise(self) -> float:
        share = LEAST_NOISE_WITH_JOINT_PRIORS if self.priors.in_joint.any() else LEAST_NOISE
        return share * (self.null.value or 1) / self.rows.count

    @cached_property
    def level(self) -> Floats:
        """The θ that gives all rows the same predictor, offsets aside, and about the best such."""
        theta = np.zeros(self.size)
        if self._has_intercept:
            theta[0] = self.rows.level() if self._null_is_free else self.null.point[0]
        return theta

    @cached_property
    def opening(self) -> Quadratic:
        """The deviance about a first guess."""
        if not (self.given or self.starts_whole or (theta := self.rows.earlier_fit) is None):
            # The last fit is the better start, unless the new rows lie far from the old.
            carried = self.rows.expand(theta)
            if carried.value < self.null.value:
                return carried
        return self.given or self.rows.expand(self.level, expected=True)

    @cached_property
    def moments(self) -> Gram:
        return self.opening.gram if self.starts_whole else self.rows.moments()

    @cached_property
    def coordinates(self) -> Coordinates:
        return choose_coordinates(self.moments, self.structure, self.priors)

    @cached_property
    def squares(self) -> LeastSquares:
        return LeastSquares(self.opening, self.coordinates.basis)

    @cached_property
    def held(self) -> Mask:
        """The coefficients that stay at their prior's peak. Raises if flat ones are collinear."""
        priors, held = self.priors, self.coordinates.uninformed & ~self.priors.in_joint
        flat = priors.flat & (priors.lower < priors.upper)
        if not self.lenient:
            free = flat.nonzero()[0]
            if np.count_nonzero(held[free]):
                raise Unidentified(free[held[free]])
            if len(free) > self.rows.count and isinstance(self.opening.gram, RowGram):
                raise Unidentified(free)
            if len(free) > 1:
                check_identified(self.squares, free)
        while self.lenient and len(free := np.flatnonzero(flat & ~held)) > 1:
            try:
                factorize(self.squares, np.zeros(len(held)), free)
                break
            except Unidentified as failure:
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
