"""Cross-validation. Each fold is a whole fit of its own: scaling, noise and tuned scales too."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain

import numpy as np

from priorfit.core.arrays import Floats, Indices
from priorfit.core.failures import NoAnswer
from priorfit.core.likelihood.families import Family
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.partitioned import TableRows
from priorfit.core.linalg.quadratic import Quadratic
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Goal
from priorfit.core.solve.starts import for_point
from priorfit.core.threads import CORES, in_parallel, in_turns
from priorfit.core.tuning.estimate import estimate
from priorfit.core.tuning.folds import Folds
from priorfit.core.tuning.leave_one_out import left_out_losses, most_refits
from priorfit.core.tuning.paths import PATH_LEEWAY, is_ridge, path

FIRST_POINTS, MORE_POINTS, MOST_POINTS = 36, 6, 120
# With more columns than rows a weaker prior only interpolates, and its posterior says nothing.
MOST_SATURATED_POINTS = 30
# A path goes on while its last points lower the loss by this share.
LAST, STILL_FALLING = 3, 1e-4
FOLDS_KEPT_WARM, FEW_CELLS = 20, 2_000_000
MANY_COLUMNS = 250
# A difference of two deviances is not trusted once it is below this share of them.
CANCELLED = 1e-3
LEAST_LASSO = 1e-3  # an elastic net with less is searched as a ridge


@dataclass(frozen=True)
class HeldOutLosses:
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


class Validator:
    """Its `problem` is the one given, with what the folds have already found out about it."""

    def __init__(self, problem: Problem, folds: Folds, quick: bool = False) -> None:
        assert isinstance(problem.rows, TableRows)
        self._steps = False  # whether each row is a fold that one Newton step may stand for
        if isinstance(rows := problem.rows, Observations):  # The rule need run only once.
            self._steps = folds.number == rows.length > most_refits(problem)
            labels = np.arange(rows.length) if self._steps else folds.rule(rows)
            folds = folds._replace(rule=lambda _: labels)
        self.rows, self.folds, self.failure = problem.rows, folds, NoAnswer()
        self._leeway = PATH_LEEWAY * (quick or problem.priors.searching)
        self._warm: dict[int, Iterator[Floats]] = {}
        # The training rows' first expansion is the whole's less the fold's.
        on_a_path = isinstance(self.rows, Observations) and problem.priors.searching
        stored = not (folds.ordered or self.rows.preview.wide)
        self._subtracts = stored and (problem.starts_whole or on_a_path)
        summed = stored and problem.starts_whole and not self._steps
        self._parts = self._fold_deviances(problem) if summed else []
        whole = reduce(Quadratic.plus, self._parts) if self._parts else problem.given
        self.problem = replace(problem, given=whole)

    def scores(self, scorer: Family) -> HeldOutLosses:
        """Of the problem as it stands, or down a path of strengths until the loss stops falling."""
        problem, searching = self.problem, self.problem.priors.searching
        top, ratio, planned = _plan_path(problem) if searching else (1.0, 1.0, 1)
        most = MOST_SATURATED_POINTS if problem.size > self.rows.count else MOST_POINTS
        found, sizes = np.empty((3, 0)), self.rows.total(self.folds.sizes)
        grid = top * ratio ** np.arange(MOST_POINTS + MORE_POINTS)
        # With many columns the weakest strengths cost the most, so none is tried needlessly.
        costly = problem.size > MANY_COLUMNS and not is_ridge(problem)
        count = min(planned, MORE_POINTS) if costly else planned
        while True:
            totals = self._totals(ahead := grid[found.shape[1] :], count, scorer)
            found = np.hstack([found, [ahead[:count], *_mean_and_error(totals, sizes)]])
            losses = np.nan_to_num(found[1], nan=np.inf, posinf=np.inf)
            latest, best = losses[-LAST:].min(), losses.argmin()
            falling = searching and latest < (1 - STILL_FALLING) * losses[:-LAST].min()
            risen = latest > losses[best] + found[2, best]
            if risen or (len(losses) >= planned and (not falling or len(losses) >= most)):
                break
            since = len(losses) - 1 - int(best)
            soonest_end = max(LAST - since, 1) if len(losses) >= planned else LAST if since else 0
            count = soonest_end if costly and soonest_end else MORE_POINTS
        if not (usable := np.isfinite(losses)).any():
            raise self.failure
        return HeldOutLosses(*found[:, usable])

    def _held_out(self, fold: int) -> TableRows:
        return self.rows.mapped(partial(self.folds.held_out, fold))

    def _fold_deviances(self, problem: Problem) -> list[Quadratic]:
        """Each fold's, if they take little room."""
        matrix, count, level = self.rows.preview.matrix, self.folds.number, problem.level
        room = max(matrix.rows * matrix.width / 4, FEW_CELLS)
        if count > FOLDS_KEPT_WARM or count * matrix.size * matrix.head > room:
            return []
        # The folds that are left over from whole rounds each take all the cores.
        shared = (count - count % CORES) * matrix.is_large
        parts = in_parallel(lambda fold: self._held_out(fold).expand(level), range(shared))
        return parts + [self._held_out(fold).expand(level) for fold in range(shared, count)]

    def _totals(self, ahead: Floats, count: int, scorer: Family) -> Floats:
        """The held-out deviance in each fold, at the next `count` of the strengths."""
        rows = self.rows.preview
        if self._subtracts:
            _ = self.problem.opening  # before the threads that all need it
        if self._steps:
            totals, self.folds = left_out_losses(self.problem, rows, ahead[:count], scorer)
        else:
            totals = np.empty((count, self.folds.number))
        number, matrix = self.folds.number, rows.matrix
        jobs = [self._score(fold, ahead, scorer, totals) for fold in range(number)]
        # Once the parts are known, a fold's work does not depend on its rows.
        if not (matrix.size > MANY_COLUMNS if self._parts else matrix.is_large):
            deque(chain(*jobs), maxlen=0)
        elif number <= FOLDS_KEPT_WARM:
            in_turns(jobs)
        else:
            in_parallel(list, jobs)
        return totals

    def _score(self, fold: int, ahead: Floats, scorer: Family, totals: Floats) -> Iterator[None]:
        """Fill its `totals`, with NaN from the first strength with no answer. Pauses after each."""
        fits = self._warm.get(fold) or path(self._training(fold), ahead, self._leeway)
        if self.folds.number <= FOLDS_KEPT_WARM and not self._steps:
            self._warm[fold] = fits
        thetas = np.full((self.problem.size, len(totals)), np.nan)
        try:
            for column, theta in zip(thetas.T, fits, strict=False):
                column[:] = theta
                yield
        except NoAnswer as failure:
            failure.in_fold, self.failure = True, failure
        if self._steps:
            places = np.flatnonzero(self.folds.rule(self.rows.preview) == fold)
            piece = self.rows.preview.take(places)
            totals[:, places] = piece.losses(scorer, piece.predictor(thetas))
            return
        known = self._parts[fold].values(thetas) if self._parts else None
        if known is None:
            known = self._held_out(fold).under(scorer).total(lambda rows: rows.deviances(thetas))
        totals[:, fold] = known

    def _training(self, fold: int) -> Problem:
        rows, rest = self.rows.mapped(partial(self.folds.training, fold)), None
        if self._parts:
            rest = _remainder(self.problem.opening, self._parts[fold])
        elif self._subtracts:
            whole = self.problem.opening
            rest = _remainder(whole, self._held_out(fold).expand(whole.point, expected=True))
        return for_point(replace(self.problem, rows=rows, given=rest, lenient=True))


def _mean_and_error(totals: Floats, sizes: Floats | Indices) -> tuple[Floats, Floats]:
    """Of a row's loss, from each fold's total. There may be millions, so `totals` is used up."""
    mean = totals.sum(axis=1) / sizes.sum()
    totals /= sizes
    totals -= mean[:, None]
    variance = np.square(totals, out=totals) @ (sizes / sizes.sum())
    return mean, np.sqrt(variance / np.float64(len(sizes) - 1))


def _plan_path(problem: Problem) -> tuple[float, float, int]:
    """A strength at which the searched priors all but win, and the steps down from it."""
    priors, units = problem.priors, problem.coordinates.units
    goal = Goal(1.0, dropped=priors.searched, leeway=PATH_LEEWAY)
    minimum = estimate(problem, goal).solution.minimum
    score = np.abs(minimum.squares.slope(minimum.point))
    # About their means, so that the path does not depend on how well the columns were centred.
    sums = minimum.squares.alone.gram.first * (np.arange(len(score)) <= problem.structure.dense)
    curvature = minimum.squares.diagonal - priors.flat[0] * sums**2 / sums[0]
    sparse, subset = priors.lasso >= LEAST_LASSO, priors.l0 > 0
    entries = [2 * score / (priors.lasso * units), 2 * score**2 / curvature]
    tops = np.select([sparse, subset], entries, 100 * curvature / units**2)
    searched = priors.searched & ~problem.held
    top = float(tops[searched].max(initial=0)) or 1.0
    # A saturated or nonlinear fit gets costly as it fills in, so its path starts out shorter.
    cheap = problem.starts_whole and problem.size <= problem.rows.count
    if sparse[searched].all():
        return top, 10 ** (-1 / 12), FIRST_POINTS if cheap else FIRST_POINTS // 2
    count = FIRST_POINTS if cheap or not priors.has_tails else FIRST_POINTS // 2
    return top, 10 ** (-1 / 8 if subset[searched].all() else -1 / 5), count


def _remainder(whole: Quadratic, part: Quadratic) -> Quadratic | None:
    """One deviance less another, unless the part held so much that the rest is lost in rounding."""
    rest = whole.plus(part, -1.0)
    cancelled = rest.gram.diagonal < CANCELLED * whole.gram.diagonal
    return None if cancelled.any() or rest.value < CANCELLED * whole.value else rest
