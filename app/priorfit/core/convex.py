"""The one problem that every fit comes down to: a quadratic, a separable penalty and bounds."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.factors import Factor, factorize
from priorfit.core.failures import NotConverged, Unidentified
from priorfit.core.kernels.active_set import Descent, violations
from priorfit.core.lazy import cached_property
from priorfit.core.penalty import Penalty
from priorfit.core.quadratic import Bowl

TOLERANCE = 1e-10
ROUNDING = 2e-14
MOST_ROUNDS = 200
NEWTON_ROUNDS = 16
FIRST_WORKING_SET = 256


@dataclass
class Minimum:
    bowl: Bowl
    penalty: Penalty  # without tails
    point: Floats
    deviance: float
    known_factor: Factor | None = None

    @cached_property
    def face(self) -> Indices:
        return np.flatnonzero(self.penalty.face(self.point))

    @cached_property
    def factor(self) -> Factor:
        if self.known_factor and np.array_equal(self.known_factor.free, self.face):
            return self.known_factor
        return factorize(self.bowl, self.penalty.ridge, self.face)

    @cached_property
    def freedom(self) -> Floats:
        """How far the data, and not the prior, set each coefficient. Its sum is tr(H⁻¹G)."""
        freedom, ridge = np.zeros(len(self.point)), self.penalty.ridge[self.face]
        freedom[self.face] = 1 - ridge * self.factor.variances() if ridge.any() else 1
        return np.maximum(freedom, 0)


class Conditions:
    """The optimality test. Each coordinate is judged in its own column's units."""

    def __init__(self, bowl: Bowl, penalty: Penalty) -> None:
        self.bowl, self.penalty = bowl, penalty
        self.edges = np.array([penalty.loc, penalty.lasso / 2, penalty.lower, penalty.upper])
        curvature = bowl.diagonal + penalty.ridge
        self._allowed = TOLERANCE * np.sqrt(curvature * bowl.quadratic.value) + 1e-300

    def at(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """The force, the violation allowed, and the violation as a multiple of that."""
        bowl, ridge, sizes = self.bowl, self.penalty.ridge, np.abs(point)
        force = bowl.basis.pull(bowl.at(point)[1]) - ridge * (point - self.penalty.loc)
        slack = self._allowed + ROUNDING * (bowl.bulk * (sizes @ bowl.bulk) + ridge * sizes)
        return force, slack, violations(force, point, self.edges) / slack

    def descent(self, working: Indices, force: Floats, point: Floats) -> Descent:
        block = self.bowl.gram.block(working)
        block.flat[:: len(working) + 1] += self.penalty.ridge[working]
        return Descent(block, force[working], point[working], self.edges.take(working, axis=1))


def minimize_convex(bowl: Bowl, penalty: Penalty, start: Floats) -> Minimum:
    point, factor = penalty.clip(start), None
    conditions = Conditions(bowl, penalty)
    kinks = np.count_nonzero(penalty.kinked)
    # With few corners, whole Newton steps keep a diagonal tail cheap and raw powers accurate.
    by_newton = 10 * kinks < len(point) or (kinks <= 12 and len(bowl.basis.tangled) > 0)
    for attempt in range(MOST_ROUNDS):
        deviance, slope = bowl.at(point)
        force, slack, excess = conditions.at(point)
        if attempt and np.abs(excess).max() <= 1:
            return Minimum(bowl, penalty, point, deviance, factor)
        if by_newton and (attempt < NEWTON_ROUNDS or not kinks):
            with suppress(*[Unidentified] if kinks else []):
                point, factor = _newton_step(bowl, penalty, point, slope, excess, factor)
                continue
            by_newton = False
        working = _working_set(penalty, point, excess)
        descent = conditions.descent(working, force, point)
        descent.run(conditions.edges.take(working, axis=1), slack[working] / 2)
        point = point.copy()
        point[working] = descent.point
    raise NotConverged(np.flatnonzero(~(np.abs(excess) <= 1)))


def _working_set(penalty: Penalty, point: Floats, excess: Floats) -> Indices:
    """The face, and the worst of the coordinates that want to join it."""
    face = penalty.face(point)
    if len(point) <= FIRST_WORKING_SET:
        return np.flatnonzero(penalty.movable)
    wanting = np.flatnonzero((np.abs(excess) > 1) & ~face)
    room = max(FIRST_WORKING_SET // 2, int(np.count_nonzero(face)))
    face[wanting[np.argsort(-np.abs(excess[wanting]))[:room]]] = True
    return np.flatnonzero(face)


def _newton_step(
    bowl: Bowl,
    penalty: Penalty,
    point: Floats,
    slope: Floats,
    excess: Floats,
    factor: Factor | None,
) -> tuple[Floats, Factor]:
    """Toward the face's minimum, as far as the first edge. Once there, free the worst violator."""
    face, side = penalty.face(point), np.sign(point - penalty.loc)
    if factor and np.array_equal(factor.free, np.flatnonzero(face)):
        worst = np.argmax(np.abs(excess))
        face[worst], side[worst] = True, side[worst] or np.sign(excess[worst])
    free = np.flatnonzero(face)
    if not factor or not np.array_equal(factor.free, free):
        factor = factorize(bowl, penalty.ridge, free)
    step = factor.step(slope, -penalty.ridge * (point - penalty.loc) - penalty.lasso / 2 * side)
    if not penalty.kinked.any():
        return point + step, factor
    edge = np.where(step > 0, penalty.upper, penalty.lower)
    crossing = (penalty.lasso > 0) & (side * step < 0)
    edge = np.where(crossing, penalty.clip(penalty.loc), edge)
    shares = np.where(step != 0, (edge - point) / step, np.inf)
    share = min(1.0, shares.min())
    return np.where(shares <= share, edge, point + share * step), factor
