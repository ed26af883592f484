"""One problem's fits at falling strengths, each starting from the one before."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import repeat

import numpy as np

from priorfit.core.arrays import Floats
from priorfit.core.failures import NoAnswer
from priorfit.core.likelihood.families.measurements import Gaussian
from priorfit.core.likelihood.partitioned import TableRows
from priorfit.core.linalg.matrix import Matrix
from priorfit.core.priors.scales import UNTUNED
from priorfit.core.solve.convex import Minimum, minimize_convex
from priorfit.core.solve.corners import Conditions, WorkingSet, projected_newton
from priorfit.core.solve.newton import descend
from priorfit.core.solve.problem import Problem
from priorfit.core.solve.solution import Fit, Goal, Position, Solution
from priorfit.core.solve.subsets import Choice, Tableau, among_many_levels
from priorfit.core.tuning.estimate import estimate

PATH_LEEWAY = 1e-2
MOST_RIDGE_COLUMNS, MOST_RIDGE_LEVELS = 2_500, 300
RIDGE_POINTS = 42  # strengths that one factor serves without losing digits
FEW_OPTIONS = 30
FAR = 0.1  # a typical move of the predictors, past which a quadratic is not trusted

Follower = Callable[[Problem, Iterable[Goal], Fit | None], Iterator[Floats]]


def path(problem: Problem, grid: Floats, leeway: float) -> Iterator[Floats]:
    """θ at each strength in turn, by the quickest way that the priors allow."""
    priors, rows = problem.priors, problem.rows
    assert isinstance(rows, TableRows)
    if (level := rows.preview.one_class_level()) is not None:
        return repeat(level * np.eye(1, problem.size)[0])
    goals = (Goal(strength, leeway=leeway) for strength in grid.tolist())
    if priors.searching and not (priors.depends_on_noise or rows.family.fits_shape):
        if has_spectrum(problem) and not rows.preview.wide:
            parts = np.split(grid, range(RIDGE_POINTS, len(grid), RIDGE_POINTS))
            return (theta for part in parts for theta in RidgePath(problem, part).thetas)
        if not (priors.has_l0 or priors.ridge[priors.searched].any()):
            return _lasso_path(problem, goals)
    subsets = priors.searching and priors.l0[priors.searched].all()
    follow = _subset_path if subsets and not among_many_levels(problem) else _plain_path
    # Among few options a price lands just under the last one's gain, which must then be exact.
    coarse = subsets and np.count_nonzero(priors.searched) <= FEW_OPTIONS
    if priors.searching and problem.has_costly_factor and not coarse:
        return _about_few_fits(problem, list(goals), follow)
    return follow(problem, goals, None)


def _about_few_fits(problem: Problem, goals: list[Goal], follow: Follower) -> Iterator[Floats]:
    """A whole fit costs many factors, so its scales and its quadratic serve other strengths too.

    The first serves all stronger ones, which drop either noise or too much to be chosen.
    """

    def about(fit: Fit, first: int) -> Iterator[Floats]:
        linear = replace(fit, position=replace(fit.position, rows=fit.rows.under(Gaussian())))
        return follow(problem, (replace(goal, reach=0) for goal in goals[first:]), linear)

    try:
        fit = estimate(problem, Goal(usual := _usual_strength(problem), leeway=PATH_LEEWAY))
    except NoAnswer:
        yield from follow(problem, goals, None)
        return
    thetas = about(fit, 0)
    for done, goal in enumerate(goals, 1):
        step, gram = (theta := next(thetas)) - fit.theta, fit.position.squares.quadratic.gram
        unit = np.sqrt(fit.solution.noise or 0) if fit.rows.is_linear else fit.position.unit
        far = step @ gram.times(step) > (FAR * unit) ** 2 * gram.first[0]
        if far and goal.searched < usual:
            thetas, theta = about(fit := estimate(problem, goal, fit), done), fit.theta
        yield theta


def _usual_strength(problem: Problem) -> float:
    """One that keeps an effect of about a standard error or more, as the best one does."""
    priors, null = problem.priors, problem.null
    noise = problem.noise or null.pearson / problem.rows.count
    if priors.l0[priors.searched].all():
        return 2 * noise
    if priors.lasso[priors.searched].all():
        return float(2 * np.sqrt(noise * null.gram.first[0]))
    return float(np.count_nonzero(priors.searched))


def _plain_path(problem: Problem, goals: Iterable[Goal], fit: Fit | None) -> Iterator[Floats]:
    noise = 0.0
    for goal in goals:
        yield (fit := estimate(problem, goal, fit)).theta
        if problem.priors.has_tails and problem.noise is None and not goal.keeps_scales:
            # φ falls steadily along a path, and a start at its next value often saves a solve.
            earlier, noise = noise, fit.solution.residual_noise or 0.0
            if earlier and noise:
                fit.solution.assumed_noise = max(noise**2 / earlier, problem.least_noise)


def _subset_path(problem: Problem, goals: Iterable[Goal], fit: Fit | None) -> Iterator[Floats]:
    """λ changes only prices, so a fit stands until its tableau finds a better subset.

    Under least squares with nothing to tune, or about a given fit, one tableau serves throughout.
    """
    exact = bool(fit) or (_is_smooth_squares(problem) and not problem.priors.depends_on_noise)
    fit = fit or estimate(problem, Goal(dropped=problem.priors.l0 > 0, leeway=PATH_LEEWAY))
    tableau = Tableau(choice := Choice(fit))
    for goal in goals:
        members = tableau.search(choice.rules(goal.searched))[0]
        if not (exact or np.array_equal(members, choice.members)):
            tableau = Tableau(choice := Choice(fit := estimate(problem, goal, fit)))
        yield choice.theta(tableau) if exact else fit.theta


def _lasso_path(problem: Problem, goals: Iterable[Goal]) -> Iterator[Floats]:
    """λ changes only lasso weights, so the active set's factor lasts as long as its expansion."""
    priors, units = problem.priors, problem.coordinates.units
    base = priors.penalty(priors.stated, units, 1.0).pinned(problem.held)
    at = Position(problem.rows, problem.squares, base.clip(problem.start))
    per_strength = priors.searched * priors.lasso * units
    working: WorkingSet | None = None

    def solve(at: Position, *_: object) -> Solution:
        nonlocal working
        point = None if working else projected_newton(Conditions(at.squares, penalty), at.point)
        if point is None:
            if not working or at.squares is not working.conditions.squares:
                working = WorkingSet(Conditions(at.squares, penalty), at.point)
            if not working.descend(penalty.lasso) and len(working.conditions.broken(working.point)):
                found = minimize_convex(at.squares, penalty, working.point)
                working = WorkingSet(working.conditions, found.point)
            point = working.point.copy()
        minimum = Minimum(at.squares, penalty, point)
        return Solution(problem, minimum, penalty, priors.stated, UNTUNED, problem.noise)

    for goal in goals:
        lasso = base.lasso + goal.searched * per_strength
        if working and problem.rows.is_linear and working.descend(lasso):
            yield at.squares.basis.apply(working.point)
            continue
        penalty = replace(base, lasso=lasso)
        fit = descend(problem, solve, at, None, goal)
        at = replace(fit.position, point=fit.point) if problem.rows.is_linear else fit.position
        yield fit.theta


def is_ridge(problem: Problem) -> bool:
    """Whether the fit is linear in the target, and a searched λ changes no other strength."""
    priors = problem.priors
    coupled = priors.searching and (priors.by_evidence or priors.per_noise.any())
    small = problem.size <= MOST_RIDGE_COLUMNS
    return _is_smooth_squares(problem) and small and not (priors.has_l0 or coupled)


def has_spectrum(problem: Problem) -> bool:
    """Whether a `RidgePath` is the quickest way. Its factor is dense in the levels too."""
    assert isinstance(problem.rows, TableRows)
    levels = problem.size - problem.rows.preview.matrix.head
    return is_ridge(problem) and levels <= MOST_RIDGE_LEVELS


def _is_smooth_squares(problem: Problem) -> bool:
    priors = problem.priors
    bounded = priors.bounded & (priors.lower < priors.upper)
    return problem.rows.is_linear and not (priors.has_tails or priors.lasso.any() or bounded.any())


class RidgePath:
    """H(λ)⁻¹ = T diag(1 / (1 + (λ − λ₀) e)) Tᵀ, where T and e diagonalise the searched penalty."""

    def __init__(self, problem: Problem, grid: Floats) -> None:
        priors, reference = problem.priors, float(np.median(grid))
        fit = estimate(problem, Goal(reference))
        root = fit.solution.minimum.precision.covariance().root()
        searched = priors.searched * priors.ridge * problem.coordinates.units**2
        values, vectors = np.linalg.eigh(root.T * searched @ root)
        axes = root @ vectors
        self.gains = 1 / (1 + np.outer(np.clip(values, 0, 1 / reference), grid - reference))
        pull = (searched * (priors.loc - fit.point)) @ axes
        self.axes = problem.coordinates.basis.apply(axes)
        moves = self.gains * np.outer(pull, grid - reference)
        self.thetas = fit.theta + (self.axes @ moves).T  # a line for each strength

    def row_variances(self, matrix: Matrix) -> Floats:
        """Of each row's predictor, with a line for each strength."""
        along = matrix.times(self.axes)
        return np.asarray(self.gains.T @ np.square(along, out=along).T)
