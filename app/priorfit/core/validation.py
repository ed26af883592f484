"""Cross-validation. Each fold is a whole fit of its own: scaling, noise and tuned scales too."""

from dataclasses import dataclass, replace

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.estimate import estimate
from priorfit.core.failures import NoAnswer
from priorfit.core.families import Family
from priorfit.core.folds import Folds
from priorfit.core.lasso_path import LassoPath, is_lasso
from priorfit.core.likelihood import Likelihood
from priorfit.core.newton import Fit
from priorfit.core.problem import Problem
from priorfit.core.quadratic import Quadratic
from priorfit.core.ridge_path import RidgePath, is_ridge
from priorfit.core.strengths import Goal
from priorfit.core.threads import in_parallel

FIRST_POINTS, MORE_POINTS, MOST_POINTS = 36, 6, 120
# With more columns than rows a weaker prior only interpolates, and its posterior says nothing.
MOST_SATURATED_POINTS = 30
FOLDS_KEPT_WARM = 20
# Leave-one-out refits at most this many rows whole, and fewer as the columns grow.
MOST_REFITS = 500
NOTICEABLE_INFLUENCE = 0.005


@dataclass(frozen=True)
class Scores:
    """The mean held-out deviance at each strength, strongest first."""

    strengths: Floats
    losses: Floats
    errors: Floats  # NaN with one fold

    def best(self, cautious: bool) -> int:
        return first_adequate(self.losses, self.errors if cautious else 0 * self.losses)


def first_adequate(losses: Floats, allowances: Floats) -> int:
    """The first whose loss is within the best one's allowance of the best."""
    best = np.argmin(losses)
    return int(np.argmax(losses <= losses[best] + np.nan_to_num(allowances[best])))


def cross_validate(problem: Problem, folds: Folds, scorer: Family) -> Scores:
    """Score the problem as it stands, or down a path of strengths until the loss stops falling."""
    searching = bool(problem.stack.searched.any())
    top, ratio, count = _plan_path(problem) if searching else (1.0, 1.0, 1)
    validator = _Validator(problem, folds, scorer)
    saturated = problem.likelihood.matrix.size > problem.likelihood.rows
    most = MOST_SATURATED_POINTS if saturated else MOST_POINTS
    grid, totals = np.empty(0), np.empty((len(folds.sizes), 0))
    while True:
        more = top * ratio ** np.arange(len(grid), len(grid) + count)
        grid, totals = np.append(grid, more), np.hstack([totals, validator.totals(more)])
        losses, count = np.nan_to_num(totals.sum(axis=0), nan=np.inf, posinf=np.inf), MORE_POINTS
        falling = searching and losses[-3:].min() < (1 - 1e-4) * losses[:-3].min()
        if not falling or len(grid) >= most:
            break
    if not (usable := np.isfinite(losses)).any():
        raise validator.failure
    sizes = folds.sizes[:, None]
    losses, means = losses[usable] / sizes.sum(), totals[:, usable] / sizes
    variance = (sizes * (means - losses) ** 2).sum(axis=0) / sizes.sum()
    return Scores(grid[usable], losses, np.sqrt(variance / np.float64(len(sizes) - 1)))


def _plan_path(problem: Problem) -> tuple[float, float, int]:
    """A strength at which the searched priors all but win, and the steps down from it."""
    stack, units = problem.stack, problem.coordinates.units
    minimum = estimate(problem, Goal(1.0, dropped=stack.searched, quick=True)).solution.minimum
    force = np.abs(minimum.bowl.basis.pull(minimum.bowl.at(minimum.point)[1]))
    curvature = minimum.bowl.diagonal
    sparse, subset = stack.lasso >= 1e-3, stack.toll > 0
    tops = np.select(
        [sparse, subset],
        [2 * force / (stack.lasso * units), 2 * force**2 / curvature],
        100 * curvature / units**2,
    )
    searched = stack.searched & ~problem.held
    top = float(tops[searched].max(initial=0)) or 1.0
    # A saturated or non-Gaussian fit gets costly as it fills in, so its path starts out shorter.
    cheap = problem.likelihood.family.quadratic and len(units) <= problem.likelihood.rows
    if sparse[searched].all():
        return top, 10 ** (-1 / 12), FIRST_POINTS if cheap else FIRST_POINTS // 2
    count = FIRST_POINTS if cheap or not stack.tail_df.any() else FIRST_POINTS // 2
    return top, 10 ** (-1 / 8 if subset[searched].all() else -1 / 5), count


class _Validator:
    def __init__(self, problem: Problem, folds: Folds, scorer: Family) -> None:
        self.problem, self.folds, self.scorer = problem, folds, scorer
        self.failure = NoAnswer()
        self._warm: dict[int, _Path] = {}
        if problem.likelihood.family.quadratic:
            _ = problem.opening  # before the threads that all need it

    def totals(self, grid: Floats) -> Floats:
        """The held-out deviance of each fold at each strength."""
        count = len(self.folds.sizes)
        totals, refitted = np.empty((count, len(grid))), np.arange(count)
        if self.folds.single_rows and is_ridge(self.problem):
            totals[self.folds.labels], leverage = RidgePath(self.problem, grid).left_out_losses()
            refitted = self.folds.labels[_influential(self.problem, leverage)]
        matrix = self.problem.likelihood.matrix
        # Small fits are mostly Python, where threads only queue.
        spread = in_parallel if matrix.rows * matrix.width > 100_000 else map
        for fold, losses in zip(
            refitted, spread(lambda fold: self._score(fold, grid), refitted.tolist()), strict=True
        ):
            totals[fold] = losses
        return totals

    def _score(self, fold: int, grid: Floats) -> Floats:
        held_out = self.problem.likelihood.take(np.flatnonzero(self.folds.labels == fold))
        path = self._warm.get(fold) or _Path(self._training(fold, held_out))
        if len(self.folds.sizes) <= FOLDS_KEPT_WARM:
            self._warm[fold] = path
        thetas, totals = path.thetas(grid), np.zeros(len(grid))
        self.failure = path.failure or self.failure
        for rows, chunk in held_out.matrix.chunks(slice(0, held_out.matrix.rows)):
            eta = chunk.times(thetas).T + (0 if held_out.offset is None else held_out.offset[rows])
            deviance = self.scorer.deviance(held_out.target[rows], held_out.anchor[rows], eta)
            totals += deviance @ held_out.weights[rows]
        return totals

    def _training(self, fold: int, held_out: Likelihood) -> Problem:
        weights = self.problem.likelihood.weights * self.folds.training(fold)
        likelihood, remainder = replace(self.problem.likelihood, weights=weights), None
        if likelihood.family.quadratic and not (self.folds.ordered or likelihood.wide):
            whole = self.problem.opening
            remainder = _remainder(whole, held_out.expand(whole.point))
        return replace(self.problem, likelihood=likelihood, given=remainder, lenient=True)


class _Path:
    """One fold's fits at falling strengths, each starting from the one before."""

    def __init__(self, training: Problem) -> None:
        self.training = training
        self.failure: NoAnswer | None = None
        self._fit: Fit | None = None
        self._lasso: LassoPath | None = None

    def thetas(self, grid: Floats) -> Floats:
        """A column for each strength; NaN from the first that has no answer."""
        training = self.training
        thetas = np.full((training.likelihood.matrix.size, len(grid)), np.nan)
        if (level := training.likelihood.one_class_level()) is not None:
            thetas[0], thetas[1:] = level, 0
            return thetas
        try:
            if len(grid) > 1 and is_ridge(training) and not training.likelihood.wide:
                return RidgePath(training, grid).thetas
            if len(grid) > 1 and is_lasso(training):
                self._lasso = self._lasso or LassoPath(training, grid[0])
            for place, strength in enumerate(grid.tolist()):
                thetas[:, place] = self._theta(Goal(strength, quick=len(grid) > 1))
        except NoAnswer as failure:
            failure.in_fold, self.failure = True, failure
        return thetas

    def _theta(self, goal: Goal) -> Floats:
        if self._lasso:
            return self._lasso.theta(goal.searched)
        self._fit = estimate(self.training, goal, self._fit)
        return self._fit.theta


def _remainder(whole: Quadratic, part: Quadratic) -> Quadratic | None:
    """One deviance less another, unless the part held so much that the rest is lost in rounding."""
    rest = whole.plus(part, -1.0)
    cancelled = rest.gram.diagonal < 1e-3 * whole.gram.diagonal
    return None if cancelled.any() or rest.value < 1e-3 * whole.value else rest


def _influential(problem: Problem, leverage: Floats) -> Indices:
    """The rows to refit whole, because leaving them out would also change the penalty."""
    stack, matrix = problem.stack, problem.likelihood.matrix
    decisive = leverage > 1 - 1e-6
    if not (stack.standardized.any() or stack.per_noise.any()):
        return np.flatnonzero(decisive)
    most = int(MOST_REFITS / (1 + (matrix.size / 100) ** 3))
    if matrix.rows <= most:
        return np.arange(matrix.rows)
    # A row's share of any column's variance is at most its leverage without a penalty.
    strongest = np.argsort(-leverage)[:most]
    decisive[strongest[leverage[strongest] > NOTICEABLE_INFLUENCE + 3 * leverage.mean()]] = True
    return np.flatnonzero(decisive)
