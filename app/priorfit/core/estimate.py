"""From a problem to its MAP coefficients."""

from dataclasses import replace
from functools import partial

import numpy as np

from priorfit.core.failures import NotConverged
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
from priorfit.core.starts import first_position
from priorfit.core.strengths import Goal, Solution, settle
from priorfit.core.subsets import best_subset

MOST_ALTERNATIONS = 100


def estimate(problem: Problem, goal: Goal, before: Fit | None = None) -> Fit:
    """The MAP fit. `before` is a fit of the same problem at another strength, to start from."""
    if not problem.stack.has_tolls:
        return _fit(problem, goal, before)
    optional = problem.stack.toll > 0
    if goal.dropped is not None:
        return _fit(problem, replace(goal, dropped=goal.dropped | optional), before)
    # The best subset depends on the noise and the tuned scales, and they depend on it.
    dropped = optional & (before.point == 0) if before else optional
    fit = _fit(problem, replace(goal, dropped=dropped), before)
    for _ in range(10):
        searched_under = fit
        chosen, optimal = best_subset(problem, fit, goal.quick)
        if np.array_equal(chosen, dropped):
            return replace(fit, optimal=optimal)
        dropped = chosen
        fit = _fit(problem, replace(goal, dropped=dropped), None)
        if _same_objective(fit, searched_under):
            return replace(fit, optimal=optimal)
    return replace(fit, optimal=False)


def _same_objective(one: Fit, other: Fit) -> bool:
    return (
        np.array_equal(one.solution.strengths, other.solution.strengths)
        and np.array_equal(one.solution.penalty.tail_weight, other.solution.penalty.tail_weight)
        and one.position.likelihood.family == other.position.likelihood.family
    )


def _fit(problem: Problem, goal: Goal, before: Fit | None) -> Fit:
    if before:
        return _fit_from(problem, goal, before.position, before.solution)
    return _fit_from(problem, goal, first_position(problem, goal, _fit_from))


def _fit_from(problem: Problem, goal: Goal, at: Position, last: Solution | None = None) -> Fit:
    """Alternate between the coefficients and the family's shape, if it has one."""
    solve: Solver = partial(settle, problem, goal)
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
