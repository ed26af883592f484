"""Where the solver starts. A large table is first fitted on some of its rows, or its columns."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from priorfit.core.arrays import Floats, Indices, Mask
from priorfit.core.failures import NoAnswer
from priorfit.core.gram import StoredGram
from priorfit.core.newton import Fit, Position
from priorfit.core.penalty import Penalty
from priorfit.core.problem import Problem
from priorfit.core.quadratic import Bowl
from priorfit.core.row_gram import Gram
from priorfit.core.strengths import Goal

SAMPLE_LEEWAY = 0.2  # about the error that sampling leaves anyway
# A coefficient on its corner is in play once its force is this share of what would move it.
WITHIN_REACH = 0.75
MOST_IN_PLAY = 0.5
MOST_NARROWINGS = 3

Fitter = Callable[[Problem, Goal, Position], Fit]


def first_position(problem: Problem, goal: Goal, fit_from: Fitter) -> Position:
    likelihood = problem.likelihood
    if likelihood.is_costly and not problem.starts_whole:
        with suppress(NoAnswer):
            at = _from_sample(problem, goal, fit_from)
            if at and problem.may_be_sparse and not goal.quick:
                at = _from_columns_in_play(problem, goal, at, fit_from)
            if at and (at.exact or not likelihood.family.quadratic):
                return at
    return _whole(problem)


def _whole(problem: Problem) -> Position:
    return Position(problem.likelihood, problem.bowl, problem.start)


def _from_sample(problem: Problem, goal: Goal, fit_from: Fitter) -> Position | None:
    likelihood, matrix = problem.likelihood, problem.likelihood.matrix
    sample, basis = likelihood.sample(), problem.coordinates.basis
    level = Bowl(sample.expand(problem.level, expected=True), basis)
    start = Position(sample, level, basis.invert(problem.level))
    fit = fit_from(problem, replace(goal, leeway=SAMPLE_LEEWAY), start)
    gram, theta = fit.position.bowl.quadratic.gram, fit.theta
    seen, whole = level.quadratic.gram.diagonal + 1e-300, problem.moments.diagonal + 1e-300
    typical = (np.abs(np.log(seen / seen[0] / (whole / whole[0]))) < 0.2).all()
    if not typical:
        # What a handful of sampled rows said of a rare column is better left unsaid.
        variances = matrix.rows / sample.matrix.rows / gram.diagonal
        rare = np.flatnonzero((variances * problem.extents**2 > 0.1) & (theta != 0))
        theta[rare] *= np.maximum(1 - 2 * variances[rare] / theta[rare] ** 2, 0)
    # The sample's curvature saves a wide table a pass, if it saw each column as the whole does.
    carries = typical and matrix.width > 64
    if likelihood.family.quadratic and not (carries and np.mean(theta == 0) > 0.2):
        return None
    at = _position(problem, theta, gram if carries else None)
    return at if at.bowl.quadratic.value < problem.null.value else None


def _from_columns_in_play(problem: Problem, goal: Goal, at: Position, fit_from: Fitter) -> Position:
    """The fit of the columns that a lasso may leave in, once all the others are seen to stay out.

    Only their curvature is then known, unless the problem needs all of it.
    """
    rough = fit_from(problem, replace(goal, leeway=SAMPLE_LEEWAY), at)
    at, penalty, theta = rough.position, rough.solution.penalty, rough.theta
    playing = _in_play(at.bowl, penalty, rough.point, WITHIN_REACH)
    for _ in range(MOST_NARROWINGS):
        if playing.mean() > MOST_IN_PLAY:
            break
        narrow = problem.among(columns := np.flatnonzero(playing))
        start = _whole(narrow) if narrow.starts_whole else _position(narrow, theta[columns])
        fit = fit_from(narrow, goal, start)
        theta[columns] = fit.theta
        if not problem.point_only:
            return _position(problem, theta)
        gram = _widened(fit.position.bowl.quadratic.gram, columns, at.bowl.quadratic.gram.diagonal)
        at = _position(problem, theta, gram)
        if not (_in_play(at.bowl, penalty, at.point, 1) & ~playing).any():
            return replace(at, exact=True)
        playing |= _in_play(at.bowl, penalty, at.point, WITHIN_REACH)
    return at


def _position(problem: Problem, theta: Floats, carried: Gram | None = None) -> Position:
    likelihood, basis = problem.likelihood, problem.coordinates.basis
    bowl = Bowl(likelihood.expand(theta.copy(), carried), basis)
    return Position(likelihood, bowl, basis.invert(theta), exact=carried is None)


def _in_play(bowl: Bowl, penalty: Penalty, point: Floats, reach: float) -> Mask:
    force = np.abs(bowl.basis.pull(bowl.at(point)[1]))
    playing: Mask = (point != 0) | (penalty.loc != 0) | (force >= reach * penalty.lasso / 2)
    return playing


def _widened(gram: Gram, columns: Indices, diagonal: Floats) -> StoredGram:
    square = np.diag(diagonal)
    square[np.ix_(columns, columns)] = gram.stored().square()
    return StoredGram.split(square)
