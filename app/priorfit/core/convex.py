"""The one problem that every fit comes down to: a quadratic, a separable penalty and bounds."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.conditions import Conditions
from priorfit.core.factors import Factor, factorize
from priorfit.core.failures import NotConverged, Unidentified
from priorfit.core.lazy import cached_property
from priorfit.core.penalty import Penalty
from priorfit.core.quadratic import Bowl
from priorfit.core.working_set import WorkingSet

MOST_ROUNDS = 200
NEWTON_ROUNDS = 16


@dataclass
class Minimum:
    bowl: Bowl
    penalty: Penalty  # without tails
    point: Floats
    deviance: float
    known_factor: Factor | None = None

    @cached_property
    def face(self) -> Indices:
        return self.penalty.face(self.point).nonzero()[0]

    @cached_property
    def factor(self) -> Factor:
        if self.known_factor and self.known_factor.is_of(self.face):
            return self.known_factor
        return factorize(self.bowl, self.penalty.ridge, self.face)

    @cached_property
    def freedom(self) -> Floats:
        """How far the data, and not the prior, set each coefficient. Its sum is tr(H⁻¹G)."""
        freedom, ridge = np.zeros(len(self.point)), self.penalty.ridge[self.face]
        freedom[self.face] = 1 - ridge * self.factor.variances() if np.count_nonzero(ridge) else 1
        return np.maximum(freedom, 0)


def minimize_convex(bowl: Bowl, penalty: Penalty, start: Floats) -> Minimum:
    point, factor = penalty.clip(start), None
    conditions = Conditions(bowl, penalty)
    kinks = np.count_nonzero(penalty.kinked)
    # With few corners, whole Newton steps keep a diagonal tail cheap and raw powers accurate.
    by_newton = 10 * kinks < len(point) or (kinks <= 12 and len(bowl.basis.tangled) > 0)
    for attempt in range(MOST_ROUNDS):
        if attempt and conditions.hold(point):
            return Minimum(bowl, penalty, point, bowl.estimate(point).value, factor)
        if by_newton and (attempt < NEWTON_ROUNDS or not kinks):
            with suppress(*[Unidentified] if kinks else []):
                point, factor = _newton_step(conditions, point, factor)
                continue
            by_newton = False
        working = WorkingSet(conditions, point)
        working.descend()
        point = working.point
    raise NotConverged(np.flatnonzero(~(np.abs(conditions.excess(point)) <= 1)))


def _newton_step(
    conditions: Conditions, point: Floats, factor: Factor | None
) -> tuple[Floats, Factor]:
    """Toward the face's minimum, as far as the first edge. Once there, free the worst violator."""
    bowl, penalty = conditions.bowl, conditions.penalty
    if penalty.is_smooth:
        factor = factor or factorize(bowl, penalty.ridge, penalty.movable.nonzero()[0])
        return point + factor.step(bowl.at(point)[1], penalty.push(point)), factor
    face, side = penalty.face(point), np.sign(point - penalty.loc)
    if factor and factor.is_of(np.flatnonzero(face)):
        excess = conditions.excess(point)
        worst = np.argmax(np.abs(excess))
        face[worst], side[worst] = True, side[worst] or np.sign(excess[worst])
    free = np.flatnonzero(face)
    if not factor or not factor.is_of(free):
        factor = factorize(bowl, penalty.ridge, free)
    push = -penalty.ridge * (point - penalty.loc) - penalty.lasso / 2 * side
    step = factor.step(bowl.at(point)[1], push)
    edge = np.where(step > 0, penalty.upper, penalty.lower)
    crossing = (penalty.lasso > 0) & (side * step < 0)
    edge = np.where(crossing, penalty.clip(penalty.loc), edge)
    shares = np.where(step != 0, (edge - point) / step, np.inf)
    share = min(1.0, shares.min())
    return np.where(shares <= share, edge, point + share * step), factor
