"""One problem's fits at falling strengths, each starting from the one before."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.failures import NoAnswer
from priorfit.core.lazy import cached_property
from priorfit.core.likelihood.observations import Observations
from priorfit.core.likelihood.partitioned import TableRows
from priorfit.core.linalg.precision import factorize
from priorfit.core.posterior.tuned import softened
from priorfit.core.priors.scales import UNTUNED
from priorfit.core.solve.active_set import Conditions, WorkingSet
from priorfit.core.solve.convex import Minimum, minimize_convex
from priorfit.core.solve.newton import descend
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Fit, Goal, Position, Solution
from priorfit.core.solve.subsets import Choice
from priorfit.core.threads import in_parallel
from priorfit.core.tuning.estimate import estimate

PATH_LEEWAY = 1e-2
MOST_RIDGE_COLUMNS = 2_500


class Path:
    def __init__(self, training: Problem, rows: TableRows) -> None:
        self.training, self.rows = training, rows
        self.failure: NoAnswer | None = None

    def fill(self, grid: Floats, thetas: Floats) -> Iterator[None]:
        """Write a column for each strength, up to the first with no answer. Pauses after each."""
        training, searching = self.training, len(grid) > 1
        if (level := self.rows.preview.one_class_level()) is not None:
            thetas[0], thetas[1:] = level, 0
            return
        try:
            if searching and is_ridge(training) and not self.rows.preview.wide:
                thetas[:] = RidgePath(training, grid).thetas
                return
            for place, strength in enumerate(grid.tolist()):
                thetas[:, place] = self._walk.theta(Goal(strength, leeway=PATH_LEEWAY * searching))
                yield
        except NoAnswer as failure:
            failure.in_fold, self.failure = True, failure

    @cached_property
    def _walk(self) -> "Walk":
        """A quicker one, if a searched λ changes just lasso weights, or just prices."""
        problem, priors = self.training, self.training.priors
        if priors.searching and not (priors.depends_on_noise or problem.rows.family.fits_shape):
            if not (priors.has_l0 or priors.ridge[priors.searched].any()):
                return LassoWalk(problem)
            if priors.l0[priors.searched].all() and _is_smooth_squares(problem):
                return SubsetWalk(problem)
        return Walk(problem)


class Walk:
    """Each fit starts from the one before."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._fit: Fit | None = None

    def theta(self, goal: Goal) -> Floats:
        self._fit = estimate(self._problem, goal, self._fit)
        return self._fit.theta


class SubsetWalk(Walk):
    """It keeps one tableau, and solves nothing else."""

    def __init__(self, problem: Problem) -> None:
        self._choice = Choice(estimate(problem, Goal(dropped=problem.priors.l0 > 0)))

    def theta(self, goal: Goal) -> Floats:
        if len(self._choice.options):
            self._choice.tableau.search(self._choice.rules(goal.searched))
        return self._choice.theta()


class LassoWalk(Walk):
    """It keeps the active set's factor for as long as the expansion stays the same."""

    def __init__(self, problem: Problem) -> None:
        priors, units = problem.priors, problem.coordinates.units
        self._problem, self._per_strength = problem, priors.searched * priors.lasso * units
        self._base = self._penalty = priors.penalty(priors.stated, units, 1.0).pinned(problem.held)
        self._at = Position(problem.rows, problem.squares, self._base.clip(problem.start))
        self._working: WorkingSet | None = None

    def theta(self, goal: Goal) -> Floats:
        lasso = self._base.lasso + goal.searched * self._per_strength
        self._penalty = replace(self._base, lasso=lasso)
        fit = descend(self._problem, self._solve, self._at, None, goal)
        self._at = fit.position
        return fit.theta

    def _solve(self, at: Position, *_: object) -> Solution:
        penalty, problem, squares = self._penalty, self._problem, at.squares
        if not self._working or squares is not self._working.conditions.squares:
            self._working = WorkingSet(Conditions(squares, penalty), at.point)
        working = self._working
        working.conditions.edges[1] = penalty.lasso / 2
        if (working.descend() and working.is_whole) or working.conditions.hold(working.point):
            minimum = Minimum(squares, penalty, working.point.copy())
        else:
            minimum = minimize_convex(squares, penalty, working.point)
            self._working = WorkingSet(working.conditions, minimum.point)
        return Solution(problem, minimum, penalty, problem.priors.stated, UNTUNED, problem.noise)


def is_ridge(problem: Problem) -> bool:
    """Whether the fit is linear in the target, and a searched λ changes no other strength."""
    priors = problem.priors
    coupled = priors.searching and (priors.by_evidence or priors.per_noise.any())
    small = problem.size <= MOST_RIDGE_COLUMNS
    return _is_smooth_squares(problem) and small and not (priors.has_l0 or coupled)


def _is_smooth_squares(problem: Problem) -> bool:
    priors = problem.priors
    bounded = priors.bounded & (priors.lower < priors.upper)
    return problem.rows.is_linear and not (priors.has_tails or priors.lasso.any() or bounded.any())


class RidgePath:
    """H(λ)⁻¹ = T diag(1 / (1 + (λ − λ₀) e)) Tᵀ, where T and e diagonalise the searched penalty."""

    def __init__(self, problem: Problem, grid: Floats) -> None:
        priors = problem.priors
        reference = float(np.median(grid))
        fit = estimate(problem, Goal(reference))
        minimum = fit.solution.minimum
        # An adaptive λ answers to each row too, which its site's precision takes in.
        precision = minimum.precision
        if fit.solution.scales.sites:
            precision = factorize(minimum.squares, softened(fit.solution).ridge, minimum.face)
        root = precision.covariance().root()
        searched = priors.searched * priors.ridge * problem.coordinates.units**2
        values, vectors = np.linalg.eigh(root.T * searched @ root)
        axes = root @ vectors
        self.gains = 1 / (1 + np.outer(np.clip(values, 0, 1 / reference), grid - reference))
        pull = (searched * (priors.loc - fit.point)) @ axes
        self.axes = problem.coordinates.basis.apply(axes)
        self.moves = self.gains * np.outer(pull, grid - reference)
        self.center, self.weakest = fit.theta, grid.argmin()

    @property
    def thetas(self) -> Floats:
        """A column for each strength."""
        return np.asarray(self.center[:, None] + self.axes @ self.moves)

    def left_out_losses(self, rows: Observations) -> tuple[Floats, Floats]:
        """Each row's deviance when it is left out but the penalty stays, and its top leverage.

        The losses have a line for each strength.
        """
        matrix = rows.matrix
        losses, leverage = np.empty((self.gains.shape[1], matrix.rows)), np.empty(matrix.rows)
        axes = np.column_stack([self.axes, self.center])
        target = rows.target - (0 if rows.offset is None else rows.offset)

        def fill(share: slice) -> None:
            for some, chunk in matrix.chunks(share):
                along, weights = chunk.times(axes), rows.weights[some]
                residuals = target[some] - along[:, -1] - (along[:, :-1] @ self.moves).T
                hats = (np.square(along, out=along)[:, :-1] @ self.gains).T * weights
                leverage[some] = hats[self.weakest]
                losses[:, some] = weights * (residuals / (1 - hats)) ** 2

        in_parallel(fill, matrix.shares(matrix.size**2 // 32))
        return losses, leverage
