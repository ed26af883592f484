"""Newton's method around the quadratic solver, for families whose deviance is not quadratic."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from priorfit.core.arrays import Floats, Mask
from priorfit.core.curvature import has_costly_curvature, in_play, secant_update, suffices
from priorfit.core.failures import NotConverged, Separated, Unidentified
from priorfit.core.gram import StoredGram
from priorfit.core.lazy import cached_property
from priorfit.core.likelihood import Likelihood
from priorfit.core.penalty import Penalty
from priorfit.core.problem import Problem
from priorfit.core.quadratic import Bowl, Quadratic
from priorfit.core.solver import minimize
from priorfit.core.strengths import ROUGH, Goal, Solution
from priorfit.core.strengths import TOLERANCE as FINE

# The most that one coefficient's last step may move any row's predictor. The step is then taken,
# which squares the error.
TOLERANCE = 1e-7
LARGE_TOLERANCE = 1e-4
PATIENCE, MOST_STEPS = 20, 300
MOST_HALVINGS = 60

Solver = Callable[[Bowl, Floats, Solution | None, float], Solution]


@dataclass(frozen=True)
class Position:
    """A point, and the deviance expanded about it."""

    likelihood: Likelihood
    bowl: Bowl
    point: Floats
    exact: bool = True  # the curvature is this point's own, and not carried from another
    crossed: Mask | None = None  # it is known only among these coefficients


@dataclass(frozen=True)
class Fit:
    solution: Solution
    position: Position  # the last expansion, from which a nearby fit can start
    optimal: bool | None = None  # whether the subset, if there is one, is proved best

    @property
    def point(self) -> Floats:
        return self.solution.minimum.point

    @property
    def theta(self) -> Floats:
        return self.position.bowl.basis.apply(self.point)

    @cached_property
    def null(self) -> Quadratic:
        """The intercept's deviance under the family's fitted shape."""
        problem, likelihood = self.solution.problem, self.position.likelihood
        return (
            replace(problem, likelihood=likelihood) if likelihood.family.has_shape else problem
        ).null

    @property
    def varies(self) -> bool:
        """Whether the intercept leaves anything. Outside the Gaussian family it leaves rounding."""
        exact = self.position.likelihood.family.quadratic
        return bool(self.null.value > (0 if exact else 1e-13 * self.null.gram.first[0]))


def descend(
    problem: Problem, solve: Solver, at: Position, before: Solution | None, goal: Goal
) -> Fit:
    """Solve, step and expand again, until the step that all the rows ask for is negligible."""
    if problem.likelihood.family.quadratic:
        solution = solve(at.bowl, before.minimum.point if before else at.point, before, FINE)
        return Fit(solution, at)
    costly, basis = has_costly_curvature(problem.likelihood.matrix), at.bowl.basis
    quick, tolerance = goal.quick, goal.leeway or (LARGE_TOLERANCE if costly else TOLERANCE)
    drifts = [np.inf]
    for count in range(MOST_STEPS):
        # The strengths need be no more exact than the quadratic that they are tuned on.
        precision = min(max(drifts[-1] ** 2 / 100, FINE), ROUGH)
        try:
            before = solution = solve(at.bowl, at.point, before, precision)
        except Unidentified as failure:
            # Flat columns were independent until their rows' curvature vanished.
            unpenalised = (problem.stack.flat | (problem.stack.toll > 0))[failure.columns].all()
            raise Separated(failure.columns) if count and unpenalised else failure from None
        step = solution.minimum.point - at.point
        moves = np.abs(basis.apply(step)) * problem.extents
        drift = moves.max()
        arrived = drift < tolerance or (drift > drifts[-1] / 2 and _is_rounding(at, step))
        tuned = precision < tolerance or not problem.stack.depends_on_noise
        if arrived and (quick or (tuned and _saw_enough(problem, goal, at, solution, step))):
            return Fit(solution, at)
        if count >= 6 and drift > 0.01:
            _check_separation(problem, at.likelihood, solution, step)
        stalled = count >= PATIENCE and drift > max(drifts[-4:]) / 2
        if stalled or (solution.at_jump and drift < 0.01):
            # A coefficient on the edge of the face makes the tuned strengths jump back and forth.
            solve = at_strengths_of(replace(solution, at_jump=True), solution.penalty)
        # The last expansion must be exact, so it is made as soon as it is expected to suffice.
        expected = drift * min(drift / drifts[-1], 0.5) if count else drift
        last = not quick and expected < tolerance / 2
        in_part = costly and not (quick or (last and goal.curvature))
        crossed = _crossed(problem, solution) if in_part else None
        # The costlier a fresh curvature, the slower a carried one may converge and still pay.
        width = problem.likelihood.matrix.width if crossed is None else crossed.sum()
        rate = 0.5 if quick else min(max(width / 400, 0.1), 0.5)
        reuse = costly and not last and drift < min(drifts[-1] * rate, 2)
        at = _search_line(at, solution, reuse and (count > 0 or crossed is None), crossed)
        drifts.append(drift)
    raise NotConverged(np.flatnonzero(moves > 0.1 * drift))


def at_strengths_of(solution: Solution, penalty: Penalty) -> Solver:
    """A solver that tunes nothing."""

    def solve(bowl: Bowl, start: Floats, last: Solution | None, tolerance: float) -> Solution:
        return replace(solution, minimum=minimize(bowl, penalty, start, tolerance), penalty=penalty)

    return solve


def _crossed(problem: Problem, solution: Solution) -> Mask | None:
    """The coefficients whose curvature matters, if a lasso leaves few enough to gain by it."""
    likelihood, tangled = problem.likelihood, problem.structure.to_user.tangled
    if likelihood.past or likelihood.wide or len(likelihood.matrix.codes) or len(tangled):
        return None
    if problem.stack.has_tolls or problem.stack.has_tails or not problem.stack.lasso.any():
        return None
    playing = in_play(solution.minimum)
    return playing if playing.mean() < 0.7 else None


def _saw_enough(
    problem: Problem, goal: Goal, at: Position, solution: Solution, step: Floats
) -> bool:
    """Whether the last step was taken on the exact curvature, as far as that can matter."""
    if at.crossed is None or not at.exact:
        return at.exact
    return not goal.curvature and suffices(at.crossed, solution.minimum, step, problem.extents)


def _is_rounding(at: Position, step: Floats) -> bool:
    """Near-dependent columns can move far on rounding alone, while no row's predictor moves."""
    move = at.bowl.basis.apply(step)
    if move @ at.bowl.quadratic.gram.times(move) > TOLERANCE**2 * at.bowl.quadratic.gram.first[0]:
        return False
    return bool(np.abs(at.likelihood.matrix.times(move)).max() < TOLERANCE)


def _search_line(at: Position, solution: Solution, reuse: bool, crossed: Mask | None) -> Position:
    """Halve the step until the objective does not rise."""
    penalty, here, basis = solution.penalty, at.bowl.quadratic, at.bowl.basis
    inside = np.array_equal(penalty.clip(at.point), at.point)
    ceiling = here.value + penalty.value(at.point) if inside else np.inf
    ceiling += 1e-10 * (ceiling + here.gram.first[0])
    point, reuse = solution.minimum.point, reuse and isinstance(here.gram, StoredGram)
    for _ in range(MOST_HALVINGS):
        carried = here.gram if reuse or crossed is not None else None
        there = at.likelihood.expand(basis.apply(point), carried, only=None if reuse else crossed)
        if there.value + penalty.value(point) <= ceiling and np.isfinite(there.slope).all():
            there = secant_update(here, there) if reuse else there
            return Position(at.likelihood, Bowl(there, basis), point, not reuse, crossed)
        point, reuse, crossed = (point + at.point) / 2, False, None
    raise NotConverged


def _check_separation(
    problem: Problem, likelihood: Likelihood, solution: Solution, step: Floats
) -> None:
    """Raise if the step's unpenalised part is a direction that nothing will ever stop."""
    penalty = solution.penalty
    unresisted = (penalty.ridge == 0) & (penalty.lasso == 0) & (penalty.tail_weight == 0)
    open_ended = np.isinf(np.where(step > 0, penalty.upper, penalty.lower))
    direction = problem.coordinates.basis.apply(np.where(unresisted & open_ended, step, 0))
    if direction.any() and likelihood.recedes(direction):
        sizes = np.abs(problem.structure.to_user.apply(direction)) * problem.extents
        raise Separated(np.flatnonzero(sizes > 1e-4 * (np.abs(direction) * problem.extents).max()))
