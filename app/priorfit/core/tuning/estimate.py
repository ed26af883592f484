"""From a problem to its MAP coefficients."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from priorfit.core.arrays import NO_INDICES, TINY, Floats
from priorfit.core.failures import NoAnswer
from priorfit.core.likelihood.families.base import Shrunk
from priorfit.core.likelihood.outlying import central
from priorfit.core.linalg.quadratic import LeastSquares, Quadratic
from priorfit.core.solve.newton import PATIENCE, Solver, at_strengths_of, descend
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Fit, Goal, Position, Solution
from priorfit.core.solve.starts import at_level, first_position, position_at
from priorfit.core.solve.subsets import best_subset
from priorfit.core.tuning.evidence import settle
from priorfit.core.tuning.fixed_point import fixed_point
from priorfit.core.tuning.thin_levels import Integration, ThinLevels, resumed, watched

# The share by which a family's shape may still move: in the end, and along a path.
SHAPE_TOLERANCE, QUICK_SHAPE_TOLERANCE = 1e-7, 3e-3
MOST_SUBSET_SEARCHES = 10
MANY_COLUMNS, PILOT_LEEWAY = 100, 0.03


def estimate(problem: Problem, goal: Goal, before: Fit | None = None) -> Fit:
    """The MAP fit. `before` is a fit of the same problem at another strength, to start from."""
    if not problem.priors.has_l0:
        return _fit(problem, goal, before)
    optional = problem.priors.l0 > 0
    if goal.dropped is not None:
        return _fit(problem, replace(goal, dropped=goal.dropped | optional), before)
    # The best subset depends on the noise and the tuned scales, and they depend on it.
    dropped = optional & (before.point == 0) if before else optional
    fit = _fit(problem, replace(goal, dropped=dropped), before)
    for _ in range(MOST_SUBSET_SEARCHES):
        searched_under = fit
        chosen, optimal = best_subset(problem, fit, goal.quick)
        if np.array_equal(chosen, dropped):
            return replace(fit, optimal=optimal)
        dropped = chosen
        fit = _fit(problem, replace(goal, dropped=dropped), fit if goal.on_a_path else None)
        if _same_objective(fit, searched_under):
            return replace(fit, optimal=optimal)
    return replace(fit, optimal=False)


def _same_objective(one: Fit, other: Fit) -> bool:
    return (
        np.array_equal(one.solution.strengths, other.solution.strengths)
        and np.array_equal(one.solution.penalty.tail_weight, other.solution.penalty.tail_weight)
        and one.rows.family == other.rows.family
    )


def _fit(problem: Problem, goal: Goal, before: Fit | None) -> Fit:
    costly = problem.has_costly_factor or problem.rows.curvature_cost > MANY_COLUMNS
    if costly and not (problem.rows.family.convex or before or goal.quick):
        # The rival modes need not be exact to be compared.
        before = _fit(problem, replace(goal, leeway=PILOT_LEEWAY), None)
    if before:
        return _fit_from(problem, goal, before.position, before.solution)
    fit = _fit_from(problem, goal, first_position(problem, goal, _fit_from))
    if others := central(problem.rows):
        with suppress(NoAnswer):
            pilot = _fit_from(problem, goal, at_level(problem, others))
            rows = problem.rows.under(pilot.rows.family)
            rival = _fit_from(problem, goal, position_at(problem, pilot.theta, rows=rows))
            return min(fit, rival, key=_scaled_objective)
    return fit


def _scaled_objective(fit: Fit) -> float:
    """Minus twice the log posterior, which compares across Student's scales."""
    rows = fit.rows
    noise = rows.family.shape**2 / (1 + 1 / rows.family.df)
    return fit.solution.objective / noise + rows.count * float(np.log(noise))


def _fit_from(problem: Problem, goal: Goal, at: Position, last: Solution | None = None) -> Fit:
    """Alternate between the coefficients and the family's shape, if it has one."""
    if updated := resumed(problem, goal, at):
        return updated
    solve: Solver = partial(settle, problem, goal)
    try:
        fit = descend(problem, solve if goal.quick else watched(solve), at, last, goal)
    except ThinLevels as thin:
        with suppress(NoAnswer):  # Its rounds can run off where other terms' levels are thin too.
            return Integration(problem, goal, at, *thin.args).fit()
        fit = descend(problem, solve, at, last, goal)
    rounds = count()

    def improve(log_shape: Floats) -> Floats:
        nonlocal fit, solve
        if turn := next(rounds):
            if turn > PATIENCE or (turn > 2 and fit.solution.at_jump):
                solve = at_strengths_of(fit.solution, fit.solution.penalty)
            rows = fit.rows.under(replace(fit.rows.family, shape=float(np.exp(log_shape[0]))))
            squares = LeastSquares(rows.expand(fit.theta), problem.coordinates.basis)
            fit = descend(problem, solve, Position(rows, squares, fit.point), fit.solution, goal)
        near = fit.position.squares.quadratic.moved(fit.theta)
        return np.log([fit.rows.reshaped(near, _shrunk(fit.solution, near)).family.shape])

    if fit.rows.family.fits_shape:
        tolerance = QUICK_SHAPE_TOLERANCE if goal.quick else SHAPE_TOLERANCE
        fixed_point(improve, np.log([fit.rows.family.shape]), tolerance)
    return fit


def _shrunk(found: Solution, near: Quadratic) -> Shrunk:
    """A plain category is no group, so that stating its tuned prior gives the same fit."""
    priors, moments = found.problem.priors, found.problem.moments
    flat = np.count_nonzero(priors.flat & found.penalty.movable)
    levels = np.concatenate([NO_INDICES, *priors.groups], axis=None)
    curvatures = (near.gram.diagonal / (moments.diagonal + TINY))[levels]
    freedom = found.minimum.freedom[levels] if len(levels) else np.empty(0)  # It needs a factor.
    return Shrunk(max(found.effective - flat, 0), freedom, curvatures)
