"""The proximal Newton method (Lee, Sun and Saunders 2014), on any rows.

Each step minimises the penalty plus a quadratic expansion of the deviance.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.failures import NotConverged, Separated, Unidentified
from priorfit.core.likelihood.links import IDENTITY
from priorfit.core.likelihood.rows import Rows
from priorfit.core.linalg.gram import StoredGram
from priorfit.core.linalg.quadratic import LeastSquares
from priorfit.core.linalg.rearranged import many_curves
from priorfit.core.priors.penalty import Penalty
from priorfit.core.solve.heavy_tails import minimize
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Fit, Goal, Position, Solution

# The most that one coefficient's last step may move any row's predictor. The step is then taken,
# which squares the error. In a large model's update that is far below the summary's own.
TOLERANCE, COSTLY_TOLERANCE, UPDATE_TOLERANCE = 1e-7, 1e-4, 1e-3
# How closely strengths are tuned, as a share of each: in the end, and at first.
FINE, ROUGH = 1e-10, 1e-2
# A step that moves no predictor further than this is one of the last.
SETTLING = 0.01
QUADRATIC_RATE = 0.3  # after a step on its own curvature, the next is about this times its square
# The share by which rounding may seem to raise the objective.
RISE = 1e-10
# A direction separates if the rows that resist it move by less than this share of the others.
UNRESISTED = 1e-8
INVOLVED = 1e-4  # a coefficient has at least this share of such a direction to be named
PATIENCE, MOST_STEPS, MOST_HALVINGS = 20, 300, 60
HASTY_STEPS = 1  # after the first, in which a path tunes its smooths and groups

# From an expansion with a start, the last solution and a tolerance for any tuning.
Solver = Callable[[Position, Solution | None, float], Solution]


def descend(
    problem: Problem, solve: Solver, at: Position, before: Solution | None, goal: Goal
) -> Fit:
    """Solve, step and expand again, until the step that all the rows ask for is negligible."""
    if at.rows.is_linear:
        start = replace(at, point=before.minimum.point) if before else at
        return Fit(solve(start, before, FINE), at)
    cost, basis = at.rows.curvature_cost, at.squares.basis
    tolerance = UPDATE_TOLERANCE if problem.earlier else COSTLY_TOLERANCE if cost else TOLERANCE
    quick, tolerance = goal.quick, goal.leeway or tolerance
    # The wider the table, the slower a carried curvature may converge and still be the cheaper way.
    slowest_rate = min(max(cost / 400, 0.3), 0.5)
    carries = cost > 0 and not problem.has_costly_factor  # which each further step would need
    drifts, point = [np.inf], at.point
    hasty = goal.on_a_path and bool(before and problem.priors.blocks)
    for count in range(MOST_STEPS):
        # The strengths need be no more exact than the quadratic that they are tuned on.
        tuning = min(max(drifts[-1] ** 2 / 100, FINE), ROUGH)
        try:
            before = solution = solve(at, before, tuning)
        except Unidentified as failure:
            # Flat columns were independent until their rows' curvature vanished.
            unpenalised = (problem.priors.flat | (problem.priors.l0 > 0))[failure.columns].all()
            raise Separated(failure.columns) if count and unpenalised else failure from None
        step = solution.minimum.point - point
        moves = np.abs(basis.apply(step)) * problem.extents / at.unit
        drift = moves.max()
        arrived = drift < tolerance or (drift > drifts[-1] / 2 and _is_rounding(at, step))
        tuned = tuning < tolerance or not problem.is_tuned
        if arrived and (quick or (tuned and at.exact)):
            return Fit(solution, at)
        if count >= 6 and drift > SETTLING and at.rows.family.link is not IDENTITY:
            _check_separation(problem, at.rows, solution, step)
        stalled = count >= PATIENCE and drift > max(drifts[-4:]) / 2
        stalled |= hasty and count >= HASTY_STEPS
        # A coefficient on the edge of the face makes the tuned strengths jump back and forth.
        if stalled or (solution.at_jump and drift < SETTLING):
            solve = at_strengths_of(replace(solution, at_jump=True), solution.penalty)
        # The last expansion must be exact, so it is made as soon as it is expected to suffice.
        rate = drift * QUADRATIC_RATE if at.exact else drift / drifts[-1] if count else 1
        expected = drift * min(rate, 0.5)
        brisk = drift < min(drifts[-1] * (0.5 if quick else slowest_rate), 2)
        reuse = carries and brisk and (quick or expected > tolerance / 2)
        if not at.rows.trusts(at.squares.quadratic, basis.apply(point := solution.minimum.point)):
            at = _search_line(at, solution, reuse)
            point = at.point
        drifts.append(drift)
    raise NotConverged(np.flatnonzero(moves > 0.1 * drift))


def at_strengths_of(solution: Solution, penalty: Penalty) -> Solver:
    """A solver that tunes nothing."""

    def solve(at: Position, _: Solution | None, closely: float) -> Solution:
        minimum = minimize(at.squares, penalty, at.point, closely)
        return replace(solution, minimum=minimum, penalty=penalty)

    return solve


def _is_rounding(at: Position, step: Floats) -> bool:
    """Near-dependent columns can move far on rounding alone, while no row's predictor moves."""
    move, gram = at.squares.basis.apply(step) / at.unit, at.squares.quadratic.gram
    if move @ gram.times(move) > TOLERANCE**2 * gram.first[0]:
        return False
    return bool(at.rows.reach(move)[0] < TOLERANCE)


def _search_line(at: Position, solution: Solution, reuse: bool) -> Position:
    """Halve the step until the objective does not rise."""
    penalty, here, basis = solution.penalty, at.squares.quadratic, at.squares.basis
    if np.count_nonzero(penalty.l0):  # the subset is paid for, whatever the step
        penalty = replace(penalty, l0=0 * penalty.l0)
    inside = np.array_equal(penalty.clip(at.point), at.point)
    ceiling = here.value + penalty.value(at.point) if inside else np.inf
    ceiling += RISE * (ceiling + here.gram.first[0] * at.unit**2) + penalty.rounding(at.point)
    point = solution.minimum.point
    carried = here.gram if reuse and isinstance(here.gram, StoredGram) else None
    for _ in range(MOST_HALVINGS):
        there = at.rows.expand(basis.apply(point), carried)
        if there.value + penalty.value(point) <= ceiling and np.isfinite(there.slope).all():
            if carried and not many_curves(penalty.joint):  # A correction would couple them all.
                there = there.corrected_by(here)
            squares = LeastSquares(there, basis)
            if squares.quadratic.gram is carried and penalty.is_smooth and not penalty.joint:
                squares.factored = solution.minimum.penalty.ridge, solution.minimum.precision
            return Position(at.rows, squares, point, exact=carried is None)
        point, carried = (point + at.point) / 2, None
    raise NotConverged


def _check_separation(problem: Problem, rows: Rows, solution: Solution, step: Floats) -> None:
    """Raise if the step's unpenalised part is a direction of recession, which nothing stops."""
    penalty = solution.penalty
    unresisted = (penalty.ridge == 0) & (penalty.lasso == 0) & (penalty.tail_weight == 0)
    unresisted &= ~problem.priors.in_joint
    open_ended = np.isinf(np.where(step > 0, penalty.upper, penalty.lower))
    direction = problem.coordinates.basis.apply(np.where(unresisted & open_ended, step, 0))
    if direction.any() and (reach := rows.reach(direction))[1] < UNRESISTED * reach[0]:
        sizes = np.abs(problem.structure.to_user.apply(direction)) * problem.extents
        least = INVOLVED * (np.abs(direction) * problem.extents).max()
        raise Separated(np.flatnonzero(sizes > least))
