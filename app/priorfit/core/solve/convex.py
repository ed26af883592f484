"""The one problem that every fit comes down to: a quadratic, a separable penalty and bounds."""

from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.failures import NotConverged, Unidentified
from priorfit.core.lazy import cached_property
from priorfit.core.linalg.factors import factorize
from priorfit.core.linalg.precision import Precision
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.priors.penalty import Penalty
from priorfit.core.solve.corners import MOST_ROUNDS, Conditions, choose_face

SOUND = 1e-4  # a reciprocal condition number
# Where fewer than this share of coordinates have corners, the others are best eliminated. Among
# many it may be half, as the others are then mostly levels or curves, with a quick factor.
FEW_CORNERS, MANY_COLUMNS = 0.1, 400


@dataclass
class Minimum:
    squares: LeastSquares
    penalty: Penalty  # without tails
    point: Floats
    known: Precision | None = None
    _level_covariances: dict[int, Floats] = field(default_factory=dict, init=False)

    @cached_property
    def deviance(self) -> float:
        return self.squares.at(self.point)[0]

    @cached_property
    def face(self) -> Indices:
        return self.penalty.face(self.point).nonzero()[0]

    @cached_property
    def precision(self) -> Precision:
        ridge, known = (self.penalty.ridge, self.known) if self.known else self.squares.factored
        if known and known.is_of(self.face) and np.array_equal(ridge, self.penalty.ridge):
            return known
        return factorize(self.squares, self.penalty.ridge, self.face)

    @cached_property
    def freedom(self) -> Floats:
        """How far the data, and not the prior, set each coefficient. Its sum is tr(H⁻¹G)."""
        freedom, ridge = np.zeros(len(self.point)), self.penalty.ridge
        freedom[self.face] = 1
        if ridge.any():
            freedom = np.maximum(freedom - ridge * self.variances, 0)
        for own in self.penalty.joint:
            held = self.level_covariances(own.columns) * own.squares
            freedom[own.span] -= held.reshape(own.columns.size, -1) @ np.ones(held.shape[1])
        return freedom

    def effective(self, rows: float) -> float:
        """The effective parameters, of a fit to so many rows."""
        return float(self.freedom.sum())

    @cached_property
    def variances(self) -> Floats:
        """The diagonal of H⁻¹, with zeros off the face."""
        variances = np.zeros(len(self.point))
        variances[self.face] = self.precision.variances()
        return variances

    def covariance_with(self, columns: Indices) -> Floats:
        """A few columns of H⁻¹."""
        picked = np.zeros((len(self.point), len(columns)))
        picked[columns, np.arange(len(columns))] = 1
        return self.precision.solve(picked)

    def level_covariances(self, columns: Indices) -> Floats:
        if columns.shape[1] == 1:
            return self.variances[columns][..., None]
        if (first := int(columns[0, 0])) not in self._level_covariances:
            self._level_covariances[first] = self.precision.level_squares(columns)
        return self._level_covariances[first]

    def stepped(self) -> "Minimum":
        """After a Newton step on the face, which stops at the first corner or bound."""
        penalty, point = self.penalty, self.point
        step = self.precision.step(self.squares.at(point)[1], penalty.prior_score(point))
        if penalty.is_smooth:
            return Minimum(self.squares, penalty, point + step, self.precision)
        crossing = (penalty.lasso > 0) & ((point - penalty.loc) * step < 0)
        edge = np.where(step > 0, penalty.upper, penalty.lower)
        edge = np.where(crossing, penalty.clip(penalty.loc), edge)
        shares = np.where(step != 0, (edge - point) / step, np.inf)
        share = min(1.0, shares.min())
        point = np.where(shares <= share, edge, point + share * step)
        return Minimum(self.squares, penalty, point, self.precision)


def minimize_convex(squares: LeastSquares, penalty: Penalty, start: Floats) -> Minimum:
    """The active set chooses the face. Steps on it win back the digits that raw powers lose."""
    squares = squares.under(penalty.joint)
    found, conditions = Minimum(squares, penalty, penalty.clip(start)), Conditions(squares, penalty)
    smooth, corners = None, np.count_nonzero(penalty.kinked)
    if 0 < corners < (FEW_CORNERS if len(start) < MANY_COLUMNS else 0.5) * len(start):
        with suppress(Unidentified):
            # In tuning the face seldom changes, and its factor is wanted anyway.
            if not len(conditions.broken((kept := found.stepped()).point)):
                return kept
            free = np.flatnonzero(penalty.movable & ~penalty.kinked)
            smooth = factorize(squares, penalty.ridge, free)
    for attempt in range(MOST_ROUNDS):
        if penalty.is_smooth:
            found = found.stepped()
            if _is_direct(found.precision) and np.isfinite(found.point.sum()):
                return found
        else:
            found = Minimum(squares, penalty, choose_face(conditions, found.point, smooth), smooth)
            if attempt or len(squares.basis.coupled):
                with suppress(Unidentified):
                    found = found.stepped()
        if not len(broken := conditions.broken(found.point)):
            return found
    raise NotConverged(broken)


def _is_direct(factor: Precision) -> bool:
    """Whether its step is exact but for a few digits, and so needs no check."""
    return factor.is_direct and factor.condition > SOUND and not len(factor.squares.basis.coupled)
