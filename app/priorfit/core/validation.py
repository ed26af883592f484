"""Cross-validation. Each fold is a whole fit of its own: scaling, noise and tuned scales too."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.estimate import estimate
from priorfit.core.failures import NoAnswer
from priorfit.core.families import Family
from priorfit.core.folds import Folds
from priorfit.core.path import PATH_LEEWAY, Path
from priorfit.core.problem import Problem
from priorfit.core.quadratic import Quadratic
from priorfit.core.ridge_path import RidgePath, is_ridge
from priorfit.core.strengths import Goal
from priorfit.core.threads import in_parallel, in_turns

FIRST_POINTS, MORE_POINTS, MOST_POINTS = 36, 6, 120
# With more columns than rows a weaker prior only interpolates, and its posterior says nothing.
MOST_SATURATED_POINTS = 30
FOLDS_KEPT_WARM = 20
WORTH_THREADS = 250  # columns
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


def cross_validate(problem: Problem, scorer: Family) -> Scores:
    """Score the problem as it stands, or down a path of strengths until the loss stops falling."""
    folds = problem.folds
    assert folds is not None
    searching = bool(problem.stack.searched.any())
    top, ratio, count = _plan_path(problem) if searching else (1.0, 1.0, 1)
    validator = _Validator(problem, folds, scorer)
    saturated = problem.likelihood.matrix.size > problem.likelihood.rows
    most = MOST_SATURATED_POINTS if saturated else MOST_POINTS
    found = np.empty((3, 0))
    while True:
        grid = top * ratio ** np.arange(found.shape[1], found.shape[1] + count)
        found = np.hstack([found, [grid, *_mean_and_error(validator.totals(grid), folds.sizes)]])
        losses, count = np.nan_to_num(found[1], nan=np.inf, posinf=np.inf), MORE_POINTS
        falling = searching and losses[-3:].min() < (1 - 1e-4) * losses[:-3].min()
        if not falling or len(losses) >= most:
            break
    if not (usable := np.isfinite(losses)).any():
        raise validator.failure
    return Scores(*found[:, usable])


def _mean_and_error(totals: Floats, sizes: Indices) -> tuple[Floats, Floats]:
    """Of a row's loss, from each fold's total. There may be millions, so `totals` is used up."""
    mean = totals.sum(axis=1) / sizes.sum()
    totals /= sizes
    totals -= mean[:, None]
    variance = np.square(totals, out=totals) @ (sizes / sizes.sum())
    return mean, np.sqrt(variance / np.float64(len(sizes) - 1))


def _plan_path(problem: Problem) -> tuple[float, float, int]:
    """A strength at which the searched priors all but win, and the steps down from it."""
    stack, units = problem.stack, problem.coordinates.units
    goal = Goal(1.0, dropped=stack.searched, leeway=PATH_LEEWAY)
    minimum = estimate(problem, goal).solution.minimum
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
    count = FIRST_POINTS if cheap or not stack.has_tails else FIRST_POINTS // 2
    return top, 10 ** (-1 / 8 if subset[searched].all() else -1 / 5), count


class _Validator:
    def __init__(self, problem: Problem, folds: Folds, scorer: Family) -> None:
        self.problem, self.folds, self.scorer = problem, folds, scorer
        self.failure = NoAnswer()
        self._warm: dict[int, Path] = {}
        if problem.likelihood.family.quadratic:
            _ = problem.opening  # before the threads that all need it

    def totals(self, grid: Floats) -> Floats:
        """The held-out deviance at each strength, in each fold."""
        count = len(self.folds)
        if self.folds.single_rows and is_ridge(self.problem):
            # Each fold is a row, and no sum over them depends on their order.
            totals, leverage = RidgePath(self.problem, grid).left_out_losses()
            places = _influential(self.problem, leverage)
            refitted = self.folds.labels[places]
        else:
            totals = np.empty((len(grid), count))
            places = refitted = np.arange(count)
        jobs = [
            self._score(fold, grid, totals[:, place])
            for fold, place in zip(refitted.tolist(), places.tolist(), strict=True)
        ]
        matrix = self.problem.likelihood.matrix
        # Once the parts are known, a fold's work does not depend on its rows.
        if not (matrix.size > WORTH_THREADS if self.problem.parts else matrix.is_large):
            deque(chain(*jobs), maxlen=0)
        elif count <= FOLDS_KEPT_WARM:
            in_turns(jobs)
        else:
            in_parallel(list, jobs)
        return totals

    def _score(self, fold: int, grid: Floats, totals: Floats) -> Iterator[None]:
        path = self._warm.get(fold) or Path(self._training(fold))
        if len(self.folds) <= FOLDS_KEPT_WARM:
            self._warm[fold] = path
        thetas = np.full((self.problem.likelihood.matrix.size, len(grid)), np.nan)
        yield from path.fill(grid, thetas)
        self.failure = path.failure or self.failure
        parts = self.problem.parts
        known = parts[fold].values(thetas) if parts else None
        totals[:] = self._held_out_deviance(fold, thetas) if known is None else known

    def _held_out_deviance(self, fold: int, thetas: Floats) -> Floats:
        held_out = self.problem.likelihood.take(self.folds.rows(fold))
        totals = np.zeros(thetas.shape[1])
        for rows, chunk in held_out.matrix.chunks(slice(0, held_out.matrix.rows)):
            eta = chunk.times(thetas).T + (0 if held_out.offset is None else held_out.offset[rows])
            deviance = self.scorer.deviance(held_out.target[rows], held_out.anchor[rows], eta)
            totals += deviance @ held_out.weights[rows]
        return totals

    def _training(self, fold: int) -> Problem:
        problem, remainder = self.problem, None
        weights = problem.likelihood.weights * self.folds.training(fold)
        likelihood = replace(problem.likelihood, weights=weights)
        if problem.parts:
            remainder = _remainder(problem.opening, problem.parts[fold])
        elif likelihood.family.quadratic and not (self.folds.ordered or likelihood.wide):
            held_out = problem.likelihood.take(self.folds.rows(fold))
            remainder = _remainder(problem.opening, held_out.expand(problem.opening.point))
        problem = replace(problem, lenient=True, point_only=True, folds=None)
        return replace(problem, likelihood=likelihood, given=remainder)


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
    noticeable = np.flatnonzero(leverage > NOTICEABLE_INFLUENCE + 3 * leverage.mean())
    decisive[noticeable[np.argsort(-leverage[noticeable])[:most]]] = True
    return np.flatnonzero(decisive)
