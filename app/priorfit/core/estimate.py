"""From a problem to its MAP coefficients."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from priorfit.core.failures import NoAnswer, NotConverged
from priorfit.core.newton import COSTLY_CURVATURE, Fit, Position, descend
from priorfit.core.problem import Problem
from priorfit.core.quadratic import Bowl
from priorfit.core.strengths import Goal, settle
from priorfit.core.subsets import best_subset

SAMPLE_SHARE = 16
SAMPLE_ROWS_PER_COLUMN = 12
MOST_ALTERNATIONS = 100


def estimate(problem: Problem, goal: Goal, before: Fit | None = None) -> Fit:
    """The MAP fit. `before` is a fit of the same problem at another strength, to start from."""
    optional = problem.stack.toll > 0
    if not optional.any() or goal.dropped is not None:
        also = optional if goal.dropped is None else goal.dropped | optional
        return _fit_shape(problem, replace(goal, dropped=also), before)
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
    run = partial(descend, problem, partial(settle, problem, goal), quick=goal.quick)
    fit = run(before.position, before.solution) if before else run(_first(problem, goal), None)
    for _ in range(MOST_ALTERNATIONS):
        family = fit.position.likelihood.family
        if not family.has_shape:
            return fit
        likelihood = fit.position.likelihood.reshaped(fit.theta)
        bowl = Bowl(likelihood.expand(fit.theta), problem.coordinates.basis)
        fit = run(Position(likelihood, bowl, fit.point), fit.solution)
        if abs(likelihood.family.shape / family.shape - 1) < (1e-2 if goal.quick else 1e-7):
            return fit
    raise NotConverged


def _first(problem: Problem, goal: Goal) -> Position:
    """Where Newton starts: for a large table, at the fit of a sample, with its curvature."""
    likelihood, matrix = problem.likelihood, problem.likelihood.matrix
    count = max(matrix.rows // SAMPLE_SHARE, SAMPLE_ROWS_PER_COLUMN * matrix.size)
    costly = matrix.rows * matrix.width**2 > COSTLY_CURVATURE and 4 * count < matrix.rows
    if costly and not (likelihood.family.quadratic or likelihood.past or matrix.coded):
        sample = likelihood.take(
            np.sort(np.random.default_rng(0).integers(matrix.rows, size=count))
        )
        sample = replace(sample, weights=sample.weights * (matrix.rows / count))
        with suppress(NoAnswer):
            rough = replace(problem, likelihood=sample, lenient=False)
            fit = _fit_shape(rough, replace(goal, quick=True), None)
            # A column that the sample missed has no curvature there, and would be sent far off.
            if not rough.coordinates.vacant.any():
                opening = likelihood.expand(fit.theta, fit.position.bowl.quadratic.gram)
                if opening.value < problem.null.value:
                    basis = problem.coordinates.basis
                    return Position(
                        likelihood, Bowl(opening, basis), basis.invert(fit.theta), False
                    )
    return Position(likelihood, problem.bowl, problem.start)
