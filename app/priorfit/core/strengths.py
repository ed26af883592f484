"""The noise and the tuned scales, solved together with the coefficients.

φ = RSS / (rows − effective parameters), and each pool's variance is (‖w‖² + s₀²) / (γ + 1), with
γ its effective parameters. That is MacKay's evidence update with one pseudo-observation, without
which the scale collapses to zero on weak signals and the intervals with it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from priorfit.core.arrays import Floats, Mask
from priorfit.core.basis import Basis
from priorfit.core.convex import Minimum
from priorfit.core.factors import Cholesky
from priorfit.core.failures import NotConverged
from priorfit.core.gram import RowGram
from priorfit.core.penalty import Penalty
from priorfit.core.problem import Problem
from priorfit.core.quadratic import Bowl, Quadratic
from priorfit.core.solver import minimize

TOLERANCE = 1e-10
QUICK_TOLERANCE = 1e-2
ACCELERATED_ROUNDS = 30
MOST_ROUNDS = 400
# A share of the target's variance. Below it the fit is exact, and priors still break ties.
LEAST_NOISE = 1e-20


@dataclass(frozen=True)
class Goal:
    """What to solve a problem for."""

    searched: float = 0.0  # the strength of the priors that are tuned by cross-validation
    dropped: Mask | None = None  # coefficients outside the chosen subset
    quick: bool = False  # one of many fits along a path, where a few digits will do


@dataclass
class Solution:
    problem: Problem
    minimum: Minimum
    penalty: Penalty
    strengths: Floats
    variances: Floats  # of each pool
    assumed_noise: float | None  # the φ that the penalty depends on, or that was stated

    @property
    def objective(self) -> float:
        return self.minimum.deviance + self.penalty.value(self.minimum.point)

    @cached_property
    def effective(self) -> float:
        return float(self.minimum.freedom.sum())

    @cached_property
    def pseudo_rows(self) -> int:
        """With as many coefficients as rows φ would collapse, so one row of half var(y) is added."""
        rows, movable = self.problem.likelihood.rows, self.penalty.movable
        saturated = movable.sum() >= rows and not self.problem.stack.flat[movable].all()
        feeds_back = self.assumed_noise is not None
        return int(saturated and (feeds_back or rows - self.effective < 1))

    @property
    def spare_rows(self) -> float:
        """The degrees of freedom left for the noise."""
        return self.problem.likelihood.rows - self.effective + self.pseudo_rows

    @property
    def residual_noise(self) -> float | None:
        scatter = self.minimum.bowl.quadratic.scatter(self.minimum.deviance)
        scatter += self.pseudo_rows * self.problem.null.value / self.problem.likelihood.rows / 2
        return scatter / self.spare_rows if self.spare_rows > 1e-6 else None

    @property
    def noise(self) -> float | None:
        return self.residual_noise if self.assumed_noise is None else self.assumed_noise


def settle(
    problem: Problem, bowl: Bowl, goal: Goal, start: Floats, before: Solution | None = None
) -> Solution:
    """Minimise over a quadratic, at the noise and scales that its own minimum implies."""
    stack, units = problem.stack, problem.coordinates.units
    held = problem.held if goal.dropped is None else problem.held | goal.dropped
    tuned = stack.evidence & ~held
    depends = (stack.per_noise > 0) | stack.evidence | (stack.tail_df > 0)
    seeks_noise = problem.noise is None and bool(depends.any())
    latest: list[Solution] = []

    def solve(noise: float, variances: Floats) -> Solution:
        strengths = stack.strengths(noise, variances, goal.searched)
        penalty = stack.penalty(strengths, units, noise)
        penalty = penalty.pinned(held) if held.any() else penalty
        minimum = minimize(bowl, penalty, latest[0].minimum.point if latest else start, goal.quick)
        assumed = noise if seeks_noise else problem.noise
        latest[:] = [Solution(problem, minimum, penalty, strengths, variances, assumed)]
        return latest[0]

    pools = int(stack.pool.max()) + 1
    if not seeks_noise and not stack.evidence.any():
        return solve(problem.noise or 1.0, np.ones(pools))

    spread = problem.null.value or 1.0
    least_noise = LEAST_NOISE * spread / problem.likelihood.rows
    signal = spread / problem.moments.first[0] if problem.likelihood.family.quadratic else 1.0
    sizes = np.bincount(stack.pool, tuned, pools)
    # A categorical term adds its scale² to the signal's variance once, as one numeric column does.
    guess = signal / max(sizes[0] + np.count_nonzero(sizes[1:]), 1)

    def improve(logs: Floats) -> Floats:
        found = solve(
            float(np.exp(logs[0])) if seeks_noise else problem.noise or 1, np.exp(logs[1:])
        )
        noise = max(found.residual_noise or 0, least_noise) if seeks_noise else 1.0
        if not tuned.any():
            return np.concatenate([[np.log(noise)], logs[1:]])
        squares = np.bincount(stack.pool, (tuned * units * (found.minimum.point - stack.loc)) ** 2)
        freedom = np.bincount(stack.pool, tuned * found.minimum.freedom)
        return np.log(np.concatenate([[noise], (squares + guess) / (freedom + 1)]))

    first = np.concatenate([[1.0], before.variances if before else np.full(pools, guess)])
    if seeks_noise and before and goal.quick:
        first[0] = before.assumed_noise
    elif seeks_noise:
        # φ can have three solutions when a prior is far from the data. The smallest is wanted.
        saturated = np.count_nonzero(~held) >= problem.likelihood.rows
        scatter = (
            spread / problem.likelihood.rows / 2 if saturated else _least_scatter(bowl.quadratic)
        )
        first[0] = max(scatter / problem.likelihood.rows, least_noise)
    _fixed_point(improve, np.log(first), QUICK_TOLERANCE if goal.quick else TOLERANCE)
    return latest[0]


def _least_scatter(quadratic: Quadratic) -> float:
    """The residual with no priors at all, which no fit can go below."""
    if isinstance(quadratic.gram, RowGram):
        return 0.0
    size = len(quadratic.point)
    bowl = Bowl(quadratic, Basis(np.zeros(size)))
    factor = Cholesky(bowl, 1e-11 * bowl.diagonal + 1e-300, np.arange(size))
    if not factor.condition:
        return 0.0
    step = factor.step(quadratic.slope, np.zeros(size))
    return quadratic.scatter(quadratic.at(quadratic.point + step)[0])


def _fixed_point(improve: Callable[[Floats], Floats], at: Floats, tolerance: float) -> None:
    """Call `improve` until it returns its argument, with Anderson's acceleration."""
    results: list[Floats] = []
    moves: list[Floats] = []
    for _ in range(ACCELERATED_ROUNDS):
        result = improve(at)
        move = result - at
        if np.abs(move).max() < tolerance:
            return
        if moves and move @ move > moves[-1] @ moves[-1]:
            results, moves = [], []
        depth = min(np.count_nonzero(move), 5)
        results, moves = [*results[-depth:], result], [*moves[-depth:], move]
        at = result
        if len(moves) > 1:
            mix = np.linalg.lstsq(np.diff(moves, axis=0).T, move, rcond=1e-8)[0]
            leap = -mix @ np.diff(results, axis=0)
            if (move + leap) @ move > 0:
                at = result + leap / max(1.0, np.abs(leap).max())
    _close_in(improve, at, tolerance)


def _close_in(improve: Callable[[Floats], Floats], at: Floats, tolerance: float) -> None:
    """Where the count of free coefficients jumps there may be no fixed point: find the jump."""
    move = improve(at) - at
    strides = np.maximum(np.abs(move), tolerance)
    for _ in range(MOST_ROUNDS):
        if (np.minimum(strides, np.abs(move)) < tolerance).all():
            if move[0] > tolerance:
                # End on the side where φ is at least its estimate.
                improve(at + 100 * tolerance * (np.arange(len(at)) == 0))
            return
        at = at + np.sign(move) * np.minimum(strides, 10 * np.abs(move))
        earlier, move = move, improve(at) - at
        strides = np.minimum(strides * np.where(move * earlier > 0, 1.2, 0.4), 1.0)
    raise NotConverged
