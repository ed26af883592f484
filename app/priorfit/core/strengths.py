"""The noise and the tuned scales, solved together with the coefficients.

φ = RSS / (rows − effective parameters), and each pool's variance is (‖w‖² + s₀²) / (γ + 1), with
γ its effective parameters. That is MacKay's evidence update with one pseudo-observation, without
which the scale collapses to zero on weak signals and the intervals with it.
"""

from dataclasses import dataclass

import numpy as np

from priorfit.core.arrays import Floats, Mask
from priorfit.core.basis import Basis
from priorfit.core.convex import Minimum
from priorfit.core.factors import Cholesky
from priorfit.core.fixed_point import fixed_point
from priorfit.core.lazy import cached_property
from priorfit.core.penalty import Penalty
from priorfit.core.problem import Problem
from priorfit.core.quadratic import Bowl, Quadratic
from priorfit.core.row_gram import RowGram
from priorfit.core.solver import minimize, search_modes

TOLERANCE = 1e-10
ROUGH = 1e-2
MODE_CHANGES = 4
# A share of the target's variance. Below it the fit is exact, and priors still break ties.
LEAST_NOISE = 1e-20


@dataclass(frozen=True)
class Goal:
    """What to solve a problem for."""

    searched: float = 0.0  # the strength of the priors that are tuned by cross-validation
    dropped: Mask | None = None  # coefficients outside the chosen subset
    leeway: float = 0.0  # how far a row's predictor may be out, where a few digits will do

    @property
    def quick(self) -> bool:
        return self.leeway > 0


@dataclass
class Solution:
    problem: Problem
    minimum: Minimum
    penalty: Penalty
    strengths: Floats
    variances: Floats  # of each pool
    assumed_noise: float | None  # the φ that the penalty depends on, or that was stated
    at_jump: bool = False  # the strengths have no fixed point, and sit where the face changes

    @property
    def objective(self) -> float:
        return self.minimum.deviance + self.penalty.value(self.minimum.point)

    @cached_property
    def effective(self) -> float:
        return float(self.minimum.freedom.sum())

    @cached_property
    def saturated(self) -> bool:
        """Whether there are as many coefficients as rows, and so the priors settle the fit."""
        rows, movable = self.problem.likelihood.rows, self.penalty.movable
        return bool(movable.sum() >= rows and not self.problem.stack.flat[movable].all())

    @cached_property
    def pseudo_rows(self) -> int:
        """In a saturated fit φ can collapse, so one row of half var(y) is added."""
        feeds_back, rows = self.assumed_noise is not None, self.problem.likelihood.rows
        return int(self.saturated and (feeds_back or rows - self.effective < 1))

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
    problem: Problem,
    goal: Goal,
    bowl: Bowl,
    start: Floats,
    before: Solution | None,
    tolerance: float,
) -> Solution:
    """Minimise over a quadratic, at the noise and scales that its own minimum implies."""
    search = _Search(problem, goal, bowl, start)
    tolerance = ROUGH if goal.quick else tolerance
    at, tailed = search.first_guess(before), problem.stack.has_tails
    if tailed and not (before or goal.quick):
        search.point = search_modes(bowl, search.penalty(at)[1], start)
    for _ in range(MODE_CHANGES):
        tunes = search.seeks_noise or problem.stack.by_evidence
        at, at_jump = fixed_point(search.improve, at, tolerance) if tunes else (at, False)
        thorough = tailed and not goal.quick
        found = search.solve(at, tolerance) if thorough or not search.latest else search.latest
        found.at_jump = at_jump
        if not thorough:
            break
        search.point = search_modes(bowl, found.penalty, search.point)
        rival = bowl.at(search.point)[0] + found.penalty.value(search.point)
        if rival >= found.objective * (1 - 1e-6):
            break
    return found


class _Search:
    """Its unknowns are logarithms: of φ, and then of each pool's variance."""

    def __init__(self, problem: Problem, goal: Goal, bowl: Bowl, start: Floats) -> None:
        self.problem, self.goal, self.bowl, self.point = problem, goal, bowl, start
        self.held = problem.held if goal.dropped is None else problem.held | goal.dropped
        self.seeks_noise = problem.noise is None and problem.stack.depends_on_noise
        self.latest: Solution | None = None
        self._last_move = 1.0

    def first_guess(self, before: Solution | None) -> Floats:
        problem, stack = self.problem, self.problem.stack
        if before:
            return np.log([before.assumed_noise or 1, *before.variances])
        first = [problem.noise or 1, *[self._signal if stack.by_evidence else 1] * stack.pools]
        if self.seeks_noise:
            rows = problem.likelihood.rows
            # φ can have three solutions when a prior is far from the data. The smallest is wanted.
            saturated = np.count_nonzero(~self.held) >= rows
            least = (
                problem.null.value / rows / 2 if saturated else _least_scatter(self.bowl.quadratic)
            )
            first[0] = max(least / rows, self._least_noise)
        logs: Floats = np.log(first)
        return logs

    def penalty(self, logs: Floats) -> tuple[Floats, Penalty]:
        stack, noise = self.problem.stack, self.problem.noise or float(np.exp(logs[0]))
        strengths = stack.strengths(noise, np.exp(logs[1:]), self.goal.searched)
        penalty = stack.penalty(strengths, self.problem.coordinates.units, noise)
        return strengths, penalty.pinned(self.held) if np.count_nonzero(self.held) else penalty

    def solve(self, logs: Floats, tolerance: float) -> Solution:
        strengths, penalty = self.penalty(logs)
        minimum = minimize(self.bowl, penalty, self.point, tolerance)
        noise = float(np.exp(logs[0])) if self.seeks_noise else self.problem.noise
        self.latest = Solution(self.problem, minimum, penalty, strengths, np.exp(logs[1:]), noise)
        self.point = minimum.point
        return self.latest

    def improve(self, logs: Floats) -> Floats:
        stack, better = self.problem.stack, logs.copy()
        found = self.solve(logs, max(1e-3 * self._last_move, TOLERANCE / 10))
        if self.seeks_noise:
            better[0] = np.log(max(found.residual_noise or 0, self._least_noise))
        if stack.by_evidence:
            gaps = self._tuned * self.problem.coordinates.units * (self.point - stack.loc)
            freedom = np.bincount(stack.pool, self._tuned * found.minimum.freedom)
            variances = (np.bincount(stack.pool, gaps**2) + self._signal) / (freedom + 1)
            better[1:] = np.log(variances)
        self._last_move = min(np.abs(better - logs).max(), 1.0)
        return better

    @cached_property
    def _tuned(self) -> Mask:
        return self.problem.stack.evidence & ~self.held

    @cached_property
    def _least_noise(self) -> float:
        return LEAST_NOISE * (self.problem.null.value or 1) / self.problem.likelihood.rows

    @cached_property
    def _signal(self) -> float:
        """s₀²: an equal share of the target's variance for each numeric column and each term."""
        problem = self.problem
        sizes = np.bincount(problem.stack.pool, self._tuned)
        variance = (problem.null.value or 1) / problem.moments.first[0]
        shares = max(sizes[0] + np.count_nonzero(sizes[1:]), 1)
        return float((variance if problem.likelihood.family.quadratic else 1) / shares)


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
