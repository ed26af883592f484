"""A lasso at falling strengths, on one Cholesky factor that follows the face."""

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.conditions import Conditions
from priorfit.core.convex import MOST_ROUNDS
from priorfit.core.failures import NotConverged
from priorfit.core.problem import Problem
from priorfit.core.quadratic import Bowl
from priorfit.core.strengths import Goal
from priorfit.core.working_set import WorkingSet

MOST_PLAIN_STEPS = 8


def is_lasso(problem: Problem) -> bool:
    """Whether a searched λ changes lasso weights, and nothing else."""
    stack = problem.stack
    others = stack.depends_on_noise or stack.has_tolls or stack.ridge[stack.searched].any()
    return not (others or problem.likelihood.family.has_shape)


class LassoPath:
    def __init__(self, problem: Problem, first: float) -> None:
        stack, units = problem.stack, problem.coordinates.units
        strengths = stack.strengths(1.0, np.ones(stack.pools), first)
        self._problem = problem
        self._penalty = stack.penalty(strengths, units, 1.0).pinned(problem.held)
        self._per_strength = stack.searched * stack.lasso * units / 2
        self._fixed = ~stack.searched * self._penalty.lasso / 2
        self._working = self._work_on(problem.bowl, self._penalty.clip(problem.start))

    def theta(self, goal: Goal) -> Floats:
        """Raises `NotConverged` where Newton's plain steps do not close in by themselves."""
        weights = self._fixed + goal.searched * self._per_strength
        likelihood, last_drift = self._problem.likelihood, np.inf
        carries = likelihood.matrix.has_costly_products and not likelihood.wide
        for _ in range(MOST_PLAIN_STEPS):
            point, bowl = self._minimize(weights), self._working.conditions.bowl
            theta, here = bowl.basis.apply(point), bowl.quadratic
            if likelihood.family.quadratic:
                return theta
            drift = (np.abs(theta - here.point) * self._problem.extents).max()
            if drift < goal.leeway:
                return theta
            if carries and drift < min(last_drift / 2, 2):
                there = likelihood.expand(theta, here.gram).corrected_by(here)
            else:
                there = likelihood.expand(theta)
            if not (drift < last_drift and np.isfinite(there.value + there.slope.sum())):
                break
            self._working = self._work_on(Bowl(there, bowl.basis), point)
            last_drift = drift
        raise NotConverged

    def _minimize(self, weights: Floats) -> Floats:
        conditions = self._working.conditions
        conditions.edges[1] = weights
        for _ in range(MOST_ROUNDS):
            point = self._working.point
            if (self._working.descend() and self._working.is_whole) or conditions.hold(point):
                return point
            self._working = WorkingSet(conditions, point)
        raise NotConverged

    def _work_on(self, bowl: Bowl, start: Floats) -> WorkingSet:
        return WorkingSet(Conditions(bowl, self._penalty), start)
