"""Leave-one-out from the fit of all the rows, but for those that must be refitted.

One Newton step on the face takes a row out (Rad and Maleki 2020), exactly so for a linear smoother.
"""

from contextlib import suppress
from functools import partial

import numpy as np

from priorfit.core.arrays import TINY, Floats, Mask, scrambled
from priorfit.core.failures import NoAnswer
from priorfit.core.likelihood.families import Family
from priorfit.core.likelihood.observations import Observations
from priorfit.core.linalg.covariance import Covariance
from priorfit.core.linalg.factors import factorize
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Goal
from priorfit.core.threads import in_parallel
from priorfit.core.tuning.adaptive import softened
from priorfit.core.tuning.estimate import estimate
from priorfit.core.tuning.folds import Folds, affordable_refits
from priorfit.core.tuning.paths import RidgePath, has_spectrum, is_ridge

RIDGE_REFITS, FEW_REFITS = 500, 20  # of influential rows; a ridge's need no pass over the table
FULL_LEVERAGE, NOTICEABLE_INFLUENCE = 1 - 1e-6, 0.005
LONG_STEP = 0.5  # of a predictor, over which the curvature changes too much for one step
LARGE_SHARE = 0.02  # of a level's weight: such a row may well move it onto a corner or off one


def most_refits(problem: Problem) -> int:
    """A table of up to so many rows has each refitted."""
    return _most_influential(problem) if is_ridge(problem) else affordable_refits(problem)


def _most_influential(problem: Problem) -> int:
    """To refit, because leaving them out would also change the penalty, or the curvature."""
    most, priors = int(RIDGE_REFITS / (1 + (problem.size / 100) ** 3)), problem.priors
    moves = bool(priors.standardized.any() or priors.per_noise.any())
    return most * moves if is_ridge(problem) else min(most, FEW_REFITS)


def left_out_losses(
    problem: Problem, rows: Observations, grid: Floats, scorer: Family
) -> tuple[Floats, Folds]:
    """A line of the rows' losses for each strength, and the folds of the rows still to refit."""
    losses, leverage = np.full((len(grid), rows.length), np.nan), np.zeros(rows.length)
    shares, doubtful = rows.matrix.shares(rows.matrix.width**2 // 32), _doubtful(problem, rows)

    def fill(lines: Floats, theta: Floats, spread: RidgePath | Covariance, share: slice) -> None:
        for some, chunk in rows.matrix.chunks(share):
            piece = rows.take(some)
            _, slope, curvature, _ = piece.derivatives(eta := piece.predictor(theta))
            reach = np.atleast_2d(piece.weights * spread.row_variances(chunk))
            steps = reach * slope / (1 - reach * curvature)
            lines[:, some] = piece.losses(scorer, eta - steps)
            leverage[some] = np.maximum(leverage[some], reach[-1] * curvature)
            doubtful[some] |= (leverage[some] > FULL_LEVERAGE) | (np.abs(steps[-1]) > longest)

    fit, longest = None, np.inf
    if problem.priors.searching and has_spectrum(problem):
        ridge = RidgePath(problem, grid)
        in_parallel(partial(fill, losses, ridge.thetas.T, ridge), shares)
    elif not doubtful.all():
        with suppress(NoAnswer):
            for line, strength in zip(losses, grid.tolist(), strict=True):
                fit = estimate(problem, Goal(strength), fit)
                minimum, rows = fit.solution.minimum, rows.under(fit.rows.family)
                longest = np.inf if rows.is_linear else LONG_STEP * fit.position.unit
                # An adaptive λ answers to each row too, which its site's precision takes in.
                precision = factorize(minimum.squares, softened(fit.solution).ridge, minimum.face)
                spread = precision.covariance().through(problem.coordinates.basis)
                in_parallel(partial(fill, line[None], fit.theta, spread), shares)
    return losses, _refits(problem, rows, leverage, doubtful)


def _doubtful(problem: Problem, rows: Observations) -> Mask:
    """The rows whose removal may change the face or the mode. A wide face has no cheap inverse."""
    priors = problem.priors
    wide = rows.wide and not (is_ridge(problem) or priors.lasso.any())
    kinked = ((priors.lasso > 0) | priors.bounded) / (problem.moments.diagonal + TINY)
    shares = rows.weights * (rows.matrix.coded_part().power(2) @ kinked)
    return np.asarray((shares > LARGE_SHARE) | (priors.has_l0 or priors.has_tails or wide))


def _refits(problem: Problem, rows: Observations, leverage: Floats, doubtful: Mask) -> Folds:
    """Of those and the most influential. If they must share refits, a level's rows are parted."""
    most = affordable_refits(problem) if is_ridge(problem) else FEW_REFITS
    # A row's share of any column's variance is at most its leverage without a penalty.
    noticeable = np.flatnonzero(leverage > NOTICEABLE_INFLUENCE + 3 * leverage.mean())
    doubtful[noticeable[np.argsort(-leverage[noticeable])[: _most_influential(problem)]]] = True
    places, labels = np.flatnonzero(doubtful), np.full(rows.length, -1)
    order = np.lexsort([scrambled(places), *rows.matrix.codes[-1:, places]])
    labels[places[order]] = np.arange(len(places)) % most
    return Folds(min(len(places), most), lambda _: labels)
