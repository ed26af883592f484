"""One problem's fits at falling strengths, each starting from the one before."""

from collections.abc import Iterator

from priorfit.core.arrays import Floats
from priorfit.core.estimate import estimate
from priorfit.core.failures import NoAnswer, NotConverged
from priorfit.core.lasso_path import LassoPath, is_lasso
from priorfit.core.newton import Fit
from priorfit.core.problem import Problem
from priorfit.core.ridge_path import RidgePath, is_ridge
from priorfit.core.strengths import Goal

PATH_LEEWAY = 1e-2


class Path:
    def __init__(self, training: Problem) -> None:
        self.training = training
        self.failure: NoAnswer | None = None
        self._fit: Fit | None = None
        self._lasso: LassoPath | None = None

    def fill(self, grid: Floats, thetas: Floats) -> Iterator[None]:
        """Write a column for each strength, up to the first with no answer. Pauses after each."""
        training, searching = self.training, len(grid) > 1
        if (level := training.likelihood.one_class_level()) is not None:
            thetas[0], thetas[1:] = level, 0
            return
        try:
            if searching and is_ridge(training) and not training.likelihood.wide:
                thetas[:] = RidgePath(training, grid).thetas
                return
            if searching and not (self._lasso or self._fit) and is_lasso(training):
                self._lasso = LassoPath(training, grid[0])
            for place, strength in enumerate(grid.tolist()):
                goal = Goal(strength, leeway=PATH_LEEWAY * searching)
                thetas[:, place] = self._theta(goal)
                yield
        except NoAnswer as failure:
            failure.in_fold, self.failure = True, failure

    def _theta(self, goal: Goal) -> Floats:
        if self._lasso:
            try:
                return self._lasso.theta(goal)
            except NotConverged:
                self._lasso = None
        self._fit = estimate(self.training, goal, self._fit)
        return self._fit.theta
