"""A Gaussian lasso at falling strengths, on one Cholesky factor that follows the face."""

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.convex import MOST_ROUNDS, Conditions
from priorfit.core.failures import NotConverged
from priorfit.core.problem import Problem

ALL_COLUMNS = 300
# A column joins the working set once its force is this share of what would move it.
WITHIN_REACH = 0.75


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
        self.point = penalty.clip(problem.start)
        self.working: Indices = np.arange(len(units) if len(units) <= ALL_COLUMNS else 1)
        self._restart(*self.conditions.at(self.point))

    def theta(self, strength: float) -> Floats:
        edges = self.conditions.edges
        edges[1] = self.fixed + strength * self.per_strength
        for _ in range(MOST_ROUNDS):
            arrived = self.descent.run(edges.take(self.working, axis=1), self.slack)
            self.point[self.working] = self.descent.point
            if arrived and len(self.working) == len(self.point):
                return self.basis.apply(self.point)
            force, slack, excess = self.conditions.at(self.point)
            if np.abs(excess).max() <= 1:
                return self.basis.apply(self.point)
            self._restart(force, slack, excess)
        raise NotConverged

    def _restart(self, force: Floats, slack: Floats, excess: Floats) -> None:
        if len(self.working) < len(self.point):
            penalty, weights = self.conditions.penalty, self.conditions.edges[1]
            near = (
                (excess != 0)
                | (np.abs(force) >= WITHIN_REACH * weights)
                | (self.point != penalty.loc)
            )
            self.working = np.flatnonzero(near & penalty.movable)
        self.slack = slack[self.working] / 2
        self.descent = self.conditions.descent(self.working, force, self.point)
