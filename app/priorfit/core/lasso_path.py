"""A Gaussian lasso at falling strengths, on one Cholesky factor that follows the face."""

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.conditions import Conditions
from priorfit.core.convex import MOST_ROUNDS
from priorfit.core.failures import NotConverged
from priorfit.core.problem import Problem
from priorfit.core.working_set import WorkingSet


def is_lasso(problem: Problem) -> bool:
    """Whether a searched λ changes lasso weights, and nothing else."""
    stack = problem.stack
    others = stack.depends_on_noise or stack.toll.any() or stack.ridge[stack.searched].any()
    return problem.likelihood.family.quadratic and not others


class LassoPath:
    def __init__(self, problem: Problem, first: float) -> None:
        stack, units = problem.stack, problem.coordinates.units
        strengths = stack.strengths(1.0, np.ones(stack.pool.max() + 1), first)
        penalty = stack.penalty(strengths, units, 1.0).pinned(problem.held)
        self.conditions, self.basis = Conditions(problem.bowl, penalty), problem.coordinates.basis
        self.per_strength = stack.searched * stack.lasso * units / 2
        self.fixed = ~stack.searched * penalty.lasso / 2
        self.working = WorkingSet(self.conditions, penalty.clip(problem.start))

    def theta(self, strength: float) -> Floats:
        self.conditions.edges[1] = self.fixed + strength * self.per_strength
        for _ in range(MOST_ROUNDS):
            point = self.working.point
            if (self.working.descend() and self.working.is_whole) or self.conditions.hold(point):
                return self.basis.apply(point)
            self.working = WorkingSet(self.conditions, point)
        raise NotConverged
