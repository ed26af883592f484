"""From a problem to its MAP coefficients."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from priorfit.core.curvature import has_costly_curvature
from priorfit.core.failures import NoAnswer, NotConverged
from priorfit.core.newton import (
    PATIENCE,
    Fit,
    Position,
    Solver,
    at_strengths_of,
    descend,
)
from priorfit.core.problem import Problem
from priorfit.core.quadratic import Bowl
from priorfit.core.strengths import Goal, settle
from priorfit.core.subsets import best_subset

SAMPLE_SHARE = 16
SAMPLE_ROWS_PER_COLUMN = 12
SAMPLE_LEEWAY = 0.2  # about the error that sampling leaves anyway
MOST_ALTERNATIONS = 100


def estimate(problem: Problem, goal: Goal, before: Fit | None = None) -> Fit:
    """The MAP fit. `before` is a fit of the same problem at another strength, to start from."""
    if not problem.stack.has_tolls:
        return _fit_shape(problem, goal, before)
    optional = problem.stack.toll > 0
    if goal.dropped is not None:
        return _fit_shape(problem, replace(goal, dropped=goal.dropped | optional), before)
    # The best subset depends on the noise and the tuned scales, and they depend on it.
    dropped = optional & (before.point == 0) if before else optional
    fit = _fit_shape(problem, replace(goal, dropped=dropped), before)
    for _ in range(10):
        searched_under = fit
        chosen, optimal = best_subset(problem, fit, goal.quick)
        if np.array_equal(chosen, dropped):
            return replace(fit, optimal=optimal)
        dropped = chosen
        fit = _fit_shape(problem, replace(goal, dropped=dropped), None)
        if _same_objective(fit, searched_under):
            return replace(fit, optimal=optimal)
    return replace(fit, optimal=False)


def _same_objective(one: Fit, other: Fit) -> bool:
    return (
        np.array_equal(one.solution.strengths, other.solution.strengths)
        and np.array_equal(one.solution.penalty.tail_weight, other.solution.penalty.tail_weight)
        and one.position.likelihood.family == other.position.likelihood.family
    )


def _fit_shape(problem: Problem, goal: Goal, before: Fit | None) -> Fit:
    """Alternate between the coefficients and the family's shape, if it has one."""
    solve: Solver = partial(settle, problem, goal)
    at, last = (before.position, before.solution) if before else (_first(problem, goal), None)
    fit = descend(problem, solve, at, last, goal)
    for count in range(MOST_ALTERNATIONS):
        family = fit.position.likelihood.family
        if not family.has_shape:
            return fit
        if count >= PATIENCE or (count >= 2 and fit.solution.at_jump):
            solve = at_strengths_of(fit.solution, fit.solution.penalty)
        likelihood = fit.position.likelihood.reshaped(fit.theta)
        bowl = Bowl(likelihood.expand(fit.theta), problem.coordinates.basis)
        fit = descend(problem, solve, Position(likelihood, bowl, fit.point), fit.solution, goal)
        if abs(likelihood.family.shape / family.shape - 1) < (1e-2 if goal.quick else 1e-7):
            return fit
    raise NotConverged


def _first(problem: Problem, goal: Goal) -> Position:
    """Where Newton starts: for a large table, at the fit of a sample of its rows."""
    likelihood, matrix = problem.likelihood, problem.likelihood.matrix
    count = max(matrix.rows // SAMPLE_SHARE, SAMPLE_ROWS_PER_COLUMN * matrix.size)
    large = has_costly_curvature(matrix) and 4 * count < matrix.rows and matrix.rows > 20_000
    if large and not (likelihood.family.quadratic or likelihood.past):
        with suppress(NoAnswer):
            return _from_sample(problem, goal, count)
    return Position(likelihood, problem.bowl, problem.start)


def _from_sample(problem: Problem, goal: Goal, count: int) -> Position:
    likelihood, matrix = problem.likelihood, problem.likelihood.matrix
    sample = likelihood.take(np.sort(np.random.default_rng(0).integers(matrix.rows, size=count)))
    sample = replace(sample, weights=sample.weights * (matrix.rows / count))
    rough = replace(problem, likelihood=sample, lenient=False)
    fit = _fit_shape(rough, replace(goal, leeway=SAMPLE_LEEWAY), None)
    # The sample's curvature saves a wide table a pass, if it saw each column as the whole does.
    ratios = (rough.moments.diagonal + 1e-300) / (problem.moments.diagonal + 1e-300)
    typical = (np.abs(np.log(ratios)) < 0.2).all()
    gram, theta = fit.position.bowl.quadratic.gram, fit.theta
    if not typical:
        # What a handful of sampled rows said of a rare column is better left unsaid.
        evidence = theta**2 * gram.diagonal * (count / matrix.rows)
        theta[1:] *= np.maximum(1 - 2 / evidence[1:], 0)
    carried = gram if typical and matrix.width > 64 else None
    opening = likelihood.expand(theta, carried)
    if not opening.value < problem.null.value:
        raise NotConverged
    basis = problem.coordinates.basis
    return Position(likelihood, Bowl(opening, basis), basis.invert(theta), exact=carried is None)
